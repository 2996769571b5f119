/* The panel of what the engine takes of the machine: a meter for each core, and memory. */
#pragma once

#include "tui/panel.h"

void meters_draw(const struct panel *panel, struct rect rect);
