#include "tui/axis.h"

#include <string.h>

void axis_write(struct axis *axis, int x, enum style style, const char *text)
{
    int width = paint_width(text);
    if (x < 0 || x + width > MIN(axis->pen.end - axis->pen.x, WIDEST_AXIS) ||
        memchr(axis->taken + x, true, (size_t)width))
        return;
    memset(axis->taken + x, true, (size_t)width);
    pen_text(&(struct pen){ axis->pen.x + x, axis->pen.y, axis->pen.end }, style, text);
}
