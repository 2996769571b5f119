/* What a KV cache is like: whether it slides, how full it is, and how it grows with the context. */
#pragma once

#include "measure/memory/inventory.h"
#include "measure/requests/context.h"

struct cache_facts {
    const context_list *contexts;
    uint64_t copies;         /* of a sequence's cache, to or from the prompt cache; or UNKNOWN */
    bool trims_windows;      /* as in struct engine_settings */
    bool has_seen_all_steps; /* so a sequence that was never met holds nothing */
};

void cache_describe(const struct holding *cache, const struct inventory *inventory,
                    const struct cache_facts *facts, const struct setup *setup,
                    struct allocation *row);

/* For an engine whose memory cannot be read, but whose hook has surveyed it. */
void caches_from_surveys(const context_list *contexts, struct inventory *inventory);
