/* Decides which process is watched, and when the run ends. live_engine.c measures it. */
#include "source/live.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "measure/launch/launch.h"
#include "source/live_engine.h"
#include "target/discovery.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define LOAD_STOP_QUIET_NS (3 * NS_PER_S) /* without new code, after which loading is over */
#define LOADING_NS (10 * NS_PER_S)        /* for this long, a new engine is looked at often */
#define SLOW_SEARCH_NS (2 * NS_PER_S)

struct live {
    struct source source;
    struct live_settings settings;
    struct launch launch;
    struct discovery discovery;
    struct live_engine engine;

    uint64_t monitor_ns, cpu_origin_ns; /* our CPU time that counts, and the reading it is up to */
    uint64_t choose_ns;                 /* when to choose among the engines found at first, or 0 */
    uint64_t loaded_ns;                 /* when the command will have mapped no code for a while */
    pid_t next_pid; /* to watch, once the present one has had its last snapshot */
    bool lists_targets, lists_once, stopping, ended;
};

static pid_t watched_pid(const struct live *live)
{
    return live_engine_pid(&live->engine);
}

static void listen_to(struct live *live, int fd)
{
    if (fd >= 0)
        epoll_ctl(live->source.fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN });
}

static void stop_watching(struct live *live)
{
    if (!watched_pid(live))
        return;
    epoll_ctl(live->source.fd, EPOLL_CTL_DEL, live->engine.watch.exit_fd, NULL);
    live_engine_unwatch(&live->engine);
    live->discovery.next_ns = live->discovery.next_full_ns = 0;
}

static bool start_watching(struct live *live, pid_t pid, struct error *error)
{
    stop_watching(live);
    if (!live_engine_watch(&live->engine, pid, &live->discovery.finder.plain, error))
        return false;
    listen_to(live, live->engine.watch.exit_fd);
    return true;
}

/* A parent such as `ollama serve` is watched only until it has an engine below it, and one with
 * ggml but no model, such as llama-server's router, until there is an engine with a model. */
static bool wants_engine(const struct live *live)
{
    const struct watch *watch = &live->engine.watch;
    return !watched_pid(live) || (!watch->engine.model[0] && !watch_has_steps(watch));
}

static void watch_if_better(struct live *live, const struct target *found)
{
    pid_t pid = watched_pid(live);
    bool has_engine = pid && (live->engine.watch.engine.sites || pid != live->discovery.root.pid);
    /* If it has gone already, the search goes on. */
    if (found && (pid_t)found->pid != pid && (!has_engine || found->model[0]))
        start_watching(live, (pid_t)found->pid, &(struct error){ "" });
}

/* Returns the number of engines. */
static size_t search(struct live *live, pid_t changed)
{
    const struct target *busiest;
    size_t count = discovery_look(&live->discovery, changed, &busiest);
    watch_if_better(live, busiest);
    return count;
}

/* Until its first step, an engine may load a back end or give way to a better one. */
static bool is_search_due(const struct live *live, uint64_t now)
{
    return now >= live->discovery.next_ns && !watch_has_steps(&live->engine.watch);
}

/* Without probes, nothing is lost by noticing a change late. */
static bool may_get_probes(const struct live *live)
{
    return live->engine.choice.instrument ||
           (live->engine.choice.resident && live->engine.watch.engine.has_hook);
}

static void search_or_wait(struct live *live, uint64_t now)
{
    const struct engine *engine = &live->engine.watch.engine;
    bool is_loading = now - live->engine.watched_since_ns < LOADING_NS;
    if (wants_engine(live))
        search(live, 0);
    else
        live->discovery.next_ns = now + (is_loading ? SEARCH_NS : 8 * SEARCH_NS);
    if (engine->name && !may_get_probes(live))
        live->discovery.next_ns = now + (is_loading ? SLOW_SEARCH_NS / 4 : SLOW_SEARCH_NS);
    if (engine->name && (engine->has_hook || is_loading) && live_engine_has_better(&live->engine))
        start_watching(live, watched_pid(live), &(struct error){ "" });
}

static enum source_result take_snapshot(struct live *live, struct snapshot *snapshot)
{
    live_engine_report(&live->engine, snapshot, live->source.warning);
    if (watched_pid(live)) {
        uint64_t cpu = clock_read(CLOCK_PROCESS_CPUTIME_ID);
        snapshot->cost.monitor_ns = live->monitor_ns += cpu - live->cpu_origin_ns;
        live->cpu_origin_ns = cpu;
    }
    if (live->lists_targets)
        finder_scan(&live->discovery.finder, false, 0);
    if (live->lists_targets || live->lists_once)
        finder_list(&live->discovery.finder, snapshot);
    live->lists_once = false;
    snapshot_sort(snapshot);
    return SOURCE_SNAPSHOT;
}

