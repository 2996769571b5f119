#include "view/limit.h"

#include "model/limit.h"
#include "model/rates.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/tables.h"

struct cell limit_verdict(const struct snapshot *delta)
{
    const struct limit limit = limit_of(delta);
    struct cell verdict = { "" };
    if (limit.reached_pct >= AT_LIMIT_PCT)
        TEXT_FORMAT(verdict.text,
                    "As fast as the memory allows. Only these would help: a smaller quantisation, "
                    "%smore clients at once.",
                    figure(delta->tokens.drafted) > 0 ? "" : "a draft model, ");
    return verdict;
}

struct cell limit_explain(const struct snapshot *delta)
{
    static const char *const reasons[] = {
        [LIMIT_IN_CACHE] = "which the CPU's cache holds, so the memory sets no limit",
        [LIMIT_UNMEASURED] = "but the bandwidth is not known: run ggmltop --check while the "
                             "machine is idle, or give --bandwidth",
        [LIMIT_UNKNOWN_GPU] = "but a device's bandwidth, or its part of the model, is not known: "
                              "give --bandwidth",
        [LIMIT_DISPROVED] = "faster than the memory was measured at: run ggmltop --check while the "
                            "machine is idle",
    };
    const struct limit limit = limit_of(delta);
    const struct cell bytes = format_short(limit.step_bytes, UNIT_BYTES);
    struct cell text = { "" };
    if (limit.kind == LIMIT_KNOWN)
        TEXT_FORMAT(text.text, "Each step reads ~%s. At %s GB/s that allows ~%s tok/s.", bytes.text,
                    format_short(limit.bandwidth / 1e9, UNIT_NUMBER).text,
                    format_short(limit.per_s, UNIT_NUMBER).text);
    else if (limit.kind != LIMIT_NO_STEPS)
        TEXT_FORMAT(text.text, "Each step reads ~%s, %s.", bytes.text, reasons[limit.kind]);
    return text;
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
    ns[READING] = take(&left, limit_of(delta).ns);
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
