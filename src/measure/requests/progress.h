/* How long the rest of a prompt will take. A token's time grows with what attention has to read
 * at its depth. That growth is attention's share of the ops or, where those are not timed, is
 * fitted to the prompt's own graphs. Below, x is the cache's bytes for each byte of the weights,
 * and a growth is the part of a token's time at depth 0 that each unit of x adds. */
#pragma once

#include "bpf/survey.h"

/* Of one prompt. Zeroed, it has had no graph. y is a token's time, and the sums are weighted by
 * tokens. */
struct progress {
    double tokens, x, y, xx, xy;
};

/* Of a context's prompts. Zeroed, it has had none. */
struct prompt_growth {
    double fitted;                   /* to the latest */
    double attention_ns, others_xns; /* the second is the other ops' time, multiplied by x */
};

/* A graph took `token_ns` for each of so many tokens, around that depth. */
void progress_add(struct progress *progress, const struct survey *survey, uint64_t depth,
                  uint64_t tokens, double token_ns);

/* The ops of a graph around that depth have taken so much more. */
void progress_add_ops(struct prompt_growth *growth, const struct survey *survey, uint64_t depth,
                      uint64_t attention_ns, uint64_t others_ns);

void progress_end(const struct progress *progress, struct prompt_growth *growth);

/* From one depth to the other, or NAN. */
double progress_left_ns(const struct progress *progress, const struct survey *survey,
                        const struct prompt_growth *known, uint64_t depth, uint64_t end);
