/* Decides which processes are watched, when each gives a snapshot, and when the run ends. */
#include "source/live.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "measure/inject/injector.h"
#include "measure/launch/launch.h"
#include "model/bounds.h"
#include "sensors/bandwidth.h"
#include "source/engine_table.h"
#include "source/reloads.h"
#include "target/discovery.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define LOAD_STOP_QUIET_NS (3 * NS_PER_S) /* without new code, after which loading is over */
#define SHARING_NS (150 * NS_PER_MS)      /* the budgets hear of our CPU time this often */

struct live {
    struct source source;
    struct live_settings settings;
    struct launch launch;
    struct discovery discovery;
    struct engine_table table;
    struct reloads reloads;

    const char *instrument; /* what the next engine would get, or null, */
    struct error why;       /* and why nothing better */
    uint64_t report_ns;     /* when the interval ends, for all engines */
    uint64_t work_ns;       /* when there is more to do than to search */
    uint64_t loaded_ns;     /* when the command will have mapped no code for a while */
    pid_t held;             /* by the load stop, at this moment */
    bool searches_often, root_has_ggml, has_hooks, told_of_limit;
    bool lists_targets, lists_once, stopping, ended;
};

static pid_t pid_in(const struct engine_entry *entry)
{
    return entry->engine ? live_engine_pid(entry->engine) : 0;
}

static void listen_to(struct live *live, int fd, struct engine_entry *entry)
{
    if (fd >= 0)
        epoll_ctl(live->source.fd, EPOLL_CTL_ADD, fd,
                  &(struct epoll_event){ .events = EPOLLIN, .data.ptr = entry });
}

/* What we do until a command's first step is part of starting it, and slows nothing. */
static void share_cpu(struct live *live)
{
    engine_table_share_cpu(&live->table, live->launch.load_stop.fd < 0 ||
                                             live->launch.load_stop.releases ||
                                             clock_now() >= live->loaded_ns);
}

static void stop_watching(struct live *live, struct engine_entry *entry)
{
    if (!entry->engine)
        return;
    struct candidate *candidate = finder_find(&live->discovery.finder, pid_in(entry));
    if (candidate)
        candidate->is_watched = false;
    epoll_ctl(live->source.fd, EPOLL_CTL_DEL, entry->engine->watch.exit_fd, NULL);
    engine_table_unwatch(&live->table, entry);
    live->discovery.next_ns = 0;
    if (live->table.room == 1)
        live->discovery.next_full_ns = 0;
}

static bool start_watching(struct live *live, struct engine_entry *entry, pid_t pid,
                           struct error *error)
{
    const struct candidate *candidate = finder_find(&live->discovery.finder, pid);
    struct newcomer newcomer = { pid, candidate ? candidate->clear_ns : 0, pid == live->held };
    if (entry->engine && pid_in(entry) == pid)
        newcomer.clear_ns = entry->engine->watch.arrival.clear_ns;
    stop_watching(live, entry);
    share_cpu(live);
    if (!engine_table_watch(&live->table, entry, newcomer, &live->discovery.finder.plain, error))
        return false;
    listen_to(live, entry->engine->watch.exit_fd, entry);
    return true;
}

/* Otherwise it may be a wrapper, or a front such as `ollama serve` or llama-server's router. */
static bool is_at_work(const struct engine_entry *entry)
{
    return entry && entry->engine &&
           (entry->engine->watch.arrival.state >= ENGINE_LOADING ||
            watch_has_steps(&entry->engine->watch));
}

static size_t count_at_work(const struct live *live)
{
    size_t count = 0;
    FOR_EACH (entry, live->table.entries)
        count += is_at_work(entry);
    return count;
}

static bool is_root_at_work(struct live *live)
{
    pid_t root = live->discovery.root.pid;
    return root && is_at_work(engine_table_find(&live->table, root));
}

/* No other engine could be taken up. */
static bool is_full(const struct live *live)
{
    return count_at_work(live) == live->table.room;
}

