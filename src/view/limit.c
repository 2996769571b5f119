#include "view/limit.h"

#include "model/limit.h"
#include "model/rates.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/tables.h"

#define NUMBER(value) format_short(value, UNIT_NUMBER).text
#define TIME(ns) format_short((ns) / NS_PER_MS, UNIT_MILLIS).text

struct cell limit_verdict(const struct snapshot *delta)
{
    const struct limit limit = limit_of(delta, PHASE_DECODE);
    struct cell verdict = { "" };
    if (!(limit.reached_pct >= AT_LIMIT_PCT))
        return verdict;
    if (limit.is_arithmetic)
        TEXT_SET(verdict.text, "As fast as the cores' arithmetic allows. Only these would help: a "
                               "smaller model, more cores, a GPU.");
    else if (step_least_ns(&limit.step, 2) > limit.step.reading_ns) /* no room for more tokens */
        TEXT_SET(verdict.text, "As fast as the memory allows, and near the cores' limit too. Only "
                               "a smaller model would help much.");
    else
        TEXT_FORMAT(verdict.text,
                    "As fast as the memory allows. Only these would help: a smaller quantisation, "
                    "%smore clients at once.",
                    figure(delta->tokens.drafted) > 0 ? "" : "a draft model, ");
    return verdict;
}

struct cell limit_explain(const struct snapshot *delta, enum phase phase)
{
    static const char *const reasons[] = {
        [LIMIT_IN_CACHE] = "which the CPU's cache holds, and the cores' peak is not known",
        [LIMIT_UNMEASURED] = "but this machine has not been measured: run ggmltop --check while "
                             "it is idle",
        [LIMIT_UNKNOWN_GPU] = "but a device's bandwidth, or its part of the model, is not known: "
                              "give --bandwidth",
        [LIMIT_NO_PEAK] = "but arithmetic limits prompts, and this device's peak is not known",
        [LIMIT_DISPROVED] = "and is faster than this machine was measured at: run ggmltop --check "
                            "while it is idle",
    };
    const struct limit limit = limit_of(delta, phase);
    const struct step_cost *step = limit_main_step(&limit);
    struct cell text = { "" }, times = { "" };
    if (!isnan(step->reading_ns))
        TEXT_FORMAT(times.text, "~%s to read %s MB", TIME(step->reading_ns),
                    NUMBER(step->bytes / 1e6));
    if (!isnan(step->arithmetic_ns))
        TEXT_FORMAT(times.text, "%s%s~%s to compute", times.text, times.text[0] ? ", and " : "",
                    TIME(step->arithmetic_ns));
    if (limit.kind == LIMIT_KNOWN)
        TEXT_FORMAT(text.text, "A step needs %s.%s The %s allows ~%s tok/s.", times.text,
                    limit.mixed.count > 0 && step != &limit.mixed ? " Some read prompts too." : "",
                    limit.bound, NUMBER(limit.per_s));
    else if (limit.kind != LIMIT_NO_STEPS)
        TEXT_FORMAT(text.text, "Each step reads ~%s MB, %s.", NUMBER(step->bytes / 1e6),
                    reasons[limit.kind]);
    return text;
}

static void add_step_sums(struct limit_sum *sum, const char *name, const struct step_cost *step,
                          const struct machine *machine)
{
    if (!(step->count > 0))
        return;
    struct cell *reading = &sum->lines[sum->count++];
    if (step->is_in_cache)
        TEXT_FORMAT(reading->text, "%s reads ~%s MB, which the CPU's cache holds.", name,
                    NUMBER(step->bytes / 1e6));
    else
        TEXT_FORMAT(reading->text, "%s reads ~%s MB / %s GB/s = %s.", name,
                    NUMBER(step->bytes / 1e6), NUMBER(step->bytes / step->reading_ns),
                    TIME(step->reading_ns));
    struct cell *arithmetic = &sum->lines[sum->count++];
    if (isnan(step->arithmetic_ns))
        TEXT_SET(arithmetic->text, "Its arithmetic is left out, as the peak is not known.");
    else
        TEXT_FORMAT(
            arithmetic->text,
            "It computes ~%s Mop in 8 bits / %s Gop/s + ~%s Mop in floats / %s Gop/s = %s.",
            format_short(step->int8 / 1e6, step->int8 < 1e9 ? UNIT_NUMBER : UNIT_ID).text,
            NUMBER(figure(machine->int8_peak) / 1e9),
            format_short(step->floats / 1e6, step->floats < 1e9 ? UNIT_NUMBER : UNIT_ID).text,
            NUMBER(figure(machine->float_peak) / 1e9), TIME(step->arithmetic_ns));
}

