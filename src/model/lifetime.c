#include "model/lifetime.h"

#include <string.h>

static bool has_engine(const struct lifetime *lifetime)
{
    return lifetime->event == LIFETIME_BEGIN || lifetime->event == LIFETIME_INTERVAL;
}

void lifetime_end(struct lifetime *lifetime, struct lifetime_consumer consumer)
{
    if (!has_engine(lifetime))
        return;
    lifetime->event = LIFETIME_END;
    consumer.take(consumer.context, lifetime);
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

bool lifetime_add(struct lifetime *lifetime, const struct snapshot *snapshot,
                  struct lifetime_consumer consumer)
{
    bool is_vacant = snapshot->run.state == RUN_WAITING;
    bool continues = has_engine(lifetime) && !is_vacant &&
                     snapshot->run.generation == lifetime->latest.run.generation;
    if (!continues) {
        lifetime_end(lifetime, consumer);
        lifetime_free(lifetime); /* the index may stay unused for long */
        snapshot_copy(&lifetime->first, snapshot);
    }
    keep_account(&lifetime->account, snapshot);
    const struct snapshot kept = with_account(*snapshot, &lifetime->account);
    snapshot_subtract(&lifetime->interval, snapshot->run.state == RUN_EXITED ? &kept : snapshot,
                      continues ? &lifetime->latest : snapshot);
    snapshot_copy(&lifetime->latest, snapshot);
    lifetime->intervals += continues;
    lifetime->event = continues ? LIFETIME_INTERVAL : is_vacant ? LIFETIME_VACANT : LIFETIME_BEGIN;
    consumer.take(consumer.context, lifetime);
    if (snapshot->run.state == RUN_EXITED)
        lifetime_end(lifetime, consumer);
    return continues;
}

void lifetime_total(const struct lifetime *lifetime, struct snapshot *total)
{
    const struct snapshot kept = with_account(lifetime->latest, &lifetime->account);
    snapshot_subtract(total, &kept, &lifetime->first);
}

void lifetime_free(struct lifetime *lifetime)
{
    snapshot_free(&lifetime->latest);
    snapshot_free(&lifetime->interval);
    snapshot_free(&lifetime->first);
    snapshot_free(&lifetime->account);
    *lifetime = (struct lifetime){ 0 };
}
