#include "model/history.h"

static bool has_engine(const struct history *history)
{
    return history->event == HISTORY_BEGIN || history->event == HISTORY_INTERVAL;
}

void history_end(struct history *history, struct history_consumer consumer)
{
    if (!has_engine(history))
        return;
    history->event = HISTORY_END;
    consumer.take(consumer.context, history);
}

bool history_add(struct history *history, const struct snapshot *snapshot,
                 struct history_consumer consumer)
{
    bool is_vacant = snapshot->run.state == RUN_WAITING;
    bool continues = has_engine(history) && !is_vacant &&
                     snapshot->run.generation == history->latest.run.generation;
    if (!continues) {
        history_end(history, consumer);
        history_free(history); /* the index may stay unused for long */
        snapshot_copy(&history->first, snapshot);
    }
    snapshot_subtract(&history->interval, snapshot, continues ? &history->latest : snapshot);
    snapshot_subtract(&history->total, snapshot, &history->first);
    snapshot_copy(&history->latest, snapshot);
    history->intervals += continues;
    history->event = continues ? HISTORY_INTERVAL : is_vacant ? HISTORY_VACANT : HISTORY_BEGIN;
    consumer.take(consumer.context, history);
    if (snapshot->run.state == RUN_EXITED)
        history_end(history, consumer);
    return continues;
}

void history_free(struct history *history)
{
    snapshot_free(&history->latest);
    snapshot_free(&history->interval);
    snapshot_free(&history->total);
    snapshot_free(&history->first);
    *history = (struct history){ 0 };
}
