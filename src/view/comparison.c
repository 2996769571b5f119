#include "view/comparison.h"

#include <stdlib.h>
#include <string.h>

#include "util/clock.h"
#include "view/ops.h"

#define OUTSIDE_OPS "(outside ops)"

enum { OLD, NEW };

struct run_row {
    const char *run, *file, *model, *version, *source, *host;
    double threads, duration_s;
};

struct change_row {
    const char *op, *phase;
    double old_tokens, new_tokens, old_per_s, new_per_s, per_s_change_pct;
    double old_us, new_us, change_us, change_pct, variation_us, explains_pct;
    const char *verdict;
    bool estimated;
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
    COLUMN(change_row, old_us, "OLD/TOKEN", UNIT_MICROS, 0, 0, 0, "time per token, old"),
    COLUMN(change_row, new_us, "NEW/TOKEN", UNIT_MICROS, 0, 0, 0, "time per token, new"),
    DATA_COLUMN(change_row, change_us, UNIT_MICROS, "the change in time per token"),
    COLUMN(change_row, variation_us, "NOISE", UNIT_MICROS, 0, 0, 0, "a smaller change is noise"),
    COLUMN(change_row, verdict, "VERDICT", UNIT_TEXT, 0, 0, 0, "faster, slower or noise"),
    { 0 },
};

static const struct column op_columns[] = {
    COLUMN(change_row, op, "OP", UNIT_TEXT, 0, 0, 0, "the op"),
    COLUMN(change_row, phase, "PHASE", UNIT_TEXT, 0, 0, 0, "decode, prefill or graph"),
    COLUMN(change_row, old_us, "OLD/TOKEN", UNIT_MICROS, 0, 0, COLUMN_SCALED, "time per token, old"),
    COLUMN(change_row, new_us, "NEW/TOKEN", UNIT_MICROS, 0, 0, COLUMN_SCALED, "time per token, new"),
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

static const struct table_class classes[COMPARED_TABLES] = {
    [COMPARED_RUNS] = { .key = "runs", .panel = "run", .name_key = "run",
                        .row_size = sizeof(struct run_row), .columns = run_columns },
    [COMPARED_TOKENS] = { .key = "tokens", .panel = "tokens", .name_key = "phase",
                          .row_size = sizeof(struct change_row), .columns = tokens_columns },
    [COMPARED_OPS] = { .key = "ops", .panel = "op", .name_key = "op",
                       .row_size = sizeof(struct change_row), .columns = op_columns },
};
/* clang-format on */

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
    if (fabs(row.change_us) <= row.variation_us)
        row.verdict = "noise";
    else if (fabs(row.change_us) > row.variation_us)
        row.verdict = row.change_us < 0 ? "faster" : "slower";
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

static void add_phase(struct comparison *comparison, struct pair pair)
{
    const struct phase_summary *old = pair.old, *new = pair.new;
    if (!(old->all.tokens + new->all.tokens > 0))
        return;
    struct change_row *row = table_add(&comparison->tables[COMPARED_TOKENS]);
    *row = change_of(per_token(old->steps, old->all), per_token(new->steps, new->all));
    row->phase = pair.phase;
    row->old_tokens = old->all.tokens;
    row->new_tokens = new->all.tokens;
    row->old_per_s = ratio(1e6, row->old_us);
    row->new_per_s = ratio(1e6, row->new_us);
    row->per_s_change_pct = 100 * (ratio(row->old_us, row->new_us) - 1);

    bool is_noise = fabs(row->change_us) <= row->variation_us;
    pair.whole_us = is_noise ? NAN : timed_us(new) - timed_us(old);
    if (old->timed.tokens > 0 && new->timed.tokens > 0)
        add_ops(&comparison->tables[COMPARED_OPS], &pair);
}

void comparison_fill(struct comparison *comparison, const char *const paths[2],
                     const struct run_summary runs[2], const char *filter)
{
    for (int i = 0; i < COMPARED_TABLES; i++)
        comparison->tables[i] = (struct table){ .class = &classes[i] };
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
        add_phase(comparison, (struct pair){ &runs[OLD].phases[phase], &runs[NEW].phases[phase],
                                             phase_names[phase], filter, NAN });
}

void comparison_free(struct comparison *comparison)
{
    for (int i = 0; i < COMPARED_TABLES; i++)
        table_free(&comparison->tables[i]);
}
