/* Reads GPUs on a thread of its own, because a driver may take long to answer, or never do so. */
#pragma once

#include "sensors/gpu/vendor.h"

enum { MAX_GPUS = 16 };

enum gpu_demand {
    GPU_CLOSED, /* by the engine */
    GPU_IDLE,   /* the engine is, so the GPU must be free to fall asleep */
    GPU_AT_WORK,
};

struct gpu_reader;

struct gpu_reader *gpu_reader_start(const struct scene *scene);

/* Takes the folder over. Returns the GPU's index. There is room for MAX_GPUS. */
size_t gpu_reader_add(struct gpu_reader *reader, const struct gpu_vendor *vendor, int folder,
                      unsigned minor);

/* The latest sample, but with `busy` and `watts` averaged since the last call. Never waits. */
struct gpu_sample gpu_reader_take(struct gpu_reader *reader, size_t index, enum gpu_demand demand,
                                  uint64_t interval_ns);

/* Takes null too. A thread that is stuck in a driver is left to clean up after itself. */
void gpu_reader_stop(struct gpu_reader *reader);
