/* AMD's amdgpu, as the kernel's Documentation/gpu/amdgpu/thermal.rst has it. */
#include <string.h>
#include <unistd.h>

#include "sensors/gpu/vendor.h"

enum { BUSY, USED, TOTAL, CLOCK, TEMPERATURE, POWER, POWER_NOW, METRICS };

/* Where the versions of gpu_metrics that have an indep_throttle_status keep it. */
static const struct layout {
    uint8_t format, content;
    size_t offset;
} layouts[] = { { 1, 3, 112 }, { 2, 2, 120 }, { 2, 3, 120 }, { 2, 4, 120 } };

/* Its bits come in four groups of 16, in the order of enum throttle. */
static uint64_t read_throttle(int fd)
{
    uint8_t metrics[128];
    ssize_t size = pread(fd, metrics, sizeof metrics, 0);
    uint64_t status = UNKNOWN, causes = 0;
    for (const struct layout *layout = layouts; layout < layouts + COUNT_OF(layouts); layout++)
        if (size >= (ssize_t)(layout->offset + sizeof status) && metrics[2] == layout->format &&
            metrics[3] == layout->content)
            memcpy(&status, metrics + layout->offset, sizeof status);
    for (unsigned group = 0; group < 4; group++)
        if (status >> 16 * group & 0xffff)
            causes |= 1U << group;
    return status == UNKNOWN ? UNKNOWN : causes; /* the driver fills what it lacks with ones */
}

static void read_amdgpu(const struct gpu_device *device, struct gpu_sample *sample)
{
    sample->busy = gpu_number(device, BUSY) / 100;
    sample->used_bytes = gpu_number(device, USED);
    sample->total_bytes = gpu_number(device, TOTAL);
    sample->hz = gpu_number(device, CLOCK);
    sample->celsius = gpu_number(device, TEMPERATURE) / 1e3;
    sample->watts = gpu_number(device, POWER) / 1e6;
    if (isnan(sample->watts))
        sample->watts = gpu_number(device, POWER_NOW) / 1e6;
    sample->throttle = read_throttle(device->files[METRICS]);
}

const struct gpu_vendor amdgpu_vendor = {
    .driver = "amdgpu",
    .read_wakes = true,
    .files = {
        [BUSY] = "gpu_busy_percent",
        [USED] = "mem_info_vram_used",
        [TOTAL] = "mem_info_vram_total",
        [CLOCK] = "hwmon/*/freq1_input",
        [TEMPERATURE] = "hwmon/*/temp*_input",
        [POWER] = "hwmon/*/power1_average",
        [POWER_NOW] = "hwmon/*/power1_input",
        [METRICS] = "gpu_metrics",
    },
    .read = read_amdgpu,
};
