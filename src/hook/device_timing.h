/* Times the ops that devices do for a traced step's graph: by Vulkan's timestamps or, if a monitor
 * asks, by waits. The graph is waited for before its call returns, and then accounted for whole. */
#pragma once

#include "hook/reading.h"
#include "hook/shared.h"

/* A call that gives a graph to its `owner`, a scheduler or a back end. */
struct hand_over {
    uint32_t site;
    void *owner;
    const void *caller, *frame;
};

/* Call it at each hand-over. It ends a timing whose end an exception has passed by. */
void timing_recover(const struct hand_over *hand_over);

/* If this returns true, call timing_end when the hand-over has returned. */
bool timing_begin(struct shared *shared, struct thread_state *state,
                  const struct hand_over *hand_over);
void timing_end(void);
