#include "sensors/topology.h"

#include <string.h>

#include "sensors/sensor.h"
#include "util/file.h"
#include "util/text.h"

#define CPU_FOLDER "devices/system/cpu/cpu%u/"

enum { MOST_CACHES = 8 };

/* Closes `list`, which names the CPUs that share something with `cpu`. */
static bool is_first_to_share(int list, unsigned cpu, const cpu_set_t *cpus)
{
    char text[256];
    cpu_set_t sharers;
    sensor_text(list, text, sizeof text);
    file_close(&list);
    sensor_parse_cpus(text, &sharers);
    for (unsigned other = 0; other < cpu; other++)
        if (CPU_ISSET(other, &sharers) && CPU_ISSET(other, cpus))
            return false;
    return true;
}

/* Of the last level, unless an earlier CPU has it too. */
static uint64_t own_cache_bytes(int sysfs, unsigned cpu, const cpu_set_t *cpus)
{
    for (int index = MOST_CACHES; index--;) {
        uint64_t kib = sensor_number_at(sysfs, CPU_FOLDER "cache/index%d/size", cpu, index);
        if (kib == UNKNOWN)
            continue;
        int list = sensor_open(sysfs, CPU_FOLDER "cache/index%d/shared_cpu_list", cpu, index);
        return is_first_to_share(list, cpu, cpus) ? kib << 10 : 0;
    }
    return 0;
}

/* An arm64 CPU tells no name, and so goes by its board's. */
static void read_name(struct topology *topology, int sysfs, int procfs)
{
    char text[1024];
    const char *name =
        file_read(procfs, "cpuinfo", text, sizeof text) > 0 ? strstr(text, "model name") : NULL;
    if (name)
        name += strspn(name + strlen("model name"), " \t:") + strlen("model name");
    else
        name =
            file_read(sysfs, "firmware/devicetree/base/model", text, sizeof text) > 0 ? text : "";
    text_clean(topology->name, sizeof topology->name, name, strcspn(name, "\n"));
}

void topology_read(struct topology *topology, int sysfs, int procfs, const cpu_set_t *cpus)
{
    char text[256];
    *topology = (struct topology){ .cpus = *cpus };
    read_name(topology, sysfs, procfs);
    uint64_t kib = file_read(procfs, "meminfo", text, sizeof text) > 0
                       ? proc_labelled(text, "MemTotal:")
                       : UNKNOWN;
    topology->memory_bytes = kib == UNKNOWN ? UNKNOWN : kib << 10;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, cpus))
            continue;
        topology->cache_bytes += own_cache_bytes(sysfs, cpu, cpus);
        if (is_first_to_share(sensor_open(sysfs, CPU_FOLDER "topology/thread_siblings_list", cpu),
                              cpu, cpus))
            CPU_SET(cpu, &topology->cores);
    }
    if (!topology->cache_bytes)
        topology->cache_bytes = UNKNOWN;
}
