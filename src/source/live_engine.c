#include "source/live_engine.h"

#include <stdlib.h>

#include "measure/inject/injector.h"
#include "sensors/sensors.h"
#include "util/clock.h"
#include "util/text.h"

#define SAMPLE_NS (100 * NS_PER_MS) /* syscalls, at the most */
#define SAMPLING_SHARE 0.0008       /* of a core, for each percent of the budget */
#define JUDGED_NS (2 * NS_PER_S)
#define OWN_LEEWAY 3
#define DRAIN_NS (20 * NS_PER_MS)
#define YOUNG_NS (2 * NS_PER_S) /* a short command's threads end before the first report */

bool live_engine_open(struct live_engine *engine, const struct live_settings *settings,
                      struct error *error)
{
    const struct measure_settings *measure = &settings->measure;
    const struct instrument_request request = {
        .kind = measure->instrument,
        .overhead_pct = measure->overhead_pct,
        .long_timeline = settings->timeline,
        .can_preload = measure->command,
    };
    *engine = (struct live_engine){ .settings = settings, .needs_baseline = true };
    if (!(engine->sensors = sensors_open(measure->events, error)) ||
        !instrument_choose(&engine->choice, &request, error))
        return false;
    engine->why = engine->choice.why;
    if (settings->timeline && !engine->choice.instrument && !engine->choice.resident)
        return fail(error, "--trace needs probes: %s", engine->why.text);
    sensors_set_interval(engine->sensors, measure->interval_ms * NS_PER_MS);
    sensors_sample_functions(engine->sensors, measure->functions);
    if (settings->timeline)
        live_engine_control(engine, (struct control){ CONTROL_TIMELINE, true });
    return true;
}

void live_engine_close(struct live_engine *engine)
{
    live_engine_unwatch(engine);
    instrument_choice_close(&engine->choice);
    sensors_close(engine->sensors);
}

pid_t live_engine_pid(const struct live_engine *engine)
{
    return engine->watch.process.pid;
}

bool live_engine_watch(struct live_engine *engine, pid_t pid, plain_files *plain,
                       struct error *error)
{
    struct instrument *instrument = instrument_for(&engine->choice, pid, &engine->why);
    if (pid == engine->inject_into) {
        instrument = engine->choice.injector;
        engine->why = (struct error){ "" };
    }
    engine->inject_into = 0;
    engine->offer_key = 0;
    if (!watch_open(&engine->watch, pid, instrument, plain, error))
        return false;
    sensors_attach(engine->sensors, &engine->watch.process);
    engine->generation++;
    engine->needs_baseline = true;
    engine->watched_since_ns = engine->sample_ns = clock_now();
    engine->dropped = engine->watch.probed ? instrument->tally->totals.dropped : 0;
    return true;
}

bool live_engine_has_better(struct live_engine *engine)
{
    const struct watch *watch = &engine->watch;
    const struct instrument *resident = engine->choice.resident;
    bool has_hook = watch->instrument &&
                    (watch->instrument == resident || watch->instrument == engine->choice.injector);
    return resident && !has_hook && !watch_has_steps(watch) &&
           instrument_for(&engine->choice, live_engine_pid(engine), &engine->why) !=
               watch->instrument;
}

void live_engine_unwatch(struct live_engine *engine)
{
    if (!live_engine_pid(engine))
        return;
    sensors_attach(engine->sensors, NULL);
    watch_close(&engine->watch);
    engine->generation++;
    engine->needs_baseline = true;
}

