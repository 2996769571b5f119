#include "sensors/sensors.h"

#include <fcntl.h>
#include <stdlib.h>

#include "sensors/sensor.h"
#include "util/file.h"

/* In the order of reading: several follow the cores, the events the GPU, and OOM the cgroup. */
static const struct sensor *const classes[] = {
    &cores_sensor,      &memory_sensor,    &cgroup_sensor, &clock_sensor,
    &thermal_sensor,    &gpu_sensor,       &events_sensor, &functions_sensor,
    &neighbours_sensor, &bandwidth_sensor, &cards_sensor,  &oom_sensor,
};

struct sensors {
    struct scene scene;
    void *states[COUNT_OF(classes)]; /* null while there is no process */
};

struct sensors *sensors_open(struct sensor_settings settings, struct error *error)
{
    const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC;
    struct sensors *sensors = xcalloc(1, sizeof *sensors);
    sensors->scene = (struct scene){
        .sysfs = open(settings.sysfs ? settings.sysfs : sensor_sysfs(), flags),
        .procfs = open(settings.procfs ? settings.procfs : "/proc", flags),
        .interval_ns = settings.interval_ns,
        .measures_bandwidth = settings.measures_bandwidth,
    };
    if (tracepoints_find(sensors->scene.sysfs, settings.events, &sensors->scene.events, error))
        return sensors;
    sensors_close(sensors);
    return NULL;
}

static void detach(struct sensors *sensors)
{
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (sensors->states[i] && classes[i]->detach)
            classes[i]->detach(sensors->states[i]);
        free(sensors->states[i]);
        sensors->states[i] = NULL;
    }
}

void sensors_attach(struct sensors *sensors, const struct process *process)
{
    detach(sensors);
    sensors->scene.process = process;
    sensors->scene.uses_gpu = false;
    sensors->scene.topology = (struct topology){ 0 };
    for (size_t i = 0; process && i < COUNT_OF(classes); i++) {
        sensors->states[i] = xcalloc(1, classes[i]->state_size);
        if (classes[i]->attach)
            classes[i]->attach(sensors->states[i], &sensors->scene);
    }
    sensors_sample_functions(sensors, sensors->scene.wants_functions);
}

void sensors_sample_functions(struct sensors *sensors, bool wanted)
{
    sensors->scene.wants_functions = wanted;
    for (size_t i = 0; i < COUNT_OF(classes); i++)
        if (sensors->states[i] && classes[i]->adjust)
            classes[i]->adjust(sensors->states[i], &sensors->scene);
}

void sensors_read(struct sensors *sensors, struct snapshot *snapshot)
{
    sensors->scene.now_ns = snapshot->run.elapsed_ns;
    for (size_t i = 0; i < COUNT_OF(classes); i++)
        if (sensors->states[i])
            classes[i]->read(sensors->states[i], &sensors->scene, snapshot);
}

void sensors_close(struct sensors *sensors)
{
    if (!sensors)
        return;
    detach(sensors);
    tracepoints_free(&sensors->scene.events);
    file_close(&sensors->scene.sysfs);
    file_close(&sensors->scene.procfs);
    free(sensors);
}
