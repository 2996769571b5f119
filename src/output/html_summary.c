#include "output/html_summary.h"

#include "model/limit.h"
#include "model/rates.h"
#include "output/html_table.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/advice.h"
#include "view/end.h"
#include "view/findings.h"
#include "view/limit.h"
#include "view/tokens.h"

static struct cell rate(double per_s, bool is_estimate)
{
    struct cell cell;
    TEXT_FORMAT(cell.text, "%s%s", is_estimate ? "~" : "", html_figure(per_s, UNIT_NUMBER).text);
    return cell;
}

static void say_speed(const struct html *html, const struct scope *scope,
                      const struct tokens_row *tokens)
{
    const char *why = scope->delta->run.tokens_why;
    bool has_decode = tokens->decode_per_s > 0, has_prefill = tokens->prefill_per_s > 0;
    if (has_decode)
        html_put(html, "It generated <b>%s tokens/s</b>%s",
                 rate(tokens->decode_per_s, tokens->estimated).text, has_prefill ? " and" : ". ");
    if (has_prefill)
        html_put(html, "%s read prompts at <b>%s tokens/s</b>. ", has_decode ? "" : "It",
                 rate(tokens->prefill_per_s, tokens->estimated).text);
    if (has_decode || has_prefill)
        return;
    if (tokens->graphs_per_s > 0)
        html_put(html, "It computed <b>%s graphs/s</b>. ", rate(tokens->graphs_per_s, false).text);
    else if (isnan(tokens->steps))
        html_put(html, "Its speed could not be measured%s%s. ", why[0] ? ": " : "", why);
    else
        html_put(html, "It finished no step while it was watched. ");
}

static void say_clients(const struct html *html, const struct tokens_row *tokens)
{
    double requests = figure(tokens->figures.requests);
    const struct percentiles *ttft_ms = &tokens->service.ttft_ms;
    if (!(requests > 0 && (ttft_ms->p50 > 0 || tokens->first_token_ms > 0)))
        return;
    html_put(html, "It served %s request%s", format_short(requests, UNIT_ID).text,
             requests == 1 ? "" : "s");
    if (ttft_ms->p50 > 0) {
        html_put(html, ", and clients waited <b>%s</b> for the first token",
                 html_figure(ttft_ms->p50, UNIT_MILLIS).text);
        if (ttft_ms->worst > ttft_ms->p50)
            html_put(html, " at the median and <b>%s</b> at worst",
                     html_figure(ttft_ms->worst, UNIT_MILLIS).text);
    } else {
        html_put(html, ", with a mean of %s to the first token",
                 html_figure(tokens->first_token_ms, UNIT_MILLIS).text);
        if (tokens->queue_ms > tokens->first_token_ms / 10)
            html_put(html, " after ~%s in the queue",
                     html_figure(tokens->queue_ms, UNIT_MILLIS).text);
    }
    html_put(html, ". ");
}

static void say_limit(const struct html *html, const struct scope *scope,
                      const struct tokens_row *tokens)
{
    if (tokens->of_limit_pct > 0)
        html_put(
            html, "Generation reached <b>~%s%%</b> of the ~%s tokens/s that the %s allows. %s ",
            format_short(tokens->of_limit_pct, UNIT_COUNT).text,
            rate(tokens->limit_per_s, false).text, tokens->bound, limit_verdict(scope->delta).text);
    if (tokens->prefill_of_limit_pct > 0)
        html_put(html, "Prompts reached <b>~%s%%</b> of the ~%s tokens/s that the %s allows. ",
                 format_short(tokens->prefill_of_limit_pct, UNIT_COUNT).text,
                 rate(tokens->prefill_limit_per_s, false).text, tokens->prefill_bound);
}

