#include "output/prometheus.h"

#include <stdlib.h>
#include <string.h>

#include "output/destination.h"
#include "output/stream.h"
#include "util/text.h"
#include "view/tables.h"

/* Each series costs a server memory, so the buckets are coarser than ours. */
static const struct scale {
    uint64_t first_ns;
    unsigned stride; /* in our buckets */
} step_scale = { 1 << 18, BUCKETS_PER_OCTAVE / 2 }, op_scale = { 1 << 10, 2 * BUCKETS_PER_OCTAVE };

struct page {
    FILE *out;
    const struct metric_store *store;
    const struct metric_set *set;   /* under way; null for a series of no engine */
    const char *name, *type, *help; /* of the metric under way; `help` until it is written */
};

/* Names and values in turn. A null value leaves its label out. */
#define LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Moves on to the next set that has the metric. A gauge says nothing of an engine that has
 * gone, but a process's page is also the record of its run. */
static const struct snapshot *next_totals(struct page *page)
{
    const struct metric_store *store = page->store;
    bool needs_engine = store->by_model && strcmp(page->type, "gauge") == 0;
    size_t next = page->set ? (size_t)(page->set - store->sets.at) + 1 : 0;
    while (next < store->sets.count && needs_engine && !store->sets.at[next].is_up)
        next++;
    page->set = next < store->sets.count ? &store->sets.at[next] : NULL;
    return page->set ? &page->set->totals : NULL;
}

/* Its heading waits for its first sample, because what is unknown is left out. */
static void begin_metric(struct page *page, const char *name, const char *type, const char *help)
{
    page->set = NULL;
    page->name = name;
    page->type = type;
    page->help = help;
}

/* A metric's series must stand together, so each one loops over the sets, as `totals`. */
#define METRIC(page, name, type, help)                                                             \
    begin_metric(page, name, type, help);                                                          \
    for (const struct snapshot *totals; (totals = next_totals(page));)

struct number {
    char text[FIXED_SIZE];
};

static struct number decimal_text(uint64_t value, int decimals)
{
    struct number number = { "" };
    if (value != UNKNOWN)
        format_fixed(number.text, value, decimals);
    return number;
}

static struct number count_text(uint64_t count)
{
    return decimal_text(count, 0);
}

static struct number seconds_text(uint64_t ns)
{
    return decimal_text(ns, 9);
}

/* Without printf, which would take most of a scrape's time. */
static void put(struct page *page, const char *const *texts)
{
    for (; *texts; texts++)
        fputs_unlocked(*texts, page->out);
}

#define PUT(page, ...) put(page, LABELS(__VA_ARGS__))

static void write_label(struct page *page, const char *before, const char *name, const char *value)
{
    PUT(page, before, name, "=\"");
    for (; *value; value++) {
        if (*value == '"' || *value == '\\')
            putc_unlocked('\\', page->out);
        putc_unlocked(*value, page->out);
    }
    putc_unlocked('"', page->out);
}

/* The pid keeps two monitors' files apart. */
static void write_identity(struct page *page)
{
    const struct metric_set *set = page->set;
    if (page->store->by_model)
        write_label(page, "{", "model", set ? set->model : "");
    else
        write_label(page, "{", "pid", count_text(set ? set->totals.run.pid : UNKNOWN).text);
    if (set && set->totals.run.host[0])
        write_label(page, ",", "host", set->totals.run.host);
    if (set && set->copy > 1)
        write_label(page, ",", "copy", count_text(set->copy).text);
}

static void write_series(struct page *page, const char *suffix, const char *const *labels)
{
    if (page->help)
        PUT(page, "# HELP ggmltop_", page->name, " ", page->help, "\n# TYPE ggmltop_", page->name,
            " ", page->type, "\n");
    page->help = NULL;
    PUT(page, "ggmltop_", page->name, suffix);
    write_identity(page);
    for (; labels && *labels; labels += 2)
        if (labels[1])
            write_label(page, ",", labels[0], labels[1]);
}

static void sample(struct page *page, const char *suffix, const char *const *labels,
                   struct number value)
{
    if (!value.text[0])
        return;
    write_series(page, suffix, labels);
    PUT(page, "} ", value.text, "\n");
}

static void count(struct page *page, const char *const *labels, uint64_t value)
{
    sample(page, "", labels, count_text(value));
}

static void seconds(struct page *page, const char *const *labels, uint64_t ns)
{
    sample(page, "", labels, seconds_text(ns));
}

