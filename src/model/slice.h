/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* One entry of a timeline. It is written whole when it ends, so a drop leaves nothing half open,
 * and an op arrives before its graph, and a graph before its step. */
#pragma once

#include <stdint.h>

enum slice_kind {
    SLICE_STEP,
    SLICE_GRAPH, /* one back end's part of a step */
    SLICE_OP, /* also the single op, such as [Vulkan], that stands for another back end's graph */
};

enum { TENSOR_NAME_SIZE = 64, SLICE_SOURCES = 3 };

struct slice_tensor {
    uint64_t address; /* 0: there is no such tensor */
    int64_t shape[4];
};

struct slice {
    uint64_t start_ns, end_ns; /* CLOCK_MONOTONIC, with the probes' own cost left in */
    uint32_t tid, cpu;         /* cpu is UINT32_MAX where the source cannot tell */
    uint16_t kind, model;      /* the model's place in the tally */
    uint32_t phase;
    uint32_t decode, prefill; /* a step's tokens */
    uint32_t op;              /* an op's number in the engine */
    uint32_t slot;            /* an op's place in the tally */
    uint8_t guid[16];         /* the back end of a graph or op; zeros if unknown */
    char name[TENSOR_NAME_SIZE];
    struct slice_tensor tensor, sources[SLICE_SOURCES];
};
