/* A running total that is counted in traced steps, and scaled up for the others. */
#pragma once

#include "model/schema.h"

struct estimate {
    double gathered; /* since the profile was taken */
    double profile;  /* what the latest whole traced steps counted */
    double total;
};

/* Adds what was really counted, and `factor` times the profile for the steps that were not. */
static inline void estimate_advance(struct estimate *estimate, double counted, bool new_profile,
                                    double factor)
{
    estimate->gathered += counted;
    if (new_profile) {
        estimate->profile = estimate->gathered;
        estimate->gathered = 0;
    }
    estimate->total += counted + estimate->profile * factor;
}

/* A difference of time sums. Less the probes' cost, that of the smallest ops can come out below
 * what any op takes. */
static inline double estimate_time(uint64_t difference, double calls)
{
    const double least_ns = 10;
    return fmax((double)(int64_t)difference, least_ns * calls);
}

/* The tally may come from the engine's own hands, so a total is not sure to fit. */
static inline uint64_t estimate_round(double total)
{
    return total < 0x1p63 ? (uint64_t)(total + 0.5) : UNKNOWN;
}
