/* Snapshots of a process on this machine. */
#pragma once

#include "model/timeline.h"
#include "options.h"
#include "source/source.h"

/* With -L it gives one snapshot, which has only `targets`, and ends. */
struct source *live_open(const struct options *options, struct slice_sink *sink,
                         struct error *error);
