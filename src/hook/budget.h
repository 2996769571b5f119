/* Chooses the steps whose ops are timed. Each bin earns a share of its steps' time and pays for our
 * work in them, so that a prompt is not passed over because decoding has spent it all. */
#pragma once

#include <sys/param.h>

#include "bpf/thread_state.h"
#include "hook/shared.h"

/* What a bin starts with, and the most that it can save. */
enum { SAVINGS_NS = 5000000 };
enum { DETAIL_ONE_IN = 64 };
/* No op costs us more looks at the clock than this. Time beyond it was another thread's turn. */
enum { DEAREST_OP = 12 };

/* The rest of the budget is for what we cannot time: the monitor, the caches, and passing on ops.
 */
#define SHARE_TO_SPEND 0.65
/* Steps are counted whatever it costs, so some of the share is kept for ops. */
#define LEAST_FOR_OPS 0.15

/* Threads that step at the same time may spoil one another's sums, but only those of one step. */
static struct {
    const struct shared *shared;
    uint32_t epoch, bin; /* of the step before */
    uint64_t counting_ns, tracing_ns, ops;
    struct {
        uint64_t busy_ns;
        double debt_ns;
    } bins[BINS];
} books;

static void settle_last_step(const struct shared *shared, uint32_t budget)
{
    const struct totals *totals = &shared->tally.totals;
    if (books.shared != shared || books.epoch != shared->tally.settings.epoch) {
        __builtin_memset(&books, 0, sizeof books);
        books.shared = shared;
        books.epoch = shared->tally.settings.epoch;
    }
    uint32_t bin = books.bin;
    uint64_t busy_ns = bin_busy_ns(&totals->bins[bin]);
    double clock_ns = (double)(int64_t)(totals->hits[SITE_OP] - books.ops) * shared->hit_ns;
    double spent = clock_ns + (double)(int64_t)(totals->tracing_ns - books.tracing_ns);
    double earned = (double)(int64_t)(busy_ns - books.bins[bin].busy_ns) * SHARE_TO_SPEND * budget /
                    WHOLE_BUDGET;
    double left = earned - (double)(int64_t)(totals->counting_ns - books.counting_ns);
    double debt = books.bins[bin].debt_ns + MIN(spent, DEAREST_OP * clock_ns) -
                  MAX(left, LEAST_FOR_OPS * earned);
    books.bins[bin].debt_ns = MIN(MAX(debt, 0), 2 * SAVINGS_NS); /* after a timeline, say */
    books.bins[bin].busy_ns = busy_ns;
    books.counting_ns = totals->counting_ns;
    books.tracing_ns = totals->tracing_ns;
    books.ops = totals->hits[SITE_OP];
}

/* Sets what the accounting goes by when a step of that bin begins. */
static void plan_step(struct shared *shared, uint32_t bin)
{
    struct settings *settings = &shared->tally.settings;
    uint32_t budget = WHOLE_BUDGET, timeline = 0;
    for (int seat = 0; seat < SEATS; seat++) {
        if (!seat_is_taken(shared, seat))
            continue;
        budget = MIN(shared->seats[seat].budget, budget);
        timeline |= shared->seats[seat].timeline;
    }
    settle_last_step(shared, budget);
    books.bin = bin;
    bool can_pay = budget == WHOLE_BUDGET || timeline || books.bins[bin].debt_ns < SAVINGS_NS;
    settings->trace_below = can_pay && shared->times_ops ? UINT64_MAX : 0;
    settings->detail_mask = budget == WHOLE_BUDGET ? 0 : DETAIL_ONE_IN - 1;
    settings->timeline = timeline;
}
