#include "output/prometheus.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "output/destination.h"
#include "output/stream.h"
#include "util/text.h"

/* Each series costs a server memory, so the buckets are coarser than ours. */
static const struct scale {
    uint64_t first_ns;
    unsigned stride; /* in our buckets */
} step_scale = { 1 << 18, BUCKETS_PER_OCTAVE / 2 }, op_scale = { 1 << 10, 2 * BUCKETS_PER_OCTAVE };

struct page {
    FILE *out;
    const struct snapshot *totals;
    const char *name, *type, *help; /* of the metric under way; `help` until it is written */
};

#define LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Its heading waits for its first sample, because what is unknown is left out. */
static void metric(struct page *page, const char *name, const char *type, const char *help)
{
    page->name = name;
    page->type = type;
    page->help = help;
}

struct number {
    char text[32];
};

/* The last `decimals` digits of the value come after the point. */
static struct number decimal_text(uint64_t value, int decimals)
{
    struct number number = { "" };
    if (value == UNKNOWN)
        return number;
    int length = snprintf(number.text, sizeof number.text, "%0*" PRIu64, decimals + 1, value);
    char *point = number.text + length - decimals;
    memmove(point + 1, point, (size_t)decimals + 1);
    *point = decimals ? '.' : '\0';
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

/* `labels` are names and values in turn. The pid keeps two monitors' files apart. */
static void write_series(struct page *page, const char *suffix, const char *const *labels)
{
    if (page->help)
        fprintf(page->out, "# HELP ggmltop_%s %s\n# TYPE ggmltop_%s %s\n", page->name, page->help,
                page->name, page->type);
    page->help = NULL;
    bool is_waiting = page->totals->run.state == RUN_WAITING;
    fprintf(page->out, "ggmltop_%s%s{pid=\"%s\"", page->name, suffix,
            count_text(is_waiting ? UNKNOWN : page->totals->run.pid).text);
    for (; labels && *labels; labels += 2) {
        fprintf(page->out, ",%s=\"", labels[0]);
        for (const char *at = labels[1]; *at; at++) {
            if (*at == '"' || *at == '\\')
                fputc('\\', page->out);
            fputc(*at, page->out);
        }
        fputc('"', page->out);
    }
}

static void sample(struct page *page, const char *suffix, const char *const *labels,
                   struct number value)
{
    if (!value.text[0])
        return;
    write_series(page, suffix, labels);
    fprintf(page->out, "} %s\n", value.text);
}

static void count(struct page *page, const char *const *labels, uint64_t value)
{
    sample(page, "", labels, count_text(value));
}

static void seconds(struct page *page, const char *const *labels, uint64_t ns)
{
    sample(page, "", labels, seconds_text(ns));
}

static void histogram(struct page *page, const char *const *labels, const struct scale *scale,
                      const struct histogram *latency, uint64_t sum_ns)
{
    uint64_t below = 0;
    /* The last bucket has no end. */
    for (unsigned bucket = 0, next = bucket_of(scale->first_ns); bucket < BUCKETS; bucket++) {
        if (bucket == next) {
            write_series(page, "_bucket", labels);
            fprintf(page->out, ",le=\"%s\"} %" PRIu64 "\n",
                    seconds_text(bucket_start_ns(bucket)).text, below);
            next += scale->stride;
        }
        below += latency->counts[bucket];
    }
    write_series(page, "_bucket", labels);
    fprintf(page->out, ",le=\"+Inf\"} %" PRIu64 "\n", below);
    sample(page, "_sum", labels, seconds_text(sum_ns));
    sample(page, "_count", labels, count_text(below));
}

static void write_tokens(struct page *page, const struct tokens *tokens)
{
    metric(page, "tokens_total", "counter", "Tokens that the model has processed.");
    count(page, LABELS("phase", "decode"), tokens->decode);
    count(page, LABELS("phase", "prefill"), tokens->prefill);
    metric(page, "token_seconds_total", "counter", "Time in the steps that had such tokens.");
    seconds(page, LABELS("phase", "decode"), tokens->decode_ns);
    seconds(page, LABELS("phase", "prefill"), tokens->prefill_ns);
    metric(page, "between_steps_seconds_total", "counter", "Time outside the model in generation.");
    seconds(page, NULL, tokens->between_ns);
    metric(page, "first_token_seconds", "summary", "Time from a prompt's start to its end.");
    sample(page, "_sum", NULL, seconds_text(tokens->first_token_ns));
    sample(page, "_count", NULL, count_text(tokens->first_tokens));
}

static void write_requests(struct page *page, const struct tokens *tokens)
{
    metric(page, "cached_tokens_total", "counter", "Prompt tokens that were in the cache already.");
    count(page, NULL, tokens->cached);
    metric(page, "drafted_tokens_total", "counter", "Drafted tokens that the model checked.");
    count(page, NULL, tokens->drafted);
    metric(page, "accepted_tokens_total", "counter", "Drafted tokens that the model kept.");
    count(page, NULL, tokens->accepted);
    metric(page, "requests_total", "counter", "Requests that have ended.");
    count(page, NULL, tokens->requests);
    metric(page, "waiting_clients", "gauge", "Clients whose request has not begun: an estimate.");
    count(page, NULL, tokens->waiting);
    metric(page, "queue_seconds", "summary", "Time before a request's first step: an estimate.");
    sample(page, "_sum", NULL, seconds_text(tokens->queue_ns));
    sample(page, "_count", NULL, count_text(tokens->queued));
    if (tokens->requests == UNKNOWN)
        return;
    metric(page, "first_token_duration_seconds", "histogram",
           "Time from a request's first step to its first token.");
    histogram(page, NULL, &step_scale, &tokens->first_token_latency, tokens->first_token_ns);
    metric(page, "token_gap_seconds", "histogram", "Time from one token of a request to its next.");
    histogram(page, NULL, &step_scale, &tokens->gap_latency, tokens->gap_ns);
}

static void write_model(struct page *page, const struct snapshot *totals)
{
    metric(page, "step_duration_seconds", "histogram", "Time of one pass of the model.");
    FOR_EACH (steps, totals->steps)
        histogram(page, LABELS("phase", phase_names[steps->phase]), &step_scale, &steps->latency,
                  steps->ns);
    metric(page, "traced_steps_total", "counter", "Steps whose ops were timed.");
    FOR_EACH (steps, totals->steps)
        count(page, LABELS("phase", phase_names[steps->phase]), steps->traced);
    metric(page, "op_duration_seconds", "histogram",
           "Time of one op, scaled up from the traced steps: an estimate unless all were traced.");
    FOR_EACH (op, totals->ops)
        histogram(page, LABELS("phase", phase_names[op->phase], "op", op->name), &op_scale,
                  &op->latency, op->ns);
}

static void write_process(struct page *page, const struct snapshot *totals)
{
    metric(page, "blocked_seconds_total", "counter", "Time blocked, over all threads: sampled.");
    FOR_EACH (syscall, totals->syscalls)
        if (syscall->tid == ALL_THREADS)
            seconds(page, LABELS("syscall", syscall->name), syscall->blocked_ns);
    metric(page, "events_total", "counter", "Hits of a kernel tracepoint.");
    FOR_EACH (event, totals->events)
        count(page, LABELS("event", event->name), event->count);
    metric(page, "overhead_seconds_total", "counter", "What watching has cost.");
    seconds(page, LABELS("part", "probes"), totals->cost.probes_ns);
    seconds(page, LABELS("part", "monitor"), totals->cost.monitor_ns);
    metric(page, "lost_total", "counter", "Ops and steps that could not be counted.");
    count(page, NULL, totals->cost.lost);
}

static void write_threads(struct page *page, const struct snapshot *totals)
{
    static const struct {
        const char *name, *help;
        size_t offset;
    } times[] = {
        { "thread_run_seconds_total", "Time on a CPU.", offsetof(struct thread, run_ns) },
        { "thread_wait_seconds_total", "Time in wait for a CPU.",
          offsetof(struct thread, wait_ns) },
    };
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        metric(page, times[i].name, "counter", times[i].help);
        FOR_EACH (thread, totals->threads) {
            /* Of the threads that have had one id, only the last is alive. */
            if (thread + 1 < totals->threads.at + totals->threads.count &&
                thread[1].tid == thread->tid)
                continue;
            seconds(page, LABELS("tid", count_text(thread->tid).text, "thread", thread->name),
                    *(const uint64_t *)((const char *)thread + times[i].offset));
        }
    }
}

