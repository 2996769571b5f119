/* What is round a panel: a box, or on a small screen a rule above it. */
#pragma once

#include "tui/paint.h"

struct frame {
    bool is_boxed, is_focused;
    struct headline title, figures; /* on the left and the right of the upper edge */
};

/* Returns the inside, whose first and last column are margins. */
struct rect frame_draw(struct rect rect, const struct frame *frame);

/* Draws text on an edge, with a space on each side. The pen moves as if there were none. */
void frame_label(struct pen *pen, enum style style, const char *text);
