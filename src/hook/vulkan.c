/* ggml gets each Vulkan function from vkGetInstanceProcAddr. With GGML_VK_DEBUG_MARKERS it puts a
 * label round each op, for debuggers. We set that variable for a moment, take the labels in the
 * driver's place, and write a timestamp where an op ends. Making labels takes ggml time, so its
 * switch for them is on only while a graph is being timed. */
#include "hook/vulkan.h"

#include <stdlib.h>
#include <unistd.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "hook/labels.h"

#define MARKERS "GGML_VK_DEBUG_MARKERS"

enum { DEVICES = 16, FAMILIES = 32, MOST_VARIABLES = 2048, NO_STAMP = UINT16_MAX };
enum { MOST_FAILED_GRAPHS = 3 };

struct device {
    void *handle;
    const void *key; /* the first word of a handle is the same for all that belong to a device */
    double ns_per_tick;
    uint64_t valid_bits; /* a mask; 0 if it has no timestamps */
    VkQueryPool pool; /* null outside a timed graph, so that nothing of ours is left to destroy */
    uint32_t stamps;
};

/* The start of ggml's vk_instance. */
struct label_switch {
    void *instance;
    bool is_on;
    PFN_vkVoidFunction name_object;
};

/* How a span is timed. It runs from the end of the one before, unless it has a first stamp. */
struct stamped {
    uint64_t recorded_ns; /* no device can have begun it before */
    uint16_t first, last;
    uint8_t device;
    bool begins_split;
};

/* clang-format off */
#define VULKAN_CALLS(X)                                                                            \
    X(CreateDevice) X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceQueueFamilyProperties)       \
    X(CreateQueryPool) X(DestroyQueryPool) X(CmdResetQueryPool) X(CmdWriteTimestamp)               \
    X(GetQueryPoolResults)
/* clang-format on */
#define AS_MEMBER(name) PFN_vk##name name;

static struct {
    PFN_vkGetInstanceProcAddr find;
    VULKAN_CALLS(AS_MEMBER)
    const void *ggml; /* some of its code */
    void *instance;
    struct label_switch *labels; /* null if not found: then they are always on */
    char **their_variables;
    struct device devices[DEVICES];
    uint32_t device_count;
    bool has_failed, has_had_labels;
    uint32_t failed_graphs; /* in a row, whose labels were of no use */
} vulkan;

static struct {
    uintptr_t thread; /* 0: no graph is being timed */
    struct device_spans *spans;
    uint32_t pool_size;
    void *open_in;  /* the commands in which an op's label is open */
    uint32_t depth; /* of labels inside that one */
    void *ended_in; /* those in which the op before ended, while they go on */
    bool begins_split;
    struct stamped stamped[MOST_SPANS];
} graph;

static char markers[] = MARKERS "=1", *variables[MOST_VARIABLES + 2];

/* setenv is not safe beside other threads, and a copy of the list is. */
static bool set_markers(void)
{
    size_t count = 0;
    if (environ == variables)
        return true;
    for (; environ && environ[count]; count++) {
        if (count == MOST_VARIABLES)
            return false;
        variables[count] = environ[count];
    }
    variables[count] = markers;
    variables[count + 1] = NULL;
    vulkan.their_variables = environ;
    __atomic_store_n(&environ, variables, __ATOMIC_RELEASE);
    return true;
}

