#include "source/live.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "measure/instrument_choice.h"
#include "measure/launch/launch.h"
#include "measure/watch.h"
#include "sensors/sensors.h"
#include "target/discovery.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define SAMPLE_NS (100 * NS_PER_MS) /* syscalls, at the most */
#define SAMPLING_SHARE 0.0008       /* of a core, for each percent of the budget */
#define DRAIN_NS (20 * NS_PER_MS)
#define LOAD_STOP_QUIET_NS (3 * NS_PER_S) /* without new code, after which the load stop closes */
#define YOUNG_NS (2 * NS_PER_S) /* a short command's threads end before the first report */

struct live {
    struct source source;
    const struct options *options;
    struct slice_sink *sink;
    struct instrument_choice choice;
    struct sensors *sensors;
    struct launch launch;
    struct discovery discovery;
    struct watch watch;

    uint64_t generation, watched_since_ns, dropped;
    uint64_t monitor_ns, cpu_origin_ns; /* our CPU time that counts, and the reading it is up to */
    uint64_t report_ns, sample_ns, drain_ns, load_stop_ns; /* when next */
    pid_t next_pid; /* to watch, once the present one has had its last snapshot */
    bool needs_baseline, lists_targets, lists_once, timeline, stopping, ended, told_over_budget;
};

static bool is_watching(const struct live *live)
{
    return live->watch.process.pid;
}

static void listen_to(struct live *live, int fd)
{
    if (fd >= 0)
        epoll_ctl(live->source.fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN });
}

static void stop_watching(struct live *live)
{
    if (!is_watching(live))
        return;
    sensors_attach(live->sensors, NULL);
    epoll_ctl(live->source.fd, EPOLL_CTL_DEL, live->watch.exit_fd, NULL);
    watch_close(&live->watch);
    live->generation++;
    live->needs_baseline = true;
    live->discovery.next_ns = live->discovery.next_full_ns = 0;
}

static bool start_watching(struct live *live, pid_t pid, struct error *error)
{
    stop_watching(live);
    if (!watch_open(&live->watch, pid, live->choice.instrument, &live->discovery.finder.plain,
                    error))
        return false;
    sensors_attach(live->sensors, &live->watch.process);
    listen_to(live, live->watch.exit_fd);
    live->generation++;
    live->needs_baseline = true;
    live->watched_since_ns = live->sample_ns = clock_now();
    live->dropped = 0;
    return true;
}

/* A parent such as `ollama serve` is watched only until it has an engine below it, and one with
 * ggml but no model, such as llama-server's router, until there is an engine with a model. */
static bool wants_engine(const struct live *live)
{
    const struct watch *watch = &live->watch;
    return !is_watching(live) || (!watch->engine.model[0] && !watch_has_steps(watch));
}

static void search(struct live *live, pid_t changed, bool *several)
{
    const struct target *found = discovery_look(&live->discovery, changed, several);
    bool has_engine = is_watching(live) && (live->watch.engine.sites ||
                                            live->watch.process.pid != live->discovery.root.pid);
    /* If it has gone already, the search goes on. */
    if (found && (pid_t)found->pid != live->watch.process.pid && (!has_engine || found->model[0]))
        start_watching(live, (pid_t)found->pid, &(struct error){ "" });
}

static void pass_slice(void *context, const struct slice *slice)
{
    struct live *live = context;
    uint64_t dropped = live->choice.instrument->tally->totals.dropped;
    const char *op = slice && slice->kind == SLICE_OP
                         ? slots_name(&live->watch.counts.slots, slice->slot)
                         : NULL;
    if (live->timeline && (slice || dropped != live->dropped))
        live->sink->take(live->sink, slice, op, (uint32_t)live->watch.process.pid,
                         dropped - live->dropped);
    live->dropped = dropped;
}

static void drain(struct live *live)
{
    if (live->choice.instrument) {
        live->choice.instrument->class->drain(live->choice.instrument, pass_slice, live);
        pass_slice(live, NULL);
    }
    live->drain_ns = clock_now() + DRAIN_NS;
}

