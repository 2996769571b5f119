/* What some CPUs amount to: their name, their cores and their cache. */
#pragma once

#include <sched.h>
#include <stdint.h>

/* What cannot be had is UNKNOWN or empty. */
struct topology {
    cpu_set_t cpus;
    cpu_set_t cores; /* the first CPU of each */
    char name[64];
    uint64_t memory_bytes, cache_bytes;
};

void topology_read(struct topology *topology, int sysfs, int procfs, const cpu_set_t *cpus);
