/* Stands between an engine and the functions that the BPF programs probe, and keeps the same tally.
 * It has no constructor, so a program without ggml runs none of it but dlclose. */
#include <time.h>

#include "bpf/account.h"
#include "preload/routes.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot have them */
#define EXPORT(declaration)                                                                        \
    __attribute__((visibility("default"))) declaration;                                            \
    declaration
/* NOLINTEND(bugprone-macro-parentheses) */

enum { LANES = 64 };

static struct shared *shared;
static uintptr_t lane_owners[LANES];
static struct lane lanes[LANES];

INLINE uint64_t host_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

INLINE void host_read(void *to, uint32_t size, uint64_t address)
{
    /* A member of a struct that is not there. */
    if (address < 4096)
        __builtin_memset(to, 0, size);
    else
        __builtin_memcpy(to, (const void *)address, size);
}

INLINE bool host_emit(struct lane *lane)
{
    uint64_t number = __atomic_load_n(&shared->claimed, __ATOMIC_RELAXED);
    do {
        if (number - __atomic_load_n(&shared->read, __ATOMIC_ACQUIRE) >= RING_SLICES)
            return false;
    } while (!__atomic_compare_exchange_n(&shared->claimed, &number, number + 1, true,
                                          __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    lane->slice.tid = lane->tid;
    lane->slice.cpu = UINT32_MAX;
    struct ring_entry *entry = &shared->ring[number % RING_SLICES];
    entry->slice = lane->slice;
    __atomic_store_n(&entry->ready, number + 1, __ATOMIC_RELEASE);
    return true;
}

INLINE void host_wake_monitor(void)
{
}

/* Thread-local storage would need the C library's help. The thread pointer does as a key. */
INLINE uintptr_t this_thread(void)
{
    uintptr_t pointer;
#ifdef __x86_64__
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
#else
    __asm__("mrs %0, tpidr_el0" : "=r"(pointer));
#endif
    return pointer;
}

INLINE struct lane *own_lane(void)
{
    uintptr_t thread = this_thread();
    for (int i = 0; i < LANES; i++)
        if (__atomic_load_n(&lane_owners[i], __ATOMIC_RELAXED) == thread)
            return &lanes[i];
    return NULL;
}

static struct lane *claim_lane(void)
{
    for (int i = 0; i < LANES; i++) {
        uintptr_t free = 0;
        if (__atomic_compare_exchange_n(&lane_owners[i], &free, this_thread(), false,
                                        __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
            return &lanes[i];
    }
    return NULL;
}

static void note(uint32_t site, const void *first, const void *second)
{
    struct shared *watched = host_shared();
    struct lane *lane = own_lane();
    if (watched && !lane && !(lane = claim_lane()))
        ADD(watched->tally.totals.lost, site == SITE_SCHED);
    if (!lane)
        return;
    if (watched) {
        shared = watched;
        bool was_sliced = lane->step.sliced && lane->step.owner != OWNER_NONE;
        watched->tally.totals.hits[site]++;
        account(&watched->tally, lane, site, (uintptr_t)first, (uintptr_t)second, host_now());
        if (lane->step.sliced && lane->step.owner != OWNER_NONE && !was_sliced)
            lane->tid = host_thread_id();
    } else {
        lane->step.owner = OWNER_NONE;
    }
    /* A lane is held only for a step, so threads may come and go. */
    if (lane->step.owner == OWNER_NONE)
        __atomic_store_n(&lane_owners[lane - lanes], 0, __ATOMIC_RELEASE);
}

INLINE void note_op(const int *params, const void *tensor, bool fused)
{
    struct lane *lane = params[0] == 0 ? own_lane() : NULL;
    if (!lane || !lane->step.traced)
        return;
    shared->tally.totals.hits[SITE_OP]++;
    shared->tally.totals.threads = (uint32_t)params[1];
    account_op(&shared->tally, lane, (uintptr_t)tensor, fused, host_now());
}

EXPORT(int dlclose(void *handle))
{
    FIND_REAL(dlclose);
    int status = real(handle);
    __atomic_add_fetch(&unloads, 1, __ATOMIC_RELEASE);
    return status;
}

EXPORT(bool ggml_cpu_extra_compute_forward(const int *params, void *tensor))
{
    FIND_REAL(ggml_cpu_extra_compute_forward);
    note_op(params, tensor, false);
    return real(params, tensor);
}

EXPORT(void ggml_compute_forward_rms_norm_mul_fused(const int *params, void *norm, void *product))
{
    FIND_REAL(ggml_compute_forward_rms_norm_mul_fused);
    note_op(params, norm, true);
    real(params, norm, product);
}

EXPORT(int ggml_graph_compute(void *graph, void *plan))
{
    FIND_REAL(ggml_graph_compute);
    note(SITE_GRAPH, graph, NULL);
    int status = real(graph, plan);
    note(SITE_GRAPH_END, NULL, NULL);
    return status;
}

EXPORT(int ggml_backend_graph_compute_async(void *backend, void *graph))
{
    FIND_REAL(ggml_backend_graph_compute_async);
    note(SITE_SPLIT, backend, graph);
    return real(backend, graph);
}

EXPORT(int ggml_backend_sched_graph_compute_async(void *scheduler, void *graph))
{
    FIND_REAL(ggml_backend_sched_graph_compute_async);
    note(SITE_SCHED, scheduler, graph);
    int status = real(scheduler, graph);
    note(SITE_SCHED_END, NULL, NULL);
    return status;
}

EXPORT(void ggml_backend_sched_synchronize(void *scheduler))
{
    FIND_REAL(ggml_backend_sched_synchronize);
    real(scheduler);
    note(SITE_SYNC_END, NULL, NULL);
}

/* struct llama_batch has seven words. Passing on more keeps the call whole if it ever grows, and
 * on arm64, where the caller makes the copy, a pointer does. */
#ifdef __x86_64__
typedef struct {
    uint64_t words[12];
} batch_argument;
#define BATCH_ADDRESS(batch) (&(batch))
#else
typedef void *batch_argument;
#define BATCH_ADDRESS(batch) (batch)
#endif

EXPORT(int llama_decode(void *context, batch_argument batch))
{
    FIND_REAL(llama_decode);
    note(SITE_DECODE, context, BATCH_ADDRESS(batch));
    int status = real(context, batch);
    note(SITE_STEP_END, NULL, NULL);
    return status;
}

EXPORT(int llama_process(void *context, int type, void *batch))
{
    FIND_REAL(llama_process);
    if (!real) /* a program that asks dlsym whether its libllama is new enough finds this one */
        return -1;
    note(SITE_PROCESS, context, NULL);
    int status = real(context, type, batch);
    note(SITE_STEP_END, NULL, NULL);
    return status;
}
