/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The memory that the monitor shares with the BPF programs or the preload hook. The monitor writes
 * the settings, and only reads the rest. Under preload the engine can write all of it. */
#pragma once

#include <stdint.h>

#include "model/buckets.h"
#include "record.h"
#include "sites.h"
#include "survey.h"

/* Offsets in the engine's structs. */
enum {
    TENSOR_SHAPE = 16,
    TENSOR_OP = 80,
    TENSOR_NAME = 256,
    TENSOR_EXTRA = 320,
    TENSOR_SIZE = 336,
    OBJECT_HEADER_SIZE = 32,
};

/* An op is counted in a slot: by its number, or by its kind in one of the ranges after those. */
enum {
    OP_SLOTS = 128, /* the last takes every higher number too */
    UNARY_SLOTS = 32,
    GLU_SLOTS = 8,
    FUSED_SLOTS = 8,
    BACKEND_SLOTS = 16, /* the last takes every unknown back end */
    DEVICE_SLOTS = 64,  /* named as they are met: see struct device_op */
    FIRST_UNARY = OP_SLOTS,
    FIRST_GLU = FIRST_UNARY + UNARY_SLOTS,
    FIRST_FUSED = FIRST_GLU + GLU_SLOTS,
    FIRST_BACKEND = FIRST_FUSED + FUSED_SLOTS,
    FIRST_DEVICE = FIRST_BACKEND + BACKEND_SLOTS,
    SLOTS = FIRST_DEVICE + DEVICE_SLOTS,
    SLOT_BETWEEN = SLOTS - 2,  /* a graph's time in which no device had its work */
    SLOT_OVERFLOW = SLOTS - 1, /* takes the ops of devices that find no slot */
};

/* Those after BLAS may still be working when their call returns. */
enum { BACKEND_CPU, BACKEND_BLAS, BACKEND_VULKAN };

_Static_assert(SLOTS <= 256, "a node keeps its slot in a byte");

enum { NODES = 8192, ROUTED_LAYERS = 128, ROUTED_EXPERTS = 512 };

/* Steps are counted in bins: for each model one of decode and one of prefill, and last one for
 * graphs that have no tokens. Which model is a draft is for the monitor to tell. */
enum { MODELS = 4, BIN_WITHOUT_TOKENS = 2 * MODELS, BINS };

#define BIN_OF(model, phase) (2 * (model) + (phase))
#define MODEL_OF_BIN(bin) ((bin) / 2)
#define PHASE_OF_BIN(bin) ((bin) >= BIN_WITHOUT_TOKENS ? PHASE_GRAPH : (enum phase)((bin) % 2))

#define INITIALS(name) ((uint32_t)(name)[0] << 16 | (uint32_t)(name)[1] << 8 | (uint32_t)(name)[2])

#define NO_OP UINT32_MAX
#define NO_NODE UINT16_MAX
#define OTHER_NODES_KEY 1 /* no real key is this small */

struct settings {
    uint64_t namespace_device, namespace_inode;
    uint32_t pid;              /* in that namespace; 0: count nothing */
    uint32_t server_pid, port; /* of the process that clients talk to; port 0: observe no socket */
    uint32_t epoch;            /* changes when a step under way must be forgotten */

    uint32_t op_count;      /* 0: the layout is not trusted, so read no tensor */
    uint32_t expects_steps; /* it has a scheduler or llama, whose graphs may come in parts */
    uint32_t unary, glu, get_rows, set_rows, mul_mat, mul_mat_id, rope, scale, soft_max,
        flash_attention;
    uint32_t fused[FUSED_SLOTS];              /* the first op of each */
    uint64_t empty_ops[OP_SLOTS / 64];        /* bits: views, which compute nothing */
    uint64_t backends[BACKEND_SLOTS];         /* the first half of each one's GUID */
    uint32_t backend_initials[BACKEND_SLOTS]; /* and the first three letters of its name */
    uint32_t members[MEMBERS];                /* the offset of each, or NO_MEMBER */
    union ubatch_layout ubatch;

    uint64_t trace_below;  /* a step is traced while totals.traced_ops is less than this, */
    uint32_t pending_bins; /* or while this has a bit, which a traced step of that bin clears */
    uint32_t window;       /* changes when the op probes go out */
    uint32_t graph_ends;   /* whether the probes on splits, graphs and their ends are in */
    uint32_t detail_mask;  /* a traced decode step counts nodes if its number has none of these */
    uint32_t timeline;

    /* As clock_held_ns, and the time when that last grew. Both change only while it is stopped. */
    uint64_t held_ns, released_ns;
};

/* All times are raw: the probes' cost is still in them. */
struct step_sums {
    uint64_t count, ns, graphs, tokens;
    uint64_t work_ns; /* from the first graph on, less the time in our own code */
};

struct bin {
    struct step_sums traced, plain;
    struct step_sums cut;          /* traced at first, but not to their end */
    struct step_sums detailed;     /* among the traced; without their times */
    uint64_t ops;                  /* of the traced steps */
    uint64_t open_ns, open_tokens; /* of a prompt's untraced step that is under way, or 0 */
};

