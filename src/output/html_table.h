/* Any table as HTML, drawn from its column descriptors. */
#pragma once

#include "model/request.h"
#include "output/html.h"

/* Rows past the first `open_rows` are folded away, and those past html->most_rows only counted. */
void html_write_table(const struct html *html, const struct table *table, size_t open_rows);

/* A bar of the parts of a wait. */
void html_write_parts(const struct html *html, const uint64_t parts_ns[TIME_PARTS]);

/* A row's value by its column's key: NAN, "" and "–" if the table has no such column. */
double html_number(const struct table *table, size_t row, const char *key);
const char *html_text(const struct table *table, size_t row, const char *key);
struct cell html_cell(const struct table *table, size_t row, const char *key);

/* One part of a stacked bar, unless it is too small to see. */
void html_write_part(const struct html *html, const char *name, double size, double whole,
                     const char *figure);
