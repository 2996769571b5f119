#include "findings/evidence.h"

#include <sched.h>
#include <string.h>

#include "model/rates.h"
#include "util/clock.h"

#define PERIOD_NS (0.9 * NS_PER_S) /* short of a second, as intervals vary a little */
#define LOADING_BYTES_PER_S 16e6
#define WORKING_CORES 0.3
#define FREE_WAITING_PCT 5
#define QUEUE_FADING 0.98 /* for each period */
#define FADING 0.8
#define LITTLE_WORK_NS (0.25 * NS_PER_S)
enum { LARGE_BATCH = 16, SHALLOW_DEPTH = 512 };

static double demand_ns(const struct thread *thread)
{
    return or_zero(thread->run_ns) + or_zero(thread->wait_ns);
}

static struct thread_load load_of(const struct snapshot *delta)
{
    struct thread_load load = { 0 };
    double most = 0, most_run = 0;
    FOR_EACH (thread, delta->threads) {
        most = fmax(most, demand_ns(thread));
        most_run = fmax(most_run, or_zero(thread->run_ns));
        load.run_ns += or_zero(thread->run_ns);
    }
    uint64_t little = delta->machine.little_cores == UNKNOWN ? 0 : delta->machine.little_cores;
    cpu_set_t taken;
    CPU_ZERO(&taken);
    FOR_EACH (thread, delta->threads) {
        /* One that hardly runs computes only if it is starved, and so never sleeps. */
        if (or_zero(thread->run_ns) <= most_run / 8 && demand_ns(thread) <= 0.9 * most)
            continue;
        load.wait_ns += or_zero(thread->wait_ns);
        load.longest_wait_ns = fmax(load.longest_wait_ns, or_zero(thread->wait_ns));
        if (demand_ns(thread) <= most / 2)
            continue;
        load.busy++;
        load.is_on_little_core |= thread->core < 64 && little >> thread->core & 1;
        if (thread->core >= CPU_SETSIZE)
            continue;
        if (CPU_ISSET(thread->core, &taken)) {
            load.shares_a_core = true;
            load.shared_core = thread->core;
        }
        CPU_SET(thread->core, &taken);
    }
    return load;
}

static double starved_ns(const struct evidence *evidence)
{
    return fmax(evidence->load.wait_ns, figure(evidence->delta->machine.throttled_ns));
}

static void remember(double *past, double value)
{
    if (value > 0)
        *past = value;
}

static void remember_least(double *past, double value)
{
    if (value < *past || !(*past > 0))
        remember(past, value);
}

static void remember_interval(struct evidence *evidence, const struct snapshot *interval)
{
    evidence->age_ns += or_zero(interval->run.elapsed_ns);
    evidence->requests += or_zero(interval->tokens.requests);
    evidence->most_waiting = fmax(evidence->most_waiting, figure(interval->tokens.waiting));
    if (!evidence->resident_bytes)
        evidence->resident_bytes = or_zero(interval->machine.resident_bytes);
    FOR_EACH (request, interval->requests)
        if (request->ended == 1)
            evidence->answer_ns = or_zero(request->decode_ns);
    FOR_EACH (group, interval->step_groups) {
        if (!group->steps)
            continue;
        if (group->phase == PHASE_PREFILL && group->size >= LARGE_BATCH)
            remember_least(&evidence->batched_token_ns,
                           ratio(figure(group->ns), figure(group->tokens)));
        if (group->phase == PHASE_DECODE && group->size < COMPARED_SIZES &&
            group->depth < SHALLOW_DEPTH && !group->is_warm_up)
            remember_least(&evidence->shallow_step_ns[group->size],
                           histogram_quantile_ns(&group->latency, 0.5));
    }
}

