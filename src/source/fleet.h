/* Several devices as one source. None of them waits for another. */
#pragma once

#include "source/settings.h"
#include "source/source.h"

/* `settings` has one for each device. */
struct source *fleet_open(const struct remote_settings *settings, size_t count,
                          struct error *error);
