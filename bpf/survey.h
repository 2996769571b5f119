/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What src/graph/survey.c finds out about a context. The BPF programs only keep room for it. */
#pragma once

#include <stdint.h>

/* What we read of llama's structs. Each offset is taken from the code of that member's accessor. */
enum member {
    MEMBER_CONTEXT_SIZE,
    MEMBER_SLOT_SIZE,
    MEMBER_BATCH,
    MEMBER_MICRO_BATCH,
    MEMBER_SLOTS,
    MEMBER_WINDOW, /* the model's; the others are the context's */
    MEMBER_MODEL,  /* these two are pointers */
    MEMBER_MEMORY,
    MEMBERS,
};

#define NO_MEMBER UINT32_MAX

/* Multiplications. Those by a quantised matrix are done in 8 bits. */
struct products {
    uint64_t int8, floats;
};

/* The layers' KV caches that are filled alike. */
struct cache {
    uint64_t cell_bytes;
    uint32_t cells, streams;  /* the first for each of the second */
    uint64_t slides;          /* if the model has a window, only that much is read */
    struct products products; /* for each token and each cell that it attends to */
};

/* A ggml context that has some of a graph's tensors. */
struct tensor_set {
    uint64_t address;
    uint64_t cache; /* that they are of, from 1 */
};

enum { CACHES = 6, TENSOR_SETS = 24 };

/* What could not be had is 0, so the types are counted from 1. */
struct survey {
    uint64_t context;
    uint64_t weight_bytes;                    /* that a step multiplies by, but for experts */
    uint64_t expert_bytes, used_expert_bytes; /* of all, and of those that one token chooses */
    uint64_t state_bytes;                     /* recurrent, for each sequence */
    struct cache caches[CACHES];
    struct tensor_set sets[TENSOR_SETS];
    /* What comes after the last attention is done only for the tokens that are sampled from. */
    struct products token_products, output_products;
    uint64_t output_bytes, output_expert_bytes; /* parts of the above */
    uint32_t weight_type; /* of a layer's largest weights: a file goes by the name of this one */
    uint32_t key_type, value_type;
    uint32_t attention; /* its op */
    uint32_t rope_node; /* the first whose positions are in host memory, also from 1 */
    uint32_t device;    /* the initials of the first back end but the CPU that is sent a copy */
    uint32_t members[MEMBER_MODEL];
};
