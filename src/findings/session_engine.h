/* A series of snapshots, sorted out by engine and judged. */
#pragma once

#include "findings/findings.h"
#include "model/lifetime.h"

/* What is known of the engine with one index, or of the last that had it. */
struct session_engine {
    struct lifetime lifetime;
    struct findings findings;
};

typedef LIST_OF(struct session_engine) session_engine_list; /* by engine index */

/* Adds it if need be. The others may then move. */
NEVER_NULL struct session_engine *session_engine_of(session_engine_list *engines,
                                                    const struct run *run);

/* As lifetime_add. The consumer, whose `take` may be null, sees the findings of the new event. */
bool session_engine_add(struct session_engine *engine, const struct snapshot *snapshot,
                        struct lifetime_consumer consumer);

/* Leaves each of them empty. */
void session_engines_forget(session_engine_list *engines);
