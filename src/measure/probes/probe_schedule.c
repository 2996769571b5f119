#include "measure/probes/probe_schedule.h"

#include <fcntl.h>
#include <stdlib.h>

#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/file.h"

#define REVIEW_NS (250 * NS_PER_MS)
#define IDLE_NS (200 * NS_PER_MS)

/* That a window may run over for a step that does not end. */
enum { MOST_HITS_OVER = 100000 };
enum { FIRST_PROMPT_STEPS = 4 };

static const unsigned group_sites[GROUPS] = {
    [GROUP_OPS] = SITE_BIT(SITE_OP) | SITE_BIT(SITE_FUSED),
    [GROUP_GRAPHS] = SITE_BIT(SITE_SCHED_END) | SITE_BIT(SITE_SYNC_END) | SITE_BIT(SITE_SPLIT) |
                     SITE_BIT(SITE_GRAPH) | SITE_BIT(SITE_GRAPH_END),
    [GROUP_STEPS] = SITE_BIT(SITE_DECODE) | SITE_BIT(SITE_PROCESS) | SITE_BIT(SITE_STEP_END) |
                    SITE_BIT(SITE_SCHED),
};

static struct settings *settings_of(const struct windows *windows)
{
    return &windows->instrument->tally->settings;
}

static bool traces_everything(const struct windows *windows)
{
    return windows->overhead_pct >= 100 || settings_of(windows)->timeline;
}

static bool put_in(struct windows *windows, enum group group, struct error *error)
{
    bool linked = true;
    FOR_EACH (file, windows->files) {
        if (!file->mapped || file->linked[group])
            continue;
        /* Not tried again even if it fails, since some of its sites may be in. */
        file->linked[group] = true;
        linked &= links_open(windows->probes, windows->pid, file->fd, &file->library,
                             group_sites[group], &windows->links[group], error);
    }
    windows->is_in[group] = true;
    if (group == GROUP_GRAPHS)
        settings_of(windows)->graph_ends = true;
    return linked;
}

static void take_out(struct windows *windows, enum group group)
{
    struct settings *settings = settings_of(windows);
    if (group == GROUP_GRAPHS)
        settings->graph_ends = false;
    if (group == GROUP_OPS) {
        settings->trace_below = settings->traces_owed = 0;
        settings->window++;
        windows->instrument->tracing = false;
    }
    links_close(&windows->links[group]);
    windows->is_in[group] = false;
    FOR_EACH (file, windows->files)
        file->linked[group] = false;
}

static void set_prices(struct windows *windows)
{
    double cheap = windows->probes->cheap_ns, stepping = MAX(windows->probes->slow_ns - cheap, 0);
    bool slow[SITE_KINDS] = { false };
    FOR_EACH (file, windows->files)
        FOR_EACH (site, file->library.sites)
            slow[site->kind] |= file->mapped && !site->cheap;
    for (int kind = 0; kind < SITE_OP; kind++)
        windows->stepping_ns[kind] = slow[kind] * stepping;
    windows->price = (struct hit_price){ .guess_ns = cheap + slow[SITE_OP] * stepping };
    settings_of(windows)->hit_ns = (uint32_t)windows->price.guess_ns;
}

static uint64_t count_steps(const struct totals *totals)
{
    uint64_t steps = 0;
    for (int phase = 0; phase < PHASES; phase++)
        steps += totals->phases[phase].traced.count + totals->phases[phase].plain.count;
    return steps;
}

/* Only the warm price is taken out of the ops: the rest falls on those that are too long to feel
 * it. */
