#include "sensors/gpu/reader.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "sensors/gpu/name.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

enum { REST_PER_CPU_TIME = 400 }; /* a quarter of the usual budget */

#define STUCK_NS (3 * NS_PER_S)
#define STOP_NS (50 * NS_PER_MS)

struct mean {
    double sum, count;
};

struct slot {
    struct gpu_device device; /* the thread's alone, as are the next two lines */
    bool is_open;
    double joules, joules_at_s;

    enum gpu_demand demand;
    struct gpu_sample latest;
    struct mean busy, watts;
};

struct gpu_reader {
    pthread_t thread;
    bool has_thread;
    int sysfs, procfs, pid;

    pthread_mutex_t lock; /* of what follows; never held during a call to a driver */
    pthread_cond_t changed;
    struct slot slots[MAX_GPUS];
    size_t count;
    uint64_t period_ns, asked_ns; /* asked: when the call under way began, or 0 */
    bool has_news, is_stopped;
};

static bool open_device(struct gpu_device *device)
{
    const struct gpu_vendor *vendor = device->vendor;
    if (vendor->folder) {
        file_close(&device->folder);
        device->folder = gpu_find(device->sysfs, vendor->folder);
    }
    if (vendor->open && !vendor->open(device))
        return false;
    for (size_t i = 0; i < GPU_FILES; i++)
        if (vendor->files[i])
            device->files[i] = gpu_find(device->folder, vendor->files[i]);
    if (!device->name[0])
        gpu_name(device->folder, device->name, sizeof device->name);
    return true;
}

/* Returns the CPU time that the same would take again, which leaves the opening out. */
static uint64_t look(struct slot *slot, enum gpu_demand demand, struct gpu_sample *sample)
{
    struct gpu_device *device = &slot->device;
    const struct gpu_vendor *vendor = device->vendor;
    bool is_spared = demand == GPU_IDLE && vendor->read_wakes && gpu_may_suspend(device->folder);
    if (!slot->is_open && demand != GPU_CLOSED && !(is_spared && device->folder < 0))
        slot->is_open = open_device(device);
    uint64_t start_ns = clock_read(CLOCK_THREAD_CPUTIME_ID);
    if (demand == GPU_CLOSED) {
        TEXT_SET(sample->why, "the engine has closed it");
    } else if (gpu_is_suspended(device->folder)) {
        TEXT_SET(sample->why, "it is suspended");
        sample->busy = 0;
    } else if (is_spared) {
        TEXT_SET(sample->why, "it is not read while the engine is idle, so that it can sleep");
    } else if (device->why[0]) {
        TEXT_SET(sample->why, device->why);
    } else if (slot->is_open && vendor->read) {
        vendor->read(device, sample);
    }
    TEXT_SET(sample->name, device->name);

    double now_s = (double)clock_now() / NS_PER_S;
    if (sample->joules >= slot->joules)
        sample->watts = ratio(sample->joules - slot->joules, now_s - slot->joules_at_s);
    slot->joules = sample->joules;
    slot->joules_at_s = now_s;
    if (sample->busy > 1)
        sample->busy = NAN;
    return clock_read(CLOCK_THREAD_CPUTIME_ID) - start_ns;
}

static void mean_add(struct mean *mean, double value)
{
    if (!isnan(value))
        *mean = (struct mean){ mean->sum + value, mean->count + 1 };
}

static double mean_take(struct mean *mean, double otherwise)
{
    double value = mean->count > 0 ? mean->sum / mean->count : otherwise;
    *mean = (struct mean){ 0, 0 };
    return value;
}

static uint64_t look_at_all(struct gpu_reader *reader)
{
    uint64_t cpu_ns = 0;
    for (size_t i = 0; i < reader->count && !reader->is_stopped; i++) {
        struct slot *slot = &reader->slots[i];
        struct gpu_sample sample = gpu_blank_sample();
        enum gpu_demand demand = slot->demand;
        reader->asked_ns = clock_now();
        pthread_mutex_unlock(&reader->lock);
        cpu_ns += look(slot, demand, &sample);
        pthread_mutex_lock(&reader->lock);
        reader->asked_ns = 0;
        slot->latest = sample;
        mean_add(&slot->busy, sample.busy);
        mean_add(&slot->watts, sample.watts);
    }
    return cpu_ns;
}

