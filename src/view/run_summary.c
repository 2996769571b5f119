#include "view/run_summary.h"

#include <string.h>

#include "model/rates.h"
#include "util/text.h"

static struct op_timing *op_named(struct phase_summary *summary, const char *name)
{
    FOR_EACH (op, summary->ops)
        if (strcmp(op->name, name) == 0)
            return op;
    if (summary->ops.count == MOST_COMPARED_OPS)
        return NULL;
    struct op_timing *op = LIST_ADD(summary->ops);
    TEXT_SET(op->name, name);
    return op;
}

/* A step can outlast an interval. Its ops are counted as they end, and its tokens only with it. */
static bool count_ops(struct run_summary *summary, const struct snapshot *interval)
{
    FOR_EACH (op, interval->ops) {
        if (!(figure(op->ns) > 0))
            continue;
        char name[sizeof((struct op_timing *)0)->name];
        bool says_where =
            !op_is_off_cpu(op) || op_is_backend(op) || strcmp(op->device, NO_DEVICE) == 0;
        TEXT_FORMAT(name, says_where ? "%s" : "%s on %s", op->name, op->device);
        struct op_timing *timing = op_named(&summary->phases[op->phase], name);
        if (!timing)
            return false;
        timing->pending_ns += figure(op->ns);
    }
    return true;
}

static double pending_ns(const struct phase_summary *summary)
{
    double ns = 0;
    FOR_EACH (op, summary->ops)
        ns += op->pending_ns;
    return ns;
}

/* What the ops' times of a phase must be multiplied by to stand for `ns` of its steps. */
static double weight_of(const struct run_summary *run, const struct snapshot *interval,
                        enum phase phase, double ns)
{
    const struct steps *steps = snapshot_steps(interval, phase);
    if (!(ns > 0))
        return 0;
    if (!(pending_ns(&run->phases[phase]) > 0))
        return NAN;
    return ratio(ns, figure(steps->ns)) *
           ratio(figure(steps->steps), figure(steps->steps) - or_zero(steps->unsampled));
}

static bool add_op(struct phase_summary *summary, const char *name, double ns, double *op_ns)
{
    const struct op_timing *op = op_named(summary, name);
    if (op)
        op_ns[op - summary->ops.at] += ns;
    return op;
}

/* As in tokens/s, a decode token that shares a step with a prompt takes the whole of that step, and
 * a draft model's time is decode time. */
static bool add_ops(struct run_summary *run, const struct snapshot *interval, enum phase phase,
                    double tokens, double ns, double between_ns)
{
    struct phase_summary *summary = &run->phases[phase];
    double weights[PHASES] = { 0 }, op_ns[MOST_COMPARED_OPS] = { 0 }, outside_ns = ns;
    double mixed_ns = phase == PHASE_DECODE ? or_zero(interval->tokens.mixed_ns) : 0;
    double draft_ns = figure(snapshot_steps(interval, PHASE_DRAFT)->ns);
    draft_ns = phase == PHASE_DECODE && draft_ns > 0 ? CLAMP(ns - mixed_ns, 0, draft_ns) : 0;
    weights[PHASE_PREFILL] = weight_of(run, interval, PHASE_PREFILL, mixed_ns);
    weights[phase] = weight_of(run, interval, phase, ns - mixed_ns - draft_ns);
    summary->estimated |= steps_are_estimated(snapshot_steps(interval, phase), false);
    if (isnan(weights[phase] + weights[PHASE_PREFILL]))
        return true;

    bool fits = !draft_ns || add_op(summary, "(draft model)", draft_ns, op_ns);
    FOR_EACH (op, summary->ops)
        op_ns[op - summary->ops.at] += weights[phase] * op->pending_ns;
    FOR_EACH (shared, run->phases[PHASE_PREFILL].ops)
        fits &= !(mixed_ns > 0 && shared->pending_ns > 0) ||
                add_op(summary, shared->name, weights[PHASE_PREFILL] * shared->pending_ns, op_ns);
    for (size_t i = 0; i < summary->ops.count; i++)
        outside_ns -= op_ns[i];
    fits &= add_op(summary, "(outside ops)", outside_ns, op_ns) &&
            (!between_ns || add_op(summary, "(between steps)", between_ns, op_ns));
    FOR_EACH (op, summary->ops) {
        op->ns += op_ns[op - summary->ops.at];
        op->squares += pow(op_ns[op - summary->ops.at], 2) / tokens;
    }
    timing_add(&summary->timed, ns + between_ns, tokens);
    return fits;
}

static bool add_group(struct work *work, const struct step_group *steps, double ns, double tokens)
{
    struct work_group *group = NULL;
    if (!(ns > 0 && tokens > 0))
        return true;
    FOR_EACH (known, work->groups)
        if (known->size == steps->size && known->depth == steps->depth &&
            known->is_warm_up == (steps->is_warm_up == 1))
            group = known;
    if (!group && work->groups.count == MOST_COMPARED_OPS)
        return false;
    if (!group)
        *(group = LIST_ADD(work->groups)) =
            (struct work_group){ steps->size, steps->depth, .is_warm_up = steps->is_warm_up == 1 };
    timing_add(&group->timing, ns, tokens);
    group->steps += figure(steps->steps);
    for (unsigned i = 0; i < BUCKETS; i++)
        group->latency.counts[i] += steps->latency.counts[i];
    return true;
}

