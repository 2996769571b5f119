#include "output/report.h"

#include "model/rates.h"
#include "output/json.h"
#include "output/panels.h"
#include "view/format.h"

struct table report_table_of(const struct report *report, const struct table_class *class)
{
    struct table table = { .class = class };
    table_fill(&table, &report->scope);
    if (table_has_phases(class))
        table_sort(&table, table_column(class, report->sort), false);
    return table;
}

size_t report_split(const struct report *report, const struct table_class *class,
                    struct report parts[PHASES])
{
    const struct snapshot *delta = report->scope.delta;
    parts[0] = *report;
    if (!table_has_phases(class) || (!delta->ops.count && delta->run.ops_why[0]))
        return 1;
    size_t count = 0;
    for (enum phase phase = 0; phase < PHASES; phase++) {
        if (!snapshot_steps(delta, phase)->steps && !(rate_op_ns(delta, phase) > 0))
            continue;
        parts[count] = *report;
        parts[count].scope.one_phase = true;
        parts[count++].scope.phase = phase;
    }
    return count;
}

static const struct table_class *const *const table_lists[] = { summary_tables, detail_tables };

/* Those that tell whose row it is. */
static struct csv leading_columns(const struct run *run)
{
    struct csv csv = { 0 };
    for (const char *const *key =
             (const char *[]){ "time", "pid", "panel", "name", run->host[0] ? "host" : NULL, NULL };
         *key; key++)
        csv_add_key(&csv, *key);
    return csv;
}

struct csv report_csv_columns(const struct report *report)
{
    struct csv csv = leading_columns(&report->scope.delta->run);
    for (size_t i = 0; i < COUNT_OF(table_lists); i++)
        for (const struct table_class *const *at = table_lists[i]; *at; at++)
            if (panels_have(report->panels, *at))
                csv_add_columns(&csv, *at);
    return csv;
}

static void write_csv_rows(FILE *out, const struct csv *csv, const struct table *table,
                           const struct run *run)
{
    struct cell time = format_time(run->wall_ns), pid = format_exact(figure(run->pid), UNIT_ID);
    struct csv of_run = { .keys = csv->keys, .fixed_key = "host", .fixed_text = run->host };
    bool has_own_pid = table_column(table->class, "pid");
    csv_write_rows(&of_run, out, table,
                   (const char *[]){ time.text, has_own_pid ? NULL : pid.text, NULL });
}

void report_write_csv_panel(FILE *out, const struct table *table, const struct run *run)
{
    struct csv csv = leading_columns(run);
    csv_add_columns(&csv, table->class);
    csv_write_header(&csv, out);
    write_csv_rows(out, &csv, table, run);
    csv_free(&csv);
}

void report_write_csv(FILE *out, const struct csv *csv, const struct report *report)
{
    for (size_t i = 0; i < COUNT_OF(table_lists); i++) {
        for (const struct table_class *const *at = table_lists[i]; *at; at++) {
            if (!panels_have(report->panels, *at))
                continue;
            struct table table = report_table_of(report, *at);
            write_csv_rows(out, csv, &table, &report->scope.delta->run);
            table_free(&table);
        }
    }
}

static struct json_object *json_start(const struct run *run)
{
    struct json_object *object = json_object_new_object();
    json_add(object, "version", json_object_new_int(JSON_VERSION));
    json_add(object, "time", json_from_text(format_time(run->wall_ns).text));
    return object;
}

static struct json_object *json_reasons(const struct run *run)
{
    struct reason reasons[REASONS];
    run_reasons(run, reasons);
    struct json_object *object = json_object_new_object();
    for (size_t i = 0; i < REASONS; i++)
        json_add(object, reasons[i].key, json_from_text(reasons[i].text));
    return object;
}

void report_write_json(FILE *out, const struct report *report)
{
    const struct run *run = &report->scope.delta->run;
    struct json_object *object = json_start(run);
    /* Several engines' reports have to be told apart, whichever tables they have. */
    if (report->panels) {
        json_add(object, "pid", json_from_number(figure(run->pid), UNIT_ID));
        json_add(object, "host", json_from_text(run->host));
    }
    for (size_t i = 0; summary_tables[i]; i++) {
        struct table table = report_table_of(report, summary_tables[i]);
        if (table.class == &report_table)
            json_add_row(object, table.class, table_row(&table, 0));
        else if (panels_have(report->panels, table.class))
            json_add(object, table.class->key,
                     json_add_row(json_object_new_object(), table.class, table_row(&table, 0)));
        table_free(&table);
    }
    for (size_t i = 0; detail_tables[i]; i++) {
        if (!panels_have(report->panels, detail_tables[i]))
            continue;
        struct table table = report_table_of(report, detail_tables[i]);
        json_add(object, table.class->key, json_from_table(&table));
        table_free(&table);
    }
    json_add(object, "why", json_reasons(run));
    json_write_line(out, object);
}

void report_write_json_targets(FILE *out, const struct table *targets, const struct run *run)
{
    struct json_object *object = json_start(run);
    json_add(object, targets->class->key, json_from_table(targets));
    json_write_line(out, object);
}