struct limit_sum limit_sum(const struct snapshot *delta, enum phase phase)
{
    const struct limit limit = limit_of(delta, phase);
    struct limit_sum sum = { 0 };
    if (limit.kind != LIMIT_KNOWN) {
        sum.lines[0] = limit_explain(delta, phase);
        sum.count = limit.kind != LIMIT_NO_STEPS;
        return sum;
    }
    add_step_sums(&sum, "The mean step", &limit.step, &delta->machine);
    add_step_sums(&sum, "One with a prompt in it", &limit.mixed, &delta->machine);
    const struct step_cost *steps[] = { &limit.step, &limit.mixed };
    struct cell terms = { "" };
    double ns = 0;
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        if (!(steps[i]->count > 0))
            continue;
        TEXT_FORMAT(terms.text, "%s%s%.0f x %s", terms.text, ns > 0 ? " + " : "", steps[i]->count,
                    TIME(step_least_ns(steps[i], 1)));
        ns += steps[i]->count * step_least_ns(steps[i], 1);
    }
    struct cell *result = &sum.lines[sum.count++];
    TEXT_FORMAT(
        result->text,
        "A step takes at least the longer time, so the %s allows %.0f tokens / (%s) = ~%s tok/s.%s",
        limit.bound, limit.tokens, terms.text, NUMBER(NS_PER_S * ratio(limit.tokens, ns)),
        limit.ns < 0.999 * ns ? " The engine did a little better, and so sets the limit." : "");
    return sum;
}

struct part_row {
    const char *name, *label;
    double mean_us, share_pct;
    bool estimated;
};

/* clang-format off */
static const struct column part_columns[] = {
    COLUMN(part_row, label, "A TOKEN'S TIME", UNIT_TEXT, 20, 0, COLUMN_SHOWN, "what it goes to"),
    COLUMN(part_row, share_pct, "SHARE", UNIT_PERCENT, 6, 0, COLUMN_BAR | COLUMN_SCALED,
           "of the time from one decode token to the next, all clients together"),
    COLUMN(part_row, mean_us, "TIME", UNIT_MICROS, 7, 1, COLUMN_SCALED, "for each decode token"),
    DATA_COLUMN(part_row, name, UNIT_TEXT, "the part of a token's time"),
    ESTIMATED_COLUMN(part_row), { 0 },
};
/* clang-format on */

enum token_part {
    READING,
    KERNELS,
    ATTENTION,
    BARRIERS,
    NO_CORE,
    DEVICE_WAITS,
    GRAPHS,
    DRAFTING,
    PROMPTS,
    OUTSIDE,
    PARTS
};

static const struct {
    const char *name, *label;
    bool is_optional; /* it has no row unless it took time */
} parts[PARTS] = {
    [READING] = { "reading", "reading at the limit", true },
    [KERNELS] = { "kernels", "compute", false },
    [ATTENTION] = { "attention", "attention", false },
    [BARRIERS] = { "barriers", "waiting at barriers", false },
    [NO_CORE] = { "no_core", "waiting for a core", false },
    [DEVICE_WAITS] = { "device_waits", "copies, idle GPU", true },
    [GRAPHS] = { "graphs", "preparing graphs", false },
    [DRAFTING] = { "drafting", "the draft model", true },
    [PROMPTS] = { "prompts", "others' prompts", true },
    [OUTSIDE] = { "outside", "sampling, application", false },
};

/* Moves time out of a whole, as far as that has any. What is unknown stays in the whole. */
static double take(double *whole_ns, double ns)
{
    if (isnan(ns))
        return NAN;
    ns = CLAMP(ns, 0, *whole_ns);
    *whole_ns -= ns;
    return ns;
}

