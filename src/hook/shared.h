/* The memory that the hook shares with its monitors. The hook makes it, unless the monitor that
 * launched the engine has, and keeps a descriptor open so that others find it in /proc/PID/fd. */
#pragma once

#include "bpf/tally.h"
#include "hook/record_ring.h"
#include "hook_release.h"
#include "model/slice.h"

/* The path of a launching monitor's memory. */
#define SHARED_VARIABLE "GGMLTOP_TALLY"
#define SHARED_NAME "ggmltop-tally"
#define SHARED_MAGIC UINT64_C(0x32706f746c6d6767)

enum { RING_SLICES = 32768, MONITOR_SLOTS = 16, WHOLE_BUDGET = 1000000 };

/* The same in every release. */
struct shared_header {
    uint64_t magic;
    uint64_t layout; /* a checksum of the sources that say what the rest means */
    char release[16];
};

#define THIS_HEADER ((struct shared_header){ SHARED_MAGIC, HOOK_LAYOUT, HOOK_RELEASE })

/* What the hook did not recognise. It then disables itself for good. */
enum layout_error { LAYOUT_OK, BAD_GRAPH, BAD_TENSOR, BAD_BACKEND, BAD_OP, LAYOUT_ERRORS };

/* What one monitor asks for. */
struct monitor_slot {
    uint32_t budget; /* in millionths of the engine's time in steps */
    uint32_t timeline;
    uint32_t gpu_ops; /* a device that gives no timestamps is to wait after each op */
    uint64_t slices_read;
};

struct ring_entry {
    uint64_t ready; /* its number in the series, from 1, once it is written */
    struct slice slice;
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the header has to come first */
struct shared {
    struct shared_header header;
    uint32_t layout_error;
    uint32_t trusts_tsc; /* the kernel keeps time by it, so it is steady and alike on all cores */
    uint32_t times_ops;  /* the engine has all that this needs */
    uint32_t hit_ns;     /* the monitor's price of timing one op */
    /* Robust futexes: each has a monitor's thread id, which the kernel takes out when it dies. */
    _Alignas(64) uint32_t holders[MONITOR_SLOTS];
    struct monitor_slot monitor_slots[MONITOR_SLOTS];
    struct tally tally; /* of the process whose pid is in its settings */
    struct record_ring records;
    uint64_t slices_claimed;
    struct ring_entry ring[RING_SLICES];
};

static inline bool monitor_slot_is_taken(const struct shared *shared, int monitor_slot)
{
    const uint32_t futex_tid_mask = 0x3fffffff;
    return __atomic_load_n(&shared->holders[monitor_slot], __ATOMIC_ACQUIRE) & futex_tid_mask;
}

static inline bool shared_has_monitor(const struct shared *shared)
{
    for (int monitor_slot = 0; monitor_slot < MONITOR_SLOTS; monitor_slot++)
        if (monitor_slot_is_taken(shared, monitor_slot))
            return true;
    return false;
}
