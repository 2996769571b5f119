/* Chooses the steps whose ops are timed. Each bin earns a share of its steps' time and pays for our
 * work in them, so that a prompt is not passed over because decoding has spent it all. */
#pragma once

#include "hook/shared.h"

/* Sets what the accounting goes by when a step of that bin begins. */
void budget_plan_step(struct shared *shared, uint32_t bin);

/* The step under way has timed so many ops on a device, which slows `later_steps` too. */
void budget_add_device_ops(uint32_t ops, uint32_t later_steps);
