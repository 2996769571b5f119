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

/* Scripts may count columns, so a new key goes at the end, whichever table it belongs to. */
/* clang-format off */
static const char *const csv_keys[] = {
    "time", "pid", "panel", "name", "op", "phase", "share_pct", "calls", "calls_per_s", "total_us",
    "mean_us", "p50_us", "p99_us", "gflop_per_s", "weight_gb_per_s", "estimated", "decode",
    "prefill", "decode_per_s", "prefill_per_s", "step_p50_ms", "step_p99_ms", "step_phase",
    "first_token_ms", "sequences_per_step", "outside_pct", "steps", "mixed_steps", "inferred_steps",
    "graphs", "graphs_per_s", "open_step_ms", "id", "text", "cost_pct", "tid", "cpu_pct",
    "user_pct", "system_pct", "core", "wait_ms", "running_pct", "runnable_pct", "blocked_pct",
    "voluntary", "forced", "spin_pct", "ipc", "cache_misses", "threads", "blocked_ms",
    "blocked_s_per_s", "total_ms", "mean_ms", "p50_ms", "p99_ms", "traced", "detailed", "unsampled",
    "layer", "role", "weight_type", "weight_shape", "shape", "nodes", "routed", "experts", "used",
    "top_expert", "top_pct", "expert", "chosen", "chosen_pct", "library", "samples", "value",
    "unit", "count", "per_s", "interval_s", "source", "lost", "dropped", "state", "engine",
    "version", "model", "model_bytes", "compute_threads", "simd", "estimate_pct", "traced_pct",
    "monitor_cpu_pct", "cached", "cached_pct", "drafted", "accepted", "accepted_pct", "requests",
    "waiting", "queue_ms", "first_token_p50_ms", "first_token_p99_ms", "gap_p50_ms", "gap_p99_ms",
    "cached_tokens", "prompt_tokens", "decode_tokens", "worst_gap_ms", "context_tokens",
    "context_size", "context_pct", "build", "flash_attention", "kv_type", "batch_size",
    "micro_batch_size", "slots", "device", "driver", "busy_pct", "own_busy_pct", "used_bytes",
    "total_bytes", "own_bytes", "clock_mhz", "celsius", "watts", "joules_per_token", "throttled",
    "note", "host", "model_file", "load_ms", "waited", "layers", "step_us", "idle_pct",
    "limit_per_s", "of_limit_pct", "bandwidth_gb_per_s", "step_bytes", "reprocessed", "gain_pct",
    "up_ms", "raised", "cleared",
};
/* clang-format on */

enum { LEADING_KEYS = 4 };

struct csv report_csv_columns(void)
{
    struct csv csv = { 0 };
    for (size_t i = 0; i < COUNT_OF(csv_keys); i++)
        csv_add_key(&csv, csv_keys[i]);
    return csv;
}

/* Those that tell whose row it is. */
static struct csv leading_columns(const struct run *run)
{
    struct csv csv = { 0 };
    for (size_t i = 0; i < LEADING_KEYS; i++)
        csv_add_key(&csv, csv_keys[i]);
    if (run->host[0])
        csv_add_key(&csv, "host");
    return csv;
}

static void add_columns(struct csv *csv, const char *panels,
                        const struct table_class *const *classes)
{
    for (; *classes; classes++)
        if (panels_have(panels, *classes))
            csv_add_columns(csv, *classes);
}

struct csv report_csv_columns_of(const struct report *report)
{
    if (!report->panels)
        return report_csv_columns();
    struct csv csv = leading_columns(&report->scope.delta->run);
    add_columns(&csv, report->panels, summary_tables);
    add_columns(&csv, report->panels, detail_tables);
    return csv;
}

void report_write_csv_table(FILE *out, const struct csv *csv, const struct table *table,
                            const struct run *run)
{
    struct cell time = format_time(run->wall_ns), pid = format_exact(figure(run->pid), UNIT_ID);
    struct csv of_run = { .keys = csv->keys, .fixed_key = "host", .fixed_text = run->host };
    csv_write_rows(&of_run, out, table, (const char *[]){ time.text, pid.text, NULL });
}

void report_write_csv_panel(FILE *out, const struct table *table, const struct run *run)
{
    struct csv csv = leading_columns(run);
    csv_add_columns(&csv, table->class);
    csv_write_header(&csv, out);
    report_write_csv_table(out, &csv, table, run);
    csv_free(&csv);
}

static void write_csv_tables(FILE *out, const struct csv *csv, const struct report *report,
                             const struct table_class *const *classes)
{
    for (; *classes; classes++) {
        if (!panels_have(report->panels, *classes))
            continue;
        struct table table = report_table_of(report, *classes);
        report_write_csv_table(out, csv, &table, &report->scope.delta->run);
        table_free(&table);
    }
}

void report_write_csv(FILE *out, const struct csv *csv, const struct report *report)
{
    write_csv_tables(out, csv, report, summary_tables);
    write_csv_tables(out, csv, report, detail_tables);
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
            json_add(object, table.class->key, json_from_row(table.class, table_row(&table, 0)));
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
