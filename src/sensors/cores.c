/* The cores that the engine may use, their kinds, and their vector instructions. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "sensors/sensor.h"
#include "util/file.h"
#include "util/text.h"

enum {
    MASK_CORES = 64,
    LITTLE_PCT = 65, /* middle cores of phones have 80% or so, and are worth using */
    IDLE_PCT = 2,
    STARVED_PCT = 10,
    ATOM_PCT = 60, /* an Intel E-core's vector units are half as wide as a P-core's */
};

struct demand {
    uint64_t tid;
    uint64_t total_ns, recent_ns; /* running or waiting to */
    uint64_t wait_ns;
};

struct cores {
    LIST_OF(struct demand) demands; /* by tid */
    uint64_t capacity[MASK_CORES];
    char simd[96];
    uint64_t read_ns;
};

static void name_simd(char *names, size_t size)
{
    const struct {
        const char *name;
        bool present;
    } features[] = {
#ifdef __x86_64__
        { "avx", __builtin_cpu_supports("avx") },
        { "avx2", __builtin_cpu_supports("avx2") },
        { "fma", __builtin_cpu_supports("fma") },
        { "avx512", __builtin_cpu_supports("avx512f") },
#else
        { "neon", getauxval(AT_HWCAP) & HWCAP_ASIMD },
        { "fp16_va", getauxval(AT_HWCAP) & HWCAP_ASIMDHP },
        { "dotprod", getauxval(AT_HWCAP) & HWCAP_ASIMDDP },
        { "matmul_int8", getauxval(AT_HWCAP2) & HWCAP2_I8MM },
        { "sve", getauxval(AT_HWCAP) & HWCAP_SVE },
#endif
    };
    size_t used = 0;
    snprintf(names, size, "none");
    for (size_t i = 0; i < COUNT_OF(features); i++)
        if (features[i].present)
            used += snprintf(names + used, size - used, "%s%s", used ? " " : "", features[i].name);
}

static void attach(void *state, const struct scene *scene)
{
    struct cores *cores = state;
    name_simd(cores->simd, sizeof cores->simd);
    /* Intel's hybrid CPUs list their E-cores, and often give every core the same capacity. */
    char text[256];
    cpu_set_t atoms;
    file_read(scene->sysfs, "devices/cpu_atom/cpus", text, sizeof text);
    sensor_parse_cpus(text, &atoms);
    for (unsigned cpu = 0; cpu < MASK_CORES; cpu++)
        cores->capacity[cpu] =
            CPU_COUNT(&atoms)
                ? (CPU_ISSET(cpu, &atoms) ? ATOM_PCT : 100)
                : sensor_number_at(scene->sysfs, "devices/system/cpu/cpu%u/cpu_capacity", cpu);
}

static int by_tid(const void *left, const void *right)
{
    const struct demand *a = left, *b = right;
    return (a->tid > b->tid) - (a->tid < b->tid);
}

/* Returns what the busiest thread wanted since the last read. */
static uint64_t measure_demands(struct cores *cores, struct scene *scene,
                                const struct snapshot *snapshot)
{
    __typeof__(cores->demands) earlier = cores->demands;
    cores->demands.any = (struct list){ 0 };
    uint64_t most = 0, longest_wait = 0, span_ns = scene->now_ns - cores->read_ns;
    FOR_EACH (thread, snapshot->threads) {
        if (thread->run_ns == UNKNOWN)
            continue;
        struct demand *demand = LIST_ADD(cores->demands);
        demand->tid = thread->tid;
        demand->wait_ns = thread->wait_ns == UNKNOWN ? 0 : thread->wait_ns;
        demand->total_ns = thread->run_ns + demand->wait_ns;
        const struct demand *before =
            earlier.count ? bsearch(demand, earlier.at, earlier.count, sizeof *demand, by_tid)
                          : NULL;
        demand->recent_ns = demand->total_ns - MIN(demand->total_ns, before ? before->total_ns : 0);
        if (before && demand->wait_ns > before->wait_ns + longest_wait)
            longest_wait = demand->wait_ns - before->wait_ns;
        if (demand->recent_ns > most || scene->busiest_core == UNKNOWN) {
            most = MAX(most, demand->recent_ns);
            scene->busiest_core = thread->core;
        }
    }
    LIST_FREE(earlier);
    if (cores->demands.count)
        qsort(cores->demands.at, cores->demands.count, sizeof *cores->demands.at, by_tid);
    scene->is_idle = cores->read_ns && most < span_ns / 100 * IDLE_PCT;
    scene->is_starved = longest_wait > span_ns / 100 * STARVED_PCT;
    cores->read_ns = scene->now_ns;
    return most;
}

