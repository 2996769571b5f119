#include "output/html_report.h"

#include <json_object.h>
#include <string.h>

#include "model/rates.h"
#include "output/html_chart.h"
#include "output/html_memory.h"
#include "output/html_summary.h"
#include "output/html_table.h"
#include "output/html_waits.h"
#include "output/report.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/advice.h"
#include "view/headline.h"
#include "view/limit.h"
#include "view/tokens.h"

enum { OPEN_ROWS = 8 };

struct page {
    LIST_OF(struct report_engine) engines;
    uint64_t left_out;
    const char *filter, *sort;
    bool is_local_time;
    struct json_object *numbers; /* of the remote clients, by address */
};

static void write_chips(const struct html *html, const struct snapshot *total)
{
    struct headline line = { 0 };
    if (figure(total->run.compute_threads) > 0)
        headline_add(&line, 0, TONE_PLAIN, "-t %s",
                     format_short(figure(total->run.compute_threads), UNIT_ID).text);
    headline_add_setup(&line, &total->setup);
    html_put(html, "<p class=chips>");
    FOR_EACH (phrase, line)
        html_put(html, "<span>%s</span> ", phrase->text);
    html_put(html, "</p>\n");
}

static void write_heading(const struct html *html, const struct report_engine *engine,
                          bool is_local)
{
    const struct run *run = &engine->total.run;
    html_put(html, "<h1>%s</h1>\n<p class=note>%s, pid %s%s%s · watched for %s", run_title(run),
             run->name, format_short(figure(run->pid), UNIT_ID).text, run->host[0] ? ", on " : "",
             run->host, html_duration(figure(run->elapsed_ns) / NS_PER_S).text);
    if (engine->began_wall_ns != UNKNOWN)
        html_put(html, " from %s %s", format_date(engine->began_wall_ns, is_local).text,
                 format_zone(engine->began_wall_ns, is_local).text);
    if (time_needs_date(run->wall_ns, engine->began_wall_ns, is_local))
        html_put(html, " to %s %s", format_date(run->wall_ns, is_local).text,
                 format_zone(run->wall_ns, is_local).text);
    html_put(html, "</p>\n");
    write_chips(html, &engine->total);
}

/* What would make the figures mislead if it were not said. */
static void write_caveats(const struct html *html, const struct report *report)
{
    const struct snapshot *total = report->scope.delta;
    const char *const reasons[] = { total->run.source_why, total->run.gpu_ops_why,
                                    rate_steps(total) ? total->run.tokens_why : "" };
    for (size_t i = 0; i < COUNT_OF(reasons); i++)
        if (reasons[i][0])
            html_put(html, "<p class=note>Note: %s</p>\n", reasons[i]);
    if (figure(total->cost.lost) > 0)
        html_put(html, "<p class=note>Note: %s ops or steps could not be counted</p>\n",
                 format_short(figure(total->cost.lost), UNIT_COUNT).text);
    if (report->scope.filter && report->scope.filter[0])
        html_put(html, "<p class=note>Note: only ops that match %s are listed</p>\n",
                 report->scope.filter);
}

static void write_limits(const struct html *html, const struct report *report)
{
    const struct limit_sum sums[] = { limit_sum(report->scope.delta, PHASE_DECODE),
                                      limit_sum(report->scope.delta, PHASE_PREFILL) };
    if (sums[0].count || sums[1].count)
        html_put(html, "<h2>How fast it could be</h2>\n");
    for (size_t i = 0; i < COUNT_OF(sums); i++) {
        if (!sums[i].count)
            continue;
        html_put(html, "<h3>%s</h3>\n<div class=note>", i ? "Prompts" : "Generation");
        for (size_t line = 0; line < sums[i].count; line++)
            html_put(html, "<div>%s</div>", sums[i].lines[line].text);
        html_put(html, "</div>\n");
    }
}

static void write_token_time(const struct html *html, const struct report *report)
{
    struct table table = report_table_of(report, &token_time_table);
    if (table.rows.count) {
        html_put(html, "<h2>%s</h2>\n", table.class->heading);
        html_put(html, "<div class=parts><div class=stack>");
        for (size_t row = 0; row < table.rows.count; row++)
            html_put(html, "<i style=width:%s title=\"%s\"></i>",
                     html_share(html_number(&table, row, "share_pct"), 100).text,
                     html_text(&table, row, "label"));
        html_put(html, "</div>\n");
        html_write_table(html, &table, table.rows.count);
        html_put(html, "</div>\n");
    }
    table_free(&table);
}

/* The tables that are open on the page. The report's others follow them, folded. */
static const struct section {
    const struct table_class *class;
    const char *lead;
} sections[] = {
    { &split_table, "How the work is shared between the devices." },
    { &gpus_table, "As they were at the end." },
    { &ops_table, "Each op's share of the time in ops, and its calls by how long they took." },
    { &layers_table, "Each layer's share of the time in ops." },
    { &threads_table, "WAIT is time in which a thread was ready to run, but had no core." },
};

