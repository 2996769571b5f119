#include "measure/probes/probe_schedule.h"

#include "measure/estimate/extrapolate.h"
#include "measure/instrument.h"
#include "model/credit.h"
#include "util/clock.h"

/* Credit keeps for this long, and windows are about this far apart. */
#define PERIOD_NS (1.0 * NS_PER_S)
/* Waking up is most of what a decision costs. */
#define REVIEW_NS (500 * NS_PER_MS)
#define IDLE_NS (200 * NS_PER_MS)
#define IDLE_REVIEWS 16

/* How far a window runs on: for a pending bin, and for a step that does not end. */
enum { MOST_PENDING_STEPS = 24, FIRST_STEPS = 4, MOST_HITS_OVER = 100000 };

enum { DECODE_BINS = 0x55 };
_Static_assert(MODELS == 4, "a bit for each model");

static double one_period_ns(const struct schedule *schedule)
{
    return PERIOD_NS * schedule->fraction * CREDIT_AIM;
}

void schedule_start(struct schedule *schedule, double overhead_pct, uint64_t seed)
{
    *schedule = (struct schedule){ .fraction = overhead_pct / 100, .random = seed };
    schedule->credit_ns = one_period_ns(schedule) / 2;
}

/* A slowdown is a share of the time in steps, so an idle engine earns nothing. */
static void earn(struct schedule *schedule, const struct totals *totals,
                 const struct situation *now)
{
    const struct situation *last = schedule->last.now_ns ? &schedule->last : now;
    double busy_ns = (double)(totals_busy_ns(totals) - totals_busy_ns(&schedule->seen));
    /* Steps show only when they end, so the duty is not known until one has. */
    double duty = MIN(busy_ns / (double)(now->now_ns - last->now_ns + 1), 1);
    const struct credit_change change = {
        .budget_ns = busy_ns * schedule->fraction,
        .fixed_ns =
            now->counting_ns - last->counting_ns + (now->monitor_ns - last->monitor_ns) * duty,
        .timing_ns = now->traces_all ? 0 : now->windows_ns - last->windows_ns,
    };
    schedule->credit_ns = credit_after(schedule->credit_ns, change, one_period_ns(schedule));
    double windows_ns = now->windows_ns;
    schedule->last = busy_ns > 0 ? *now : *last;
    schedule->last.windows_ns = windows_ns;
}

/* The bins that have had such steps since then. Prompts are left out: none can be waited for. */
static uint32_t bins_since(const struct totals *now, const struct totals *then, bool traced)
{
    uint32_t bins = 0;
    for (unsigned i = 0; i < BINS; i++) {
        const struct bin *is = &now->bins[i], *was = &then->bins[i];
        bool has =
            traced ? is->traced.count != was->traced.count : is->plain.count != was->plain.count;
        bins |= (uint32_t)(has && PHASE_OF_BIN(i) != PHASE_PREFILL) << i;
    }
    return bins;
}

/* A draft and its model take turns, and a window is to see both. The first one also outlasts the
 * warm-up and a short prompt, or the first request would have no figures until the next. */
static uint32_t bins_pending(const struct schedule *schedule, const struct totals *totals)
{
    if (totals->traces_ended < FIRST_STEPS)
        return DECODE_BINS;
    if (totals->traces_ended - schedule->at_opening.traces_ended >= MOST_PENDING_STEPS)
        return 0;
    return schedule->wanted_bins & DECODE_BINS & ~bins_since(totals, &schedule->at_opening, true);
}

static bool may_open(const struct schedule *schedule, const struct totals *totals,
                     const struct situation *situation)
{
    if (situation->awaits_sample)
        return false;
    uint64_t now_ns = situation->now_ns;
    uint32_t fewest = STEADY_SAMPLES;
    for (unsigned i = 0; i < BINS; i++)
        if (schedule->running_bins >> i & 1)
            fewest = MIN(fewest, schedule->windows[i]);
    /* Probes in an idle engine cost nothing, and they catch the prompt that wakes it. */
    bool idle =
        totals->last_end_ns >= totals->last_begin_ns && now_ns - totals->last_end_ns > IDLE_NS;
    if (idle || fewest < STEADY_SAMPLES)
        return !fewest || schedule->credit_ns > -2 * one_period_ns(schedule);
    return schedule->credit_ns > 0 && now_ns - schedule->opened_ns > PERIOD_NS / 2;
}

static void open_window(struct schedule *schedule, const struct totals *totals, uint64_t now_ns)
{
    schedule->is_open = true;
    schedule->openings++;
    schedule->at_opening = *totals;
    schedule->wanted_bins = schedule->running_bins;
    schedule->opened_ns = now_ns;
}

static void close_window(struct schedule *schedule, const struct totals *totals)
{
    uint32_t tried = schedule->wanted_bins | bins_since(totals, &schedule->at_opening, true);
    for (unsigned i = 0; i < BINS; i++)
        schedule->windows[i] += tried >> i & 1;
    schedule->is_open = false;
}

