/* By how much one command is faster than another, and how sure that is. It has no clock. */
#pragma once

#include "load/load.h"
#include "view/run_summary.h"

struct change {
    double log_speed; /* the logarithm of the new speed over the old; NAN if there is nothing to go
                         by */
    double variance;
    bool is_bound; /* the slower was cut off, so the change is at least so large */
};

#define NO_CHANGE_KNOWN ((struct change){ NAN, NAN, false })

/* What one command did in one round. */
struct round_work {
    LIST_OF(struct answer) answers; /* of a server */
    uint64_t ended_ns;              /* on their clock */
    struct run_summary summary;
};

void round_work_free(struct round_work *work);

/* In each of these the two had so many turns each, or with 0 ran one after the other. */

/* By the clients' whole wait for the same requests. The first of each of `users` is left out if
 * there are enough others, as those all come at once. */
struct change change_in_waits(const struct round_work *old, const struct round_work *new,
                              unsigned users, unsigned turns);

/* By the time for like work, as in --diff, in one phase or with PHASES in the old run's mix. */
struct change change_in_steps(const struct run_summary *old, const struct run_summary *new,
                              enum phase phase, unsigned turns);

/* Of several rounds. If they differ by more than their variances allow, the result's grows. */
struct change change_joined(const struct change *changes, size_t count);

/* From the first's old to the second's new. */
struct change change_chained(struct change first, struct change second);

double change_pct(struct change change);
double change_noise_pct(struct change change); /* a smaller change may be chance */

/* "faster", "slower", "noise", or null if there is nothing to go by. */
const char *change_verdict(struct change change);

/* 1 if it is surely faster, -1 if slower, and else 0. */
int change_sign(struct change change);
