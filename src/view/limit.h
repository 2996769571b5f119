/* How fast the engine could be, and where a token's time goes. */
#pragma once

#include "model/snapshot.h"
#include "view/format.h"

/* Its rows add up to the time of one decode token. Barriers have a figure only while the hot
 * functions are sampled. */
extern const struct table_class token_time_table;

/* Empty unless decoding is at the limit. Then it says so, and what would still help. */
struct cell limit_verdict(const struct snapshot *delta);

/* How a phase's limit comes about, or why there is none. Empty if it had no tokens. */
struct cell limit_explain(const struct snapshot *delta, enum phase phase);

/* The same at length, as sums that can be checked by hand. */
struct limit_sum {
    struct cell lines[5];
    size_t count;
};

struct limit_sum limit_sum(const struct snapshot *delta, enum phase phase);
