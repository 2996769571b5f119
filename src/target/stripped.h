/* Finds ggml in a program that has it linked in and has no symbols. */
#pragma once

#include "target/image.h"

#define OP_FUNCTION "ggml_cpu_extra_compute_forward"

/* llama_context::decode(const llama_batch_ext &) */
#define LLAMA_CONTEXT_DECODE "_ZN13llama_context6decodeERK15llama_batch_ext"

/* False if it has no ggml. Visits the functions that could be told for certain, by their names. */
bool stripped_functions(struct image *image, void (*visit)(const struct symbol *, void *context),
                        void *context);