static void unset_markers(void)
{
    if (__atomic_compare_exchange_n(&environ, &(char **){ variables }, vulkan.their_variables,
                                    false, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        return;
    /* A variable has been set meanwhile, in a new list that has ours too. */
    bool is_past = false;
    for (char **at = environ; at && *at; at++)
        if ((is_past |= *at == markers))
            at[0] = at[1];
}

static VkResult ignore(void)
{
    return VK_SUCCESS;
}

static bool is_switch(const struct label_switch *at)
{
    return at->instance == vulkan.instance && at->name_object == (PFN_vkVoidFunction)ignore;
}

/* The library may have been unloaded since we found it. */
static void switch_labels(bool on)
{
    struct label_switch *labels = vulkan.labels;
    if (labels && host_can_read((uintptr_t)labels) &&
        host_can_read((uintptr_t)&labels->name_object) && is_switch(labels))
        __atomic_store_n(&labels->is_on, on, __ATOMIC_RELAXED);
}

static void find_switch(void)
{
    uintptr_t at, end;
    host_data_of(vulkan.ggml, &at, &end);
    for (at += -at % sizeof at; !vulkan.labels && at + sizeof *vulkan.labels <= end;
         at += sizeof at)
        if (is_switch((struct label_switch *)at) && *(uint8_t *)(at + sizeof at) == true)
            vulkan.labels = (struct label_switch *)at;
    switch_labels(false);
}

static VkResult create_instance(const void *info, const void *allocator, void **instance)
{
    unset_markers();
    __typeof__(create_instance) *real = (void *)vulkan.find(NULL, "vkCreateInstance");
    VkResult result = real(info, allocator, instance);
    if (result != VK_SUCCESS)
        return result;
    vulkan.instance = *instance;
    vulkan.labels = NULL;
    vulkan.device_count = 0;
#define LOOK_UP(name)                                                                              \
    vulkan.has_failed |= !(vulkan.name = (void *)vulkan.find(*instance, "vk" #name));
    VULKAN_CALLS(LOOK_UP)
    host_shared(false); /* so that a monitor can come before the first step */
    return result;
}

/* The fewest of any queue that ggml may compute on. */
static uint32_t timestamp_bits(void *physical, const VkDeviceCreateInfo *info)
{
    VkQueueFamilyProperties families[FAMILIES];
    uint32_t count = FAMILIES, bits = 64;
    vulkan.GetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    for (uint32_t i = 0; i < info->queueCreateInfoCount; i++) {
        uint32_t family = info->pQueueCreateInfos[i].queueFamilyIndex;
        if (family >= count)
            return 0;
        if (families[family].queueFlags & VK_QUEUE_COMPUTE_BIT &&
            families[family].timestampValidBits < bits)
            bits = families[family].timestampValidBits;
    }
    return bits;
}

/* The newest, since one that was destroyed may have had the same key. */
static struct device *device_of(const void *handle)
{
    for (uint32_t i = __atomic_load_n(&vulkan.device_count, __ATOMIC_ACQUIRE); i--;)
        if (vulkan.devices[i].key == *(const void *const *)handle)
            return &vulkan.devices[i];
    return NULL;
}

static VkResult create_device(void *physical, const VkDeviceCreateInfo *info, const void *allocator,
                              VkDevice *handle)
{
    VkResult result = vulkan.CreateDevice(physical, info, allocator, handle);
    if (!vulkan.labels)
        find_switch();
    vulkan.has_failed |= vulkan.device_count == DEVICES;
    if (result != VK_SUCCESS || vulkan.has_failed)
        return result;
    VkPhysicalDeviceProperties properties;
    vulkan.GetPhysicalDeviceProperties(physical, &properties);
    uint32_t bits = properties.limits.timestampPeriod > 0 ? timestamp_bits(physical, info) : 0;
    vulkan.devices[vulkan.device_count] = (struct device){
        .handle = *handle,
        .key = **(const void ***)handle,
        .ns_per_tick = properties.limits.timestampPeriod,
        .valid_bits = bits ? UINT64_MAX >> (64 - bits) : 0,
    };
    __atomic_add_fetch(&vulkan.device_count, 1, __ATOMIC_RELEASE);
    return result;
}

static bool is_timing(void)
{
    return __atomic_load_n(&graph.thread, __ATOMIC_RELAXED) == this_thread() &&
           !graph.spans->is_incomplete;
}

static uint16_t write_stamp(struct device *device, void *commands)
{
    const VkQueryPoolCreateInfo info = { .sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                         .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                         .queryCount = graph.pool_size };
    VkQueryPool pool;
    if (!device->pool && vulkan.CreateQueryPool(device->handle, &info, NULL, &pool) == VK_SUCCESS) {
        device->pool = pool;
        vulkan.CmdResetQueryPool(commands, pool, 0, graph.pool_size);
    }
    if (!device->pool || device->stamps == graph.pool_size) {
        graph.spans->is_incomplete = true;
        return NO_STAMP;
    }
    vulkan.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, device->pool,
                             device->stamps);
    return (uint16_t)device->stamps++;
}

/* The label is like "RMS_NORM+MUL norm-3". */
static void begin_op(void *commands, const char *label)
{
    struct device_spans *spans = graph.spans;
    struct device *device = device_of(commands);
    if (!device || !device->valid_bits || spans->count == MOST_SPANS) {
        spans->is_incomplete = true;
        return;
    }
    uint32_t ops_length = 0, first_length = 0, nodes = 1;
    for (; ops_length < LONGEST_LABEL && label[ops_length] > ' '; ops_length++) {
        nodes += label[ops_length] == '+';
        first_length += nodes == 1;
    }
    const char *name = label + ops_length + (label[ops_length] == ' ');
    uint32_t hash = hash_text(hash_text(0, label, first_length), name, LONGEST_LABEL);
    bool is_fresh = commands != graph.ended_in;
    spans->at[spans->count] = (struct device_span){
        .label = hash,
        .nodes = (uint16_t)nodes,
        .may_go_on = is_fresh && spans->count && spans->at[spans->count - 1].label == hash,
    };
    graph.stamped[spans->count++] = (struct stamped){
        .first = is_fresh ? write_stamp(device, commands) : NO_STAMP,
        .last = NO_STAMP,
        .device = (uint8_t)(device - vulkan.devices),
        .begins_split = graph.begins_split,
    };
    graph.begins_split = false;
    graph.open_in = commands;
    graph.depth = 0;
}

/* Ops are in capitals. Inside them are their shaders, and round them a label for each submission.
 */
static void begin_label(void *commands, const VkDebugUtilsLabelEXT *label)
{
    if (!is_timing())
        return;
    if (graph.open_in)
        graph.depth += commands == graph.open_in;
    else if (label->pLabelName[0] >= 'A' && label->pLabelName[0] <= 'Z')
        begin_op(commands, label->pLabelName);
    else if (commands == graph.ended_in)
        graph.ended_in = NULL;
}

static void end_label(void *commands)
{
    if (!is_timing() || commands != graph.open_in || graph.depth--)
        return;
    struct stamped *op = &graph.stamped[graph.spans->count - 1];
    op->last = write_stamp(&vulkan.devices[op->device], commands);
    op->recorded_ns = host_clock();
    graph.ended_in = commands;
    graph.open_in = NULL;
}

static void begin_split(void)
{
    if (!is_timing())
        return;
    graph.begins_split = true;
    graph.ended_in = NULL;
}

bool can_stamp(void)
{
    bool all_can =
        !vulkan.has_failed && vulkan.device_count && vulkan.failed_graphs < MOST_FAILED_GRAPHS;
    for (uint32_t i = 0; i < vulkan.device_count; i++)
        all_can &= vulkan.devices[i].valid_bits != 0;
    return all_can;
}

static void begin_graph(struct counting *counting)
{
    uint32_t nodes = counting->state->graph.head.node_count;
    graph.spans = counting->spans;
    graph.pool_size = 2 * (nodes < MOST_SPANS ? nodes + 1 : MOST_SPANS);
    graph.open_in = graph.ended_in = NULL;
    graph.begins_split = true;
    __atomic_store_n(&graph.thread, this_thread(), __ATOMIC_RELAXED);
    switch_labels(true);
}

/* Turns them into nanoseconds since the first, however often the counter has wrapped. */
static void unwrap(const struct device *device, uint64_t *stamps)
{
    uint64_t ticks = 0, before = stamps[0];
    for (uint32_t i = 0; i < device->stamps; i++) {
        uint64_t step = (stamps[i] - before) & device->valid_bits;
        /* Ops that run side by side may end out of order. */
        if (step <= device->valid_bits / 2) {
            ticks += step;
            before = stamps[i];
        }
        stamps[i] = (uint64_t)(int64_t)((double)(int64_t)ticks * device->ns_per_tick);
    }
}

/* The two clocks are not tied. The device's is put as early as the recording of its ops allows. */
static void time_spans(uint8_t device, const uint64_t *stamps)
{
    struct device_spans *spans = graph.spans;
    uint64_t end = 0, origin_ns = 0;
    for (uint32_t i = 0; i < spans->count; i++) {
        const struct stamped *op = &graph.stamped[i];
        struct device_span *span = &spans->at[i];
        spans->is_incomplete |= op->last == NO_STAMP;
        if (op->device != device || spans->is_incomplete)
            continue;
        span->start_ns = op->first == NO_STAMP ? end : stamps[op->first];
        span->idle_ns = op->begins_split ? 0 : span->start_ns - end;
        end = stamps[op->last];
        span->ns = end - span->start_ns;
        if (op->recorded_ns > origin_ns + span->start_ns)
            origin_ns = op->recorded_ns - span->start_ns;
    }
    for (uint32_t i = 0; i < spans->count; i++)
        spans->at[i].start_ns += graph.stamped[i].device == device ? origin_ns : 0;
}

static void end_graph(bool has_finished, bool is_owner_alive)
{
    (void)is_owner_alive;
    static uint64_t stamps[2 * MOST_SPANS];
    switch_labels(false);
    __atomic_store_n(&graph.thread, 0, __ATOMIC_RELAXED);
    for (uint32_t i = 0; i < vulkan.device_count; i++) {
        struct device *device = &vulkan.devices[i];
        if (!device->pool)
            continue;
        /* A pool that commands may still use must stay, and one such is enough. */
        if (has_finished &&
            vulkan.GetQueryPoolResults(device->handle, device->pool, 0, device->stamps,
                                       device->stamps * sizeof *stamps, stamps, sizeof *stamps,
                                       VK_QUERY_RESULT_64_BIT) == VK_SUCCESS) {
            vulkan.DestroyQueryPool(device->handle, device->pool, NULL);
            unwrap(device, stamps);
            time_spans((uint8_t)i, stamps);
        } else {
            vulkan.has_failed = graph.spans->is_incomplete = true;
        }
        device->pool = NULL;
        device->stamps = 0;
    }
}

static bool resolve_labels(struct counting *counting, bool are_plausible)
{
    bool has_ops = are_plausible && match_labels(counting);
    if (counting->spans->count || counting->state->graph.backends >> BACKEND_VULKAN & 1)
        vulkan.failed_graphs = has_ops ? 0 : vulkan.failed_graphs + 1;
    vulkan.has_had_labels |= counting->spans->count > 0;
    if (vulkan.failed_graphs && !vulkan.has_had_labels) /* the build has none */
        vulkan.failed_graphs = MOST_FAILED_GRAPHS;
    return has_ops;
}

const struct timing_method timestamp_method = { STAMPED_BACKENDS, 0, begin_graph, end_graph,
                                                resolve_labels };

static PFN_vkVoidFunction stand_in_for(const char *name)
{
    static const struct {
        const char *name;
        PFN_vkVoidFunction function;
    } ours[] = {
        { "vkCreateInstance", (PFN_vkVoidFunction)create_instance },
        { "vkCreateDevice", (PFN_vkVoidFunction)create_device },
        { "vkQueueBeginDebugUtilsLabelEXT", begin_split },
        { "vkCmdBeginDebugUtilsLabelEXT", (PFN_vkVoidFunction)begin_label },
        { "vkCmdEndDebugUtilsLabelEXT", (PFN_vkVoidFunction)end_label },
        { "vkQueueEndDebugUtilsLabelEXT", (PFN_vkVoidFunction)ignore },
        { "vkCmdInsertDebugUtilsLabelEXT", (PFN_vkVoidFunction)ignore },
        { "vkSetDebugUtilsObjectNameEXT", (PFN_vkVoidFunction)ignore },
    };
    for (size_t i = 0; i < sizeof ours / sizeof *ours; i++)
        if (same_text(name, ours[i].name))
            return ours[i].function;
    return NULL;
}

/* Only the first ggml in the process is taken on, and none whose user has asked for its labels. */
static bool takes_on(const void *caller, PFN_vkGetInstanceProcAddr real)
{
    uintptr_t from, to,
        found = (uintptr_t)host_real_function("ggml_backend_vk_reg", caller, &from, &to);
    if (found - from >= to - from || vulkan.ggml || getenv(MARKERS) || !set_markers())
        return false;
    vulkan.ggml = caller;
    vulkan.find = real;
    return true;
}

EXPORT(PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name))
{
    const void *caller = __builtin_return_address(0);
    uintptr_t from, to;
    PFN_vkGetInstanceProcAddr real =
        host_real_function("vkGetInstanceProcAddr", caller, &from, &to);
    PFN_vkVoidFunction theirs = real ? real(instance, name) : NULL;
    PFN_vkVoidFunction ours = name ? stand_in_for(name) : NULL;
    if (ours == (PFN_vkVoidFunction)create_instance)
        return theirs && !instance && takes_on(caller, real) ? ours : theirs;
    return ours && instance && instance == vulkan.instance &&
                   (uintptr_t)vulkan.ggml - from < to - from
               ? ours
               : theirs;
}
