#include "sensors/tracepoints.h"

#include <errno.h>
#include <linux/mount.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sensors/perf.h"
#include "sensors/sensor.h"
#include "util/file.h"
#include "util/text.h"

/* These fire in the thread that hands over the work, so they can be counted for one process. */
static const char *const gpu_names[] = {
    "gpu_scheduler:drm_sched_job", "gpu_scheduler:drm_sched_job_queue", /* its newer name */
    "i915:i915_request_add",       "i915:i915_request_wait_begin",
    "amdgpu:amdgpu_cs_ioctl",      "xe:xe_sched_job_exec",
    "drm_msm_gpu:msm_gpu_submit",  "kgsl:adreno_cmdbatch_queued",
    "dma_fence:dma_fence_init",    "dma_fence:dma_fence_wait_start",
};

/* A mount that is attached nowhere: nobody else sees it, and it ends with its descriptor. */
static int open_private_events(void)
{
    int context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC), mount = -1;
    if (context >= 0 && syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
        mount = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
    int events = mount < 0 ? -1 : sensor_open(mount, "events/"), cause = errno;
    file_close(&context);
    file_close(&mount);
    errno = cause;
    return events;
}

static int open_events(int sysfs)
{
    int events = sensor_open(sysfs, "kernel/tracing/events/");
    /* Not debugfs's "tracing": merely looking into it mounts tracefs there. */
    return events >= 0 ? events : open_private_events();
}

static bool is_well_formed(const char *name)
{
    static const char letters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
    size_t system = strspn(name, letters);
    if (!system || name[system] != ':')
        return false;
    size_t event = strspn(name + system + 1, letters);
    return event && !name[system + 1 + event] &&
           strlen(name) < sizeof((struct tracepoint *)0)->name;
}

/* Null with errno set. */
static struct tracepoint *add(int events, const char *name, tracepoint_list *found)
{
    int colon = (int)strcspn(name, ":");
    errno = ENOENT;
    uint64_t id = sensor_number_at(events, "%.*s/%s/id", colon, name, name + colon + 1);
    if (id == UNKNOWN)
        return NULL;
    struct tracepoint *tracepoint = LIST_ADD(*found);
    *tracepoint = (struct tracepoint){ .id = id, .held = -1 };
    TEXT_SET(tracepoint->name, name);
    return tracepoint;
}

static bool refuse(const char *name, struct error *error)
{
    if (errno == EACCES || errno == EPERM)
        return fail(error, "cannot count the tracepoint %s: %s; run ggmltop with sudo", name,
                    strerror(errno));
    return fail(error,
                "cannot count the tracepoint %s: %s; it needs a kernel with "
                "CONFIG_EVENT_TRACING, and before Linux 5.2 tracefs at /sys/kernel/tracing",
                name, strerror(errno));
}

static bool find_one(int events, const char *name, tracepoint_list *found, struct error *error)
{
    struct tracepoint *tracepoint = add(events, name, found);
    if (!tracepoint && (errno == ENOENT || errno == ENOTDIR))
        return fail(error,
                    "this kernel has no tracepoint %s; `sudo perf list tracepoint` names "
                    "those it has",
                    name);
    if (!tracepoint)
        return refuse(name, error);
    struct perf_event_attr disabled = { .type = PERF_TYPE_TRACEPOINT,
                                        .config = tracepoint->id,
                                        .disabled = 1 };
    tracepoint->held = perf_open(disabled, 0, -1, -1);
    return tracepoint->held >= 0 || refuse(name, error);
}

bool tracepoints_find(int sysfs, const char *const *names, tracepoint_list *found,
                      struct error *error)
{
    if (!names || !names[0])
        return true;
    for (const char *const *name = names; *name; name++)
        if (!is_well_formed(*name))
            return fail(error, "--event takes SYSTEM:NAME, such as sched:sched_switch, not '%s'",
                        *name);
    int events = open_events(sysfs);
    bool good = events >= 0 || refuse(names[0], error);
    for (const char *const *name = names; good && *name; name++)
        good = find_one(events, *name, found, error);
    file_close(&events);
    return good;
}

void tracepoints_find_gpu(int sysfs, tracepoint_list *found)
{
    int events = open_events(sysfs);
    for (size_t i = 0; events >= 0 && i < COUNT_OF(gpu_names); i++)
        add(events, gpu_names[i], found);
    file_close(&events);
}

void tracepoints_free(tracepoint_list *tracepoints)
{
    FOR_EACH (tracepoint, *tracepoints)
        file_close(&tracepoint->held);
    LIST_FREE(*tracepoints);
}
