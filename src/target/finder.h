/* Finds the processes that have ggml, cheaply enough to do so many times a second. */
#pragma once

#include "model/snapshot.h"
#include "target/engine.h"
#include "util/clock.h"

/* Two scans this far apart tell how busy each engine is. */
#define FINDER_CPU_SPAN_NS (250 * NS_PER_MS)

struct candidate {
    pid_t pid, parent;
    uint64_t start_ticks, virtual_bytes; /* the second changes when it loads something */
    uint64_t young_until_ns;
    uint64_t cpu_ticks, cpu_at_ns;
    bool in_scope;
    struct target *engine;    /* or null */
    struct engine *inspected; /* likewise: its files, which are read only once */
};

/* Zeroed, it looks at the whole machine. */
struct finder {
    pid_t root; /* if set, only its descendants count */
    LIST_OF(struct candidate) candidates;
    plain_files plain;
    uint64_t newest_pid;
};

/* A quick scan looks only at new and young processes. `changed` is known to have mapped a file. */
void finder_scan(struct finder *finder, bool quick, pid_t changed);

/* Returns the number of engines, and null or the one that used the most CPU between two scans. */
size_t finder_busiest(const struct finder *finder, const struct target **busiest);

/* Appends the processes that are below `root` now. */
void finder_descendants(pid_t root, pid_list *pids);

void finder_list(const struct finder *finder, struct snapshot *snapshot);
void finder_free(struct finder *finder);
