#include "view/comparison.h"

#include <stdlib.h>
#include <string.h>

#include "util/clock.h"
#include "view/differences.h"
#include "view/ops.h"

#define OUTSIDE_OPS "(outside ops)"

enum { OLD, NEW };

struct run_row {
    const char *run, *file, *model, *version, *source, *host;
    double threads, duration_s;
};

/* clang-format off */
static const struct column run_columns[] = {
    COLUMN(run_row, run, "RUN", UNIT_TEXT, 0, 0, 0, "old or new"),
    COLUMN(run_row, file, "FILE", UNIT_TEXT, 0, 0, 0, "the recording"),
    COLUMN(run_row, model, "MODEL", UNIT_TEXT, 0, 0, 0, "the model's file"),
    COLUMN(run_row, version, "GGML", UNIT_TEXT, 0, 0, 0, "the version of ggml"),
    COLUMN(run_row, threads, "THREADS", UNIT_COUNT, 0, 0, 0, "threads that shared the ops"),
    COLUMN(run_row, source, "SOURCE", UNIT_TEXT, 0, 0, 0, "how it was measured"),
    COLUMN(run_row, duration_s, "SECONDS", UNIT_NUMBER, 0, 0, 0, "how long it was watched"),
    COLUMN(run_row, host, "HOST", UNIT_TEXT, 0, 0, COLUMN_OPTIONAL, "the device, of several"),
    { 0 },
};

static const struct column tokens_columns[] = {
    COLUMN(change_row, phase, "PHASE", UNIT_TEXT, 0, 0, 0, "decode, prefill or graph"),
    DATA_COLUMN(change_row, old_tokens, UNIT_COUNT, "tokens in the old run"),
    DATA_COLUMN(change_row, new_tokens, UNIT_COUNT, "tokens in the new run"),
    COLUMN(change_row, old_per_s, "OLD/s", UNIT_NUMBER, 0, 0, 0, "tokens/s in the old run"),
    COLUMN(change_row, new_per_s, "NEW/s", UNIT_NUMBER, 0, 0, 0, "tokens/s in the new run"),
    COLUMN(change_row, per_s_change_pct, "CHANGE", UNIT_PERCENT, 0, 0, COLUMN_SIGNED,
           "the change in tokens/s"),
    DATA_COLUMN(change_row, old_us, UNIT_MICROS, "time per token, old"),
    DATA_COLUMN(change_row, new_us, UNIT_MICROS, "time per token, new"),
    DATA_COLUMN(change_row, change_us, UNIT_MICROS, "the change in time per token"),
    DATA_COLUMN(change_row, variation_us, UNIT_MICROS, "the noise, in time per token"),
    COLUMN(change_row, step_change_pct, "LIKE STEPS", UNIT_PERCENT, 0, 0, COLUMN_SIGNED,
           "the change in tokens/s of like steps, which the verdict goes by"),
    COLUMN(change_row, noise_pct, "NOISE", UNIT_PERCENT, 0, 0, 0, "a smaller change is noise"),
    COLUMN(change_row, verdict, "VERDICT", UNIT_TEXT, 0, 0, 0, "faster, slower or noise"),
    COLUMN(change_row, matched_by, "ALIKE IN", UNIT_TEXT, 0, 0, 0,
           "what the compared steps have in common"),
    DATA_COLUMN(change_row, matched_pct, UNIT_PERCENT, "the share of tokens in those steps"),
    { 0 },
};

static const struct column op_columns[] = {
    COLUMN(change_row, op, "OP", UNIT_TEXT, 0, 0, 0, "the op"),
    COLUMN(change_row, phase, "PHASE", UNIT_TEXT, 0, 0, 0, "decode, prefill or graph"),
    COLUMN(change_row, old_us, "OLD/TOKEN", UNIT_MICROS, 0, 0, COLUMN_SCALED,
           "time per token, old"),
    COLUMN(change_row, new_us, "NEW/TOKEN", UNIT_MICROS, 0, 0, COLUMN_SCALED,
           "time per token, new"),
    COLUMN(change_row, change_us, "CHANGE", UNIT_MICROS, 0, 0, COLUMN_SIGNED,
           "the change in time per token"),
    DATA_COLUMN(change_row, change_pct, UNIT_PERCENT, "the same, as a share of the old time"),
    COLUMN(change_row, explains_pct, "EXPLAINS", UNIT_PERCENT, 0, 0, 0,
           "its share of the whole change"),
    COLUMN(change_row, variation_us, "NOISE", UNIT_MICROS, 0, 0, 0, "a smaller change is noise"),
    COLUMN(change_row, verdict, "VERDICT", UNIT_TEXT, 0, 0, 0, "faster, slower or noise"),
    DATA_COLUMN(change_row, estimated, UNIT_FLAG, "scaled up from some of the steps"),
    { 0 },
};

