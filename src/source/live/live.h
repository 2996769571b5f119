/* Snapshots of a process on this machine. */
#pragma once

#include "model/timeline.h"
#include "options.h"
#include "source/source.h"

struct source *live_open(const struct options *options, struct slice_sink *sink,
                         struct error *error);
