/* The tokens panel: the two rates and their history. */
#pragma once

#include "tui/ui.h"

int rates_wanted_rows(const struct ui *ui, int width);
void rates_draw(const struct ui *ui, struct rect rect);
