/* Which probes are to be in the engine at each moment. It has no clock and touches nothing, so the
 * tests drive it themselves.
 *
 * The engine's time in steps earns credit, and all that we cost it spends some. With credit, a
 * window opens: the op probes go in for some whole steps. What it overspends delays the next. */
#pragma once

#include <stdbool.h>

#include "bpf/tally.h"

/* Times are running totals. */
struct situation {
    uint64_t now_ns;
    double counting_ns, monitor_ns; /* the cost of the probes that stay in, and our CPU time */
    double windows_ns;              /* that of the op probes, and of putting them in and out */
    double hit_ns;                  /* of one op */
    bool has_ops, has_steps;        /* sites: for ops, and for both llama's calls and its graphs */
    bool reads_ubatches;            /* until their layout is known, they may yet be given up */
    bool traces_all, resting;
    bool awaits_sample; /* the last window's is yet to be taken, which only a pause allows */
    bool closing; /* a second link beside one that is still going would count everything twice */
};

struct plan {
    bool is_in[GROUPS];
    uint64_t trace_below;
    uint32_t pending_bins;
    bool is_urgent;   /* a window would be open, but for links that are closing */
    uint64_t wait_ns; /* until the next decision, unless the probes ask for one sooner */
};

struct schedule {
    double fraction, credit_ns;
    struct situation last;
    struct totals seen, at_opening;
    bool is_open;
    bool needs_scheduler;  /* for the steps at the latest look that found one */
    uint32_t running_bins; /* with untraced steps at the latest look that found a step */
    uint32_t wanted_bins;  /* of which this window is to trace a step */
    uint32_t pending_bins; /* in the latest plan */
    uint32_t windows[BINS];
    uint64_t trace_below, openings, opened_ns, random;
};

void schedule_start(struct schedule *schedule, double overhead_pct, uint64_t seed);
struct plan schedule_decide(struct schedule *schedule, const struct totals *totals,
                            const struct situation *situation);