static void review_window(struct schedule *schedule, const struct totals *totals,
                          const struct situation *situation, struct plan *plan)
{
    const struct totals *opening = &schedule->at_opening;
    /* Half, since the step that crosses the line is traced to its end, and closing costs too. */
    double hits = schedule->credit_ns / 2 / situation->hit_ns;
    uint64_t steps = totals->traces_ended - opening->traces_ended;
    bool was_offered = totals->traced_ops < schedule->trace_below || schedule->pending_bins;
    /* An allowance that has been used up is not renewed: the steps since then were wasted. */
    if (!steps || totals->traced_ops < schedule->trace_below)
        schedule->trace_below = totals->traced_ops + (uint64_t)MAX(hits, !steps);
    plan->pending_bins = schedule->pending_bins = bins_pending(schedule, totals);
    plan->trace_below = situation->traces_all ? UINT64_MAX : schedule->trace_below;
    bool under_way = totals->traces_begun - opening->traces_begun > steps;
    bool is_endless = totals->hits[SITE_OP] - opening->hits[SITE_OP] >
                      totals->traced_ops - opening->traced_ops + MOST_HITS_OVER;
    bool goes_on = totals->traced_ops < plan->trace_below || plan->pending_bins || under_way;
    /* A traced step may be beginning just now, and cutting it would spoil the whole sample. So the
     * allowance is taken back first, and the window closes at the next look. */
    if (!goes_on && was_offered && !situation->resting)
        plan->wait_ns = 0;
    if (!situation->traces_all && (situation->resting || is_endless || !(goes_on || was_offered)))
        close_window(schedule, totals);
}

struct plan schedule_decide(struct schedule *schedule, const struct totals *totals,
                            const struct situation *situation)
{
    /* At odd times, so as to keep step with nothing that the engine does. */
    schedule->random = schedule->random * 6364136223846793005 + 1442695040888963407;
    uint64_t review_ns = REVIEW_NS / 2 + (schedule->random >> 32) % REVIEW_NS;
    struct plan plan = { .wait_ns = situation->resting ? NEVER : review_ns };
    uint32_t running = bins_since(totals, &schedule->seen, false);
    if (totals_busy_ns(totals) != totals_busy_ns(&schedule->seen))
        schedule->running_bins = running;
    /* A prompt that is in the middle of a long piece is likely to have another. */
    for (unsigned i = 0; i < BINS; i++)
        if (totals->bins[i].open_ns && situation->now_ns > totals->bins[i].open_ns + IDLE_NS)
            schedule->running_bins |= 1u << i;
    bool is_idle = totals->last_end_ns >= totals->last_begin_ns &&
                   totals->last_begin_ns == schedule->seen.last_begin_ns &&
                   totals->hits[SITE_OP] == schedule->seen.hits[SITE_OP] &&
                   situation->now_ns - totals->last_end_ns > PERIOD_NS;
    if (totals->last_begin_ns != schedule->seen.last_begin_ns)
        schedule->needs_scheduler = totals->unread_graphs != schedule->seen.unread_graphs;
    earn(schedule, totals, situation);
    schedule->seen = *totals;

    plan.is_urgent = !schedule->is_open && situation->has_ops && !situation->resting &&
                     (situation->traces_all || may_open(schedule, totals, situation));
    if (plan.is_urgent && !situation->closing)
        open_window(schedule, totals, situation->now_ns);
    if (schedule->is_open)
        review_window(schedule, totals, situation, &plan);
    if (!schedule->is_open)
        plan.trace_below = plan.pending_bins = 0;
    /* The probes themselves tell when an idle engine has woken and used its window up. */
    if (!situation->resting && is_idle && schedule->is_open &&
        situation->now_ns - schedule->opened_ns > PERIOD_NS)
        plan.wait_ns = IDLE_REVIEWS * review_ns;
    /* The first samples are wanted soon, and before the first report if that can be. */
    if (!situation->resting && situation->has_ops && !schedule->is_open &&
        schedule->openings < STEADY_SAMPLES)
        plan.wait_ns = REVIEW_NS / 4;

    /* Graphs are probed until llama's calls and ubatches have shown that they tell everything. */
    bool has_stepped = totals->last_end_ns && totals->hits[SITE_CALL_END];
    plan.is_in[GROUP_OPS] = schedule->is_open;
    plan.is_in[GROUP_GRAPHS] =
        schedule->is_open || !situation->has_steps || !has_stepped || totals->loose_graphs;
    plan.is_in[GROUP_SCHEDULER] =
        plan.is_in[GROUP_GRAPHS] || !situation->reads_ubatches || schedule->needs_scheduler;
    plan.is_in[GROUP_STEPS] = true;
    return plan;
}
