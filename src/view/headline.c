#include "view/headline.h"

#include <inttypes.h>
#include <string.h>

#include "model/rates.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/format.h"
#include "view/tokens.h"

void headline_add(struct headline *line, int rank, enum tone tone, const char *format, ...)
{
    if (line->count == MAX_PHRASES)
        return;
    struct phrase *phrase = &line->at[line->count];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(phrase->text, sizeof phrase->text, format, arguments);
    va_end(arguments);
    phrase->rank = rank;
    phrase->tone = tone;
    phrase->is_name = false;
    line->count += phrase->text[0] != '\0';
}

void headline_add_name(struct headline *line, int rank, enum tone tone, const char *name)
{
    size_t before = line->count;
    headline_add(line, rank, tone, "%s", name);
    if (line->count > before)
        line->at[before].is_name = true;
}

static void add_figure(struct headline *line, int rank, const char *label, double value,
                       enum unit unit)
{
    if (!isnan(value))
        headline_add(line, rank, TONE_PLAIN, "%s%s", label, format_short(value, unit).text);
}

void headline_add_target(struct headline *line, const struct run *run)
{
    char process[sizeof run->name + 32];
    TEXT_FORMAT(process, "%s %s", run->name, format_short(figure(run->pid), UNIT_ID).text);
    headline_add_name(line, 0, TONE_STRONG, run->host);
    headline_add_name(line, 0, TONE_STRONG, process);
    headline_add_name(line, 2, TONE_PLAIN, run->model);
    if (figure(run->compute_threads) > 0)
        headline_add(line, 3, TONE_PLAIN, "%" PRIu64 " thread%s", run->compute_threads,
                     run->compute_threads == 1 ? "" : "s");
}

void headline_add_engine(struct headline *line, const struct run *run)
{
    if (strcmp(run->engine, "ggml") != 0 || !run->version[0])
        headline_add(line, 5, TONE_PLAIN, "%s", run->engine);
    if (run->version[0])
        headline_add(line, 4, TONE_PLAIN, "ggml %s", run->version);
    headline_add(line, 1, TONE_PLAIN, "%s", run->source);
    add_figure(line, 4, "loaded in ~", figure(run->load_ns) / NS_PER_MS, UNIT_MILLIS);
}

void headline_add_setup(struct headline *line, const struct setup *setup)
{
    headline_add(line, 0, TONE_PLAIN, "%s", setup->weight_type);
    if (setup->flash_attention[0])
        headline_add(line, 2, TONE_PLAIN, "fa %s", setup->flash_attention);
    if (setup->kv_type[0])
        headline_add(line, 3, TONE_PLAIN, "kv %s", setup->kv_type);
    if (setup->slots != UNKNOWN)
        headline_add(line, 1, TONE_PLAIN, "%" PRIu64 " slot%s", setup->slots,
                     setup->slots == 1 ? "" : "s");
    add_figure(line, 4, "ctx ", figure(setup->context), UNIT_ID);
    add_figure(line, 6, "batch ", figure(setup->batch), UNIT_ID);
    add_figure(line, 7, "ubatch ", figure(setup->micro_batch), UNIT_ID);
    add_figure(line, 5, "build ", figure(setup->build), UNIT_ID);
}

void headline_add_cost(struct headline *line, const struct snapshot *delta)
{
    add_figure(line, 1, "overhead ~", rate_overhead_pct(delta), UNIT_PERCENT);
    add_figure(line, 3, "traced ", rate_traced_pct(delta), UNIT_PERCENT);
    if (figure(delta->cost.lost) > 0)
        headline_add(line, 0, TONE_WARNING, "lost %" PRIu64, delta->cost.lost);
    if (figure(delta->cost.dropped) > 0)
        headline_add(line, 0, TONE_WARNING, "dropped %" PRIu64, delta->cost.dropped);
}

