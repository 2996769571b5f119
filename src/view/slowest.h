/* The slowest requests of a whole run, which outlast a snapshot's rows. Zeroed, it has none. */
#pragma once

#include "model/snapshot.h"

enum { SLOWEST_REQUESTS = 20 };

struct slowest {
    /* Those with the longest totals, and the worst by first token and by tokens/s. They are in no
     * order, one may be there twice, and a place is empty unless it has `ended`. */
    struct request at[SLOWEST_REQUESTS + 2];
};

void slowest_take(struct slowest *slowest, const struct snapshot *interval);

/* Puts those that it has lost back into the run's total, whose worst figures are then exact. */
void slowest_restore(const struct slowest *slowest, struct snapshot *total);
