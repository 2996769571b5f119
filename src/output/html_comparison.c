#include "output/html_comparison.h"

#include <string.h>

#include "output/html_table.h"

enum { OPEN_ROWS = 6, OLD = 0, NEW = 1 };

struct page {
    const struct comparison *comparisons;
    size_t count;
};

static const char *title_of(const char *phase)
{
    static const char *const titles[PHASES] = {
        [PHASE_DECODE] = "Generation",
        [PHASE_PREFILL] = "Reading prompts",
        [PHASE_GRAPH] = "Computing graphs",
        [PHASE_DRAFT] = "Drafting",
    };
    for (enum phase each = 0; each < PHASES; each++)
        if (strcmp(phase, phase_names[each]) == 0)
            return titles[each];
    return phase;
}

/* The ops of a phase come in the order of their changes. */
static void say_cause(const struct html *html, const struct table *ops, const char *phase,
                      const char *verdict)
{
    for (size_t row = 0; row < ops->rows.count; row++) {
        if (strcmp(html_text(ops, row, "phase"), phase) != 0)
            continue;
        if (strcmp(html_text(ops, row, "verdict"), verdict) == 0 &&
            html_number(ops, row, "explains_pct") > 50)
            html_put(html, ", mostly in %s", html_text(ops, row, "op"));
        return;
    }
}

static void write_verdict(const struct html *html, const struct comparison *comparison)
{
    const struct table *tokens = &comparison->tables[COMPARED_TOKENS];
    html_put(html, "<p class=verdict>");
    for (size_t row = 0; row < tokens->rows.count; row++) {
        const char *phase = html_text(tokens, row, "phase");
        const char *verdict = html_text(tokens, row, "verdict");
        html_put(html, "%s ", title_of(phase));
        if (!verdict[0]) {
            html_put(html, "could not be judged");
        } else if (strcmp(verdict, "noise") == 0) {
            html_put(html, "changed by no more than the noise");
        } else {
            html_put(
                html, "is <b class=%s>%s %s</b>", verdict,
                html_figure(fabs(html_number(tokens, row, "step_change_pct")), UNIT_PERCENT).text,
                verdict);
            say_cause(html, &comparison->tables[COMPARED_OPS], phase, verdict);
        }
        html_put(html, ". ");
    }
    html_put(html, "</p>\n");
}

static void write_rates(const struct html *html, const struct table *tokens)
{
    static const struct {
        const char *title, *key;
    } sides[] = { { "before", "old_like_per_s" }, { "after", "new_like_per_s" } };
    html_put(html, "<div class=changes>\n");
    for (size_t row = 0; row < tokens->rows.count; row++) {
        const char *phase = html_text(tokens, row, "phase");
        double most = fmax(html_number(tokens, row, "old_like_per_s"),
                           html_number(tokens, row, "new_like_per_s"));
        html_put(html,
                 "<div class=%s><p>%s, %s/s<b class=\"change %s\">%s</b></p>\n"
                 "<p class=note>on like work</p>\n",
                 phase, title_of(phase),
                 strcmp(phase, phase_names[PHASE_GRAPH]) ? "tokens" : "graphs",
                 html_text(tokens, row, "verdict"), html_cell(tokens, row, "step_change_pct").text);
        for (size_t i = 0; i < COUNT_OF(sides); i++)
            html_put(html, "<p class=%s><span>%s</span><i style=--w:%s></i><b>%s</b></p>\n",
                     sides[i].key, sides[i].title,
                     html_share(html_number(tokens, row, sides[i].key), most).text,
                     html_cell(tokens, row, sides[i].key).text);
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
    html_put(html, "<h2>%s</h2>\n",
             table->class->heading ? table->class->heading : table->class->key);
    if (index != COMPARED_TOKENS && table_column(table->class, "phase"))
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
