/* The pictures on the pages about requests. */
#pragma once

#include "tui/layout.h"
#include "view/tables.h"

/* First token and the gap between tokens, at the top of `room`. Returns the rows that they took. */
int request_draw_histograms(struct rect room, const struct snapshot *total);

/* One request's tokens over time, under the figures that its row may have had no room for. */
void request_draw_detail(struct rect rect, const struct request_row *row);