static const struct table_class runs_table = {
    .key = "runs", .panel = "run", .name_key = "run", .heading = "Runs",
    .row_size = sizeof(struct run_row), .columns = run_columns,
};

static const struct table_class phases_table = {
    .key = "tokens", .panel = "tokens", .name_key = "phase", .heading = "Tokens",
    .row_size = sizeof(struct change_row), .columns = tokens_columns,
};

static const struct table_class op_changes_table = {
    .key = "ops", .panel = "op", .name_key = "op", .heading = "Ops",
    .row_size = sizeof(struct change_row), .columns = op_columns,
};

const struct table_class *const compared_tables[COMPARED_TABLES + 1] = {
    [COMPARED_SETTINGS] = &differences_table, [COMPARED_WARNINGS] = &warnings_table,
    [COMPARED_RUNS] = &runs_table, [COMPARED_TOKENS] = &phases_table,
    [COMPARED_OPS] = &op_changes_table,
};
/* clang-format on */

static const char *verdict_of(double growth, double noise)
{
    if (isnan(growth + noise))
        return NULL;
    return fabs(growth) <= noise ? "noise" : growth < 0 ? "faster" : "slower";
}

struct per_token {
    double us;
    double doubt; /* its part in the square of the variation */
};

/* Half the variance between intervals, each weighted by its tokens, and that of their mean. */
static struct per_token per_token(struct spending spending, struct extent extent)
{
    double mean = ratio(spending.ns, extent.tokens);
    double spread = MAX(ratio(spending.squares, extent.tokens) - mean * mean, 0);
    double variance = spread * ratio(extent.intervals, extent.intervals - 1);
    return (struct per_token){
        .us = mean / NS_PER_US,
        .doubt = variance * (0.5 + ratio(1, extent.intervals)) / NS_PER_US / NS_PER_US,
    };
}

/* Whole runs differ by more than the error of their means, so a change has to stand out from the
 * intervals themselves: about two standard deviations, and more when the intervals are few. */
static struct change_row change_of(struct per_token old, struct per_token new)
{
    struct change_row row = {
        .old_us = old.us,
        .new_us = new.us,
        .change_us = new.us - old.us,
        .change_pct = 100 * ratio(new.us - old.us, old.us),
        .variation_us = 2 * sqrt(old.doubt + new.doubt),
    };
    row.verdict = verdict_of(row.change_us, row.variation_us);
    return row;
}

static const struct spending *spending_of(const struct phase_summary *summary, const char *name)
{
    FOR_EACH (op, summary->ops)
        if (strcmp(op->name, name) == 0)
            return &op->spending;
    return NULL;
}

/* An op that a run never ran took no time there. */
static struct per_token op_per_token(const struct phase_summary *summary, const char *name)
{
    const struct spending *spending = name ? spending_of(summary, name) : &summary->outside_ops;
    return per_token(spending ? *spending : (struct spending){ 0 }, summary->timed);
}

struct pair {
    const struct phase_summary *old, *new;
    const char *phase, *filter;
    double whole_us; /* the change that the ops explain; NAN if there is none to speak of */
};

/* A null name is the time outside the ops. */
static void add_op(struct table *table, const struct pair *pair, const char *name)
{
    if (!op_matches(pair->filter, name ? name : OUTSIDE_OPS))
        return;
    struct change_row *row = table_add(table);
    *row = change_of(op_per_token(pair->old, name), op_per_token(pair->new, name));
    row->op = name ? name : OUTSIDE_OPS;
    row->phase = pair->phase;
    row->explains_pct = 100 * row->change_us / pair->whole_us;
    row->estimated = pair->old->estimated || pair->new->estimated;
}

static int compare_changes(const void *left, const void *right)
{
    const struct change_row *a = left, *b = right;
    double x = fabs(a->change_us), y = fabs(b->change_us);
    return x > y ? -1 : x < y ? 1 : strcmp(a->op, b->op);
}

static void add_ops(struct table *table, const struct pair *pair)
{
    size_t first = table->rows.count;
    FOR_EACH (op, pair->old->ops)
        add_op(table, pair, op->name);
    FOR_EACH (op, pair->new->ops)
        if (!spending_of(pair->old, op->name))
            add_op(table, pair, op->name);
    add_op(table, pair, NULL);
    if (table->rows.count > first)
        qsort(table_row(table, first), table->rows.count - first, table->class->row_size,
              compare_changes);
}

