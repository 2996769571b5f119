/* CPU quotas and memory limits, of the engine's cgroup and of those above it. */
#include <fcntl.h>
#include <string.h>

#include "sensors/cgroup_path.h"
#include "sensors/sensor.h"
#include "util/clock.h"
#include "util/file.h"

enum { MAX_DEPTH = 16, MEMBERSHIP_SIZE = 4096 };

#define NO_MEMORY_LIMIT (UINT64_C(1) << 62) /* version 1 writes a huge number for none */

struct throttling {
    uint64_t periods, throttled_periods, ns;
};

struct level {
    int quota, period, stat; /* version 2 has the period in the quota's file */
    struct throttling last;
};

struct memory_level {
    int limit, soft_limit, usage, stat, events;
    uint64_t kills;
    bool is_version_1;
};

struct cgroup {
    int membership_file;
    char membership[MEMBERSHIP_SIZE];
    LIST_OF(struct level) levels;
    LIST_OF(struct memory_level) memory_levels;
    struct throttling total;
};

static void close_levels(struct cgroup *cgroup)
{
    FOR_EACH (level, cgroup->levels) {
        file_close(&level->quota);
        file_close(&level->period);
        file_close(&level->stat);
    }
    LIST_FREE(cgroup->levels);
    FOR_EACH (level, cgroup->memory_levels) {
        file_close(&level->limit);
        file_close(&level->soft_limit);
        file_close(&level->usage);
        file_close(&level->events);
        file_close(&level->stat);
    }
    LIST_FREE(cgroup->memory_levels);
}

static int open_in(const struct cgroup_path *path, const char *version1, const char *version2)
{
    const char *name = path->version == 1 ? version1 : version2;
    return name ? sensor_open(AT_FDCWD, "%s/%s", path->folder, name) : -1;
}

static void add_cpu_level(struct cgroup *cgroup, const struct cgroup_path *path)
{
    int quota = open_in(path, "cpu.cfs_quota_us", "cpu.max");
    if (quota >= 0)
        *LIST_ADD(cgroup->levels) = (struct level){
            .quota = quota,
            .period = open_in(path, "cpu.cfs_period_us", NULL),
            .stat = open_in(path, "cpu.stat", "cpu.stat"),
            .last = { UNKNOWN, UNKNOWN, UNKNOWN },
        };
}

static void add_memory_level(struct cgroup *cgroup, const struct cgroup_path *path)
{
    *LIST_ADD(cgroup->memory_levels) = (struct memory_level){
        .limit = open_in(path, "memory.limit_in_bytes", "memory.max"),
        .soft_limit = open_in(path, NULL, "memory.high"),
        .usage = open_in(path, "memory.usage_in_bytes", "memory.current"),
        .stat = open_in(path, "memory.stat", "memory.stat"),
        .events = open_in(path, "memory.oom_control", "memory.events"),
        .kills = UNKNOWN,
        .is_version_1 = path->version == 1,
    };
}

static void add_levels(struct cgroup *cgroup, FILE *mountinfo, const char *controller,
                       void (*add)(struct cgroup *, const struct cgroup_path *))
{
    struct cgroup_path path;
    bool more = cgroup_locate(cgroup->membership, mountinfo, controller, &path);
    for (int depth = 0; more && depth < MAX_DEPTH; depth++, more = cgroup_ascend(&path))
        add(cgroup, &path);
}

/* Opens the levels again if the process has moved. Version 1 shows one that ends at the top. */
static void follow(struct cgroup *cgroup, const struct scene *scene)
{
    char membership[MEMBERSHIP_SIZE];
    struct proc_stat stat;
    if (!sensor_text(cgroup->membership_file, membership, sizeof membership) ||
        strcmp(membership, cgroup->membership) == 0 ||
        (process_stat(scene->process, &stat) && stat.is_ending))
        return;
    strcpy(cgroup->membership, membership);
    close_levels(cgroup);
    int fd = sensor_open(scene->procfs, "self/mountinfo");
    FILE *mountinfo = fd < 0 ? NULL : fdopen(fd, "r");
    if (!mountinfo) {
        file_close(&fd);
        return;
    }
    add_levels(cgroup, mountinfo, "cpu", add_cpu_level);
    add_levels(cgroup, mountinfo, "memory", add_memory_level);
    fclose(mountinfo);
}

static uint64_t read_quota_permille(const struct level *level)
{
    char text[64];
    sensor_text(level->quota, text, sizeof text);
    uint64_t quota = sensor_parse_number(text);
    if (quota == UNKNOWN)
        return UNKNOWN;
    const char *space = strchr(text, ' ');
    uint64_t period = space ? sensor_parse_number(space) : sensor_number(level->period);
    return period && period != UNKNOWN ? quota * 1000 / period : UNKNOWN;
}

