/* Two runs side by side: what a token costs in each, and which ops explain the difference. */
#pragma once

#include "view/run_summary.h"
#include "view/table.h"

enum {
    COMPARED_SETTINGS,
    COMPARED_WARNINGS,
    COMPARED_RUNS,
    COMPARED_TOKENS,
    COMPARED_SERVICE,
    COMPARED_OPS,
    COMPARED_TABLES
};

extern const struct table_class *const compared_tables[COMPARED_TABLES + 1]; /* ends with a null */

/* A row of the tokens table, or of the ops table. */
struct change_row {
    enum phase of_phase;
    const char *op, *phase;
    double old_tokens, new_tokens, old_per_s, new_per_s, per_s_change_pct;
    double old_us, new_us, change_us, change_pct, variation_us, explains_pct;
    double old_like_per_s, new_like_per_s, old_p99_ms, new_p99_ms;
    double step_change_pct, noise_pct, matched_pct;
    const char *matched_by, *verdict;
    bool estimated;
};

struct comparison {
    const struct run_summary *runs[2];
    struct table tables[COMPARED_TABLES];
};

/* The old run's path comes first. The tables point into the paths and the runs. `filter` may be
 * null. */
void comparison_fill(struct comparison *comparison, const char *const paths[2],
                     const struct run_summary *old, const struct run_summary *new,
                     const char *filter);
void comparison_free(struct comparison *comparison);
