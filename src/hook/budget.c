#include "hook/budget.h"

#include <sys/param.h>

#include "hook/reading.h"
#include "model/credit.h"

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

/* Of the budget, for what the hook cannot time: the monitor, the caches, and passing on ops. */
#define UNSEEN_SHARE 0.1

/* The latest few of a figure. */
struct recent {
    double at[COMPARED];
    uint32_t count;
};

struct bin_budget {
    uint64_t busy_ns, tokens;
    double credit_ns;
    struct recent plain_ns; /* of steps with `step_tokens` */
    uint64_t step_tokens;
    uint32_t device_samples, plain_steps; /* the second: since the latest sample */
    struct {
        uint32_t steps_left, ops; /* no ops: it cannot be compared */
        double plain_step_ns, excess_ns;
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
    struct bin_budget bins[BINS];
} spending;

static void remember(struct recent *recent, double value)
{
    recent->at[recent->count++ % COMPARED] = value;
}

/* The median, or the least until there are enough for one. */
static double median_of(const struct recent *recent)
{
    const double *at = recent->at;
    if (recent->count < COMPARED)
        return recent->count < 2 ? at[0] : MIN(at[0], at[1]);
    return MAX(MIN(at[0], at[1]), MIN(MAX(at[0], at[1]), at[2]));
}

/* What the step before has cost, if it timed a device's ops. */
static double price_device_ops(struct bin_budget *own, double step_ns, uint64_t tokens)
{
    __typeof__(own->sample) *sample = &own->sample;
    if (tokens != own->step_tokens)
        own->plain_ns.count = sample->ops = 0;
    own->step_tokens = tokens;
    if (spending.device_ops) {
        /* A prompt's steps are so long that their noise would be all the price. */
        bool can_compare =
            own->plain_ns.count >= COMPARED && PHASE_OF_BIN(spending.bin) != PHASE_PREFILL;
        *sample = (__typeof__(*sample)){ .steps_left = 1 + spending.later_steps,
                                         .ops = can_compare ? spending.device_ops : 0,
                                         .plain_step_ns = median_of(&own->plain_ns) };
        own->plain_ns.count = own->plain_steps = 0;
        own->device_samples++;
    }
    if (sample->steps_left) {
        sample->excess_ns += step_ns - sample->plain_step_ns;
        if (!--sample->steps_left && sample->ops)
            remember(&spending.price_ns, MAX(sample->excess_ns, 0) / sample->ops);
    } else {
        remember(&own->plain_ns, step_ns);
        own->plain_steps++;
    }
    return spending.device_ops *
           (spending.price_ns.count ? median_of(&spending.price_ns) : GUESSED_PRICE_NS);
}

static void settle_last_step(struct shared *shared, uint32_t budget)
{
    struct totals *totals = &shared->tally.totals;
    if (spending.shared != shared || spending.epoch != shared->tally.settings.epoch) {
        __builtin_memset(&spending, 0, sizeof spending);
        for (int i = 0; i < BINS; i++)
            spending.bins[i].credit_ns = SAVINGS_NS;
        spending.shared = shared;
        spending.epoch = shared->tally.settings.epoch;
    }
    struct bin_budget *own = &spending.bins[spending.bin];
    const struct bin *bin = &totals->bins[spending.bin];
    uint64_t tokens = bin->traced.tokens + bin->plain.tokens;
    double step_ns = (double)(int64_t)(bin_busy_ns(bin) - own->busy_ns);
    if (!(step_ns > 0)) /* this is a further graph of the same step */
        return;
    double clock_ns = (double)(int64_t)(totals->hits[SITE_OP] - spending.ops) * shared->hit_ns;
    double spent = clock_ns + (double)(int64_t)(totals->tracing_ns - spending.tracing_ns);
    double unseen = price_device_ops(own, step_ns, tokens - own->tokens) - spent;
    if (unseen > 0)
        ADD(totals->tracing_ns, (uint64_t)(int64_t)unseen);
    spent = spending.device_ops ? spent + MAX(unseen, 0)
                                : MIN(spent, MAX_CLOCK_READS_PER_OP * clock_ns);

    double budget_ns = step_ns * budget / WHOLE_BUDGET;
    double counting_ns = (double)(int64_t)(totals->counting_ns - spending.counting_ns);
    own->credit_ns = credit_after(
        own->credit_ns,
        (struct credit_change){ budget_ns, counting_ns + UNSEEN_SHARE * budget_ns, spent },
        SAVINGS_NS);
    if (budget == WHOLE_BUDGET || shared->tally.settings.timeline) /* that was asked for */
        own->credit_ns = MAX(own->credit_ns, -SAVINGS_NS);
    own->busy_ns = bin_busy_ns(bin);
    own->tokens = tokens;
    spending.counting_ns = totals->counting_ns;
    spending.tracing_ns = totals->tracing_ns;
    spending.ops = totals->hits[SITE_OP];
    spending.device_ops = 0;
}

static bool can_pay(uint32_t bin)
{
    const struct bin_budget *own = &spending.bins[bin];
    if (!own->device_samples || PHASE_OF_BIN(bin) == PHASE_PREFILL)
        return own->credit_ns > 0;
    return own->plain_steps >= COMPARED && (own->credit_ns > 0 || own->device_samples < COMPARED);
}

void budget_add_device_ops(uint32_t ops, uint32_t later_steps)
{
    spending.device_ops += ops;
    spending.later_steps = later_steps;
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
    spending.bin = bin;
    bool is_traced = budget == WHOLE_BUDGET || timeline || can_pay(bin);
    settings->trace_below = is_traced && shared->times_ops ? UINT64_MAX : 0;
    /* A device's samples are few, and its details are the least of their cost. */
    settings->detail_mask =
        budget == WHOLE_BUDGET || spending.bins[bin].device_samples ? 0 : DETAIL_ONE_IN - 1;
    settings->timeline = timeline;
}
