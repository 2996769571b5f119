#include "target/finder.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define YOUTH_NS (2 * NS_PER_S)
#define FORK_TO_EXEC_NS (200 * NS_PER_MS)
#define SHORTEST_CPU_SPAN_NS (150 * NS_PER_MS)

struct candidate *finder_find(const struct finder *finder, pid_t pid)
{
    if (!finder->candidates.count)
        return NULL;
    return bsearch(&pid, finder->candidates.at, finder->candidates.count, sizeof(struct candidate),
                   proc_compare_ids);
}

static void forget_engine(struct candidate *candidate)
{
    if (candidate->inspected)
        engine_free(candidate->inspected);
    free(candidate->inspected);
    free(candidate->engine);
    candidate->inspected = NULL;
    candidate->engine = NULL;
    candidate->has_model = false;
}

/* `ollama serve` and llama-server's router have ggml, and leave the models to their children. */
static bool candidate_is_front(const struct candidate *candidate)
{
    return candidate->has_model_below && !candidate->has_model;
}

static void describe(struct finder *finder, struct candidate *candidate,
                     const struct process *process)
{
    if (!candidate->inspected)
        candidate->inspected = xcalloc(1, sizeof *candidate->inspected);
    struct engine *engine = candidate->inspected;
    struct stat owner;
    engine_refresh(engine, process, &finder->plain);
    if (!engine->name || fstat(process->dir, &owner) != 0) {
        forget_engine(candidate);
    } else {
        if (!candidate->engine) {
            candidate->engine = xcalloc(1, sizeof *candidate->engine);
            *candidate->engine = (struct target){ .pid = process->pid, .cpu_permille = UNKNOWN };
        }
        const struct passwd *user = getpwuid(owner.st_uid);
        if (user)
            TEXT_SET(candidate->engine->user, user->pw_name);
        else
            TEXT_FORMAT(candidate->engine->user, "%u", owner.st_uid);
        TEXT_SET(candidate->engine->engine, engine->name);
        TEXT_SET(candidate->engine->version, engine->version);
        TEXT_SET(candidate->engine->model, engine->model);
        candidate->has_model = engine->model[0];
    }
}

static void measure_cpu(struct candidate *candidate, const struct proc_stat *stat)
{
    uint64_t ticks = stat->user_ticks + stat->system_ticks, now = clock_now();
    uint64_t span = now - candidate->cpu_at_ns;
    if (span < SHORTEST_CPU_SPAN_NS)
        return;
    if (candidate->cpu_at_ns && ticks >= candidate->cpu_ticks)
        candidate->engine->cpu_permille = proc_ticks_ns(ticks - candidate->cpu_ticks) * 1000 / span;
    candidate->cpu_ticks = ticks;
    candidate->cpu_at_ns = now;
}

static bool descends_from_root(const struct finder *finder, const struct candidate *candidate)
{
    for (int depth = 0; candidate && depth < 64; depth++) {
        if (candidate->pid == finder->root)
            return true;
        candidate = finder_find(finder, candidate->parent);
    }
    return false;
}

static bool read_stat(pid_t pid, struct process *process, struct proc_stat *stat)
{
    return process_open(process, pid, &(struct error){ 0 }) && process_stat(process, stat) &&
           !proc_has_exited(stat);
}

/* Until then a front's child looks like the front, and probes put in would have to come out. */
static bool is_about_to_exec(const struct proc_stat *stat)
{
    return stat->is_fork &&
           clock_read(CLOCK_BOOTTIME) - proc_ticks_ns(stat->start_ticks) < FORK_TO_EXEC_NS;
}

static void look_at(struct finder *finder, struct candidate *candidate, bool changed)
{
    struct process process;
    struct proc_stat stat;
    uint64_t now = clock_now();
    bool alive = read_stat(candidate->pid, &process, &stat);
    if (!alive || stat.start_ticks != candidate->start_ticks) {
        forget_engine(candidate);
        *candidate = (struct candidate){ .pid = candidate->pid }; /* new, if it is seen again */
    } else if (changed || !is_about_to_exec(&stat)) {
        if (changed || stat.virtual_bytes != candidate->virtual_bytes)
            describe(finder, candidate, &process);
        candidate->virtual_bytes = stat.virtual_bytes;
        if (candidate->engine) {
            TEXT_SET(candidate->engine->name, stat.name);
            measure_cpu(candidate, &stat);
        } else {
            candidate->clear_ns = now;
        }
    }
    process_close(&process);
}

static struct candidate meet(pid_t pid, uint64_t young_until_ns)
{
    struct process process;
    struct proc_stat stat;
    struct candidate candidate = { .pid = pid, .young_until_ns = young_until_ns };
    if (read_stat(pid, &process, &stat)) {
        candidate.parent = stat.parent;
        candidate.start_ticks = stat.start_ticks;
        uint64_t age_ns = clock_read(CLOCK_BOOTTIME) - proc_ticks_ns(stat.start_ticks);
        candidate.clear_ns = young_until_ns ? clock_now() - MIN(age_ns, clock_now() - 1) : 0;
    }
    process_close(&process);
    return candidate;
}

