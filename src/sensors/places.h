/* From an address in the running engine to the function there. */
#pragma once

#include "sensors/symbols.h"
#include "target/maps.h"

struct library {
    uint64_t device, inode, offset; /* of its code's mapping */
    struct symbols symbols;
};

/* Zeroed, it knows nothing yet. */
struct places {
    mapping_list maps;
    LIST_OF(struct library) libraries; /* those that have had samples */
    uint64_t stale_at_ns;
    bool is_fresh;   /* the maps were read for this batch of samples */
    bool has_misses; /* reading them did not explain an address, so do not keep trying */
};

/* Before each batch of samples. */
void places_begin(struct places *places, const struct process *process, uint64_t now_ns);

/* Fills the name and library, and returns for how many bytes they hold. */
uint64_t places_name(struct places *places, const struct process *process, uint64_t address,
                     struct function *function);

void places_free(struct places *places);

/* Whether a thread in this function waits for the others, rather than works. */
bool function_spins(const struct function *function);