static void charge_for_cold_caches(struct windows *windows, const struct totals *totals)
{
    double ns = 0, hits = 0;
    for (int phase = 0; phase < PHASES; phase++) {
        ns += (double)(totals->phases[phase].traced.ns - totals->phases[phase].removed_ns);
        hits += (double)totals->phases[phase].hits;
    }
    double cold = hit_price_when_cold(&windows->price, hits > 0 ? ns / hits : 0);
    windows->instrument->price_ns[SITE_OP] = (uint32_t)MAX(cold, settings_of(windows)->hit_ns);
    double on_step =
        hit_price_once_a_step(windows->probes->cheap_ns, (double)totals->recent_work_ns);
    for (int kind = 0; kind < SITE_OP; kind++)
        windows->instrument->price_ns[kind] = (uint32_t)(on_step + windows->stepping_ns[kind]);
}

static void account(struct windows *windows, const struct totals *totals)
{
    uint64_t now = clock_now(), cpu = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    double counting = instrument_counting_ns(windows->instrument, totals, &windows->accounted);
    double of_ops = instrument_tracing_ns(windows->instrument, totals, &windows->accounted);
    double own = (double)(windows->opening_cpu_ns - windows->accounted_own_ns);
    budget_account(
        &windows->budget,
        &(struct usage){
            .wall = (double)(now - windows->accounted_ns),
            .busy = (double)(totals_busy_ns(totals) - totals_busy_ns(&windows->accounted)),
            .fixed = counting,
            .monitor = MAX((double)(cpu - windows->accounted_cpu_ns) - own, 0),
            .windows = traces_everything(windows) ? 0 : of_ops + own,
        });
    windows->accounted = *totals;
    windows->accounted_ns = now;
    windows->accounted_cpu_ns = cpu;
    windows->accounted_own_ns = windows->opening_cpu_ns;
}

static void allow(struct windows *windows, const struct totals *totals)
{
    double hits = budget_allowance_ns(&windows->budget) / windows->price_with_work_ns;
    settings_of(windows)->trace_below =
        traces_everything(windows) ? UINT64_MAX : totals->hits[SITE_OP] + (uint64_t)hits;
}

static bool open_window(struct windows *windows, struct error *error)
{
    const struct totals *totals = &windows->instrument->tally->totals;
    uint64_t cpu = clock_read(CLOCK_THREAD_CPUTIME_ID);
    windows->at_opening = *totals;
    bool linked = put_in(windows, GROUP_GRAPHS, error) && put_in(windows, GROUP_OPS, error);
    if (!linked) {
        take_out(windows, GROUP_OPS);
        return false;
    }
    windows->instrument->tracing = true;
    settings_of(windows)->traces_owed = totals->traces_begun + 1;
    allow(windows, totals);
    /* Closing, on other threads, takes about as long again. */
    windows->window_cpu_ns =
        settings_of(windows)->pid ? 2 * (clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu) : 0;
    windows->opening_cpu_ns += windows->window_cpu_ns;
    return true;
}

static void close_window(struct windows *windows)
{
    take_out(windows, GROUP_OPS);
    windows->has_lesson = true;
}

/* Once the probes are quite gone, so that the hits on their way out are known too. */
static void learn_from_window(struct windows *windows, const struct totals *totals)
{
    const struct totals *before = &windows->at_opening;
    double steps = 0, hits = 0;
    for (int phase = 0; phase < PHASES; phase++) {
        const struct phase_tally *now = &totals->phases[phase], *then = &before->phases[phase];
        double its_steps = (double)(now->traced.count - then->traced.count);
        double its_hits = (double)(now->hits - then->hits);
        steps += its_steps;
        hits += its_hits;
        if (phase == PHASE_PREFILL || !its_hits || !before->recent_work_ns)
            continue;
        double ns = (double)(now->traced.work_ns - then->traced.work_ns -
                             (now->inside_ns - then->inside_ns));
        double added = ns - its_steps * (double)before->recent_work_ns;
        settings_of(windows)->hit_ns =
            (uint32_t)hit_price_learn(&windows->price, added / its_hits,
                                      its_steps * (double)before->recent_work_ns / its_hits);
    }
    charge_for_cold_caches(windows, totals);
    double price = windows->instrument->price_ns[SITE_OP];
    double strays = (double)(totals->hits[SITE_OP] - before->hits[SITE_OP]) - hits;
    if (hits > 0)
        windows->price_with_work_ns =
            price + (double)(totals->inside_ns - before->inside_ns) / hits;
    budget_learn(&windows->budget, steps > 0 ? hits / steps * windows->price_with_work_ns : 0,
                 strays * price + (double)windows->window_cpu_ns);
    windows->has_lesson = false;
}

