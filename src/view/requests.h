/* The table of requests: those under way, and those that ended within the delta. */
#pragma once

#include "model/request.h"
#include "view/table.h"

struct request_row {
    double id;
    const char *state;
    double queue_ms, cached_tokens, prompt_tokens, first_token_ms;
    double decode_tokens, decode_per_s, worst_gap_ms;
    double context_tokens, context_size, context_pct;
    double drafted, accepted, accepted_pct;
    double drafts;    /* `drafted`, but unknown for none, so that people see no column of zeros */
    double freshness; /* sorts those under way first, and then the newest */
    bool estimated;
    const struct request *request;
};

extern const struct table_class requests_table;
