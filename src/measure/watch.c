#include "measure/watch.h"

#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure/gpu_advice.h"
#include "measure/setup.h"
#include "model/rates.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define MODEL_CHECK_NS (3 * NS_PER_S)
#define YOUNG_NS (10 * NS_PER_S)
#define POLL_NS (200 * NS_PER_MS)
/* Until the instrument is told the layout of a ubatch, its records are several times as many. */
#define EAGER_POLL_NS (10 * NS_PER_MS)

enum { MANY_RECORDS = 256 };

bool watch_has_steps(const struct watch *watch)
{
    return watch->probed && watch->instrument->tally->totals.last_begin_ns;
}

bool watch_has_many_records(const struct watch *watch)
{
    return watch->probed &&
           watch->instrument->tally->totals.records - watch->charged.records > MANY_RECORDS;
}

bool watch_has_ended(const struct watch *watch)
{
    return watch->arrival.state >= ENGINE_EXITED;
}

/* Reading the mappings is slow, and holds up the process's own mmap calls, so it is done when the
 * size of their code changes. Any other change of size may be a model, and can wait if it has one.
 */
static bool mappings_have_changed(struct watch *watch)
{
    char status[4096];
    file_read(watch->process.dir, "status", status, sizeof status);
    uint64_t code_size = proc_labelled(status, "VmLib:"), now = clock_now();
    watch->descriptors = proc_labelled(status, "FDSize:");
    bool loading = !watch->engine.is_model_mapped && watch->arrival.state < ENGINE_STEPPED;
    bool resized = watch->engine.name && watch->stat.virtual_bytes != watch->whole_size;
    if (code_size == watch->code_size && !(resized && (loading || now >= watch->next_model_ns)))
        return false;
    watch->code_size = code_size;
    watch->whole_size = watch->stat.virtual_bytes;
    watch->next_model_ns = now + (watch->engine.model[0] ? MODEL_CHECK_NS : NS_PER_S / 2);
    return true;
}

static uint64_t age_ns(const struct watch *watch)
{
    return clock_read(CLOCK_BOOTTIME) - proc_ticks_ns(watch->stat.start_ticks);
}

/* Other programs that listen, such as ggml's RPC server, have no requests that we could follow. */
static void find_port(struct watch *watch)
{
    const struct engine *engine = &watch->engine;
    struct request_tracker *requests = &watch->requests;
    requests->is_ollama = engine->name && strcmp(engine->name, "ollama") == 0;
    if (engine->sites & SITE_BIT(SITE_CALL) || requests->is_ollama || requests->tokens.prefill)
        clients_find_port(&watch->clients, &watch->process,
                          engine->has_front ? watch->stat.parent : 0, age_ns(watch) < YOUNG_NS,
                          watch->instrument, requests);
}

/* For an engine whose load has no end in its records. */
static void follow_load(struct watch *watch)
{
    if (!watch->has_loaded && watch->arrival.end_ns)
        requests_end_load(&watch->requests, watch->arrival.end_ns);
    watch->has_loaded = watch->arrival.end_ns;
}

static void refresh(struct watch *watch)
{
    size_t files = watch->engine.files.count;
    uint64_t model_bytes = watch->engine.model_bytes;
    engine_refresh(&watch->engine, &watch->process, watch->plain);
    if (watch->engine.files.count != files || watch->engine.model_bytes != model_bytes)
        engine_settings_read(&watch->process, &watch->engine, &watch->settings);
    struct instrument *instrument = watch->instrument;
    if (!instrument || !watch->engine.sites)
        return;
    instrument_take_clock(instrument);
    slots_assign(&watch->counts.slots, &instrument->tally->settings, &watch->engine);
    struct error error = { "" };
    bool probed = instrument->class->attach(instrument, &watch->process, &watch->engine, &error);
    if (!watch->probed)
        requests_start(&watch->requests, clock_now());
    if (!watch->probed && watch->arrival.clear_ns)
        requests_begin_load(&watch->requests, clock_now() - age_ns(watch));
    if (!watch->probed && instrument->has_past)
        requests_skip(&watch->requests, &instrument->tally->totals);
    /* Attaching to a process on its way out fails, and what was counted is still good. */
    watch->probed = probed || watch_has_steps(watch);
    if (watch->probed)
        find_port(watch);
    struct proc_stat stat;
    bool is_alive = !probed && process_stat(&watch->process, &stat) && stat.virtual_bytes;
    if (is_alive || (probed && !watch_has_steps(watch)))
        watch->probe_error = error;
}