static void write_part(const struct html *html, const struct report *report,
                       const struct table_class *class, const char *lead, bool *has_begun)
{
    struct table table = report_table_of(report, class);
    if (class == &requests_table)
        table_sort(&table, table_column(class, "freshness"), false);
    const char *why = lead && !table.rows.count ? table_why_empty(class, &report->scope) : NULL;
    if ((table.rows.count || why) && !*has_begun) {
        html_put(html, lead ? "<h2>%s</h2>\n" : "<details class=other><summary>%s</summary>\n",
                 class->heading);
        if (lead && !why)
            html_put(html, "<p class=note>%s</p>\n", lead);
        *has_begun = true;
    }
    const char *phase = report->scope.one_phase ? phase_names[report->scope.phase] : "";
    if (table.rows.count || why) {
        html_put(html, "<div class=\"part %s\">", phase);
        if (phase[0])
            html_put(html, "<h3>%s</h3>\n", phase);
        if (class == &layers_table)
            chart_write_layers(html, &table);
        if (why)
            html_put(html, "<p class=note>None: %s</p>\n", why);
        else
            html_write_table(html, &table, class == &layers_table ? 0 : OPEN_ROWS);
        html_put(html, "</div>\n");
    }
    table_free(&table);
}

/* With no lead, it is folded. */
static void write_section(const struct html *html, const struct report *report,
                          const struct table_class *class, const char *lead)
{
    bool has_begun = false;
    struct report parts[PHASES];
    for (size_t i = 0, count = report_split(report, class, parts); i < count; i++)
        write_part(html, &parts[i], class, lead, &has_begun);
    if (has_begun && !lead)
        html_put(html, "</details>\n");
}

static bool has_own_place(const struct table_class *class)
{
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        if (sections[i].class == class)
            return true;
    return class == &findings_table || class == &cleared_findings_table ||
           class == &token_time_table || class == &requests_table || class == &clients_table ||
           class == &memory_table || class == &advice_table;
}

static void write_engine(const struct html *html, const struct page *page,
                         const struct report_engine *engine)
{
    const struct report report = {
        .scope = { .delta = &engine->total,
                   .findings = &engine->findings,
                   .filter = page->filter,
                   .is_local_time = page->is_local_time },
        .sort = page->sort,
    };
    fprintf(html->out, "<article id=engine-%td>\n", engine - page->engines.at + 1);
    write_heading(html, engine, page->is_local_time);
    html_write_verdict(html, &report.scope);
    write_caveats(html, &report);
    html_write_figures(html, &report.scope);
    html_write_findings(html, &report.scope);
    bool has_slowest = html_write_waits(html, &report.scope);
    write_section(html, &report, &clients_table,
                  "Who used the server. Remote clients are numbered, to keep their addresses out.");
    chart_write_speeds(html, engine, page->is_local_time);
    write_limits(html, &report);
    write_token_time(html, &report);
    html_write_memory(html, &report.scope);
    if (!has_slowest)
        write_section(html, &report, &requests_table, "The latest requests.");
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        write_section(html, &report, sections[i].class, sections[i].lead);
    html_write_settings(html, &report.scope);
    if (has_slowest)
        write_section(html, &report, &requests_table, NULL);
    for (size_t i = 0; detail_tables[i]; i++)
        if (!has_own_place(detail_tables[i]))
            write_section(html, &report, detail_tables[i], NULL);
    html_put(html, "</article>\n");
}

struct overview_row {
    const char *model, *host, *finding;
    double pid, busy_ms, decode, decode_per_s, prefill_per_s, requests;
    char from[sizeof "2026-01-31 14:02"];
    bool estimated;
};

/* clang-format off */
static const struct column overview_columns[] = {
    COLUMN(overview_row, model,         "MODEL",      UNIT_TEXT,   0, 0, 0, "or else the process"),
    COLUMN(overview_row, host,          "HOST",       UNIT_TEXT,   0, 0, COLUMN_OPTIONAL, "the device"),
    COLUMN(overview_row, pid,           "PID",        UNIT_ID,     0, 0, 0, "the process"),
    COLUMN(overview_row, from,          "FROM",       UNIT_TEXT,   0, 0, 0, "when it came into view"),
    COLUMN(overview_row, decode_per_s,  "GENERATION", UNIT_NUMBER, 0, 0, COLUMN_SCALED | COLUMN_BAR,
           "tokens/s"),
    COLUMN(overview_row, prefill_per_s, "PROMPTS",    UNIT_NUMBER, 0, 0, COLUMN_SCALED, "tokens/s"),
    COLUMN(overview_row, decode,        "TOKENS",     UNIT_COUNT,  0, 0, COLUMN_SCALED, "generated"),
    COLUMN(overview_row, requests,      "REQUESTS",   UNIT_COUNT,  0, 0, 0, "that ended"),
    COLUMN(overview_row, busy_ms,       "BUSY",       UNIT_MILLIS, 0, 0, 0, "the time in its steps"),
    COLUMN(overview_row, finding,       "FINDING",    UNIT_TEXT,   0, 0, COLUMN_OPTIONAL, "its first"),
    ESTIMATED_COLUMN(overview_row), { 0 },
};
/* clang-format on */

