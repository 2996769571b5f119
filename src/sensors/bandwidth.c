#include "sensors/bandwidth.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "sensors/sensor.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/own_folder.h"
#include "util/text.h"

#define FIRST_RETRY_NS (2 * NS_PER_S)
#define LAST_RETRY_NS (300 * NS_PER_S)
#define LOOK_NS (5 * NS_PER_S) /* for a figure that --check has left since */
#define KEPT_FORMAT(number, name)                                                                  \
    number " bytes a second, " number " 8-bit operations (" name "), " number " float ones (" name \
           "), on " number " cores\n"

/* These are the machine's, and so shared by its engines. The figure serves where no file can be
 * kept. */
static struct {
    uint32_t key;
    struct speeds speeds;
    const void *tester;
    uint64_t retry_ns, next_try_ns;
} latest;

/* A home folder may be shared between machines. */
static uint32_t key_of(const struct topology *topology)
{
    const uint64_t gib = topology->memory_bytes >> 30;
    uLong key = crc32(0, (const Bytef *)&topology->cpus, sizeof topology->cpus);
    key = crc32(key, (const Bytef *)topology->name, (uInt)strlen(topology->name));
    return (uint32_t)crc32(key, (const Bytef *)&gib, sizeof gib);
}

static bool path_for(uint32_t key, char path[PATH_MAX])
{
    for (enum folder_place place = 0; place < FOLDER_PLACES; place++) {
        if (own_folder(place, path)) {
            text_format(path, PATH_MAX, "%s/bandwidth-%08" PRIx32, path, key);
            return true;
        }
    }
    return false;
}

/* A file of an earlier version has only the bandwidth. */
static struct speeds recall(uint32_t key)
{
    char path[PATH_MAX], text[256];
    struct speeds kept = { 0 };
    if (path_for(key, path) && file_read(AT_FDCWD, path, text, sizeof text) > 0)
        /* NOLINTNEXTLINE(cert-err34-c): the widths keep the numbers in range */
        sscanf(text, KEPT_FORMAT("%18" SCNu64, "%15[-A-Za-z0-9 ]"), &kept.bandwidth,
               &kept.int8.operations, kept.int8.instructions, &kept.floats.operations,
               kept.floats.instructions, &kept.cores);
    if (kept.cores)
        return kept;
    return latest.speeds.cores && latest.key == key
               ? latest.speeds
               : (struct speeds){ .bandwidth = kept.bandwidth };
}

static void remember(uint32_t key, const struct speeds *speeds)
{
    char path[PATH_MAX];
    latest.key = key;
    latest.speeds = *speeds;
    if (!path_for(key, path))
        return;
    char *part = xasprintf("%s.XXXXXX", path);
    int fd = mkostemp(part, O_CLOEXEC);
    if (fd >= 0 &&
        (dprintf(fd, KEPT_FORMAT("%" PRIu64, "%s"), speeds->bandwidth, speeds->int8.operations,
                 speeds->int8.instructions, speeds->floats.operations, speeds->floats.instructions,
                 speeds->cores) < 0 ||
         rename(part, path) != 0))
        unlink(part);
    file_close(&fd);
    free(part);
}

enum test_outcome bandwidth_measure(bool again, struct speeds *speeds)
{
    struct topology topology;
    struct memory_test test = { 0 };
    int sysfs = sensor_open(AT_FDCWD, "%s/", sensor_sysfs());
    int procfs = sensor_open(AT_FDCWD, "/proc/");
    cpu_set_t own = { 0 };
    sched_getaffinity(0, sizeof own, &own);
    topology_read(&topology, sysfs, procfs, &own);
    file_close(&sysfs);
    file_close(&procfs);
    if (!again && (*speeds = recall(key_of(&topology))).cores)
        return TEST_DONE;
    memory_test_start(&test, &topology);
    enum test_outcome outcome = memory_test_collect(&test, true, speeds);
    if (outcome == TEST_DONE)
        remember(key_of(&topology), speeds);
    return outcome;
}

struct bandwidth {
    uint32_t key, tested_key;
    struct speeds own;   /* for the engine's CPUs */
    struct speeds shown; /* that, or else the one for our own CPUs, if those include the engine's */
    uint64_t look_ns;
    struct memory_test test;
};

static void look_up(struct bandwidth *bandwidth, const struct scene *scene)
{
    struct topology ours;
    cpu_set_t both;
    bandwidth->key = key_of(&scene->topology);
    bandwidth->shown = bandwidth->own = recall(bandwidth->key);
    bandwidth->look_ns = bandwidth->own.cores ? NEVER : scene->now_ns + LOOK_NS;
    if (bandwidth->own.bandwidth || sched_getaffinity(0, sizeof both, &both) != 0 ||
        CPU_EQUAL(&both, &scene->topology.cpus))
        return;
    ours = scene->topology;
    ours.cpus = both;
    CPU_AND(&both, &both, &scene->topology.cpus);
    if (CPU_EQUAL(&both, &scene->topology.cpus))
        bandwidth->shown = recall(key_of(&ours));
}

static void collect(struct bandwidth *bandwidth, const struct scene *scene)
{
    struct speeds measured;
    enum test_outcome outcome = memory_test_collect(&bandwidth->test, false, &measured);
    if (outcome == TEST_RUNNING)
        return;
    latest.tester = NULL;
    latest.retry_ns = CLAMP(2 * latest.retry_ns, FIRST_RETRY_NS, LAST_RETRY_NS);
    latest.next_try_ns = scene->now_ns + latest.retry_ns;
    if (outcome == TEST_DONE)
        remember(bandwidth->tested_key, &measured);
    bandwidth->look_ns = 0;
}

static void show(const struct speeds *speeds, struct machine *machine)
{
    machine->bandwidth = speeds->bandwidth ? speeds->bandwidth : UNKNOWN;
    machine->int8_peak = speeds->int8.operations ? speeds->int8.operations : UNKNOWN;
    machine->float_peak = speeds->floats.operations ? speeds->floats.operations : UNKNOWN;
    machine->peak_cores = speeds->cores ? speeds->cores : UNKNOWN;
    TEXT_SET(machine->int8_instructions, speeds->int8.instructions);
    TEXT_SET(machine->float_instructions, speeds->floats.instructions);
}

static void read_bandwidth(void *state, struct scene *scene, struct snapshot *snapshot)
{
    struct bandwidth *bandwidth = state;
    bool is_wanted = scene->measures_bandwidth && snapshot->run.model_bytes != UNKNOWN;
    if (latest.tester == bandwidth)
        collect(bandwidth, scene);
    if (scene->now_ns >= bandwidth->look_ns || bandwidth->key != key_of(&scene->topology))
        look_up(bandwidth, scene);
    show(&bandwidth->shown, &snapshot->machine);
    if (bandwidth->own.cores || !is_wanted || !scene->is_idle || latest.tester ||
        scene->now_ns < latest.next_try_ns || figure(snapshot->tokens.open_step_ns) > 0)
        return;
    latest.tester = bandwidth;
    bandwidth->tested_key = bandwidth->key;
    memory_test_start(&bandwidth->test, &scene->topology);
}

static void detach(void *state)
{
    struct bandwidth *bandwidth = state;
    memory_test_stop(&bandwidth->test);
    if (latest.tester == bandwidth)
        latest.tester = NULL;
}

const struct sensor bandwidth_sensor = { sizeof(struct bandwidth), NULL, NULL, read_bandwidth,
                                         detach };