static void summary(struct page *page, const char *const *labels, uint64_t sum_ns, uint64_t samples)
{
    sample(page, "_sum", labels, seconds_text(sum_ns));
    sample(page, "_count", labels, count_text(samples));
}

static void write_bucket(struct page *page, const char *const *labels, const char *bound,
                         uint64_t below)
{
    write_series(page, "_bucket", labels);
    PUT(page, ",le=\"", bound, "\"} ", count_text(MIN(below, UNKNOWN - 1)).text, "\n");
}

static void histogram(struct page *page, const char *const *labels, const struct scale *scale,
                      const struct histogram *latency, uint64_t sum_ns)
{
    uint64_t below = 0;
    /* The last bucket has no end. */
    for (unsigned bucket = 0, next = bucket_of(scale->first_ns); bucket < BUCKETS; bucket++) {
        if (bucket == next) {
            write_bucket(page, labels, seconds_text(bucket_start_ns(bucket)).text, below);
            next += scale->stride;
        }
        below += latency->counts[bucket];
    }
    write_bucket(page, labels, "+Inf", below);
    summary(page, labels, sum_ns, below);
}

/* Prometheus 2 compares bounds as text, so they are spelt as its own clients spell them. */
static void write_distribution(struct page *page, const uint32_t *bounds_ms,
                               const struct distribution *distribution)
{
    uint64_t below = distribution->counts[0];
    for (size_t i = 0; bounds_ms[i]; below += distribution->counts[++i]) {
        struct number bound = decimal_text(bounds_ms[i], 3);
        char *last = bound.text + strlen(bound.text) - 1;
        while (*last == '0')
            *last-- = '\0';
        if (*last == '.')
            *last = '\0';
        write_bucket(page, NULL, bound.text, below);
    }
    write_bucket(page, NULL, "+Inf", below);
    summary(page, NULL, distribution->sum_ns, below);
}

/* Each column that names a metric. Its name tells a counter from a gauge. */
static void write_columns(struct page *page, const struct table_class *class, const char *label)
{
    const struct column *labelled = table_column(class, label);
    struct table table = { .class = class };
    for (const struct column *column = class->columns; column->key; column++) {
        if (!column->metric)
            continue;
        METRIC (page, column->metric,
                text_ends_with(column->metric, "_total") ? "counter" : "gauge", column->help) {
            table_fill(&table, &(struct scope){ .delta = totals });
            for (size_t i = 0; i < table.rows.count; i++) {
                const void *row = table_row(&table, i);
                sample(page, "", labelled ? LABELS(label, column_text(labelled, row)) : NULL,
                       decimal_text(column_figure(column, row),
                                    column->unit == UNIT_MILLIS ? 9 : column->decimals));
            }
        }
    }
    table_free(&table);
}

static void write_engines(struct page *page)
{
    const struct metric_store *store = page->store;
    begin_metric(page, "up", "gauge", "Whether an engine is being watched.");
    if (!store->sets.count)
        count(page, NULL, 0);
    FOR_EACH (set, store->sets) {
        page->set = set;
        count(page, NULL, set->is_up);
    }
    METRIC (page, "snapshot_timestamp_seconds", "gauge", "When these figures were read.")
        seconds(page, NULL, totals->run.wall_ns);
    if (page->help && store->turns)
        seconds(page, NULL, store->wall_ns);
    METRIC (page, "engine_info", "gauge", "What is watched, and how.") {
        const struct run *run = &totals->run;
        count(page,
              LABELS("process", run->name, "engine", run->engine, "version", run->version, "model",
                     store->by_model ? NULL : run->model, "source", run->source),
              1);
    }
    METRIC (page, "engines_total", "counter", "Engines that have been watched under these labels.")
        count(page, NULL, page->set->engines);
    METRIC (page, "finding", "gauge", "A cause of slowness that holds now.")
        for (const char *const *id = page->set->findings; *id; id++)
            count(page, LABELS("id", *id), 1);
}

static void write_limit(struct page *page, enum phase phase, double value)
{
    const char *bound = page->set->limits[phase].bound;
    if (bound && value >= 0 && value < 1e12)
        sample(page, "", LABELS("phase", phase_names[phase], "bound", bound),
               decimal_text((uint64_t)(value * 1e4 + 0.5), 4));
}

static void write_limits(struct page *page)
{
    METRIC (page, "limit_tokens_per_second", "gauge",
            "The most that the latest steps could have reached: an estimate.")
        for (enum phase phase = PHASE_DECODE; phase <= PHASE_PREFILL; phase++)
            write_limit(page, phase, page->set->limits[phase].per_s);
    METRIC (page, "limit_reached_ratio", "gauge", "The share of that which they reached.")
        for (enum phase phase = PHASE_DECODE; phase <= PHASE_PREFILL; phase++)
            write_limit(page, phase, page->set->limits[phase].reached_pct / 100);
}

