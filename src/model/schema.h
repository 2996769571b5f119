/* What a snapshot consists of. A member of one of its structs is declared with one of the types
 * below, and schema.awk makes the tables from those declarations. Subtraction, sorting and the
 * recording format all read the tables. Recordings store the members' names, so keep them. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Every figure is a uint64_t, and this is the one that could not be had. */
#define UNKNOWN UINT64_MAX

/* For arithmetic: NAN carries "unknown" through a calculation. */
static inline double figure(uint64_t value)
{
    return value == UNKNOWN ? NAN : (double)value;
}

/* For a sum, to which what is unknown adds nothing. */
static inline double or_zero(uint64_t value)
{
    return value == UNKNOWN ? 0 : (double)value;
}

static inline uint64_t sum_of(uint64_t one, uint64_t other)
{
    return one == UNKNOWN || other == UNKNOWN ? UNKNOWN : one + other;
}

static inline double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : NAN;
}

typedef uint64_t KEY;     /* tells a row from the others in its list */
typedef uint64_t GAUGE;   /* a state: a delta has the later one */
typedef uint64_t COUNTER; /* a running total, as a histogram is: a delta has the difference */
typedef char KEY_TEXT, TEXT;

enum field_role { FIELD_KEY, FIELD_GAUGE, FIELD_COUNTER };

struct field {
    const char *name;
    enum field_role role;
    bool is_text;        /* a char array, padded with NULs; otherwise one or more uint64_t */
    size_t offset, size; /* in bytes */
};

/* In numbers; 0 for text. */
static inline size_t field_width(const struct field *field)
{
    return field->is_text ? 0 : field->size / sizeof(uint64_t);
}

/* A member of the snapshot: one struct, or a list of rows. */
struct part {
    const char *name;
    bool is_list;
    size_t offset, row_size;
    const struct field *fields, *keys,
        *counters; /* all, and two kinds; each ends with a null name */
};

extern const struct part snapshot_parts[]; /* ends with a null name */

const struct part *snapshot_part_named(const char *name);

/* Null if it has none of that name. */
const struct field *part_field(const struct part *part, const char *name);

/* Orders two rows by their keys. */
int part_compare(const struct part *part, const void *left, const void *right);

/* Makes every single figure of a row UNKNOWN, and its histograms and text empty. */
void part_blank(const struct part *part, void *row);
