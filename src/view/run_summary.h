/* All that a comparison needs of one run, gathered from its intervals. */
#pragma once

#include "model/snapshot.h"
#include "view/like_work.h"
#include "view/slowest.h"

enum { MOST_COMPARED_OPS = 1024 };

struct op_timing {
    char name[OP_NAME_SIZE + DEVICE_NAME_SIZE + 4]; /* on a GPU: "MUL_MAT on CUDA0" */
    double ns, squares; /* of the phase's `timed` tokens and intervals */
    double pending_ns;  /* counted, but not yet set against any tokens */
};

struct phase_summary {
    double tokens, ns, between_ns;
    struct work work;
    struct timing timed;           /* the part that has op figures */
    LIST_OF(struct op_timing) ops; /* with rows for the time outside them */
    bool estimated;
};

/* Zeroed, it has seen nothing. */
struct run_summary {
    struct phase_summary phases[PHASES];
    double elapsed_ns;
    uint64_t has_drafts, uses_gpu; /* 1 if any step did */
    struct waits waits;
    struct slowest slowest;

    /* As they were in the last interval that had a step. */
    struct run run;
    struct setup setup;
    struct machine machine;
    char gpus[MESSAGE_SIZE];             /* their names */
    uint64_t memory_bytes[MEMORY_PARTS]; /* the most, on all devices together */
};

/* False if the run has more than MOST_COMPARED_OPS ops or groups in a phase. */
bool run_summary_add(struct run_summary *summary, const struct snapshot *interval);
bool run_summary_has_steps(const struct run_summary *summary);
void run_summary_free(struct run_summary *summary);