static double timed_us(const struct phase_summary *summary)
{
    double ns = summary->outside_ops.ns;
    FOR_EACH (op, summary->ops)
        ns += op->spending.ns;
    return ratio(ns, summary->timed.tokens) / NS_PER_US;
}

static struct pace_change compare_steps(const struct run_summary runs[2], enum phase phase)
{
    const struct phase_summary *old = &runs[OLD].phases[phase], *new = &runs[NEW].phases[phase];
    const struct setup *was = &runs[OLD].setup, *is = &runs[NEW].setup;
    bool resized = phase == PHASE_DECODE ? was->slots != is->slots : was->batch != is->batch;
    if (old->by_group.seen && new->by_group.seen)
        return paces_compare(&old->by_group, &new->by_group, resized);
    struct pace_change change = paces_compare(&old->by_interval, &new->by_interval, resized);
    change.by_depth = false; /* none was recorded */
    return change;
}

/* The rates are those of the whole runs, and the verdict is that of like steps. */
static struct change_row change_of_phase(const struct run_summary runs[2], enum phase phase)
{
    static const char *const likenesses[2][2] = { { "nothing", "depth" },
                                                  { "size", "size, depth" } };
    const struct phase_summary *old = &runs[OLD].phases[phase], *new = &runs[NEW].phases[phase];
    const struct pace_change change = compare_steps(runs, phase);
    double old_us = ratio(old->ns, old->tokens) / NS_PER_US;
    double new_us = ratio(new->ns, new->tokens) / NS_PER_US;
    /* Tokens/s falls by less than time rises, so the noise is that on the side of the change. */
    double noise = change.slowdown > 1 ? 1 - 1 / change.noise : change.noise - 1;
    return (struct change_row){
        .phase = phase_names[phase],
        .old_tokens = old->tokens,
        .new_tokens = new->tokens,
        .old_per_s = ratio(1e6, old_us),
        .new_per_s = ratio(1e6, new_us),
        .per_s_change_pct = 100 * (ratio(old_us, new_us) - 1),
        .old_us = old_us,
        .new_us = new_us,
        .change_us = new_us - old_us,
        .variation_us = old_us *(change.noise - 1),
        .step_change_pct = 100 * (1 / change.slowdown - 1),
        .noise_pct = 100 * noise,
        .verdict = verdict_of(log(change.slowdown), log(change.noise)),
        .matched_by = isnan(change.slowdown) ? NULL : likenesses[change.by_size][change.by_depth],
        .matched_pct = 100 * change.matched,
    };
}

static void add_phase(struct comparison *comparison, const struct run_summary runs[2],
                      enum phase phase, const char *filter)
{
    const struct phase_summary *old = &runs[OLD].phases[phase], *new = &runs[NEW].phases[phase];
    if (!(old->tokens + new->tokens > 0))
        return;
    struct change_row *row = table_add(&comparison->tables[COMPARED_TOKENS]);
    *row = change_of_phase(runs, phase);
    bool is_noise = fabs(row->change_us) <= row->variation_us;
    const struct pair pair = { old, new, row->phase, filter,
                               is_noise ? NAN : timed_us(new) - timed_us(old) };
    if (old->timed.tokens > 0 && new->timed.tokens > 0)
        add_ops(&comparison->tables[COMPARED_OPS], &pair);
}

void comparison_fill(struct comparison *comparison, const char *const paths[2],
                     const struct run_summary runs[2], const char *filter)
{
    for (int i = 0; i < COMPARED_TABLES; i++)
        comparison->tables[i] = (struct table){ .class = compared_tables[i] };
    differences_fill(&comparison->tables[COMPARED_SETTINGS], &comparison->tables[COMPARED_WARNINGS],
                     runs);
    for (int i = OLD; i <= NEW; i++) {
        *(struct run_row *)table_add(&comparison->tables[COMPARED_RUNS]) = (struct run_row){
            .run = i == OLD ? "old" : "new",
            .file = paths[i],
            .model = runs[i].run.model,
            .version = runs[i].run.version,
            .source = runs[i].run.source,
            .host = runs[i].run.host,
            .threads = figure(runs[i].run.compute_threads),
            .duration_s = runs[i].elapsed_ns / NS_PER_S,
        };
    }
    for (enum phase phase = 0; phase < PHASES; phase++)
        add_phase(comparison, runs, phase, filter);
}

void comparison_free(struct comparison *comparison)
{
    for (int i = 0; i < COMPARED_TABLES; i++)
        table_free(&comparison->tables[i]);
}
