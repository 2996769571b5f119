/* What every page has: the header, the footer and messages. */
#pragma once

#include "tui/ui.h"

/* The reason, less its advice to use sudo if another on the screen has `advised` that. */
struct cell chrome_advise_once(const char *why, bool *advised);

int chrome_header_rows(const struct ui *ui, int width);
void chrome_draw_header(const struct ui *ui, struct rect rect);

/* Draw it last: a message covers the rows above it. */
void chrome_draw_footer(struct ui *ui, struct rect rect);

/* In local time: "14:05:02", or if that was not today "2026-12-28 14:05:02". */
struct cell chrome_moment(uint64_t wall_ns);

/* "14:05:02 to 14:15:02", with the dates that it needs. */
struct cell chrome_period(uint64_t from_ns, uint64_t to_ns);

/* "12 s", "5 min", "3 h", "7 days". */
struct cell chrome_span(uint64_t ns);