/* Clients wait for the time between steps too, so each step gets its part of that. */
static bool add_work(struct work *work, const struct snapshot *interval, enum phase phase,
                     double tokens, double ns, double between_ns)
{
    const struct steps *steps = snapshot_steps(interval, phase);
    double count = or_zero(steps->steps),
           mixed = phase == PHASE_DECODE ? or_zero(interval->tokens.mixed_steps) : 0;
    double gap_ns = between_ns / fmax(count + mixed, 1);
    bool fits = true;
    work->intervals++;
    FOR_EACH (group, interval->step_groups)
        fits &= group->phase != phase ||
                add_group(work, group, figure(group->ns) + gap_ns * figure(group->steps),
                          figure(group->tokens));
    if (interval->step_groups.count && phase != PHASE_GRAPH)
        return fits;
    /* Work with no groups is one. A step with a prompt in it is no decode step. */
    const struct step_group all = { phase, UNKNOWN, UNKNOWN, .steps = steps->steps,
                                    .latency = steps->latency };
    if (mixed > 0 && interval->tokens.mixed_ns != UNKNOWN)
        return add_group(work, &all, ns - figure(interval->tokens.mixed_ns) + gap_ns * count,
                         tokens * count / (count + mixed));
    return add_group(work, &all, ns + between_ns, tokens);
}

/* The most, since the interval of the last step may end while the engine frees its model. */
static void keep_most_memory(struct run_summary *summary, const struct snapshot *interval)
{
    for (enum memory_part part = 0; part < MEMORY_PARTS; part++) {
        uint64_t bytes = 0, *most = &summary->memory_bytes[part];
        FOR_EACH (row, interval->allocations)
            bytes = sum_of(bytes, row->part == part ? row->bytes : 0);
        if (or_zero(bytes) >= or_zero(*most))
            *most = bytes ? bytes : UNKNOWN;
    }
}

static void describe(struct run_summary *summary, const struct snapshot *interval)
{
    /* The last interval is read when the process has gone, and knows less. */
    if (interval->run.state == RUN_EXITED && run_summary_has_steps(summary))
        return;
    summary->run = interval->run;
    summary->uses_gpu |= rate_gpu_share(interval, PHASES) > 0;
    summary->setup = interval->setup;
    summary->machine = interval->machine;
    summary->gpus[0] = '\0';
    FOR_EACH (gpu, interval->gpus)
        TEXT_FORMAT(summary->gpus, "%s%s%s", summary->gpus, summary->gpus[0] ? ", " : "",
                    gpu->name);
    keep_most_memory(summary, interval);
}

/* Each member is a counter. */
static void add_waits(struct waits *sums, const struct waits *waits)
{
    for (size_t at = 0; at < sizeof *waits; at += sizeof(uint64_t)) {
        uint64_t value = *(const uint64_t *)((const char *)waits + at);
        *(uint64_t *)((char *)sums + at) += value == UNKNOWN ? 0 : value;
    }
}

bool run_summary_add(struct run_summary *summary, const struct snapshot *interval)
{
    const struct steps *graphs = snapshot_steps(interval, PHASE_GRAPH);
    const uint64_t work[PHASES][2] = {
        [PHASE_DECODE] = { interval->tokens.decode, interval->tokens.decode_ns },
        [PHASE_PREFILL] = { interval->tokens.prefill, interval->tokens.prefill_ns },
        [PHASE_GRAPH] = { graphs->steps, graphs->ns },
    };
    summary->elapsed_ns += figure(interval->run.elapsed_ns);
    add_waits(&summary->waits, &interval->waits);
    slowest_take(&summary->slowest, interval);
    if (!count_ops(summary, interval))
        return false;
    if (summary->has_drafts != 1)
        summary->has_drafts =
            interval->tokens.drafted == UNKNOWN ? UNKNOWN : interval->tokens.drafted > 0;
    for (enum phase phase = 0; phase < PHASES; phase++) {
        double tokens = figure(work[phase][0]), ns = figure(work[phase][1]);
        double between_ns = phase == PHASE_DECODE ? or_zero(interval->tokens.between_ns) : 0;
        if (!(tokens > 0 && ns > 0))
            continue;
        describe(summary, interval);
        summary->phases[phase].tokens += tokens;
        summary->phases[phase].ns += ns;
        summary->phases[phase].between_ns += between_ns;
        if (!add_work(&summary->phases[phase].work, interval, phase, tokens, ns, between_ns) ||
            !add_ops(summary, interval, phase, tokens, ns, between_ns))
            return false;
    }
    for (enum phase phase = 0; phase < PHASES; phase++)
        if (snapshot_steps(interval, phase)->steps || interval->run.state == RUN_EXITED)
            FOR_EACH (op, summary->phases[phase].ops)
                op->pending_ns = 0;
    return true;
}

bool run_summary_has_steps(const struct run_summary *summary)
{
    for (enum phase phase = 0; phase < PHASES; phase++)
        if (summary->phases[phase].tokens > 0)
            return true;
    return false;
}

void run_summary_free(struct run_summary *summary)
{
    for (enum phase phase = 0; phase < PHASES; phase++) {
        LIST_FREE(summary->phases[phase].ops);
        LIST_FREE(summary->phases[phase].work.groups);
    }
}
