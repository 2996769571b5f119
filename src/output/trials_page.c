/* The result of trials as an HTML page. */
#include <stdlib.h>
#include <string.h>

#include "output/html_table.h"
#include "output/trials.h"
#include "util/text.h"

/* In pieces, since html_put cuts a long text short. */
static void write_command(const struct html *html, const word_list *words)
{
    char *line = words_quote(words), piece[MESSAGE_SIZE];
    html_put(html, "<p class=command>");
    for (const char *at = line; *at; at += strlen(piece)) {
        TEXT_SET(piece, at);
        html_put(html, "%s", piece);
    }
    html_put(html, "</p>\n");
    free(line);
}

static void write_line(const struct html *html, const char *kind, const double scale[2],
                       double from, double to)
{
    html_put(html, "<line class=%s x1=%s x2=%s y1=50%% y2=50%% />", kind,
             html_share(from - scale[0], scale[1] - scale[0]).text,
             html_share(to - scale[0], scale[1] - scale[0]).text);
}

/* A bar from no change, and a line over the noise. `scale` has the changes at the two edges. */
static void write_change(const struct html *html, const struct table *trials, size_t index,
                         const double scale[2], bool shows_users)
{
    const struct trial_row *row = table_row(trials, index);
    const struct cell zero = html_share(-scale[0], scale[1] - scale[0]);
    html_put(html, "<div class=trial><p>%s", row->words);
    if (shows_users)
        html_put(html, ", %s user%s", html_cell(trials, index, "users").text,
                 row->users == 1 ? "" : "s");
    html_put(html, "</p><svg class=%s>", row->verdict);
    if (isfinite(row->change_pct))
        write_line(html, "size", scale, 0, row->change_pct);
    if (isfinite(row->change_pct + row->noise_pct) && !row->is_bound)
        write_line(html, "range", scale, row->change_pct - row->noise_pct,
                   row->change_pct + row->noise_pct);
    html_put(html, "<line x1=%s x2=%s y2=100%% /></svg><p class=%s>", zero.text, zero.text,
             row->verdict);
    if (isfinite(row->change_pct))
        html_put(html, "<b>%s</b> ", html_cell(trials, index, "change_pct").text);
    html_put(html, "%s</p>", row->verdict);
    if (row->reason[0])
        html_put(html, "<p class=note>%s</p>", row->reason);
    html_put(html, "</div>\n");
}

static void write_changes(const struct html *html, const struct table *trials, bool shows_users)
{
    double scale[2] = { -1, 1 };
    for (size_t i = 0; i < trials->rows.count; i++) {
        const struct trial_row *row = table_row(trials, i);
        double noise = fmax(row->noise_pct, 0);
        scale[0] = fmax(fmin(scale[0], row->change_pct - noise), -100);
        scale[1] = fmax(scale[1], row->change_pct + noise);
    }
    html_put(html, "<h2>Speed against the command as given</h2>\n"
                   "<p class=note>The thin line spans the noise.</p>\n");
    for (size_t i = 0; i < MIN(trials->rows.count, html->most_rows); i++)
        if (html_text(trials, i, "verdict")[0])
            write_change(html, trials, i, scale, shows_users);
}

static void write_chart(const struct html *html, const struct table *rows,
                        const struct trials_chart *chart)
{
    double most = table_largest(rows, chart->key);
    html_put(html, "<div class=%s><h3>%s</h3>\n", phase_names[chart->phase], chart->title);
    for (size_t i = 0; i < MIN(rows->rows.count, html->most_rows); i++) {
        const struct trial_row *row = table_row(rows, i);
        if (row->words[0])
            html_put(html, "<p class=note>%s</p>", row->words);
        html_put(html, "<span>%s user%s</span><i style=--w:%s></i><b>%s</b>\n",
                 html_cell(rows, i, "users").text, row->users == 1 ? "" : "s",
                 html_share(html_number(rows, i, chart->key), most).text,
                 html_cell(rows, i, chart->key).text);
    }
    html_put(html, "</div>\n");
}

static void write_body(const struct html *html, const void *subject)
{
    const struct trials_result *result = subject;
    struct table shown = trials_for_people(&result->trials), by_users = trials_by_users(&shown);
    html_put(html, "<p class=brand><b>ggmltop</b> %s</p>\n<h1>%s</h1>\n", result->option,
             result->model[0] ? result->model : trials_table.heading);
    html_put(html, "<p class=note>%s load%s in %s</p>\n", html_figure(result->loads, UNIT_ID).text,
             result->loads == 1 ? "" : "s", html_duration(result->seconds).text);
    FOR_EACH (sentence, result->sentences)
        html_put(html,
                 sentence == result->sentences.at ? "<p class=verdict>%s</p>\n" : "<p>%s</p>\n",
                 *sentence);
    if (trials_offer_command(result))
        write_command(html, &result->best);
    bool has_changes = trials_have_changes(&result->trials);
    if (has_changes)
        write_changes(html, &shown, by_users.rows.count > 0);
    if (by_users.rows.count) {
        html_put(html, "<h2>As users are added</h2>\n<div class=\"changes users\">\n");
        for (size_t i = 0; i < TRIALS_CHARTS; i++)
            write_chart(html, &by_users, &trials_charts[i]);
        html_put(html, "</div>\n");
    }
    html_put(html, "<h2>%s</h2>\n", trials_table.heading);
    html_write_table(html, &shown, shown.rows.count);
    for (size_t i = 0; i < MIN(shown.rows.count, html->most_rows); i++)
        if (html_text(&shown, i, "reason")[0] &&
            !(has_changes && html_text(&shown, i, "verdict")[0])) /* so not under a bar */
            html_put(html, "<p class=note>Row %s: %s</p>\n",
                     html_figure((double)i + 1, UNIT_ID).text, html_text(&shown, i, "reason"));
    html_put(html, "<h2>The command as given</h2>\n");
    write_command(html, &result->given);
    table_free(&shown);
    table_free(&by_users);
}

void trials_write_page(FILE *out, const struct trials_result *result)
{
    html_write_page(out, "Trials · ggmltop report", write_body, result);
}
