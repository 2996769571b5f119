/* The kernel hands an event on to new threads only if it is tied to one core. So there is an event
 * for each pair of a thread and a core, and those of a core share a buffer. */
#include "sensors/sampler.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sensors/perf.h"
#include "sensors/sensor.h"
#include "util/clock.h"

/* A sample takes the engine up to 10 us in a virtual machine. The rate is prime, so that it does
 * not keep in step with a timer. */
enum { RATE_HZ = 199, MAX_BUFFER = 64 * 1024, MAX_EVENTS = 32768 };

struct record {
    struct perf_event_header header;
    uint64_t address;
    uint32_t pid, tid;
};

struct buffer {
    int owner; /* the event that it is mapped from */
    struct perf_event_mmap_page *page;
};

struct sampler {
    pid_t pid;
    struct perf_event_attr attributes;
    size_t page_size, data_size;
    fd_list events;
    LIST_OF(struct buffer) buffers; /* by core */
};

/* Room for one and a half intervals. Past the largest buffer, the rate gives way. */
static void plan(struct sampler *sampler, uint64_t interval_ns)
{
    double span_ns = 1.5 * (double)MAX(interval_ns, NS_PER_S);
    double bytes = span_ns / NS_PER_S * RATE_HZ * sizeof(struct record);
    sampler->page_size = sampler->data_size = (size_t)getpagesize();
    while ((double)sampler->data_size < MIN(bytes, MAX_BUFFER))
        sampler->data_size *= 2;
    double stretch = MAX(bytes / (double)sampler->data_size, 1);
    /* The CPU's clock and not its cycles, as shares of time are wanted, and every machine has it.
     */
    sampler->attributes = (struct perf_event_attr){
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = (uint64_t)(stretch * NS_PER_S / RATE_HZ),
        .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID,
        .inherit = 1,
        .exclude_hv = 1,
    };
}

static bool connect_buffer(struct sampler *sampler, struct buffer *buffer, int event)
{
    if (buffer->page)
        return ioctl(event, PERF_EVENT_IOC_SET_OUTPUT, buffer->owner) == 0;
    void *page = mmap(NULL, sampler->page_size + sampler->data_size, PROT_READ | PROT_WRITE,
                      MAP_SHARED, event, 0);
    if (page == MAP_FAILED) {
        errno = errno == EPERM ? ENOMEM : errno; /* past the limit of locked memory */
        return false;
    }
    *buffer = (struct buffer){ event, page };
    return true;
}

static bool add_event(struct sampler *sampler, pid_t tid, size_t core)
{
    int event = perf_open(sampler->attributes, tid, (int)core, -1);
    if (event < 0 && (errno == EACCES || errno == EPERM) && !sampler->attributes.exclude_kernel) {
        sampler->attributes.exclude_kernel = 1;
        event = perf_open(sampler->attributes, tid, (int)core, -1);
    }
    if (event < 0) /* the thread has ended, or the core is offline */
        return errno == ESRCH || errno == ENODEV;
    *LIST_ADD(sampler->events) = event;
    return connect_buffer(sampler, &sampler->buffers.at[core], event) || errno == ESRCH;
}

static bool explain(struct error *error)
{
    static const struct {
        int cause;
        const char *remedy;
    } remedies[] = {
        { EACCES, "run ggmltop with sudo, or for your own processes set "
                  "kernel.perf_event_paranoid=2 (on Android: setprop security.perf_harden 0)" },
        { EPERM, "run ggmltop with sudo, and in a container allow perf_event_open (CAP_PERFMON)" },
        { ENOSYS, "the kernel needs CONFIG_PERF_EVENTS" },
        { EMFILE, "it takes a descriptor for each thread and core, so raise ulimit -n" },
        { ENOMEM, "raise kernel.perf_event_mlock_kb or ulimit -l" },
    };
    for (size_t i = 0; i < COUNT_OF(remedies); i++)
        if (errno == remedies[i].cause)
            return fail(error, "cannot sample: %s; %s", strerror(errno), remedies[i].remedy);
    return fail(error, "cannot sample: %s", strerror(errno));
}

static bool add_events(struct sampler *sampler, const pid_list *tids, struct error *error)
{
    size_t cores = sampler->buffers.count;
    if (tids->count * cores > MAX_EVENTS)
        return fail(error, "cannot sample %zu threads on %zu cores: the limit is %d pairs",
                    tids->count, cores, MAX_EVENTS);
    FOR_EACH (tid, *tids)
        for (size_t core = 0; core < cores; core++)
            if (!add_event(sampler, *tid, core))
                return explain(error);
    return sampler->events.count || fail(error, "cannot sample: the process has ended");
}

struct sampler *sampler_open(const struct process *process, uint64_t interval_ns,
                             struct error *error)
{
    struct sampler *sampler = xcalloc(1, sizeof *sampler);
    sampler->pid = process->pid;
    plan(sampler, interval_ns);
    for (long cores = sysconf(_SC_NPROCESSORS_CONF); cores > 0; cores--)
        LIST_ADD(sampler->buffers)->owner = -1;
    pid_list tids = { 0 };
    proc_list_ids(process->dir, "task", &tids);
    bool good = add_events(sampler, &tids, error);
    LIST_FREE(tids);
    if (good)
        return sampler;
    sampler_close(sampler);
    return NULL;
}

static void drain(const struct sampler *sampler, struct perf_event_mmap_page *page,
                  sample_list *samples)
{
    const char *data = (const char *)page + sampler->page_size;
    uint64_t head = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE);
    for (uint64_t tail = page->data_tail; tail < head;) {
        struct record record;
        size_t start = tail % sampler->data_size;
        size_t before_wrap = MIN(sizeof record, sampler->data_size - start);
        memcpy(mempcpy(&record, data + start, before_wrap), data, sizeof record - before_wrap);
        tail += MAX(record.header.size, sizeof record.header);
        if (record.header.type != PERF_RECORD_SAMPLE || record.pid != (uint32_t)sampler->pid)
            continue;
        bool in_user =
            (record.header.misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
        *LIST_ADD(*samples) = (struct sample){ record.address, record.tid, !in_user };
    }
    __atomic_store_n(&page->data_tail, head, __ATOMIC_RELEASE);
}

void sampler_drain(struct sampler *sampler, sample_list *samples)
{
    samples->count = 0;
    FOR_EACH (buffer, sampler->buffers)
        if (buffer->page)
            drain(sampler, buffer->page, samples);
}

void sampler_close(struct sampler *sampler)
{
    if (!sampler)
        return;
    FOR_EACH (buffer, sampler->buffers)
        if (buffer->page)
            munmap(buffer->page, sampler->page_size + sampler->data_size);
    LIST_FREE(sampler->buffers);
    sensor_close_all(&sampler->events);
    free(sampler);
}
