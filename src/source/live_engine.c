#include "source/live_engine.h"

#include <stdlib.h>

#include "measure/inject/injector.h"
#include "sensors/sensors.h"
#include "target/discovery.h"
#include "util/clock.h"
#include "util/text.h"

#define SAMPLE_NS (100 * NS_PER_MS) /* syscalls, at the most */
#define SAMPLING_SHARE 0.0008       /* of a core, for each percent of the budget */
#define JUDGED_NS (2 * NS_PER_S)
#define OWN_LEEWAY 3
#define DRAIN_NS (20 * NS_PER_MS)
#define YOUNG_NS (2 * NS_PER_S)         /* a short command's threads end before the first report */
#define NEW_PROCESS_NS (10 * NS_PER_S)  /* for this long, a new process is checked often */
#define QUIET_SHARE 0.01                /* of a core */
#define QUIET_LOOK_NS (200 * NS_PER_MS) /* for a step, which takes one read of its tally */
/* Looking for a hook reads each descriptor, and a server may have thousands. */
enum { FEW_DESCRIPTORS = 128 };

struct live_engine *live_engine_open(const struct live_settings *settings, bool is_first,
                                     struct error *error)
{
    const struct measure_settings *measure = &settings->measure;
    const struct instrument_request request = {
        .kind = measure->instrument,
        .overhead_pct = measure->overhead_pct,
        .gpu_ops = measure->gpu_ops,
        .command = measure->command,
        .long_timeline = settings->timeline,
        .can_preload = measure->command && is_first,
    };
    const struct sensor_settings sensing = {
        .events = measure->events,
        .interval_ns = measure->interval_ms * NS_PER_MS,
        .measures_bandwidth = !(measure->bandwidth_gb_per_s > 0),
    };
    struct live_engine *engine = xcalloc(1, sizeof *engine);
    engine->settings = settings;
    if ((engine->sensors = sensors_open(sensing, error)) &&
        instrument_choose(&engine->choice, &request, error)) {
        engine->why = engine->choice.why;
        sensors_sample_functions(engine->sensors, measure->functions);
        if (!settings->timeline || engine->choice.instrument || engine->choice.resident)
            return engine;
        fail(error, "--trace needs probes: %s", engine->why.text);
    }
    live_engine_close(engine);
    return NULL;
}

void live_engine_close(struct live_engine *engine)
{
    live_engine_unwatch(engine);
    instrument_choice_close(&engine->choice);
    sensors_close(engine->sensors);
    free(engine);
}

pid_t live_engine_pid(const struct live_engine *engine)
{
    return engine->watch.process.pid;
}

bool live_engine_watch(struct live_engine *engine, struct newcomer newcomer, bool injects,
                       plain_files *plain, struct error *error)
{
    struct instrument *instrument = instrument_for(&engine->choice, newcomer.pid, &engine->why);
    if (injects && engine->choice.injector) {
        instrument = engine->choice.injector;
        engine->why = (struct error){ "" };
    }
    engine->offer_key = 0;
    if (!watch_open(&engine->watch, newcomer, instrument, plain, error))
        return false;
    sensors_attach(engine->sensors, &engine->watch.process);
    engine->watched_since_ns = engine->sample_ns = clock_now();
    engine->check_ns = engine->watched_since_ns + SEARCH_NS;
    engine->monitor_ns = engine->reported_ns = 0;
    engine->is_quiet = false;
    live_engine_charge(engine, 0);
    engine->dropped = engine->watch.probed ? instrument->tally->totals.dropped : 0;
    return true;
}

bool live_engine_may_get_probes(const struct live_engine *engine)
{
    return engine->choice.instrument || (engine->choice.resident && engine->watch.engine.has_hook);
}

static bool is_new_process(const struct live_engine *engine)
{
    return clock_read(CLOCK_BOOTTIME) - proc_ticks_ns(engine->watch.stat.start_ticks) <
           NEW_PROCESS_NS;
}

static bool awaits_hook(const struct live_engine *engine)
{
    const struct watch *watch = &engine->watch;
    const struct instrument *resident = engine->choice.resident;
    bool is_joined = watch->instrument && (watch->instrument == resident ||
                                           watch->instrument == engine->choice.injector);
    return resident && !is_joined && watch->engine.name && !watch_has_steps(watch) &&
           (watch->engine.has_hook ||
            (is_new_process(engine) && watch->descriptors <= FEW_DESCRIPTORS));
}

bool live_engine_join_hook(struct live_engine *engine)
{
    struct watch *watch = &engine->watch;
    struct instrument *better =
        awaits_hook(engine) ? instrument_for(&engine->choice, live_engine_pid(engine), &engine->why)
                            : watch->instrument;
    if (better == watch->instrument)
        return true;
    watch_change_instrument(watch, better);
    return !better || !better->has_past;
}