/* The next window may be far off, and generation would have no figures until then. */
static bool awaits_first_decode(const struct totals *totals)
{
    uint64_t prompts = totals->phases[PHASE_PREFILL].traced.count;
    return !totals->phases[PHASE_DECODE].traced.count && prompts && prompts <= FIRST_PROMPT_STEPS;
}

/* The probes wake us at the end of the step that uses up the allowance. */
static void review_window(struct windows *windows, const struct totals *totals)
{
    struct settings *settings = settings_of(windows);
    uint64_t hits = totals->hits[SITE_OP];
    uint64_t unended = windows->at_opening.traces_begun - windows->at_opening.traces_ended;
    bool under_way = totals->traces_begun - totals->traces_ended > unended ||
                     totals->traces_begun < settings->traces_owed;
    if (hits < settings->trace_below || traces_everything(windows)) {
        allow(windows, totals);
    } else if (!under_way && awaits_first_decode(totals)) {
        settings->traces_owed = totals->traces_begun + 1;
    } else if (!under_way || hits - settings->trace_below > MOST_HITS_OVER) {
        close_window(windows);
    }
}

/* Until llama's own steps have shown that they hold all the work, and end with it. */
static bool needs_graphs(const struct windows *windows, const struct totals *totals)
{
    return !windows->has_steps || windows->is_in[GROUP_OPS] || totals->loose_graphs ||
           !totals->hits[SITE_STEP_END] || !count_steps(totals);
}

uint64_t windows_tend(struct windows *windows)
{
    if (!windows->pid || windows->resting)
        return NEVER;
    struct error unheard; /* a link that worked at first fails only when the engine has gone */
    struct totals totals = windows->instrument->tally->totals;
    charge_for_cold_caches(windows, &totals);
    account(windows, &totals);
    if (windows->is_in[GROUP_OPS])
        review_window(windows, &totals);

    /* A second link beside one that is still closing would count everything twice. */
    bool graphs = needs_graphs(windows, &totals), closing = links_are_closing();
    if (!graphs && windows->is_in[GROUP_GRAPHS])
        take_out(windows, GROUP_GRAPHS);
    if (windows->is_in[GROUP_OPS])
        return REVIEW_NS;
    bool urgent = traces_everything(windows) || (graphs && !windows->is_in[GROUP_GRAPHS]);
    if (closing || links_are_closing())
        return urgent ? 10 * NS_PER_MS
                      : MAX(budget_wait_ns(&windows->budget, false), 100 * NS_PER_MS);
    if (windows->has_lesson)
        learn_from_window(windows, &totals);
    if (graphs)
        put_in(windows, GROUP_GRAPHS, &unheard);

    bool idle =
        totals.last_end_ns >= totals.last_begin_ns && clock_now() - totals.last_end_ns > IDLE_NS;
    uint64_t wait = traces_everything(windows) ? 0 : budget_wait_ns(&windows->budget, idle);
    if (!wait && windows->has_ops)
        open_window(windows, &unheard);
    return wait ? wait : REVIEW_NS;
}

void windows_rest(struct windows *windows, bool resting)
{
    windows->resting = resting;
    if (!resting || traces_everything(windows))
        return;
    if (windows->is_in[GROUP_OPS])
        close_window(windows);
    if (!needs_graphs(windows, &windows->instrument->tally->totals))
        take_out(windows, GROUP_GRAPHS);
    /* The threads that close links stop with the rest of us. */
    links_await_closing();
}

