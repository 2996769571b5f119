/* What --load is to send: sizes and times, with no text. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/list.h"

/* A request of a recording. */
struct planned_request {
    uint64_t at_ns;                        /* from the first one's arrival */
    uint32_t prompt_tokens, answer_tokens; /* the first includes those that it shares */
    uint32_t shared_tokens, parent; /* it begins with that earlier one's prompt and then answer */
    uint32_t client;                /* numbered from 0 */
    bool follows;                   /* it is not sent before that answer is whole */
};

struct traffic {
    unsigned users; /* who chat without end, each asking as soon as it has its answer; or 0 for: */
    LIST_OF(struct planned_request) requests; /* in the order of arrival */
};