/* Every op waits for its slowest thread, so the longest wait counts. */
static double starved_share(const struct snapshot *delta)
{
    double most_ns = 0, wait_ns = NAN;
    FOR_EACH (thread, delta->threads) {
        most_ns = fmax(most_ns, figure(thread->run_ns) + figure(thread->wait_ns));
        wait_ns = fmax(wait_ns, figure(thread->wait_ns));
    }
    return ratio(wait_ns, most_ns);
}

static double spinning_share(const struct snapshot *delta)
{
    double samples = 0, spinning = 0;
    FOR_EACH (profile, delta->profiles) {
        samples += figure(profile->samples);
        spinning += figure(profile->spinning);
    }
    return delta->run.compute_threads == 1 ? 0 : ratio(spinning, samples);
}

/* Of the decode ops' time: that in which no device had work, and that in devices with no ops. */
static void sum_devices(const struct snapshot *delta, double *waits_ns, double *untimed_ns)
{
    FOR_EACH (op, delta->ops)
        if (op->phase == PHASE_DECODE && op->name[0] == '[')
            *(op_is_backend(op) ? untimed_ns : waits_ns) += figure(op->ns);
}

static void split_time(const struct snapshot *delta, double ns[PARTS])
{
    const struct tokens *tokens = &delta->tokens;
    double left = figure(tokens->decode_ns), op_ns = rate_op_ns(delta, PHASE_DECODE);
    double step_ns = figure(snapshot_steps(delta, PHASE_DECODE)->ns), waits_ns = 0, untimed_ns = 0;
    sum_devices(delta, &waits_ns, &untimed_ns);
    ns[OUTSIDE] = figure(tokens->between_ns);
    ns[READING] = take(&left, limit_of(delta, PHASE_DECODE).reading_ns);
    ns[DRAFTING] = take(&left, figure(snapshot_steps(delta, PHASE_DRAFT)->ns));
    ns[PROMPTS] = take(&left, left + fmax(ns[READING], 0) - step_ns);
    ns[NO_CORE] = take(&left, step_ns * starved_share(delta));

    /* The ops' times hold those waits too. */
    double running = 1 - fmax(starved_share(delta), 0);
    ns[GRAPHS] = take(&left, op_ns > 0 ? (step_ns - op_ns) * running : NAN);
    ns[DEVICE_WAITS] = take(&left, waits_ns * running);
    ns[BARRIERS] = take(&left, op_ns * running * spinning_share(delta));
    double cache_share = ratio(figure(tokens->cache_bytes),
                               figure(tokens->cache_bytes) + figure(tokens->weight_bytes));
    double attention_ns =
        rate_attention_ns(delta, PHASE_DECODE) * running * (1 - fmax(spinning_share(delta), 0));
    ns[ATTENTION] = take(
        &left, op_ns > 2 * untimed_ns ? attention_ns - fmax(ns[READING] * cache_share, 0) : NAN);
    ns[KERNELS] = left;
}

static void fill_token_time(struct table *table, const struct scope *scope)
{
    double ns[PARTS], whole_ns = 0, tokens = figure(scope->delta->tokens.decode);
    if (!(tokens > 0 && figure(scope->delta->tokens.decode_ns) > 0))
        return;
    split_time(scope->delta, ns);
    for (enum token_part part = 0; part < PARTS; part++)
        whole_ns += fmax(ns[part], 0);
    for (enum token_part part = 0; part < PARTS; part++) {
        if (parts[part].is_optional && !(ns[part] > whole_ns / 2000))
            continue;
        *(struct part_row *)table_add(table) = (struct part_row){
            .name = parts[part].name,
            .label = parts[part].label,
            .mean_us = ns[part] / tokens / NS_PER_US,
            .share_pct = 100 * ns[part] / whole_ns,
            .estimated = part != OUTSIDE,
        };
    }
}

const struct table_class token_time_table = {
    .key = "token_time",
    .panel = "token_time",
    .name_key = "name",
    .row_size = sizeof(struct part_row),
    .columns = part_columns,
    .heading = "Where a token's time goes",
    .fill = fill_token_time,
};
