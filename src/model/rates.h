/* The headline figures of a delta, each defined once. NAN where one cannot be had. */
#pragma once

#include "model/snapshot.h"

double rate_decode_per_s(const struct snapshot *delta);
double rate_prefill_per_s(const struct snapshot *delta);

/* Steps of all phases, and the time in them. */
uint64_t rate_steps(const struct snapshot *delta);
double rate_busy_ns(const struct snapshot *delta);

double rate_graphs_per_s(const struct snapshot *delta); /* of that time */

/* The time of all ops of a phase, or with PHASES of all: the whole that a share is of. */
double rate_op_ns(const struct snapshot *delta, enum phase phase);

/* The part of that in attention. */
double rate_attention_ns(const struct snapshot *delta, enum phase phase);

/* The share of the ops' time that was not the CPU's, from 0 to 1, in one phase or with PHASES in
 * all. If no op was timed it is 1 for an engine that has a GPU at work, and else 0. */
double rate_gpu_share(const struct snapshot *delta, enum phase phase);

/* The share of generation time that went by between the steps. */
double rate_outside_pct(const struct snapshot *delta);

/* The engine's estimated slowdown. Our CPU time counts in full, as it does when no core is free. */
double rate_overhead_pct(const struct snapshot *delta);
double rate_traced_pct(const struct snapshot *delta);