static void write_gpus(struct page *page, const struct snapshot *totals)
{
    /* clang-format off */
    static const struct {
        const char *name;
        size_t offset;
        int decimals;
        const char *help;
    } figures[] = {
        { "gpu_memory_used_bytes", offsetof(struct gpu, used_bytes), 0, "By any program." },
        { "gpu_memory_size_bytes", offsetof(struct gpu, total_bytes), 0, "All of its memory." },
        { "gpu_own_memory_bytes", offsetof(struct gpu, own_bytes), 0, "The engine's buffers." },
        { "gpu_clock_hertz", offsetof(struct gpu, clock_hz), 0, "The GPU's clock." },
        { "gpu_temperature_celsius", offsetof(struct gpu, temperature_mc), 3, "The GPU's heat." },
        { "gpu_busy_seconds_total", offsetof(struct gpu, busy_ns), 9,
          "Time at work for any program: sampled." },
        { "gpu_own_busy_seconds_total", offsetof(struct gpu, own_busy_ns), 9,
          "Time at work for the engine." },
        { "gpu_energy_joules_total", offsetof(struct gpu, energy_uj), 6,
          "The whole device's energy while it was measured: an estimate." },
        { "gpu_energy_measured_seconds_total", offsetof(struct gpu, energy_span_ns), 9,
          "Time that the energy covers." },
        { "gpu_energy_measured_tokens_total", offsetof(struct gpu, energy_tokens), 0,
          "Tokens generated in the time that the energy covers." },
    };
    /* clang-format on */
    metric(page, "gpu_info", "gauge", "A GPU that the engine uses.");
    FOR_EACH (gpu, totals->gpus)
        count(page, LABELS("device", gpu->device, "driver", gpu->driver, "name", gpu->name), 1);
    metric(page, "gpu_throttled", "gauge", "Whether this cause holds the GPU's clock down.");
    static const char *const causes[] = { "power", "current", "thermal", "other" };
    FOR_EACH (gpu, totals->gpus)
        for (size_t i = 0; gpu->throttled[0] && i < COUNT_OF(causes); i++)
            count(page, LABELS("device", gpu->device, "cause", causes[i]),
                  strstr(gpu->throttled, causes[i]) != NULL);
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        metric(page, figures[i].name,
               text_ends_with(figures[i].name, "_total") ? "counter" : "gauge", figures[i].help);
        FOR_EACH (gpu, totals->gpus)
            sample(page, "", LABELS("device", gpu->device),
                   decimal_text(*(const uint64_t *)((const char *)gpu + figures[i].offset),
                                figures[i].decimals));
    }
}

