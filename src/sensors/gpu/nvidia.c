/* NVIDIA's own driver, through NVML. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "sensors/gpu/nvml.h"
#include "sensors/gpu/vendor.h"
#include "util/file.h"
#include "util/text.h"

#define LIBRARY "libnvidia-ml.so.1"

enum { MAX_PROCESSES = 128 };

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a new name */
#define MEMBER(name, ...) unsigned (*name)(__VA_ARGS__);
#define SYMBOL(name, ...) { #name, offsetof(struct nvidia, name) },

struct nvidia {
    NVML_CALLS(MEMBER, struct nvml_utilization *, struct nvml_memory *, struct nvml_process *)
    struct nvmlDevice_st *handle;
    bool is_started;
    double bandwidth;
};

static const struct {
    const char *name;
    size_t offset;
} symbols[] = { NVML_CALLS(SYMBOL, , , ) };

/* Reading `information` wakes a GPU, so one that sleeps is passed over. */
static bool locate(struct gpu_device *device, const struct entry *gpu)
{
    char minor[16] = "";
    int folder = sensor_open(device->sysfs, "bus/pci/devices/%s/", gpu->name);
    if (!gpu_is_suspended(folder))
        sensor_value(gpu->fd, "information", "Device Minor:", minor, sizeof minor);
    if (sensor_parse_number(minor) != device->minor) {
        file_close(&folder);
        return false;
    }
    device->folder = folder;
    sensor_value(gpu->fd, "information", "Model:", device->name, sizeof device->name);
    return true;
}

static void start(struct gpu_device *device, const char *address)
{
    struct nvidia *nvidia = device->state = xcalloc(1, sizeof *nvidia);
    TEXT_SET(device->why, "");
    /* A static build may not even name dlopen, and finds no symbol of that name. */
    void *(*load)(const char *, int);
    *(void **)&load = dlsym(RTLD_DEFAULT, "dlopen");
    void *library = load ? load(LIBRARY, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (!library) {
        TEXT_FORMAT(device->why, "cannot load NVIDIA's library: %s",
                    load ? dlerror() : "this ggmltop is a static build; use one built from source");
        return;
    }
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        void *symbol = dlsym(library, symbols[i].name);
        memcpy((char *)nvidia + symbols[i].offset, &symbol, sizeof symbol);
        if (!symbol) {
            TEXT_FORMAT(device->why, LIBRARY " has no %s: update the driver", symbols[i].name);
            return;
        }
    }
    unsigned failure = nvidia->nvmlInit_v2();
    nvidia->is_started = !failure;
    if (!failure)
        failure = nvidia->nvmlDeviceGetHandleByPciBusId_v2(address, &nvidia->handle);
    if (failure)
        TEXT_FORMAT(device->why, "NVML failed with error %u: see what nvidia-smi says", failure);
    /* NVML gives the clock so that each pin carries two bits a cycle, for GDDR and HBM alike. */
    unsigned mhz, bits;
    if (!failure &&
        nvidia->nvmlDeviceGetMaxClockInfo(nvidia->handle, NVML_MEMORY_CLOCK, &mhz) == NVML_OK &&
        nvidia->nvmlDeviceGetMemoryBusWidth(nvidia->handle, &bits) == NVML_OK)
        nvidia->bandwidth = 2 * (mhz * 1e6) * bits / 8;
}

static bool open_nvidia(struct gpu_device *device)
{
    TEXT_SET(device->why, "it is suspended, or /proc/driver/nvidia/gpus does not list it");
    for (struct entry gpu = sensor_entries(device->procfs, "driver/nvidia/gpus", "*");
         sensor_next(&gpu);)
        if (!device->state && locate(device, &gpu))
            start(device, gpu.name);
    return device->state;
}

static uint64_t causes_of(unsigned long long reasons)
{
    uint64_t causes = (reasons & NVML_SLOWED_BY_POWER ? THROTTLE_POWER : 0) |
                      (reasons & NVML_SLOWED_BY_HEAT ? THROTTLE_THERMAL : 0);
    return !causes && reasons & NVML_SLOWED_BY_HARDWARE ? THROTTLE_OTHER : causes;
}

/* NAN if the list lacks the engine, as it may when we are in a container. */
static double listed_bytes(const struct gpu_device *device,
                           unsigned (*list)(struct nvmlDevice_st *, unsigned *,
                                            struct nvml_process *))
{
    const struct nvidia *nvidia = device->state;
    /* With room to spare, since some drivers of the 535 series write larger entries. */
    struct nvml_process processes[2 * MAX_PROCESSES] = { 0 };
    unsigned count = MAX_PROCESSES;
    if (list(nvidia->handle, &count, processes) != NVML_OK)
        return NAN;
    for (unsigned i = 0; i < MIN(count, MAX_PROCESSES); i++)
        if (processes[i].pid == (unsigned)device->pid)
            return figure(processes[i].bytes);
    return NAN;
}

static void read_memory(const struct gpu_device *device, struct gpu_sample *sample)
{
    const struct nvidia *nvidia = device->state;
    struct nvml_memory memory = { .version = NVML_MEMORY_VERSION };
    unsigned failure = nvidia->nvmlDeviceGetMemoryInfo_v2(nvidia->handle, &memory);
    if (!failure) {
        sample->used_bytes = (double)memory.used;
        sample->total_bytes = (double)memory.total;
    } else if (failure == NVML_UNSUPPORTED) { /* nvml.h: a GPU that shares the machine's memory */
        gpu_read_shared_memory(device, sample);
    }
    sample->own_bytes = listed_bytes(device, nvidia->nvmlDeviceGetComputeRunningProcesses_v2);
    if (isnan(sample->own_bytes)) /* Vulkan */
        sample->own_bytes = listed_bytes(device, nvidia->nvmlDeviceGetGraphicsRunningProcesses_v2);
}

static void read_nvidia(const struct gpu_device *device, struct gpu_sample *sample)
{
    const struct nvidia *nvidia = device->state;
    struct nvmlDevice_st *gpu = nvidia->handle;
    struct nvml_utilization utilization;
    unsigned number;
    unsigned long long reasons;
    sample->bandwidth = nvidia->bandwidth > 0 ? nvidia->bandwidth : NAN;
    if (nvidia->nvmlDeviceGetUtilizationRates(gpu, &utilization) == NVML_OK)
        sample->busy = utilization.gpu / 100.0;
    read_memory(device, sample);
    if (nvidia->nvmlDeviceGetClockInfo(gpu, NVML_GRAPHICS_CLOCK, &number) == NVML_OK)
        sample->hz = number * 1e6;
    if (nvidia->nvmlDeviceGetTemperature(gpu, NVML_DIE_SENSOR, &number) == NVML_OK)
        sample->celsius = number;
    if (nvidia->nvmlDeviceGetPowerUsage(gpu, &number) == NVML_OK)
        sample->watts = number / 1e3;
    if (nvidia->nvmlDeviceGetCurrentClocksThrottleReasons(gpu, &reasons) == NVML_OK)
        sample->throttle = causes_of(reasons);
}

/* The library stays loaded, since it may have threads of its own. */
static void close_nvidia(struct gpu_device *device)
{
    struct nvidia *nvidia = device->state;
    if (nvidia && nvidia->is_started)
        nvidia->nvmlShutdown();
    free(nvidia);
}

const struct gpu_vendor nvidia_vendor = {
    .driver = "nvidia",
    .read_wakes = true,
    .open = open_nvidia,
    .read = read_nvidia,
    .close = close_nvidia,
};
