/* The parts of a snapshot that describe what is around the model: limits, devices, functions. */
#pragma once

#include "model/schema.h"

/* Evidence for findings. */
struct machine {
    GAUGE usable_cpus;   /* in the affinity masks of the engine's busy threads */
    GAUGE usable_cores;  /* the same without little cores, and with SMT's siblings as one */
    GAUGE idle_permille; /* of one CPU, on the usable ones; only while some are not in use */
    TEXT simd[96];       /* what the CPU has, in the words of run.simd */
    TEXT cpu[64];        /* its name */
    GAUGE memory_bytes;
    GAUGE available_bytes; /* of that, without dropping any mapped file */

    /* In bytes a second. What the user gave counts for a GPU's memory too. */
    GAUGE bandwidth, given_bandwidth;
    /* A second, on `peak_cores` cores together. A multiplication and its addition count as two. */
    GAUGE int8_peak, float_peak, peak_cores;
    /* The fastest of each kind, which gave the peak. For floats they may be 16-bit ones. */
    TEXT int8_instructions[16], float_instructions[16];
    GAUGE cache_bytes; /* the last level's, of the usable CPUs together */

    /* The other process that took most of the usable CPUs, while the engine waited for them. */
    TEXT rival[32];
    GAUGE rival_pid;
    TEXT rival_model[64]; /* what it serves, if it is a runner of ollama or of a router */

    TEXT gpu_maker[16]; /* of a graphics card with memory of its own, whether in use or not */

    /* Masks of the usable cores among the first 64. A machine with one kind has no little ones. */
    GAUGE big_cores, little_cores;
    GAUGE little_capacity_pct; /* of the fastest core's */

    /* Of the cgroup that held the engine back most. The quota is UNKNOWN where there is none. */
    GAUGE quota_permille; /* of one core */
    COUNTER quota_periods, throttled_periods;
    COUNTER throttled_ns; /* summed over the cores */

    GAUGE memory_limit_bytes; /* of the cgroup with the least left; UNKNOWN where there is none */
    GAUGE cgroup_free_bytes;  /* of that limit, if the kernel dropped every file's pages */
    GAUGE resident_bytes;
    GAUGE writable_bytes, anonymous_bytes; /* its own memory: allocated, and of that resident */
    COUNTER disk_bytes, major_faults;
    GAUGE lifetime_disk_bytes; /* disk_bytes as a gauge: tells a second reading from the first */

    /* Of the core that the busiest thread ran on: now, as capped, and at best. */
    GAUGE clock_khz, clock_cap_khz, clock_top_khz;
    /* Of the sensor nearest to the point at which it slows the CPU, in thousandths of a degree. */
    GAUGE temperature_mc, trip_mc;
};

/* A row of the device panel. It has a level or a count, and the other is UNKNOWN. */
struct reading {
    KEY_TEXT name[48];
    TEXT unit[16]; /* "bytes", "Hz", "millicelsius", "percent"; of a count also "ns" and "events" */
    GAUGE level;   /* shown as it is */
    COUNTER count; /* shown as a rate; "ns" as a share of the time */
};

/* A kernel tracepoint. */
struct event {
    KEY_TEXT name[96]; /* SYSTEM:NAME */
    COUNTER count;
};

struct function {
    KEY_TEXT name[128]; /* demangled, or library+offset */
    KEY_TEXT library[64];
    COUNTER samples;
};

/* What perf events saw of one thread. */
struct thread_profile {
    KEY tid;
    COUNTER samples, spinning; /* spinning: those of them at a barrier */
    COUNTER instructions, cycles, cache_misses;
};
