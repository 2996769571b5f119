/* The parts of a snapshot that describe what is around the model: limits, devices, functions. */
#pragma once

#include "model/schema.h"

/* Evidence for findings. */
struct machine {
    uint64_t usable_cpus; /* in the engine's affinity mask */
};

/* A row of the device panel. It has a level or a count, and the other is UNKNOWN. */
struct reading {
    char name[48];
    char unit[16]; /* "bytes", "Hz", "millicelsius", "percent"; of a count also "ns" and "events" */
    uint64_t level; /* shown as it is */
    uint64_t count; /* shown as a rate; "ns" as a share of the time */
};

/* A kernel tracepoint. */
struct event {
    char name[96]; /* SYSTEM:NAME */
    uint64_t count;
};

struct function {
    char name[128]; /* demangled, or library+offset */
    char library[64];
    uint64_t samples;
};

/* What perf events saw of one thread. */
struct thread_profile {
    uint64_t tid;
    uint64_t samples, spinning; /* spinning: those of them at a barrier */
    uint64_t instructions, cycles, cache_misses;
};

extern const struct field machine_fields[], reading_fields[], event_fields[], function_fields[],
    thread_profile_fields[];
