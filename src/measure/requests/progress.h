/* How long the rest of a prompt will take. A token's time grows with what attention has to read
 * at its depth, and the rate of that growth is fitted to the prompt's own graphs. */
#pragma once

#include "bpf/survey.h"

/* Zeroed, it has had no graph. The sums are weighted by tokens: x is the cache's bytes for each
 * byte of the weights, and y a token's time. */
struct progress {
    double tokens, x, y, xx, xy;
};

/* A graph took `token_ns` for each of so many tokens, from that depth on. */
void progress_add(struct progress *progress, const struct survey *survey, uint64_t depth,
                  uint64_t tokens, double token_ns);

/* The part of a token's time at depth 0 that each unit of x adds. `usual` is that of earlier
 * prompts, or 0. It counts for less as this one goes on. */
double progress_growth(const struct progress *progress, double usual);

/* From one depth to the other, or NAN. */
double progress_left_ns(const struct progress *progress, const struct survey *survey, double usual,
                        uint64_t depth, uint64_t end);