/* A wrapper gives way to any engine below it, and a process with ggml to one with a model: below
 * it, or for which there is no room. */
static bool gives_way(const struct live *live, const struct engine_entry *entry,
                      const struct candidate *candidate)
{
    const struct engine *engine = &entry->engine->watch.engine;
    if (is_at_work(entry))
        return false;
    if (pid_in(entry) != live->discovery.root.pid && !engine->name)
        return true; /* it was a fork, and has run another program */
    const struct candidate *next =
        live->table.watched == live->table.room ? finder_busiest(&live->discovery.finder) : NULL;
    if (next && next->engine->model[0])
        return true;
    return engine->sites ? candidate->has_model_below : candidate->has_engine_below;
}

/* Returns whether there was room. */
static bool watch_candidate(struct live *live, struct candidate *candidate)
{
    struct engine_entry *entry = engine_table_find(&live->table, 0);
    struct error error;
    if (!entry && !live->told_of_limit && live->table.room > 1)
        TEXT_FORMAT(live->source.warning,
                    "there are more than %d engines: the others are watched as these end",
                    MOST_ENGINES);
    live->told_of_limit |= !entry;
    if (!entry)
        return false;
    candidate->is_watched = true; /* so that a failure is not tried again */
    if (!start_watching(live, entry, candidate->pid, &error) && !live->table.spares.count)
        TEXT_FORMAT(live->source.warning, "cannot watch process %d: %s", candidate->pid,
                    error.text);
    return true;
}

static void tell_finder(struct live *live)
{
    FOR_EACH (entry, live->table.entries) {
        struct candidate *candidate =
            entry->engine ? finder_find(&live->discovery.finder, pid_in(entry)) : NULL;
        if (!candidate)
            continue;
        const struct engine *engine = &entry->engine->watch.engine;
        candidate->is_watched = true;
        candidate->has_model = engine->model[0];
        live->has_hooks |= engine->has_hook;
        live->root_has_ggml |= engine->name && candidate->pid == live->discovery.root.pid;
    }
}

static void watch_all_found(struct live *live)
{
    struct finder *finder = &live->discovery.finder;
    tell_finder(live);
    FOR_EACH (entry, live->table.entries) {
        const struct candidate *candidate = entry->engine ? finder_find(finder, pid_in(entry)) : 0;
        if (!candidate || !gives_way(live, entry, candidate))
            continue;
        stop_watching(live, entry);
        finder_scan(finder, SCAN_NEW, candidate->pid); /* it knows only what that process was */
    }
    for (struct candidate *next; (next = finder_busiest(finder)) && watch_candidate(live, next);)
        continue;
}

/* Whether an engine that starts now could lose steps before we find it. */
static bool is_search_urgent(struct live *live)
{
    bool has_engine = live->table.watched > 1;
    FOR_EACH (entry, live->table.entries)
        has_engine |= entry->engine && entry->engine->watch.engine.name;
    return !is_full(live) && !is_root_at_work(live) &&
           (live->instrument || live->has_hooks || !has_engine);
}

static void search(struct live *live, pid_t changed)
{
    tell_finder(live);
    discovery_look(&live->discovery, changed);
    watch_all_found(live);
    live->searches_often = is_search_urgent(live);
    if (!live->searches_often)
        live->discovery.next_ns = clock_now() + SLOW_SEARCH_NS / (is_root_at_work(live) ? 1 : 4);
}

static bool is_partial(const struct live *live, const struct engine_entry *own)
{
    FOR_EACH (entry, live->table.entries)
        if (entry != own && entry->engine && (!own->is_in_round || entry->is_in_round))
            return true;
    return false;
}

