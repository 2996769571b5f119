#include "view/tokens.h"

#include "model/limit.h"
#include "model/rates.h"
#include "util/clock.h"
#include "view/tables.h"

static const struct column tokens_columns[] = {
    DATA_COLUMN(tokens_row, decode, UNIT_COUNT, "tokens generated"),
    DATA_COLUMN(tokens_row, prefill, UNIT_COUNT, "prompt tokens read"),
    DATA_COLUMN(tokens_row, decode_per_s, UNIT_NUMBER, "over the time spent producing them"),
    DATA_COLUMN(tokens_row, prefill_per_s, UNIT_NUMBER, "over the time spent reading them"),
    DATA_COLUMN(tokens_row, step_p50_ms, UNIT_MILLIS, "the median step"),
    DATA_COLUMN(tokens_row, step_p99_ms, UNIT_MILLIS, "99% of steps were faster"),
    DATA_COLUMN(tokens_row, step_phase, UNIT_TEXT, "of those steps: decode, if there were any"),
    DATA_COLUMN(tokens_row, first_token_ms, UNIT_MILLIS, "the mean time to first token"),
    DATA_COLUMN(tokens_row, sequences_per_step, UNIT_NUMBER, "the mean of a step's sequences"),
    DATA_COLUMN(tokens_row, outside_pct, UNIT_PERCENT, "generation time between the steps"),
    DATA_COLUMN(tokens_row, steps, UNIT_COUNT, "passes of the model"),
    DATA_COLUMN(tokens_row, mixed_steps, UNIT_COUNT, "those with both kinds of token"),
    DATA_COLUMN(tokens_row, inferred_steps, UNIT_COUNT, "those whose split is an estimate"),
    DATA_COLUMN(tokens_row, graphs, UNIT_COUNT, "whole graphs computed"),
    DATA_COLUMN(tokens_row, graphs_per_s, UNIT_NUMBER, "over the time spent computing them"),
    DATA_COLUMN(tokens_row, open_step_ms, UNIT_MILLIS, "the age of the step under way"),
    ESTIMATED_COLUMN(tokens_row),
    DATA_COLUMN(tokens_row, cached, UNIT_COUNT, "prompt tokens that were in the cache already"),
    DATA_COLUMN(tokens_row, cached_pct, UNIT_PERCENT, "their share of all prompt tokens"),
    DATA_COLUMN(tokens_row, drafted, UNIT_COUNT, "drafted tokens that the model checked"),
    DATA_COLUMN(tokens_row, accepted, UNIT_COUNT, "those that it kept"),
    DATA_COLUMN(tokens_row, accepted_pct, UNIT_PERCENT, "their share of the drafted"),
    DATA_COLUMN(tokens_row, requests, UNIT_COUNT, "requests that ended"),
    DATA_COLUMN(tokens_row, waiting, UNIT_COUNT, "clients in the queue: an estimate"),
    DATA_COLUMN(tokens_row, queue_ms, UNIT_MILLIS, "the mean wait there: an estimate"),
    DATA_COLUMN(tokens_row, first_token_p50_ms, UNIT_MILLIS, "the median time to first token"),
    DATA_COLUMN(tokens_row, first_token_p99_ms, UNIT_MILLIS, "99% of first tokens came sooner"),
    DATA_COLUMN(tokens_row, gap_p50_ms, UNIT_MILLIS, "the median gap between a request's tokens"),
    DATA_COLUMN(tokens_row, gap_p99_ms, UNIT_MILLIS, "99% of gaps were shorter"),
    DATA_COLUMN(tokens_row, limit_per_s, UNIT_NUMBER,
                "the most that the memory allows: an estimate"),
    DATA_COLUMN(tokens_row, of_limit_pct, UNIT_PERCENT, "the share of that which decoding reached"),
    DATA_COLUMN(tokens_row, bandwidth_gb_per_s, UNIT_NUMBER, "that the limit goes by"),
    DATA_COLUMN(tokens_row, step_bytes, UNIT_BYTES, "that a decode step reads: an estimate"),
    DATA_COLUMN(tokens_row, reprocessed, UNIT_COUNT, "prompt tokens that had been read before"),
    { 0 },
};

static double quantile_ms(const struct histogram *latency, double fraction)
{
    return histogram_quantile_ns(latency, fraction) / NS_PER_MS;
}

/* Prefill steps are far longer than decode steps, so the two are never pooled. */
static void add_step_latency(struct tokens_row *row, const struct snapshot *delta)
{
    row->step_p50_ms = row->step_p99_ms = NAN;
    for (enum phase phase = 0; phase < PHASES && !row->step_phase; phase++) {
        const struct steps *steps = snapshot_steps(delta, phase);
        if (phase != PHASE_DRAFT && figure(steps->steps) > 0) {
            row->step_p50_ms = quantile_ms(&steps->latency, 0.5);
            row->step_p99_ms = quantile_ms(&steps->latency, 0.99);
            row->step_phase = phase_names[phase];
        }
    }
}

