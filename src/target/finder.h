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
    uint64_t clear_ns; /* when it was last known to have no ggml; 0 if it had at the first scan */
    uint64_t cpu_ticks, cpu_at_ns;
    bool in_scope;
    bool is_watched; /* by one who reads it anyway, and keeps `has_model` true */
    bool has_model;
    bool has_engine_below, has_model_below; /* now or ever */
    struct target *engine;                  /* or null */
    struct engine *inspected;               /* likewise: its files, which are read only once */
};

/* Zeroed, it looks at the whole machine. */
struct finder {
    pid_t root; /* if set, only it and its descendants count */
    LIST_OF(struct candidate) candidates;
    plain_files plain;
    int loadavg; /* open once `newest_pid` is set */
    uint64_t newest_pid;
    bool awaits_runner; /* an engine has just started a process that has no ggml yet */
    bool is_expectant;  /* some process is worth a quick scan though none has started */
};

enum scan {
    SCAN_NEW,       /* only new and young processes, and engines that could be watched */
    SCAN_UNWATCHED, /* all but those that are watched */
    SCAN_ALL,
};

/* `changed` is known to have mapped a file. */
void finder_scan(struct finder *finder, enum scan scan, pid_t changed);

/* Whether a scan of new processes could find anything. It reads one short file. */
bool finder_has_news(const struct finder *finder);

/* Null unless the last scan has met that process. */
struct candidate *finder_find(const struct finder *finder, pid_t pid);

/* Of the engines that are worth watching and are not watched, null or the one that used the most
 * CPU between two scans. */
struct candidate *finder_busiest(const struct finder *finder);
size_t finder_count(const struct finder *finder); /* of all engines */

/* Appends the processes that are below `root` now. */
void finder_descendants(pid_t root, pid_list *pids);

void finder_list(const struct finder *finder, struct snapshot *snapshot);
void finder_free(struct finder *finder);
