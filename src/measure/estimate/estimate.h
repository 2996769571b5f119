/* A running total that is counted in traced steps, and scaled up for the others. */
#pragma once

#include "model/schema.h"

struct estimate {
    double gathered; /* since the profile was taken */
    double profile;  /* what the latest whole traced steps counted */
    double total;
};

/* What becomes of the traced steps that have been gathered. They are in the total in any case. */
enum sample_fate { SAMPLE_GROWS, SAMPLE_IS_PROFILE, SAMPLE_IS_DROPPED };

/* Adds what was really counted, and `factor` times the profile for the steps that were not. */
static inline void estimate_advance(struct estimate *estimate, double counted,
                                    enum sample_fate fate, double factor)
{
    estimate->gathered += counted;
    if (fate == SAMPLE_IS_PROFILE)
        estimate->profile = estimate->gathered;
    if (fate != SAMPLE_GROWS)
        estimate->gathered = 0;
    estimate->total += counted + estimate->profile * factor;
}

/* A difference of time sums, with `excess_ns` of the probes' cost still in each call. Less that
 * cost, the time of the smallest ops can come out below what any op takes. */
static inline double estimate_time(uint64_t difference, double calls, double excess_ns)
{
    const double least_ns = 10;
    return fmax((double)(int64_t)difference - excess_ns * calls, least_ns * calls);
}

/* The tally may come from the engine's own hands, so a total is not sure to fit. */
static inline uint64_t estimate_round(double total)
{
    return total < 0x1p63 ? (uint64_t)(total + 0.5) : UNKNOWN;
}