/* More threads make each round dearer, so the rounds grow rarer. */
static void sample(struct live *live)
{
    uint64_t now = clock_now(), cpu = clock_read(CLOCK_THREAD_CPUTIME_ID);
    if (live->launch.pid && now - live->watched_since_ns < YOUNG_NS)
        threads_read(&live->watch.threads, &live->watch.process);
    threads_sample(&live->watch.threads, &live->watch.process);
    double rest = (double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu) /
                  (SAMPLING_SHARE * live->options->overhead_pct);
    /* At odd times, so as not to keep step with anything periodic in the engine. */
    double period = now - live->watched_since_ns < YOUNG_NS && live->watch.threads.living.count < 64
                        ? SAMPLE_NS
                        : CLAMP(rest, SAMPLE_NS, 5 * NS_PER_S);
    live->sample_ns = now + (uint64_t)(period * (0.75 + (double)(random() % 512) / 1024));
}

/* Steps are counted whatever it costs, so no window that we leave out makes up for this. */
static void tell_if_over_budget(struct live *live)
{
    if (!live->watch.probed || live->choice.is_preload || live->told_over_budget)
        return;
    double percent = instrument_counting_pct(live->choice.instrument);
    live->told_over_budget = percent > live->options->overhead_pct;
    if (live->told_over_budget)
        TEXT_FORMAT(live->source.warning,
                    "counting such short steps costs %.1f%%, over the budget; --source procfs puts "
                    "no probe in",
                    percent);
}

static enum source_result take_snapshot(struct live *live, struct snapshot *snapshot)
{
    struct run *run = &snapshot->run;
    uint64_t interval = live->options->interval_ms * NS_PER_MS, now = clock_now();
    snapshot_clear(snapshot);
    run->elapsed_ns = now;
    run->wall_ns = clock_read(CLOCK_REALTIME);
    run->generation = live->generation;
    run->state = RUN_WAITING;
    if (is_watching(live)) {
        drain(live);
        threads_sample(&live->watch.threads, &live->watch.process);
        watch_report(&live->watch, live->choice.why.text, snapshot);
        sensors_read(live->sensors, snapshot);
        tell_if_over_budget(live);
        uint64_t cpu = clock_read(CLOCK_PROCESS_CPUTIME_ID);
        snapshot->cost.monitor_ns = live->monitor_ns += cpu - live->cpu_origin_ns;
        live->cpu_origin_ns = cpu;
    } else {
        TEXT_SET(run->source,
                 live->choice.instrument ? live->choice.instrument->class->name : "procfs");
        TEXT_SET(run->source_why, live->choice.why.text);
    }
    if (live->lists_targets)
        finder_scan(&live->discovery.finder, false, 0);
    if (live->lists_targets || live->lists_once)
        finder_list(&live->discovery.finder, snapshot);
    snapshot_sort(snapshot);
    bool on_time = !live->needs_baseline && now < live->report_ns + interval;
    live->report_ns = (on_time ? live->report_ns : now) + interval;
    live->needs_baseline = live->lists_once = false;
    return SOURCE_SNAPSHOT;
}

static enum source_result last_snapshot(struct live *live, enum watch_news news,
                                        struct snapshot *snapshot)
{
    pid_t pid = live->watch.process.pid;
    take_snapshot(live, snapshot);
    if (news != WATCH_SAME)
        snapshot->run.state = RUN_EXITED;
    if (news == WATCH_REPLACED)
        TEXT_FORMAT(live->source.warning, "process %d has run another program (exec)", pid);
    stop_watching(live);
    if (news == WATCH_REPLACED && pid == live->discovery.root.pid)
        live->next_pid = pid;
    /* One report of the whole run needs an end, and with no root the engine's is the only one. */
    live->ended = live->stopping || discovery_root_has_ended(&live->discovery) ||
                  (!live->discovery.root.pid && live->options->total && news != WATCH_SAME);
    return SOURCE_SNAPSHOT;
}