static void update_candidates(struct finder *finder)
{
    pid_list pids = { 0 };
    proc_list_ids(AT_FDCWD, "/proc", &pids);
    __typeof__(finder->candidates) current = { 0 };
    uint64_t young_until_ns = finder->candidates.count ? clock_now() + YOUTH_NS : 0;
    FOR_EACH (pid, pids) {
        struct candidate *known = finder_find(finder, *pid);
        *LIST_ADD(current) = known && known->start_ticks ? *known : meet(*pid, young_until_ns);
        if (known)
            *known = (struct candidate){ .pid = *pid };
    }
    FOR_EACH (gone, finder->candidates)
        forget_engine(gone);
    LIST_FREE(finder->candidates);
    LIST_FREE(pids);
    finder->candidates = current;
    FOR_EACH (candidate, finder->candidates)
        candidate->in_scope |= !finder->root || descends_from_root(finder, candidate);
}

/* The last field of loadavg is the newest pid, so it tells that none has started. */
static uint64_t newest_pid(const struct finder *finder)
{
    char text[128] = "";
    const char *field =
        pread(finder->loadavg, text, sizeof text - 1, 0) > 0 ? strrchr(text, ' ') : NULL;
    uint64_t pid = field ? strtoull(field, NULL, 10) : 0;
    return pid ? pid : UNKNOWN;
}

static bool is_new(uint64_t newest, uint64_t before)
{
    return newest != before || newest == UNKNOWN;
}

bool finder_has_news(const struct finder *finder)
{
    return finder->is_expectant || !finder->newest_pid ||
           is_new(newest_pid(finder), finder->newest_pid);
}

static void tell_ancestors(const struct finder *finder, const struct candidate *engine)
{
    struct candidate *above = finder_find(finder, engine->parent);
    for (int depth = 0; above && depth < 64; depth++) {
        above->has_engine_below = true;
        above->has_model_below |= engine->has_model;
        above = finder_find(finder, above->parent);
    }
}

static bool needs_look(const struct candidate *candidate, enum scan scan, uint64_t now)
{
    if (scan == SCAN_ALL || candidate->is_watched)
        return scan == SCAN_ALL;
    return scan == SCAN_UNWATCHED ||
           (candidate->engine ? !candidate_is_front(candidate) : now < candidate->young_until_ns);
}

static bool is_new_runner(const struct finder *finder, const struct candidate *candidate,
                          uint64_t now)
{
    const struct candidate *parent = now + YOUTH_NS < candidate->young_until_ns + FORK_TO_EXEC_NS
                                         ? finder_find(finder, candidate->parent)
                                         : NULL;
    return parent && parent->engine && !candidate->engine;
}

void finder_scan(struct finder *finder, enum scan scan, pid_t changed)
{
    uint64_t before = finder->newest_pid;
    if (!before)
        finder->loadavg = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    finder->newest_pid = newest_pid(finder);
    if (is_new(finder->newest_pid, before) || scan != SCAN_NEW)
        update_candidates(finder);
    uint64_t now = clock_now();
    FOR_EACH (candidate, finder->candidates)
        if (candidate->in_scope && (candidate->pid == changed || needs_look(candidate, scan, now)))
            look_at(finder, candidate, candidate->pid == changed);
    finder->is_expectant = finder->awaits_runner = false;
    FOR_EACH (candidate, finder->candidates) {
        if (candidate->engine)
            tell_ancestors(finder, candidate);
        finder->is_expectant |= candidate->in_scope && needs_look(candidate, SCAN_NEW, now);
        finder->awaits_runner |= is_new_runner(finder, candidate, now);
    }
}

size_t finder_count(const struct finder *finder)
{
    size_t count = 0;
    FOR_EACH (candidate, finder->candidates)
        count += candidate->engine != NULL;
    return count;
}

struct candidate *finder_busiest(const struct finder *finder)
{
    struct candidate *busiest = NULL;
    uint64_t most = 0;
    FOR_EACH (candidate, finder->candidates) {
        const struct engine *engine = candidate->inspected;
        if (!candidate->engine || !engine || candidate->is_watched ||
            candidate_is_front(candidate) ||
            (!engine->sites && !engine->model[0] && candidate->has_engine_below))
            continue;
        /* An unknown use counts as none, and among equals the one with a model wins. */
        uint64_t score = 2 * (candidate->engine->cpu_permille + 1) + !!engine->model[0];
        if (!busiest || score > most) {
            most = score;
            busiest = candidate;
        }
    }
    return busiest;
}

void finder_descendants(pid_t root, pid_list *pids)
{
    struct finder finder = { .root = root };
    update_candidates(&finder);
    FOR_EACH (candidate, finder.candidates)
        if (candidate->in_scope && candidate->pid != root)
            *LIST_ADD(*pids) = candidate->pid;
    finder_free(&finder);
}

void finder_list(const struct finder *finder, struct snapshot *snapshot)
{
    FOR_EACH (candidate, finder->candidates)
        if (candidate->engine)
            *LIST_ADD(snapshot->targets) = *candidate->engine;
}

void finder_free(struct finder *finder)
{
    FOR_EACH (candidate, finder->candidates)
        forget_engine(candidate);
    LIST_FREE(finder->candidates);
    LIST_FREE(finder->plain);
    if (finder->newest_pid)
        file_close(&finder->loadavg);
}
