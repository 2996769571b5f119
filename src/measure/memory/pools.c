#include "measure/memory/pools.h"

#include <string.h>

#include "measure/estimate/extrapolate.h"
#include "util/text.h"

struct allocation *allocation_add(struct snapshot *snapshot, const char *device,
                                  enum memory_part part)
{
    struct allocation added = {
        .part = part, .resident_bytes = UNKNOWN, .cells = UNKNOWN, .used_cells = UNKNOWN
    };
    TEXT_SET(added.device, device);
    FOR_EACH (row, snapshot->allocations)
        added.index += row->part == part && strcmp(row->device, device) == 0;
    struct allocation *row = LIST_ADD(snapshot->allocations);
    *row = added;
    return row;
}

static bool is_on_host(const struct allocation *row)
{
    return strcmp(row->device, CPU_DEVICE) == 0;
}

/* It is on another machine or, with -sm row, on several cards. */
static bool has_no_card(const char *device)
{
    return text_starts_with(device, "RPC") || text_ends_with(device, "_Split");
}

static double device_bytes(const struct snapshot *snapshot, const char *device)
{
    double bytes = 0;
    FOR_EACH (row, snapshot->allocations)
        if (row->part != MEMORY_OTHER && strcmp(row->device, device) == 0)
            bytes += figure(row->bytes);
    return bytes;
}

/* ggml's names do not tell which card a device is. The one that has most of the buffers is taken to
 * be the card on which the engine has most memory, and so on. */
static const struct gpu *card_of(const struct snapshot *snapshot, const struct pool *pool)
{
    size_t rank = 0;
    double bytes = device_bytes(snapshot, pool->device);
    FOR_EACH (other, snapshot->pools) {
        double others = device_bytes(snapshot, other->device);
        rank +=
            !has_no_card(other->device) && (others > bytes || (others == bytes && other < pool));
    }
    FOR_EACH (gpu, snapshot->gpus) {
        size_t before = 0;
        FOR_EACH (other, snapshot->gpus)
            before += figure(other->own_bytes) > figure(gpu->own_bytes) ||
                      (other->own_bytes == gpu->own_bytes && other < gpu);
        if (before == rank && (gpu->own_bytes != UNKNOWN || snapshot->gpus.count == 1))
            return gpu;
    }
    return NULL;
}

static bool shares_host(const struct snapshot *snapshot, const char *device, const struct gpu *card)
{
    if (card && card->total_bytes != UNKNOWN)
        return card->total_bytes == snapshot->machine.memory_bytes;
    /* Only these run in software or on a phone. A container may hide any other's card. */
    return !snapshot->machine.gpu_maker[0] &&
           (text_starts_with(device, "Vulkan") || text_starts_with(device, "OpenCL") ||
            text_starts_with(device, "HTP"));
}

static void describe_device(struct snapshot *snapshot, struct pool *pool)
{
    const struct gpu *card = card_of(snapshot, pool);
    if (shares_host(snapshot, pool->device, card)) {
        TEXT_SET(pool->limited_by, SHARED_POOL);
    } else if (card && card->total_bytes != UNKNOWN) {
        TEXT_SET(pool->limited_by, "card");
        pool->limit_bytes = card->total_bytes;
        double lacking = figure(card->borrowable_bytes) - figure(snapshot->machine.available_bytes);
        double left = figure(card->total_bytes) - figure(card->used_bytes) - fmax(lacking, 0);
        pool->free_bytes = isnan(left) ? UNKNOWN : estimate_round(fmax(left, 0));
    }
    double rest = card ? figure(card->own_bytes) - device_bytes(snapshot, pool->device) : NAN;
    FOR_EACH (split, snapshot->pools)
        rest = text_ends_with(split->device, "_Split") ? NAN : rest;
    if (!(rest > 0))
        return;
    struct allocation *other = allocation_add(snapshot, pool->device, MEMORY_OTHER);
    other->bytes = estimate_round(rest);
    other->estimated = snapshot->gpus.count > 1 ? ESTIMATED_BYTES : 0;
}

