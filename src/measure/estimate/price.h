/* What one hit of an op probe costs: measured on ourselves at first, and then in the engine, by
 * comparing each traced step with the untraced ones just before it. */
#pragma once

#include "bpf/record.h"
#include "bpf/tally.h"

enum { USUAL_STEPS = 5, COMPARISONS = 15 };

/* Zeroed and given the first two, it has compared nothing. */
struct price {
    double warm_ns, cold_ns; /* on ourselves: in a loop, and with the caches emptied */

    struct {
        double work_ns[USUAL_STEPS];
        uint32_t tokens, count;
    } usual[BINS];
    double compared_ns[COMPARISONS];
    uint64_t comparisons;
    double op_ns; /* the engine's own time from one op to the next, at the latest comparison */
};

/* Takes the record of a call. */
void price_observe(struct price *price, const struct record *record);

/* What a hit adds to its step, with what it does to the engine's caches: for the budget. */
double price_of_hit(const struct price *price);

/* The time of some ops, less the part of that cost that falls in the ops themselves. */
double price_take_out(const struct price *price, double raw_ns, double calls);