static void take_snapshot(struct live *live, struct engine_entry *entry, struct snapshot *snapshot)
{
    struct run *run = &snapshot->run;
    snapshot_clear(snapshot);
    run->elapsed_ns = clock_now();
    run->wall_ns = clock_read(CLOCK_REALTIME);
    run->generation = live->table.generation;
    run->engine_index = (uint64_t)(entry - live->table.entries.at);
    run->is_partial = is_partial(live, entry);
    run->state = RUN_WAITING;
    if (entry->engine) {
        live_engine_report(entry->engine, snapshot, live->source.warning);
        reloads_see(&live->reloads, entry->engine->watch.stat.parent, snapshot);
        if (live->table.watched == 1 || !entry->is_in_round)
            share_cpu(live);
        snapshot->cost.monitor_ns = entry->engine->monitor_ns;
    } else {
        TEXT_SET(run->source, live->instrument ? live->instrument : "procfs");
        TEXT_SET(run->source_why, live->why.text);
    }
    /* The first engine's intervals start with it, and the others fall in. */
    if (!live->report_ns ||
        (entry->pending == PENDING_BASELINE && live->table.watched == (entry->engine != NULL)))
        live->report_ns = run->elapsed_ns + live->settings.measure.interval_ms * NS_PER_MS;
    if (live->lists_targets && (int64_t)run->engine_index == live->table.focus)
        finder_scan(&live->discovery.finder, SCAN_ALL, 0);
    if (live->lists_targets || live->lists_once)
        finder_list(&live->discovery.finder, snapshot);
    live->lists_once = false;
    snapshot_bound(snapshot);
    snapshot_sort(snapshot);
}

/* The one that was picked, is to get the hook, or has run another program. */
static void watch_next(struct live *live, struct engine_entry *entry)
{
    struct error error;
    pid_t pid = entry->next_pid;
    entry->next_pid = 0;
    if (pid && !live->stopping && !start_watching(live, entry, pid, &error))
        TEXT_SET(live->source.warning, error.text);
}

static void release_engine(struct live *live, struct engine_entry *entry, struct snapshot *last)
{
    pid_t pid = pid_in(entry), root = live->discovery.root.pid;
    enum engine_state state = entry->engine->watch.arrival.state;
    if (state >= ENGINE_EXITED)
        last->run.state = RUN_EXITED;
    if (state == ENGINE_REPLACED)
        TEXT_FORMAT(live->source.warning, "process %d has run another program (exec)", pid);
    if (state == ENGINE_REPLACED && pid == root)
        entry->next_pid = pid;
    stop_watching(live, entry);
    watch_next(live, entry);
    if (live->stopping)
        entry->pending = PENDING_NONE;
    live->ended =
        !live->table.watched &&
        (live->stopping || discovery_root_has_ended(&live->discovery) ||
         (live->table.room == 1 && live->settings.ends_with_engine && state >= ENGINE_EXITED));
}

/* Each change of process is followed by a snapshot, as the baseline of the next. */
static bool emit_pending_snapshot(struct live *live, struct snapshot *snapshot)
{
    struct engine_entry *next = NULL;
    FOR_EACH (entry, live->table.entries)
        if (entry->pending && (!next || (entry->engine && !next->engine)))
            next = entry;
    if (!next)
        return false;
    take_snapshot(live, next, snapshot);
    bool is_last = next->pending == PENDING_LAST;
    next->pending = PENDING_NONE;
    next->is_in_round = false;
    if (is_last)
        release_engine(live, next, snapshot);
    return true;
}

static void check(struct live *live, struct engine_entry *entry, bool is_held)
{
    live_engine_check(entry->engine, is_held);
    if (watch_has_ended(&entry->engine->watch)) {
        entry->pending = PENDING_LAST;
    } else if (!entry->is_in_round) {
        bool has_turn = injector_has_its_turn(entry->engine->watch.instrument);
        entry->injects |= has_turn;
        if (has_turn || !live_engine_join_hook(entry->engine))
            start_watching(live, entry, pid_in(entry), &(struct error){ "" });
    }
}

