/* The panels that are drawn as pictures, and the pictures on the pages about requests. */
#pragma once

#include "tui/panel.h"

/* The two rates and their history. */
void rates_draw(const struct panel *panel, struct rect rect);
int rates_wanted_rows(const struct ui *ui, int width);
const char *rates_why_none(const struct ui *ui); /* null if there are rates to show */

/* Where op time goes: by op over time, and by layer. */
void op_charts_draw_shares(const struct panel *panel, struct rect rect);
void op_charts_draw_layers(const struct panel *panel, struct rect rect);

/* What the engine takes of the machine: a meter for each core, and a bar for each memory. */
void meters_draw(const struct panel *panel, struct rect rect);
void memory_bars_draw(const struct panel *panel, struct rect rect);
int memory_bars_wanted_rows(const struct panel *panel, int width);

void request_draw_gaps(const struct panel *panel, struct rect rect);

/* First token and the gap between tokens, at the top of `room`. Returns the rows that they took. */
int request_draw_histograms(struct rect room, bool is_boxed, const struct snapshot *total);

/* One request's story, its parts and its tokens over time. `total` has those that held it up. */
void request_draw_detail(struct rect rect, bool is_boxed, const struct request_row *row,
                         const struct snapshot *total);

/* The first two of those. Each takes its rows off the top of `room`. */
void request_draw_words(struct rect *room, const struct request_row *row,
                        const struct snapshot *total);
void request_draw_parts(struct rect *room, bool is_boxed, const struct request_row *row);
