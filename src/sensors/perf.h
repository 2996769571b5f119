/* perf_event_open, as the sensors use it. */
#pragma once

#include <linux/perf_event.h>
#include <sys/types.h>

/* Returns -1 with errno set. With `inherit`, the event follows the threads that this one starts,
 * and before Linux 5.13 its child processes too. */
int perf_open(struct perf_event_attr attributes, pid_t tid, int cpu, int group);
