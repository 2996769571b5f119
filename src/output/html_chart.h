/* Graphs as inline SVG. Only the shapes stretch with the page, so the labels stay legible. */
#pragma once

#include "output/html.h"
#include "output/report_data.h"

struct chart {
    const char *title, *colour; /* the second is a class of the style sheet */
    enum series series;
    int height; /* in CSS pixels */
};

/* Whether the series was ever above zero. */
bool chart_has_series(const struct report_engine *engine, enum series series);

/* One series over time, shaded where a finding was up. Decode has its limit beside it. */
void chart_write_series(const struct html *html, const struct report_engine *engine,
                        const struct chart *chart);

/* A lane for each finding, on the same axis of time. */
void chart_write_findings(const struct html *html, const struct report_engine *engine);

/* A column for each numbered row of a layers table. */
void chart_write_layers(const struct html *html, const struct table *layers);
