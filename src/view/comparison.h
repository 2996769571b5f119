/* Two runs side by side: what a token costs in each, and which ops explain the difference. */
#pragma once

#include "model/snapshot.h"
#include "view/table.h"

enum { MOST_COMPARED_OPS = 1024 };

/* A time per token, with enough about its intervals to tell how much it varies. */
struct spending {
    double ns;
    double squares; /* the sum of ns * ns / tokens */
};

struct extent {
    double tokens, intervals;
};

struct op_spending {
    char name[OP_NAME_SIZE + DEVICE_NAME_SIZE + 4]; /* on a GPU: "MUL_MAT on CUDA0" */
    struct spending spending;
    double unspent_ns; /* counted, but not yet set against any tokens */
};

struct phase_summary {
    struct extent all, timed; /* timed: the part that has op figures */
    struct spending steps, outside_ops;
    LIST_OF(struct op_spending) ops;
    bool estimated;
};

/* Zeroed, it has seen nothing. */
struct run_summary {
    struct phase_summary phases[PHASES];
    struct run run; /* as it was in the last interval that had a step */
    double elapsed_ns;
};

/* False if the run has more than MOST_COMPARED_OPS ops in a phase. */
bool run_summary_add(struct run_summary *summary, const struct snapshot *interval);
bool run_summary_has_steps(const struct run_summary *summary);
void run_summary_free(struct run_summary *summary);

enum { COMPARED_RUNS, COMPARED_TOKENS, COMPARED_OPS, COMPARED_TABLES };

struct comparison {
    struct table tables[COMPARED_TABLES];
};

/* The old run comes first. The tables point into `paths` and `runs`. `filter` may be null. */
void comparison_fill(struct comparison *comparison, const char *const paths[2],
                     const struct run_summary runs[2], const char *filter);
void comparison_free(struct comparison *comparison);