/* Reading a process costs something, so it is done only when the answer matters. */
static bool check_engines(struct live *live, uint64_t now)
{
    struct epoll_event exits[MOST_ENGINES];
    bool has_exited[MOST_ENGINES] = { false }, is_pending = false;
    for (int i = epoll_wait(live->source.fd, exits, MOST_ENGINES, 0); i-- > 0;)
        if (exits[i].data.ptr)
            has_exited[(struct engine_entry *)exits[i].data.ptr - live->table.entries.at] = true;
    FOR_EACH (entry, live->table.entries) {
        if (!entry->engine)
            watch_next(live, entry);
        else if (has_exited[entry - live->table.entries.at] || entry->next_pid ||
                 live_engine_is_check_due(entry->engine, now))
            check(live, entry, false);
        if (entry->engine && entry->next_pid)
            entry->pending = PENDING_LAST;
        is_pending |= entry->pending;
    }
    return is_pending;
}

static void end_interval(struct live *live, uint64_t now)
{
    uint64_t interval_ns = live->settings.measure.interval_ms * NS_PER_MS;
    live->report_ns = (now < live->report_ns + interval_ns ? live->report_ns : now) + interval_ns;
    live->table.entries.at[0].pending = live->table.watched ? PENDING_NONE : PENDING_BASELINE;
    FOR_EACH (entry, live->table.entries) {
        if (!entry->engine)
            continue;
        entry->pending = live->stopping ? PENDING_LAST : PENDING_REPORT;
        entry->is_in_round = true;
        check(live, entry, false);
    }
    share_cpu(live);
}

static void poll_load_stop(struct live *live, uint64_t now)
{
    struct load_stop *load_stop = &live->launch.load_stop;
    pid_t held = live->held = load_stop_held(load_stop);
    if (load_stop->fd < 0)
        return;
    struct engine_entry *own = held ? engine_table_find(&live->table, held) : NULL;
    if (own)
        check(live, own, true);
    else if (held)
        search(live, held);
    if (held) {
        live->held = 0;
        load_stop_pass(load_stop);
        live->loaded_ns = clock_now() + LOAD_STOP_QUIET_NS;
    }
    share_cpu(live);
    bool is_over = !held && now >= live->loaded_ns && count_at_work(live);
    FOR_EACH (entry, live->table.entries) {
        if (!entry->engine || !watch_has_steps(&entry->engine->watch))
            continue;
        load_stop_release(load_stop, pid_in(entry));
        is_over |= pid_in(entry) == live->discovery.root.pid;
    }
    if (is_over)
        load_stop_end(load_stop);
}

/* A wrapper script seldom runs a second engine, and loading for one would disturb the first. */
static bool expects_more(struct live *live)
{
    return live->table.room > 1 && !is_root_at_work(live) &&
           (!live->settings.measure.command || live->root_has_ggml) &&
           live->launch.load_stop.fd < 0;
}

/* Leaves it to the entries to say which snapshots are due. */
static enum source_result do_due_work(struct live *live, struct error *error)
{
    uint64_t now = clock_now();
    if (launch_failed(&live->launch, error))
        return SOURCE_FAILED;
    if (!live->stopping && check_engines(live, now))
        return SOURCE_NOTHING;
    bool is_search_due = now + SEARCH_NS / 4 >= live->discovery.next_ns && !is_full(live);
    if (!live->table.watched &&
        (live->stopping || (is_search_due && discovery_root_has_ended(&live->discovery))))
        return SOURCE_END;
    if (live->stopping || now >= live->report_ns) {
        end_interval(live, now);
        return SOURCE_NOTHING;
    }
    poll_load_stop(live, now);
    if (is_search_due)
        search(live, 0);
    FOR_EACH (entry, live->table.entries) {
        if (!entry->engine || entry->pending)
            continue;
        live_engine_poll(entry->engine);
        if (entry->engine->watch.probed && requests_need_report(&entry->engine->watch.requests))
            live->report_ns = now;
    }
    if (now - live->table.shared_ns >= SHARING_NS)
        share_cpu(live);
    engine_table_update_spares(&live->table, expects_more(live));
    return SOURCE_NOTHING;
}

