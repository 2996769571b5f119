/* The parts that every HTML page has. A page has no script, and refers to nothing outside it. */
#pragma once

#include <stdio.h>

#include "view/format.h"

enum { HTML_MOST_BYTES = 950 * 1000 };

struct html {
    FILE *out;
    size_t most_rows; /* of any table or list, so that the page stays small */
};

/* Calls `write_body` for the whole of a page's <main>, with fewer rows until the page is small. */
void html_write_page(FILE *out, const char *title,
                     void (*write_body)(const struct html *html, const void *subject),
                     const void *subject);

/* `markup` is ours, and its only conversion is %s, for text that is escaped. No other way leads
 * from a string to the page. */
PRINTF_LIKE(2) void html_put(const struct html *html, const char *markup, ...);

/* A figure of format_short or format_cell, with its unit set apart: "112us" is "112 µs". */
struct cell html_spaced(struct cell figure);
struct cell html_figure(double value, enum unit unit);

/* "2 min 10 s". */
struct cell html_duration(double seconds);

/* The share of `whole` as a CSS percentage, within 0% and 100% whatever the figures. */
struct cell html_share(double part, double whole);
