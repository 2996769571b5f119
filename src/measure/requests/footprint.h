/* What a decode step has to read, from its context's survey. */
#pragma once

#include "bpf/survey.h"
#include "measure/requests/sequences.h"

/* Adds the call that has just ended, if it generated. */
void footprint_count(const struct survey *survey, const struct sequences *sequences,
                     const struct call_tokens *call, struct tokens *tokens);

/* It has no cells if there is none. */
const struct cache *footprint_largest_cache(const struct survey *survey);

/* The tokens that one sequence may hold, and that a sliding window's cache holds of them. Or 0. */
uint32_t footprint_slot_cells(const struct survey *survey);
uint32_t footprint_sliding_cells(const struct survey *survey);

/* What a token at that depth reads of the caches and the recurrent state. */
double footprint_cache_bytes(const struct survey *survey, uint32_t depth);
