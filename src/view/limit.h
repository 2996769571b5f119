/* How fast decoding could be, and where a token's time goes. */
#pragma once

#include "model/snapshot.h"
#include "view/format.h"

/* Its rows add up to the time of one decode token. Barriers have a figure only while the hot
 * functions are sampled. */
extern const struct table_class token_time_table;

/* Empty unless decoding is at the limit. Then it says so, and what would still help. */
struct cell limit_verdict(const struct snapshot *delta);

/* How the limit comes about, or why there is none. Empty if nothing was decoded. */
struct cell limit_explain(const struct snapshot *delta);