static void pass_slice(void *context, const struct slice *slice)
{
    struct live_engine *engine = context;
    struct slice_sink *sink = engine->settings->sink;
    uint64_t dropped = engine->watch.instrument->tally->totals.dropped;
    const char *op = slice && slice->kind == SLICE_OP
                         ? slots_name(&engine->watch.counts.slots, slice->slot)
                         : NULL;
    struct slice named = slice ? *slice : (struct slice){ 0 };
    if (named.model < MODELS && engine->watch.requests.is_draft[named.model])
        named.phase = PHASE_DRAFT;
    if (engine->timeline && (slice || dropped != engine->dropped))
        sink->take(sink, slice ? &named : NULL, op, (uint32_t)live_engine_pid(engine),
                   dropped - engine->dropped);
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

/* More threads make each round dearer, so the rounds grow rarer. */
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

void live_engine_tend(struct live_engine *engine)
{
    uint64_t now = clock_now();
    if (engine->timeline && now >= engine->drain_ns)
        drain(engine);
    if (live_engine_pid(engine) && now >= engine->sample_ns)
        sample(engine);
    watch_tend(&engine->watch);
}

uint64_t live_engine_deadline(const struct live_engine *engine)
{
    uint64_t next = engine->report_ns;
    if (live_engine_pid(engine))
        next = MIN(next, engine->sample_ns);
    if (engine->watch.probed)
        next = MIN(next, engine->watch.tend_ns);
    return engine->timeline && engine->watch.probed ? MIN(next, engine->drain_ns) : next;
}

/* Steps are counted and reports are made whatever it costs, so no window that we leave out makes up
 * for these. Our CPU time slows the engine only if no core is free, and so gets some leeway. */
static void tell_if_over_budget(struct live_engine *engine, char warning[MESSAGE_SIZE])
{
    const struct measure_settings *measure = &engine->settings->measure;
    uint64_t now = clock_now(), cpu = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    double counting = engine->watch.probed ? instrument_counting_pct(engine->watch.instrument) : 0;
    double own = 0;
    if (now - engine->judged_ns > JUDGED_NS) {
        /* The first span has the start in it, and a timeline sets the budget aside. */
        if (engine->judged_ns > engine->watched_since_ns && !engine->timeline)
            own = 100 * (double)(cpu - engine->judged_cpu_ns) / (double)(now - engine->judged_ns);
        engine->judged_ns = now;
        engine->judged_cpu_ns = cpu;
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
    const struct instrument_choice *choice = &engine->choice;
    struct run *run = &snapshot->run;
    uint64_t interval = engine->settings->measure.interval_ms * NS_PER_MS, now = clock_now();
    snapshot_clear(snapshot);
    run->elapsed_ns = now;
    run->wall_ns = clock_read(CLOCK_REALTIME);
    run->generation = engine->generation;
    run->state = RUN_WAITING;
    if (live_engine_pid(engine)) {
        drain(engine);
        threads_sample(&engine->watch.threads, &engine->watch.process);
        watch_report(&engine->watch, explain_source(engine).text, snapshot);
        sensors_read(engine->sensors, snapshot);
        tell_if_over_budget(engine, warning);
    } else {
        TEXT_SET(run->source, choice->instrument ? choice->instrument->class->name : "procfs");
        TEXT_SET(run->source_why, choice->why.text);
    }
    bool on_time = !engine->needs_baseline && now < engine->report_ns + interval;
    engine->report_ns = (on_time ? engine->report_ns : now) + interval;
    engine->needs_baseline = false;
}

void live_engine_control(struct live_engine *engine, struct control control)
{
    struct instrument *instruments[] = { engine->choice.instrument, engine->choice.resident,
                                         engine->choice.injector };
    if (control.kind == CONTROL_FUNCTIONS)
        sensors_sample_functions(engine->sensors,
                                 control.value || engine->settings->measure.functions);
    for (size_t i = 0; i < COUNT_OF(instruments); i++) {
        struct instrument *instrument = instruments[i];
        if (instrument && control.kind == CONTROL_TIMELINE) {
            engine->timeline = control.value;
            instrument->class->set_timeline(instrument, engine->timeline);
        } else if (instrument && control.kind == CONTROL_REST) {
            instrument->class->set_resting(instrument, control.value);
        }
    }
}
