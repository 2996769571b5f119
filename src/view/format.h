/* Figures as text, the same in every locale. A result lasts to the end of the caller's statement,
 * so `printf("%s", format_short(x, UNIT_MICROS).text)` needs no buffer. */
#pragma once

#include <stdint.h>

#include "view/table.h"

struct cell {
    char text[MESSAGE_SIZE];
};

/* For people: three digits or so, with a unit, in ASCII. "-" if unknown. */
struct cell format_short(double value, enum unit unit);

/* For scripts: a plain decimal number. Empty if unknown. */
struct cell format_exact(double value, enum unit unit);

/* The last `decimals` digits of the value, up to 19, come after the point. */
enum { FIXED_SIZE = 24 };
void format_fixed(char text[FIXED_SIZE], uint64_t value, int decimals);

/* A row's value for people, with its mark if it is an estimate. */
struct cell format_cell(const struct table_class *class, const struct column *column,
                        const void *row);

/* "+12%", or for a percentage its points, "-2.5pt". Empty if it cannot be told. */
struct cell format_change(double value, double before, enum unit unit);
enum { CHANGE_WIDTH = 6 };

/* "2026-01-31T14:02:11.004Z", or empty if `wall_ns` is UNKNOWN. */
struct cell format_time(uint64_t wall_ns);

/* Likewise "14:02:11", in local time or UTC. */
struct cell format_clock(uint64_t wall_ns, bool is_local);

/* Likewise "2026-01-31 14:02:11". */
struct cell format_date(uint64_t wall_ns, bool is_local);

/* Likewise "CET" or "UTC". */
struct cell format_zone(uint64_t wall_ns, bool is_local);

/* Whether a time of day would be taken for the wrong day, beside the other time. */
bool time_needs_date(uint64_t wall_ns, uint64_t other_ns, bool is_local);
