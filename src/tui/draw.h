/* One frame. */
#pragma once

#include "tui/ui.h"

void draw_frame(struct ui *ui);