static void write_tokens(struct page *page)
{
    METRIC (page, "tokens_total", "counter", "Tokens that the model has processed.") {
        count(page, LABELS("phase", "decode"), totals->tokens.decode);
        count(page, LABELS("phase", "prefill"), totals->tokens.prefill);
    }
    METRIC (page, "token_seconds_total", "counter", "Time in the steps that had such tokens.") {
        seconds(page, LABELS("phase", "decode"), totals->tokens.decode_ns);
        seconds(page, LABELS("phase", "prefill"), totals->tokens.prefill_ns);
    }
    write_limits(page);
    METRIC (page, "first_token_seconds", "summary", "Time from a prompt's start to its end.")
        summary(page, NULL, totals->tokens.first_token_ns, totals->tokens.first_tokens);
}

static void write_requests(struct page *page)
{
    METRIC (page, "running_requests", "gauge", "Requests under way.")
        count(page, NULL, page->set->running);
    METRIC (page, "context_used_tokens", "gauge", "Tokens in the contexts of those requests.")
        count(page, NULL, page->set->context_tokens);
    METRIC (page, "queue_seconds", "summary", "Time in wait for a slot, or for a step under way.")
        summary(page, NULL, totals->tokens.queue_ns, totals->tokens.queued);
    METRIC (page, "first_token_duration_seconds", "histogram",
            "Time from a request's first step to its first token.")
        if (totals->tokens.requests != UNKNOWN)
            histogram(page, NULL, &step_scale, &totals->tokens.first_token_latency,
                      totals->tokens.first_token_ns);
    METRIC (page, "token_gap_seconds", "histogram", "Time from one token of a request to its next.")
        if (totals->tokens.requests != UNKNOWN)
            histogram(page, NULL, &step_scale, &totals->tokens.gap_latency, totals->tokens.gap_ns);
    for (size_t i = 0; i < REQUEST_FIGURES; i++) {
        METRIC (page, request_figures[i].name, "histogram", request_figures[i].help)
            if (totals->tokens.requests != UNKNOWN)
                write_distribution(page, request_figures[i].bounds_ms, &page->set->requests[i]);
    }
}

/* No series names a client: an address is personal. */
static void write_waits(struct page *page)
{
    METRIC (page, "request_part_seconds_total", "counter",
            "Where the time of the ended requests went, from their arrival.")
        for (enum time_part part = 0; part < TIME_PARTS; part++)
            seconds(page, LABELS("part", time_part_names[part]), waits_part(&totals->waits, part));
    METRIC (page, "request_outcomes_total", "counter", "Requests that are known to have ended so.")
        for (size_t i = 0; i < OUTCOMES && totals->waits.count != UNKNOWN; i++)
            count(page, LABELS("outcome", outcome_names[i]), page->set->outcomes[i]);
    METRIC (page, "wasted_seconds_total", "counter", "The model's time in cancelled requests.")
        seconds(page, NULL, totals->waits.wasted_ns);
    METRIC (page, "truncated_tokens_total", "counter",
            "Prompt tokens that were cut off before the model saw them.")
        count(page, NULL, totals->waits.truncated_tokens);
}

/* None for the CPU, or where the op's name says it. */
static const char *device_label(const struct op *op)
{
    return op_is_off_cpu(op) && !op_is_backend(op) ? op->device : NULL;
}

static void write_model(struct page *page)
{
    METRIC (page, "step_duration_seconds", "histogram", "Time of one pass of the model.")
        FOR_EACH (steps, totals->steps)
            histogram(page, LABELS("phase", phase_names[steps->phase]), &step_scale,
                      &steps->latency, steps->ns);
    METRIC (page, "traced_steps_total", "counter", "Steps whose ops were timed.")
        FOR_EACH (steps, totals->steps)
            count(page, LABELS("phase", phase_names[steps->phase]), steps->traced);
    METRIC (page, "op_duration_seconds", "histogram",
            "Time of one op, scaled up from the traced steps: an estimate unless all were traced.")
        FOR_EACH (op, totals->ops)
            histogram(
                page,
                LABELS("phase", phase_names[op->phase], "op", op->name, "device", device_label(op)),
                &op_scale, &op->latency, op->ns);
}

static void write_thread(struct page *page, const struct thread *thread, uint64_t ns)
{
    const struct number tid = count_text(thread->tid);
    seconds(page, LABELS("tid", tid.text[0] ? tid.text : NULL, "thread", thread->name), ns);
}

