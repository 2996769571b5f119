/* Which traced steps of a phase stand for its untraced ones, and by what factors. */
#pragma once

#include "bpf/tally.h"
#include "measure/estimate/estimate.h"

/* Zeroed, it goes with an empty tally. */
struct profile {
    double steps, ns, tokens_per_step; /* of the steps that it holds */
    uint64_t unsampled;                /* steps for which it could not stand */

    struct phase_tally at_last_sample;
    double gathered_ops, gathered_ns; /* since then */
    bool was_disturbed;
};

/* What has happened in a phase since the last reading. */
struct phase_reading {
    const struct phase_tally *now, *before;
    double calls, ns; /* of the ops that were traced */
    double price_ns;  /* that was taken out of each */
    bool mid_step;
};

struct scaling {
    enum sample_fate fate;
    double excess_ns; /* in each new call */
    double of_calls, of_time;
};

struct scaling profile_advance(struct profile *profile, enum phase phase,
                               const struct phase_reading *reading);
