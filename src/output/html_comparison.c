#include "output/html_comparison.h"

#include <string.h>

#include "output/html_table.h"

enum { OPEN_ROWS = 6, OLD = 0, NEW = 1 };

struct page {
    const struct comparison *comparisons;
    size_t count;
};

static const char *const titles[PHASES] = {
    [PHASE_DECODE] = "Generation",
    [PHASE_PREFILL] = "Reading prompts",
    [PHASE_GRAPH] = "Computing graphs",
    [PHASE_DRAFT] = "Drafting",
};

/* The ops of a phase come in the order of their changes. */
static void say_cause(const struct html *html, const struct table *ops,
                      const struct change_row *change)
{
    for (size_t row = 0; row < ops->rows.count; row++) {
        const struct change_row *op = table_row(ops, row);
        if (op->of_phase != change->of_phase)
            continue;
        if (op->verdict && strcmp(op->verdict, change->verdict) == 0 && op->explains_pct > 50)
            html_put(html, ", mostly in %s", op->op);
        return;
    }
}

static void write_verdict(const struct html *html, const struct comparison *comparison)
{
    const struct table *tokens = &comparison->tables[COMPARED_TOKENS];
    html_put(html, "<p class=verdict>");
    for (size_t row = 0; row < tokens->rows.count; row++) {
        const struct change_row *change = table_row(tokens, row);
        html_put(html, "%s ", titles[change->of_phase]);
        if (!change->verdict) {
            html_put(html, "could not be judged");
        } else if (strcmp(change->verdict, "noise") == 0) {
            html_put(html, "changed by no more than the noise");
        } else {
            html_put(html, "is <b class=%s>%s %s</b>", change->verdict,
                     html_figure(fabs(change->step_change_pct), UNIT_PERCENT).text,
                     change->verdict);
            say_cause(html, &comparison->tables[COMPARED_OPS], change);
        }
        html_put(html, ". ");
    }
    html_put(html, "</p>\n");
}

static void write_side(const struct html *html, const char *key, const char *title, double per_s,
                       double other_per_s)
{
    html_put(html, "<p class=%s><span>%s</span><i style=--w:%s></i><b>%s</b></p>\n", key, title,
             html_share(per_s, fmax(per_s, other_per_s)).text,
             html_figure(per_s, UNIT_NUMBER).text);
}

static void write_rates(const struct html *html, const struct table *tokens)
{
    html_put(html, "<div class=changes>\n");
    for (size_t row = 0; row < tokens->rows.count; row++) {
        const struct change_row *change = table_row(tokens, row);
        html_put(html,
                 "<div class=%s><p>%s, %s/s<b class=\"change %s\">%s</b></p>\n"
                 "<p class=note>on like work</p>\n",
                 change->phase, titles[change->of_phase],
                 change->of_phase == PHASE_GRAPH ? "graphs" : "tokens",
                 html_text(tokens, row, "verdict"), html_cell(tokens, row, "step_change_pct").text);
        write_side(html, "old_like_per_s", "before", change->old_like_per_s,
                   change->new_like_per_s);
        write_side(html, "new_like_per_s", "after", change->new_like_per_s, change->old_like_per_s);
        html_put(html, "</div>\n");
    }
    html_put(html, "</div>\n");
}

static void write_phases(const struct html *html, const struct table *table)
{
    for (enum phase phase = 0; phase < PHASES; phase++) {
        struct table part = { .class = table->class };
        for (size_t row = 0; row < table->rows.count; row++)
            if (strcmp(html_text(table, row, "phase"), phase_names[phase]) == 0)
                memcpy(table_add(&part), table_row(table, row), table->class->row_size);
        if (part.rows.count) {
            html_put(html, "<div class=\"part %s\"><h3>%s</h3>\n", phase_names[phase],
                     phase_names[phase]);
            html_write_table(html, &part, OPEN_ROWS);
            html_put(html, "</div>\n");
        }
        table_free(&part);
    }
}

static void write_table(const struct html *html, const struct comparison *comparison, size_t index)
{
    const struct table *table = &comparison->tables[index];
    if (!table->rows.count)
        return;
    html_put(html, "<h2>%s</h2>\n", table->class->heading);
    if (index == COMPARED_SERVICE)
        html_put(html,
                 "<p class=note>Requests: %s before, %s after. These figures depend on the "
                 "traffic, so they get no verdict.</p>\n",
                 html_cell(&comparison->tables[COMPARED_RUNS], OLD, "requests").text,
                 html_cell(&comparison->tables[COMPARED_RUNS], NEW, "requests").text);
    if (index == COMPARED_OPS)
        write_phases(html, table);
    else
        html_write_table(html, table, table->rows.count);
}

static void write_comparison(const struct html *html, const struct comparison *comparison)
{
    const struct table *runs = &comparison->tables[COMPARED_RUNS];
    const char *old = html_text(runs, OLD, "model"), *new = html_text(runs, NEW, "model");
    html_put(html, "<article>\n<h1>%s", old[0] || new[0] ? old : "Two runs");
    if (strcmp(old, new) != 0)
        html_put(html, " → %s", new);
    html_put(html, "</h1>\n<p class=note>%s → %s</p>\n", html_text(runs, OLD, "file"),
             html_text(runs, NEW, "file"));
    write_verdict(html, comparison);
    write_rates(html, &comparison->tables[COMPARED_TOKENS]);
    for (size_t i = 0; i < COMPARED_TABLES; i++)
        if (i != COMPARED_RUNS)
            write_table(html, comparison, i);
    write_table(html, comparison, COMPARED_RUNS);
    html_put(html, "</article>\n");
}

static void write_body(const struct html *html, const void *subject)
{
    const struct page *page = subject;
    size_t shown = MIN(page->count, html->most_rows);
    html_put(html, "<p class=brand><b>ggmltop</b> before and after</p>\n");
    if (shown < page->count)
        fprintf(html->out, "<p class=note>Only the first %zu of %zu models fit.</p>\n", shown,
                page->count);
    for (size_t i = 0; i < shown; i++)
        write_comparison(html, &page->comparisons[i]);
}

void html_write_comparisons(FILE *out, const struct comparison *comparisons, size_t count)
{
    html_write_page(out, "Before and after · ggmltop report", write_body,
                    &(struct page){ comparisons, count });
}
