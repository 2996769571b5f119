/* The running totals behind Prometheus's page. They are kept by model, so that counters run on over
 * a model's reloads and no label is new each time, or else by process. Zeroed, it is empty. */
#pragma once

#include "findings/findings.h"
#include "model/lifetime.h"
#include "model/limit.h"

enum { MOST_IDLE_SETS = 16, MOST_THREAD_NAMES = 16, MOST_BOUNDS = 20 };

enum { QUEUE_TIME, TIME_TO_FIRST_TOKEN, TIME_PER_TOKEN, REQUEST_TIME, REQUEST_FIGURES };

/* A figure that each ended request has one value of. */
extern const struct request_figure {
    const char *name, *help;
    uint32_t bounds_ms[MOST_BOUNDS + 1]; /* ends with 0 */
} request_figures[REQUEST_FIGURES];

struct distribution {
    uint64_t counts[MOST_BOUNDS + 1]; /* up to each bound, and above the last */
    uint64_t sum_ns;
};

/* The series that share their first labels. */
struct metric_set {
    char model[sizeof((struct run *)0)->model];
    unsigned copy; /* from 1: tells apart the engines that run one model at once */
    bool is_up;
    uint64_t engines; /* that it has had */
    /* Only the parts that the page shows. By model, threads are summed by name and have no id. */
    struct snapshot totals;
    const char *findings[MAX_FINDINGS + 1]; /* their ids; ends with a null */
    uint64_t running, context_tokens;       /* of the requests under way */
    struct distribution requests[REQUEST_FIGURES];
    uint64_t outcomes[OUTCOMES];
    struct limit limits[PHASE_PREFILL + 1]; /* of the latest interval with steps of each phase */

    uint64_t turn; /* of its latest snapshot */
    struct snapshot sums;
    char thread_names[MOST_THREAD_NAMES][sizeof((struct thread *)0)->name];
    size_t thread_name_count;
};

struct metric_store {
    bool by_model;
    LIST_OF(struct metric_set) sets;
    uint64_t turns;   /* snapshots so far */
    uint64_t wall_ns; /* of the latest */
};

/* Takes each event that has a snapshot, in order. */
void metric_store_take(struct metric_store *store, const struct lifetime *lifetime,
                       const struct findings *findings);

void metric_store_free(struct metric_store *store);
