/* Turns the command line into a source and its settings. */
#pragma once

#include "app/options.h"
#include "model/timeline.h"
#include "source/source.h"

struct source *source_open(const struct options *options, struct slice_sink *sink,
                           struct error *error);
