/* The hook's instrument, for an engine that has no hook until attaching puts one in. */
#pragma once

#include "measure/instrument.h"

struct instrument *injector_open(double overhead_pct);

/* Whether the process holds an injected hook, which sees no call until an injector attaches. */
bool injector_has_been_in(const struct process *process);

/* Whether attaching would work, as far as that can be told without changing the process. */
bool injector_would_work(const struct process *process, const struct engine *engine);

/* Tries what injecting takes on a process of our own. */
bool injector_try(struct error *error);