static struct throttling read_growth(struct level *level)
{
    char text[1024];
    sensor_text(level->stat, text, sizeof text);
    uint64_t us = proc_labelled(text, "throttled_usec ");
    return (struct throttling){
        sensor_growth(&level->last.periods, proc_labelled(text, "nr_periods ")),
        sensor_growth(&level->last.throttled_periods, proc_labelled(text, "nr_throttled ")),
        sensor_growth(&level->last.ns,
                      us == UNKNOWN ? proc_labelled(text, "throttled_time ") : us * NS_PER_US),
    };
}

static void read_quota(struct cgroup *cgroup, struct machine *machine)
{
    struct throttling worst = { 0 };
    bool counted = false;
    FOR_EACH (level, cgroup->levels) {
        uint64_t permille = read_quota_permille(level);
        if (permille == UNKNOWN)
            continue;
        struct throttling growth = read_growth(level);
        counted |= level->last.ns != UNKNOWN;
        if (growth.ns > worst.ns || (growth.ns == worst.ns && permille < machine->quota_permille)) {
            worst = growth;
            machine->quota_permille = permille;
        }
    }
    cgroup->total.periods += worst.periods;
    cgroup->total.throttled_periods += worst.throttled_periods;
    cgroup->total.ns += worst.ns;
    if (!counted && !cgroup->total.periods)
        return;
    machine->quota_periods = cgroup->total.periods;
    machine->throttled_periods = cgroup->total.throttled_periods;
    machine->throttled_ns = cgroup->total.ns;
}

/* What the kernel cannot drop: anonymous, shared and locked pages, and its own. */
static uint64_t read_held_bytes(const struct memory_level *level)
{
    char text[4096];
    sensor_text(level->stat, text, sizeof text);
    bool is_old = level->is_version_1;
    uint64_t usage = sensor_number(level->usage),
             active = proc_labelled(text, is_old ? "total_active_file " : "active_file "),
             inactive = proc_labelled(text, is_old ? "total_inactive_file " : "inactive_file "),
             slab = proc_labelled(text, "slab_reclaimable ");
    if (usage == UNKNOWN || active == UNKNOWN || inactive == UNKNOWN)
        return UNKNOWN;
    return usage - MIN(usage, active + inactive + (slab == UNKNOWN ? 0 : slab));
}

/* A looser limit further up may leave less, as other cgroups count against it. */
static void read_memory_limit(const struct cgroup *cgroup, struct machine *machine)
{
    uint64_t least = NO_MEMORY_LIMIT;
    FOR_EACH (level, cgroup->memory_levels) {
        uint64_t hard = sensor_number(level->limit), soft = sensor_number(level->soft_limit),
                 limit = MIN(hard, soft);
        if (limit >= NO_MEMORY_LIMIT)
            continue;
        uint64_t held = read_held_bytes(level),
                 left = held == UNKNOWN ? limit : limit - MIN(held, limit);
        if (left >= least)
            continue;
        least = left;
        machine->memory_limit_bytes = limit;
        machine->cgroup_free_bytes = held == UNKNOWN ? UNKNOWN : left;
    }
}

/* A kill counts in the victim's own cgroup, whichever limit was met. */
static uint64_t read_kills(struct cgroup *cgroup)
{
    FOR_EACH (level, cgroup->memory_levels) {
        if (level->events < 0)
            continue;
        char text[512];
        sensor_text(level->events, text, sizeof text);
        uint64_t kills = proc_labelled(text, "oom_kill ");
        return kills == UNKNOWN ? UNKNOWN : sensor_growth(&level->kills, kills);
    }
    return UNKNOWN;
}

static void read_cgroup(void *state, struct scene *scene, struct snapshot *snapshot)
{
    struct cgroup *cgroup = state;
    follow(cgroup, scene);
    read_quota(cgroup, &snapshot->machine);
    read_memory_limit(cgroup, &snapshot->machine);
    scene->cgroup_kills = read_kills(cgroup);
    sensor_add_level(snapshot, "memory limit", "bytes", snapshot->machine.memory_limit_bytes);
}

static void attach(void *state, const struct scene *scene)
{
    ((struct cgroup *)state)->membership_file = sensor_open(scene->process->dir, "cgroup");
}

static void detach(void *state)
{
    struct cgroup *cgroup = state;
    close_levels(cgroup);
    file_close(&cgroup->membership_file);
}

const struct sensor cgroup_sensor = { sizeof(struct cgroup), attach, NULL, read_cgroup, detach };
