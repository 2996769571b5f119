/* Works out which recorded request began with which earlier one's text, from the counts alone. */
#pragma once

#include "load/traffic.h"

struct seen_request {
    uint64_t arrived_ns, began_ns, ended_ns; /* the last two are of its steps; on any one clock */
    uint32_t prompt_tokens, answer_tokens;   /* the first includes those that it shares */
    uint32_t shared_tokens;
    uint32_t client;
};

/* Sorts them by arrival and appends them to the traffic, so that a like server gets the same cache
 * hits. Returns the number of shared tokens that no earlier request can have had. */
uint64_t parents_choose(struct seen_request *seen, size_t count, struct traffic *traffic);
