/* Graphs as inline SVG. Only the shapes stretch with the page, so the labels stay legible. */
#pragma once

#include "output/html.h"
#include "output/report_data.h"

/* Each series that was ever above zero, and below them a lane for each finding. */
void chart_write_speeds(const struct html *html, const struct report_engine *engine,
                        bool is_local_time);

/* A column for each numbered row of a layers table. */
void chart_write_layers(const struct html *html, const struct table *layers);
