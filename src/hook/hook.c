/* Stands between an engine and the functions that the BPF programs probe, and keeps the same tally.
 * It has no constructor, so a program without ggml runs none of it but dlclose. */
#include <stddef.h>

#include "bpf/account.h"
#include "hook/op_log.h"
#include "hook/routes.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot have them */
#define EXPORT(declaration)                                                                        \
    __attribute__((visibility("default"))) declaration;                                            \
    declaration
/* NOLINTEND(bugprone-macro-parentheses) */

enum { THREAD_SLOTS = 64, CACHE_LINE = 64 };

/* All that a logged op touches. The thread's state and its log have the same index. */
struct thread_slot {
    _Alignas(CACHE_LINE) uintptr_t thread; /* 0: free */
    struct op_log log;
    uint32_t threads;
};

_Static_assert(sizeof(struct thread_slot) == CACHE_LINE, "one line");

static struct shared *shared;
static struct thread_slot slots[THREAD_SLOTS];
static struct thread_state states[THREAD_SLOTS];
static struct logged_op logs[THREAD_SLOTS][LOGGED_OPS];

INLINE uint64_t host_now(void)
{
    return host_clock();
}

INLINE void host_read(void *to, uint32_t size, uint64_t address)
{
    /* A member of a struct that is not there. */
    if (address < 4096)
        __builtin_memset(to, 0, size);
    else
        __builtin_memcpy(to, (const void *)address, size);
}

INLINE bool host_read_data(void *to, uint32_t size, uint64_t address)
{
    return !size || host_read_safely(to, size, address);
}

INLINE void host_describe_graph(struct tally *tally, struct thread_state *state)
{
    describe_graph(tally, state);
}

