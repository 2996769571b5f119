/* The little of Vulkan's binary interface that the hook uses, so that it builds without Vulkan's
 * headers. tests/standin/vulkan.c holds it to them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef void vulkan_function(void);
typedef vulkan_function *vulkan_finder(void *instance, const char *name);

enum {
    VULKAN_SUCCESS = 0,
    VULKAN_QUERY_POOL_INFO = 11,
    VULKAN_TIMESTAMP_QUERY = 2,
    VULKAN_COMPUTE_QUEUE = 2,
    VULKAN_AFTER_ALL_COMMANDS = 0x10000,
    VULKAN_64_BIT_RESULTS = 1,
};

struct vulkan_label {
    uint32_t type;
    const void *next;
    const char *text;
};

struct vulkan_queue_info {
    uint32_t type;
    const void *next;
    uint32_t flags, family, count;
    const float *priorities;
};

/* The start of it. */
struct vulkan_device_info {
    uint32_t type;
    const void *next;
    uint32_t flags, queue_count;
    const struct vulkan_queue_info *queues;
};

struct vulkan_family {
    uint32_t flags, count, timestamp_bits, granularity[3];
};

struct vulkan_properties {
    _Alignas(8) char before[720];
    float timestamp_period;
    char after[100];
};

struct vulkan_pool_info {
    uint32_t type;
    const void *next;
    uint32_t flags, query_type, count, statistics;
};

/* Each by its name after "vk". A pool is a 64-bit number, and all other handles are pointers. */
/* clang-format off */
#define VULKAN_CALLS(X)                                                                            \
    X(int32_t, CreateDevice, void *physical, const struct vulkan_device_info *info,                \
      const void *allocator, void **device)                                                        \
    X(void, GetPhysicalDeviceProperties, void *physical, struct vulkan_properties *properties)     \
    X(void, GetPhysicalDeviceQueueFamilyProperties, void *physical, uint32_t *count,               \
      struct vulkan_family *families)                                                              \
    X(int32_t, CreateQueryPool, void *device, const struct vulkan_pool_info *info,                 \
      const void *allocator, uint64_t *pool)                                                       \
    X(void, DestroyQueryPool, void *device, uint64_t pool, const void *allocator)                  \
    X(void, CmdResetQueryPool, void *commands, uint64_t pool, uint32_t first, uint32_t count)      \
    X(void, CmdWriteTimestamp, void *commands, uint32_t stage, uint64_t pool, uint32_t query)      \
    X(int32_t, GetQueryPoolResults, void *device, uint64_t pool, uint32_t first, uint32_t count,   \
      size_t size, void *results, uint64_t stride, uint32_t flags)
/* clang-format on */
