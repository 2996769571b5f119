/* The tables about the run as a whole: who is watched, and at what cost. */
#include "model/rates.h"
#include "view/end.h"
#include "view/tables.h"

struct report_row {
    double interval_s;
    const char *source;
    struct cost cost;
};

static const struct column report_columns[] = {
    DATA_COLUMN(report_row, interval_s, UNIT_NUMBER, "the time that the report covers"),
    DATA_COLUMN(report_row, source, UNIT_TEXT, "bpf, preload or procfs"),
    DATA_FIGURE(report_row, lost, cost.lost, UNIT_COUNT, "ops and steps that could not be counted",
                .metric = "lost_total"),
    DATA_FIGURE(report_row, dropped, cost.dropped, UNIT_COUNT,
                "timeline slices that did not fit the buffer"),
    { 0 },
};

static void fill_report(struct table *table, const struct scope *scope)
{
    *(struct report_row *)table_add(table) =
        (struct report_row){ scope_seconds(scope), scope->delta->run.source, scope->delta->cost };
}

const struct table_class report_table = {
    .key = "report",
    .panel = "report",
    .nameless = "report",
    .row_size = sizeof(struct report_row),
    .columns = report_columns,
    .fill = fill_report,
};

struct target_row {
    struct run run;
    struct setup setup;
    struct machine machine;
    const char *state, *end;
};

static const struct column target_columns[] = {
    DATA_FIGURE(target_row, pid, run.pid, UNIT_ID, "the engine's process", .metric = "engine_pid"),
    DATA_FIGURE(target_row, name, run.name, UNIT_TEXT, "its name"),
    DATA_COLUMN(target_row, state, UNIT_TEXT, "running, stopped or exited"),
    DATA_FIGURE(target_row, engine, run.engine, UNIT_TEXT,
                "llama.cpp, ik_llama.cpp, ollama or ggml"),
    DATA_FIGURE(target_row, version, run.version, UNIT_TEXT, "of ggml"),
    DATA_FIGURE(target_row, model, run.model, UNIT_TEXT,
                "ollama's or the router's name for it, or its file's"),
    DATA_FIGURE(target_row, model_bytes, run.model_bytes, UNIT_BYTES, "its size"),
    DATA_FIGURE(target_row, compute_threads, run.compute_threads, UNIT_COUNT,
                "threads that share the ops"),
    DATA_FIGURE(target_row, simd, run.simd, UNIT_TEXT,
                "the vector instructions that the engine uses"),
    DATA_FIGURE(target_row, build, setup.build, UNIT_ID, "of llama.cpp"),
    DATA_FIGURE(target_row, weight_type, setup.weight_type, UNIT_TEXT, "of most of the weights"),
    DATA_FIGURE(target_row, flash_attention, setup.flash_attention, UNIT_TEXT, "on, off or auto"),
    DATA_FIGURE(target_row, kv_type, setup.kv_type, UNIT_TEXT, "of the KV cache"),
    DATA_FIGURE(target_row, batch_size, setup.batch, UNIT_COUNT, "the most tokens in a step"),
    DATA_FIGURE(target_row, micro_batch_size, setup.micro_batch, UNIT_COUNT,
                "the most tokens in a graph"),
    DATA_FIGURE(target_row, context_size, setup.context, UNIT_COUNT,
                "the context of all slots together", .metric = "context_size_tokens"),
    DATA_FIGURE(target_row, slots, setup.slots, UNIT_COUNT, "requests that can run at once",
                .metric = "slots"),
    DATA_FIGURE(target_row, host, run.host, UNIT_TEXT, "the device, if there are several"),
    DATA_FIGURE(target_row, model_file, run.model_file, UNIT_TEXT, "the name of the model's file"),
    DATA_FIGURE(target_row, load_ms, run.load_ns, UNIT_MILLIS,
                "the time to load its model: an estimate", .metric = "load_seconds"),
    DATA_FIGURE(target_row, kv_bytes_per_token, setup.kv_bytes_per_token, UNIT_BYTES,
                "what one more token of context adds to the KV caches", .metric = "kv_token_bytes"),
    DATA_FIGURE(target_row, context_that_fits, setup.context_that_fits, UNIT_COUNT,
                "the largest context that the memory could hold: an estimate",
                .metric = "context_that_fits_tokens"),
    DATA_COLUMN(target_row, end, UNIT_TEXT, "why it ended: exit, signal or out-of-memory"),
    DATA_FIGURE(target_row, exit_status, run.exit_status, UNIT_ID, "with which it exited"),
    DATA_FIGURE(target_row, signal, run.end_signal, UNIT_ID, "the number of the one that ended it"),
    METRIC_FIGURE(target_row, resident_bytes, machine.resident_bytes, UNIT_BYTES,
                  "the engine's resident memory"),
    { 0 },
};

