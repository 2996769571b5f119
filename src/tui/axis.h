/* Words and marks along one row. What is written first keeps its place. */
#pragma once

#include "tui/paint.h"

enum { WIDEST_AXIS = 1024 };

struct axis {
    struct pen pen;
    bool taken[WIDEST_AXIS];
};

/* All of the text from cell `x` on, or none of it. */
void axis_write(struct axis *axis, int x, enum style style, const char *text);
