/* A report for people to read in a pipe or a log. */
#include "model/rates.h"
#include "output/plain.h"
#include "output/report.h"
#include "view/format.h"
#include "view/headline.h"
#include "view/tokens.h"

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
    headline_add(&line, 0, TONE_PLAIN, "%s", format_time(run->wall_ns).text);
    headline_add(&line, 0, TONE_PLAIN, "over %s",
                 format_short(1000 * scope_seconds(scope), UNIT_MILLIS).text);
    headline_add_target(&line, run);
    if (run->state != RUN_RUNNING)
        headline_add(&line, 0, TONE_PLAIN, "%s", run_state_name(run));
    write_line(out, &line);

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

static void write_tokens(FILE *out, const struct snapshot *delta)
{
    struct tokens_row row = tokens_summarise(delta);
    struct headline first = { 0 }, second = { 0 }, clients = { 0 };
    if (tokens_are_graphs(&row)) {
        add_rate(&first, "graphs", row.graphs, row.graphs_per_s, "graphs/s", false);
        headline_add_steps(&first, &row);
    } else if (!isnan(row.decode) || !delta->run.tokens_why[0]) {
        add_rate(&first, "decode", row.decode, row.decode_per_s, "tok/s", row.estimated);
        add_rate(&second, "prefill", row.prefill, row.prefill_per_s, "tok/s", row.estimated);
        headline_add_steps(row.step_phase == phase_names[PHASE_PREFILL] ? &second : &first, &row);
        headline_add_serving(&first, &row);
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
    if (delta->run.tokens_why[0])
        fprintf(out, "tokens: %s\n", delta->run.tokens_why);
    if (delta->run.gpu_ops_why[0])
        fprintf(out, "GPU ops: %s\n", delta->run.gpu_ops_why);
}

/* A table that only refines another leaves it to that one to say why both are empty. */
static bool explains_itself(const struct table_class *class)
{
    return class == &ops_table || (!table_has_phases(class) && class != &thread_syscalls_table);
}

static void write_table(FILE *out, const struct report *report, const struct table_class *class)
{
    const struct scope *scope = &report->scope;
    struct table table = report_table_of(report, class);
    const char *why = explains_itself(class) ? table_why_empty(class, scope) : NULL;
    if (table.rows.count || why) {
        fprintf(out, "\n%s", class->heading);
        if (scope->one_phase)
            fprintf(out, " (%s)", phase_names[scope->phase]);
        fprintf(out, "%s%s\n", why ? ": " : "", why ? why : "");
    }
    if (table.rows.count)
        plain_write_table(out, &table);
    table_free(&table);
}

static void write_each_phase(FILE *out, const struct report *report,
                             const struct table_class *class)
{
    const struct snapshot *delta = report->scope.delta;
    struct report narrowed = *report;
    narrowed.scope.one_phase = true;
    for (enum phase phase = 0; phase < PHASES; phase++) {
        narrowed.scope.phase = phase;
        if (snapshot_steps(delta, phase)->steps || rate_op_ns(delta, phase) > 0)
            write_table(out, &narrowed, class);
    }
}

void report_write_text(FILE *out, const struct report *report)
{
    const struct snapshot *delta = report->scope.delta;
    write_header(out, &report->scope);
    write_tokens(out, delta);
    for (size_t i = 0; detail_tables[i]; i++) {
        if (table_has_phases(detail_tables[i]) && (delta->ops.count || !delta->run.ops_why[0]))
            write_each_phase(out, report, detail_tables[i]);
        else
            write_table(out, report, detail_tables[i]);
    }
    fputc('\n', out);
}
