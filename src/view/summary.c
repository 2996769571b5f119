/* The tables about the run as a whole: who is watched, and at what cost. */
#include "model/rates.h"
#include "util/clock.h"
#include "view/tables.h"

struct report_row {
    double interval_s;
    const char *source;
    double lost, dropped;
};

static const struct column report_columns[] = {
    DATA_COLUMN(report_row, interval_s, UNIT_NUMBER, "the time that the report covers"),
    DATA_COLUMN(report_row, source, UNIT_TEXT, "bpf, preload or procfs"),
    DATA_COLUMN(report_row, lost, UNIT_COUNT, "ops and steps that could not be counted"),
    DATA_COLUMN(report_row, dropped, UNIT_COUNT, "timeline slices that did not fit the buffer"),
    { 0 },
};

static void fill_report(struct table *table, const struct scope *scope)
{
    *(struct report_row *)table_add(table) = (struct report_row){
        .interval_s = scope_seconds(scope),
        .source = scope->delta->run.source,
        .lost = figure(scope->delta->cost.lost),
        .dropped = figure(scope->delta->cost.dropped),
    };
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
    double pid;
    const char *name, *state, *engine, *version, *model, *simd;
    double model_bytes, compute_threads;
    const char *weight_type, *flash_attention, *kv_type;
    double build, batch_size, micro_batch_size, context_size, slots;
    const char *host, *model_file;
    double load_ms;
};

static const struct column target_columns[] = {
    DATA_COLUMN(target_row, pid, UNIT_ID, "the process"),
    DATA_COLUMN(target_row, name, UNIT_TEXT, "its name"),
    DATA_COLUMN(target_row, state, UNIT_TEXT, "running, stopped or exited"),
    DATA_COLUMN(target_row, engine, UNIT_TEXT, "llama.cpp, ik_llama.cpp, ollama or ggml"),
    DATA_COLUMN(target_row, version, UNIT_TEXT, "of ggml"),
    DATA_COLUMN(target_row, model, UNIT_TEXT,
                "ollama's or the router's name for it, or its file's"),
    DATA_COLUMN(target_row, model_bytes, UNIT_BYTES, "its size"),
    DATA_COLUMN(target_row, compute_threads, UNIT_COUNT, "threads that share the ops"),
    DATA_COLUMN(target_row, simd, UNIT_TEXT, "the vector instructions that the engine uses"),
    DATA_COLUMN(target_row, build, UNIT_ID, "of llama.cpp"),
    DATA_COLUMN(target_row, weight_type, UNIT_TEXT, "of most of the weights"),
    DATA_COLUMN(target_row, flash_attention, UNIT_TEXT, "on, off or auto"),
    DATA_COLUMN(target_row, kv_type, UNIT_TEXT, "of the KV cache"),
    DATA_COLUMN(target_row, batch_size, UNIT_COUNT, "the most tokens in a step"),
    DATA_COLUMN(target_row, micro_batch_size, UNIT_COUNT, "the most tokens in a graph"),
    DATA_COLUMN(target_row, context_size, UNIT_COUNT, "in tokens, of all slots together"),
    DATA_COLUMN(target_row, slots, UNIT_COUNT, "requests that can run at once"),
    DATA_COLUMN(target_row, host, UNIT_TEXT, "the device, if there are several"),
    DATA_COLUMN(target_row, model_file, UNIT_TEXT, "the name of the model's file"),
    DATA_COLUMN(target_row, load_ms, UNIT_MILLIS, "how long it took to load: an estimate"),
    { 0 },
};

static void fill_target(struct table *table, const struct scope *scope)
{
    const struct run *run = &scope->delta->run;
    const struct setup *setup = &scope->delta->setup;
    *(struct target_row *)table_add(table) = (struct target_row){
        .pid = figure(run->pid),
        .name = run->name,
        .state = run_state_name(run),
        .engine = run->engine,
        .version = run->version,
        .model = run->model,
        .simd = run->simd,
        .model_bytes = figure(run->model_bytes),
        .compute_threads = figure(run->compute_threads),
        .build = figure(setup->build),
        .weight_type = setup->weight_type,
        .flash_attention = setup->flash_attention,
        .kv_type = setup->kv_type,
        .batch_size = figure(setup->batch),
        .micro_batch_size = figure(setup->micro_batch),
        .context_size = figure(setup->context),
        .slots = figure(setup->slots),
        .host = run->host,
        .model_file = run->model_file,
        .load_ms = figure(run->load_ns) / NS_PER_MS,
    };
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
    double pid;
    const char *user, *name, *engine, *version, *model;
    double cpu_pct;
};

/* clang-format off */
static const struct column candidate_columns[] = {
    COLUMN(candidate_row, pid,     "PID",     UNIT_ID,      7,  0, 0, "the process"),
    COLUMN(candidate_row, user,    "USER",    UNIT_TEXT,    6,  2, 0, "who runs it"),
    COLUMN(candidate_row, name,    "NAME",    UNIT_TEXT,    12, 0, 0, "its name"),
    COLUMN(candidate_row, engine,  "ENGINE",  UNIT_TEXT,    9,  3, 0,
           "llama.cpp, ik_llama.cpp, ollama or ggml"),
    COLUMN(candidate_row, version, "VERSION", UNIT_TEXT,    8,  4, 0, "of ggml"),
    COLUMN(candidate_row, cpu_pct, "CPU",     UNIT_PERCENT, 6,  0, 0, "100% is one core"),
    COLUMN(candidate_row, model,   "MODEL",   UNIT_TEXT,    12, 1, 0, "its name, or its file's"),
    { 0 },
};
/* clang-format on */

static void fill_targets(struct table *table, const struct scope *scope)
{
    FOR_EACH (target, scope->delta->targets) {
        *(struct candidate_row *)table_add(table) = (struct candidate_row){
            .pid = figure(target->pid),
            .user = target->user,
            .name = target->name,
            .engine = target->engine,
            .version = target->version,
            .model = target->model,
            .cpu_pct = figure(target->cpu_permille) / 10,
        };
    }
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
