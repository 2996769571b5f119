/* What a GGUF file's metadata says of a model, as far as advice depends on it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MODEL_HEADER_BYTES = 1 << 18 }; /* the vocabulary comes last, and is not needed */

/* What the file does not say is UNKNOWN or empty. */
struct model_header {
    char architecture[32];
    bool has_pooling; /* it is an embedder or a reranker */
    uint64_t trained_context;
};

/* From the first bytes of the file, which may end anywhere. */
void model_header_parse(const void *bytes, size_t size, struct model_header *header);
