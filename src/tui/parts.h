/* The parts of a request's time, each with a pattern and a colour of its own. */
#pragma once

#include "model/request.h"
#include "tui/paint.h"

const char *parts_meaning(enum time_part part);

void parts_draw_cells(struct pen *pen, enum time_part part, int count, bool is_dim);

/* Fills the width with the parts' shares. Returns a bit for each part that got a cell. */
unsigned parts_draw_bar(struct pen *pen, const struct request *request, int width, bool is_dim);

/* Names the parts that have a bit in `parts`. */
void parts_draw_legend(struct pen *pen, unsigned parts, bool is_dim);
