/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The phases and latency buckets that the probes, the hook and the model all count in. */
#pragma once

#include <stdint.h>

/* PHASE_GRAPH is work that has no tokens, such as an image or speech encoder. PHASE_DRAFT is all
 * the work of a model that drafts tokens for the served one. */
enum phase { PHASE_DECODE, PHASE_PREFILL, PHASE_GRAPH, PHASE_DRAFT, PHASES };

enum { DEVICE_NAME_SIZE = 32 };

/* Eight buckets to each power of two, so none is wider than 12.5%, from 128 ns to 68 s. */
enum { BUCKETS_PER_OCTAVE = 8, BUCKETS = 240, FIRST_OCTAVE_NS = 128 };

static inline __attribute__((always_inline)) uint32_t bucket_of(uint64_t ns)
{
    if (ns < FIRST_OCTAVE_NS)
        return (uint32_t)ns / (FIRST_OCTAVE_NS / BUCKETS_PER_OCTAVE);
#ifdef __bpf__
    /* BPF cannot count leading zeros, and every branch multiplies the verifier's paths. */
    uint32_t top_bit = 0;
    for (uint32_t width = 32; width; width /= 2) {
        uint64_t above = -(ns >> (top_bit + width));
        __asm__ volatile("" : "+r"(above));
        top_bit += (uint32_t)(above >> 63) * width;
    }
#else
    uint32_t top_bit = 63 - (uint32_t)__builtin_clzll(ns);
#endif
    uint32_t bucket = (top_bit - 6) * BUCKETS_PER_OCTAVE + (uint32_t)(ns >> (top_bit - 3) & 7);
    return bucket < BUCKETS ? bucket : BUCKETS - 1;
}
