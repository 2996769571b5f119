#include "sensors/counters.h"

#include <unistd.h>

#include "model/schema.h"
#include "sensors/perf.h"
#include "util/file.h"

const struct counter_kinds hardware_counters = {
    PERF_TYPE_HARDWARE,
    { PERF_COUNT_HW_INSTRUCTIONS, PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_CACHE_MISSES },
};

bool counters_open(struct counters *counters, const struct counter_kinds *kinds, pid_t tid)
{
    *counters = (struct counters){ .fds = { -1, -1, -1 } };
    /* A group counts at the same times, so its ratios hold when the CPU's counters are shared. */
    struct perf_event_attr attributes = {
        .type = kinds->type,
        .read_format =
            PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
        .exclude_kernel = 1,
        .exclude_hv = 1,
    };
    for (size_t i = 0; i < COUNTERS && (!i || counters->fds[i - 1] >= 0); i++) {
        attributes.config = kinds->configs[i];
        counters->fds[i] = perf_open(attributes, tid, -1, counters->fds[0]);
    }
    return counters->fds[0] >= 0;
}

void counters_add(struct counters *counters, uint64_t *const totals[COUNTERS])
{
    struct {
        uint64_t count, enabled_ns, running_ns, values[COUNTERS];
    } group;
    if (counters->fds[0] < 0 || read(counters->fds[0], &group, sizeof group) <= 0 ||
        group.running_ns <= counters->last_running_ns)
        return;
    double scale = (double)(group.enabled_ns - counters->last_enabled_ns) /
                   (double)(group.running_ns - counters->last_running_ns);
    counters->last_enabled_ns = group.enabled_ns;
    counters->last_running_ns = group.running_ns;
    for (size_t i = 0; i < group.count && i < COUNTERS; i++) {
        uint64_t growth = (uint64_t)(scale * (double)(group.values[i] - counters->last[i]));
        *totals[i] = (*totals[i] == UNKNOWN ? 0 : *totals[i]) + growth;
        counters->last[i] = group.values[i];
    }
}

void counters_close(struct counters *counters)
{
    for (size_t i = 0; i < COUNTERS; i++)
        file_close(&counters->fds[i]);
}
