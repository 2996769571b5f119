/* A report for people to read in a pipe or a log. */
#include "output/panels.h"
#include "output/plain.h"
#include "output/report.h"
#include "view/advice.h"
#include "view/end.h"
#include "view/format.h"
#include "view/headline.h"
#include "view/limit.h"
#include "view/tokens.h"

enum { OPEN_ROWS = 10 }; /* of a table that --panel has not asked for */

static void write_line(FILE *out, const struct headline *line)
{
    FOR_EACH (phrase, *line)
        fprintf(out, "%s%s", phrase == line->at ? "" : "  ", phrase->text);
    if (line->count)
        fputc('\n', out);
}

static void write_header(FILE *out, const struct scope *scope)
{
    const struct run *run = &scope->delta->run;
    struct headline line = { 0 };
    if (scope->is_local_time)
        headline_add(&line, 0, TONE_PLAIN, "%s %s", format_date(run->wall_ns, true).text,
                     format_zone(run->wall_ns, true).text);
    else
        headline_add(&line, 0, TONE_PLAIN, "%s", format_time(run->wall_ns).text);
    headline_add(&line, 0, TONE_PLAIN, "over %s",
                 format_short(1000 * scope_seconds(scope), UNIT_MILLIS).text);
    headline_add_target(&line, run);
    if (run->state != RUN_RUNNING)
        headline_add(&line, 0, TONE_PLAIN, "%s",
                     run->state == RUN_EXITED ? end_phrase(run).text : run_state_name(run));
    write_line(out, &line);
    if (run->end == END_OUT_OF_MEMORY)
        fprintf(out, "%s\n", end_account(scope->delta).text);

    line.count = 0;
    headline_add_engine(&line, run);
    headline_add_cost(&line, scope->delta);
    write_line(out, &line);

    line.count = 0;
    headline_add_setup(&line, &scope->delta->setup);
    write_line(out, &line);
    if (run->source_why[0])
        fprintf(out, "source: %s\n", run->source_why);
}

static void add_rate(struct headline *line, const char *label, double count, double per_s,
                     const char *unit, bool is_estimate)
{
    headline_add(line, 0, TONE_PLAIN, "%-7s %s%s %s", label,
                 is_estimate && !isnan(per_s) ? "~" : "", format_short(per_s, UNIT_NUMBER).text,
                 unit);
    headline_add(line, 0, TONE_PLAIN, "count %s%s", is_estimate ? "~" : "",
                 format_short(count, UNIT_ID).text);
}

static void write_spread(FILE *out, const char *label, struct percentiles figures, enum unit unit,
                         const char *suffix)
{
    if (!isnan(figures.p50))
        fprintf(out, "%-7s p50 %s  p95 %s  worst %s%s\n", label,
                format_short(figures.p50, unit).text, format_short(figures.p95, unit).text,
                format_short(figures.worst, unit).text, suffix);
}

static void write_service(FILE *out, const struct service *service, const struct waits *waits)
{
    if (!(service->count > 0))
        return;
    fprintf(out, "\nWhat clients got, from arrival: %s request%s",
            format_short(service->count, UNIT_ID).text, service->count == 1 ? "" : "s");
    if (service->cancelled > 0)
        fprintf(out, ", %s cancelled with %s of the model's time wasted",
                format_short(service->cancelled, UNIT_ID).text,
                format_short(service->wasted_ms, UNIT_MILLIS).text);
    if (service->truncated_tokens > 0)
        fprintf(out, ", %s tokens truncated",
                format_short(service->truncated_tokens, UNIT_ID).text);
    fputc('\n', out);
    write_spread(out, "TTFT", service->ttft_ms, UNIT_MILLIS, "");
    write_spread(out, "user", service->user_per_s, UNIT_NUMBER, " tok/s");
    write_spread(out, "total", service->total_ms, UNIT_MILLIS, "");
    fputs("parts ", out);
    for (enum time_part part = 0; part < TIME_PARTS; part++) {
        double pct = 100 * ratio(figure(waits_part(waits, part)), figure(waits->total_ns));
        if (pct >= 0.05)
            fprintf(out, "  %s %s", time_part_names[part], format_short(pct, UNIT_PERCENT).text);
    }
    fputc('\n', out);
}

static void write_tokens(FILE *out, const struct snapshot *delta)
{
    struct tokens_row row = tokens_summarise(delta);
    struct headline first = { 0 }, limit = { 0 }, second = { 0 }, clients = { 0 };
    if (tokens_are_graphs(&row)) {
        add_rate(&first, "graphs", row.graphs, row.graphs_per_s, "graphs/s", false);
        headline_add_steps(&first, &row);
    } else if (!isnan(row.decode) || !delta->run.tokens_why[0]) {
        add_rate(&first, "decode", row.decode, row.decode_per_s, "tok/s", row.estimated);
        add_rate(&second, "prefill", row.prefill, row.prefill_per_s, "tok/s", row.estimated);
        headline_add_steps(row.step_phase == phase_names[PHASE_PREFILL] ? &second : &first, &row);
        headline_add_serving(&first, &row);
        headline_add_limit(&limit, &row);
        headline_add_prefill_limit(&second, &row);
        headline_add_first_token(&second, &row);
        headline_add_cache(&second, &row);
        headline_add_gaps(&clients, &row);
        headline_add_drafts(&clients, &row);
        headline_add_waiting(&clients, &row);
        headline_add_queue(&clients, &row);
    }
    write_line(out, &first);
    write_line(out, &second);
    write_line(out, &clients);
    if (limit.count) {
        const struct cell verdict = limit_verdict(delta);
        fprintf(out, "limit   %s%s%s\n", limit.at[0].text, verdict.text[0] ? "  " : "",
                verdict.text);
    }
    if (delta->run.tokens_why[0])
        fprintf(out, "tokens: %s\n", delta->run.tokens_why);
    if (delta->run.gpu_ops_why[0])
        fprintf(out, "GPU ops: %s\n", delta->run.gpu_ops_why);
    write_service(out, &row.service, &delta->waits);
}

