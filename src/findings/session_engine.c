#include "findings/session_engine.h"

struct session_engine *session_engine_of(session_engine_list *engines, const struct run *run)
{
    while (engines->count <= run_engine_index(run))
        LIST_ADD(*engines);
    return &engines->at[run_engine_index(run)];
}

struct judging {
    struct findings *findings;
    struct lifetime_consumer next;
};

static void judge(void *context, const struct lifetime *lifetime)
{
    const struct judging *judging = context;
    if (lifetime->event != LIFETIME_END)
        findings_update(judging->findings, &lifetime->interval);
    if (judging->next.take)
        judging->next.take(judging->next.context, lifetime);
}

bool session_engine_add(struct session_engine *engine, const struct snapshot *snapshot,
                        struct lifetime_consumer consumer)
{
    struct judging judging = { &engine->findings, consumer };
    return lifetime_add(&engine->lifetime, snapshot, (struct lifetime_consumer){ judge, &judging });
}

void session_engines_forget(session_engine_list *engines)
{
    FOR_EACH (engine, *engines) {
        lifetime_free(&engine->lifetime);
        findings_free(&engine->findings);
    }
}
