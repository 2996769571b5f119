/* What a step has to read and to compute, from its context's survey. */
#pragma once

#include "bpf/survey.h"
#include "measure/requests/sequences.h"

struct work {
    double weight_bytes, cache_bytes;
    double int8, floats; /* multiplications */
};

/* Adds the graph that has just ended in a call with a prompt, also to that call's `prompts`. */
void footprint_count_graph(const struct survey *survey, const struct sequences *sequences,
                           uint32_t count, uint32_t outputs, struct work *prompts,
                           struct tokens *tokens);

/* Adds the call that has just ended, if it generated. */
void footprint_count_call(const struct survey *survey, const struct sequences *sequences,
                          const struct call_tokens *call, const struct work *prompts,
                          struct tokens *tokens);

/* It has no cells if there is none. */
const struct cache *footprint_largest_cache(const struct survey *survey);

/* The tokens that one sequence may hold, and that a sliding window's cache holds of them. Or 0. */
uint32_t footprint_slot_cells(const struct survey *survey);
uint32_t footprint_sliding_cells(const struct survey *survey);

/* What a token at that depth reads of the caches and the recurrent state. */
double footprint_cache_bytes(const struct survey *survey, uint32_t depth);
