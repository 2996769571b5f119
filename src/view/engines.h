/* A row for each of the engines that are watched at once. */
#pragma once

#include "findings/findings.h"
#include "view/table.h"

struct engine_row {
    char model[sizeof((struct run *)0)->model], host[sizeof((struct run *)0)->host];
    char state[16];
    double pid, decode_per_s, prefill_per_s, clients, cpu_pct, memory_bytes, load_ms;
    const char *finding;
    bool estimated;
};

extern const struct table_class engines_table;

/* `run` is the latest word on the engine, which may be later than its last interval. */
void engines_add_row(struct table *table, const struct run *run, const struct snapshot *interval,
                     const struct finding_list *findings);

/* The share of the interval that it spent in steps, or failing that, of a core that it used. */
double engine_activity(const struct snapshot *interval);