void evidence_add(struct evidence *evidence, const struct snapshot *interval)
{
    const struct snapshot *delta = interval;
    if (evidence->elapsed_ns > 0 || or_zero(interval->run.elapsed_ns) < PERIOD_NS) {
        snapshot_copy(&evidence->period, interval);
        snapshot_sort(&evidence->period);
        snapshot_accumulate(&evidence->period, &evidence->sums, SIZE_MAX);
        delta = &evidence->period;
    }
    evidence->delta = delta;
    evidence->elapsed_ns += or_zero(interval->run.elapsed_ns);
    evidence->load = load_of(delta);
    evidence->limit = limit_of(delta, PHASE_DECODE);
    remember_interval(evidence, interval);
    /* Of a step that has not ended, only the CPU's part may have been counted. */
    bool has_ops = rate_steps(delta) && rate_op_ns(delta, PHASES) > 0;
    if (has_ops || !evidence->has_had_ops)
        evidence->gpu_share = rate_gpu_share(delta, PHASES);
    evidence->has_had_ops |= has_ops;
    if (figure(snapshot_steps(delta, PHASE_DECODE)->traced) > 0) {
        evidence->attention_pct =
            100 * ratio(rate_attention_ns(delta, PHASE_DECODE), rate_op_ns(delta, PHASE_DECODE));
        evidence->attention_depth = evidence_depth(evidence);
    }
    if (evidence_is_full(evidence)) {
        evidence->last_cores_used = evidence->load.run_ns / evidence->elapsed_ns;
        evidence->last_cores_awaited = evidence->load.wait_ns / evidence->elapsed_ns;
        evidence->last_disk_bytes = or_zero(delta->machine.disk_bytes);
        growth_add_period(&evidence->growth, delta, evidence->age_ns);
    }
}

bool evidence_is_full(const struct evidence *evidence)
{
    return evidence->elapsed_ns >= PERIOD_NS;
}

void evidence_close_period(struct evidence *evidence)
{
    const struct snapshot *delta = evidence->delta;
    const struct tokens *tokens = &delta->tokens;
    double decode_ns = or_zero(snapshot_steps(delta, PHASE_DECODE)->ns),
           busy_ns = fmax(rate_busy_ns(delta), 0);
    remember(&evidence->step_ns, ratio(busy_ns, (double)rate_steps(delta)));
    remember(&evidence->decode_step_ns, evidence_step_ns(evidence));
    remember(&evidence->prefill_token_ns, NS_PER_S / rate_prefill_per_s(delta));
    evidence->most_waiting *= QUEUE_FADING;
    evidence->recent_run_ns = FADING * (evidence->recent_run_ns + evidence->load.run_ns);
    evidence->recent_starved_ns = FADING * (evidence->recent_starved_ns + starved_ns(evidence));
    /* A warm-up's few steps tell nothing of the engine's speed. */
    if (decode_ns > evidence->elapsed_ns / 4 && evidence_waiting_pct(evidence) < FREE_WAITING_PCT) {
        evidence->free_step_ns = evidence->decode_step_ns;
        evidence->free_step_tokens = evidence_step_tokens(evidence);
    }
    /* The best clock is that of a period full of work: an idle core's boost does not count. */
    bool is_comparable = evidence_has_steps(evidence)
                             ? figure(tokens->decode_ns) > evidence->elapsed_ns / 2
                             : evidence_of_work(evidence);
    if (is_comparable && evidence_clock_pct(evidence) >= evidence->best_clock_pct) {
        evidence->best_clock_pct = evidence_clock_pct(evidence);
        evidence->decode_per_s_at_best_clock = rate_decode_per_s(delta);
    }
    evidence->resident_bytes = or_zero(delta->machine.resident_bytes);
    evidence->judged.count = 0;
    FOR_EACH (request, delta->requests)
        if (request->reprocessed != UNKNOWN)
            *LIST_ADD(evidence->judged) = request->id;
    evidence->elapsed_ns = 0;
    snapshot_free(&evidence->sums);
    evidence->sums = (struct snapshot){ 0 };
}

void evidence_free(struct evidence *evidence)
{
    LIST_FREE(evidence->judged);
    snapshot_free(&evidence->period);
    snapshot_free(&evidence->sums);
}

bool evidence_has_steps(const struct evidence *evidence)
{
    return evidence->delta->tokens.open_step_ns != UNKNOWN;
}

