/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What lets one source be both a BPF program and plain C. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline, unused))
#ifdef __bpf__
#define SHARED static __attribute__((noinline, unused))
#define HOST INLINE
#else
#define SHARED static inline __attribute__((unused))
#define HOST
#endif
#define ADD(counter, amount) ((void)__sync_fetch_and_add(&(counter), amount))

/* For arrays that are aligned, which BPF would otherwise copy byte by byte. */
#define WORDS(array) ((uint64_t *)(array))
#define COPY_WORDS(to, from) __builtin_memcpy(WORDS(to), WORDS(from), sizeof(to))

/* Hides a value's past from the compiler, so that the verifier sees the check that follows. */
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))

INLINE uint64_t below(uint64_t index, uint64_t limit)
{
    OPAQUE(index);
    if (index >= limit)
        index = limit - 1;
    return index;
}
