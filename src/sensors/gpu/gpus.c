/* Finds the GPUs that the engine has open, and keeps the totals of those that it uses. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sensors/gpu/reader.h"
#include "sensors/gpu/usage.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

enum { MAX_FILES = 32, IN_USE_BYTES = 32 << 20 };

#define SCAN_NS (4 * NS_PER_S)
#define SCAN_NS_PER_FILE (20 * NS_PER_MS) /* a server may have thousands of sockets */
#define IDLE_AFTER_NS (3 * NS_PER_S)

struct found {
    struct gpu row;
    const struct gpu_vendor *vendor; /* null for an accelerator that is no GPU */
    int folder;
    unsigned minor;
    struct drm_usage usage;
    bool is_open, is_used;
    size_t index; /* the reader's, once it is used */
};

struct gpus {
    LIST_OF(struct found) found;
    struct gpu_reader *reader;
    struct scene *scene;
    uint64_t first_ns, last_ns, next_scan_ns, worked_ns;
    uint64_t tokens, graphs, run_ns;
};

/* Takes the folder over. Null if there is no room. */
static struct found *note(struct gpus *gpus, const char *device, const char *driver, int folder)
{
    struct gpu row = {
        .peak_own_bytes = UNKNOWN, .own_busy_ns = UNKNOWN, .busy_ns = UNKNOWN, .energy_uj = UNKNOWN
    };
    TEXT_SET(row.device, device);
    TEXT_SET(row.driver, driver);
    struct found *found = NULL;
    FOR_EACH (other, gpus->found)
        if (strcmp(other->row.device, row.device) == 0)
            found = other;
    if (found || gpus->found.count == MAX_GPUS) {
        file_close(&folder);
    } else {
        found = LIST_ADD(gpus->found);
        *found = (struct found){ .row = row, .vendor = gpu_vendor_of(driver), .folder = folder };
    }
    if (found)
        found->is_open = true;
    gpus->scene->uses_gpu = true;
    return found;
}

static void note_drm(struct gpus *gpus, int fd, const char *path, const struct statx *node)
{
    bool is_gpu = text_starts_with(path, "/dev/dri/");
    char link[64], target[256] = "", driver[16];
    if (S_ISCHR(node->stx_mode))
        TEXT_FORMAT(link, "dev/char/%u:%u/device", node->stx_rdev_major, node->stx_rdev_minor);
    else
        TEXT_FORMAT(link, "class/%s/%s/device", is_gpu ? "drm" : "accel", text_base_name(path));
    bool is_known = readlinkat(gpus->scene->sysfs, link, target, sizeof target - 1) > 0;
    int folder = sensor_open(gpus->scene->sysfs, "%s/", link);
    sensor_value(folder, "uevent", "DRIVER=", driver, sizeof driver);
    if (text_starts_with(driver, "msm") || strcmp(driver, "adreno") == 0)
        TEXT_SET(driver, "msm");
    struct found *found = note(gpus, is_known ? text_base_name(target) : "drm", driver, folder);
    if (found && (!is_gpu || found->vendor == &nvidia_vendor)) /* that has a node of its own */
        found->vendor = NULL;
    if (found && found->usage.infos.count < MAX_FILES)
        *LIST_ADD(found->usage.infos) = sensor_open(gpus->scene->process->dir, "fdinfo/%d", fd);
}

static void note_nvidia(struct gpus *gpus, uint64_t minor)
{
    char device[32];
    TEXT_FORMAT(device, "nvidia%u", (unsigned)minor);
    struct found *found = note(gpus, device, "nvidia", -1);
    if (found)
        found->minor = (unsigned)minor;
}

