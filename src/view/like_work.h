/* Compares two runs by their mean time per token on the same mix of work, since the mean is what
 * users get. The noise of a phase and of an op is worked out in the same way. */
#pragma once

#include "model/histogram.h"
#include "model/schema.h"
#include "util/list.h"

/* Time and tokens, with enough about their intervals to tell how much the time per token varies. */
struct timing {
    double ns, tokens, intervals;
    double squares; /* the sum of each interval's ns * ns / tokens */
};

void timing_add(struct timing *timing, double ns, double tokens);

/* A time per token. */
struct mean {
    double ns;
    double variance; /* of that mean; NAN with nothing to tell it by */
};

struct mean timing_mean(const struct timing *timing);

/* The largest difference between two runs' means that chance would explain. */
double noise_ns(struct mean old, struct mean new);

/* Steps of one size and depth, or with both UNKNOWN, all of a phase's. */
struct work_group {
    uint64_t size, depth;
    bool is_warm_up;
    struct timing timing;
    double steps;
    struct histogram latency; /* empty if it was not recorded */
};

/* One run's steps of one phase. */
struct work {
    LIST_OF(struct work_group) groups;
    double intervals;
};

/* Its figures are NAN if either run has no steps. */
struct work_change {
    struct mean means[2];
    double p99_ns[2]; /* of a step */
    double matched;   /* the share of tokens that were compared, in the run where it is less */
    bool is_alike;    /* otherwise the runs have too little in common, and were compared whole */
};

/* `sizes_were_changed`: a setting that decides the steps' sizes differs, so that the effect of size
 * is part of what is asked. */
struct work_change work_compare(const struct work *old, const struct work *new,
                                bool sizes_were_changed);
