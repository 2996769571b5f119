#include "view/tokens.h"

#include "model/limit.h"
#include "model/rates.h"
#include "util/clock.h"
#include "view/tables.h"

#define SERVICE(key, member, ...) DATA_FIGURE(tokens_row, key, service.member, __VA_ARGS__)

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
    DATA_FIGURE(tokens_row, mixed_steps, figures.mixed_steps, UNIT_COUNT,
                "those with both kinds of token"),
    DATA_FIGURE(tokens_row, inferred_steps, figures.inferred_steps, UNIT_COUNT,
                "those whose split is an estimate"),
    DATA_COLUMN(tokens_row, graphs, UNIT_COUNT, "whole graphs computed"),
    DATA_COLUMN(tokens_row, graphs_per_s, UNIT_NUMBER, "over the time spent computing them"),
    DATA_FIGURE(tokens_row, open_step_ms, figures.open_step_ns, UNIT_MILLIS,
                "the age of the step under way", .metric = "open_step_seconds"),
    ESTIMATED_COLUMN(tokens_row),
    DATA_FIGURE(tokens_row, cached, figures.cached, UNIT_COUNT,
                "prompt tokens that were in the cache already", .metric = "cached_tokens_total"),
    DATA_COLUMN(tokens_row, cached_pct, UNIT_PERCENT, "their share of all prompt tokens"),
    DATA_FIGURE(tokens_row, drafted, figures.drafted, UNIT_COUNT,
                "drafted tokens that the model checked", .metric = "drafted_tokens_total"),
    DATA_FIGURE(tokens_row, accepted, figures.accepted, UNIT_COUNT,
                "drafted tokens that the model kept", .metric = "accepted_tokens_total"),
    DATA_COLUMN(tokens_row, accepted_pct, UNIT_PERCENT, "their share of the drafted"),
    DATA_FIGURE(tokens_row, requests, figures.requests, UNIT_COUNT, "requests that ended",
                .metric = "requests_total"),
    DATA_FIGURE(tokens_row, waiting, figures.waiting, UNIT_COUNT, "clients in the queue",
                .metric = "waiting_clients"),
    DATA_COLUMN(tokens_row, queue_ms, UNIT_MILLIS, "the mean wait there"),
    DATA_COLUMN(tokens_row, first_token_p50_ms, UNIT_MILLIS, "the median time to first token"),
    DATA_COLUMN(tokens_row, first_token_p99_ms, UNIT_MILLIS, "99% of first tokens came sooner"),
    DATA_COLUMN(tokens_row, gap_p50_ms, UNIT_MILLIS, "the median gap between a request's tokens"),
    DATA_COLUMN(tokens_row, gap_p99_ms, UNIT_MILLIS, "99% of gaps were shorter"),
    DATA_COLUMN(tokens_row, limit_per_s, UNIT_NUMBER,
                "the most that decoding could reach: an estimate"),
    DATA_COLUMN(tokens_row, of_limit_pct, UNIT_PERCENT, "the share of that which decoding reached"),
    DATA_COLUMN(tokens_row, bandwidth_gb_per_s, UNIT_NUMBER, "that the limit goes by"),
    DATA_COLUMN(tokens_row, step_bytes, UNIT_BYTES, "that a decode step reads: an estimate"),
    DATA_FIGURE(tokens_row, reprocessed, figures.reprocessed, UNIT_COUNT,
                "prompt tokens that had been read before"),
    SERVICE(ttft_p50_ms, ttft_ms.p50, UNIT_MILLIS, "the median time from arrival to first token"),
    SERVICE(ttft_p95_ms, ttft_ms.p95, UNIT_MILLIS, "95% of first tokens came sooner"),
    SERVICE(ttft_worst_ms, ttft_ms.worst, UNIT_MILLIS, "the longest wait for a first token"),
    SERVICE(user_p50_per_s, user_per_s.p50, UNIT_NUMBER, "the median of a request's tokens/s"),
    SERVICE(user_p95_per_s, user_per_s.p95, UNIT_NUMBER, "95% of requests got more"),
    SERVICE(user_worst_per_s, user_per_s.worst, UNIT_NUMBER, "the least that a request got"),
    SERVICE(total_p50_ms, total_ms.p50, UNIT_MILLIS, "the median time from arrival to the end"),
    SERVICE(total_p95_ms, total_ms.p95, UNIT_MILLIS, "95% of requests ended sooner"),
    SERVICE(total_worst_ms, total_ms.worst, UNIT_MILLIS, "the longest request"),
    SERVICE(cancelled, cancelled, UNIT_COUNT, "requests that their clients gave up on"),
    SERVICE(wasted_ms, wasted_ms, UNIT_MILLIS, "the model's time that went into those"),
    SERVICE(truncated_tokens, truncated_tokens, UNIT_COUNT, "prompt tokens that were cut off"),
    DATA_COLUMN(tokens_row, bound, UNIT_TEXT, "what sets decoding's limit: memory or arithmetic"),
    DATA_COLUMN(tokens_row, step_operations, UNIT_COUNT,
                "that a decode step computes: an estimate"),
    DATA_COLUMN(tokens_row, prefill_limit_per_s, UNIT_NUMBER,
                "the most that prompts could reach: an estimate"),
    DATA_COLUMN(tokens_row, prefill_of_limit_pct, UNIT_PERCENT,
                "the share of that which they reached"),
    DATA_COLUMN(tokens_row, prefill_bound, UNIT_TEXT, "what sets that limit"),
    DATA_COLUMN(tokens_row, prefill_token_operations, UNIT_COUNT,
                "computed for each prompt token: an estimate"),
    METRIC_FIGURE(tokens_row, between_steps_seconds_total, figures.between_ns, UNIT_MILLIS,
                  "time outside the model in generation"),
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

