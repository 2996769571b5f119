/* The table of requests: those that wait or are under way, and those that ended in the delta. */
#pragma once

#include "model/history.h"
#include "view/table.h"

struct request_row {
    struct request request; /* first, so that a row can be read as one */
    const char *state, *outcome, *largest_part;
    char arrived[32];
    double decode_per_s, context_pct, accepted_pct, progress_pct;
    bool estimated;

    /* For people. */
    char who[16], at[20], cause[32], status[48];
    double drafts, dropped; /* unknown for none, so that there is no column of zeros */
    double freshness;       /* sorts those that wait first, then the worst off, then the newest */
    bool unseen;            /* its arrival was not seen */
};

/* A request of any engine and any day. */
struct past_request_row {
    struct request_row row; /* first, likewise */
    struct request_origin origin;
    char ended[32];
    double seen_ms;
    char key[64], date[24];
};

extern const struct table_class requests_table, clients_table, past_requests_table;

/* Replaces the rows of a past_requests_table, and keeps the list's order. Dates are local. */
void past_requests_fill(struct table *table, const past_request_list *requests);
