/* Stands between an engine and the functions that the BPF programs probe, and keeps the same tally.
 * It has no constructor, so a program without ggml runs none of it but dlclose. */
#include <time.h>

#include "bpf/account.h"
#include "hook/op_log.h"
#include "hook/routes.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot have them */
#define EXPORT(declaration)                                                                        \
    __attribute__((visibility("default"))) declaration;                                            \
    declaration
/* NOLINTEND(bugprone-macro-parentheses) */

enum { LANES = 64, CACHE_LINE = 64 };

/* All that a jotted op touches. The thread's lane and its pad have the same index. */
struct seat {
    _Alignas(CACHE_LINE) uintptr_t thread; /* 0: free */
    struct jottings jottings;
    uint32_t threads;
};

_Static_assert(sizeof(struct seat) == CACHE_LINE, "one line");

static struct shared *shared;
static struct seat seats[LANES];
static struct lane lanes[LANES];
static struct jotted_op pads[LANES][JOTTED_OPS];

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

INLINE struct seat *own_seat(void)
{
    uintptr_t thread = this_thread();
    for (struct seat *seat = seats; seat < seats + LANES; seat++)
        if (__atomic_load_n(&seat->thread, __ATOMIC_RELAXED) == thread)
            return seat;
    return NULL;
}

static struct seat *claim_seat(const struct shared *watched)
{
    for (struct seat *seat = seats; seat < seats + LANES; seat++) {
        uintptr_t free = 0;
        if (!__atomic_compare_exchange_n(&seat->thread, &free, this_thread(), false,
                                         __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
            continue;
        seat->jottings.first = pads[seat - seats];
        seat->jottings.by_tsc = watched->trusts_tsc;
        jottings_start(&seat->jottings, false);
        return seat;
    }
    return NULL;
}

static void count_hits(const struct seat *seat, uint32_t ops)
{
    ADD(shared->tally.totals.hits[SITE_OP], ops);
    shared->tally.totals.threads = seat->threads;
}

static void note(uint32_t site, const void *first, const void *second)
{
    struct shared *watched = host_shared();
    struct seat *seat = own_seat();
    if (watched && !seat && !(seat = claim_seat(watched)))
        ADD(watched->tally.totals.lost, site == SITE_SCHED);
    if (!seat)
        return;
    struct lane *lane = &lanes[seat - seats];
    struct step *step = &lane->step;
    if (watched) {
        uint64_t now = host_now();
        shared = watched;
        uint32_t ops = jottings_count(&seat->jottings, &watched->tally, lane, now);
        if (ops) {
            count_hits(seat, ops);
            step->inside_ns += host_now() - now;
        }
        bool was_sliced = step->sliced && step->owner != OWNER_NONE;
        watched->tally.totals.hits[site]++;
        account(&watched->tally, lane, site, (uintptr_t)first, (uintptr_t)second, now);
        if (step->sliced && step->owner != OWNER_NONE && !was_sliced)
            lane->tid = host_thread_id();
        jottings_start(&seat->jottings,
                       site == SITE_GRAPH && step->traced && !step->detailed && !step->sliced);
    } else {
        step->owner = OWNER_NONE;
    }
    /* A seat is held only for a step, so threads may come and go. */
    if (step->owner == OWNER_NONE)
        __atomic_store_n(&seat->thread, 0, __ATOMIC_RELEASE);
}

/* For an op whose step needs details, or that finds the pad full. */
static __attribute__((noinline)) void count_op(struct seat *seat, const void *tensor, bool fused)
{
    struct lane *lane = &lanes[seat - seats];
    if (!lane->step.traced)
        return;
    uint64_t now = host_now();
    uint32_t earlier = jottings_count(&seat->jottings, &shared->tally, lane, now);
    count_hits(seat, earlier + 1);
    account_op(&shared->tally, lane, (uintptr_t)tensor, fused, now);
    if (earlier && lane->op_start_ns)
        leave_out_own_work(lane);
    jottings_start(&seat->jottings, earlier);
}

INLINE void note_op(const int *params, const void *tensor, bool fused)
{
    struct seat *seat = params[0] == 0 ? own_seat() : NULL;
    if (!seat)
        return;
    seat->threads = (uint32_t)params[1];
    if (!jot(&seat->jottings, tensor, fused))
        count_op(seat, tensor, fused);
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
