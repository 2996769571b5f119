/* Times ggml's ops on Vulkan devices, with timestamps among the commands that it records. One
 * thread at a time may do so. */
#pragma once

#include "hook/spans.h"

#pragma GCC visibility push(hidden)

/* Whether the engine has a device with timestamps, and labels that we can hear. */
bool vulkan_can_time(void);

/* This thread's ops go into `spans`, which is empty, for a graph of so many nodes. */
void vulkan_begin(struct device_spans *spans, uint32_t nodes);

/* If the devices have finished, it gives the spans their times. */
void vulkan_end(bool has_finished);

#pragma GCC visibility pop
