#include "model/history.h"

bool history_add(struct history *history, const struct snapshot *snapshot)
{
    bool continues = history->started && snapshot->run.state != RUN_WAITING &&
                     snapshot->run.generation == history->latest.run.generation;
    snapshot_subtract(&history->interval, snapshot, continues ? &history->latest : snapshot);
    snapshot_copy(&history->latest, snapshot);
    if (!continues)
        history_reset(history);
    history->reports = continues ? history->reports + 1 : 0;
    history->started = true;
    return continues;
}

void history_total(const struct history *history, struct snapshot *delta)
{
    snapshot_subtract(delta, &history->latest, &history->origin);
}

void history_reset(struct history *history)
{
    snapshot_copy(&history->origin, &history->latest);
}

void history_free(struct history *history)
{
    snapshot_free(&history->latest);
    snapshot_free(&history->interval);
    snapshot_free(&history->origin);
    *history = (struct history){ 0 };
}
