/* Stacked bars, whose parts each have a pattern and a colour, and the parts of a request's time. */
#pragma once

#include "model/request.h"
#include "tui/paint.h"

struct part_look {
    enum glyph glyph;
    enum style style;
    const char *meaning;
};

struct stack {
    const struct part_look *looks;
    const double *sizes;
    int count;
    double whole; /* what the full width stands for */
    bool is_dim;
};

/* Returns a bit for each part that got a cell. */
unsigned stack_draw(struct pen *pen, const struct stack *stack, int width);

/* An entry of a legend, with a space on each side. */
void stack_draw_key(struct pen *pen, const struct part_look *look, const char *name, bool is_dim);
enum { STACK_KEY_WIDTH = 4 }; /* besides its name */

const char *parts_meaning(enum time_part part);

void parts_draw_cells(struct pen *pen, enum time_part part, int count, bool is_dim);

/* Fills the width with the parts' shares, and returns what stack_draw does. */
unsigned parts_draw_bar(struct pen *pen, const struct request *request, int width, bool is_dim);

/* Names the parts that have a bit in `parts`. */
void parts_draw_legend(struct pen *pen, unsigned parts, bool is_dim);
