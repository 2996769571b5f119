/* The settings that decide an engine's speed: what its graphs show, and else what it was asked. */
#pragma once

#include "model/snapshot.h"
#include "target/engine_settings.h"

/* Of the served model that ran last. `tally` may be null. */
void setup_report(const struct engine_settings *asked, const struct tally *tally,
                  const bool is_draft[MODELS], const struct vocabulary *vocabulary,
                  struct snapshot *snapshot);
