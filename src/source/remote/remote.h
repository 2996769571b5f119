/* Snapshots from another machine, over the user's ssh or adb. */
#pragma once

#include "app/options.h"
#include "source/source.h"

struct source *remote_open(const struct options *options, struct error *error);
