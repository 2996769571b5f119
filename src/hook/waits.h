/* Times any device's ops through the scheduler's callback, which makes it wait after each node that
 * is asked for. The program's own callback is called as it would have been. */
#pragma once

#include "hook/device_ops.h"

extern const struct timing_method wait_method;

/* Waiting cuts up the work of all the scheduler's back ends, so each must bear it. */
bool can_wait(struct counting *counting);