static void fill_target(struct table *table, const struct scope *scope)
{
    const struct snapshot *delta = scope->delta;
    *(struct target_row *)table_add(table) =
        (struct target_row){ delta->run, delta->setup, delta->machine, run_state_name(&delta->run),
                             end_name(&delta->run) };
}

const struct table_class target_table = {
    .key = "target",
    .panel = "target",
    .row_size = sizeof(struct target_row),
    .columns = target_columns,
    .fill = fill_target,
};

struct overhead_row {
    double estimate_pct, traced_pct, monitor_cpu_pct;
};

static const struct column overhead_columns[] = {
    DATA_COLUMN(overhead_row, estimate_pct, UNIT_PERCENT, "the engine's estimated slowdown"),
    DATA_COLUMN(overhead_row, traced_pct, UNIT_PERCENT, "the share of steps whose ops were timed"),
    DATA_COLUMN(overhead_row, monitor_cpu_pct, UNIT_PERCENT, "our own CPU use, of one core"),
    { 0 },
};

static void fill_overhead(struct table *table, const struct scope *scope)
{
    const struct snapshot *delta = scope->delta;
    *(struct overhead_row *)table_add(table) = (struct overhead_row){
        .estimate_pct = rate_overhead_pct(delta),
        .traced_pct = rate_traced_pct(delta),
        .monitor_cpu_pct =
            100 * ratio(figure(delta->cost.monitor_ns), figure(delta->run.elapsed_ns)),
    };
}

const struct table_class overhead_table = {
    .key = "overhead",
    .panel = "overhead",
    .nameless = "overhead",
    .row_size = sizeof(struct overhead_row),
    .columns = overhead_columns,
    .fill = fill_overhead,
};

struct candidate_row {
    struct target target;
    double cpu_pct;
};

/* clang-format off */
static const struct column candidate_columns[] = {
    FIGURE(candidate_row, pid, target.pid, "PID", UNIT_ID, 7, 0, 0, "the process"),
    FIGURE(candidate_row, user, target.user, "USER", UNIT_TEXT, 6, 2, 0, "who runs it"),
    FIGURE(candidate_row, name, target.name, "NAME", UNIT_TEXT, 12, 0, 0, "its name"),
    FIGURE(candidate_row, engine, target.engine, "ENGINE", UNIT_TEXT, 9, 3, 0,
           "llama.cpp, ik_llama.cpp, ollama or ggml"),
    FIGURE(candidate_row, version, target.version, "VERSION", UNIT_TEXT, 8, 4, 0, "of ggml"),
    COLUMN(candidate_row, cpu_pct, "CPU",     UNIT_PERCENT, 6,  0, 0, "100% is one core"),
    FIGURE(candidate_row, model, target.model, "MODEL", UNIT_TEXT, 12, 1, 0,
           "its name, or its file's"),
    { 0 },
};
/* clang-format on */

static void fill_targets(struct table *table, const struct scope *scope)
{
    FOR_EACH (target, scope->delta->targets)
        *(struct candidate_row *)table_add(table) =
            (struct candidate_row){ *target, figure(target->cpu_permille) / 10 };
}

const struct table_class targets_table = {
    .key = "targets",
    .panel = "engine",
    .sort_key = "cpu_pct",
    .row_size = sizeof(struct candidate_row),
    .columns = candidate_columns,
    .heading = "Engines",
    .fill = fill_targets,
};
