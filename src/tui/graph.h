/* Graphs over time, and their axes. Each rectangle includes the scale on its left. */
#pragma once

#include "tui/paint.h"
#include "tui/series.h"

enum { SCALE_WIDTH = 5 };

/* What is right of the scale. */
struct rect graph_plot(struct rect rect);

/* The points that a graph has room for, stretched to fill it. */
struct window {
    const struct series *series;
    int points, dots;
};

struct window graph_window(struct rect rect, const struct series *series);
const struct point *window_point(struct window window, int dot); /* only if it has points */

/* The round figure to end a scale at. */
double graph_top(double peak);
void graph_draw_scale(struct rect rect, double top, const char *suffix);

struct graph {
    const struct series *series;
    int measure;
    enum style style;
    bool has_limit;   /* as a line, if it is not far above */
    double baseline;  /* likewise; NAN for none */
    double least_top; /* so that noise does not fill it */
};

void graph_draw(struct rect rect, const struct graph *graph);

/* One row: how long ago, and when findings came and went. */
void graph_draw_time(struct rect rect, const struct series *series);
