/* Puts the records of a graph together again. They come from the engine, and may hold anything. */
#pragma once

#include <stdbool.h>

#include "bpf/record.h"
#include "util/list.h"

#define NO_STREAM UINT32_MAX

enum { MOST_PLACED_TOKENS = 1 << 15 };

struct token {
    uint32_t position;
    uint32_t stream; /* its sequence's part of the KV cache or number in the batch, or NO_STREAM */
    uint32_t mark;   /* a keyed fingerprint of a prompt's token, or 0 */
    bool is_output;  /* it is sampled from */
};

struct graph_tokens {
    LIST_OF(struct token) tokens; /* empty if their positions are not known */
    uint32_t count, outputs;
    uint32_t context_size; /* for one sequence; 0 if unknown */
    uint64_t key;          /* of the marks; chosen at random by whoever feeds it */
    bool knows_outputs;    /* which they are, and not only how many */
    bool from_batch;
    LIST_OF(uint32_t) output_indexes;
};

/* True when that was the last record of a graph of which none is missing. */
bool graph_tokens_add(struct graph_tokens *graph, const struct record *record);

/* Tells the first tokens of one prompt from another's. 0 if they are not known. */
uint32_t graph_tokens_opening(const struct graph_tokens *graph);

void graph_tokens_free(struct graph_tokens *graph);
