/* Snapshots of the engines on this machine. */
#pragma once

#include "model/timeline.h"
#include "source/settings.h"
#include "source/source.h"

struct live_settings {
    struct measure_settings measure;
    struct slice_sink *sink;
    bool timeline;         /* of the whole run */
    bool ends_with_engine; /* with no pid and no command, do not wait for the next engine */
};

struct source *live_open(const struct live_settings *settings, struct error *error);