static void forget_engine(struct watch *watch)
{
    if (watch->instrument)
        watch->instrument->class->release(watch->instrument);
    engine_free(&watch->engine);
    counts_free(&watch->counts);
    requests_free(&watch->requests);
    clients_close(&watch->clients);
    memory_account_free(&watch->memory);
    watch->charged = (struct totals){ 0 };
    watch->probes_ns = 0;
    watch->probed = watch->has_loaded = false;
    watch->probe_error.text[0] = '\0';
}

static void see_arrival(struct watch *watch, bool is_held)
{
    const struct sighting now = {
        .now_ns = clock_now(),
        .cpu_ns = watch->arrival.end_ns ? 0 : process_cpu_ns(&watch->process),
        .major_faults = watch->stat.major_faults,
        .has_ggml = watch->engine.name,
        .has_model = watch->engine.model[0],
        .is_model_mapped = watch->engine.is_model_mapped,
        .is_probed = watch->probed && watch->instrument->tally->settings.pid,
        .has_steps = watch_has_steps(watch),
        .is_held = is_held,
        .waits_for_disk = watch->stat.state == 'D',
    };
    arrival_see(&watch->arrival, &now);
}

bool watch_open(struct watch *watch, struct newcomer newcomer, struct instrument *instrument,
                plain_files *plain, struct error *error)
{
    pid_t pid = newcomer.pid;
    if (!process_open(&watch->process, pid, error)) {
        watch->process.pid = 0;
        return false;
    }
    if (!process_stat(&watch->process, &watch->stat)) {
        process_close(&watch->process);
        return fail(error, "cannot read /proc/%d/stat: run ggmltop with sudo", pid);
    }
    watch->exit_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    watch->wait_status = -1;
    watch->reported = false;
    watch->instrument = instrument;
    watch->plain = plain;
    arrival_start(&watch->arrival, newcomer.clear_ns);
    mappings_have_changed(watch);
    refresh(watch);
    see_arrival(watch, newcomer.is_held);
    threads_read(&watch->threads, &watch->process);
    threads_sample(&watch->threads, &watch->process);
    return true;
}

void watch_change_instrument(struct watch *watch, struct instrument *instrument)
{
    forget_engine(watch);
    watch->instrument = instrument;
    refresh(watch);
}

void watch_check(struct watch *watch, bool is_held)
{
    struct proc_stat now;
    if (!process_stat(&watch->process, &now) || proc_has_exited(&now)) {
        if (watch->wait_status < 0)
            watch->wait_status = process_wait_status(&watch->process, watch->exit_fd);
        arrival_see(&watch->arrival, &(struct sighting){ .has_exited = true });
        return;
    }
    /* Both are 0 in the middle of an exec or an exit, and without the right to see them. */
    if (!now.stack_start || !now.code_start) {
        now.stack_start = watch->stat.stack_start;
        now.code_start = watch->stat.code_start;
    }
    bool has_execed =
        now.stack_start != watch->stat.stack_start || now.code_start != watch->stat.code_start;
    if (has_execed && watch_has_steps(watch)) {
        arrival_see(&watch->arrival, &(struct sighting){ .has_execed = true, .has_steps = true });
        return;
    }
    /* The second look at a new size sees what the loader had yet to finish at the first. */
    watch->steady_checks =
        now.virtual_bytes == watch->stat.virtual_bytes ? watch->steady_checks + 1 : 0;
    bool is_steady = watch->steady_checks > 1 && now.virtual_bytes == watch->whole_size &&
                     watch->arrival.state == ENGINE_STEPPED && !has_execed && !is_held;
    watch->stat = now;
    if (is_steady)
        return;
    if (has_execed) {
        forget_engine(watch);
        arrival_start(&watch->arrival, watch->arrival.last.now_ns);
    }
    if (mappings_have_changed(watch) || has_execed || is_held)
        refresh(watch);
    see_arrival(watch, is_held);
}

