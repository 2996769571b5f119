/* The monitor's side of the hook in src/hook/. */
#pragma once

#include "measure/instrument.h"

extern const struct instrument_class hook_class;

/* Attaching it joins the hook that a process has. */
struct instrument *hook_instrument_open(double overhead_pct);

/* Whether there is one to join. `why` is set only if there is a hook, and it cannot be used. */
bool hook_is_resident(const struct process *process, struct error *why);

/* Makes it ready to be preloaded into a command too. */
bool hook_prepare_launch(struct instrument *instrument, struct error *error);

/* In the child, before it runs the command. */
void hook_prepare_child(const struct instrument *instrument);