static uint64_t next_work(const struct live *live)
{
    uint64_t next = live->report_ns;
    FOR_EACH (entry, live->table.entries) {
        if (entry->pending)
            return 0;
        if (entry->engine)
            next = MIN(next, live_engine_deadline(entry->engine));
    }
    if (live->launch.load_stop.fd >= 0 && count_at_work(live))
        next = MIN(next, live->loaded_ns);
    return next;
}

static enum source_result next_result(struct live *live, struct snapshot *snapshot,
                                      struct error *error)
{
    if (live->ended)
        return SOURCE_END;
    if (emit_pending_snapshot(live, snapshot))
        return SOURCE_SNAPSHOT;
    return do_due_work(live, error);
}

/* Waking up is costly, and the more engines there are, the less of our time is left for it. */
static uint64_t search_period_ns(const struct live *live)
{
    return SEARCH_NS * MIN(1 + live->table.watched / 4, 4);
}

static enum source_result poll_live(struct source *source, struct snapshot *snapshot,
                                    struct error *error)
{
    struct live *live = (struct live *)source;
    uint64_t now = clock_now();
    /* Most searches find that no process has started, and need not touch the engines. */
    if (now >= source->deadline_ns && now < live->work_ns && live->table.watched &&
        live->searches_often && discovery_skip(&live->discovery, now, search_period_ns(live))) {
        source->deadline_ns = MIN(live->work_ns, live->discovery.next_ns);
        return SOURCE_NOTHING;
    }
    enum source_result result = next_result(live, snapshot, error);
    bool searches = !is_root_at_work(live) && !is_full(live);
    live->work_ns = live->stopping ? 0 : next_work(live);
    source->deadline_ns = MIN(live->work_ns, searches ? live->discovery.next_ns : NEVER);
    return result;
}

/* The clock stops after the engines and goes on before them, so none of them sees it go back. */
static void hold(struct live *live, bool is_held)
{
    if (!live->launch.is_trial || !live->launch.pid)
        return;
    int signal = is_held ? SIGSTOP : SIGCONT;
    if (!is_held)
        clock_hold(false);
    FOR_EACH (entry, live->table.entries)
        if (entry->engine && entry->engine->watch.instrument && !is_held)
            instrument_take_clock(entry->engine->watch.instrument);
    kill(-live->launch.pid, signal);
    FOR_EACH (entry, live->table.entries)
        if (entry->engine)
            process_hold(&entry->engine->watch.process, is_held);
    clock_hold(is_held);
}

static void control_live(struct source *source, struct control control)
{
    struct live *live = (struct live *)source;
    pid_t pid = control.value > 0 && control.value <= INT32_MAX ? (pid_t)control.value : -1;
    struct engine_entry *own = engine_table_find(&live->table, pid);
    if (control.kind == CONTROL_STOP) {
        live->stopping = true;
    } else if (control.kind == CONTROL_INTERRUPT) {
        live->stopping |= !launch_interrupt(&live->launch);
    } else if (control.kind == CONTROL_PICK && !own && live->table.room == 1) {
        live->table.entries.at[0].next_pid = pid;
    } else if (control.kind == CONTROL_INJECT && own && own->engine->choice.injector &&
               !own->engine->watch.probed) {
        own->next_pid = pid;
        own->injects = true;
    } else if (control.kind == CONTROL_REPORT) {
        live->report_ns = MIN(live->report_ns, clock_now());
    } else if (control.kind == CONTROL_HOLD) {
        hold(live, control.value);
    } else if (control.kind == CONTROL_TARGETS) {
        live->lists_targets = control.value;
    } else {
        engine_table_control(&live->table, control);
    }
    source->deadline_ns = live->work_ns = 0;
}