static void note_file(struct gpus *gpus, int fd)
{
    int folder = gpus->scene->process->dir;
    char link[32], path[32] = "";
    TEXT_FORMAT(link, "fd/%d", fd);
    if (readlinkat(folder, link, path, sizeof path - 1) < 0 || !text_starts_with(path, "/dev/"))
        return;
    /* A container may give a node another name, but not another number. */
    struct statx node = { 0 };
    statx(folder, link, AT_STATX_DONT_SYNC, STATX_TYPE, &node);
    uint64_t nvidia = text_starts_with(path, "/dev/nvidia")
                          ? sensor_parse_number(path + strlen("/dev/nvidia"))
                          : UNKNOWN;
    if (text_starts_with(path, "/dev/dri/") || text_starts_with(path, "/dev/accel/"))
        note_drm(gpus, fd, path, &node);
    else if (text_starts_with(path, "/dev/kgsl"))
        note(gpus, "kgsl-3d0", "kgsl", -1);
    else if (text_starts_with(path, "/dev/nvgpu/igpu0/") || !strcmp(path, "/dev/nvhost-ctrl-gpu"))
        note(gpus, "igpu0", "nvgpu", -1);
    else if (nvidia != UNKNOWN)
        note_nvidia(gpus, S_ISCHR(node.stx_mode) ? node.stx_rdev_minor : nvidia);
}

/* More often at first, when an engine that we launched opens its GPU. */
static void scan(struct gpus *gpus, const struct scene *scene)
{
    FOR_EACH (found, gpus->found) {
        found->is_open = false;
        sensor_close_all(&found->usage.infos);
    }
    pid_list fds = { 0 };
    proc_list_ids(scene->process->dir, "fd", &fds);
    FOR_EACH (fd, fds)
        note_file(gpus, *fd);
    gpus->next_scan_ns = scene->now_ns + MIN(SCAN_NS, (scene->now_ns - gpus->first_ns) / 2) +
                         fds.count * SCAN_NS_PER_FILE;
    LIST_FREE(fds);
}

/* Without probes, a hundredth of a core is the sign of work. */
static bool has_worked(struct gpus *gpus, const struct snapshot *snapshot, uint64_t span_ns)
{
    uint64_t run_ns = 0, before_ns = gpus->run_ns;
    FOR_EACH (thread, snapshot->threads)
        run_ns += thread->run_ns == UNKNOWN ? 0 : thread->run_ns;
    gpus->run_ns = run_ns;
    return sensor_growth(&gpus->graphs, snapshot->tokens.graphs) ||
           figure(snapshot->tokens.open_step_ns) > 0 || run_ns > before_ns + span_ns / 100;
}

static bool may_read_fdinfo(const struct found *found, bool is_idle)
{
    return !found->vendor || !found->vendor->fdinfo_wakes ||
           !(gpu_is_suspended(found->folder) || (is_idle && gpu_may_suspend(found->folder)));
}

/* Vulkan opens every GPU there is. Where the driver tells nothing, an open one has to count. */
static bool shows_use(const struct found *found, struct drm_share share)
{
    if (isnan(share.busy) && isnan(share.bytes))
        return found->is_open && found->vendor != &other_vendor;
    return share.busy > 0 || share.bytes >= IN_USE_BYTES;
}

/* Adds a rate over a span to a total, and the span to what the total covers. */
static bool integrate(uint64_t *total, uint64_t *covered_ns, double per_ns, uint64_t span_ns)
{
    uint64_t amount = gpu_whole(per_ns * (double)span_ns);
    if (amount == UNKNOWN)
        return false;
    *total = (*total == UNKNOWN ? 0 : *total) + amount;
    *covered_ns += span_ns;
    return true;
}

static void name_causes(struct gpu *row, uint64_t throttle)
{
    static const char *const names[] = { " power", " current", " thermal", " other" };
    char text[sizeof row->throttled] = "", *end = text;
    for (size_t i = 0; throttle != UNKNOWN && i < COUNT_OF(names); i++)
        if (throttle >> i & 1)
            end = stpcpy(end, names[i]);
    TEXT_SET(row->throttled, throttle ? text + 1 : "none");
}

