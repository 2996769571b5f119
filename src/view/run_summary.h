/* All that a comparison needs of one run, gathered from its intervals. */
#pragma once

#include "model/snapshot.h"
#include "view/paces.h"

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
    double tokens, ns;
    struct paces by_group;
    struct paces by_interval; /* for when either run has no step groups */
    struct extent timed;      /* the part that has op figures */
    struct spending outside_ops;
    LIST_OF(struct op_spending) ops;
    bool estimated;
};

/* Zeroed, it has seen nothing. */
struct run_summary {
    struct phase_summary phases[PHASES];
    double elapsed_ns;
    uint64_t has_drafts, uses_gpu; /* 1 if any step did */

    /* As they were in the last interval that had a step. */
    struct run run;
    struct setup setup;
    struct machine machine;
    char gpus[MESSAGE_SIZE]; /* their names */
};

/* False if the run has more than MOST_COMPARED_OPS ops in a phase. */
bool run_summary_add(struct run_summary *summary, const struct snapshot *interval);
bool run_summary_has_steps(const struct run_summary *summary);
void run_summary_free(struct run_summary *summary);
