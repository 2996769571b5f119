/* What an op probe costs in this engine: a first guess, corrected by comparing steps. */
#pragma once

#include <stddef.h>

enum { HIT_SAMPLES = 32 };

struct hit_price {
    double guess_ns;
    double samples[HIT_SAMPLES]; /* the latest: (traced step - plain step) / hits */
    size_t count;
};

/* `op_ns` is the engine's time from one op to the next.
 * Returns the best estimate. Where steps vary more than the probes add, that is the guess. */
double hit_price_learn(struct hit_price *price, double sample_ns, double op_ns);

/* Long ops push the kernel's code out of the caches, so that a hit costs up to three times the
 * guess. */
double hit_price_when_cold(const struct hit_price *price, double op_ns);

/* Sorts the values. */
double median(double *values, size_t count);