static void write_overview(const struct html *html, const struct page *page, size_t detailed)
{
    static const struct table_class class = { .key = "engines",
                                              .row_size = sizeof(struct overview_row),
                                              .columns = overview_columns };
    struct table table = { .class = &class };
    FOR_EACH (engine, page->engines) {
        const struct tokens_row tokens = tokens_summarise(&engine->total);
        const struct finding_list *findings = &engine->findings;
        struct overview_row *row = table_add(&table);
        *row = (struct overview_row){
            .model = run_title(&engine->total.run),
            .host = engine->total.run.host,
            .finding = findings->count ? findings->at[0].id : NULL,
            .pid = figure(engine->total.run.pid),
            .busy_ms = isnan(tokens.steps) ? NAN : rate_busy_ns(&engine->total) / NS_PER_MS,
            .decode = tokens.decode,
            .decode_per_s = tokens.decode_per_s,
            .prefill_per_s = tokens.prefill_per_s,
            .requests = figure(tokens.figures.requests),
            .estimated = tokens.estimated,
        };
        TEXT_SET(row->from, format_date(engine->began_wall_ns, page->is_local_time).text);
    }
    fprintf(html->out, "<h1>%zu engines</h1>\n<p class=note>The busiest come first.",
            page->engines.count);
    if (detailed < page->engines.count)
        fprintf(html->out, " The first %zu have a report below.", detailed);
    if (page->left_out)
        html_put(html, " Another %s came and went, and are left out.",
                 format_short((double)page->left_out, UNIT_ID).text);
    html_put(html, " Times are %s.</p>\n", page->is_local_time ? "local" : "in UTC");
    /* Each keeps its row, however short the other tables have to be. */
    html_write_table(&(struct html){ html->out, MAX(html->most_rows, MOST_ENGINE_INDEXES) }, &table,
                     REPORT_ENGINES);
    html_put(html, "<nav class=chips>");
    for (size_t i = 0; i < detailed; i++) {
        const struct overview_row *row = table_row(&table, i);
        size_t alike = 0;
        FOR_EACH (engine, page->engines)
            alike += strcmp(run_title(&engine->total.run), row->model) == 0;
        html_put(html, "<a href=#engine-%s>%s%s%s</a> ", format_short((double)i + 1, UNIT_ID).text,
                 row->model, alike > 1 ? " " : "", alike > 1 ? row->from : "");
    }
    html_put(html, "</nav>\n");
    table_free(&table);
}

static void write_body(const struct html *html, const void *subject)
{
    const struct page *page = subject;
    size_t detailed = MIN(page->engines.count, html->most_rows);
    html_put(html, "<p class=brand><b>ggmltop</b> inference report</p>\n");
    if (page->engines.count > 1)
        write_overview(html, page, detailed);
    for (size_t i = 0; i < detailed; i++)
        write_engine(html, page, &page->engines.at[i]);
}

/* An address is personal, and the page is made to be handed over. */
static void number_client(struct page *page, char address[ADDRESS_SIZE])
{
    if (!address[0] || address_is_local(address) || strcmp(address, OTHER_CLIENTS) == 0)
        return;
    struct json_object *number = json_object_object_get(page->numbers, address);
    if (!number) {
        number = json_object_new_int(json_object_object_length(page->numbers) + 1);
        json_object_object_add(page->numbers, address, number);
    }
    text_format(address, ADDRESS_SIZE, "client %d", json_object_get_int(number));
}

/* The page's copies own only their totals. */
static void add_engine(struct page *page, const struct report_engine *engine)
{
    struct report_engine *at = LIST_ADD(page->engines);
    for (; at > page->engines.at && rate_busy_ns(&at[-1].total) < rate_busy_ns(&engine->total);
         at--)
        at[0] = at[-1];
    *at = *engine;
    at->total = (struct snapshot){ 0 };
    snapshot_copy(&at->total, &engine->total);
    FOR_EACH (client, at->total.clients)
        number_client(page, client->address);
    FOR_EACH (request, at->total.requests)
        number_client(page, request->client);
}

void html_write_report(FILE *out, const struct report_data *data, const char *filter,
                       const char *sort, bool is_local_time)
{
    struct page page = {
        .left_out = data->left_out, .filter = filter, .sort = sort, .is_local_time = is_local_time
    };
    page.numbers = xcheck(json_object_new_object());
    /* A process with no ggml may be a wrapper, which needs no report if it led to an engine. */
    bool has_engine = false;
    FOR_EACH (engine, data->engines)
        has_engine |= engine->total.run.engine[0];
    FOR_EACH (engine, data->engines)
        if (engine->total.run.engine[0] || !has_engine)
            add_engine(&page, engine);
    char title[MESSAGE_SIZE] = "ggmltop report";
    if (page.engines.count == 1)
        TEXT_FORMAT(title, "%s · ggmltop report", run_title(&page.engines.at->total.run));
    html_write_page(out, title, write_body, &page);
    json_object_put(page.numbers);
    FOR_EACH (engine, page.engines)
        snapshot_free(&engine->total);
    LIST_FREE(page.engines);
}
