/* Counts tracepoints in the engine's threads. The kernel adds in those that start later. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "sensors/perf.h"
#include "sensors/sensor.h"
#include "util/text.h"

struct counted {
    struct event event;
    fd_list counters;
};

struct events {
    LIST_OF(struct counted) counted;
    bool looked_for_gpu;
};

/* A count that lacks some threads would be wrong, so it is all of them or none. */
static bool open_counters(struct counted *counted, uint64_t id, const struct process *process)
{
    struct perf_event_attr attributes = { .type = PERF_TYPE_TRACEPOINT,
                                          .config = id,
                                          .inherit = 1 };
    pid_list tids = { 0 };
    proc_list_ids(process->dir, "task", &tids);
    FOR_EACH (tid, tids) {
        int fd = perf_open(attributes, *tid, -1, -1);
        if (fd >= 0) {
            *LIST_ADD(counted->counters) = fd;
        } else if (errno != ESRCH) {
            sensor_close_all(&counted->counters);
            break;
        }
    }
    LIST_FREE(tids);
    return counted->counters.count;
}

static void start(struct events *events, const tracepoint_list *tracepoints,
                  const struct process *process, bool is_optional)
{
    FOR_EACH (tracepoint, *tracepoints) {
        struct counted counted = { .event.count = UNKNOWN };
        TEXT_SET(counted.event.name, tracepoint->name);
        bool is_new = true;
        FOR_EACH (other, events->counted)
            is_new = is_new && strcmp(other->event.name, counted.event.name) != 0;
        if (is_new && (open_counters(&counted, tracepoint->id, process) || !is_optional))
            *LIST_ADD(events->counted) = counted;
    }
}

static void attach(void *state, const struct scene *scene)
{
    start(state, &scene->events, scene->process, false);
}

static uint64_t sum(const struct counted *counted)
{
    uint64_t total = 0;
    FOR_EACH (fd, counted->counters) {
        uint64_t count;
        if (read(*fd, &count, sizeof count) == sizeof count)
            total += count;
    }
    return counted->counters.count ? total : UNKNOWN;
}

static void read_events(void *state, struct scene *scene, struct snapshot *snapshot)
{
    struct events *events = state;
    if (scene->uses_gpu && !events->looked_for_gpu) {
        events->looked_for_gpu = true;
        tracepoint_list gpu = { 0 };
        tracepoints_find_gpu(scene->sysfs, &gpu);
        start(events, &gpu, scene->process, true);
        tracepoints_free(&gpu);
    }
    FOR_EACH (counted, events->counted) {
        sensor_growth(&counted->event.count, sum(counted));
        *LIST_ADD(snapshot->events) = counted->event;
    }
}

static void detach(void *state)
{
    struct events *events = state;
    FOR_EACH (counted, events->counted)
        sensor_close_all(&counted->counters);
    LIST_FREE(events->counted);
}

const struct sensor events_sensor = { sizeof(struct events), attach, NULL, read_events, detach };
