/* The clock of the core that the busiest thread ran on. An idle core's would say nothing. */
#include "sensors/sensor.h"
#include "util/file.h"

struct clock {
    uint64_t core;
    int now, cap;
    uint64_t top_khz;
};

static void attach(void *state, const struct scene *scene)
{
    (void)scene;
    *(struct clock *)state = (struct clock){ UNKNOWN, -1, -1, UNKNOWN };
}

static void detach(void *state)
{
    struct clock *clock = state;
    file_close(&clock->now);
    file_close(&clock->cap);
}

static void move_to(struct clock *clock, const struct scene *scene)
{
    detach(clock);
    clock->core = scene->busiest_core;
    int policy =
        sensor_open(scene->sysfs, "devices/system/cpu/cpu%u/cpufreq/", (unsigned)clock->core);
    if (policy < 0)
        return;
    clock->now = sensor_open(policy, "scaling_cur_freq");
    clock->cap = sensor_open(policy, "scaling_max_freq");
    clock->top_khz = sensor_number_at(policy, "cpuinfo_max_freq");
    file_close(&policy);
}

static void read_clock(void *state, struct scene *scene, struct snapshot *snapshot)
{
    struct clock *clock = state;
    if (scene->busiest_core != UNKNOWN && scene->busiest_core != clock->core)
        move_to(clock, scene);
    uint64_t khz = sensor_number(clock->now);
    if (khz == UNKNOWN || !khz)
        return;
    snapshot->machine.clock_khz = khz;
    snapshot->machine.clock_cap_khz = sensor_number(clock->cap);
    snapshot->machine.clock_top_khz = clock->top_khz;
    sensor_add_level(snapshot, "CPU clock", "Hz", khz * 1000);
}

const struct sensor clock_sensor = { sizeof(struct clock), attach, NULL, read_clock, detach };
