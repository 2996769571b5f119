/* Points the engine's GOT slots at an injected hook, and back. Each entry of the hook works alone,
 * so any mixture of switched and unswitched slots is safe, as long as the unwinders' go first. */
#pragma once

#include "measure/inject/region.h"

#define STATIC_ENGINE                                                                              \
    "ggml is linked statically or with -Bsymbolic, so its calls cannot be redirected: use sudo "   \
    "and "                                                                                         \
    "--source bpf"

struct watched_slot {
    const struct object *object;
    struct got_slot slot;
    uint64_t seen; /* its value when last looked at, unless that was the hook's entry; or 0 */
};

/* Zeroed, it knows no slot. */
struct got {
    object_list objects;
    LIST_OF(struct watched_slot) slots;
};

/* Finds the slots again, and fails if the engine's calls cannot be redirected safely. `region` is
 * zeroed while there is none. */
bool got_read(struct got *got, const struct process *process, int memory,
              const struct region *region, struct error *error);

/* Whether a slot has changed, as when the loader has bound it. */
bool got_has_changed(const struct got *got, int memory, const struct region *region);

/* Whether got_switch has nothing to do. */
bool got_is_switched(const struct got *got, int memory, const struct region *region);

/* Switches each slot that is as it was last seen, and whose function is known for certain. */
bool got_switch(struct got *got, int memory, const struct region *region, struct error *error);

/* The unwinders' slots stay, since a thread may be inside the hook for any time to come. */
void got_restore(const struct got *got, int memory, const struct region *region);

void got_free(struct got *got);
