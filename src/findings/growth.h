/* How the engine's memory has grown. It has risen when the engine has both allocated and touched
 * more than ever before. So a buffer that is touched for the first time is no rise, and nor is a
 * cache that drops one entry and takes another. */
#pragma once

#include "model/snapshot.h"

enum { KEPT_RISES = 16 };

struct rise {
    double age_ns, bytes;
    bool has_room;                   /* for all the weights, and more */
    double cache_bytes, other_bytes; /* in the account, which lags */
};

/* Zeroed, it has seen nothing. The first rise only starts the count, as it may be a load's end. */
struct growth {
    struct rise rises[KEPT_RISES]; /* the latest, in order */
    size_t count;
    struct rise first;
    double bytes;                         /* since that */
    double most_writable, most_anonymous; /* at the latest rise */
    double last_untouched, peak_writable; /* threads' stacks that come and go reach no new peak */
    bool has_stepped;
};

/* The host's, if its figures are known. */
const struct pool *growth_pool(const struct snapshot *delta);

void growth_add_period(struct growth *growth, const struct snapshot *delta, double age_ns);

/* NAN before the second rise, and once they have stopped coming. */
double growth_bytes_per_ns(const struct growth *growth, double age_ns);
