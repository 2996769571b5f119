/* Running totals of rows, such as ops, that are counted in traced steps and filled in for others.
 *
 * A sample is what was counted in some whole traced steps. To fill in, each row takes its figures
 * from the recent sample in which its time was the median. So one preempted step is counted once
 * and stands for no other, and a lasting change shows when it is in most samples. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/list.h"

/* A row has these two figures first. All others go with its calls. */
enum { CALLS, TIME };

/* The pool has the latest STEADY_SAMPLES whatever their age, and older ones only if recent. */
enum { POOL_SAMPLES = 7, STEADY_SAMPLES = 3 };

/* Some steps. Calls go by their `units`, such as graphs. With a `size`, such as a graph's tokens,
 * only samples of half to twice that size stand for them, unless there is a sized figure. */
struct amount {
    double units, ns, size;
};

/* With the first three members set and the rest zeroed, it has counted nothing. */
struct estimate {
    size_t figures;
    size_t sized_figure; /* one that grows with the size too; or 0 */
    size_t first_bucket; /* of the last figures, a histogram that stretches with the time; or 0 */
    LIST_OF(struct estimate_row *) rows; /* null until a row is counted */
    struct {
        double units, size;
        uint64_t taken_ns;
    } samples[POOL_SAMPLES];
    uint64_t taken;
};

/* Adds to a row's totals, and to the sample that is being gathered. */
void estimate_count(struct estimate *estimate, size_t index, const double *figures);

/* Puts the sample in the pool, or with no `units` drops it. `other_ns` of it were in no row. */
void estimate_end_sample(struct estimate *estimate, double units, double size, double other_ns,
                         uint64_t now_ns);

/* Adds untraced steps, and no more than their time. False if no sample stands for them. */
bool estimate_fill(struct estimate *estimate, struct amount untraced, uint64_t now_ns);

/* Null for a row that was never counted. */
const double *estimate_totals(const struct estimate *estimate, size_t row);
double estimate_sum(const struct estimate *estimate, size_t figure);

/* The tally may come from the engine's own hands, so a total is not sure to fit a figure. */
uint64_t estimate_round(double total);

void estimate_free(struct estimate *estimate);
