/* Intervals of an engine in good health and in each kind of trouble, for the findings' tests. */
#pragma once

#include "model/snapshot.h"

/* Changes a healthy interval. All times are in proportion to its length. */
typedef void trouble(struct snapshot *interval);

/* Four threads on four cores, decoding 40 tokens a second. */
void interval_healthy(struct snapshot *interval, uint64_t ns);

uint64_t interval_share(const struct snapshot *interval, double share);
void interval_threads(struct snapshot *interval, size_t count, double running, double waiting);
/* A KV cache of 0.54 GB on that device. */
void interval_cache(struct snapshot *interval, const char *device, uint64_t free_bytes);
void interval_op(struct snapshot *interval, const char *name, double share);

void interval_reading(struct snapshot *interval, double of_limit);
void interval_computing(struct snapshot *interval, double of_peak);
struct request *interval_request(struct snapshot *interval);

/* A request whose arrival was seen, and more time for one of its parts. */
struct request *interval_client(struct snapshot *interval, enum request_state state);
void request_spend(struct request *request, enum time_part part, uint64_t ms);

trouble interval_idle, interval_loading, interval_without_probes;
trouble interval_quota, interval_oversubscribed, interval_contention, interval_no_simd,
    interval_paging, interval_outside_model, interval_long_context, interval_prefill_stall,
    interval_cpu_fallback, interval_little_cores, interval_thermal, interval_stalled,
    interval_few_threads, interval_debug_build, interval_gpu_unused, interval_slow_attention,
    interval_slow_kernels, interval_small_batch, interval_bad_draft, interval_queueing,
    interval_prompt_reprocessed, interval_context_shift, interval_reloading, interval_slow_front,
    interval_slow_encoding, interval_long_prompt, interval_client_bound, interval_truncated,
    interval_cancelled, interval_memory_growth;
