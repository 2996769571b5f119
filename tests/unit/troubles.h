/* Intervals of an engine in good health and in each kind of trouble, for the findings' tests. */
#pragma once

#include "model/snapshot.h"

/* Changes a healthy interval. All times are in proportion to its length. */
typedef void trouble(struct snapshot *interval);

/* Four threads on four cores, decoding 40 tokens a second. */
void scene_healthy(struct snapshot *interval, uint64_t ns);

uint64_t scene_share(const struct snapshot *interval, double share);
void scene_threads(struct snapshot *interval, size_t count, double running, double waiting);
void scene_op(struct snapshot *interval, const char *name, double share);

trouble scene_idle, scene_loading, scene_without_probes;
trouble scene_quota, scene_oversubscribed, scene_contention, scene_no_simd, scene_paging,
    scene_outside_model, scene_long_context, scene_prefill_stall, scene_cpu_fallback,
    scene_little_cores, scene_thermal, scene_stalled;
