/* Turns a series of snapshots into the deltas that people look at. A zeroed history is empty. */
#pragma once

#include "model/snapshot.h"

struct history {
    struct snapshot latest;   /* as it came */
    struct snapshot interval; /* since the snapshot before; of no length at a generation's start */
    struct snapshot origin;   /* the generation's first snapshot, or the one at the last reset */
    uint64_t reports;         /* intervals so far in this generation */
    bool started;
};

/* Takes a sorted snapshot. True if it ends an interval in which something was watched; false for
 * the first of a generation, which is only a baseline, and while waiting for an engine. */
bool history_add(struct history *history, const struct snapshot *snapshot);

void history_total(const struct history *history, struct snapshot *delta);
void history_reset(struct history *history);

/* Leaves it empty, and ready for use. */
void history_free(struct history *history);
