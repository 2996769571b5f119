/* AMD's amdgpu, as the kernel's Documentation/gpu/amdgpu/thermal.rst has it. */
#include <string.h>
#include <unistd.h>

#include "sensors/gpu/vendor.h"

enum {
    BUSY,
    USED,
    TOTAL,
    GTT_USED,
    GTT_TOTAL,
    NORTHBRIDGE, /* only an APU has its voltage */
    CLOCK,
    TEMPERATURE,
    HOTSPOT_LIMIT,
    POWER,
    POWER_NOW,
    METRICS,
};

/* Of a card's gpu_metrics, whose format is 1. The hotspot's temperature is in whole degrees. */
enum { CARD_FORMAT = 1, HOTSPOT_OFFSET = 6, HOTSPOT_BIT = 36, HOTSPOT_MARGIN = 5 };

/* Where the versions of gpu_metrics that have an indep_throttle_status keep it. */
static const struct layout {
    uint8_t format, content;
    size_t offset;
} layouts[] = { { 1, 3, 112 }, { 2, 2, 120 }, { 2, 3, 120 }, { 2, 4, 120 } };

/* Its bits come in four groups of 16, in the order of enum throttle. */
static uint64_t read_throttle(const struct gpu_device *device)
{
    uint8_t metrics[128];
    ssize_t size = pread(device->files[METRICS], metrics, sizeof metrics, 0);
    uint64_t status = UNKNOWN, causes = 0;
    for (const struct layout *layout = layouts; layout < layouts + COUNT_OF(layouts); layout++)
        if (size >= (ssize_t)(layout->offset + sizeof status) && metrics[2] == layout->format &&
            metrics[3] == layout->content)
            memcpy(&status, metrics + layout->offset, sizeof status);
    if (status == UNKNOWN) /* the driver fills what it lacks with ones */
        return UNKNOWN;
    /* RDNA3's and RDNA4's firmware sets this bit at any temperature. */
    uint16_t hotspot;
    memcpy(&hotspot, metrics + HOTSPOT_OFFSET, sizeof hotspot);
    if (metrics[2] == CARD_FORMAT &&
        hotspot + HOTSPOT_MARGIN < gpu_number(device, HOTSPOT_LIMIT) / 1e3)
        status &= ~(UINT64_C(1) << HOTSPOT_BIT);
    for (unsigned group = 0; group < 4; group++)
        if (status >> 16 * group & 0xffff)
            causes |= 1U << group;
    return causes;
}

static void read_amdgpu(const struct gpu_device *device, struct gpu_sample *sample)
{
    sample->busy = gpu_number(device, BUSY) / 100;
    sample->used_bytes = gpu_number(device, USED);
    sample->total_bytes = gpu_number(device, TOTAL);
    /* An APU's VRAM and GTT are both the machine's memory. A card's GTT is across the bus. */
    if (device->files[NORTHBRIDGE] >= 0) {
        sample->used_bytes += gpu_number(device, GTT_USED);
        sample->total_bytes += gpu_number(device, GTT_TOTAL);
        sample->borrowable_bytes = gpu_number(device, GTT_TOTAL) - gpu_number(device, GTT_USED);
    }
    sample->hz = gpu_number(device, CLOCK);
    sample->celsius = gpu_number(device, TEMPERATURE) / 1e3;
    sample->watts = gpu_number(device, POWER) / 1e6;
    if (isnan(sample->watts))
        sample->watts = gpu_number(device, POWER_NOW) / 1e6;
    sample->throttle = read_throttle(device);
}

const struct gpu_vendor amdgpu_vendor = {
    .driver = "amdgpu",
    .read_wakes = true,
    .files = {
        [BUSY] = "gpu_busy_percent",
        [USED] = "mem_info_vram_used",
        [TOTAL] = "mem_info_vram_total",
        [GTT_USED] = "mem_info_gtt_used",
        [GTT_TOTAL] = "mem_info_gtt_total",
        [NORTHBRIDGE] = "hwmon/*/in1_input",
        [CLOCK] = "hwmon/*/freq1_input",
        [TEMPERATURE] = "hwmon/*/temp*_input",
        [HOTSPOT_LIMIT] = "hwmon/*/temp2_crit",
        [POWER] = "hwmon/*/power1_average",
        [POWER_NOW] = "hwmon/*/power1_input",
        [METRICS] = "gpu_metrics",
    },
    .read = read_amdgpu,
};
