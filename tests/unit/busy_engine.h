/* The snapshots of a made-up server that takes prompts and generates in every second. */
#pragma once

#include "model/snapshot.h"

/* A seeded generator: the same numbers on every machine. */
uint64_t next_random(uint64_t *seed);

/* 8 compute threads, 30 layers, 25 ops and 40 kinds of tensor in each phase. */
void busy_engine_start(struct snapshot *snapshot, unsigned experts_a_layer);
void busy_engine_run_a_second(struct snapshot *snapshot, uint64_t *seed);

void assert_same_snapshot(const struct snapshot *left, const struct snapshot *right);