static void say_findings(const struct html *html, const struct scope *scope,
                         const struct tokens_row *tokens)
{
    const struct finding_list *findings = scope->findings;
    if (findings->count)
        html_put(html, "What slowed it: ");
    else if (tokens->steps > 0)
        html_put(html, "No cause of slowness was found.");
    for (size_t i = 0; i < findings->count; i++) {
        size_t later = findings->count - 1 - i;
        html_put(html, "<b class=cause>%s</b>%s%s", findings->at[i].id,
                 findings->at[i].is_up ? "" : " for a time",
                 later > 1 ? ", "
                 : later   ? " and "
                           : ".");
    }
}

static void say_end(const struct html *html, const struct snapshot *total)
{
    if (end_name(&total->run) && total->run.exit_status != 0)
        html_put(html, "<p class=verdict>It <b class=cause>%s</b>. %s</p>\n",
                 end_phrase(&total->run).text, end_account(total).text);
}

void html_write_verdict(const struct html *html, const struct scope *scope)
{
    const struct tokens_row tokens = tokens_summarise(scope->delta);
    html_put(html, "<p class=verdict>");
    say_speed(html, scope, &tokens);
    say_clients(html, &tokens);
    say_limit(html, scope, &tokens);
    say_findings(html, scope, &tokens);
    html_put(html, "</p>\n");
    say_end(html, scope->delta);
}

/* A key of the tokens table, with another one in small print. */
static const struct tile {
    const char *key, *title, *unit;
    const char *small_key, *small_title;
    bool is_estimate, is_scaled;
    bool is_substitute; /* for the times from arrival, where those are unknown */
} tiles[] = {
    { "decode_per_s", "Generation", "tok/s", "decode", "tokens", .is_scaled = true },
    { "of_limit_pct", "Of the limit", "", "limit_per_s", "tok/s", .is_estimate = true },
    { "prefill_per_s", "Prompts", "tok/s", "prefill", "tokens", .is_scaled = true },
    { "prefill_of_limit_pct", "Of their limit", "", "prefill_limit_per_s", "tok/s",
      .is_estimate = true },
    { "first_token_p50_ms", "First token, p50", "", "first_token_p99_ms", "at p99",
      .is_substitute = true },
    { "gap_p50_ms", "Token gap, p50", "", "gap_p99_ms", "at p99", .is_scaled = false },
    { "queue_ms", "Queue, mean", "", NULL, NULL, .is_estimate = true, .is_substitute = true },
    { "cached_pct", "Prompts cached", "", "cached", "tokens", .is_scaled = false },
    { "accepted_pct", "Drafts kept", "", "drafted", "drafted", .is_scaled = false },
};

void html_write_figures(const struct html *html, const struct scope *scope)
{
    struct table tokens = { .class = &tokens_table };
    table_fill(&tokens, scope);
    bool is_scaled = html_number(&tokens, 0, "estimated") > 0;
    html_put(html, "<div class=tiles>\n");
    for (const struct tile *tile = tiles; tile < tiles + COUNT_OF(tiles); tile++) {
        if (!(html_number(&tokens, 0, tile->key) > 0) ||
            (tile->is_substitute && figure(scope->delta->waits.count) > 0))
            continue;
        const char *mark = tile->is_estimate || (tile->is_scaled && is_scaled) ? "~" : "";
        html_put(html, "<div data-key=%s>%s<p><b>%s%s</b> %s</p>", tile->key, tile->title, mark,
                 html_cell(&tokens, 0, tile->key).text, tile->unit);
        if (tile->small_key)
            html_put(html, "%s%s %s", mark, html_cell(&tokens, 0, tile->small_key).text,
                     tile->small_title);
        html_put(html, "</div>\n");
    }
    html_put(html, "</div>\n");
    table_free(&tokens);
}

