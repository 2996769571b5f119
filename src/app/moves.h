/* Finds where a move through time leads: to a time, a finding or a slow request. */
#pragma once

#include "app/overview.h"
#include "tui/ui.h"

/* Whether it takes a complete strip, and the position on the screen, to say. */
bool move_needs_search(const struct move *move);

/* Turns such a move into one to a position, or tells the user why there is none. */
bool move_search(struct move *move, struct overview *overview, struct ui *ui);