static uint64_t check_period_ns(const struct live_engine *engine)
{
    enum engine_state state = engine->watch.arrival.state;
    if (state == ENGINE_NO_GGML || injector_is_put_off(engine->watch.instrument))
        return SEARCH_NS;
    if (!live_engine_may_get_probes(engine))
        return is_new_process(engine) ? SLOW_SEARCH_NS / 4 : SLOW_SEARCH_NS;
    if (is_new_process(engine))
        return SEARCH_NS;
    if (engine->watch.engine.sites & SITE_BIT(SITE_OP) && !awaits_hook(engine))
        return SLOW_SEARCH_NS;
    return state == ENGINE_NO_MODEL ? 2 * SEARCH_NS : 8 * SEARCH_NS;
}

void live_engine_check(struct live_engine *engine, bool is_held)
{
    watch_check(&engine->watch, is_held);
    engine->check_ns = clock_now() + check_period_ns(engine);
}

/* A little early, if that saves waking up for it. */
bool live_engine_is_check_due(const struct live_engine *engine, uint64_t now_ns)
{
    return now_ns + SEARCH_NS / 2 >= engine->check_ns && !watch_has_steps(&engine->watch);
}

void live_engine_unwatch(struct live_engine *engine)
{
    if (!live_engine_pid(engine))
        return;
    sensors_attach(engine->sensors, NULL);
    watch_close(&engine->watch);
}

static void pass_slice(void *context, const struct slice *slice)
{
    struct live_engine *engine = context;
    struct slice_sink *sink = engine->settings->sink;
    uint64_t dropped = engine->watch.instrument->tally->totals.dropped;
    bool is_op = slice && slice->kind == SLICE_OP;
    struct op_identity op = { "", "" };
    if (is_op)
        op = slots_identify(&engine->watch.counts.slots, engine->watch.instrument->tally,
                            slice->slot);
    struct slice named = slice ? *slice : (struct slice){ 0 };
    if (named.model < MODELS && engine->watch.requests.is_draft[named.model])
        named.phase = PHASE_DRAFT;
    if (engine->enabled.timeline && (slice || dropped != engine->dropped))
        sink->take(sink, slice ? &named : NULL, is_op ? &op : NULL,
                   (uint32_t)live_engine_pid(engine), dropped - engine->dropped);
    engine->dropped = dropped;
}

static void drain(struct live_engine *engine)
{
    struct instrument *instrument = engine->watch.instrument;
    if (instrument && live_engine_pid(engine)) {
        instrument->class->drain(instrument, pass_slice, engine);
        pass_slice(engine, NULL);
    }
    engine->drain_ns = clock_now() + DRAIN_NS;
}

/* More threads make each round costlier, so the rounds grow rarer. */
static void sample(struct live_engine *engine)
{
    const struct measure_settings *measure = &engine->settings->measure;
    struct watch *watch = &engine->watch;
    uint64_t now = clock_now(), cpu = clock_read(CLOCK_THREAD_CPUTIME_ID);
    bool is_young = now - engine->watched_since_ns < YOUNG_NS;
    if (measure->command && is_young)
        threads_read(&watch->threads, &watch->process);
    threads_sample(&watch->threads, &watch->process);
    /* A round costs no less than waking up for it, which the clock here cannot see. */
    double rest =
        MAX((double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu) / SAMPLING_SHARE, 2 * SAMPLE_NS) /
        measure->overhead_pct;
    double period = is_young && watch->threads.living.count < 64
                        ? SAMPLE_NS
                        : CLAMP(rest, SAMPLE_NS, 5 * NS_PER_S);
    /* At odd times, so as not to keep step with anything periodic in the engine. */
    engine->sample_ns = now + (uint64_t)(period * (0.75 + (double)(random() % 512) / 1024));
}

static uint64_t last_step_ns(const struct live_engine *engine)
{
    return engine->watch.probed ? engine->watch.instrument->tally->totals.last_begin_ns : 0;
}

static uint64_t next_poll(const struct live_engine *engine)
{
    const struct watch *watch = &engine->watch;
    uint64_t next = engine->enabled.timeline && watch->probed ? engine->drain_ns : NEVER;
    if (engine->is_quiet)
        return watch->probed ? MIN(next, engine->looked_ns + QUIET_LOOK_NS) : next;
    return MIN(MIN(next, engine->sample_ns), watch->probed ? watch->poll_ns : NEVER);
}

void live_engine_poll(struct live_engine *engine)
{
    uint64_t now = clock_now();
    engine->looked_ns = now;
    engine->is_quiet &=
        last_step_ns(engine) == engine->reported_step_ns && !watch_has_many_records(&engine->watch);
    /* A little early, if that saves waking up for it. */
    if (engine->is_quiet ? !engine->enabled.timeline : now + SAMPLE_NS / 2 < next_poll(engine))
        return;
    if (engine->enabled.timeline && now >= engine->drain_ns)
        drain(engine);
    if (now + SAMPLE_NS / 2 >= engine->sample_ns)
        sample(engine);
    watch_poll(&engine->watch);
}