static inline uint64_t bin_busy_ns(const struct bin *bin)
{
    return bin->traced.ns + bin->plain.ns + bin->cut.ns;
}

struct totals {
    uint64_t lost, dropped;
    uint64_t records;       /* made, whether or not they fitted the buffer */
    uint64_t bad_graphs;    /* that did not look like ggml's */
    uint64_t whole_graphs;  /* seen at the scheduler, so with all their back ends */
    uint64_t loose_graphs;  /* outside any call of llama, or on a device: these need graph_ends */
    uint64_t unread_graphs; /* that need SITE_SCHED: to tell their tokens, or for a survey */
    uint64_t contexts;      /* that have had tokens */
    uint64_t traces_begun, traces_ended, traced_ops;
    uint64_t last_begin_ns, last_end_ns;
    uint64_t joined_ns; /* the end of a step that was under way when we came */
    uint64_t threads, nodes, device_ops;
    uint64_t waited_graphs;    /* whose device was made to wait after each op */
    uint64_t piped_graphs;     /* that several devices had at once, and so were not timed by op */
    uint64_t refused_waits;    /* the enum wait_safety of a back end that ruled them out, or 0 */
    uint64_t hits[SITE_KINDS]; /* of the ops, only on thread 0: the others pay at the same time */
    uint64_t counting_ns, tracing_ns; /* in our own code: at steps and graphs, and at ops */
    struct bin bins[BINS];
};

/* The graph nodes of one name. The first BINS of them take those that find no place. */
struct node {
    uint64_t ns, flops, weight_bytes;
    uint32_t calls;
    uint32_t shape[4], weight_shape[3];
    uint16_t previous; /* in the graph: tells the layer of a node that has no name */
    uint8_t slot, bin, weight_type;
    uint8_t has_extra; /* its weights have: on the CPU, only those that were repacked */
    char name[24] __attribute__((aligned(8))), weight[32];
};

static inline __attribute__((always_inline)) uint32_t node_key(const struct node *node)
{
    uint64_t words[7], hash = node->slot | node->bin << 8 | node->weight_type << 16;
    hash |= (uint64_t)node->has_extra << 56;
    hash |= (uint64_t)(node->weight_shape[0] * 31 + node->weight_shape[1]) << 24;
    __builtin_memcpy(words, (const uint64_t *)node->name, sizeof node->name);
    __builtin_memcpy(words + 3, (const uint64_t *)node->weight, sizeof node->weight);
    for (int i = 0; i < 7; i++) {
        hash = (hash ^ words[i]) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 29;
    }
    return (uint32_t)(hash >> 32) | 1u << 31;
}

enum { FUSED_PARTS = 4 };

/* One kind of op on one device. With no parts, it is the time in which the device was idle. */
struct device_op {
    char device[DEVICE_NAME_SIZE];
    uint8_t parts[FUSED_PARTS]; /* the slots of the ops that were fused, then zeros */
    uint32_t has_more_parts;
};

enum { CONTEXTS = 16, SHAPES = 8 };

/* A context's first graph may be a warm-up, which uses every expert. So it has a shape of its own.
 */
enum { FIRST_SURVEYS = 2, OF_FIRST_GRAPH = 2 };

/* One of llama's contexts, or a model in an engine that has none to be seen. Its steps go to the
 * bins of model `index % MODELS`. */
struct context_slot {
    uint32_t graphs, is_llamas;
    uint32_t surveys, shapes[SHAPES]; /* of the graphs that have been surveyed */
    /* BPF leaves a survey to the monitor: which graph, or 0, and from when it may ask again. */
    uint32_t shape, rest;
    uint64_t graph, retry_ns;
    struct survey survey;
};

enum { SOCKETS = 2048, UNIX_PORT = 1 << 16 };

/* An answer is sent in many pieces, of which only the first gets a record. */
struct socket_slot {
    uint64_t socket;
    uint64_t recorded_ns, sent_ns; /* the second is 0 if nothing was sent since it received */
};

static inline __attribute__((always_inline)) uint32_t socket_index(uint64_t socket)
{
    /* The hook's are descriptors, which thus never collide, and the kernel's are addresses. */
    return (uint32_t)(socket + (socket / SOCKETS * 0x9e3779b97f4a7c15 >> 40)) % SOCKETS;
}

/* The 32-bit counts may wrap: the monitor only takes their differences. */
struct tally {
    struct settings settings;
    struct totals totals;
    struct {
        uint64_t key, last_ns; /* no key: it has ended */
    } context_keys[CONTEXTS];
    struct context_slot contexts[CONTEXTS];
    struct socket_slot sockets[SOCKETS];
    struct {
        uint64_t port, ns;
    } last_sender;
    uint32_t step_latency[BINS][BUCKETS];
    uint64_t op_ns[BINS][SLOTS];
    struct device_op device_ops[DEVICE_SLOTS];
    uint32_t node_claims[NODES], node_keys[NODES];
    struct node nodes[NODES];
    uint32_t experts[ROUTED_LAYERS], routed[ROUTED_LAYERS];
    uint32_t chosen[ROUTED_LAYERS][ROUTED_EXPERTS];
    uint32_t op_latency[BINS][SLOTS][BUCKETS];
};
