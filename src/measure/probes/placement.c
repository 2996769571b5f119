#include "measure/probes/placement.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "measure/probes/surveys.h"
#include "util/clock.h"
#include "util/file.h"

#define CLOSING_NS (10 * NS_PER_MS) /* between looks at a link that something waits for */

static bool put_in(struct placement *placement, enum site_group group, struct error *error)
{
    bool linked = true;
    FOR_EACH (file, placement->engine.files) {
        if (!file->mapped || file->linked[group])
            continue;
        /* Not tried again even if it fails, since some of its sites may be in. */
        file->linked[group] = true;
        linked &= links_open(placement->probes, placement->engine.pid, file->fd, &file->library,
                             group, &placement->links[group], error);
    }
    return linked;
}

static void take_out(struct placement *placement, enum site_group group)
{
    links_close(&placement->links[group]);
    FOR_EACH (file, placement->engine.files)
        file->linked[group] = false;
}

/* The settings never promise a probe that is not in: they go off first and on last. */
static void set_tracing(struct instrument *instrument, const struct plan *plan, bool are_in)
{
    struct settings *settings = &instrument->tally->settings;
    if (are_in || !plan->is_in[GROUP_GRAPHS])
        settings->graph_ends = plan->is_in[GROUP_GRAPHS];
    if (!are_in && plan->is_in[GROUP_OPS])
        return;
    settings->trace_below = plan->trace_below;
    settings->pending_bins = plan->pending_bins;
    settings->window += instrument->tracing && !plan->is_in[GROUP_OPS];
    instrument->tracing = plan->is_in[GROUP_OPS];
}

static bool is_closing(struct placement *placement, bool wait)
{
    bool closing = false;
    for (int group = 0; group < GROUPS; group++)
        closing |= links_are_closing(&placement->links[group], wait);
    return closing;
}

static void assess(struct placement *placement, const struct totals *totals)
{
    const struct instrument *instrument = placement->instrument;
    struct placed_engine *engine = &placement->engine;
    struct situation *situation = &engine->situation;
    /* Links to another process are in nobody's way. */
    situation->closing = is_closing(placement, false) && engine->pid == placement->last_pid;
    for (int group = 0; group < GROUPS; group++) {
        if (situation->now_ns)
            engine->linking_ns += (double)placement->links[group].closing_cpu_ns;
        placement->links[group].closing_cpu_ns = 0;
    }
    situation->now_ns = clock_now();
    situation->counting_ns += instrument_counting_ns(instrument, totals, &engine->charged);
    engine->tracing_ns += instrument_tracing_ns(instrument, totals, &engine->charged);
    situation->windows_ns = engine->tracing_ns + engine->linking_ns;
    situation->monitor_ns = (double)instrument->monitor_ns - engine->linking_ns;
    situation->awaits_sample = totals->traces_ended > instrument->traces_seen;
    situation->hit_ns = instrument->price_ns[SITE_OP];
    situation->traces_all = placement->overhead_pct >= 100 || instrument->tally->settings.timeline;
    uint32_t layout = instrument->tally->settings.ubatch.whole;
    situation->reads_ubatches = layout && layout != UNREADABLE_UBATCH;
    engine->charged = *totals;
}

