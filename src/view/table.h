/* Rows under column descriptors. Sorting, the screen and every output format read these.
 *
 * A row is any struct. Its numbers are doubles, with NAN for unknown; its texts are char arrays or
 * `const char *`, empty or null for unknown. A member's name is its key in JSON and CSV. A row may
 * also hold a struct of the snapshot, whose members need only a FIGURE column to be shown. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "util/list.h"

enum unit {
    UNIT_TEXT,
    UNIT_FLAG,   /* a bool */
    UNIT_ID,     /* a whole number that is never abbreviated */
    UNIT_COUNT,  /* a whole number */
    UNIT_NUMBER, /* a rate or a ratio */
    UNIT_PERCENT,
    UNIT_MICROS,
    UNIT_MILLIS,
    UNIT_BYTES,
    UNIT_HISTOGRAM, /* a `const struct histogram *`, which only the screen draws */
};

enum column_flag {
    COLUMN_BAR = 1,       /* the screen draws a bar beside it */
    COLUMN_SCALED = 2,    /* people see a ~ before it when the row's `estimated` flag is set */
    COLUMN_SIGNED = 4,    /* people see a + before a positive value */
    COLUMN_SHOWN = 8,     /* only for people: not in JSON or CSV */
    COLUMN_OPTIONAL = 16, /* people do not see it while no row has a value */
    COLUMN_LEVELS = 32,   /* text of the digits 0 to 8, which the screen draws as blocks */
    COLUMN_ESTIMATE = 64, /* people always see a ~ before it */
    COLUMN_WAITED = 128,  /* people see a ~ before it when the row's `waited` flag is set */
    COLUMN_DEVICE = 256,  /* as optional, and the CPU counts as no value */
    COLUMN_UNSEEN = 512,  /* people see a ~ before it when the row's `unseen` flag is set */
    COLUMN_PARTS = 1024,  /* its bar comes first, and shows the parts of a struct request */
    COLUMN_SPILLS = 2048, /* on the screen, text that runs on over the unknown cells after it */
    COLUMN_SEEN = 4096,   /* people do not see it while every row has the `unseen` flag */
    COLUMN_BOUND = 8192,  /* people see > or <, away from 0, when the row's `is_bound` is set */
};

struct column {
    const char *key;
    size_t offset;
    bool is_pointer;
    bool is_figure; /* a uint64_t that may be UNKNOWN; a time is in nanoseconds */
    enum unit unit;
    const char *title; /* null: only in JSON and CSV */
    int width;         /* the least on the screen */
    int rank;          /* when room is short, the highest rank gives way first */
    unsigned flags;
    int decimals; /* of the metric, if it is no time: so many digits come after the point */
    const char *help;
    const char *metric;        /* a figure's name for Prometheus, or null */
    const char *estimate_flag; /* people see a ~ before it when the row has this flag set */
};

/* After the flags come the help, and any of `.metric`, `.decimals` and `.estimate_flag`. */
/* clang-format off */
#define FIGURE(type, key, member, title, unit, width, rank, flags, ...)                            \
    { #key, offsetof(struct type, member),                                                         \
      _Generic(&((struct type *)0)->member, const char **: true, default: false),                  \
      _Generic(&((struct type *)0)->member, uint64_t *: true, default: false),                     \
      unit, title, width, rank, flags, .help = __VA_ARGS__ }
/* clang-format on */
#define COLUMN(type, member, ...) FIGURE(type, member, member, __VA_ARGS__)

/* Columns that only scripts see, and one that only Prometheus does. */
#define DATA_FIGURE(type, key, member, unit, ...)                                                  \
    FIGURE(type, key, member, NULL, unit, 0, 0, 0, __VA_ARGS__)
#define DATA_COLUMN(type, member, ...) DATA_FIGURE(type, member, member, __VA_ARGS__)
#define METRIC_FIGURE(type, name, member, unit, ...)                                               \
    FIGURE(type, name, member, NULL, unit, 0, 0, COLUMN_SHOWN, __VA_ARGS__, .metric = #name)
#define ESTIMATED_COLUMN(type) DATA_COLUMN(type, estimated, UNIT_FLAG, "from a sample")

struct histogram;
struct scope;
struct table;

struct table_class {
    const char *key;      /* in JSON: "ops" */
    const char *panel;    /* in CSV: "op" */
    const char *name_key; /* the column that names a row */
    const char *sort_key; /* the usual order, or null for the order of filling */
    const char *nameless; /* the name of a row whose name is unknown, or null */
    size_t row_size;
    const struct column *columns; /* ends with a null key */

    /* Only for the tables of a delta: see view/tables.h. */
    const char *heading; /* for people: "Ops" */
    void (*fill)(struct table *table, const struct scope *scope);
    const char *(*why_empty)(const struct scope *scope);
};

/* `struct table table = { .class = &some_class };` is an empty one. */
struct table {
    const struct table_class *class;
    struct list rows;
};

/* Appends a row in which everything is unknown, but for its figures. Earlier rows may move. */
NEVER_NULL void *table_add(struct table *table);
void *table_row(const struct table *table, size_t index);
void table_free(struct table *table);

/* Null if there is none, or if `key` is null. */
const struct column *table_column(const struct table_class *class, const char *key);

/* Text and ids go up and figures go down, unless `inverted`. Unknown values always come last.
 * A null column leaves the order as it is. */
void table_sort(struct table *table, const struct column *column, bool inverted);

/* The row that is about the same thing as `like`, a row of another table of its class, or null. */
const void *table_find(const struct table *table, const void *like);

/* Whether people are to see this column, given the table's rows. */
bool table_shows(const struct table *table, const struct column *column);

/* 0 if no row has more. */
double table_largest(const struct table *table, const char *key);

/* False too if the table has no such column. */
bool table_row_has(const struct table_class *class, const void *row, const char *flag);

double column_number(const struct column *column, const void *row); /* a flag is 0 or 1 */
uint64_t column_figure(const struct column *column, const void *row);
const char *column_text(const struct column *column, const void *row); /* never null */
const struct histogram *column_histogram(const struct column *column, const void *row);
bool column_is_known(const struct column *column, const void *row);
bool column_is_data(const struct column *column); /* whether JSON and CSV have it */
bool column_ascends(const struct column *column);

/* Whether `text` holds one of the comma-separated parts of `filter`, in any letter case.
 * A filter that is null or has no parts matches everything. */
bool filter_matches(const char *filter, const char *text);
