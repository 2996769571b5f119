/* Adreno under Qualcomm's driver, as on Android. */
#include <stdlib.h>

#include "sensors/gpu/vendor.h"

enum { BUSY, CLOCK, TEMPERATURE, THERMAL_LEVEL, MAPPED };

static bool open_kgsl(struct gpu_device *device)
{
    sensor_value(device->sysfs, "class/kgsl/kgsl-3d0/gpu_model", "", device->name,
                 sizeof device->name);
    /* By whole paths: Android lets a shell read some of these files, but not their folder. */
    static const char *const names[] = { "gpubusy", "gpuclk", "temp", "thermal_pwrlevel" };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        device->files[i] = sensor_open(device->sysfs, "class/kgsl/kgsl-3d0/%s", names[i]);
    device->files[MAPPED] =
        sensor_open(device->sysfs, "class/kgsl/kgsl/proc/%d/gpumem_mapped", device->pid);
    return true;
}

/* gpubusy has the busy and the whole time of the driver's last window, both 0 while it sleeps. */
static void read_kgsl(const struct gpu_device *device, struct gpu_sample *sample)
{
    char text[64], *rest;
    if (sensor_text(device->files[BUSY], text, sizeof text)) {
        double busy = (double)strtoull(text, &rest, 10), whole = figure(sensor_parse_number(rest));
        if (busy <= whole)
            sample->busy = whole > 0 ? busy / whole : 0;
    }
    sample->hz = gpu_number(device, CLOCK);
    sample->celsius = gpu_number(device, TEMPERATURE) / 1e3;
    sample->own_bytes = gpu_number(device, MAPPED);
    double level = gpu_number(device, THERMAL_LEVEL); /* the fastest allowed, and 0 is the top */
    sample->throttle = level > 0 ? THROTTLE_THERMAL : gpu_whole(level);
}

static void add_readings(const struct gpu_sample *sample, struct snapshot *snapshot)
{
    sensor_add_level(snapshot, "kgsl busy", "percent", gpu_whole(100 * sample->busy));
    sensor_add_level(snapshot, "kgsl clock", "Hz", gpu_whole(sample->hz));
    sensor_add_level(snapshot, "kgsl mapped", "bytes", gpu_whole(sample->own_bytes));
}

const struct gpu_vendor kgsl_vendor = {
    .driver = "kgsl",
    .open = open_kgsl,
    .read = read_kgsl,
    .add_readings = add_readings,
};
