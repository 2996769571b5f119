/* GPU use and memory: the engine's own from DRM fdinfo, and the whole device's from kgsl. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sensors/gpu/drm.h"
#include "sensors/sensor.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

enum { MAX_FILES = 32, MAX_ROWS = 64 };

#define SCAN_NS (4 * NS_PER_S)
#define SCAN_NS_PER_FILE (20 * NS_PER_MS) /* a server may have thousands of sockets */

enum kgsl_file { KGSL_BUSY, KGSL_CLOCK, KGSL_MEMORY, KGSL_FILES };

struct gpu {
    LIST_OF(int) infos;
    LIST_OF(struct drm_client) clients, earlier;
    LIST_OF(struct reading) rows; /* busy times outlast the clients that added to them */
    bool has_kgsl;
    int kgsl[KGSL_FILES];
    uint64_t last_ns, next_scan_ns;
};

struct scan {
    struct gpu *gpu;
    struct scene *scene;
};

static void open_kgsl(struct gpu *gpu, const struct scene *scene)
{
    gpu->has_kgsl = true;
    gpu->kgsl[KGSL_BUSY] = sensor_open(scene->sysfs, "class/kgsl/kgsl-3d0/gpubusy");
    gpu->kgsl[KGSL_CLOCK] = sensor_open(scene->sysfs, "class/kgsl/kgsl-3d0/gpuclk");
    gpu->kgsl[KGSL_MEMORY] =
        sensor_open(scene->sysfs, "class/kgsl/kgsl/proc/%d/gpumem_mapped", scene->process->pid);
}

static void visit_file(int folder, const char *name, void *context)
{
    const struct scan *scan = context;
    char path[32] = "";
    if (readlinkat(folder, name, path, sizeof path - 1) < 0)
        return;
    bool is_drm = text_starts_with(path, "/dev/dri/") || text_starts_with(path, "/dev/accel/");
    bool is_kgsl = text_starts_with(path, "/dev/kgsl");
    scan->scene->uses_gpu |= is_drm || is_kgsl;
    if (is_kgsl && !scan->gpu->has_kgsl)
        open_kgsl(scan->gpu, scan->scene);
    if (is_drm && scan->gpu->infos.count < MAX_FILES)
        *LIST_ADD(scan->gpu->infos) = sensor_open(scan->scene->process->dir, "fdinfo/%s", name);
}

static void close_infos(struct gpu *gpu)
{
    FOR_EACH (fd, gpu->infos)
        file_close(fd);
    LIST_FREE(gpu->infos);
}

static bool same_client(const struct drm_client *a, const struct drm_client *b)
{
    return a->id == b->id && strcmp(a->device, b->device) == 0 && strcmp(a->driver, b->driver) == 0;
}

/* Several descriptors may stand for one client. */
static void read_clients(struct gpu *gpu)
{
    struct list spare = gpu->earlier.any;
    gpu->earlier.any = gpu->clients.any;
    gpu->clients.any = spare;
    gpu->clients.count = 0;
    FOR_EACH (fd, gpu->infos) {
        char text[4096];
        struct drm_client client;
        bool is_new = sensor_text(*fd, text, sizeof text) && drm_parse(text, &client);
        FOR_EACH (other, gpu->clients)
            is_new = is_new && !same_client(other, &client);
        if (is_new)
            *LIST_ADD(gpu->clients) = client;
    }
}

/* A driver's totals may dip for a moment, and then the larger value stands. */
static double advance(uint64_t *now, uint64_t before)
{
    uint64_t growth = sensor_growth(&before, *now);
    *now = before;
    return (double)growth;
}

static uint64_t busy_since(struct drm_unit *unit, const struct drm_unit *before, uint64_t span_ns)
{
    double ns = advance(&unit->busy_ns, before->busy_ns);
    double cycles = advance(&unit->cycles, before->cycles);
    double total_cycles = advance(&unit->total_cycles, before->total_cycles);
    if (unit->busy_ns == UNKNOWN)
        ns = unit->total_cycles != UNKNOWN ? ratio(cycles, total_cycles) * (double)span_ns
                                           : ratio(cycles, figure(unit->top_hz)) * NS_PER_S;
    ns = ratio(ns, figure(unit->capacity));
    return ns > 0 ? (uint64_t)fmin(ns, (double)span_ns) : 0;
}

