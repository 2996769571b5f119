/* Intel's i915 and xe. Only their discrete cards have a hwmon. */
#include "sensors/gpu/vendor.h"

enum { CLOCK, TEMPERATURE, ENERGY, THROTTLED, PL1, PL2, PL4, TDC, THERMAL, PROCHOT, RATL, VR_HOT };

static const enum throttle causes[GPU_FILES] = {
    [PL1] = THROTTLE_POWER,    [PL2] = THROTTLE_POWER,       [PL4] = THROTTLE_POWER,
    [TDC] = THROTTLE_CURRENT,  [THERMAL] = THROTTLE_THERMAL, [PROCHOT] = THROTTLE_THERMAL,
    [RATL] = THROTTLE_THERMAL, [VR_HOT] = THROTTLE_THERMAL,
};

static uint64_t read_throttle(const struct gpu_device *device)
{
    double status = gpu_number(device, THROTTLED);
    if (!(status > 0))
        return gpu_whole(status);
    uint64_t found = 0;
    for (size_t file = PL1; file < GPU_FILES; file++)
        if (gpu_number(device, file) > 0)
            found |= causes[file];
    return found ? found : THROTTLE_OTHER;
}

static void read_intel(const struct gpu_device *device, struct gpu_sample *sample)
{
    sample->hz = gpu_number(device, CLOCK) * 1e6;
    sample->celsius = gpu_number(device, TEMPERATURE) / 1e3;
    sample->joules = gpu_number(device, ENERGY) / 1e6;
    sample->throttle = read_throttle(device);
}

const struct gpu_vendor i915_vendor = {
    .driver = "i915",
    .read_wakes = true,
    .files = {
        [CLOCK] = "drm/card*/gt_act_freq_mhz",
        [TEMPERATURE] = "hwmon/*/temp*_input",
        [ENERGY] = "hwmon/*/energy*_input",
        [THROTTLED] = "drm/card*/gt/gt0/throttle_reason_status",
        [PL1] = "drm/card*/gt/gt0/throttle_reason_pl1",
        [PL2] = "drm/card*/gt/gt0/throttle_reason_pl2",
        [PL4] = "drm/card*/gt/gt0/throttle_reason_pl4",
        [TDC] = "drm/card*/gt/gt0/throttle_reason_vr_tdc",
        [THERMAL] = "drm/card*/gt/gt0/throttle_reason_thermal",
        [PROCHOT] = "drm/card*/gt/gt0/throttle_reason_prochot",
        [RATL] = "drm/card*/gt/gt0/throttle_reason_ratl",
        [VR_HOT] = "drm/card*/gt/gt0/throttle_reason_vr_thermalert",
    },
    .read = read_intel,
};

const struct gpu_vendor xe_vendor = {
    .driver = "xe",
    .read_wakes = true,
    .fdinfo_wakes = true,
    .files = {
        [CLOCK] = "tile0/gt0/freq0/act_freq",
        [TEMPERATURE] = "hwmon/*/temp*_input",
        [ENERGY] = "hwmon/*/energy*_input",
        [THROTTLED] = "tile0/gt0/freq0/throttle/status",
        [PL1] = "tile0/gt0/freq0/throttle/reason_pl1",
        [PL2] = "tile0/gt0/freq0/throttle/reason_pl2",
        [PL4] = "tile0/gt0/freq0/throttle/reason_pl4",
        [TDC] = "tile0/gt0/freq0/throttle/reason_vr_tdc",
        [THERMAL] = "tile0/gt0/freq0/throttle/reason_thermal",
        [PROCHOT] = "tile0/gt0/freq0/throttle/reason_prochot",
        [RATL] = "tile0/gt0/freq0/throttle/reason_ratl",
        [VR_HOT] = "tile0/gt0/freq0/throttle/reason_vr_thermalert",
    },
    .read = read_intel,
};
