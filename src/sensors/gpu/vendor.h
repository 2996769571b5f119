/* What each kind of GPU offers. `open`, `read` and `close` run on the reader's thread. */
#pragma once

#include "sensors/sensor.h"

enum { GPU_FILES = 12 };

enum throttle {
    THROTTLE_POWER = 1,
    THROTTLE_CURRENT = 2,
    THROTTLE_THERMAL = 4,
    THROTTLE_OTHER = 8,
};

/* One look at a device. NAN is what it does not tell. */
struct gpu_sample {
    double busy; /* from 0 to 1 */
    double used_bytes, total_bytes, own_bytes, borrowable_bytes;
    double hz, celsius;
    double bandwidth;     /* in bytes a second */
    double watts, joules; /* a running total of joules is the better of the two */
    uint64_t throttle;    /* a set of enum throttle, or UNKNOWN */
    char name[96], why[MESSAGE_SIZE];
};

struct gpu_device {
    const struct gpu_vendor *vendor;
    int sysfs, procfs;
    int folder; /* in sysfs, or -1 while it is not known */
    int pid;    /* the engine's */
    unsigned minor;
    char name[96];
    char why[MESSAGE_SIZE]; /* it cannot be read, or empty */
    int files[GPU_FILES];
    void *state;
};

struct gpu_vendor {
    const char *driver;
    bool read_wakes, fdinfo_wakes; /* the device, or at least put off its sleep */
    const char *folder;            /* a pattern under sysfs, if its node does not lead to it */
    const char *files[GPU_FILES];  /* patterns under the device's folder */

    /* Any may be null. `open` is tried until it succeeds, and says in the device what is wrong. */
    bool (*open)(struct gpu_device *device);
    void (*read)(const struct gpu_device *device, struct gpu_sample *sample);
    void (*close)(struct gpu_device *device);
    void (*add_readings)(const struct gpu_sample *sample, struct snapshot *snapshot);
};

extern const struct gpu_vendor amdgpu_vendor, i915_vendor, xe_vendor, panthor_vendor,
    panfrost_vendor, msm_vendor, kgsl_vendor, nvidia_vendor, nvgpu_vendor, other_vendor;

/* Never null. */
const struct gpu_vendor *gpu_vendor_of(const char *driver);

struct gpu_sample gpu_blank_sample(void);

/* Opens the first path that fits a shell pattern, or returns -1. */
int gpu_find(int dir, const char *pattern);

/* The number in one of the device's files. */
double gpu_number(const struct gpu_device *device, size_t file);

/* For a GPU with no memory of its own: gives the sample the machine's. */
void gpu_read_shared_memory(const struct gpu_device *device, struct gpu_sample *sample);

/* These take a device's folder, and do not wake it. */
bool gpu_is_suspended(int folder);
bool gpu_may_suspend(int folder);

/* Rounds a figure for a snapshot. */
uint64_t gpu_whole(double value);
