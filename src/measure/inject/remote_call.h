/* Makes one thread of a running process call a function. */
#pragma once

#include "measure/inject/machine.h"
#include "measure/inject/objects.h"

/* Returns once the thread is on its way. `objects` has the padding that its code can stand in. */
bool remote_call_start(const struct process *process, int memory, const object_list *objects,
                       const struct remote_call *remote_call, struct error *error);
