#include "model/history.h"

#include <string.h>

static bool has_engine(const struct history *history)
{
    return history->event == HISTORY_BEGIN || history->event == HISTORY_INTERVAL;
}

void history_end(struct history *history, struct history_consumer consumer)
{
    if (!has_engine(history))
        return;
    history->event = HISTORY_END;
    consumer.take(consumer.context, history);
}

static unsigned model_parts(const struct snapshot *snapshot)
{
    unsigned parts = 0;
    FOR_EACH (row, snapshot->allocations)
        if (row->part == MEMORY_WEIGHTS || row->part == MEMORY_KV_CACHE ||
            row->part == MEMORY_COMPUTE)
            parts |= (unsigned)(figure(row->bytes) > 0) << row->part;
    return parts;
}

/* An engine frees its model before it exits, and what is left says nothing about its run. */
static void keep_account(struct snapshot *account, const struct snapshot *from)
{
    bool has_lost = !from->allocations.count || from->run.state == RUN_EXITED ||
                    model_parts(account) & ~model_parts(from);
    if (!has_lost || !account->allocations.count)
        snapshot_copy(account, &(struct snapshot){ .run = from->run,
                                                   .setup = from->setup,
                                                   .allocations = from->allocations,
                                                   .pools = from->pools });
}

/* The result shares the rows of both. */
static struct snapshot with_account(struct snapshot snapshot, const struct snapshot *account)
{
    snapshot.allocations = account->allocations;
    snapshot.pools = account->pools;
    snapshot.setup.kv_bytes_per_token = account->setup.kv_bytes_per_token;
    snapshot.setup.context_that_fits = account->setup.context_that_fits;
    memcpy(snapshot.run.memory_why, account->run.memory_why, sizeof snapshot.run.memory_why);
    return snapshot;
}

bool history_add(struct history *history, const struct snapshot *snapshot,
                 struct history_consumer consumer)
{
    bool is_vacant = snapshot->run.state == RUN_WAITING;
    bool continues = has_engine(history) && !is_vacant &&
                     snapshot->run.generation == history->latest.run.generation;
    if (!continues) {
        history_end(history, consumer);
        history_free(history); /* the index may stay unused for long */
        snapshot_copy(&history->first, snapshot);
    }
    keep_account(&history->account, snapshot);
    const struct snapshot kept = with_account(*snapshot, &history->account);
    snapshot_subtract(&history->interval, snapshot->run.state == RUN_EXITED ? &kept : snapshot,
                      continues ? &history->latest : snapshot);
    snapshot_subtract(&history->total, &kept, &history->first);
    snapshot_copy(&history->latest, snapshot);
    history->intervals += continues;
    history->event = continues ? HISTORY_INTERVAL : is_vacant ? HISTORY_VACANT : HISTORY_BEGIN;
    consumer.take(consumer.context, history);
    if (snapshot->run.state == RUN_EXITED)
        history_end(history, consumer);
    return continues;
}

void history_free(struct history *history)
{
    snapshot_free(&history->latest);
    snapshot_free(&history->interval);
    snapshot_free(&history->total);
    snapshot_free(&history->first);
    snapshot_free(&history->account);
    *history = (struct history){ 0 };
}
