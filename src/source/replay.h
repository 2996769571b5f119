/* A recording or a history, read back as a source. */
#pragma once

#include "history/history.h"
#include "source/source.h"

struct replay_settings {
    struct wall_span span;
    bool is_paced;      /* it keeps the recording's time, and can seek; else it runs flat out */
    bool starts_at_end; /* of a paced one. While the history is written, it then is live */
};

/* It borrows the history, which for a paced replay must be one that can be reread. */
struct source *replay_open(struct history *history, struct replay_settings settings,
                           struct error *error);
