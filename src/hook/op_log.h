/* A matrix product's weights push all else out of the caches, so the price of timing an op is the
 * number of lines that it touches. Unless a step needs details, its ops are only jotted down, and
 * counted together when the graph ends. */
#pragma once

#include "bpf/account_ops.h"

enum { JOTTED_OPS = 1024 };

struct jotted_op {
    uint64_t ticks : 63, fused : 1;
    uint32_t op_and_kind[2];
};

struct jottings {
    struct jotted_op *first, *next, *end;
    uint64_t since_ns, since_ticks;
    bool by_tsc;
};

/* The processor's counter needs none of the clock's code and data. Its rate need not be known: the
 * clock is read before and after, and the ticks divide up the time between. */
INLINE uint64_t read_ticks(const struct jottings *jottings)
{
#ifdef __x86_64__
    if (jottings->by_tsc)
        return __builtin_ia32_rdtsc() & INT64_MAX;
#endif
    (void)jottings;
    return host_now();
}

INLINE void jottings_start(struct jottings *jottings, bool wanted)
{
    jottings->next = jottings->first;
    jottings->end = jottings->first + (wanted ? JOTTED_OPS : 0);
    if (!wanted)
        return;
    jottings->since_ns = host_now();
    jottings->since_ticks = read_ticks(jottings);
}

/* False if the op has to be counted at once. */
INLINE bool jot(struct jottings *jottings, const void *tensor, bool fused)
{
    if (__builtin_expect(jottings->next == jottings->end, false))
        return false;
    struct jotted_op op = { .ticks = read_ticks(jottings), .fused = fused };
    __builtin_memcpy(op.op_and_kind, (const char *)tensor + TENSOR_OP, sizeof op.op_and_kind);
    *jottings->next++ = op;
    return true;
}

/* `now` is the clock's latest reading. Returns how many there were. */
SHARED uint32_t jottings_count(const struct jottings *jottings, struct tally *tally,
                               struct lane *lane, uint64_t now)
{
    if (jottings->next == jottings->first)
        return 0;
    int64_t ticks = (int64_t)(read_ticks(jottings) - jottings->since_ticks), reached = 0;
    double ns_per_tick = ticks > 0 ? (double)(now - jottings->since_ns) / (double)ticks : 0;
    for (const struct jotted_op *op = jottings->first; op < jottings->next; op++) {
        /* A suspend may set the counter back. */
        int64_t at = (int64_t)(op->ticks - jottings->since_ticks);
        reached = at > reached && at <= ticks ? at : reached;
        /* In such a step these two words are all that is read of a tensor. */
        account_op(tally, lane, (uintptr_t)op->op_and_kind - TENSOR_OP, op->fused,
                   jottings->since_ns + (uint64_t)(int64_t)((double)reached * ns_per_tick));
    }
    return (uint32_t)(jottings->next - jottings->first);
}
