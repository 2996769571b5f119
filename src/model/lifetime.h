/* Turns one engine index's series of snapshots into events: an engine begins, has intervals, and
 * ends. Nothing else has to work out an engine's lifetime or totals. A zeroed one is empty. */
#pragma once

#include "model/snapshot.h"

enum lifetime_event {
    LIFETIME_VACANT,   /* `latest` has no engine */
    LIFETIME_BEGIN,    /* `latest` is an engine's first snapshot, and the deltas are of no length */
    LIFETIME_INTERVAL, /* `latest` ends an interval */
    LIFETIME_END,      /* no new snapshot: the engine has exited or is no longer watched */
};

struct lifetime {
    enum lifetime_event event; /* the latest */
    struct snapshot latest;    /* as it came */
    struct snapshot interval;  /* since the snapshot before */
    struct snapshot first;
    /* The last memory account with the model in it, which the total and an exit's `interval` have.
     */
    struct snapshot account;
    uint64_t intervals; /* since `first` */
};

struct lifetime_consumer {
    void (*take)(void *context, const struct lifetime *lifetime);
    void *context;
};

/* Takes a sorted snapshot, and tells the consumer of each event that follows from it. Returns
 * whether it ended an interval. */
bool lifetime_add(struct lifetime *lifetime, const struct snapshot *snapshot,
                  struct lifetime_consumer consumer);

/* Gives the delta since the engine began. `total` is zeroed or in use. */
void lifetime_total(const struct lifetime *lifetime, struct snapshot *total);

/* Ends the engine, if there is one. */
void lifetime_end(struct lifetime *lifetime, struct lifetime_consumer consumer);

/* Leaves it empty, and ready for use. */
void lifetime_free(struct lifetime *lifetime);