static void describe_end(int status, struct run *run)
{
    run->end = status < 0 ? END_UNEXPLAINED : WIFSIGNALED(status) ? END_SIGNAL : END_EXIT;
    if (run->end == END_SIGNAL)
        run->end_signal = WTERMSIG(status);
    if (run->end == END_EXIT)
        run->exit_status = WEXITSTATUS(status);
}

static void describe(const struct watch *watch, struct run *run)
{
    const struct engine *engine = &watch->engine;
    run->pid = (uint64_t)watch->process.pid;
    run->state = watch->stat.state == 'T' ? RUN_STOPPED : RUN_RUNNING;
    if (watch->arrival.state == ENGINE_EXITED)
        describe_end(watch->wait_status, run);
    run->model_bytes = engine->model_bytes ? engine->model_bytes : UNKNOWN;
    run->has_gpu_code = engine->has_device;
    run->is_unoptimised = engine->is_unoptimised;
    TEXT_SET(run->name, watch->stat.name);
    TEXT_SET(run->engine, engine->name ? engine->name : "");
    TEXT_SET(run->version, engine->version);
    TEXT_SET(run->model, engine->model);
    TEXT_SET(run->model_file, engine->model_file);
    TEXT_SET(run->simd, engine->simd);
    TEXT_SET(run->source, watch->probed ? watch->instrument->class->name : "procfs");
}

/* ollama keeps its scheduler in its stripped program, so we see only the CPU's part of a step. */
static void withhold_times(const struct watch *watch, struct snapshot *snapshot)
{
    struct tokens *tokens = &snapshot->tokens;
    tokens->decode_ns = watch->requests.paced_ns;
    tokens->inferred_steps = rate_steps(snapshot);
    tokens->prefill_ns = tokens->mixed_ns = tokens->between_ns = UNKNOWN;
    tokens->first_token_ns = tokens->weight_bytes = tokens->cache_bytes = UNKNOWN;
    tokens->mixed_bytes = tokens->prefill_bytes = UNKNOWN;
    snapshot->step_groups.count = 0;
    tokens->first_token_latency = (struct histogram){ 0 };
    /* A token's time to the next holds all its work, wherever that is done. The first has none. */
    FOR_EACH (request, snapshot->requests) {
        request->first_token_ns = request->ttft_ns = request->eta_ns = UNKNOWN;
        request->estimated = true;
    }
    snapshot->waits.ttft_ns = UNKNOWN;
    snapshot->waits.ttft = (struct histogram){ 0 };
    FOR_EACH (steps, snapshot->steps) {
        steps->ns = UNKNOWN;
        steps->latency = (struct histogram){ 0 };
    }
    TEXT_SET(snapshot->run.gpu_ops_why,
             "this engine's GPU work cannot be probed: decoding is timed from "
             "one step to the next, prompts are not timed, and the ops are the CPU's alone");
    if (!snapshot->run.source_why[0])
        TEXT_SET(snapshot->run.source_why, snapshot->run.gpu_ops_why);
}

static void report_arrival(const struct arrival *arrival, struct run *run)
{
    run->load_ns = arrival_load_ns(arrival);
    run->is_loading = arrival_is_loading(arrival);
    run->is_late = arrival_is_late(arrival);
    if (run->is_late)
        TEXT_FORMAT(run->source_why,
                    "counting began up to %.2f s after this engine started, so its first steps may "
                    "be missing",
                    (double)(arrival->probed_ns - arrival->clear_ns) / NS_PER_S);
}

