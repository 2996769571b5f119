#include "model/memory.h"

#include <string.h>

#include "model/snapshot.h"

/* For page tables, a long request's text and tokens, and what a driver adds. */
#define SPARE_SHARE 0.05

/* llama-server keeps copies of what cannot be rolled back: a few, and more along a long prompt. */
enum { FEW_CHECKPOINTS = 2, CHECKPOINT_TOKENS = 8192, MOST_CHECKPOINTS = 32 };
enum { CONTEXT_STEP = 256, LONGEST_CONTEXT = 1 << 30 };

const char *const memory_part_names[MEMORY_PARTS] = {
    "weights", "kv_cache", "state", "compute", "prompt_cache", "other",
};

bool allocation_is_mapped(const struct allocation *row)
{
    return strcmp(row->kind, "mapped") == 0;
}

bool allocation_is_sliding(const struct allocation *row)
{
    return strcmp(row->kind, "sliding") == 0;
}

const struct pool *memory_pool(const struct snapshot *snapshot, const char *device)
{
    FOR_EACH (pool, snapshot->pools)
        if (strcmp(pool->device, device) == 0)
            return pool;
    return NULL;
}

bool memory_counts_for(const struct snapshot *snapshot, const struct allocation *row,
                       const char *device)
{
    const struct pool *pool = memory_pool(snapshot, row->device);
    if (pool && strcmp(pool->limited_by, SHARED_POOL) == 0)
        return strcmp(device, CPU_DEVICE) == 0;
    return strcmp(device, row->device) == 0 && strcmp(row->kind, LIBRARIES_KIND) != 0;
}

double memory_bytes(const struct snapshot *snapshot, const char *device, enum memory_part part)
{
    double bytes = 0;
    FOR_EACH (row, snapshot->allocations)
        if ((part == MEMORY_PARTS || row->part == part) && memory_counts_for(snapshot, row, device))
            bytes += or_zero(row->bytes);
    return bytes;
}

static double slots_of(const struct snapshot *snapshot)
{
    return fmax(figure(snapshot->setup.slots), 1);
}

/* A sliding cache has a window for each slot, and room for a micro-batch. */
static double slot_bytes(const struct snapshot *snapshot, const struct allocation *row)
{
    double bytes = figure(row->bytes);
    if (allocation_is_sliding(row))
        bytes += figure(row->growth_bytes) -
                 bytes * fmin(or_zero(snapshot->setup.micro_batch) / figure(row->cells), 1);
    return row->part == MEMORY_STATE || allocation_is_sliding(row) ? bytes / slots_of(snapshot) : 0;
}

/* The cells of the largest cache stand in where the settings are not known yet. */
static double context_of(const struct snapshot *snapshot)
{
    double cells = figure(snapshot->setup.context);
    FOR_EACH (row, snapshot->allocations)
        if (snapshot->setup.context == UNKNOWN && !allocation_is_sliding(row))
            cells = fmax(cells, figure(row->cells));
    return cells;
}

static double added_bytes(const struct snapshot *snapshot, const struct allocation *row,
                          struct memory_change change)
{
    double bytes = figure(row->bytes), cell_bytes = ratio(bytes, figure(row->cells));
    double added = change.slots * slot_bytes(snapshot, row);
    /* The pool has already set room aside for mapped weights. */
    if (row->resident_bytes < row->bytes && !allocation_is_mapped(row))
        added += bytes - figure(row->resident_bytes);
    /* A cache of an unknown kind grows at most in proportion. */
    if (row->token_bytes == UNKNOWN)
        return change.stops_sliding
                   ? NAN
                   : added + bytes * (change.tokens / context_of(snapshot) + change.cache_growth);
    added += change.tokens * figure(row->token_bytes);
    if (change.tokens > 0 && allocation_is_sliding(row))
        added += fmin(figure(row->growth_bytes), change.tokens * cell_bytes);
    if (change.stops_sliding && allocation_is_sliding(row))
        added += context_of(snapshot) * cell_bytes - bytes;
    return added + (row->part == MEMORY_KV_CACHE ? change.cache_growth * bytes : 0);
}