/* `longest_ns` is exact, but of those requests only that still have a row. */
static struct percentiles percentiles_ms(const struct histogram *waits, double longest_ns)
{
    double worst_ns = wait_quantile_ns(waits, 1);
    if (longest_ns > 0 && worst_ns > 0 &&
        bucket_of((uint64_t)(longest_ns / NS_PER_US)) ==
            bucket_of((uint64_t)(worst_ns / NS_PER_US)))
        worst_ns = longest_ns;
    bool is_one = histogram_count(waits) == 1;
    return (struct percentiles){
        (is_one ? worst_ns : fmin(wait_quantile_ns(waits, 0.5), worst_ns)) / NS_PER_MS,
        (is_one ? worst_ns : fmin(wait_quantile_ns(waits, 0.95), worst_ns)) / NS_PER_MS,
        worst_ns / NS_PER_MS,
    };
}

struct service service_summarise(const struct snapshot *delta)
{
    const struct waits *waits = &delta->waits;
    double ttft_ns = 0, total_ns = 0, token_ns = 0;
    FOR_EACH (request, delta->requests) {
        if (request->ended != 1 || request->total_ns == UNKNOWN)
            continue;
        ttft_ns = fmax(ttft_ns, figure(request->ttft_ns));
        total_ns = fmax(total_ns, figure(request->total_ns));
        token_ns =
            fmax(token_ns, ratio(figure(request->decode_ns), figure(request->decode_tokens)));
    }
    const struct percentiles token_ms = percentiles_ms(&waits->token, token_ns);
    return (struct service){
        .ttft_ms = percentiles_ms(&waits->ttft, ttft_ns),
        .total_ms = percentiles_ms(&waits->total, total_ns),
        .user_per_s = { ratio(1000, token_ms.p50), ratio(1000, token_ms.p95),
                        ratio(1000, token_ms.worst) },
        .count = figure(waits->count),
        .cancelled = figure(waits->cancelled),
        .wasted_ms = figure(waits->wasted_ns) / NS_PER_MS,
        .truncated_tokens = figure(waits->truncated_tokens),
    };
}