/* Returns what has become of the watched process. The held one waits if that needs a snapshot. */
static enum watch_news tend_load_stop(struct live *live)
{
    struct load_stop *load_stop = &live->launch.load_stop;
    enum watch_news news = WATCH_SAME;
    if (load_stop->fd < 0)
        return news;
    uint64_t now = clock_now();
    pid_t held = load_stop_held(load_stop);
    if (held == live->watch.process.pid && held)
        news = watch_check(&live->watch, true);
    else if (held && wants_engine(live))
        search(live, held, NULL);
    if (held) {
        load_stop_pass(load_stop);
        live->load_stop_ns = now + LOAD_STOP_QUIET_NS;

    } else if (now >= live->load_stop_ns) {
        load_stop_close(load_stop);
    }
    /* All this is part of starting the command, and slows no step. */
    live->cpu_origin_ns = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    return news;
}

static enum source_result do_due_work(struct live *live, struct snapshot *snapshot,
                                      struct error *error)
{
    struct error unheard;
    if (live->next_pid && is_watching(live))
        return last_snapshot(live, WATCH_SAME, snapshot);
    if (live->next_pid && !start_watching(live, live->next_pid, &unheard))
        TEXT_SET(live->source.warning, unheard.text);
    live->next_pid = 0;
    if (live->needs_baseline)
        return take_snapshot(live, snapshot);

    enum watch_news news = tend_load_stop(live);
    uint64_t now = clock_now();
    bool reports = now >= live->report_ns,
         has_event = now < live->source.deadline_ns &&
                     epoll_wait(live->source.fd, &(struct epoll_event){ 0 }, 1, 0) > 0;
    bool searches =
        now >= live->discovery.next_ns && (wants_engine(live) || !watch_has_steps(&live->watch));
    if (!live->needs_baseline && is_watching(live) && news == WATCH_SAME &&
        (reports || searches || has_event || live->stopping))
        news = watch_check(&live->watch, false);
    if (news == WATCH_EXITED && launch_failed(&live->launch, error))
        return SOURCE_FAILED;
    if (!live->needs_baseline && is_watching(live) && (news != WATCH_SAME || live->stopping))
        return last_snapshot(live, news, snapshot);
    if (!is_watching(live) &&
        (live->stopping || (searches && discovery_root_has_ended(&live->discovery))))
        return SOURCE_END;

    if (searches && wants_engine(live))
        search(live, 0, NULL);
    else if (searches) /* an engine may load its back end at any moment before its first step */
        live->discovery.next_ns =
            now + (now - live->watched_since_ns < 5 * YOUNG_NS ? SEARCH_NS : 8 * SEARCH_NS);
    if (live->needs_baseline)
        return take_snapshot(live, snapshot);
    if (live->timeline && now >= live->drain_ns)
        drain(live);
    if (reports)
        return take_snapshot(live, snapshot);
    if (is_watching(live) && now >= live->sample_ns)
        sample(live);
    return SOURCE_NOTHING;
}

static enum source_result poll_live(struct source *source, struct snapshot *snapshot,
                                    struct error *error)
{
    struct live *live = (struct live *)source;
    enum source_result result = live->ended ? SOURCE_END : do_due_work(live, snapshot, error);
    uint64_t next = live->report_ns;
    if (is_watching(live))
        next = MIN(next, live->sample_ns);
    if (!watch_has_steps(&live->watch) && (wants_engine(live) || live->choice.instrument))
        next = MIN(next, live->discovery.next_ns);
    if (live->timeline)
        next = MIN(next, live->drain_ns);
    if (live->launch.load_stop.fd >= 0)
        next = MIN(next, live->load_stop_ns);
    source->deadline_ns = next;
    return result;
}

