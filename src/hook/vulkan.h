/* Times ggml's ops on Vulkan devices, with timestamps among the commands that it records. */
#pragma once

#include "hook/device_ops.h"

extern const struct timing_method timestamp_method;

/* Whether the engine has a device with timestamps, and labels that we can use. */
bool can_stamp(void);
