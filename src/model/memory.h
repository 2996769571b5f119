/* The parts of a snapshot that account for the engine's memory. */
#pragma once

#include "model/buckets.h"
#include "model/schema.h"

enum memory_part {
    MEMORY_WEIGHTS,
    MEMORY_KV_CACHE,
    MEMORY_STATE, /* recurrent */
    MEMORY_COMPUTE,
    MEMORY_PROMPT_CACHE, /* with the checkpoints */
    MEMORY_OTHER,
    MEMORY_PARTS,
};

/* A device's rows add up to what the engine holds there. A part that cannot be told apart has no
 * row and counts as `other`, and run.memory_why says so. */
struct allocation {
    KEY_TEXT device[DEVICE_NAME_SIZE]; /* CPU_DEVICE, or ggml's name: "CUDA0" */
    KEY part;
    KEY index;     /* among the rows of that part */
    TEXT kind[16]; /* weights: "mapped", "copied" or "repacked". A KV cache: "full" or "sliding" */
    GAUGE bytes;
    GAUGE resident_bytes;    /* UNKNOWN on a device */
    GAUGE cells, used_cells; /* of a KV cache, in tokens */
    GAUGE token_bytes;       /* what one more token of context would add */
    GAUGE estimated;         /* the bits below */
};

enum { ESTIMATED_BYTES = 1, ESTIMATED_RESIDENT = 2, ESTIMATED_USE = 4 };

/* What the engine may use on a device that has allocations. */
struct pool {
    KEY_TEXT device[DEVICE_NAME_SIZE];
    /* "machine", "cgroup" or "card"; empty if unknown. SHARED_POOL: it has no figures, since its
     * allocations count against CPU_DEVICE's. */
    TEXT limited_by[16];
    GAUGE limit_bytes;
    GAUGE free_bytes; /* what it could still take, with all of its mapped weights in memory */
};

#define SHARED_POOL "shared"

extern const char *const memory_part_names[MEMORY_PARTS]; /* "kv_cache" */

struct snapshot;

/* The device whose limit counts for `device`: itself, or CPU_DEVICE. */
const char *memory_pool_device(const struct snapshot *snapshot, const char *device);

/* The bytes of a part that count against that device's limit; with MEMORY_PARTS, of all. */
double memory_bytes(const struct snapshot *snapshot, const char *device, enum memory_part part);
