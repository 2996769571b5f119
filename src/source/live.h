/* Snapshots of a process on this machine. */
#pragma once

#include "app/options.h"
#include "model/timeline.h"
#include "source/source.h"

struct source *live_open(const struct options *options, struct slice_sink *sink,
                         struct error *error);