static void add_percentiles(struct headline *line, int rank, const char *name,
                            struct percentiles of, enum unit unit)
{
    if (!isnan(of.p50))
        headline_add(line, rank, TONE_PLAIN, "%s p50 %s p95 %s worst %s", name,
                     format_short(of.p50, unit).text, format_short(of.p95, unit).text,
                     format_short(of.worst, unit).text);
}

void headline_add_service(struct headline *line, const struct service *service)
{
    add_percentiles(line, 0, "TTFT", service->ttft_ms, UNIT_MILLIS);
    add_percentiles(line, 2, "tok/s", service->user_per_s, UNIT_NUMBER);
    add_percentiles(line, 3, "total", service->total_ms, UNIT_MILLIS);
    if (service->cancelled > 0)
        add_figure(line, 1, "cancelled ", service->cancelled, UNIT_COUNT);
}

static void add_limit(struct headline *line, double pct, const char *bound, double per_s)
{
    if (!isnan(per_s))
        headline_add(line, 0, TONE_PLAIN, "~%.0f%% of %s limit ~%s", pct, bound,
                     format_short(per_s, UNIT_NUMBER).text);
}

void headline_add_limit(struct headline *line, const struct tokens_row *tokens)
{
    add_limit(line, tokens->of_limit_pct, tokens->bound, tokens->limit_per_s);
}

void headline_add_prefill_limit(struct headline *line, const struct tokens_row *tokens)
{
    add_limit(line, tokens->prefill_of_limit_pct, tokens->prefill_bound,
              tokens->prefill_limit_per_s);
}

void headline_add_steps(struct headline *line, const struct tokens_row *tokens)
{
    add_figure(line, 0, "step p50 ", tokens->step_p50_ms, UNIT_MILLIS);
    add_figure(line, 1, "p99 ", tokens->step_p99_ms, UNIT_MILLIS);
}

void headline_add_first_token(struct headline *line, const struct tokens_row *tokens)
{
    add_figure(line, 0, "first token ", tokens->first_token_ms, UNIT_MILLIS);
}

void headline_add_cache(struct headline *line, const struct tokens_row *tokens)
{
    add_figure(line, figure(tokens->figures.cached) > 0 ? 1 : 4, "cached ", tokens->cached_pct,
               UNIT_PERCENT);
}

void headline_add_drafts(struct headline *line, const struct tokens_row *tokens)
{
    add_figure(line, 1, "drafts kept ", tokens->accepted_pct, UNIT_PERCENT);
}

void headline_add_gaps(struct headline *line, const struct tokens_row *tokens)
{
    add_figure(line, 0, "gap p50 ", tokens->gap_p50_ms, UNIT_MILLIS);
    add_figure(line, 1, "p99 ", tokens->gap_p99_ms, UNIT_MILLIS);
}

/* A recording that has no account of waits has estimates of the queue. */
static const char *queue_mark(const struct tokens_row *tokens)
{
    return isnan(tokens->service.count) ? "~" : "";
}

void headline_add_waiting(struct headline *line, const struct tokens_row *tokens)
{
    double waiting = figure(tokens->figures.waiting);
    if (!isnan(waiting))
        headline_add(line, waiting > 0 ? 0 : 5, waiting > 0 ? TONE_WARNING : TONE_PLAIN,
                     "waiting %s%s", queue_mark(tokens), format_short(waiting, UNIT_COUNT).text);
}

void headline_add_queue(struct headline *line, const struct tokens_row *tokens)
{
    if (!isnan(tokens->queue_ms))
        headline_add(line, 0, TONE_PLAIN, "queue %s%s", queue_mark(tokens),
                     format_short(tokens->queue_ms, UNIT_MILLIS).text);
}

void headline_add_serving(struct headline *line, const struct tokens_row *tokens)
{
    add_figure(line, 3, "sequences/step ", tokens->sequences_per_step, UNIT_NUMBER);
    add_figure(line, 2, "outside the model ", tokens->outside_pct, UNIT_PERCENT);
}