struct tokens_row tokens_summarise(const struct snapshot *delta)
{
    const struct tokens *tokens = &delta->tokens;
    bool is_probed = tokens->graphs != UNKNOWN || tokens->decode != UNKNOWN;
    double token_steps = figure(snapshot_steps(delta, PHASE_DECODE)->steps) +
                         figure(snapshot_steps(delta, PHASE_PREFILL)->steps);
    double cached = figure(tokens->cached);
    const struct limit limit = limit_of(delta);
    struct tokens_row row = {
        .decode = figure(tokens->decode),
        .prefill = figure(tokens->prefill),
        .decode_per_s = rate_decode_per_s(delta),
        .prefill_per_s = rate_prefill_per_s(delta),
        .first_token_ms =
            ratio(figure(tokens->first_token_ns), figure(tokens->first_tokens)) / NS_PER_MS,
        .sequences_per_step =
            ratio(figure(tokens->sequences),
                  tokens->sequence_steps == UNKNOWN ? token_steps : figure(tokens->sequence_steps)),
        .outside_pct = rate_outside_pct(delta),
        .steps = is_probed ? (double)rate_steps(delta) : NAN,
        .mixed_steps = figure(tokens->mixed_steps),
        .inferred_steps = figure(tokens->inferred_steps),
        .graphs = figure(tokens->graphs),
        .graphs_per_s = ratio(figure(tokens->graphs), rate_busy_ns(delta) / NS_PER_S),
        .open_step_ms = figure(tokens->open_step_ns) / NS_PER_MS,
        .cached = cached,
        .cached_pct = 100 * ratio(cached, cached + figure(tokens->prefill)),
        .drafted = figure(tokens->drafted),
        .accepted = figure(tokens->accepted),
        .accepted_pct = 100 * ratio(figure(tokens->accepted), figure(tokens->drafted)),
        .requests = figure(tokens->requests),
        .waiting = figure(tokens->waiting),
        .queue_ms = ratio(figure(tokens->queue_ns), figure(tokens->queued)) / NS_PER_MS,
        .first_token_p50_ms = quantile_ms(&tokens->first_token_latency, 0.5),
        .first_token_p99_ms = quantile_ms(&tokens->first_token_latency, 0.99),
        .gap_p50_ms = quantile_ms(&tokens->gap_latency, 0.5),
        .gap_p99_ms = quantile_ms(&tokens->gap_latency, 0.99),
        .limit_per_s = limit.per_s,
        .of_limit_pct = limit.reached_pct,
        .bandwidth_gb_per_s = limit.bandwidth / 1e9,
        .step_bytes = limit.step_bytes > 0 ? limit.step_bytes : NAN,
        .reprocessed = figure(tokens->reprocessed),
        .estimated = figure(tokens->inferred_steps) > 0,
    };
    /* A draft's fate shows at the next step, which may be in the next interval. */
    if (row.accepted_pct > 100)
        row.accepted_pct = 100;
    add_step_latency(&row, delta);
    return row;
}

bool tokens_are_graphs(const struct tokens_row *row)
{
    return isnan(row->decode) && !isnan(row->graphs);
}

static void fill_tokens(struct table *table, const struct scope *scope)
{
    *(struct tokens_row *)table_add(table) = tokens_summarise(scope->delta);
}

const struct table_class tokens_table = {
    .key = "tokens",
    .panel = "tokens",
    .nameless = "tokens",
    .row_size = sizeof(struct tokens_row),
    .columns = tokens_columns,
    .fill = fill_tokens,
};

struct steps_row {
    const char *phase;
    double steps, total_ms, mean_ms, p50_ms, p99_ms, traced, detailed, unsampled;
};

/* clang-format off */
static const struct column steps_columns[] = {
    COLUMN(steps_row, phase,     "PHASE",       UNIT_TEXT,   7, 0, 0, "what kind of step"),
    COLUMN(steps_row, steps,     "STEPS",       UNIT_COUNT,  6, 0, 0, "passes of the model"),
    COLUMN(steps_row, total_ms,  "TOTAL",       UNIT_MILLIS, 6, 0, 0, "the time in them"),
    COLUMN(steps_row, mean_ms,   "MEAN",        UNIT_MILLIS, 6, 0, 0, "the mean step"),
    COLUMN(steps_row, p50_ms,    "P50",         UNIT_MILLIS, 6, 0, 0, "the median step"),
    COLUMN(steps_row, p99_ms,    "P99",         UNIT_MILLIS, 6, 0, 0, "99% were faster"),
    COLUMN(steps_row, traced,    "TRACED",      UNIT_COUNT,  6, 0, 0, "steps whose ops were timed"),
    COLUMN(steps_row, detailed,  "DETAILED",    UNIT_COUNT,  6, 0, 0, "those timed by tensor too"),
    COLUMN(steps_row, unsampled, "NOT SAMPLED", UNIT_COUNT,  6, 0, 0, "steps in no op's figures"),
    { 0 },
};
/* clang-format on */

static void fill_steps(struct table *table, const struct scope *scope)
{
    FOR_EACH (steps, scope->delta->steps) {
        if (!scope_has_phase(scope, steps->phase) || !steps->steps)
            continue;
        *(struct steps_row *)table_add(table) = (struct steps_row){
            .phase = phase_names[steps->phase],
            .steps = figure(steps->steps),
            .total_ms = figure(steps->ns) / NS_PER_MS,
            .mean_ms = ratio(figure(steps->ns), figure(steps->steps)) / NS_PER_MS,
            .p50_ms = quantile_ms(&steps->latency, 0.5),
            .p99_ms = quantile_ms(&steps->latency, 0.99),
            .traced = figure(steps->traced),
            .detailed = figure(steps->detailed),
            .unsampled = figure(steps->unsampled),
        };
    }
}

const struct table_class steps_table = {
    .key = "steps",
    .panel = "steps",
    .name_key = "phase",
    .row_size = sizeof(struct steps_row),
    .columns = steps_columns,
    .heading = "Steps",
    .fill = fill_steps,
};
