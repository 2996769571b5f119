/* Stands in front of the real Vulkan loader, under its name, and gives the device another clock.
 * It is built against Vulkan's own header, and holds the hook's idea of that to it.
 *
 * VULKAN_LOADER is the real one. VULKAN_BITS of a timestamp are valid, or none, and a tick takes
 * VULKAN_SLOWER times as long. The counter wraps in the middle of every graph. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

#include "hook/vulkan_abi.h"

#define SAME(ours, member, theirs, field)                                                          \
    _Static_assert(offsetof(struct ours, member) == offsetof(theirs, field), #field)

SAME(vulkan_label, text, VkDebugUtilsLabelEXT, pLabelName);
SAME(vulkan_queue_info, family, VkDeviceQueueCreateInfo, queueFamilyIndex);
SAME(vulkan_device_info, queue_count, VkDeviceCreateInfo, queueCreateInfoCount);
SAME(vulkan_device_info, queues, VkDeviceCreateInfo, pQueueCreateInfos);
SAME(vulkan_family, timestamp_bits, VkQueueFamilyProperties, timestampValidBits);
SAME(vulkan_properties, timestamp_period, VkPhysicalDeviceProperties, limits.timestampPeriod);
SAME(vulkan_pool_info, query_type, VkQueryPoolCreateInfo, queryType);
SAME(vulkan_pool_info, count, VkQueryPoolCreateInfo, queryCount);
_Static_assert(sizeof(struct vulkan_queue_info) == sizeof(VkDeviceQueueCreateInfo) &&
                   sizeof(struct vulkan_family) == sizeof(VkQueueFamilyProperties) &&
                   sizeof(struct vulkan_properties) == sizeof(VkPhysicalDeviceProperties) &&
                   sizeof(struct vulkan_pool_info) == sizeof(VkQueryPoolCreateInfo),
               "sizes");
_Static_assert((int)VULKAN_QUERY_POOL_INFO == VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO &&
                   (int)VULKAN_TIMESTAMP_QUERY == VK_QUERY_TYPE_TIMESTAMP &&
                   (int)VULKAN_COMPUTE_QUEUE == VK_QUEUE_COMPUTE_BIT &&
                   (int)VULKAN_AFTER_ALL_COMMANDS == VK_PIPELINE_STAGE_ALL_COMMANDS_BIT &&
                   (int)VULKAN_64_BIT_RESULTS == VK_QUERY_RESULT_64_BIT,
               "numbers");

static void *loader;

#define REAL(name) ((PFN_##name)dlsym(loader, #name))

static uint32_t setting(const char *name)
{
    const char *value = getenv(name);
    return value ? (uint32_t)strtoul(value, NULL, 10) : 1;
}

__attribute__((constructor)) static void load(void)
{
    loader = dlopen(getenv("VULKAN_LOADER"), RTLD_NOW | RTLD_GLOBAL);
}

static void properties(VkPhysicalDevice device, VkPhysicalDeviceProperties *found)
{
    REAL(vkGetPhysicalDeviceProperties)(device, found);
    found->limits.timestampPeriod *= (float)setting("VULKAN_SLOWER");
}

static void families(VkPhysicalDevice device, uint32_t *count, VkQueueFamilyProperties *found)
{
    REAL(vkGetPhysicalDeviceQueueFamilyProperties)(device, count, found);
    for (uint32_t i = 0; found && i < *count; i++)
        found[i].timestampValidBits = setting("VULKAN_BITS");
}

static VkResult results(VkDevice device, VkQueryPool pool, uint32_t first, uint32_t count,
                        size_t size, void *data, VkDeviceSize stride, VkQueryResultFlags flags)
{
    uint32_t bits = setting("VULKAN_BITS"), slower = setting("VULKAN_SLOWER");
    if (!bits || !slower)
        abort();
    VkResult result =
        REAL(vkGetQueryPoolResults)(device, pool, first, count, size, data, stride, flags);
    uint64_t *stamps = data, middle = stamps[count / 2] / slower;
    for (uint32_t i = 0; i < count; i++)
        stamps[i] = (stamps[i] / slower - middle) & (UINT64_MAX >> (64 - bits));
    return result;
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name)
{
    if (strcmp(name, "vkGetPhysicalDeviceProperties") == 0)
        return (PFN_vkVoidFunction)properties;
    if (strcmp(name, "vkGetPhysicalDeviceQueueFamilyProperties") == 0)
        return (PFN_vkVoidFunction)families;
    if (strcmp(name, "vkGetQueryPoolResults") == 0)
        return (PFN_vkVoidFunction)results;
    return REAL(vkGetInstanceProcAddr)(instance, name);
}
