/* Pictures of latency histograms. */
#pragma once

#include "model/histogram.h"
#include "tui/paint.h"

/* One row from 1 µs to 100 ms. What is beyond goes in the cell at that end. */
void chart_strip(struct pen *pen, enum style style, const struct histogram *histogram, int width);
struct cell chart_strip_scale(int width);

enum { AXIS_ROWS = 2 };

/* A rule under `bins` bars, with the times at which some of them start. */
void chart_axis(struct rect rect, const double starts_ns[], int bins, int bin_width);

/* Every bucket from the first in use to the last, over a labelled axis. */
void chart_histogram(struct rect rect, enum style style, const struct histogram *histogram);
