/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the engine's side tells of each graph as it begins, and of each call as it ends. It only
 * observes: src/measure/requests works out what the positions mean. */
#pragma once

#include <stdint.h>

enum record_kind { RECORD_GRAPH, RECORD_CALL };

/* A graph with more tokens takes several records. */
enum { RECORD_TOKENS = 64, MOST_RECORDED_TOKENS = 8192 };

enum {
    HAS_POSITIONS = 1,
    HAS_NARROW_CELLS = 2, /* 32 bits each */
    HAS_WIDE_CELLS = 4,   /* 64 bits each */
    HAS_OUTPUT_INDEXES = 8,
    HAS_OUTPUT_FLAGS = 16, /* a byte for each token */
    FROM_BATCH = 32,       /* and so of all the graphs of its call */
    HAS_SEQUENCES = 64,    /* from the batch, in place of the cells */
    HAS_IDS = 128,         /* only a prompt's, and never to leave our memory */
};

/* Nothing generated is checked in a longer piece than this. */
enum { LONGEST_DRAFT = 128 };

struct graph_record {
    uint32_t outputs;          /* tokens that are sampled from */
    uint32_t cells_per_stream; /* of the KV cache, which may have a stream for each sequence */
    uint32_t context_size;     /* for one stream */
    uint16_t first;            /* this record has `count` tokens, from this one on */
    uint8_t count, has;
    /* Positions from word 0, cells from `count`, outputs from 3 * `count`, ids from 4 * `count`. */
    uint32_t words[5 * RECORD_TOKENS];
};

/* What a model's graph reads from. All 0 until the model has decoded. */
struct footprint {
    uint64_t weight_bytes, expert_bytes; /* the first has no experts, and the second all */
    uint64_t cache_bytes;                /* of the whole KV cache, */
    uint32_t cells;                      /* which holds so many tokens */
    uint16_t experts, used_experts;
};

/* For comparing traced steps with others. `work_ns` is 0 if the call was not one whole step. */
struct call_record {
    uint64_t work_ns;
    uint32_t op_hits, traced;
    struct footprint footprint;
};

struct record {
    uint64_t now_ns, call_start_ns;
    uint64_t context; /* llama's, or else the scheduler, or else the model */
    uint32_t thread, tokens;
    uint16_t size; /* in bytes: only so much is stored */
    uint8_t kind, bin;
    union {
        struct graph_record graph;
        struct call_record call;
    };
};

enum {
    GRAPH_RECORD_SIZE = __builtin_offsetof(struct record, graph.words),
    CALL_RECORD_SIZE = __builtin_offsetof(struct record, call) + sizeof(struct call_record),
};

static inline __attribute__((always_inline)) uint32_t
graph_record_size(const struct graph_record *record)
{
    return GRAPH_RECORD_SIZE + record->count * (4 + record->has / HAS_IDS) * sizeof(uint32_t);
}
