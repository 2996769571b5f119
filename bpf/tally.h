/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The memory that the monitor shares with the BPF programs or the preload hook. The monitor writes
 * the settings, and only reads the rest. Under preload the engine can write all of it. */
#pragma once

#include <stdint.h>

#include "model/buckets.h"

enum site_kind {
    SITE_DECODE,  /* a step begins, with a llama_batch */
    SITE_PROCESS, /* a step begins, and its graphs will tell the tokens */
    SITE_STEP_END,
    SITE_SCHED, /* a whole graph is handed to the back ends */
    SITE_SCHED_END,
    SITE_SYNC_END, /* the back ends have finished */
    SITE_SPLIT,    /* one back end's part of a graph */
    SITE_GRAPH,    /* the CPU's part */
    SITE_GRAPH_END,
    SITE_OP,
    SITE_FUSED,
    SITE_KINDS,
};

/* Offsets in the engine's structs. */
enum {
    TENSOR_SHAPE = 16,
    TENSOR_OP = 80,

    TENSOR_NAME = 256,
    TENSOR_SIZE = 336,
    OBJECT_HEADER_SIZE = 32,
    BATCH_SEQUENCES = 40,
};

/* An op is counted in a slot: by its number, or by its kind in one of the ranges after those. */
enum {
    OP_SLOTS = 128, /* the last takes every higher number too */
    UNARY_SLOTS = 32,
    GLU_SLOTS = 8,
    FUSED_SLOTS = 8,
    BACKEND_SLOTS = 16, /* the last takes every unknown back end */
    FIRST_UNARY = OP_SLOTS,
    FIRST_GLU = FIRST_UNARY + UNARY_SLOTS,
    FIRST_FUSED = FIRST_GLU + GLU_SLOTS,
    FIRST_BACKEND = FIRST_FUSED + FUSED_SLOTS,
    SLOTS = FIRST_BACKEND + BACKEND_SLOTS,
};

/* Those after these two may still be working when their call returns. */
enum { BACKEND_CPU, BACKEND_BLAS };

enum { NODES = 8192, ROUTED_LAYERS = 128, ROUTED_EXPERTS = 512, TIMED_SEQUENCES = 32 };

#define NO_OP UINT32_MAX
#define NO_NODE UINT16_MAX

struct settings {
    uint64_t namespace_device, namespace_inode;
    uint32_t pid;   /* in that namespace; 0: count nothing */
    uint32_t epoch; /* changes when a step under way must be forgotten */

    uint32_t op_count;      /* 0: the layout is not trusted, so read no tensor */
    uint32_t expects_steps; /* it has a scheduler or llama, whose graphs may come in parts */
    uint32_t unary, glu, get_rows, mul_mat, mul_mat_id;
    uint32_t fused[FUSED_SLOTS];      /* the first op of each */
    uint64_t backends[BACKEND_SLOTS]; /* the first half of each one's GUID */

    uint64_t trace_below; /* a step is traced if it begins with fewer op hits than this */
    uint64_t traces_owed; /* or with fewer traces begun than this */
    uint32_t window;      /* changes when the op probes go out */
    uint32_t graph_ends;  /* whether the probes on splits, graphs and their ends are in */
    uint32_t hit_ns;      /* what a probe costs outside its own program */
    uint32_t
        detail_mask; /* a traced decode step counts its nodes if its number has none of these */
    uint32_t timeline;
};

struct step_sums {
    uint64_t count, ns, tokens;
    uint64_t work_ns; /* from the first graph on: building it takes far longer in some steps */
};

struct phase_tally {
    struct step_sums traced, plain;
    /* Of the traced steps: */
    uint64_t ops, hits, detailed;
    uint64_t inside_ns;  /* in our own code */
    uint64_t removed_ns; /* kept out of the ops' times */
    uint32_t latency[BUCKETS];
};

struct totals {
    uint64_t decode, prefill, decode_ns, prefill_ns, mixed_steps, mixed_ns, inferred_steps;
    uint64_t sequences, graphs, between_ns, first_tokens, first_token_ns;
    uint64_t lost, dropped;
    uint64_t bad_graphs;   /* that did not look like ggml's */
    uint64_t whole_graphs; /* seen at the scheduler, so with all their back ends */
    uint64_t loose_graphs; /* outside any llama step, or on a device: these need graph_ends */
    uint64_t traces_begun, traces_ended;
    uint64_t last_begin_ns, last_end_ns, last_decode, last_prefill;
    uint64_t recent_work_ns; /* of the last decode steps or graphs that met no op probe */
    uint64_t threads, nodes;
    uint64_t hits[SITE_KINDS]; /* of the ops, only on thread 0: the others pay at the same time */
    uint64_t inside_ns;
    struct phase_tally phases[PHASES];
};

/* The graph nodes of one name. The first PHASES of them take those that find no place. */
struct node {
    uint64_t ns, flops, weight_bytes;
    uint32_t calls;
    uint32_t shape[4], weight_shape[3];
    uint16_t previous; /* in the graph: tells the layer of a node that has no name */
    uint8_t slot, phase, weight_type;
    char name[24] __attribute__((aligned(8))), weight[32];
};

struct prompts {
    uint64_t context, last_end_ns;
    uint32_t waiting, in_last_step; /* a bit for each sequence */
    uint64_t began_ns[TIMED_SEQUENCES], ended_ns[TIMED_SEQUENCES];
};

/* The 32-bit counts may wrap: the monitor only takes their differences. */
struct tally {
    struct settings settings;
    struct totals totals;
    struct prompts prompts;
    uint64_t op_ns[PHASES][SLOTS];
    uint32_t op_latency[PHASES][SLOTS][BUCKETS];
    uint32_t node_keys[NODES];
    struct node nodes[NODES];
    uint32_t experts[ROUTED_LAYERS], routed[ROUTED_LAYERS];
    uint32_t chosen[ROUTED_LAYERS][ROUTED_EXPERTS];
};
