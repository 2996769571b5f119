#include "output/html_summary.h"

#include <string.h>

#include "model/rates.h"
#include "output/html_table.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/findings.h"
#include "view/limit.h"
#include "view/tokens.h"

static struct cell rate(double per_s, bool is_estimate)
{
    struct cell cell;
    TEXT_FORMAT(cell.text, "%s%s", is_estimate ? "~" : "", html_figure(per_s, UNIT_NUMBER).text);
    return cell;
}

static struct cell whole_percent(double percent)
{
    struct cell cell;
    TEXT_FORMAT(cell.text, "%s%%", format_short(percent, UNIT_COUNT).text);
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
    if (!(figure(tokens->figures.requests) > 0 && tokens->first_token_ms > 0))
        return;
    html_put(html, "It served %s request%s, with a mean of %s to the first token",
             format_short(figure(tokens->figures.requests), UNIT_ID).text,
             figure(tokens->figures.requests) == 1 ? "" : "s",
             html_figure(tokens->first_token_ms, UNIT_MILLIS).text);
    if (tokens->queue_ms > tokens->first_token_ms / 10)
        html_put(html, " after ~%s in the queue", html_figure(tokens->queue_ms, UNIT_MILLIS).text);
    html_put(html, ". ");
}

static void say_limit(const struct html *html, const struct scope *scope,
                      const struct tokens_row *tokens)
{
    if (tokens->of_limit_pct > 0)
        html_put(html,
                 "Generation reached <b>~%s</b> of the ~%s tokens/s that the memory allows. %s ",
                 whole_percent(tokens->of_limit_pct).text, rate(tokens->limit_per_s, false).text,
                 limit_verdict(scope->delta).text);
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

void html_write_verdict(const struct html *html, const struct scope *scope)
{
    const struct tokens_row tokens = tokens_summarise(scope->delta);
    html_put(html, "<p class=verdict>");
    say_speed(html, scope, &tokens);
    say_clients(html, &tokens);
    say_limit(html, scope, &tokens);
    say_findings(html, scope, &tokens);
    html_put(html, "</p>\n");
}

/* A key of the tokens table, with another one in small print. */
static const struct tile {
    const char *key, *title, *unit;
    const char *small_key, *small_title;
    bool is_estimate, is_scaled;
} tiles[] = {
    { "decode_per_s", "Generation", "tok/s", "decode", "tokens", .is_scaled = true },
    { "of_limit_pct", "Of the limit", "", "limit_per_s", "tok/s", .is_estimate = true },
    { "prefill_per_s", "Prompts", "tok/s", "prefill", "tokens", .is_scaled = true },
    { "first_token_p50_ms", "First token, p50", "", "first_token_p99_ms", "at p99", false, false },
    { "gap_p50_ms", "Token gap, p50", "", "gap_p99_ms", "at p99", false, false },
    { "queue_ms", "Queue, mean", "", NULL, NULL, .is_estimate = true },
    { "cached_pct", "Prompts cached", "", "cached", "tokens", false, false },
    { "accepted_pct", "Drafts kept", "", "drafted", "drafted", false, false },
};

void html_write_figures(const struct html *html, const struct scope *scope)
{
    struct table tokens = { .class = &tokens_table };
    table_fill(&tokens, scope);
    bool is_scaled = html_number(&tokens, 0, "estimated") > 0;
    html_put(html, "<div class=tiles>\n");
    for (const struct tile *tile = tiles; tile < tiles + COUNT_OF(tiles); tile++) {
        if (!(html_number(&tokens, 0, tile->key) > 0))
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
    const struct finding_list *findings = scope->findings;
    if (findings->count)
        html_put(html, "<h2>What to change</h2>\n");
    for (const struct finding *finding = findings->at; finding < findings->at + findings->count;
         finding++) {
        html_put(html, "<div class=\"finding %s\"><p class=facts><b>%s</b>",
                 finding->is_up ? "up" : "cleared", finding->id);
        html_put(html, "<span>%s</span></p>\n<p>%s</p>\n<p class=note>%s</p></div>\n",
                 finding_times(finding).text, finding->text, finding->explanation);
    }
}

static void put_setting(const struct html *html, const char *title, const char *mark,
                        struct cell value)
{
    if (value.text[0] && strcmp(value.text, html_figure(NAN, UNIT_ID).text) != 0)
        html_put(html, "<dt>%s<dd>%s%s\n", title, mark, value.text);
}

struct setting {
    const char *key, *title, *mark;
};

/* `settings` ends with a null key. */
static void put_settings(const struct html *html, const struct scope *scope,
                         const struct table_class *class, const struct setting *settings)
{
    struct table table = { .class = class };
    table_fill(&table, scope);
    for (; settings->key; settings++)
        put_setting(html, settings->title, settings->mark, html_cell(&table, 0, settings->key));
    table_free(&table);
}

static struct cell text_cell(const char *text)
{
    struct cell cell;
    TEXT_SET(cell.text, text);
    return cell;
}

static void put_machine(const struct html *html, const struct snapshot *delta)
{
    const struct machine *machine = &delta->machine;
    put_setting(html, "Host", "", text_cell(delta->run.host));
    put_setting(html, "CPU", "", text_cell(machine->cpu));
    put_setting(html, "Usable CPUs", "", html_figure(figure(machine->usable_cpus), UNIT_ID));
    put_setting(html, "CPU quota, cores", "",
                html_figure(figure(machine->quota_permille) / 1000, UNIT_NUMBER));
    put_setting(html, "CPU features", "", text_cell(machine->simd));
    put_setting(html, "Memory", "", html_figure(figure(machine->memory_bytes), UNIT_BYTES));
    put_setting(html, "Bandwidth, GB/s", "",
                html_figure(tokens_summarise(delta).bandwidth_gb_per_s, UNIT_NUMBER));
    put_setting(html, "Memory in use", "",
                html_figure(figure(machine->resident_bytes), UNIT_BYTES));
    put_setting(html, "Memory allowed", "",
                html_figure(figure(machine->memory_limit_bytes), UNIT_BYTES));
}

void html_write_settings(const struct html *html, const struct scope *scope)
{
    static const struct setting model[] = {
        { "model_file", "File", "" },      { "model_bytes", "Size", "" },
        { "weight_type", "Weights", "" },  { "kv_type", "KV cache", "" },
        { "context_size", "Context", "" }, { "slots", "Slots", "" },
        { "load_ms", "Loaded in", "~" },   { 0 },
    };
    static const struct setting engine[] = {
        { "engine", "Engine", "" },
        { "build", "Build", "" },
        { "version", "ggml", "" },
        { "compute_threads", "Threads", "" },
        { "flash_attention", "Flash attention", "" },
        { "batch_size", "Batch", "" },
        { "micro_batch_size", "Micro-batch", "" },
        { "simd", "Uses", "" },
        { 0 },
    };
    static const struct setting watching[] = {
        { "estimate_pct", "Cost of watching", "~" },
        { "traced_pct", "Steps traced", "" },
        { 0 },
    };
    html_put(html, "<h2>Machine and settings</h2>\n<div class=settings><dl>");
    put_machine(html, scope->delta);
    put_setting(html, "Watched by", "", text_cell(scope->delta->run.source));
    put_settings(html, scope, &overhead_table, watching);
    html_put(html, "</dl><dl>");
    put_settings(html, scope, &target_table, model);
    html_put(html, "</dl><dl>");
    put_settings(html, scope, &target_table, engine);
    html_put(html, "</dl></div>\n");
}