static void explain_counts(const struct watch *watch, struct snapshot *snapshot)
{
    const struct totals *totals = &watch->charged;
    uint64_t traced = totals->traces_ended;
    const char *why = engine_why_no_ops(&watch->engine);
    if (!why && !snapshot->ops.count &&
        (totals->bad_graphs || !watch->instrument->tally->settings.op_count))
        why = "unknown tensor layout: this ggml's graphs cannot be read with certainty; update "
              "ggmltop";
    if (!why && !snapshot->ops.count && traced > 2)
        why = "steps run, but no op passes the probe: ggml was built with LTO or -Bsymbolic";
    TEXT_SET(snapshot->run.ops_why, why ? why : "");
    if (watch->engine.has_device && totals->last_end_ns && !totals->whole_graphs)
        withhold_times(watch, snapshot);
    snapshot->run.waits_for_ops = totals->waited_graphs > 0;
    gpu_advise(&watch->engine, watch->instrument, snapshot);
}

static void take_record(void *context, const struct record *record)
{
    struct watch *watch = context;
    if (record->kind <= RECORD_CALL)
        arrival_see_step(&watch->arrival, record->call_start_ns);
    requests_take(&watch->requests, record);
    if (record->kind == RECORD_SENDER && record->size >= RECORD_HEAD_SIZE)
        clients_take_sender(&watch->requests, record);
    if (record->kind == RECORD_CALL)
        price_observe(&watch->counts.price, record);
}

static uint64_t untraced_steps(const struct totals *totals)
{
    uint64_t steps = 0;
    for (int bin = 0; bin < BINS; bin++)
        steps += totals->bins[bin].plain.count;
    return steps;
}

static void take_in(struct watch *watch, bool is_report)
{
    struct instrument *instrument = watch->instrument;
    struct counts *counts = &watch->counts;
    const struct totals totals = instrument->tally->totals;
    counts->price.warm_ns = instrument->warm_op_ns;
    counts->price.cold_ns = instrument->cold_op_ns;
    watch->requests.since_ns = MAX(watch->requests.since_ns, totals.joined_ns);
    watch->requests.slots = instrument->tally->contexts;
    watch->requests.asked_slots = watch->settings.slots;
    uint64_t now = clock_now();
    watch->requests.wall_offset_ns = clock_read(CLOCK_REALTIME) - now;
    instrument->class->take_records(instrument, take_record, watch);
    if (watch->requests.search.proven.whole)
        instrument->tally->settings.ubatch = watch->requests.search.proven;
    if (!instrument->has_more_records)
        requests_reconcile(&watch->requests, &totals);
    watch->taken_ns = now;
    exchanges_read_slots(&watch->requests.exchanges, instrument->tally->sockets);
    requests_see_ops(&watch->requests, instrument->tally);
    requests_end_idle(&watch->requests, now);
    follow_load(watch);

    memcpy(counts->is_draft, watch->requests.is_draft, sizeof counts->is_draft);
    /* Samples between reports are only for filling in untraced steps. */
    if (is_report || !instrument->tracing ||
        untraced_steps(&totals) != untraced_steps(&watch->charged))
        counts_update(counts, instrument->tally, instrument->tracing, is_report, clock_now());
    instrument->traces_seen = counts->traces_seen;
    instrument->price_ns[SITE_OP] = (uint32_t)price_of_hit(&counts->price);
    watch->probes_ns += instrument_counting_ns(instrument, &totals, &watch->charged) +
                        instrument_tracing_ns(instrument, &totals, &watch->charged);
    watch->charged = totals;

    /* These can take long, so they come after the records and the counts, which must agree. */
    find_port(watch);
    if (!watch_has_ended(watch) || watch->requests.has_front)
        clients_look(&watch->clients, watch->process.pid, &watch->requests, now, is_report);
    bool seeks_layout = watch->engine.sites & SITE_BIT(SITE_UBATCH) &&
                        !instrument->tally->settings.ubatch.whole &&
                        (totals.hits[SITE_UBATCH] || !totals.last_end_ns);
    watch->poll_ns = clock_now() + (seeks_layout ? EAGER_POLL_NS : POLL_NS);
}

void watch_poll(struct watch *watch)
{
    /* A little early, if that saves waking up for it. */
    if (watch->probed && clock_now() + POLL_NS / 2 >= watch->poll_ns)
        take_in(watch, false);
}