double evidence_resident_growth(const struct evidence *evidence)
{
    double now = or_zero(evidence->delta->machine.resident_bytes);
    return now > 0 ? now - evidence->resident_bytes : 0;
}

bool evidence_of_work(const struct evidence *evidence)
{
    const struct snapshot *delta = evidence->delta;
    if (delta->run.state == RUN_STOPPED)
        return false;
    if (evidence_has_steps(evidence))
        return rate_steps(delta) || delta->tokens.open_step_ns;
    if (evidence_resident_growth(evidence) > LOADING_BYTES_PER_S * evidence->elapsed_ns / NS_PER_S)
        return false;
    /* An engine that waits for its quota or for its weights may use very little CPU. */
    double enough = fmin(WORKING_CORES, figure(delta->machine.quota_permille) / 1000 / 4);
    return evidence->load.run_ns + evidence->load.wait_ns > enough * evidence->elapsed_ns ||
           figure(delta->machine.major_faults) > 0;
}

double evidence_threads(const struct evidence *evidence)
{
    double known = or_zero(evidence->delta->run.compute_threads);
    return known > 0 ? known : evidence->load.busy;
}

double evidence_waiting_pct(const struct evidence *evidence)
{
    return 100 * ratio(evidence->load.wait_ns, evidence->load.wait_ns + evidence->load.run_ns);
}

double evidence_unhindered_ns(const struct evidence *evidence, double ns)
{
    double run_ns = evidence->load.run_ns;
    return ns * fmin(ratio(run_ns, run_ns + starved_ns(evidence)), 1);
}

/* Threads that hardly work wait mostly to be woken, which is no lack of CPU. */
double evidence_starved_share(const struct evidence *evidence)
{
    double ns = evidence->recent_starved_ns + starved_ns(evidence);
    return ns / (ns + evidence->recent_run_ns + evidence->load.run_ns + LITTLE_WORK_NS);
}

double evidence_clock_pct(const struct evidence *evidence)
{
    const struct machine *machine = &evidence->delta->machine;
    return 100 * ratio(figure(machine->clock_khz), figure(machine->clock_top_khz));
}

double evidence_step_ns(const struct evidence *evidence)
{
    const struct steps *steps = snapshot_steps(evidence->delta, PHASE_DECODE);
    return ratio(figure(steps->ns), figure(steps->steps));
}

double evidence_depth(const struct evidence *evidence)
{
    const struct tokens *tokens = &evidence->delta->tokens;
    return ratio(figure(tokens->depth), figure(tokens->decode) - or_zero(tokens->accepted));
}

double evidence_step_tokens(const struct evidence *evidence)
{
    const struct tokens *tokens = &evidence->delta->tokens;
    return round(ratio(figure(tokens->decode) - or_zero(tokens->accepted),
                       figure(snapshot_steps(evidence->delta, PHASE_DECODE)->steps) +
                           or_zero(tokens->mixed_steps)));
}

/* Once a large batch has shown what a token adds, that counts. Until then, the step is taken to
 * stay as far from its limit as it is. */
double evidence_resized_step_ns(const struct evidence *evidence, enum phase phase, double ns,
                                double tokens, double other_tokens)
{
    if (evidence->batched_token_ns > 0)
        return ns + (other_tokens - tokens) * fmin(evidence->batched_token_ns, ratio(ns, tokens));
    const struct step_cost step = limit_of(evidence->delta, phase).step;
    if (isnan(step.reading_ns + step.arithmetic_ns))
        return NAN;
    return ns * ratio(step_least_ns(&step, ratio(other_tokens, tokens)), step_least_ns(&step, 1));
}

double evidence_arithmetic_pct(const struct evidence *evidence, enum phase phase)
{
    const struct limit limit = limit_of(evidence->delta, phase);
    double ns = limit.step.count * limit.step.arithmetic_ns +
                fmax(limit.mixed.count * limit.mixed.arithmetic_ns, 0);
    return limit.kind == LIMIT_KNOWN ? 100 * ratio(ns, limit.taken_ns) : NAN;
}
