/* A matrix product's weights push all else out of the caches, so the price of timing an op is the
 * number of lines that it touches. Unless a step needs details, its ops are only logged, and
 * counted together when the graph ends. */
#pragma once

#include "hook/reading.h"

enum { LOGGED_OPS = 1024 };

struct logged_op {
    uint64_t ticks : 63, fused : 1;
    uint32_t op_and_kind[2];
};

struct op_log {
    struct logged_op *first, *next, *end;
    uint64_t since_ns, since_ticks;
    bool by_tsc;
};

/* The processor's counter needs none of the clock's code and data. Its rate need not be known: the
 * clock is read before and after, and the ticks divide up the time between. */
INLINE uint64_t read_ticks(const struct op_log *log)
{
#ifdef __x86_64__
    if (log->by_tsc)
        return __builtin_ia32_rdtsc() & INT64_MAX;
#endif
    (void)log;
    return host_now();
}

INLINE void op_log_start(struct op_log *log, bool wanted)
{
    log->next = log->first;
    log->end = log->first + (wanted ? LOGGED_OPS : 0);
    if (!wanted)
        return;
    log->since_ns = host_now();
    log->since_ticks = read_ticks(log);
}

/* False if the op has to be counted at once. */
INLINE bool op_log_add(struct op_log *log, const void *tensor, bool fused)
{
    if (__builtin_expect(log->next == log->end, false))
        return false;
    struct logged_op op = { .ticks = read_ticks(log), .fused = fused };
    __builtin_memcpy(op.op_and_kind, (const char *)tensor + TENSOR_OP, sizeof op.op_and_kind);
    *log->next++ = op;
    return true;
}

/* `now` is the clock's latest reading. Returns how many there were. */
uint32_t op_log_count(const struct op_log *log, struct tally *tally, struct thread_state *state,
                      uint64_t now);