/* Returns how long to wait in `wait_ns`. */
static bool follow_schedule(struct placement *placement, uint64_t *wait_ns, struct error *error)
{
    struct placed_engine *engine = &placement->engine;
    struct tally *tally = placement->instrument->tally;
    const struct totals totals = tally->totals;
    assess(placement, &totals);
    const struct plan plan = schedule_decide(&engine->schedule, &totals, &engine->situation);
    uint64_t cpu_ns = clock_read(CLOCK_THREAD_CPUTIME_ID);
    bool linked = true, waits = false;
    surveys_run(tally, engine->memory);
    set_tracing(placement->instrument, &plan, false);
    for (int group = 0; group < GROUPS; group++)
        if (!plan.is_in[group])
            take_out(placement, group);
    for (int group = GROUPS; linked && group--;) {
        bool is_blocked = engine->situation.closing && placement->links[group].closers.count;
        waits |= plan.is_in[group] && is_blocked;
        if (plan.is_in[group] && !is_blocked)
            linked = put_in(placement, group, error);
        /* A window with some of its probes missing would time the wrong things. */
        if (!linked && group <= GROUP_SCHEDULER) {
            set_tracing(placement->instrument, &(struct plan){ 0 }, false);
            take_out(placement, GROUP_OPS);
            take_out(placement, GROUP_GRAPHS);
        }
    }
    if (tally->settings.pid)
        engine->linking_ns += (double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
    if (linked && !waits) {
        set_tracing(placement->instrument, &plan, true);
        tally->settings.pid = engine->inner_pid;
        placement->last_pid = engine->pid;
    }
    *wait_ns = waits || (engine->situation.closing && plan.is_urgent) ? CLOSING_NS : plan.wait_ns;
    return linked;
}

uint64_t placement_update(struct placement *placement)
{
    uint64_t wait_ns = NEVER;
    /* A link that worked at first fails only when the engine has gone. */
    if (placement->engine.pid)
        follow_schedule(placement, &wait_ns, &(struct error){ "" });
    return wait_ns;
}

void placement_rest(struct placement *placement, bool resting)
{
    placement->engine.situation.resting = resting;
    placement_update(placement);
    /* The threads that close links stop with the rest of us. */
    is_closing(placement, resting);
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

static void copy_files(struct placed_engine *placed, const struct engine *engine)
{
    for (size_t i = 0; i < engine->files.count; i++) {
        const struct engine_file *file = &engine->files.at[i];
        if (i == placed->files.count) {
            struct probed_file *copy = LIST_ADD(placed->files);
            copy->fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
            FOR_EACH (site, file->library.sites)
                *LIST_ADD(copy->library.sites) = *site;
        }
        placed->files.at[i].mapped = file->mapped;
    }
}

/* A probe that is hit once a step finds the caches cold. */
static void set_prices(struct placement *placement)
{
    const struct probes *probes = placement->probes;
    struct instrument *instrument = placement->instrument;
    double stepping_ns[SITE_KINDS] = { 0 };
    FOR_EACH (file, placement->engine.files)
        FOR_EACH (site, file->library.sites)
            if (file->mapped && !site->cheap)
                stepping_ns[site->kind] = probes->stepping_ns;
    for (int kind = 0; kind < SITE_KINDS; kind++)
        instrument->price_ns[kind] = (uint32_t)(probes->cold_ns + stepping_ns[kind]);
    instrument->warm_op_ns = probes->warm_ns + stepping_ns[SITE_OP];
    instrument->cold_op_ns = probes->cold_ns + stepping_ns[SITE_OP];
}

bool placement_attach(struct placement *placement, const struct process *process,
                      const struct engine *engine, struct error *error)
{
    struct placed_engine *placed = &placement->engine;
    struct settings *settings = &placement->instrument->tally->settings;
    if (!placed->pid) {
        placed->pid = process->pid;
        placed->inner_pid = (uint32_t)process_inner_pid(process);
        placed->memory = openat(process->dir, "mem", O_RDONLY | O_CLOEXEC);
        schedule_start(&placed->schedule, placement->overhead_pct, clock_now());
        name_namespace(process, settings);
    }
    placed->situation.has_ops = !engine_why_no_ops(engine);
    placed->situation.has_steps =
        engine->sites & SITE_BIT(SITE_SCHED) && engine->sites & SITE_BIT(SITE_CALL_END);
    copy_files(placed, engine);
    set_prices(placement);
    bool linked = follow_schedule(placement, &(uint64_t){ 0 }, error);
    /* What has been counting goes on. What never began leaves no probe in. */
    if (!linked && !settings->pid)
        placement_release(placement);
    return linked;
}

void placement_release(struct placement *placement)
{
    const struct probes *probes = placement->probes;
    struct placed_engine *engine = &placement->engine;
    if (engine->pid && getenv("GGMLTOP_DEBUG"))
        complain("a probe takes %.0f ns here, %.0f ns with cold caches, and %.0f ns more if it is "
                 "single-stepped; on an op, %.0f ns; windows took %.1f ms, and %.1f ms to link",
                 probes->warm_ns, probes->cold_ns, probes->stepping_ns, engine->situation.hit_ns,
                 engine->tracing_ns / NS_PER_MS, engine->linking_ns / NS_PER_MS);
    placement->instrument->tally->settings.pid = 0;
    set_tracing(placement->instrument, &(struct plan){ 0 }, false);
    for (int group = 0; group < GROUPS; group++)
        take_out(placement, group);
    FOR_EACH (file, engine->files) {
        library_free(&file->library);
        close(file->fd);
    }
    LIST_FREE(engine->files);
    if (engine->pid)
        file_close(&engine->memory);
    *engine = (struct placed_engine){ 0 };
    placement->instrument->monitor_ns = 0;
    placement->instrument->traces_seen = 0;
}
