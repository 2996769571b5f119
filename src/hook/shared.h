/* The memory that the hook shares with the monitor. */
#pragma once

#include "bpf/tally.h"
#include "hook/record_ring.h"
#include "model/slice.h"

/* Names the file to map. */
#define SHARED_VARIABLE "GGMLTOP_TALLY"
#define SHARED_MAGIC UINT64_C(0x706f746c6d6767)

enum { RING_SLICES = 32768 };

struct ring_entry {
    uint64_t ready; /* its number in the series, from 1, once it is written */
    struct slice slice;
};

struct shared {
    uint64_t magic;
    uint64_t
        trusts_tsc; /* the kernel keeps time by it, so it is steady and the same on all cores */
    struct tally tally;
    struct record_ring records;
    uint64_t claimed, read; /* slices */
    struct ring_entry ring[RING_SLICES];
};
