/* Keeps an engine's inventory fresh within a budget, and makes the snapshot's account from it. */
#pragma once

#include "measure/memory/caches.h"

/* Zeroed, it has seen nothing. */
struct memory_account {
    struct inventory inventory;
    uint64_t engine_cpu_ns; /* as the inventory was taken */
    uint64_t paid_until_ns; /* when the time that inventories took will have been made up for */
    unsigned failed_walks;  /* in a row */
};

void memory_account_update(struct memory_account *account, const struct process *process,
                           const struct engine *engine, const context_list *contexts);
void memory_account_report(const struct memory_account *account, const struct cache_facts *facts,
                           struct snapshot *snapshot);
void memory_account_free(struct memory_account *account);
