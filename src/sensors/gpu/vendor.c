#include "sensors/gpu/vendor.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "util/file.h"
#include "util/text.h"

const struct gpu_vendor other_vendor = { .driver = "" };

const struct gpu_vendor *gpu_vendor_of(const char *driver)
{
    static const struct gpu_vendor *const vendors[] = {
        &amdgpu_vendor, &i915_vendor, &xe_vendor,     &panthor_vendor, &panfrost_vendor,
        &msm_vendor,    &kgsl_vendor, &nvidia_vendor, &nvgpu_vendor,
    };
    for (size_t i = 0; i < COUNT_OF(vendors); i++)
        if (strcmp(vendors[i]->driver, driver) == 0)
            return vendors[i];
    return &other_vendor;
}

struct gpu_sample gpu_blank_sample(void)
{
    return (struct gpu_sample){ NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, UNKNOWN, "", "" };
}

/* Of several that fit, the one whose number is lowest: a card's hwmon comes before its tiles'. */
int gpu_find(int dir, const char *pattern)
{
    if (!strchr(pattern, '*'))
        return sensor_open(dir, "%s", pattern);
    const char *rest = strchrnul(pattern, '/');
    char first[NAME_MAX], lowest[NAME_MAX + 1];
    int found = -1;
    text_clean(first, sizeof first, pattern, (size_t)(rest - pattern));
    for (struct entry entry = sensor_entries(dir, ".", first); sensor_next(&entry);) {
        if (found >= 0 && strverscmp(entry.name, lowest) > 0)
            continue;
        int fd = *rest ? gpu_find(entry.fd, rest + 1) : fcntl(entry.fd, F_DUPFD_CLOEXEC, 0);
        if (fd < 0)
            continue;
        file_close(&found);
        found = fd;
        TEXT_SET(lowest, entry.name);
    }
    return found;
}

double gpu_number(const struct gpu_device *device, size_t file)
{
    return figure(sensor_number(device->files[file]));
}

void gpu_read_shared_memory(const struct gpu_device *device, struct gpu_sample *sample)
{
    char text[512] = "";
    file_read(device->procfs, "meminfo", text, sizeof text);
    sample->total_bytes = 1024 * figure(proc_labelled(text, "MemTotal:"));
    sample->used_bytes = sample->total_bytes - 1024 * figure(proc_labelled(text, "MemAvailable:"));
}

bool gpu_is_suspended(int folder)
{
    char status[16];
    sensor_value(folder, "power/runtime_status", "", status, sizeof status);
    return text_starts_with(status, "suspend"); /* -ed or -ing */
}

bool gpu_may_suspend(int folder)
{
    char control[16];
    sensor_value(folder, "power/control", "", control, sizeof control);
    return strcmp(control, "on") != 0;
}

uint64_t gpu_whole(double value)
{
    return value >= 0 && value < 0x1p63 ? (uint64_t)round(value) : UNKNOWN;
}