static enum source_result last_snapshot(struct live *live, enum watch_news news,
                                        struct snapshot *snapshot)
{
    pid_t pid = watched_pid(live), root = live->discovery.root.pid;
    take_snapshot(live, snapshot);
    if (news != WATCH_SAME)
        snapshot->run.state = RUN_EXITED;
    if (news == WATCH_REPLACED)
        TEXT_FORMAT(live->source.warning, "process %d has run another program (exec)", pid);
    stop_watching(live);
    if (news == WATCH_REPLACED && pid == root)
        live->next_pid = pid;
    live->ended = live->stopping || discovery_root_has_ended(&live->discovery) ||
                  (!root && live->settings.ends_with_engine && news != WATCH_SAME);
    return SOURCE_SNAPSHOT;
}

/* Returns what has become of the watched process. */
static enum watch_news tend_load_stop(struct live *live, uint64_t now)
{
    struct load_stop *load_stop = &live->launch.load_stop;
    enum watch_news news = WATCH_SAME;
    pid_t held = load_stop_held(load_stop);
    if (load_stop->fd < 0)
        return news;
    if (held && held == watched_pid(live))
        news = watch_check(&live->engine.watch, true);
    else if (held && wants_engine(live))
        search(live, held);
    if (held) {
        load_stop_pass(load_stop);
        live->loaded_ns = now + LOAD_STOP_QUIET_NS;
    }
    if (now < live->loaded_ns) /* this is part of starting the command, and slows no step */
        live->cpu_origin_ns = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    else if (!wants_engine(live))
        load_stop_end(load_stop);
    return news;
}

/* Reading the process costs something, so it is done only when the answer matters. */
static enum watch_news check_process(struct live *live, uint64_t now)
{
    bool matters = live->stopping || now >= live->engine.report_ns || is_search_due(live, now) ||
                   (now < live->source.deadline_ns &&
                    epoll_wait(live->source.fd, &(struct epoll_event){ 0 }, 1, 0) > 0);
    return matters ? watch_check(&live->engine.watch, false) : WATCH_SAME;
}

/* Lets go of a process that has ended, or that the user has had enough of. */
static enum source_result end_what_is_over(struct live *live, uint64_t now,
                                           struct snapshot *snapshot, struct error *error)
{
    enum watch_news news = tend_load_stop(live, now);
    if (live->engine.needs_baseline)
        return SOURCE_NOTHING;
    if (!watched_pid(live)) {
        bool is_over = live->stopping ||
                       (is_search_due(live, now) && discovery_root_has_ended(&live->discovery));
        return is_over ? SOURCE_END : SOURCE_NOTHING;
    }
    if (news == WATCH_SAME)
        news = check_process(live, now);
    if (launch_failed(&live->launch, error))
        return SOURCE_FAILED;
    if (news != WATCH_SAME || live->stopping || live->next_pid)
        return last_snapshot(live, news, snapshot);
    return SOURCE_NOTHING;
}

/* The busiest of those found at first, or the one that was picked or has run another program. */
static void watch_chosen(struct live *live)
{
    struct error error;
    if (live->choose_ns) {
        live->choose_ns = 0;
        live->lists_once = search(live, 0) > 1;
    }
    if (live->next_pid && !watched_pid(live)) {
        if (!start_watching(live, live->next_pid, &error))
            TEXT_SET(live->source.warning, error.text);
        live->next_pid = 0;
    }
}

/* Each change of process is followed by a snapshot, as the baseline of the next. */
static enum source_result do_due_work(struct live *live, struct snapshot *snapshot,
                                      struct error *error)
{
    struct live_engine *engine = &live->engine;
    uint64_t now = clock_now();
    if (now < live->choose_ns)
        return SOURCE_NOTHING;
    watch_chosen(live);
    if (engine->needs_baseline)
        return take_snapshot(live, snapshot);

    enum source_result result = end_what_is_over(live, now, snapshot, error);
    if (result != SOURCE_NOTHING)
        return result;
    if (!engine->needs_baseline && is_search_due(live, now))
        search_or_wait(live, now);
    if (engine->needs_baseline || now >= engine->report_ns)
        return take_snapshot(live, snapshot);
    live_engine_tend(engine);
    return SOURCE_NOTHING;
}

static uint64_t next_deadline(const struct live *live)
{
    const struct live_engine *engine = &live->engine;
    if (live->choose_ns)
        return live->choose_ns;
    uint64_t next = live_engine_deadline(engine);
    if (!watch_has_steps(&engine->watch) && (wants_engine(live) || may_get_probes(live)))
        next = MIN(next, live->discovery.next_ns);
    if (live->launch.load_stop.fd >= 0 && !wants_engine(live))
        next = MIN(next, live->loaded_ns);
    return next;
}

