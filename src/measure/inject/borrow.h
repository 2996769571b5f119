/* Sends one thread of a running process on an errand. */
#pragma once

#include "measure/inject/machine.h"
#include "measure/inject/objects.h"

/* Returns once the thread is on its way. `objects` has the padding that its code can stand in. */
bool borrow_thread(const struct process *process, int memory, const object_list *objects,
                   const struct errand *errand, struct error *error);
