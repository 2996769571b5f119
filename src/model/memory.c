#include "model/memory.h"

#include <string.h>

#include "model/snapshot.h"

const char *const memory_part_names[MEMORY_PARTS] = {
    "weights", "kv_cache", "state", "compute", "prompt_cache", "other",
};

const char *memory_pool_device(const struct snapshot *snapshot, const char *device)
{
    FOR_EACH (pool, snapshot->pools)
        if (strcmp(pool->device, device) == 0 && strcmp(pool->limited_by, SHARED_POOL) == 0)
            return CPU_DEVICE;
    return device;
}

double memory_bytes(const struct snapshot *snapshot, const char *device, enum memory_part part)
{
    double bytes = 0;
    FOR_EACH (row, snapshot->allocations)
        if ((part == MEMORY_PARTS || row->part == part) &&
            strcmp(memory_pool_device(snapshot, row->device), device) == 0)
            bytes += or_zero(row->bytes);
    return bytes;
}
