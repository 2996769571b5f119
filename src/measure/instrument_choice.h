/* Picks the best way of measuring that works here. */
#pragma once

#include "app/options.h"
#include "measure/instrument.h"

struct instrument_choice {
    struct instrument *instrument; /* null: procfs alone */
    bool is_preload;
    struct error why; /* nothing better is in use; empty with BPF, or with preload on request */
};

/* Fails only when the source that was asked for by name cannot be had. */
bool instrument_choose(struct instrument_choice *choice, const struct options *options,
                       struct error *error);
