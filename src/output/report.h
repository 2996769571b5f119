/* A whole report in each format. Each is a function of its arguments alone, with no clock and no
 * locale in it, so that a replay prints what the live run did. */
#pragma once

#include <stdio.h>

#include "output/csv.h"
#include "view/tables.h"

enum { JSON_VERSION = 1 };

struct report {
    struct scope scope;
    const char *sort;   /* a column of the ops, or null */
    const char *panels; /* as --panel takes them, or null for the usual report */
};

/* Fills one of the report's tables. The caller frees it. */
struct table report_table_of(const struct report *report, const struct table_class *class);

/* People see a table of ops once for each phase that had steps, and any other table once. Gives a
 * report for each time, and returns how many. */
size_t report_split(const struct report *report, const struct table_class *class,
                    struct report parts[PHASES]);

void report_write_text(FILE *out, const struct report *report);
void report_write_json(FILE *out, const struct report *report);

/* The columns of the report's panels. The caller frees them. */
struct csv report_csv_columns(const struct report *report);
void report_write_csv(FILE *out, const struct csv *csv, const struct report *report);

/* One table, under the header that --panel would give it. */
void report_write_csv_panel(FILE *out, const struct table *table, const struct run *run);

/* What -L prints in JSON. */
void report_write_json_targets(FILE *out, const struct table *targets, const struct run *run);