static void add_to_row(struct gpu *gpu, const struct drm_client *client, const char *part,
                       bool is_busy, uint64_t amount)
{
    struct reading blank = { .level = is_busy ? UNKNOWN : 0, .count = is_busy ? 0 : UNKNOWN };
    TEXT_FORMAT(blank.name, "%s %s%s%s %s", client->driver, client->device,
                client->device[0] ? " " : "", part, is_busy ? "busy" : "resident");
    TEXT_SET(blank.unit, is_busy ? "ns" : "bytes");
    struct reading *found = NULL;
    FOR_EACH (row, gpu->rows)
        if (strcmp(row->name, blank.name) == 0)
            found = row;
    /* Drivers list many parts that an engine never uses. */
    if (!found && amount && gpu->rows.count < MAX_ROWS) {
        found = LIST_ADD(gpu->rows);
        *found = blank;
    }
    if (found && strcmp(found->unit, blank.unit) == 0)
        *(is_busy ? &found->count : &found->level) += amount;
}

static void account(struct gpu *gpu, struct drm_client *client, uint64_t span_ns)
{
    struct drm_client *earlier = NULL;
    FOR_EACH (other, gpu->earlier)
        if (same_client(other, client))
            earlier = other;
    for (struct drm_unit *unit = client->units; unit < client->units + client->count; unit++) {
        const struct drm_unit *before = earlier ? drm_unit(earlier, unit->name) : NULL;
        if (before)
            add_to_row(gpu, client, unit->name, true, busy_since(unit, before, span_ns));
        if (unit->resident_bytes != UNKNOWN)
            add_to_row(gpu, client, unit->name, false, unit->resident_bytes);
    }
}

/* gpubusy has the busy and the whole time of the driver's last window, both 0 while it sleeps. */
static void read_kgsl(const struct gpu *gpu, struct snapshot *snapshot)
{
    char text[64], *rest;
    if (sensor_text(gpu->kgsl[KGSL_BUSY], text, sizeof text)) {
        double busy = (double)strtoull(text, &rest, 10), whole = figure(sensor_parse_number(rest));
        if (busy <= whole)
            sensor_add_level(snapshot, "kgsl busy", "percent",
                             whole > 0 ? (uint64_t)round(100 * busy / whole) : 0);
    }
    sensor_add_level(snapshot, "kgsl clock", "Hz", sensor_number(gpu->kgsl[KGSL_CLOCK]));
    sensor_add_level(snapshot, "kgsl mapped", "bytes", sensor_number(gpu->kgsl[KGSL_MEMORY]));
}

static void read_gpu(void *state, struct scene *scene, struct snapshot *snapshot)
{
    struct gpu *gpu = state;
    if (scene->now_ns >= gpu->next_scan_ns) {
        close_infos(gpu);
        struct scan scan = { gpu, scene };
        size_t files = sensor_each_entry(scene->process->dir, "fd", "", visit_file, &scan);
        gpu->next_scan_ns = scene->now_ns + SCAN_NS + files * SCAN_NS_PER_FILE;
    }
    read_clients(gpu);
    FOR_EACH (row, gpu->rows)
        if (row->level != UNKNOWN)
            row->level = 0;
    FOR_EACH (client, gpu->clients)
        account(gpu, client, scene->now_ns - gpu->last_ns);
    gpu->last_ns = scene->now_ns;
    FOR_EACH (row, gpu->rows)
        if (row->level == UNKNOWN || gpu->clients.count)
            *LIST_ADD(snapshot->readings) = *row;
    if (gpu->has_kgsl)
        read_kgsl(gpu, snapshot);
}

static void detach(void *state)
{
    struct gpu *gpu = state;
    close_infos(gpu);
    for (size_t i = 0; gpu->has_kgsl && i < KGSL_FILES; i++)
        file_close(&gpu->kgsl[i]);
    LIST_FREE(gpu->clients);
    LIST_FREE(gpu->earlier);
    LIST_FREE(gpu->rows);
}

const struct sensor gpu_sensor = { sizeof(struct gpu), NULL, NULL, read_gpu, detach };