static void control_live(struct source *source, struct control control)
{
    struct live *live = (struct live *)source;
    struct instrument *instrument = live->choice.instrument;
    if (control.kind == CONTROL_STOP) {
        live->stopping = true;
    } else if (control.kind == CONTROL_PICK && control.value != live->watch.process.pid) {
        live->next_pid = (pid_t)control.value;
    } else if (control.kind == CONTROL_TARGETS) {
        live->lists_targets = control.value;
    } else if (control.kind == CONTROL_FUNCTIONS) {
        sensors_sample_functions(live->sensors, control.value || live->options->functions);
    } else if (control.kind == CONTROL_TIMELINE && instrument) {
        live->timeline = control.value;
        instrument->class->set_timeline(instrument, live->timeline);
    } else if (control.kind == CONTROL_REST && instrument) {
        instrument->class->set_resting(instrument, control.value);
    }
    source->deadline_ns = 0;
}

static size_t read_log(struct source *source, char *bytes, size_t size)
{
    return launch_read_log(&((struct live *)source)->launch, bytes, size);
}

static int close_live(struct source *source)
{
    struct live *live = (struct live *)source;
    load_stop_close(&live->launch.load_stop);
    stop_watching(live);
    int status = launch_finish(&live->launch);
    if (live->choice.instrument)
        live->choice.instrument->class->close(live->choice.instrument);
    if (live->sensors)
        sensors_close(live->sensors);
    discovery_close(&live->discovery);
    file_close(&source->fd);
    free(live);
    return status;
}

static const struct source_class live_class = { poll_live, control_live, read_log, close_live };

static bool start_command(struct live *live, struct error *error)
{
    const struct options *options = live->options;
    struct instrument *instrument = live->choice.instrument;
    bool records_to_stdout = options->record && options->record[0] == '-' && !options->record[1];
    struct launch_plan plan = {
        .command = options->command,
        .output = options->format == FORMAT_SCREEN        ? OUTPUT_TO_LOG
                  : options->output && !records_to_stdout ? OUTPUT_INHERITED
                                                          : OUTPUT_TO_STDERR,
        .hook = live->choice.is_preload ? instrument : NULL,
        .first_step = instrument ? &instrument->tally->totals.last_begin_ns : NULL,
    };
    live->load_stop_ns = clock_now() + LOAD_STOP_QUIET_NS;
    if (!launch_start(&live->launch, &plan, error))
        return false;
    listen_to(live, live->launch.load_stop.fd);
    return true;
}

static bool start(struct live *live, struct error *error)
{
    const struct options *options = live->options;
    if (options->pid && !discovery_set_root(&live->discovery, options->pid, error))
        return false;
    if (discovery_root_has_ended(&live->discovery))
        return fail(error, "process %d has exited; ggmltop -L lists the engines", options->pid);
    if (!(live->sensors = sensors_open(options->events, error)) ||
        !instrument_choose(&live->choice, options, error))
        return false;
    if (options->timeline && !live->choice.instrument)
        return fail(error, "--trace needs probes: %s", live->choice.why.text);
    sensors_set_interval(live->sensors, options->interval_ms * NS_PER_MS);
    sensors_sample_functions(live->sensors, options->functions);
    if (options->timeline)
        control_live(&live->source, (struct control){ CONTROL_TIMELINE, true });
    if (options->command && !(start_command(live, error) &&
                              discovery_set_root(&live->discovery, live->launch.pid, error)))
        return false;
    if (live->discovery.root.pid && !start_watching(live, live->discovery.root.pid, error))
        return false;
    if (!options->command && wants_engine(live))
        search(live, 0, &live->lists_once);
    return true;
}

struct source *live_open(const struct options *options, struct slice_sink *sink,
                         struct error *error)
{
    struct live *live = xcalloc(1, sizeof *live);
    live->source = (struct source){ .class = &live_class, .fd = epoll_create1(EPOLL_CLOEXEC) };
    live->options = options;
    live->sink = sink;
    live->launch.load_stop.fd = live->launch.log = live->launch.failure = -1;
    live->needs_baseline = true;
    if (start(live, error))
        return &live->source;
    close_live(&live->source);
    return NULL;
}
