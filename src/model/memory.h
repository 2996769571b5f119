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
    KEY index; /* among the rows of that part */
    /* Weights are "mapped", "copied" or "repacked". A KV cache is "full", "sliding" or
     * "compressed", or empty until that is known. `other` may be LIBRARIES_KIND. */
    TEXT kind[16];
    GAUGE bytes;
    GAUGE resident_bytes;    /* UNKNOWN on a device */
    GAUGE cells, used_cells; /* of a KV cache, in tokens */
    GAUGE token_bytes;       /* what one more token of a long context would add */
    GAUGE growth_bytes;      /* what a sliding cache would add before it has its whole window */
    GAUGE needed_bytes;      /* of mapped weights: a mapping also spans those that went elsewhere */
    GAUGE estimated;         /* the bits below */
};

/* They are shared with other processes, and the kernel can drop them, so they meet no limit. */
#define LIBRARIES_KIND "libraries"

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

bool allocation_is_mapped(const struct allocation *row);
bool allocation_is_sliding(const struct allocation *row);

/* Null if the device has none. */
const struct pool *memory_pool(const struct snapshot *snapshot, const char *device);

/* Whether a row counts against that device's limit. */
bool memory_counts_for(const struct snapshot *snapshot, const struct allocation *row,
                       const char *device);

/* The bytes of a part that count against that device's limit; with MEMORY_PARTS, of all. */
double memory_bytes(const struct snapshot *snapshot, const char *device, enum memory_part part);

/* What advice may ask for. Zeroed, it is no change. */
struct memory_change {
    double tokens, slots; /* more of each; the tokens are of all slots together, and may be fewer */
    double bytes;         /* more on every device */
    double cache_growth;  /* as a multiple of the KV caches' size: for another type */
    bool stops_sliding;   /* --swa-full */
};

/* Whether the engine, started again with that change, is sure to have room for a full context, and
 * for its prompt cache to grow. */
bool memory_would_fit(const struct snapshot *snapshot, struct memory_change change);

/* Whether an engine like `other` is sure to have room beside this one. Each may then still grow. */
bool memory_has_room_for(const struct snapshot *snapshot, const struct snapshot *other);

/* Each is NAN where it cannot be told, and the second also if the context takes no memory. */
double memory_kv_bytes_per_token(const struct snapshot *snapshot);
double memory_context_that_fits(const struct snapshot *snapshot);