/* BPF sees the outermost ids, unless it is told a namespace. The engine's own always serves. */
static void name_namespace(const struct process *process, struct settings *settings)
{
    struct stat namespace = { 0 }; /* as it stays on a kernel without pid namespaces */
    fstatat(process->dir, "ns/pid", &namespace, 0);
    /* In the kernel's own encoding, which is not that of stat. */
    settings->namespace_device = (uint64_t)major(namespace.st_dev) << 20 | minor(namespace.st_dev);
    settings->namespace_inode = namespace.st_ino;
}

static void copy_files(struct windows *windows, const struct engine *engine)
{
    for (size_t i = 0; i < engine->files.count; i++) {
        const struct engine_file *file = &engine->files.at[i];
        if (i == windows->files.count) {
            struct probed_file *copy = LIST_ADD(windows->files);
            copy->fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
            FOR_EACH (site, file->library.sites)
                *LIST_ADD(copy->library.sites) = *site;
        }
        windows->files.at[i].mapped = file->mapped;
    }
}

bool windows_attach(struct windows *windows, const struct process *process,
                    const struct engine *engine, struct error *error)
{
    struct settings *settings = settings_of(windows);
    if (!windows->pid) {
        if (process->pid == windows->last_pid)
            links_await_closing();
        budget_start(&windows->budget, windows->overhead_pct, clock_now());
        name_namespace(process, settings);
    }
    windows->pid = windows->last_pid = process->pid;
    windows->has_ops = !engine_why_no_ops(engine);
    windows->has_steps =
        engine->sites & SITE_BIT(SITE_STEP_END) && engine->sites & SITE_BIT(SITE_SCHED);
    size_t known = windows->files.count;
    copy_files(windows, engine);
    if (windows->files.count > known) {
        set_prices(windows);
        charge_for_cold_caches(windows, &windows->instrument->tally->totals);
        windows->price_with_work_ns = 1.25 * windows->price.guess_ns;
    }

    bool fresh = !windows->instrument->tally->totals.last_begin_ns && !windows->has_lesson;
    bool linked = put_in(windows, GROUP_STEPS, error);
    if (linked && (windows->is_in[GROUP_GRAPHS] || fresh))
        linked = put_in(windows, GROUP_GRAPHS, error);
    if (linked && windows->is_in[GROUP_OPS])
        linked = put_in(windows, GROUP_OPS, error);
    else if (linked && windows->has_ops && fresh)
        linked = open_window(windows, error);
    if (fresh) {
        windows->accounted_ns = clock_now();
        windows->accounted_cpu_ns = clock_read(CLOCK_PROCESS_CPUTIME_ID);
        windows->accounted_own_ns = windows->opening_cpu_ns;
    }
    /* What has been counting goes on. What never began leaves no probe in. */
    if (!linked && !settings->pid)
        windows_release(windows);
    else if (!settings->pid)
        settings->pid = (uint32_t)process_inner_pid(process);
    return linked;
}

void windows_start(struct windows *windows, struct instrument *instrument,
                   const struct probes *probes, double overhead_pct)
{
    *windows = (struct windows){ .instrument = instrument,
                                 .probes = probes,
                                 .overhead_pct = overhead_pct };
}

void windows_release(struct windows *windows)
{
    pid_t last_pid = windows->last_pid;

    if (windows->pid && getenv("GGMLTOP_DEBUG"))
        complain(
            "a probe takes %.0f ns here, or %.0f ns single-stepped; on an op, %u ns, or %.0f ns "
            "with its work; a window wastes %.0f ns",
            windows->probes->cheap_ns, windows->probes->slow_ns, settings_of(windows)->hit_ns,
            windows->price_with_work_ns, windows->budget.waste_ns);
    settings_of(windows)->pid = 0;
    for (int group = 0; group < GROUPS; group++)
        take_out(windows, group);
    FOR_EACH (file, windows->files) {
        library_free(&file->library);
        close(file->fd);
    }
    LIST_FREE(windows->files);
    windows_start(windows, windows->instrument, windows->probes, windows->overhead_pct);
    windows->last_pid = last_pid;
}
