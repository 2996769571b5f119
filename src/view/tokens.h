/* The one row of the tokens table. */
#pragma once

#include "model/snapshot.h"

struct tokens_row {
    struct tokens figures;
    double decode, prefill, decode_per_s, prefill_per_s;
    double step_p50_ms, step_p99_ms;
    const char *step_phase; /* of the steps that those two describe */
    double first_token_ms, sequences_per_step, outside_pct;
    double steps, graphs, graphs_per_s, cached_pct, accepted_pct, queue_ms;
    double first_token_p50_ms, first_token_p99_ms, gap_p50_ms, gap_p99_ms;
    double limit_per_s, of_limit_pct, bandwidth_gb_per_s, step_bytes;
    bool estimated;
};

struct tokens_row tokens_summarise(const struct snapshot *delta);

/* Whether the program computes graphs but no tokens, as an image model does. */
bool tokens_are_graphs(const struct tokens_row *row);
