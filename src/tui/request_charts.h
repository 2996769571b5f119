/* The pictures on the pages about requests. */
#pragma once

#include "tui/frame.h"
#include "view/tables.h"

void request_draw_histogram(struct rect rect, struct frame frame, const char *name,
                            enum phase phase, const struct histogram *latency);

/* First token and the gap between tokens, at the top of `room`. Returns the rows that they took. */
int request_draw_histograms(struct rect room, bool is_boxed, const struct snapshot *total);

/* One request's tokens over time, under the figures that its row may have had no room for. */
void request_draw_detail(struct rect rect, bool is_boxed, const struct request_row *row);
