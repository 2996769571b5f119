/* Pictures of where op time goes: by op over time, and by layer. */
#pragma once

#include "tui/panel.h"

void op_charts_draw_shares(const struct panel *panel, struct rect rect);
void op_charts_draw_layers(const struct panel *panel, struct rect rect);
