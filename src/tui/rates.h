/* The tokens panel: the two rates and their history. */
#pragma once

#include "tui/panel.h"

/* Why there are no rates to show at all, or null. */
const char *rates_why_none(const struct ui *ui);

int rates_wanted_rows(const struct ui *ui, int width);
void rates_draw(const struct panel *panel, struct rect rect);
