/* Stands in front of the real Vulkan loader, under its name, and gives the device another clock.
 *
 * VULKAN_LOADER is the real one. VULKAN_BITS of a timestamp are valid, or none, and a tick takes
 * VULKAN_SLOWER times as long. The counter wraps in the middle of every graph. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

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