/* A table that only refines another leaves it to that one to say why both are empty. */
static bool explains_itself(const struct report *report, const struct table_class *class)
{
    return report->panels || class == &ops_table ||
           (!table_has_phases(class) && class != &thread_syscalls_table);
}

static void write_part(FILE *out, const struct report *report, const struct table_class *class)
{
    const struct scope *scope = &report->scope;
    struct table table = report_table_of(report, class);
    size_t rows = table.rows.count;
    const char *why = explains_itself(report, class) ? table_why_empty(class, scope) : NULL;
    /* A line about one more row would take the room of that row. */
    bool is_cut = !report->panels && rows > OPEN_ROWS + 1 && class != &memory_table;
    bool is_by_total = is_cut && class == &requests_table && figure(scope->delta->waits.count) > 0;
    if (is_by_total)
        table_sort(&table, table_column(class, "total_ms"), false);
    if (rows || why) {
        fprintf(out, "\n%s%s", class->heading, is_by_total ? " (slowest first)" : "");
        if (scope->one_phase)
            fprintf(out, " (%s)", phase_names[scope->phase]);
        fprintf(out, "%s%s\n", why ? ": " : "", why ? why : "");
    }
    if (is_cut)
        table.rows.count = OPEN_ROWS;
    if (rows)
        plain_write_table(out, &table);
    if (rows && class == &memory_table) {
        struct headline line = { 0 };
        headline_add_context(&line, scope->delta);
        write_line(out, &line);
    }
    if (rows > table.rows.count)
        fprintf(out, "... %zu more with --panel %s\n", rows - table.rows.count, class->key);
    table_free(&table);
}

static void write_advice(FILE *out, const struct report *report)
{
    struct table table = report_table_of(report, &advice_table);
    for (size_t i = 0; i < table.rows.count; i++) {
        const struct advice_row *row = table_row(&table, i);
        if (row->heading[0])
            fprintf(out, "\n%s:\n", row->heading);
        fprintf(out, "%s\n", row->text);
    }
    table_free(&table);
}

static void write_table(FILE *out, const struct report *report, const struct table_class *class)
{
    struct report parts[PHASES];
    if (class == &advice_table) {
        write_advice(out, report);
        return;
    }
    for (size_t i = 0, count = report_split(report, class, parts); i < count; i++)
        write_part(out, &parts[i], class);
}

/* These tell what to do, and so come before the others. */
static const struct table_class *const leading_tables[] = { &findings_table, &advice_table,
                                                            &cleared_findings_table,
                                                            &token_time_table, NULL };

/* These break another table down, and a few of their rows would say little. */
static const struct table_class *const folded_tables[] = {
    &thread_syscalls_table, &layers_table,  &roles_table,   &types_table,
    &tensors_table,         &routers_table, &experts_table, NULL,
};

static bool is_among(const struct table_class *class, const struct table_class *const *classes)
{
    while (*classes && *classes != class)
        classes++;
    return *classes;
}

static void name_folded(FILE *out, const struct report *report)
{
    bool has_any = false;
    for (size_t i = 0; folded_tables[i]; i++) {
        struct table table = report_table_of(report, folded_tables[i]);
        if (table.rows.count)
            fprintf(out, "%s%s", has_any ? "," : "\nMore with --panel ", table.class->key);
        has_any |= table.rows.count > 0;
        table_free(&table);
    }
    if (has_any)
        fputc('\n', out);
}

void report_write_text(FILE *out, const struct report *report)
{
    write_header(out, &report->scope);
    if (panels_have(report->panels, &tokens_table))
        write_tokens(out, report->scope.delta);
    for (size_t i = 0; leading_tables[i]; i++)
        if (panels_have(report->panels, leading_tables[i]) ||
            (leading_tables[i] == &advice_table && panels_have(report->panels, &findings_table)))
            write_table(out, report, leading_tables[i]);
    for (size_t i = 0; detail_tables[i]; i++) {
        const struct table_class *class = detail_tables[i];
        bool is_wanted =
            report->panels ? panels_have(report->panels, class) : !is_among(class, folded_tables);
        if (is_wanted && !is_among(class, leading_tables))
            write_table(out, report, class);
    }
    if (!report->panels)
        name_folded(out, report);
    fputc('\n', out);
}
