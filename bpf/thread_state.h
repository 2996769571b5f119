/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The state of one engine thread that drives steps, and what the accounting needs from its host.
 * ggml's thread 0 is the thread that called it, so a step's events all come on one thread. */
#pragma once

#include "engine_structs.h"
#include "portable.h"

/* The outermost function that we saw begin. Its end is the end of the call, unless it has left
 * work to a device, which then owns the call. */
enum owner { OWNER_NONE, OWNER_LLAMA, OWNER_SCHED, OWNER_BACKEND, OWNER_GRAPH, OWNER_DEVICE };

/* One call of the owner. It is one step, but each graph of a prompt is a step of its own. */
struct call {
    uint64_t start_ns, returned_ns;
    uint64_t llama, context;
    uint32_t owner, epoch, graphs, tokens;
    bool on_device, has_ubatch;
    bool is_direct; /* its graph went to one back end, with no scheduler */
};

struct step {
    uint64_t start_ns, first_graph_ns, inside_ns, ops_ns, op_hits_before, last_router;
    uint32_t window, bin, graphs, tokens, ops;
    bool traced, detailed, sliced;
};

/* The graph that begins. */
struct graph {
    struct graph_copy head;
    uint64_t model_key, ids; /* the tensors of its embeddings and its tokens, without a ubatch */
    uint32_t tokens, outputs, bin, device;
    uint32_t unseen_nodes;             /* that no back end has been seen to take */
    uint32_t backends, timed_backends; /* bits: those that had a part, and whose ops are timed */
    union ubatch_layout layout;
    uint32_t runs, last_sequence; /* of tokens of one sequence */
    uint32_t prompt_signs;        /* tokens that are not sampled from, or start a sequence */
};

/* Of an observed function. */
enum { ARGUMENTS = 4 };

struct thread_state {
    struct call call;
    struct step step;
    uint64_t op_start_ns, graph_start_ns; /* 0: none is open */
    uint32_t slot, node, tid, context_index;
    bool is_whole; /* the latest event was SITE_WHOLE */
    /* Too large for the stack of a BPF program. */
    struct graph graph;
    struct tensor_copy tensor, weight;
    struct node sought;
    union ubatch_copy ubatch;
    uint64_t sequence_lists[RECORD_TOKENS];
    struct slice slice;
    struct record record;
};

/* The host defines these. A failed host_read leaves zeros. */
INLINE uint64_t host_now(void);
INLINE void host_read(void *to, uint32_t size, uint64_t address);
/* A tensor's or a ubatch's data, which may be a device's and not to be had. */
INLINE bool host_read_data(void *to, uint32_t size, uint64_t address);
HOST bool host_emit(struct thread_state *thread);
/* Sets the thread in thread->record, and passes on so many bytes of it if there is room. */
HOST void host_record(struct thread_state *thread, uint32_t size);
/* A step of thread->graph's bin is about to begin. */
HOST void host_plan_step(struct thread_state *thread);
/* Has that graph of the context surveyed, now or soon. */
HOST void host_survey(struct tally *tally, uint64_t index, uint64_t graph, uint32_t shape);
/* What has been written so far shows before what follows, as far as the host can see to it. */
INLINE void host_release(void);
/* Forgets which pages were found readable, if it keeps that. */
INLINE void host_expire_pages(void);
HOST void host_wake_monitor(void);

/* A stage is the body of a long loop, and returns whether to stop. Older kernels take seconds to
 * verify such a loop, unless its body is a global function: that is verified once, and not on each
 * path that leads to it. Linux 5.8 cannot pass it pointers, so it looks them up again. */
#define STAGE_PARAMETERS                                                                           \
    __attribute__((unused)) struct tally *tally, struct thread_state *thread,                      \
        __attribute__((unused)) uint32_t index
#ifdef __bpf__
INLINE struct tally *host_tally(void);
INLINE struct thread_state *host_thread(void);
#define STAGE(name)                                                                                \
    INLINE bool name##_body(STAGE_PARAMETERS);                                                     \
    __attribute__((noinline)) int name(uint32_t index)                                             \
    {                                                                                              \
        OPAQUE(index); /* or callers would leave an unused one unset */                            \
        struct tally *tally = host_tally();                                                        \
        struct thread_state *thread = host_thread();                                               \
        return !tally || !thread || name##_body(tally, thread, index);                             \
    }                                                                                              \
    INLINE bool name##_body(STAGE_PARAMETERS)
#define RUN(name, index) ((void)tally, (void)thread, name(index))
#else
#define STAGE(name) SHARED bool name(STAGE_PARAMETERS)
#define RUN(name, index) name(tally, thread, index)
#endif

#define REPEAT(name, limit)                                                                        \
    for (uint32_t round = 0; round < (limit) && !RUN(name, round);)                                \
    round++

INLINE uint64_t read_pointer(uint64_t address)
{
    uint64_t pointer;
    host_read(&pointer, sizeof pointer, address);
    return pointer;
}

INLINE uint32_t read_word(uint64_t address)
{
    uint32_t word;
    host_read(&word, sizeof word, address);
    return word;
}