static double checkpoint_bytes(const struct snapshot *snapshot, struct memory_change change)
{
    double bytes = 0, slots = slots_of(snapshot) + change.slots;
    FOR_EACH (row, snapshot->allocations)
        bytes += slot_bytes(snapshot, row);
    return bytes *
           fmin(FEW_CHECKPOINTS + (context_of(snapshot) + change.tokens) / CHECKPOINT_TOKENS,
                MOST_CHECKPOINTS * slots);
}

/* Whether the caches have been told apart from the rest, if there are any: a context
 * makes its compute buffers last. */
static bool has_caches(const struct snapshot *snapshot)
{
    bool has_any = false;
    FOR_EACH (row, snapshot->allocations)
        has_any |= row->part >= MEMORY_KV_CACHE && row->part <= MEMORY_COMPUTE;
    return has_any && snapshot->pools.count;
}

/* On the device that would have least, or NAN. The prompt cache may grow by half of what is free.
 */
static double bytes_left(const struct snapshot *snapshot, struct memory_change change,
                         double prompt_cache_bytes)
{
    double least = has_caches(snapshot) ? INFINITY : NAN;
    FOR_EACH (pool, snapshot->pools) {
        if (strcmp(pool->limited_by, SHARED_POOL) == 0)
            continue;
        double left = (1 - SPARE_SHARE) * figure(pool->free_bytes) - change.bytes;
        if (strcmp(pool->device, CPU_DEVICE) == 0)
            left -= checkpoint_bytes(snapshot, change) +
                    fmin(prompt_cache_bytes, figure(pool->free_bytes) / 2);
        FOR_EACH (row, snapshot->allocations)
            if (memory_counts_for(snapshot, row, pool->device))
                left -= added_bytes(snapshot, row, change);
        least = isnan(left) || left < least ? left : least;
    }
    return least;
}

bool memory_would_fit(const struct snapshot *snapshot, struct memory_change change)
{
    double unused = or_zero(snapshot->setup.cache_ram_bytes) -
                    memory_bytes(snapshot, CPU_DEVICE, MEMORY_PROMPT_CACHE);
    return bytes_left(snapshot, change, fmax(unused, 0)) >= 0;
}

bool memory_has_room_for(const struct snapshot *snapshot, const struct snapshot *other)
{
    bool has_room = snapshot->pools.count && other->pools.count;
    FOR_EACH (wanted, other->pools) {
        if (strcmp(wanted->limited_by, SHARED_POOL) == 0)
            continue;
        const struct pool *pool = memory_pool(snapshot, wanted->device);
        double bytes = memory_bytes(other, wanted->device, MEMORY_PARTS);
        FOR_EACH (row, snapshot->allocations)
            if (memory_counts_for(snapshot, row, wanted->device) &&
                row->resident_bytes < row->bytes && !allocation_is_mapped(row))
                bytes += figure(row->bytes) - figure(row->resident_bytes);
        has_room &= pool && bytes > 0 && bytes <= figure(pool->free_bytes) / 2;
    }
    return has_room;
}

double memory_kv_bytes_per_token(const struct snapshot *snapshot)
{
    double bytes = has_caches(snapshot) ? 0 : NAN;
    FOR_EACH (row, snapshot->allocations)
        if (row->part == MEMORY_KV_CACHE)
            bytes += figure(row->token_bytes);
    return bytes;
}

double memory_context_that_fits(const struct snapshot *snapshot)
{
    double now = context_of(snapshot), fitting = 0;
    if (!(memory_kv_bytes_per_token(snapshot) > 0) ||
        isnan(bytes_left(snapshot, (struct memory_change){ .tokens = CONTEXT_STEP - now }, 0)))
        return NAN;
    for (unsigned more = LONGEST_CONTEXT / 2; more >= CONTEXT_STEP; more /= 2)
        if (bytes_left(snapshot, (struct memory_change){ .tokens = fitting + more - now }, 0) >= 0)
            fitting += more;
    return fitting;
}
