/* Keeps an engine's inventory fresh within a budget, and makes the snapshot's account from it. */
#pragma once

#include "measure/memory/caches.h"

struct memory_sighting {
    uint64_t ns, cpu_ns, resident_bytes;
    uint64_t copies;
    uint64_t surveys; /* changes when a survey finds other tensors */
};

/* Zeroed, it has seen nothing. */
struct memory_account {
    struct inventory inventory;
    struct memory_sighting taken, seen; /* with that, and at the last report */
    bool is_stale;
    uint64_t spent_ns;      /* on inventories */
    uint64_t paid_until_ns; /* when the time that inventories took will have been made up for */
    unsigned failed_walks;  /* in a row */
};

void memory_account_update(struct memory_account *account, const struct process *process,
                           const struct engine *engine, const struct cache_facts *facts,
                           uint64_t resident_bytes);
void memory_account_report(const struct memory_account *account, const struct cache_facts *facts,
                           struct snapshot *snapshot);
void memory_account_free(struct memory_account *account);