/* An engine may pin each of its threads to one core, so no single thread's mask will do. */
static void find_usable(const struct cores *cores, pid_t pid, uint64_t most, cpu_set_t *usable)
{
    CPU_ZERO(usable);
    FOR_EACH (demand, cores->demands) {
        cpu_set_t own;
        if (demand->recent_ns > most / 8 &&
            sched_getaffinity((pid_t)demand->tid, sizeof own, &own) == 0)
            CPU_OR(usable, usable, &own);
    }
    if (!CPU_COUNT(usable) && sched_getaffinity(pid, sizeof *usable, usable) != 0)
        CPU_ZERO(usable);
}

static void sort_cores(const struct cores *cores, const cpu_set_t *usable, struct machine *machine)
{
    uint64_t top = 0, best_little = 0;
    for (unsigned cpu = 0; cpu < MASK_CORES; cpu++)
        if (CPU_ISSET(cpu, usable) && cores->capacity[cpu] != UNKNOWN)
            top = MAX(top, cores->capacity[cpu]);
    if (!top)
        return;
    uint64_t big = 0, little = 0;
    for (unsigned cpu = 0; cpu < MASK_CORES; cpu++) {
        if (!CPU_ISSET(cpu, usable) || cores->capacity[cpu] == UNKNOWN)
            continue;
        uint64_t pct = cores->capacity[cpu] * 100 / top;
        *(pct < LITTLE_PCT ? &little : &big) |= UINT64_C(1) << cpu;
        if (pct < LITTLE_PCT)
            best_little = MAX(best_little, pct);
    }
    machine->big_cores = big;
    machine->little_cores = little;
    machine->little_capacity_pct = little ? best_little : UNKNOWN;
}

static void describe(const struct topology *topology, struct machine *machine)
{
    if (!CPU_COUNT(&topology->cpus))
        return;
    TEXT_SET(machine->cpu, topology->name);
    machine->memory_bytes = topology->memory_bytes;
    machine->cache_bytes = topology->cache_bytes;
    machine->usable_cpus = (uint64_t)CPU_COUNT(&topology->cpus);
    machine->usable_cores = (uint64_t)CPU_COUNT(&topology->cores);
    for (unsigned cpu = 0; cpu < MASK_CORES && machine->little_cores != UNKNOWN; cpu++)
        machine->usable_cores -= machine->little_cores >> cpu & CPU_ISSET(cpu, &topology->cores);
}

static void read_cores(void *state, struct scene *scene, struct snapshot *snapshot)
{
    struct cores *cores = state;
    cpu_set_t usable = scene->topology.cpus;
    TEXT_SET(snapshot->machine.simd, cores->simd);
    scene->busiest_core = UNKNOWN;
    scene->is_idle = false;
    /* Once it has exited, its ids may be another's. */
    if (snapshot->run.state != RUN_EXITED)
        find_usable(cores, scene->process->pid, measure_demands(cores, scene, snapshot), &usable);
    if (CPU_COUNT(&usable) && !CPU_EQUAL(&usable, &scene->topology.cpus))
        topology_read(&scene->topology, scene->sysfs, scene->procfs, &usable);
    sort_cores(cores, &usable, &snapshot->machine);
    describe(&scene->topology, &snapshot->machine);
}

static void detach(void *state)
{
    LIST_FREE(((struct cores *)state)->demands);
}

const struct sensor cores_sensor = { sizeof(struct cores), attach, NULL, read_cores, detach };