uint64_t live_engine_deadline(const struct live_engine *engine)
{
    bool is_checked = !watch_has_steps(&engine->watch) && live_engine_may_get_probes(engine);
    return MIN(next_poll(engine), is_checked ? engine->check_ns : NEVER);
}

static void notice_quiet(struct live_engine *engine, const struct snapshot *snapshot)
{
    uint64_t now = snapshot->run.elapsed_ns, cpu_ns = process_cpu_ns(&engine->watch.process);
    /* Only a step tells in time that the quiet is over. */
    engine->is_quiet = engine->watch.probed && engine->reported_ns &&
                       last_step_ns(engine) == engine->reported_step_ns &&
                       !(figure(snapshot->tokens.open_step_ns) > 0) &&
                       (double)(cpu_ns - engine->reported_cpu_ns) <
                           QUIET_SHARE * (double)(now - engine->reported_ns);
    engine->reported_ns = now;
    engine->reported_cpu_ns = cpu_ns;
    engine->reported_step_ns = last_step_ns(engine);
}

/* Steps are counted and reports are made whatever it costs, so no window that we leave out makes up
 * for these. Our CPU time slows the engine only if no core is free, and so gets some leeway. */
static void tell_if_over_budget(struct live_engine *engine, char warning[MESSAGE_SIZE])
{
    const struct measure_settings *measure = &engine->settings->measure;
    /* Inventories come in bursts, and keep to a share of their own whatever the interval. */
    uint64_t now = clock_now(), cpu = engine->monitor_ns - engine->watch.memory.spent_ns;
    double counting = engine->watch.probed ? instrument_counting_pct(engine->watch.instrument) : 0;
    double own = 0;
    if (now - engine->judged_ns > JUDGED_NS) {
        /* The first span has the start in it, and a timeline sets the budget aside. */
        if (engine->judged_ns > engine->watched_since_ns && !engine->enabled.timeline)
            own = 100 * (double)(int64_t)(cpu - engine->judged_monitor_ns) /
                  (double)(now - engine->judged_ns);
        engine->judged_ns = now;
        engine->judged_monitor_ns = cpu;
    }
    if (engine->told_over_budget)
        return;
    engine->told_over_budget = true;
    if (own > OWN_LEEWAY * measure->overhead_pct && measure->interval_ms < 1000)
        text_format(
            warning, MESSAGE_SIZE,
            "a report every %d ms takes %.1f%% of a core, over the budget; choose a longer -s",
            (int)measure->interval_ms, own);
    else if (counting > measure->overhead_pct)
        text_format(warning, MESSAGE_SIZE,
                    "counting such short steps costs %.1f%%, over the budget; --source procfs puts "
                    "no probe in",
                    counting);
    else
        engine->told_over_budget = false;
}

/* Why there is no better instrument, and whether the user could have the hook injected. */
static struct error explain_source(struct live_engine *engine)
{
    const struct watch *watch = &engine->watch;
    struct error why = engine->why;
    if (watch->instrument || !engine->choice.injector || !watch->engine.sites)
        return why;
    if (engine->offer_key != watch->code_size)
        engine->offers_injection = injector_would_work(&watch->process, &watch->engine);
    engine->offer_key = watch->code_size;
    if (engine->offers_injection)
        fail(&why, "%.*s" INJECT_OFFER, (int)(MESSAGE_SIZE - sizeof INJECT_OFFER),
             engine->why.text);
    return why;
}

void live_engine_report(struct live_engine *engine, struct snapshot *snapshot,
                        char warning[MESSAGE_SIZE])
{
    snapshot->run.generation = engine->generation;
    drain(engine);
    threads_sample(&engine->watch.threads, &engine->watch.process);
    watch_report(&engine->watch, explain_source(engine).text, snapshot);
    sensors_read(engine->sensors, snapshot);
    watch_report_memory(&engine->watch, snapshot);
    tell_if_over_budget(engine, warning);
    notice_quiet(engine, snapshot);
}

void live_engine_charge(struct live_engine *engine, uint64_t ns)
{
    engine->monitor_ns += ns;
    if (engine->watch.instrument)
        engine->watch.instrument->monitor_ns = (int64_t)engine->monitor_ns;
}

void live_engine_set_features(struct live_engine *engine, struct features features)
{
    struct instrument *instruments[] = { engine->choice.instrument, engine->choice.resident,
                                         engine->choice.injector };
    if (features.functions != engine->enabled.functions)
        sensors_sample_functions(engine->sensors,
                                 features.functions || engine->settings->measure.functions);
    for (size_t i = 0; i < COUNT_OF(instruments); i++) {
        struct instrument *instrument = instruments[i];
        if (instrument && features.timeline != engine->enabled.timeline)
            instrument->class->set_timeline(instrument, features.timeline);
        if (instrument && features.rest != engine->enabled.rest)
            instrument->class->set_resting(instrument, features.rest);
    }
    engine->enabled = features;
}
