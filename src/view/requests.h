/* The table of requests: those under way, and those that ended within the delta. */
#pragma once

#include "model/request.h"
#include "view/table.h"

struct request_row {
    struct request request;
    const char *state;
    double decode_per_s, context_pct, accepted_pct;
    double drafts;    /* `drafted`, but unknown for none, so that people see no column of zeros */
    double freshness; /* sorts those under way first, and then the newest */
    bool estimated;
};

extern const struct table_class requests_table;
