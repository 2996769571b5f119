#include "view/comparison.h"

#include <stdlib.h>
#include <string.h>

#include "util/clock.h"
#include "view/differences.h"
#include "view/ops.h"
#include "view/tokens.h"

enum { OLD, NEW };
/* Intervals share their samples, so their spread hides the error of an estimated op. This is its
 * standard deviation, as a share of all ops: see "Accuracy" in docs/performance.md. */
#define SAMPLING_ERROR 0.005

struct run_row {
    const char *run, *file, *model, *version, *source, *host;
    double threads, duration_s, requests;
};

/* It has no verdict: what clients get depends on what they sent, and when. */
struct service_row {
    const char *percentile;
    double old_ttft_ms, new_ttft_ms, old_user_per_s, new_user_per_s, old_total_ms, new_total_ms;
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
    COLUMN(run_row, requests, "REQUESTS", UNIT_COUNT, 0, 0, COLUMN_OPTIONAL,
           "that were seen from their arrival to their end"),
    { 0 },
};

static const struct column tokens_columns[] = {
    COLUMN(change_row, phase, "PHASE", UNIT_TEXT, 0, 0, 0, "decode, prefill or graph"),
    DATA_COLUMN(change_row, old_tokens, UNIT_COUNT, "tokens in the old run"),
    DATA_COLUMN(change_row, new_tokens, UNIT_COUNT, "tokens in the new run"),
    DATA_COLUMN(change_row, old_per_s, UNIT_NUMBER, "tokens/s of the whole old run"),
    DATA_COLUMN(change_row, new_per_s, UNIT_NUMBER, "tokens/s of the whole new run"),
    DATA_COLUMN(change_row, per_s_change_pct, UNIT_PERCENT, "the change in those"),
    DATA_COLUMN(change_row, old_us, UNIT_MICROS, "time per token, old"),
    DATA_COLUMN(change_row, new_us, UNIT_MICROS, "time per token, new"),
    DATA_COLUMN(change_row, change_us, UNIT_MICROS, "the change in time per token"),
    DATA_COLUMN(change_row, variation_us, UNIT_MICROS, "the noise, in time per token"),
    COLUMN(change_row, old_like_per_s, "OLD/s", UNIT_NUMBER, 0, 0, 0, "tokens/s on like work, old"),
    COLUMN(change_row, new_like_per_s, "NEW/s", UNIT_NUMBER, 0, 0, 0, "tokens/s on like work, new"),
    COLUMN(change_row, step_change_pct, "CHANGE", UNIT_PERCENT, 0, 0, COLUMN_SIGNED,
           "the change in those, which the verdict goes by"),
    COLUMN(change_row, noise_pct, "NOISE", UNIT_PERCENT, 0, 0, 0, "a smaller change is noise"),
    COLUMN(change_row, verdict, "VERDICT", UNIT_TEXT, 0, 0, 0, "faster, slower or noise"),
    COLUMN(change_row, old_p99_ms, "OLD P99", UNIT_MILLIS, 0, 0, 0, "99% of steps were faster"),
    COLUMN(change_row, new_p99_ms, "NEW P99", UNIT_MILLIS, 0, 0, 0, "99% of steps were faster"),
    COLUMN(change_row, matched_by, "MATCHED BY", UNIT_TEXT, 0, 0, 0,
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

static const struct column service_columns[] = {
    COLUMN(service_row, percentile, "REQUESTS", UNIT_TEXT, 0, 0, 0, "p50, p95 or worst"),
    COLUMN(service_row, old_ttft_ms, "OLD TTFT", UNIT_MILLIS, 0, 0, 0, "arrival to first token"),
    COLUMN(service_row, new_ttft_ms, "NEW TTFT", UNIT_MILLIS, 0, 0, 0, "arrival to first token"),
    COLUMN(service_row, old_user_per_s, "OLD TOK/s", UNIT_NUMBER, 0, 0, 0, "that each user got"),
    COLUMN(service_row, new_user_per_s, "NEW TOK/s", UNIT_NUMBER, 0, 0, 0, "that each user got"),
    COLUMN(service_row, old_total_ms, "OLD TOTAL", UNIT_MILLIS, 0, 0, 0, "arrival to the end"),
    COLUMN(service_row, new_total_ms, "NEW TOTAL", UNIT_MILLIS, 0, 0, 0, "arrival to the end"),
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

static const struct table_class service_table = {
    .key = "service", .panel = "service", .name_key = "percentile", .heading = "What clients got",
    .row_size = sizeof(struct service_row), .columns = service_columns,
};

const struct table_class *const compared_tables[COMPARED_TABLES + 1] = {
    [COMPARED_SETTINGS] = &differences_table, [COMPARED_WARNINGS] = &warnings_table,
    [COMPARED_RUNS] = &runs_table, [COMPARED_TOKENS] = &phases_table,
    [COMPARED_OPS] = &op_changes_table, [COMPARED_SERVICE] = &service_table,
};
/* clang-format on */

static const char *verdict_of(struct mean old, struct mean new)
{
    double growth = new.ns - old.ns, noise = noise_ns(old, new);
    if (isnan(noise))
        return NULL;
    return fabs(growth) <= noise ? "noise" : growth < 0 ? "faster" : "slower";
}

static const struct op_timing *op_in(const struct phase_summary *summary, const char *name)
{
    FOR_EACH (op, summary->ops)
        if (strcmp(op->name, name) == 0)
            return op;
    return NULL;
}

/* An op that a run never ran took no time there. */
static struct mean op_mean(const struct phase_summary *summary, const char *name)
{
    const struct op_timing *op = op_in(summary, name);
    struct mean mean = timing_mean(&(struct timing){
        op ? op->ns : 0, summary->timed.tokens, summary->timed.intervals, op ? op->squares : 0 });
    if (summary->estimated)
        mean.variance += pow(SAMPLING_ERROR * timing_mean(&summary->timed).ns, 2);
    return mean;
}

struct pair {
    const struct phase_summary *old, *new;
    enum phase phase;
    const char *filter;
    double whole_ns; /* the change that the ops explain; NAN if there is none to speak of */
};

static void add_op(struct table *table, const struct pair *pair, const char *name)
{
    if (!op_matches(pair->filter, name))
        return;
    const struct mean old = op_mean(pair->old, name), new = op_mean(pair->new, name);
    *(struct change_row *)table_add(table) = (struct change_row){
        .op = name,
        .of_phase = pair->phase,
        .phase = phase_names[pair->phase],
        .old_us = old.ns / NS_PER_US,
        .new_us = new.ns / NS_PER_US,
        .change_us = (new.ns - old.ns) / NS_PER_US,
        .change_pct = 100 * ratio(new.ns - old.ns, old.ns),
        .variation_us = noise_ns(old, new) / NS_PER_US,
        .verdict = verdict_of(old, new),
        .explains_pct = 100 * (new.ns - old.ns) / pair->whole_ns,
        .estimated = pair->old->estimated || pair->new->estimated,
    };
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
        if (!op_in(pair->old, op->name))
            add_op(table, pair, op->name);
    if (table->rows.count > first)
        qsort(table_row(table, first), table->rows.count - first, table->class->row_size,
              compare_changes);
}

static struct change_row change_of_phase(const struct run_summary *const runs[2], enum phase phase)
{
    const struct phase_summary *old = &runs[OLD]->phases[phase], *new = &runs[NEW]->phases[phase];
    const struct setup *was = &runs[OLD]->setup, *is = &runs[NEW]->setup;
    const struct work_change change =
        work_compare(&old->work, &new->work,
                     phase == PHASE_DECODE ? was->slots != is->slots : was->batch != is->batch);
    double old_ns = change.means[OLD].ns, new_ns = change.means[NEW].ns,
           noise = noise_ns(change.means[OLD], change.means[NEW]);
    struct change_row row = {
        .of_phase = phase,
        .phase = phase_names[phase],
        .old_tokens = old->tokens,
        .new_tokens = new->tokens,
        .old_per_s = ratio(old->tokens, old->ns / NS_PER_S),
        .new_per_s = ratio(new->tokens, new->ns / NS_PER_S),
        .old_us = ratio(old->ns + old->between_ns, old->tokens) / NS_PER_US,
        .new_us = ratio(new->ns + new->between_ns, new->tokens) / NS_PER_US,
        .variation_us = noise / NS_PER_US,
        .old_like_per_s = ratio(NS_PER_S, old_ns),
        .new_like_per_s = ratio(NS_PER_S, new_ns),
        .step_change_pct = 100 * ratio(old_ns - new_ns, new_ns),
        .noise_pct = 100 * ratio(noise, new_ns),
        .verdict = verdict_of(change.means[OLD], change.means[NEW]),
        .old_p99_ms = change.p99_ns[OLD] / NS_PER_MS,
        .new_p99_ms = change.p99_ns[NEW] / NS_PER_MS,
        .matched_by = isnan(change.matched) ? NULL
                      : change.is_alike     ? "size, depth"
                                            : "nothing",
        .matched_pct = 100 * change.matched,
    };
    row.per_s_change_pct = 100 * (ratio(row.new_per_s, row.old_per_s) - 1);
    row.change_us = row.new_us - row.old_us;
    return row;
}

static void add_phase(struct comparison *comparison, const struct run_summary *const runs[2],
                      enum phase phase, const char *filter)
{
    const struct phase_summary *old = &runs[OLD]->phases[phase], *new = &runs[NEW]->phases[phase];
    if (!(old->tokens + new->tokens > 0))
        return;
    struct change_row *row = table_add(&comparison->tables[COMPARED_TOKENS]);
    *row = change_of_phase(runs, phase);
    bool is_noise = fabs(row->change_us) <= row->variation_us;
    const struct pair pair = { old, new, phase, filter,
                               is_noise
                                   ? NAN
                                   : timing_mean(&new->timed).ns - timing_mean(&old->timed).ns };
    if (old->timed.tokens > 0 && new->timed.tokens > 0)
        add_ops(&comparison->tables[COMPARED_OPS], &pair);
}

static struct service service_of(const struct run_summary *run)
{
    struct snapshot total = { .waits = run->waits };
    for (size_t i = 0; i < COUNT_OF(run->slowest.at); i++)
        *LIST_ADD(total.requests) = run->slowest.at[i];
    const struct service service = service_summarise(&total);
    snapshot_free(&total);
    return service;
}

static void add_service(struct table *table, const struct run_summary *const runs[2])
{
    const struct service old = service_of(runs[OLD]), new = service_of(runs[NEW]);
    if (!(old.count > 0 || new.count > 0))
        return;
#define ADD_ROW(rank)                                                                              \
    *(struct service_row *)table_add(table) = (struct service_row){ #rank,                         \
                                                                    old.ttft_ms.rank,              \
                                                                    new.ttft_ms.rank,              \
                                                                    old.user_per_s.rank,           \
                                                                    new.user_per_s.rank,           \
                                                                    old.total_ms.rank,             \
                                                                    new.total_ms.rank }
    ADD_ROW(p50);
    ADD_ROW(p95);
    ADD_ROW(worst);
#undef ADD_ROW
}

void comparison_fill(struct comparison *comparison, const char *const paths[2],
                     const struct run_summary *old, const struct run_summary *new,
                     const char *filter)
{
    *comparison = (struct comparison){ .runs = { old, new } };
    const struct run_summary *const *runs = comparison->runs;
    for (int i = 0; i < COMPARED_TABLES; i++)
        comparison->tables[i] = (struct table){ .class = compared_tables[i] };
    differences_fill(&comparison->tables[COMPARED_SETTINGS], &comparison->tables[COMPARED_WARNINGS],
                     runs);
    for (int i = OLD; i <= NEW; i++) {
        *(struct run_row *)table_add(&comparison->tables[COMPARED_RUNS]) = (struct run_row){
            .run = i == OLD ? "old" : "new",
            .file = paths[i],
            .model = runs[i]->run.model,
            .version = runs[i]->run.version,
            .source = runs[i]->run.source,
            .host = runs[i]->run.host,
            .threads = figure(runs[i]->run.compute_threads),
            .duration_s = runs[i]->elapsed_ns / NS_PER_S,
            .requests = runs[i]->waits.count ? figure(runs[i]->waits.count) : NAN,
        };
    }
    add_service(&comparison->tables[COMPARED_SERVICE], runs);
    for (enum phase phase = 0; phase < PHASES; phase++)
        add_phase(comparison, runs, phase, filter);
}

void comparison_free(struct comparison *comparison)
{
    for (int i = 0; i < COMPARED_TABLES; i++)
        table_free(&comparison->tables[i]);
}
