/* A thread's instructions, cycles and cache misses in user space, where the CPU counts them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { COUNTERS = 3 };

struct counter_kinds {
    uint32_t type;
    uint64_t configs[COUNTERS];
};

extern const struct counter_kinds hardware_counters;

struct counters {
    int fds[COUNTERS];
    uint64_t last[COUNTERS], last_enabled_ns, last_running_ns;
};

/* Opens as many as exist, in order. False with errno set if that is none. */
bool counters_open(struct counters *counters, const struct counter_kinds *kinds, pid_t tid);

/* Adds what they counted since the last call to the totals, which start as UNKNOWN. */
void counters_add(struct counters *counters, uint64_t *const totals[COUNTERS]);

void counters_close(struct counters *counters);
