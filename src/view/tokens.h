/* The one row of the tokens table. */
#pragma once

#include "model/snapshot.h"

/* Within 10%, and NAN where no request has ended. */
struct percentiles {
    double p50, p95, worst;
};

/* What clients got, of the requests that ended and whose arrival was seen. */
struct service {
    struct percentiles ttft_ms, total_ms; /* from the arrival */
    struct percentiles user_per_s;        /* the p95 and the worst are the slow end */
    double count, cancelled, wasted_ms, truncated_tokens;
};

struct service service_summarise(const struct snapshot *delta);

struct tokens_row {
    struct tokens figures;
    struct service service;
    double decode, prefill, decode_per_s, prefill_per_s;
    double step_p50_ms, step_p99_ms;
    const char *step_phase; /* of the steps that those two describe */
    double first_token_ms, sequences_per_step, outside_pct;
    double steps, graphs, graphs_per_s, cached_pct, accepted_pct, queue_ms;
    double first_token_p50_ms, first_token_p99_ms, gap_p50_ms, gap_p99_ms;
    double limit_per_s, of_limit_pct, bandwidth_gb_per_s, step_bytes;
    double prefill_limit_per_s, prefill_of_limit_pct, step_operations, prefill_token_operations;
    const char *bound, *prefill_bound;
    bool estimated;
};

struct tokens_row tokens_summarise(const struct snapshot *delta);

/* Whether the program computes graphs but no tokens, as an image model does. */
bool tokens_are_graphs(const struct tokens_row *row);
