/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The state of one engine thread that drives steps, and what the accounting needs from its host.
 * ggml's thread 0 is the thread that called it, so a step's events all come on one thread. */
#pragma once

#include <stdbool.h>

#include "model/slice.h"
#include "tally.h"

/* The outermost function that we saw begin. Its end is the end of the step. */
enum owner { OWNER_NONE, OWNER_LLAMA, OWNER_SCHED, OWNER_GRAPH, OWNER_DEVICE };

/* struct ggml_tensor, up to its name. A read has a price of its own, so it is read in one piece. */
struct tensor_copy {
    uint32_t type;
    uint64_t buffer;
    int64_t shape[4];
    uint64_t strides[4];
    uint32_t op, parameters[16], flags;
    uint64_t sources[10], view_source, view_offset, data;
    char name[TENSOR_NAME_SIZE];
};

_Static_assert(__builtin_offsetof(struct tensor_copy, name) == TENSOR_NAME, "ggml's layout");

struct step {
    uint64_t start_ns, first_graph_ns, returned_ns;
    uint64_t context, inside_ns, removed_ns, op_hits_before, last_router;
    uint32_t owner, epoch, window, phase;
    uint32_t decode, prefill, sequences, decoding, prefilling; /* the last two: a bit a sequence */
    uint32_t graphs, ops, hits;
    bool tokens_known, inferred, on_device, traced, detailed, sliced;
};

struct thread_state {
    struct step step;
    uint64_t op_start_ns, graph_start_ns; /* 0: none is open */
    uint32_t slot, node, tid;
    uint64_t once[4], twice[4]; /* sequences in a batch */
    /* Too large for the stack of a BPF program. */
    struct tensor_copy tensor, weight;
    struct node sought;
    struct slice slice;
};

#define INLINE static inline __attribute__((always_inline, unused))
#ifdef __bpf__
#define SHARED static __attribute__((noinline, unused))
#else
#define SHARED static inline __attribute__((unused))
#endif
#define ADD(counter, amount) ((void)__sync_fetch_and_add(&(counter), amount))

/* For arrays that are aligned, which BPF would otherwise copy byte by byte. */
#define WORDS(array) ((uint64_t *)(array))
#define COPY_WORDS(to, from) __builtin_memcpy(WORDS(to), WORDS(from), sizeof(to))

/* Hides a value's past from the compiler, so that the verifier sees the check that follows. */
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))

/* The host defines these. A failed host_read leaves zeros. */
INLINE uint64_t host_now(void);
INLINE void host_read(void *to, uint32_t size, uint64_t address);
INLINE bool host_emit(struct thread_state *thread);
INLINE void host_wake_monitor(void);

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

INLINE uint64_t below(uint64_t index, uint64_t limit)
{
    OPAQUE(index);
    if (index >= limit)
        index = limit - 1;
    return index;
}
