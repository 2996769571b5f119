/* The engine's use of each core. A thread's time goes to the core that it last ran on, so these
 * are estimates. */
#pragma once

#include "model/snapshot.h"
#include "view/table.h"

struct core_row {
    double core, cpu_pct, runnable_pct;
};

extern const struct table_class cores_table;

/* By all threads together: 1 is one whole core. */
double cores_used(const struct snapshot *delta);
