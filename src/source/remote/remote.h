/* Snapshots from another machine, over the user's ssh or adb. */
#pragma once

#include "source/settings.h"
#include "source/source.h"

struct source *remote_open(const struct remote_settings *settings, struct error *error);
