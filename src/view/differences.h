/* How two runs differ in their settings, their models and their machines. */
#pragma once

#include "view/run_summary.h"
#include "view/table.h"

extern const struct table_class differences_table, warnings_table;

/* Adds a row to `settings` for each that differs, and to `warnings` if the models, the machines or
 * the ways of measuring do. */
void differences_fill(struct table *settings, struct table *warnings,
                      const struct run_summary *const runs[2]);

struct warning_row {
    const char *id;
    char text[MESSAGE_SIZE];
};
