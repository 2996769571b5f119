/* Remembers a context's latest prompts by their tokens' fingerprints, to tell when one is read
 * again. Nothing of them leaves this memory but counts and positions. */
#pragma once

#include "measure/requests/graph_tokens.h"
#include "model/request.h"

/* The part of a request's prompt that was processed. */
struct prompt {
    uint64_t request;
    uint32_t first; /* its position */
    uint32_t times; /* that such a prompt has been read; 0 while this one goes on */
    LIST_OF(uint32_t) marks;
};

/* Zeroed, it has seen nothing. */
struct prompts {
    LIST_OF(struct prompt) all; /* the oldest first */
};

/* The tokens are of one sequence, and in order. */
void prompts_add(struct prompts *prompts, uint64_t request, const struct token *tokens,
                 size_t count);

/* When its prompt is whole: sets `reprocessed` and `same_until` if that was long. Each of `slots`
 * may read a prompt once, as they need not share what they have cached. */
void prompts_judge(struct prompts *prompts, struct request *request, uint64_t slots);

void prompts_free(struct prompts *prompts);
