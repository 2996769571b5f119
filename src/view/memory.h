/* The memory account: its parts, and each device's sum against its limit. */
#pragma once

#include "view/headline.h"
#include "view/table.h"

/* A device that has a limit of its own. */
struct memory_limit_row {
    struct pool pool;
    uint64_t used_bytes;
    double used_pct;
    bool estimated;
    double part_bytes[MEMORY_PARTS];
    bool part_is_estimated[MEMORY_PARTS];
};

extern const struct table_class memory_table, memory_limits_table;

/* What is neither the engine's nor free. NAN if that cannot be told. */
double memory_elsewhere_bytes(const struct memory_limit_row *row);

/* How full the KV cache is, its bytes for each token, and the context that would fit. */
void headline_add_context(struct headline *line, const struct snapshot *delta);
