/* A whole report in each format. Each is a function of its arguments alone, with no clock and no
 * locale in it, so that a replay prints what the live run did. */
#pragma once

#include <stdio.h>

#include "output/csv.h"
#include "view/tables.h"

enum { JSON_VERSION = 1 };

struct report {
    struct scope scope;
    const char *sort; /* a column of the ops, or null */
};

/* Fills one of the report's tables. The caller frees it. */
struct table report_table_of(const struct report *report, const struct table_class *class);

void report_write_text(FILE *out, const struct report *report);
void report_write_json(FILE *out, const struct report *report);

/* The columns of every CSV report and snapshot. The caller frees them. */
struct csv report_csv_columns(void);
void report_write_csv(FILE *out, const struct csv *csv, const struct report *report);
void report_write_csv_table(FILE *out, const struct csv *csv, const struct table *table,
                            const struct run *run);

/* What -L prints in JSON. */
void report_write_json_targets(FILE *out, const struct table *targets, const struct run *run);