struct tokens_row tokens_summarise(const struct snapshot *delta)
{
    const struct tokens *tokens = &delta->tokens;
    bool is_probed = tokens->graphs != UNKNOWN || tokens->decode != UNKNOWN;
    double cached = figure(tokens->cached);
    const struct limit limit = limit_of(delta, PHASE_DECODE),
                       prompts = limit_of(delta, PHASE_PREFILL);
    struct tokens_row row = {
        .figures = *tokens,
        .service = service_summarise(delta),
        .decode = figure(tokens->decode),
        .prefill = figure(tokens->prefill),
        .decode_per_s = rate_decode_per_s(delta),
        .prefill_per_s = rate_prefill_per_s(delta),
        .first_token_ms =
            ratio(figure(tokens->first_token_ns), figure(tokens->first_tokens)) / NS_PER_MS,
        .sequences_per_step = ratio(figure(tokens->sequences), figure(tokens->sequence_steps)),
        .outside_pct = rate_outside_pct(delta),
        .steps = is_probed ? (double)rate_steps(delta) : NAN,
        .graphs = figure(tokens->graphs),
        .graphs_per_s = rate_graphs_per_s(delta),
        .cached_pct = 100 * ratio(cached, cached + figure(tokens->prefill)),
        .accepted_pct = 100 * ratio(figure(tokens->accepted), figure(tokens->drafted)),
        .queue_ms = ratio(figure(tokens->queue_ns), figure(tokens->queued)) / NS_PER_MS,
        .first_token_p50_ms = quantile_ms(&tokens->first_token_latency, 0.5),
        .first_token_p99_ms = quantile_ms(&tokens->first_token_latency, 0.99),
        .gap_p50_ms = quantile_ms(&tokens->gap_latency, 0.5),
        .gap_p99_ms = quantile_ms(&tokens->gap_latency, 0.99),
        .limit_per_s = limit.per_s,
        .of_limit_pct = limit.reached_pct,
        .bandwidth_gb_per_s = limit.bandwidth / 1e9,
        .step_bytes = limit.step.bytes > 0 ? limit.step.bytes : NAN,
        .bound = limit.bound,
        .step_operations = limit.step.int8 + limit.step.floats,
        .prefill_limit_per_s = prompts.per_s,
        .prefill_of_limit_pct = prompts.reached_pct,
        .prefill_bound = prompts.bound,
        .prefill_token_operations =
            ratio(prompts.step.count * (prompts.step.int8 + prompts.step.floats), prompts.tokens),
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
    struct steps figures;
    double mean_ms, p50_ms, p99_ms;
};

/* clang-format off */
static const struct column steps_columns[] = {
    COLUMN(steps_row, phase,     "PHASE",       UNIT_TEXT,   7, 0, 0, "what kind of step"),
    FIGURE(steps_row, steps, figures.steps, "STEPS", UNIT_COUNT, 6, 0, 0, "passes of the model"),
    FIGURE(steps_row, total_ms, figures.ns, "TOTAL", UNIT_MILLIS, 6, 0, 0, "the time in them"),
    COLUMN(steps_row, mean_ms,   "MEAN",        UNIT_MILLIS, 6, 0, 0, "the mean step"),
    COLUMN(steps_row, p50_ms,    "P50",         UNIT_MILLIS, 6, 0, 0, "the median step"),
    COLUMN(steps_row, p99_ms,    "P99",         UNIT_MILLIS, 6, 0, 0, "99% were faster"),
    FIGURE(steps_row, traced, figures.traced, "TRACED", UNIT_COUNT, 6, 0, 0,
           "steps whose ops were timed"),
    FIGURE(steps_row, detailed, figures.detailed, "DETAILED", UNIT_COUNT, 6, 0, 0,
           "those timed by tensor too"),
    FIGURE(steps_row, unsampled, figures.unsampled, "NOT SAMPLED", UNIT_COUNT, 6, 0, 0,
           "steps in no op's figures"),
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
            .figures = *steps,
            .mean_ms = ratio(figure(steps->ns), figure(steps->steps)) / NS_PER_MS,
            .p50_ms = quantile_ms(&steps->latency, 0.5),
            .p99_ms = quantile_ms(&steps->latency, 0.99),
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