static void write_process(struct page *page)
{
    METRIC (page, "thread_run_seconds_total", "counter", "Time on a CPU.")
        FOR_EACH (thread, totals->threads)
            write_thread(page, thread, thread->run_ns);
    METRIC (page, "thread_wait_seconds_total", "counter", "Time in wait for a CPU.")
        FOR_EACH (thread, totals->threads)
            write_thread(page, thread, thread->wait_ns);
    METRIC (page, "blocked_seconds_total", "counter", "Time blocked, over all threads: sampled.")
        FOR_EACH (syscall, totals->syscalls)
            seconds(page, LABELS("syscall", syscall->name), syscall->blocked_ns);
    METRIC (page, "events_total", "counter", "Hits of a kernel tracepoint.")
        FOR_EACH (event, totals->events)
            count(page, LABELS("event", event->name), event->count);
    METRIC (page, "overhead_seconds_total", "counter", "What watching has cost.") {
        seconds(page, LABELS("part", "probes"), totals->cost.probes_ns);
        seconds(page, LABELS("part", "monitor"), totals->cost.monitor_ns);
    }
}

static void write_gpus(struct page *page)
{
    static const char *const causes[] = { "power", "current", "thermal", "other" };
    METRIC (page, "gpu_info", "gauge", "A GPU that the engine uses.")
        FOR_EACH (gpu, totals->gpus)
            count(page, LABELS("device", gpu->device, "driver", gpu->driver, "name", gpu->name), 1);
    METRIC (page, "gpu_throttled", "gauge", "Whether this cause holds the GPU's clock down.")
        FOR_EACH (gpu, totals->gpus)
            for (size_t i = 0; gpu->throttled[0] && i < COUNT_OF(causes); i++)
                count(page, LABELS("device", gpu->device, "cause", causes[i]),
                      strstr(gpu->throttled, causes[i]) != NULL);
    write_columns(page, &gpus_table, "device");
}

/* One series for each part of a device, whose rows stand together. */
static void write_parts(struct page *page, const struct snapshot *totals, bool resident)
{
    uint64_t bytes = 0;
    FOR_EACH (row, totals->allocations) {
        bytes = sum_of(bytes, resident ? row->resident_bytes : row->bytes);
        bool is_last = row == &totals->allocations.at[totals->allocations.count - 1];
        if (!is_last && row[1].part == row->part && strcmp(row[1].device, row->device) == 0)
            continue;
        if (row->part < MEMORY_PARTS)
            count(page, LABELS("device", row->device, "part", memory_part_names[row->part]), bytes);
        bytes = 0;
    }
}

static void write_caches(struct page *page, const struct snapshot *totals, bool used)
{
    FOR_EACH (row, totals->allocations)
        if (row->part == MEMORY_KV_CACHE)
            count(page,
                  LABELS("device", row->device, "cache", count_text(row->index).text, "kind",
                         row->kind),
                  used ? row->used_cells : row->cells);
}

static void write_memory(struct page *page)
{
    METRIC (page, "memory_part_bytes", "gauge",
            "What the engine has allocated: some are estimates.")
        write_parts(page, totals, false);
    METRIC (page, "memory_part_resident_bytes", "gauge",
            "How much of that is in the machine's memory.")
        write_parts(page, totals, true);
    METRIC (page, "kv_cache_size_tokens", "gauge", "The tokens that a KV cache can hold.")
        write_caches(page, totals, false);
    METRIC (page, "kv_cache_used_tokens", "gauge", "The tokens that it holds: may be an estimate.")
        write_caches(page, totals, true);
    write_columns(page, &memory_limits_table, "device");
}

void prometheus_print(FILE *out, const struct metric_store *store)
{
    struct page page = { .out = out, .store = store };
    write_engines(&page);
    for (size_t i = 0; summary_tables[i]; i++)
        write_columns(&page, summary_tables[i], NULL);
    write_tokens(&page);
    write_requests(&page);
    write_waits(&page);
    write_model(&page);
    write_process(&page);
    write_gpus(&page);
    write_memory(&page);
}

bool prometheus_write(const char *path, const struct metric_store *store, struct error *error)
{
    struct memory_stream page;
    struct error cause;
    memory_stream_open(&page);
    if (store->turns)
        prometheus_print(page.out, store);
    memory_stream_close(&page);
    bool written = destination_swap(path, store->turns ? page.bytes : NULL, page.size, &cause);
    free(page.bytes);
    return written || destination_fail(error, path, &cause);
}