static void report_counts(struct watch *watch, struct snapshot *snapshot)
{
    const struct totals *totals = &watch->charged;
    struct tokens *tokens = &snapshot->tokens;
    take_in(watch, true);
    if (snapshot->run.state == RUN_STOPPED)
        requests_see_stopped(&watch->requests, watch->taken_ns);
    requests_report(&watch->requests, watch->taken_ns, watch_has_ended(watch), snapshot);
    counts_report(&watch->counts, watch->instrument->tally, watch->engine.vocabulary, snapshot);
    for (int i = 0; i < BINS; i++)
        tokens->graphs += totals->bins[i].traced.graphs + totals->bins[i].plain.graphs +
                          totals->bins[i].cut.graphs;
    if (tokens->graphs && !totals->contexts)
        tokens->decode = tokens->prefill = tokens->cached = tokens->drafted = tokens->accepted =
            tokens->reprocessed = UNKNOWN;
    /* A call that has left its work to a device may never be waited for. */
    if (totals->last_end_ns >= totals->last_begin_ns)
        tokens->open_step_ns = tokens->open_decode = tokens->open_prefill = 0;
    snapshot->cost.probes_ns = estimate_round(watch->probes_ns);
    snapshot->cost.lost = totals->lost + watch->requests.lost;
    snapshot->cost.dropped = totals->dropped;
    snapshot->run.compute_threads = totals->threads ? totals->threads : UNKNOWN;
}

/* The engine may be at work by the first report, which is to count from nothing. */
static void report_nothing(struct snapshot *snapshot)
{
    snapshot->tokens = (struct tokens){ .waiting = UNKNOWN };
    snapshot->cost = (struct cost){ 0 };
    snapshot->waits = (struct waits){ 0 };
}

/* What an instrument has counted up to there is not to be trusted either. */
static void notice_stop(struct watch *watch)
{
    struct instrument *instrument = watch->instrument;
    const char *why =
        instrument->class->why_stopped ? instrument->class->why_stopped(instrument) : NULL;
    if (!why)
        return;
    fail(&watch->probe_error, "%s", why);
    instrument->class->release(instrument);
    watch->instrument = NULL;
    watch->probed = false;
}

void watch_report(struct watch *watch, const char *no_probes, struct snapshot *snapshot)
{
    struct run *run = &snapshot->run;
    bool is_first = !watch->reported;
    watch->reported = true;
    if (watch->probed)
        notice_stop(watch);
    describe(watch, run);
    threads_read(&watch->threads, &watch->process);
    threads_report(&watch->threads, snapshot);
    TEXT_SET(run->source_why, watch->probe_error.text[0] ? watch->probe_error.text : no_probes);
    if (watch->probed && is_first && !watch->instrument->has_past)
        report_nothing(snapshot);
    else if (watch->probed)
        report_counts(watch, snapshot);
    if (watch->engine.files.count)
        setup_report(&watch->settings, snapshot);
    if (watch->probed) {
        setup_take_survey(&watch->requests.survey, &watch->instrument->tally->settings,
                          watch->engine.vocabulary, &snapshot->setup);
        report_arrival(&watch->arrival, run);
        explain_counts(watch, snapshot);
        return;
    }
    const char *why = watch->engine.sites ? run->source_why : engine_why_no_ops(&watch->engine);
    TEXT_SET(run->tokens_why, why);
    TEXT_SET(run->ops_why, why);
}

void watch_report_memory(struct watch *watch, struct snapshot *snapshot)
{
    const struct cache_facts facts = {
        .contexts = &watch->requests.contexts,
        .copies = watch->probed ? watch->requests.copies : UNKNOWN,
        .trims_windows = watch->settings.trims_windows,
        .has_seen_all_steps = watch->arrival.clear_ns && !arrival_is_late(&watch->arrival),
    };
    if (!watch_has_ended(watch))
        memory_account_update(&watch->memory, &watch->process, &watch->engine, &facts,
                              snapshot->machine.resident_bytes);
    memory_account_report(&watch->memory, &facts, snapshot);
}

void watch_close(struct watch *watch)
{
    if (!watch->process.pid)
        return;
    forget_engine(watch);
    threads_free(&watch->threads);
    file_close(&watch->exit_fd);
    process_close(&watch->process);
}