static void add_devices(struct snapshot *snapshot)
{
    FOR_EACH (row, snapshot->allocations) {
        if (is_on_host(row) || memory_pool(snapshot, row->device))
            continue;
        struct pool *pool = LIST_ADD(snapshot->pools);
        *pool = (struct pool){ .limit_bytes = UNKNOWN, .free_bytes = UNKNOWN };
        TEXT_SET(pool->device, row->device);
    }
    FOR_EACH (pool, snapshot->pools)
        if (!has_no_card(pool->device))
            describe_device(snapshot, pool);
}

static void add_other(struct snapshot *snapshot, const char *kind, double bytes, bool is_estimated)
{
    struct allocation *other = allocation_add(snapshot, CPU_DEVICE, MEMORY_OTHER);
    TEXT_SET(other->kind, kind);
    other->bytes = other->resident_bytes = estimate_round(fmax(bytes, 0));
    other->estimated = is_estimated ? ESTIMATED_BYTES | ESTIMATED_RESIDENT : 0;
}

/* With no GPU, a device is software, and has its buffers in the process. Which of their pages have
 * been used cannot be seen. */
static void add_rest_of_host(struct kernel_counts counts, struct snapshot *snapshot)
{
    double rest = (double)counts.resident_bytes, libraries = (double)counts.file_bytes;
    bool is_sampled = false, has_software = false;
    FOR_EACH (row, snapshot->allocations) {
        bool is_software = !is_on_host(row) && !snapshot->gpus.count &&
                           memory_counts_for(snapshot, row, CPU_DEVICE);
        rest -= is_software ? figure(row->bytes) : or_zero(row->resident_bytes);
        libraries -= allocation_is_mapped(row) ? figure(row->resident_bytes) : 0;
        is_sampled |= row->estimated & ESTIMATED_RESIDENT;
        has_software |= is_software;
    }
    /* Until the weights are told apart, they may be among the files. */
    libraries = memory_bytes(snapshot, CPU_DEVICE, MEMORY_WEIGHTS) > 0 || snapshot->pools.count
                    ? fmin(libraries, rest)
                    : 0;
    add_other(snapshot, "", rest - fmax(libraries, 0), is_sampled || has_software);
    if (libraries > 0)
        add_other(snapshot, LIBRARIES_KIND, libraries, is_sampled);
}

/* Mapped weights need room although the kernel could drop them, unless they are locked or in shared
 * memory, and so have it already. */
static void add_host(struct kernel_counts counts, struct snapshot *snapshot)
{
    const struct machine *machine = &snapshot->machine;
    double needed = 0, resident = 0;
    FOR_EACH (row, snapshot->allocations) {
        if (!allocation_is_mapped(row))
            continue;
        needed += figure(row->needed_bytes);
        resident += figure(row->resident_bytes);
    }
    double shared = (double)counts.shared_bytes, kept = shared + (double)counts.locked_bytes;
    double in_machine = figure(machine->available_bytes) + resident + shared - needed,
           in_cgroup = figure(machine->cgroup_free_bytes) - fmax(needed - kept, 0),
           left = fmin(in_machine, in_cgroup);
    struct pool *pool = LIST_ADD(snapshot->pools);
    TEXT_SET(pool->device, CPU_DEVICE);
    TEXT_SET(pool->limited_by, left == in_cgroup ? "cgroup" : "machine");
    pool->limit_bytes = left == in_cgroup ? machine->memory_limit_bytes : machine->memory_bytes;
    pool->free_bytes = isnan(left) ? UNKNOWN : estimate_round(fmax(left, 0));
}

void pools_report(struct kernel_counts counts, struct snapshot *snapshot)
{
    add_devices(snapshot);
    add_rest_of_host(counts, snapshot);
    add_host(counts, snapshot);
}
