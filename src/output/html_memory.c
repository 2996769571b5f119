#include "output/html_memory.h"

#include "output/html_table.h"

/* Below this share of the limit, a second bar has the engine's parts alone. */
enum { ZOOM_BELOW_PCT = 25 };

static void write_bar(const struct html *html, const struct memory_limit_row *row, double whole,
                      double elsewhere)
{
    html_put(html, "<span class=wait>");
    for (enum memory_part part = 0; part < MEMORY_PARTS; part++)
        html_write_part(html, memory_part_names[part], row->part_bytes[part], whole,
                        html_figure(row->part_bytes[part], UNIT_BYTES).text);
    html_write_part(html, "elsewhere", elsewhere, whole, html_figure(elsewhere, UNIT_BYTES).text);
    html_put(html, "</span>\n");
}

static void write_key(const struct html *html, const char *name, bool is_estimate, double bytes,
                      const char *meaning)
{
    html_put(html, "<p class=in-%s><b>%s %s%s</b> %s</p>\n", name, name, is_estimate ? "~" : "",
             html_figure(bytes, UNIT_BYTES).text, meaning);
}

static void write_device(const struct html *html, const struct table *limits, size_t index)
{
    static const char *const meanings[MEMORY_PARTS] = {
        [MEMORY_WEIGHTS] = "mapped, copied or repacked",
        [MEMORY_KV_CACHE] = "grows with the context",
        [MEMORY_STATE] = "of recurrent layers",
        [MEMORY_COMPUTE] = "a graph's working memory",
        [MEMORY_PROMPT_CACHE] = "saved prompts and checkpoints",
        [MEMORY_OTHER] = "the rest of the engine",
    };
    const struct memory_limit_row *row = table_row(limits, index);
    double used = figure(row->used_bytes), limit = figure(row->pool.limit_bytes);
    double elsewhere = memory_elsewhere_bytes(row);
    html_put(html, "<div class=account><p><b>%s</b> holds <b>%s</b>", row->pool.device,
             html_cell(limits, index, "used_bytes").text);
    if (!isnan(limit))
        html_put(html, ", %s of the %s's %s", html_cell(limits, index, "used_pct").text,
                 row->pool.limited_by, html_figure(limit, UNIT_BYTES).text);
    html_put(html, ".</p>\n");
    write_bar(html, row, fmax(used, limit), elsewhere);
    if (row->used_pct < ZOOM_BELOW_PCT) {
        html_put(html, "<p class=note>The engine's share, enlarged:</p>\n");
        write_bar(html, row, used, 0);
    }
    html_put(html, "<div class=legend>");
    for (enum memory_part part = 0; part < MEMORY_PARTS; part++)
        if (row->part_bytes[part] > 0)
            write_key(html, memory_part_names[part], row->part_is_estimated[part],
                      row->part_bytes[part], meanings[part]);
    if (elsewhere > 0)
        write_key(html, "elsewhere", true, elsewhere, "other programs and the system");
    if (row->pool.free_bytes != UNKNOWN)
        write_key(html, "free", true, figure(row->pool.free_bytes), "what it could still take");
    html_put(html, "</div></div>\n");
}

static void write_context(const struct html *html, const struct setup *setup)
{
    if (setup->kv_bytes_per_token == UNKNOWN)
        return;
    html_put(html, "<p>Each token of context takes <b>%s</b>.",
             html_figure(figure(setup->kv_bytes_per_token), UNIT_BYTES).text);
    if (setup->context_that_fits != UNKNOWN)
        html_put(html, " A context of <b>~%s tokens</b> would fit.",
                 html_figure(figure(setup->context_that_fits), UNIT_COUNT).text);
    html_put(html, "</p>\n");
}

void html_write_memory(const struct html *html, const struct scope *scope)
{
    struct table parts = { .class = &memory_table }, limits = { .class = &memory_limits_table };
    table_fill(&parts, scope);
    table_fill(&limits, scope);
    const char *why = table_why_empty(parts.class, scope);
    if (parts.rows.count) {
        html_put(html, "<h2>Memory</h2>\n<p class=note>At the end, before the engine freed any of "
                       "its model.</p>\n");
        write_context(html, &scope->delta->setup);
        for (size_t i = 0; i < MIN(limits.rows.count, html->most_rows); i++)
            write_device(html, &limits, i);
        html_write_table(html, &parts, parts.rows.count);
        if (why)
            html_put(html, "<p class=note>Note: %s</p>\n", why);
    }
    table_free(&parts);
    table_free(&limits);
}