static void free_reader(struct gpu_reader *reader)
{
    for (size_t i = 0; i < reader->count; i++) {
        struct gpu_device *device = &reader->slots[i].device;
        if (device->vendor->close)
            device->vendor->close(device);
        for (size_t file = 0; file < GPU_FILES; file++)
            file_close(&device->files[file]);
        file_close(&device->folder);
    }
    file_close(&reader->sysfs);
    file_close(&reader->procfs);
    free(reader);
}

static void *run(void *argument)
{
    struct gpu_reader *reader = argument;
    uint64_t usual_cpu_ns = 0, last_ns = 0;
    pthread_mutex_lock(&reader->lock);
    while (!reader->is_stopped) {
        uint64_t due_ns = last_ns + MAX(reader->has_news ? 0 : reader->period_ns,
                                        usual_cpu_ns * REST_PER_CPU_TIME);
        if (clock_now() < due_ns) {
            struct timespec due = clock_span(due_ns + clock_held_ns());
            pthread_cond_clockwait(&reader->changed, &reader->lock, CLOCK_MONOTONIC, &due);
            continue;
        }
        reader->has_news = false;
        usual_cpu_ns = (3 * usual_cpu_ns + look_at_all(reader)) / 4;
        last_ns = clock_now();
    }
    pthread_mutex_unlock(&reader->lock);
    free_reader(reader);
    return NULL;
}

struct gpu_reader *gpu_reader_start(const struct scene *scene)
{
    struct gpu_reader *reader = xcalloc(1, sizeof *reader);
    reader->sysfs = fcntl(scene->sysfs, F_DUPFD_CLOEXEC, 0);
    reader->procfs = fcntl(scene->procfs, F_DUPFD_CLOEXEC, 0);
    reader->pid = scene->process->pid;
    reader->period_ns = NS_PER_S;
    pthread_mutex_init(&reader->lock, NULL);
    pthread_cond_init(&reader->changed, NULL);

    /* Not thread_start: a vendor's library may count on a stack of the usual size. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    reader->has_thread = pthread_create(&reader->thread, NULL, run, reader) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return reader;
}

size_t gpu_reader_add(struct gpu_reader *reader, const struct gpu_vendor *vendor, int folder,
                      unsigned minor)
{
    struct slot slot = {
        .device = { .vendor = vendor,
                    .sysfs = reader->sysfs,
                    .procfs = reader->procfs,
                    .folder = folder,
                    .pid = reader->pid,
                    .minor = minor },
        .joules = NAN,
        .demand = GPU_AT_WORK,
        .latest = gpu_blank_sample(),
    };
    memset(slot.device.files, -1, sizeof slot.device.files);
    pthread_mutex_lock(&reader->lock);
    size_t index = reader->count++;
    reader->slots[index] = slot;
    reader->has_news = true;
    pthread_cond_signal(&reader->changed);
    pthread_mutex_unlock(&reader->lock);
    return index;
}

struct gpu_sample gpu_reader_take(struct gpu_reader *reader, size_t index, enum gpu_demand demand,
                                  uint64_t interval_ns)
{
    struct slot *slot = &reader->slots[index];
    pthread_mutex_lock(&reader->lock);
    reader->period_ns = MIN(interval_ns, NS_PER_S);
    slot->demand = demand;
    struct gpu_sample sample = slot->latest;
    if (!reader->has_thread || (reader->asked_ns && clock_now() - reader->asked_ns > STUCK_NS)) {
        sample = gpu_blank_sample();
        TEXT_SET(sample.name, slot->latest.name);
        TEXT_SET(sample.why, reader->has_thread ? "a GPU's driver does not answer"
                                                : "cannot start a thread to read it");
    }
    sample.busy = mean_take(&slot->busy, sample.busy);
    sample.watts = mean_take(&slot->watts, sample.watts);
    pthread_mutex_unlock(&reader->lock);
    return sample;
}

void gpu_reader_stop(struct gpu_reader *reader)
{
    if (!reader)
        return;
    if (!reader->has_thread) {
        free_reader(reader);
        return;
    }
    pthread_t thread = reader->thread;
    pthread_mutex_lock(&reader->lock);
    reader->is_stopped = true;
    pthread_cond_signal(&reader->changed);
    pthread_mutex_unlock(&reader->lock);
    struct timespec limit = clock_span(clock_read(CLOCK_REALTIME) + STOP_NS);
    if (pthread_timedjoin_np(thread, NULL, &limit) != 0)
        pthread_detach(thread);
}
