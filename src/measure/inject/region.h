/* The anonymous memory that holds an injected hook: a workspace, then the code, then its data. */
#pragma once

#include "measure/inject/machine.h"
#include "measure/inject/objects.h"

enum region_state { REGION_NONE, REGION_EMPTY, REGION_LOADED, REGION_FOREIGN };

/* The addresses are the engine's. */
struct region {
    uint64_t code;
    uint64_t entries[IMPORTS];  /* what a slot is pointed at */
    uint64_t reals[IMPORTS];    /* where the function that the entry passes its call to is kept */
    struct remote_call prepare; /* makes the hook's shared memory */
};

/* Finds what any monitor has mapped before. REGION_FOREIGN is another build's. With no
 * right to the memory, which is then -1, it goes by the size alone. */
enum region_state region_find(const struct process *process, int memory, struct region *region);

/* Makes an empty region. */
struct remote_call region_map_call(void);

/* Fills an empty region. It counts as loaded only after the last write. */
bool region_load(const struct region *region, const struct process *process, int memory);
