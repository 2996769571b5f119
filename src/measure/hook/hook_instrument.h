/* The preload instrument: the monitor's side of the hook in src/preload/. */
#pragma once

#include "measure/instrument.h"

/* With `all_detail`, every step counts its layers and tensors, and not one in many. */
struct instrument *hook_instrument_open(bool all_detail, struct error *error);

/* In the child, before it runs the command. */
void hook_prepare_child(const struct instrument *instrument);
