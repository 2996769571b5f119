/* Mali and Adreno under the kernel's own drivers, and Jetson under NVIDIA's nvgpu, all of which
 * leave clock and heat to devfreq. */
#include <fnmatch.h>

#include "sensors/gpu/vendor.h"
#include "util/text.h"

enum { CLOCK, PROFILING, TEMPERATURE, COOLING, LOAD };

static bool open_soc(struct gpu_device *device)
{
    int *files = device->files;
    for (struct entry entry = sensor_entries(device->sysfs, "class/thermal", "*");
         sensor_next(&entry);) {
        char type[64];
        sensor_value(entry.fd, "type", "", type, sizeof type);
        if (files[TEMPERATURE] < 0 && fnmatch("gpu*", type, FNM_CASEFOLD) == 0)
            files[TEMPERATURE] = sensor_open(entry.fd, "temp");
        if (files[COOLING] < 0 && fnmatch("devfreq-*gpu", type, FNM_CASEFOLD) == 0)
            files[COOLING] = sensor_open(entry.fd, "cur_state");
    }
    return true;
}

static void read_soc(const struct gpu_device *device, struct gpu_sample *sample)
{
    sample->hz = gpu_number(device, CLOCK);
    sample->celsius = gpu_number(device, TEMPERATURE) / 1e3;
    double cooling = gpu_number(device, COOLING);
    sample->throttle = cooling > 0 ? THROTTLE_THERMAL : gpu_whole(cooling);
    if (gpu_number(device, PROFILING) == 0)
        TEXT_FORMAT(sample->why,
                    "for its busy share, write %s to /sys/bus/platform/drivers/%s/*/profiling",
                    device->vendor == &panthor_vendor ? "3" : "1", device->vendor->driver);
}

static void read_nvgpu(const struct gpu_device *device, struct gpu_sample *sample)
{
    read_soc(device, sample);
    sample->busy = gpu_number(device, LOAD) / 1000;
    gpu_read_shared_memory(device, sample);
}

const struct gpu_vendor nvgpu_vendor = {
    .driver = "nvgpu",
    .read_wakes = true,
    /* The device is named for its address and, in older releases, its chip: "17000000.ga10b". */
    .folder = "bus/platform/drivers/gk20a/*.g*",
    .files = { [CLOCK] = "devfreq/*/cur_freq", [LOAD] = "load" },
    .open = open_soc,
    .read = read_nvgpu,
};

const struct gpu_vendor panthor_vendor = {
    .driver = "panthor",
    .files = { [CLOCK] = "devfreq/*/cur_freq", [PROFILING] = "profiling" },
    .open = open_soc,
    .read = read_soc,
};

const struct gpu_vendor panfrost_vendor = {
    .driver = "panfrost",
    .files = { [CLOCK] = "devfreq/*/cur_freq", [PROFILING] = "profiling" },
    .open = open_soc,
    .read = read_soc,
};

const struct gpu_vendor msm_vendor = {
    .driver = "msm",
    /* Its DRM device is as a rule the display controller. */
    .folder = "bus/platform/drivers/adreno/*.gpu",
    .files = { [CLOCK] = "devfreq/*/cur_freq" },
    .open = open_soc,
    .read = read_soc,
};
