#include "hook/budget.h"

#include <sys/param.h>

#include "hook/reading.h"

/* What a bin starts with, and the most that it can save. */
enum { SAVINGS_NS = 5000000 };
enum { DETAIL_ONE_IN = 64 };
/* No op costs us more looks at the clock than this. Time beyond it was another thread's turn. */
enum { MAX_CLOCK_READS_PER_OP = 12 };
/* Timing a device's ops costs what we cannot see, so such a step is compared with this many before
 * it. So many samples are taken at first, on credit. */
enum { COMPARED = 3 };
/* For an op on a device, until steps have been compared, which prompts never are. It errs high. */
enum { GUESSED_PRICE_NS = 10000 };

/* The rest of the budget is for what we cannot time: the monitor, the caches, and passing on ops.
 */
#define SHARE_TO_SPEND 0.65
/* Steps are counted whatever it costs, so some of the share is kept for ops. */
#define LEAST_FOR_OPS 0.15

/* The latest few of a figure. */
struct recent {
    double at[COMPARED];
    uint32_t count;
};

struct bin_book {
    uint64_t busy_ns, tokens;
    double debt_ns;
    struct recent plain_ns; /* of steps with `step_tokens` */
    uint64_t step_tokens;
    uint32_t device_samples, plain_steps; /* the second: since the latest sample */
    struct {
        uint32_t steps_left, ops; /* no ops: it cannot be compared */
        double usual_ns, excess_ns;
    } sample;
};

/* Threads that step at the same time may spoil one another's sums, but only those of one step. */
static struct {
    const struct shared *shared;
    uint32_t epoch, bin;    /* of the step before */
    uint32_t device_ops;    /* that were timed in it */
    uint32_t later_steps;   /* that their timing slows too */
    struct recent price_ns; /* what timing one of those adds to a step */
    uint64_t counting_ns, tracing_ns, ops;
    struct bin_book bins[BINS];
} books;

static void remember(struct recent *recent, double value)
{
    recent->at[recent->count++ % COMPARED] = value;
}

/* The median, or the least until there are enough for one. */
static double usual(const struct recent *recent)
{
    const double *at = recent->at;
    if (recent->count < COMPARED)
        return recent->count < 2 ? at[0] : MIN(at[0], at[1]);
    return MAX(MIN(at[0], at[1]), MIN(MAX(at[0], at[1]), at[2]));
}

/* What the step before has cost, if it timed a device's ops. */
static double price_device_ops(struct bin_book *book, double step_ns, uint64_t tokens)
{
    __typeof__(book->sample) *sample = &book->sample;
    if (tokens != book->step_tokens)
        book->plain_ns.count = sample->ops = 0;
    book->step_tokens = tokens;
    if (books.device_ops) {
        /* A prompt's steps are so long that their noise would be all the price. */
        bool can_compare =
            book->plain_ns.count >= COMPARED && PHASE_OF_BIN(books.bin) != PHASE_PREFILL;
        *sample = (__typeof__(*sample)){ .steps_left = 1 + books.later_steps,
                                         .ops = can_compare ? books.device_ops : 0,
                                         .usual_ns = usual(&book->plain_ns) };
        book->plain_ns.count = book->plain_steps = 0;
        book->device_samples++;
    }
    if (sample->steps_left) {
        sample->excess_ns += step_ns - sample->usual_ns;
        if (!--sample->steps_left && sample->ops)
            remember(&books.price_ns, MAX(sample->excess_ns, 0) / sample->ops);
    } else {
        remember(&book->plain_ns, step_ns);
        book->plain_steps++;
    }
    return books.device_ops * (books.price_ns.count ? usual(&books.price_ns) : GUESSED_PRICE_NS);
}

static void settle_last_step(struct shared *shared, uint32_t budget)
{
    struct totals *totals = &shared->tally.totals;
    if (books.shared != shared || books.epoch != shared->tally.settings.epoch) {
        __builtin_memset(&books, 0, sizeof books);
        books.shared = shared;
        books.epoch = shared->tally.settings.epoch;
    }
    struct bin_book *book = &books.bins[books.bin];
    const struct bin *bin = &totals->bins[books.bin];
    uint64_t tokens = bin->traced.tokens + bin->plain.tokens;
    double step_ns = (double)(int64_t)(bin_busy_ns(bin) - book->busy_ns);
    if (!(step_ns > 0)) /* this is a further graph of the same step */
        return;
    double clock_ns = (double)(int64_t)(totals->hits[SITE_OP] - books.ops) * shared->hit_ns;
    double spent = clock_ns + (double)(int64_t)(totals->tracing_ns - books.tracing_ns);
    double unseen = price_device_ops(book, step_ns, tokens - book->tokens) - spent;
    if (unseen > 0)
        ADD(totals->tracing_ns, (uint64_t)(int64_t)unseen);
    spent =
        books.device_ops ? spent + MAX(unseen, 0) : MIN(spent, MAX_CLOCK_READS_PER_OP * clock_ns);

    double earned = step_ns * SHARE_TO_SPEND * budget / WHOLE_BUDGET;
    double left = earned - (double)(int64_t)(totals->counting_ns - books.counting_ns);
    book->debt_ns = MAX(book->debt_ns + spent - MAX(left, LEAST_FOR_OPS * earned), 0);
    if (budget == WHOLE_BUDGET || shared->tally.settings.timeline) /* that was asked for */
        book->debt_ns = MIN(book->debt_ns, 2 * SAVINGS_NS);
    book->busy_ns = bin_busy_ns(bin);
    book->tokens = tokens;
    books.counting_ns = totals->counting_ns;
    books.tracing_ns = totals->tracing_ns;
    books.ops = totals->hits[SITE_OP];
    books.device_ops = 0;
}

static bool can_pay(uint32_t bin)
{
    const struct bin_book *book = &books.bins[bin];
    if (!book->device_samples || PHASE_OF_BIN(bin) == PHASE_PREFILL)
        return book->debt_ns < SAVINGS_NS;
    return book->plain_steps >= COMPARED &&
           (book->debt_ns < SAVINGS_NS || book->device_samples < COMPARED);
}

void budget_add_device_ops(uint32_t ops, uint32_t later_steps)
{
    books.device_ops += ops;
    books.later_steps = later_steps;
}

void budget_plan_step(struct shared *shared, uint32_t bin)
{
    struct settings *settings = &shared->tally.settings;
    uint32_t budget = WHOLE_BUDGET, timeline = 0;
    for (int monitor_slot = 0; monitor_slot < MONITOR_SLOTS; monitor_slot++) {
        if (!monitor_slot_is_taken(shared, monitor_slot))
            continue;
        budget = MIN(shared->monitor_slots[monitor_slot].budget, budget);
        timeline |= shared->monitor_slots[monitor_slot].timeline;
    }
    settle_last_step(shared, budget);
    books.bin = bin;
    bool is_traced = budget == WHOLE_BUDGET || timeline || can_pay(bin);
    settings->trace_below = is_traced && shared->times_ops ? UINT64_MAX : 0;
    /* A device's samples are few, and its details are the least of their cost. */
    settings->detail_mask =
        budget == WHOLE_BUDGET || books.bins[bin].device_samples ? 0 : DETAIL_ONE_IN - 1;
    settings->timeline = timeline;
}