static void update(struct gpu *row, const struct gpu_sample *sample, struct drm_share share,
                   uint64_t span_ns, uint64_t tokens)
{
    TEXT_SET(row->name, sample->name);
    TEXT_SET(row->why, sample->why);
    name_causes(row, sample->throttle);
    row->used_bytes = gpu_whole(sample->used_bytes);
    row->total_bytes = gpu_whole(sample->total_bytes);
    row->borrowable_bytes = gpu_whole(sample->borrowable_bytes);
    row->own_bytes = gpu_whole(fmax(sample->own_bytes, share.bytes));
    row->peak_own_bytes = gpu_whole(fmax(figure(row->peak_own_bytes), figure(row->own_bytes)));
    if (sample->bandwidth > 0 || !row->bandwidth)
        row->bandwidth = gpu_whole(sample->bandwidth);
    row->clock_hz = gpu_whole(sample->hz);
    row->temperature_mc = gpu_whole(sample->celsius * 1e3);
    integrate(&row->busy_ns, &row->busy_span_ns, sample->busy, span_ns);
    /* A driver may leave some work out, as amdgpu does ROCm's, so zero alone proves nothing. */
    if (share.busy > 0 || row->own_busy_ns != UNKNOWN)
        integrate(&row->own_busy_ns, &row->own_span_ns, share.busy, span_ns);
    if (integrate(&row->energy_uj, &row->energy_span_ns, sample->watts / 1e3, span_ns))
        row->energy_tokens += tokens;
}

static void start_using(struct gpus *gpus, struct found *found)
{
    if (!gpus->reader)
        gpus->reader = gpu_reader_start(gpus->scene);
    found->is_used = true;
    found->index = gpu_reader_add(gpus->reader, found->vendor,
                                  fcntl(found->folder, F_DUPFD_CLOEXEC, 0), found->minor);
}

static void read_gpus(void *state, struct scene *scene, struct snapshot *snapshot)
{
    struct gpus *gpus = state;
    uint64_t now_ns = scene->now_ns;
    if (!gpus->scene) {
        gpus->first_ns = gpus->last_ns = gpus->worked_ns = now_ns;
        gpus->tokens = gpus->graphs = UNKNOWN;
        gpus->scene = scene;
    }
    if (now_ns >= gpus->next_scan_ns)
        scan(gpus, scene);
    uint64_t span_ns = now_ns - gpus->last_ns;
    uint64_t tokens = sensor_growth(&gpus->tokens, snapshot->tokens.decode);
    gpus->last_ns = now_ns;
    if (has_worked(gpus, snapshot, span_ns))
        gpus->worked_ns = now_ns;
    bool is_idle = now_ns - gpus->worked_ns > IDLE_AFTER_NS;

    FOR_EACH (found, gpus->found) {
        bool is_read = may_read_fdinfo(found, is_idle);
        struct drm_share share =
            is_read ? drm_usage_read(&found->usage, now_ns) : (struct drm_share){ NAN, NAN };
        drm_usage_add_readings(&found->usage, snapshot);
        if (!found->is_used && found->vendor && is_read && shows_use(found, share))
            start_using(gpus, found);
        if (!found->is_used)
            continue;
        enum gpu_demand demand = !found->is_open ? GPU_CLOSED : is_idle ? GPU_IDLE : GPU_AT_WORK;
        struct gpu_sample sample =
            gpu_reader_take(gpus->reader, found->index, demand, scene->interval_ns);
        update(&found->row, &sample, share, span_ns, tokens);
        *LIST_ADD(snapshot->gpus) = found->row;
        if (found->vendor->add_readings)
            found->vendor->add_readings(&sample, snapshot);
    }
}

static void detach(void *state)
{
    struct gpus *gpus = state;
    gpu_reader_stop(gpus->reader);
    FOR_EACH (found, gpus->found) {
        drm_usage_free(&found->usage);
        file_close(&found->folder);
    }
    LIST_FREE(gpus->found);
}

const struct sensor gpu_sensor = { sizeof(struct gpus), NULL, NULL, read_gpus, detach };
