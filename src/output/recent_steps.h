/* The slices of the last few steps, in memory, and what made the last one slow. */
#pragma once

#include "output/timeline.h"

enum { RECENT_STEPS = 5 };

/* Zeroed, it is empty. */
struct recent_steps {
    LIST_OF(struct timeline_event) steps[RECENT_STEPS]; /* the oldest first */
    uint64_t dropped;                                   /* not yet told by a slice that was kept */
};

void recent_steps_add(struct recent_steps *recent, const struct timeline_event *event);
void recent_steps_play(const struct recent_steps *recent, struct timeline_writer *writer);
void recent_steps_free(struct recent_steps *recent);

/* Says where the step that was just added spent more time than the earlier ones like it, or if it
 * was much as they were, where it spent the most. */
void recent_steps_blame(const struct recent_steps *recent, char *text, size_t size);
