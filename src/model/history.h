/* Turns one engine index's series of snapshots into events: an engine begins, has intervals, and
 * ends. Nothing else has to work out an engine's lifetime or totals. A zeroed history is empty. */
#pragma once

#include "model/snapshot.h"

enum history_event {
    HISTORY_VACANT,   /* `latest` has no engine */
    HISTORY_BEGIN,    /* `latest` is an engine's first snapshot, and the deltas are of no length */
    HISTORY_INTERVAL, /* `latest` ends an interval */
    HISTORY_END,      /* no new snapshot: the engine has exited or is no longer watched */
};

struct history {
    enum history_event event; /* the latest */
    struct snapshot latest;   /* as it came */
    struct snapshot interval; /* since the snapshot before */
    struct snapshot total;    /* since the engine began */
    struct snapshot first;
    /* The last memory account with the model in it, which `total` and an exit's `interval` have. */
    struct snapshot account;
    uint64_t intervals; /* in `total` */
};

struct history_consumer {
    void (*take)(void *context, const struct history *history);
    void *context;
};

/* Takes a sorted snapshot, and tells the consumer of each event that follows from it. Returns
 * whether it ended an interval. */
bool history_add(struct history *history, const struct snapshot *snapshot,
                 struct history_consumer consumer);

/* Ends the engine, if there is one. */
void history_end(struct history *history, struct history_consumer consumer);

/* Leaves it empty, and ready for use. */
void history_free(struct history *history);