void html_write_findings(const struct html *html, const struct scope *scope)
{
    if (scope->findings->count)
        html_put(html, "<h2>What to change</h2>\n");
    FOR_EACH (finding, *scope->findings) {
        html_put(html, "<div class=\"finding %s\"><p class=facts><b>%s</b>",
                 finding->is_up ? "up" : "cleared", finding->id);
        html_put(html, "<span>%s</span></p>\n<p>%s</p>\n<p class=note>%s</p></div>\n",
                 finding_times(finding, scope->is_local_time).text, finding->text,
                 finding->explanation);
    }
    struct table advice = { .class = &advice_table };
    table_fill(&advice, scope);
    for (size_t i = 0; i < advice.rows.count; i++) {
        const struct advice_row *row = table_row(&advice, i);
        if (row->heading[0])
            html_put(html, "<p>%s:</p>\n", row->heading);
        html_put(html, "<pre class=advice>%s</pre>\n", row->text);
    }
    table_free(&advice);
}

static void put_text(const struct html *html, const char *title, const char *text)
{
    if (text[0])
        html_put(html, "<dt>%s<dd>%s\n", title, text);
}

static void put_figure(const struct html *html, const char *title, const char *mark, double value,
                       enum unit unit)
{
    if (format_exact(value, unit).text[0])
        html_put(html, "<dt>%s<dd>%s%s\n", title, mark, html_figure(value, unit).text);
}

static void put_peak(const struct html *html, const char *title, uint64_t peak, const char *with)
{
    if (peak != UNKNOWN)
        html_put(html, "<dt>%s<dd>%s Gop/s, %s\n", title,
                 html_figure(figure(peak) / 1e9, UNIT_NUMBER).text, with);
}

void html_write_settings(const struct html *html, const struct scope *scope)
{
    const struct snapshot *total = scope->delta;
    const struct machine *machine = &total->machine;
    html_put(html, "<h2>Machine and settings</h2>\n<div class=settings><dl>");
    put_text(html, "Host", total->run.host);
    put_text(html, "CPU", machine->cpu);
    put_figure(html, "Usable CPUs", "", figure(machine->usable_cpus), UNIT_ID);
    put_figure(html, "CPU quota, cores", "", figure(machine->quota_permille) / 1000, UNIT_NUMBER);
    put_text(html, "CPU features", machine->simd);
    put_figure(html, "Memory", "", figure(machine->memory_bytes), UNIT_BYTES);
    put_figure(html, "Bandwidth, GB/s", "", limit_of(total, PHASE_DECODE).bandwidth / 1e9,
               UNIT_NUMBER);
    put_peak(html, "8-bit peak", machine->int8_peak, machine->int8_instructions);
    put_peak(html, "Float peak", machine->float_peak, machine->float_instructions);
    put_text(html, "Watched by", total->run.source);
    put_figure(html, "Cost of watching", "~", rate_overhead_pct(total), UNIT_PERCENT);
    put_figure(html, "Steps traced", "", rate_traced_pct(total), UNIT_PERCENT);

    html_put(html, "</dl><dl>");
    put_text(html, "File", total->run.model_file);
    put_figure(html, "Size", "", figure(total->run.model_bytes), UNIT_BYTES);
    put_text(html, "Weights", total->setup.weight_type);
    put_text(html, "KV cache", total->setup.kv_type);
    put_figure(html, "Context", "", figure(total->setup.context), UNIT_COUNT);
    put_figure(html, "Slots", "", figure(total->setup.slots), UNIT_COUNT);
    put_figure(html, "Loaded in", "~", figure(total->run.load_ns) / NS_PER_MS, UNIT_MILLIS);

    html_put(html, "</dl><dl>");
    put_text(html, "Engine", total->run.engine);
    put_figure(html, "Build", "", figure(total->setup.build), UNIT_ID);
    put_text(html, "ggml", total->run.version);
    put_figure(html, "Threads", "", figure(total->run.compute_threads), UNIT_COUNT);
    put_text(html, "Flash attention", total->setup.flash_attention);
    put_figure(html, "Batch", "", figure(total->setup.batch), UNIT_COUNT);
    put_figure(html, "Micro-batch", "", figure(total->setup.micro_batch), UNIT_COUNT);
    put_text(html, "Uses", total->run.simd);
    html_put(html, "</dl></div>\n");
}
