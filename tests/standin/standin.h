/* The stand-in engine: ggml's symbols and layout around ops that take a known time.
 *
 * A step runs GET_ROWS (1 unit of time), and then in each layer RMS_NORM+MUL (1), MUL_MAT (8),
 * UNARY:SILU (4) and ADD (2). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct standin {
    long layers, threads, unit_us;
    long gpu_us;             /* if not 0, each step ends on an asynchronous back end */
    long without_llama;      /* graphs only, as in ollama */
    long without_tokens;     /* as in an image model */
    const char *tensor_name; /* of every ADD */
    void (*in_op)(void);     /* called in each step's first MUL_MAT */
    struct standin_model *model;
};

/* One step of `tokens`, dealt out in turn to `sequences`. With none, the engine refuses it. */
void standin_step(struct standin *standin, int tokens, int sequences);