static void write_page(FILE *out, const struct snapshot *totals, const struct findings *findings)
{
    struct page page = { .out = out, .totals = totals };
    const struct run *run = &totals->run;
    metric(&page, "up", "gauge", "Whether an engine is being watched.");
    count(&page, NULL, run->state == RUN_RUNNING || run->state == RUN_STOPPED);
    metric(&page, "snapshot_timestamp_seconds", "gauge", "When these figures were read.");
    seconds(&page, NULL, run->wall_ns);
    if (run->state == RUN_WAITING)
        return;
    metric(&page, "engine_info", "gauge", "What is watched, and how.");
    count(&page,
          LABELS("process", run->name, "engine", run->engine, "version", run->version, "model",
                 run->model, "source", run->source),
          1);
    metric(&page, "finding", "gauge", "A cause of slowness that holds now.");
    for (size_t i = 0; i < findings->now.count; i++)
        count(&page, LABELS("id", findings->now.at[i].id), 1);
    write_tokens(&page, &totals->tokens);
    write_requests(&page, &totals->tokens);
    write_model(&page, totals);
    write_threads(&page, totals);
    write_process(&page, totals);
    write_gpus(&page, totals);
}

bool prometheus_write(const char *path, const struct history *history,
                      const struct findings *findings, struct error *error)
{
    struct draft page;
    struct error cause;
    draft_open(&page);
    /* The totals since the engine was found: the screen's reset must not turn a counter back. */
    if (history->started)
        write_page(page.out, &history->latest, findings);
    draft_close(&page);
    bool written = destination_swap(path, history->started ? page.bytes : NULL, page.size, &cause);
    free(page.bytes);
    return written || destination_fail(error, path, &cause);
}
