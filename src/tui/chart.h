/* Pictures of latency histograms. */
#pragma once

#include "model/histogram.h"
#include "tui/paint.h"

/* One row from 1 µs to 100 ms. What is beyond goes in the cell at that end. */
void chart_strip(struct pen *pen, enum style style, const struct histogram *histogram, int width);
struct cell chart_strip_scale(int width);

struct bars {
    int count;
    const double *values, *starts_ns;
    double most;
    const char *most_label;
};

/* Bars that fill the width, over an axis of time. Nothing, unless each can have a column. */
void chart_bars(struct rect rect, enum style style, const struct bars *bars);

/* Every bucket from the first in use to the last, over a labelled axis. Most histograms count in
 * nanoseconds, and have a `unit_ns` of 1. */
void chart_histogram(struct rect rect, enum style style, const struct histogram *histogram,
                     double unit_ns);

/* Two rows: an axis from 0 to `all_ns`, with labels at round times. */
void chart_time_axis(struct rect rect, double all_ns);