static enum source_result poll_live(struct source *source, struct snapshot *snapshot,
                                    struct error *error)
{
    struct live *live = (struct live *)source;
    enum source_result result = live->ended ? SOURCE_END : do_due_work(live, snapshot, error);
    source->deadline_ns = next_deadline(live);
    return result;
}

static void control_live(struct source *source, struct control control)
{
    struct live *live = (struct live *)source;
    if (control.kind == CONTROL_STOP)
        live->stopping = true;
    else if (control.kind == CONTROL_INTERRUPT)
        live->stopping |= !launch_interrupt(&live->launch);
    else if (control.kind == CONTROL_PICK && control.value != watched_pid(live))
        live->next_pid = (pid_t)control.value;
    else if (control.kind == CONTROL_INJECT && control.value == watched_pid(live) &&
             live->engine.choice.injector && !live->engine.watch.probed)
        live->next_pid = live->engine.inject_into = watched_pid(live);
    else if (control.kind == CONTROL_TARGETS)
        live->lists_targets = control.value;
    else
        live_engine_control(&live->engine, control);
    source->deadline_ns = 0;
}

static size_t read_log(struct source *source, char *bytes, size_t size)
{
    return command_terminal_read(&((struct live *)source)->launch.terminal, bytes, size);
}

static void finish_live(struct source *source)
{
    struct live *live = (struct live *)source;
    load_stop_end(&live->launch.load_stop);
    stop_watching(live);
    launch_finish(&live->launch);
}

static int close_live(struct source *source)
{
    struct live *live = (struct live *)source;
    finish_live(source);
    int status = launch_close(&live->launch);
    live_engine_close(&live->engine);
    discovery_close(&live->discovery);
    file_close(&source->fd);
    free(live);
    return status;
}

static const struct source_class live_class = {
    .poll = poll_live,
    .control = control_live,
    .read_log = read_log,
    .finish = finish_live,
    .close = close_live,
};

static bool start_command(struct live *live, struct error *error)
{
    const struct instrument_choice *choice = &live->engine.choice;
    struct launch_plan plan = {
        .command = live->settings.measure.command,
        .output = live->settings.measure.output,
        .hook = choice->is_preload ? choice->instrument : NULL,
        .first_step = choice->instrument ? &choice->instrument->tally->totals.last_begin_ns : NULL,
    };
    live->loaded_ns = clock_now() + LOAD_STOP_QUIET_NS;
    if (!launch_start(&live->launch, &plan, error))
        return false;
    live->source.terminal = live->launch.terminal.master;
    listen_to(live, live->launch.load_stop.fd);
    return discovery_set_root(&live->discovery, live->launch.pid, error);
}

/* To tell the busiest of several engines takes a second look. */
static void look_first(struct live *live)
{
    const struct target *busiest;
    if (discovery_look(&live->discovery, 0, &busiest) > 1)
        live->choose_ns = clock_now() + FINDER_CPU_SPAN_NS;
    else
        watch_if_better(live, busiest);
}

/* An engine that is refused later is watched without probes, with the reason on the screen. */
static bool can_inject(const struct watch *watch, struct error *error)
{
    const char *why = watch->probe_error.text[0] ? watch->probe_error.text : watch->engine.problem;
    return watch->probed || !why[0] || fail(error, "%s", why);
}

static bool start(struct live *live, struct error *error)
{
    const struct measure_settings *measure = &live->settings.measure;
    if (measure->pid && !discovery_set_root(&live->discovery, measure->pid, error))
        return false;
    if (discovery_root_has_ended(&live->discovery))
        return fail(error, "process %d has exited; ggmltop -L lists the engines", measure->pid);
    if (!live_engine_open(&live->engine, &live->settings, error) ||
        (measure->command && !start_command(live, error)))
        return false;
    if (live->discovery.root.pid && !start_watching(live, live->discovery.root.pid, error))
        return false;
    if (!measure->command && wants_engine(live))
        look_first(live);
    if (measure->instrument == INSTRUMENT_INJECT && !can_inject(&live->engine.watch, error))
        return false;
    if (live->settings.timeline && !may_get_probes(live) && !live->engine.watch.instrument &&
        !live->choose_ns)
        return fail(error, "--trace needs probes: %s", live->engine.why.text);
    return true;
}

struct source *live_open(const struct live_settings *settings, struct error *error)
{
    struct live *live = xcalloc(1, sizeof *live);
    bool has_command = settings->measure.command;
    live->source = (struct source){
        .class = &live_class,
        .can = { .pick = !has_command,
                 .sample = true,
                 .timeline = true,
                 .log = has_command,
                 .interrupt = has_command,
                 .type = has_command && settings->measure.output == OUTPUT_TO_LOG },
        .fd = epoll_create1(EPOLL_CLOEXEC),
    };
    live->settings = *settings;
    live->launch = NO_LAUNCH;
    if (start(live, error))
        return &live->source;
    close_live(&live->source);
    return NULL;
}