INLINE bool host_emit(struct thread_state *state)
{
    uint64_t number = __atomic_load_n(&shared->claimed, __ATOMIC_RELAXED);
    do {
        if (number - __atomic_load_n(&shared->read, __ATOMIC_ACQUIRE) >= RING_SLICES)
            return false;
    } while (!__atomic_compare_exchange_n(&shared->claimed, &number, number + 1, true,
                                          __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    state->slice.tid = state->tid;
    state->slice.cpu = UINT32_MAX;
    struct ring_entry *entry = &shared->ring[number % RING_SLICES];
    entry->slice = state->slice;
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

INLINE void host_record(struct thread_state *state, uint32_t size)
{
    state->record.thread = (uint32_t)(this_thread() / CACHE_LINE);
    record_ring_write(&shared->records, &state->record, size);
}

INLINE struct thread_slot *own_slot(void)
{
    uintptr_t thread = this_thread();
    for (struct thread_slot *slot = slots; slot < slots + THREAD_SLOTS; slot++)
        if (__atomic_load_n(&slot->thread, __ATOMIC_RELAXED) == thread)
            return slot;
    return NULL;
}

static struct thread_slot *claim_slot(const struct shared *watched)
{
    for (struct thread_slot *slot = slots; slot < slots + THREAD_SLOTS; slot++) {
        uintptr_t free = 0;
        if (!__atomic_compare_exchange_n(&slot->thread, &free, this_thread(), false,
                                         __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
            continue;
        slot->log.first = logs[slot - slots];
        slot->log.by_tsc = watched->trusts_tsc;
        op_log_start(&slot->log, false);
        return slot;
    }
    return NULL;
}

static void count_hits(const struct thread_slot *slot, uint32_t ops)
{
    ADD(shared->tally.totals.hits[SITE_OP], ops);
    shared->tally.totals.threads = slot->threads;
}

static void note(uint32_t site, const void *first, const void *second)
{
    struct shared *watched = host_shared();
    struct thread_slot *slot = own_slot();
    if (watched && !slot && !(slot = claim_slot(watched)))
        ADD(watched->tally.totals.lost, site == SITE_SCHED);
    if (!slot)
        return;
    struct thread_state *state = &states[slot - slots];
    struct step *step = &state->step;
    if (watched) {
        uint64_t now = host_now();
        shared = watched;
        uint32_t ops = op_log_count(&slot->log, &watched->tally, state, now);
        if (ops) {
            count_hits(slot, ops);
            step->inside_ns += host_now() - now;
        }
        bool was_sliced = step->sliced && step->traced;
        watched->tally.totals.hits[site]++;
        account(&watched->tally, state, site, (uintptr_t)first, (uintptr_t)second, now);
        if (step->sliced && step->traced && !was_sliced)
            state->tid = host_thread_id();
        op_log_start(&slot->log,
                     site == SITE_GRAPH && step->traced && !step->detailed && !step->sliced);
    } else {
        state->call.owner = OWNER_NONE;
    }
    /* A slot is held only for a step, so threads may come and go. */
    if (state->call.owner == OWNER_NONE)
        __atomic_store_n(&slot->thread, 0, __ATOMIC_RELEASE);
}

/* For an op whose step needs details, or that finds the log full. */
static __attribute__((noinline)) void count_op(struct thread_slot *slot, const void *tensor,
                                               bool fused)
{
    struct thread_state *state = &states[slot - slots];
    if (!state->step.traced)
        return;
    uint64_t now = host_now();
    uint32_t earlier = op_log_count(&slot->log, &shared->tally, state, now);
    count_hits(slot, earlier + 1);
    account_op(&shared->tally, state, (uintptr_t)tensor, fused, now);
    if (earlier && state->op_start_ns)
        leave_out_own_work(state);
    op_log_start(&slot->log, earlier);
}

INLINE void note_op(const int *params, const void *tensor, bool fused)
{
    struct thread_slot *slot = params[0] == 0 ? own_slot() : NULL;
    if (!slot)
        return;
    slot->threads = (uint32_t)params[1];
    if (!op_log_add(&slot->log, tensor, fused))
        count_op(slot, tensor, fused);
}

EXPORT(void ggmltop_prepare(void))
{
    host_shared();
}

EXPORT(int dlclose(void *handle))
{
    FIND_REAL(dlclose, 0);
    int status = real(handle);
    __atomic_add_fetch(&unloads, 1, __ATOMIC_RELEASE);
    return status;
}

/* On x86-64 a struct llama_batch comes on the stack. It has seven words, and passing on more keeps
 * the call whole if it ever grows. On arm64 the caller makes the copy, and passes a pointer. */
#ifdef __x86_64__
typedef struct {
    uint64_t words[12];
} stack_arguments;
#define BATCH(second, stack) (&(stack))
#else
typedef void *stack_arguments;
#define BATCH(second, stack) (second)
#endif

#define IS_OP(site) ((site) == SITE_OP || (site) == SITE_FUSED)

/* The observed functions take integers and pointers, three at most, and return one or nothing. Ops
 * are called most often, and get their arguments passed on with no copy. A program that asks dlsym
 * whether its library is new enough finds our function, which then has no real one. */
#define INTERPOSE(name, at_entry, at_exit)                                                         \
    EXPORT(intptr_t name(void *first, void *second, void *third, stack_arguments stack))           \
    {                                                                                              \
        FIND_REAL(name, ggmltop_injection.real[HOOKED_##name]);                                    \
        if (IS_OP(at_entry)) {                                                                     \
            note_op(first, second, (at_entry) == SITE_FUSED);                                      \
            return ((intptr_t(*)(void *, void *, void *))(void *)real)(first, second, third);      \
        }                                                                                          \
        if (!real)                                                                                 \
            return -1;                                                                             \
        if ((at_entry) != NO_SITE)                                                                 \
            note(at_entry, first, (at_entry) == SITE_DECODE ? BATCH(second, stack) : second);      \
        intptr_t result = real(first, second, third, stack);                                       \
        if ((at_exit) != NO_SITE)                                                                  \
            note(at_exit, NULL, NULL);                                                             \
        return result;                                                                             \
    }

HOOKED_FUNCTIONS(INTERPOSE)
