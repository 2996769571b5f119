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

/* These are the machine's, and so shared by its engines. The figure serves where no file can be
 * kept. */
static struct {
    uint32_t key;
    uint64_t bandwidth;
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

static uint64_t recall(uint32_t key)
{
    char path[PATH_MAX];
    uint64_t kept = path_for(key, path) ? sensor_number_at(AT_FDCWD, "%s", path) : UNKNOWN;
    if (kept && kept != UNKNOWN)
        return kept;
    return latest.bandwidth && latest.key == key ? latest.bandwidth : UNKNOWN;
}

static void remember(uint32_t key, uint64_t bandwidth)
{
    char path[PATH_MAX];
    latest.key = key;
    latest.bandwidth = bandwidth;
    if (!path_for(key, path))
        return;
    char *part = xasprintf("%s.XXXXXX", path);
    int fd = mkostemp(part, O_CLOEXEC);
    if (fd >= 0 &&
        (dprintf(fd, "%" PRIu64 " bytes a second\n", bandwidth) < 0 || rename(part, path) != 0))
        unlink(part);
    file_close(&fd);
    free(part);
}

enum test_outcome bandwidth_measure(bool again, uint64_t *bandwidth)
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
    if (!again && (*bandwidth = recall(key_of(&topology))) != UNKNOWN)
        return TEST_DONE;
    memory_test_start(&test, &topology);
    enum test_outcome outcome = memory_test_collect(&test, true, bandwidth);
    if (outcome == TEST_DONE)
        remember(key_of(&topology), *bandwidth);
    return outcome;
}

struct bandwidth {
    uint32_t key, tested_key;
    uint64_t own;   /* for the engine's CPUs */
    uint64_t shown; /* that, or else the one for our own CPUs, if those include the engine's */
    uint64_t look_ns;
    struct memory_test test;
};

static void look_up(struct bandwidth *bandwidth, const struct scene *scene)
{
    struct topology ours;
    cpu_set_t both;
    bandwidth->key = key_of(&scene->topology);
    bandwidth->shown = bandwidth->own = recall(bandwidth->key);
    bandwidth->look_ns = bandwidth->own == UNKNOWN ? scene->now_ns + LOOK_NS : NEVER;
    if (bandwidth->own != UNKNOWN || sched_getaffinity(0, sizeof both, &both) != 0 ||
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
    uint64_t measured;
    enum test_outcome outcome = memory_test_collect(&bandwidth->test, false, &measured);
    if (outcome == TEST_RUNNING)
        return;
    latest.tester = NULL;
    latest.retry_ns = CLAMP(2 * latest.retry_ns, FIRST_RETRY_NS, LAST_RETRY_NS);
    latest.next_try_ns = scene->now_ns + latest.retry_ns;
    if (outcome == TEST_DONE)
        remember(bandwidth->tested_key, measured);
    bandwidth->look_ns = 0;
}

static void read_bandwidth(void *state, struct scene *scene, struct snapshot *snapshot)
{
    struct bandwidth *bandwidth = state;
    /* A model that fits the cache has no use for the figure. */
    bool is_wanted = scene->measures_bandwidth && snapshot->run.model_bytes != UNKNOWN &&
                     !(figure(snapshot->run.model_bytes) <= figure(scene->topology.cache_bytes));
    if (latest.tester == bandwidth)
        collect(bandwidth, scene);
    if (scene->now_ns >= bandwidth->look_ns || bandwidth->key != key_of(&scene->topology))
        look_up(bandwidth, scene);
    snapshot->machine.bandwidth = bandwidth->shown;
    if (bandwidth->own != UNKNOWN || !is_wanted || !scene->is_idle || latest.tester ||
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