static size_t read_log(struct source *source, char *bytes, size_t size)
{
    return command_terminal_read(&((struct live *)source)->launch.terminal, bytes, size);
}

static void finish_live(struct source *source)
{
    struct live *live = (struct live *)source;
    load_stop_end(&live->launch.load_stop);
    FOR_EACH (entry, live->table.entries)
        stop_watching(live, entry);
    launch_finish(&live->launch);
}

static int close_live(struct source *source)
{
    struct live *live = (struct live *)source;
    finish_live(source);
    int status = launch_close(&live->launch);
    engine_table_close(&live->table);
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

static bool start_command(struct live *live, const struct instrument_choice *choice,
                          struct error *error)
{
    struct launch_plan plan = {
        .command = live->settings.measure.command,
        .output = live->settings.measure.output,
        .hook = choice->preloaded,
        .has_load_stop = choice->instrument,
        .is_trial = live->settings.measure.is_trial,
    };
    live->loaded_ns = clock_now() + LOAD_STOP_QUIET_NS;
    if (!launch_start(&live->launch, &plan, error))
        return false;
    live->source.command = live->launch.pid;
    live->source.terminal = live->launch.terminal.master;
    listen_to(live, live->launch.load_stop.fd, NULL);
    return discovery_set_root(&live->discovery, live->launch.pid, error);
}

/* To tell the busiest of several engines takes a second look. */
static void look_first(struct live *live)
{
    if (live->table.room == 1)
        discovery_look(&live->discovery, 0);
    live->lists_once = finder_count(&live->discovery.finder) > 1;
    if (live->lists_once)
        usleep(FINDER_CPU_SPAN_NS / NS_PER_US);
    search(live, 0);
}

/* An engine that is refused later is watched without probes, with the reason on the screen. */
static bool can_inject(const struct watch *watch, struct error *error)
{
    const char *why = watch->probe_error.text[0] ? watch->probe_error.text : watch->engine.problem;
    struct proc_stat stat;
    if (watch->probed || injector_is_put_off(watch->instrument))
        return true;
    if (why[0])
        return fail(error, "%s", why);
    return (process_stat(&watch->process, &stat) && stat.virtual_bytes) ||
           fail(error, "cannot inject the hook: the engine has exited");
}

/* Each engine takes some dozens. A command keeps the limit that it was started with. */
static void allow_more_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

static bool check_first_engine(struct live *live, struct error *error)
{
    const struct live_settings *settings = &live->settings;
    const struct live_engine *only = live->table.entries.at[0].engine;
    if (live->table.watched > 1)
        return true;
    if (only && settings->measure.instrument == INSTRUMENT_INJECT && !settings->measure.all &&
        !can_inject(&only->watch, error))
        return false;
    return !settings->timeline || live->instrument ||
           (only && (live_engine_may_get_probes(only) || only->watch.instrument)) ||
           fail(error, "--trace needs probes: %s", only ? only->why.text : live->why.text);
}

static bool start(struct live *live, struct error *error)
{
    const struct measure_settings *measure = &live->settings.measure;
    if (measure->pid && !discovery_set_root(&live->discovery, measure->pid, error))
        return false;
    if (discovery_root_has_ended(&live->discovery))
        return fail(error, "process %d has exited; ggmltop -L lists the engines", measure->pid);
    if (measure->command && !(measure->bandwidth_gb_per_s > 0))
        bandwidth_measure(false, &(struct speeds){ 0 });
    const struct live_engine *first = engine_table_open(&live->table, &live->settings, error);
    if (!first || (measure->command && !start_command(live, &first->choice, error)))
        return false;
    allow_more_descriptors();
    live->instrument = first->choice.instrument ? first->choice.instrument->class->name : NULL;
    live->why = first->choice.why;
    pid_t root = live->discovery.root.pid;
    if (root && !start_watching(live, live->table.entries.at, root, error))
        return false;
    if (!measure->command)
        look_first(live);
    return check_first_engine(live, error);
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
