/* Stands between an engine and the functions that the BPF programs probe, and keeps the same tally.
 * It has no constructor, so a program without ggml runs none of it but dlclose, recv and send.
 * While no monitor is watching, it only passes the calls on. */
#include "bpf/account.h"
#include "graph/survey.h"
#include "hook/budget.h"
#include "hook/device_timing.h"
#include "hook/layouts.h"
#include "hook/op_log.h"
#include "hook/reading.h"
#include "hook/requests.h"
#include "hook/routes.h"

enum { THREAD_SLOTS = 64, CACHE_LINE = 64 };

/* All that a logged op touches. The thread's state and its log have the same index. */
struct thread_slot {
    _Alignas(CACHE_LINE) uintptr_t thread; /* 0: free */
    struct op_log log;
    uint32_t threads;
    bool is_tracing; /* and so counted in hot.traced_steps */
};

_Static_assert(sizeof(struct thread_slot) == CACHE_LINE, "one line");

struct page_cache pages;
static struct shared *shared;
static enum layout_error layout_error;
static struct thread_slot slots[THREAD_SLOTS];
static struct thread_state states[THREAD_SLOTS];
static struct logged_op logs[THREAD_SLOTS][LOGGED_OPS];

void host_plan_step(struct thread_state *thread)
{
    budget_plan_step(shared, (uint32_t)below(thread->graph.bin, BINS));
}

static bool read_own(void *reader, void *to, uint32_t size, uint64_t address)
{
    (void)reader;
    return host_read_data(to, size, address);
}

void host_survey(struct tally *tally, uint64_t index, uint64_t graph, uint32_t shape)
{
    struct context_slot *context = &tally->contexts[index];
    const struct survey_request request = { .settings = &tally->settings,
                                            .context = tally->context_keys[index].key,
                                            .graph = graph,
                                            .shape = shape,
                                            .is_llamas = context->is_llamas,
                                            .read = read_own };
    struct survey survey;
    survey_store(context, shape, survey_graph(&request, &survey) ? &survey : NULL);
}

static bool ring_has_room(uint64_t number)
{
    for (int monitor_slot = 0; monitor_slot < MONITOR_SLOTS; monitor_slot++)
        if (monitor_slot_is_taken(shared, monitor_slot) &&
            shared->monitor_slots[monitor_slot].timeline &&
            (int64_t)(number - __atomic_load_n(&shared->monitor_slots[monitor_slot].slices_read,
                                               __ATOMIC_ACQUIRE)) >= RING_SLICES)
            return false;
    return true;
}

bool host_emit(struct thread_state *state)
{
    uint64_t number = __atomic_load_n(&shared->slices_claimed, __ATOMIC_RELAXED);
    do {
        if (!ring_has_room(number))
            return false;
    } while (!__atomic_compare_exchange_n(&shared->slices_claimed, &number, number + 1, true,
                                          __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    state->slice.tid = state->tid;
    state->slice.cpu = UINT32_MAX;
    struct ring_entry *entry = &shared->ring[number % RING_SLICES];
    entry->slice = state->slice;
    __atomic_store_n(&entry->ready, number + 1, __ATOMIC_RELEASE);
    return true;
}

void host_wake_monitor(void)
{
}

void host_record(struct thread_state *thread, uint32_t size)
{
    thread->record.thread = thread_number();
    record_ring_write(&shared->records, &thread->record, size);
}

INLINE struct thread_slot *own_slot(void)
{
    uintptr_t thread = this_thread();
    const struct thread_slot *end = slots + __atomic_load_n(&hot.slots_used, __ATOMIC_RELAXED);
    for (struct thread_slot *slot = slots; slot < end; slot++)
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
        for (uint32_t used = hot.slots_used; slots + used <= slot;)
            __atomic_compare_exchange_n(&hot.slots_used, &used, (uint32_t)(slot - slots) + 1, false,
                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED);
        slot->log.first = logs[slot - slots];
        /* The counter goes on during a hold. */
        slot->log.by_tsc = watched->trusts_tsc && !watched->tally.settings.held_ns;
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

/* Checks a site's arguments at its first use. False if the hook has disabled itself. */
static bool recognises(const struct thread_state *state, uint32_t site, uint64_t first,
                       uint64_t second)
{
    if (!layout_error && !(hot.checked_sites & 1u << site)) {
        enum layout_error found = check_site(&shared->tally.settings, state, site, first, second);
        if (!found)
            __atomic_or_fetch(&hot.checked_sites, 1u << site, __ATOMIC_RELAXED);
        else if (found != UNDECIDED)
            layout_error = found;
    }
    if (layout_error)
        shared->layout_error = layout_error;
    return !layout_error;
}

static void count_event(struct thread_slot *slot, struct thread_state *state, uint32_t site,
                        const uint64_t arguments[ARGUMENTS], uint64_t now)
{
    struct tally *tally = &shared->tally;
    struct step *step = &state->step;
    /* Otherwise the tally has been emptied since they were logged. */
    bool is_current = state->call.epoch == tally->settings.epoch;
    uint32_t ops = is_current ? op_log_count(&slot->log, tally, state, now) : 0;
    if (ops) {
        count_hits(slot, ops);
        uint64_t ns = host_now() - now;
        step->inside_ns += ns;
        /* account takes all the time since `now` for counting, and this was for tracing. */
        ADD(tally->totals.counting_ns, -ns);
    }
    bool was_sliced = step->sliced && step->traced;
    tally->totals.hits[site]++;
    account(tally, state, site, arguments, now);
    if (step->sliced && step->traced && !was_sliced)
        state->tid = host_thread_id();
}

static void note(uint32_t site, const uint64_t arguments[ARGUMENTS])
{
    static uint64_t last_note_ns;
    if (IS_OUTSIDE_STEPS(site)) {
        note_outside(site, 0);
        return;
    }
    struct thread_slot *slot = own_slot();
    /* An engine waits for its back ends many times between steps. */
    if ((!slot && site == SITE_SYNC_END) ||
        (site == SITE_WAITED && !(slot && ends_call(&states[slot - slots].call, site))))
        return;
    struct shared *watched = host_shared(false);
    if (watched && !slot && !(slot = claim_slot(watched)))
        ADD(watched->tally.totals.lost, site == SITE_SCHED);
    if (!slot)
        return;
    struct thread_state *state = &states[slot - slots];
    struct step *step = &state->step;
    uint64_t now = watched ? host_now() : 0;
    if (watched) {
        shared = watched;
        bool is_between_graphs =
            state->call.owner == OWNER_NONE || !state->call.graphs || site == SITE_CALL;
        if (is_between_graphs && now - last_note_ns >= LONGEST_PAUSE_NS)
            expire_page_cache(now);
        last_note_ns = now;
    }
    if (watched && recognises(state, site, arguments[0], arguments[1])) {
        count_event(slot, state, site, arguments, now);
    } else {
        state->call.owner = OWNER_NONE;
        step->traced = false;
    }
    op_log_start(&slot->log,
                 site == SITE_GRAPH && step->traced && !step->detailed && !step->sliced);
    if (slot->is_tracing != step->traced)
        __atomic_add_fetch(&hot.traced_steps, step->traced ? 1 : -1, __ATOMIC_RELAXED);
    slot->is_tracing = step->traced;
    /* A slot is held only for a step, so threads may come and go. */
    if (state->call.owner == OWNER_NONE)
        __atomic_store_n(&slot->thread, 0, __ATOMIC_RELEASE);
}

/* For an op whose step needs details, or that finds the log full. */
static __attribute__((noinline)) void count_op(struct thread_slot *slot, const void *tensor,
                                               bool fused)
{
    struct thread_state *state = &states[slot - slots];
    if (!state->step.traced || state->call.epoch != shared->tally.settings.epoch)
        return;
    uint64_t now = host_now();
    uint32_t earlier = op_log_count(&slot->log, &shared->tally, state, now);
    count_hits(slot, earlier + 1);
    account_op(&shared->tally, state, (uintptr_t)tensor, fused, now);
    if (earlier && state->op_start_ns)
        leave_out_own_work(state);
    op_log_start(&slot->log, earlier);
}

INLINE void note_op(uint32_t site, const int *params, const void *tensor)
{
    if (!(hot.checked_sites & 1u << site) &&
        !recognises(NULL, site, (uintptr_t)params, (uintptr_t)tensor))
        return;
    struct thread_slot *slot = params[0] == 0 ? own_slot() : NULL;
    if (!slot)
        return;
    slot->threads = (uint32_t)params[1];
    if (!op_log_add(&slot->log, tensor, site == SITE_FUSED))
        count_op(slot, tensor, site == SITE_FUSED);
}

#define HANDS_OVER(site) ((site) == SITE_SCHED || (site) == SITE_SPLIT || (site) == SITE_DIRECT)

/* After the site has been noted. True if the graph's ops on a device are being timed. */
static bool time_devices(struct hand_over hand_over)
{
    timing_recover(&hand_over);
    struct thread_slot *slot = hot.traced_steps ? own_slot() : NULL;
    return slot && slot->is_tracing && !ggmltop_injection.is_filled &&
           timing_begin(shared, &states[slot - slots], &hand_over);
}

EXPORT(void ggmltop_prepare(void))
{
    host_shared(true);
}

EXPORT(int dlclose(void *handle))
{
    FIND_REAL(dlclose, 0);
    int status = real(handle);
    __atomic_add_fetch(&hot.unloads, 1, __ATOMIC_RELEASE);
    return status;
}

#define REGISTERS void *first, void *second, void *third, void *fourth, void *fifth, void *sixth

#ifdef __x86_64__
/* A struct llama_batch comes on the stack. It has seven words, and passing on more keeps the call
 * whole if it ever grows. */
typedef struct {
    uint64_t words[12];
} stack_arguments;
#define PARAMETERS REGISTERS, stack_arguments stack
#define CALL_REAL real(first, second, third, fourth, fifth, sixth, stack)
#define STAND_IN(name) EXPORT(intptr_t name(PARAMETERS))
#else
/* x8 may point to where a result goes, as it did for process_ubatch until July 2025. C cannot see
 * that register, so it travels as the eighth argument. */
#define PARAMETERS REGISTERS, void *seventh __attribute__((unused)), void *result_place
#define CALL_REAL                                                                                  \
    call_with_result_place(first, second, third, fourth, fifth, sixth, real, result_place)
#define STAND_IN(name)                                                                             \
    intptr_t name(PARAMETERS);                                                                     \
    __asm__(".pushsection .text\n.balign 4\n.globl " #name "\n.type " #name ", %function\n" #name  \
            ": mov x7, x8\nb stand_in_" #name "\n.size " #name ", 8\n.popsection");                \
    static __attribute__((used)) intptr_t stand_in_##name(PARAMETERS)
__attribute__((visibility("hidden"))) intptr_t call_with_result_place(REGISTERS, void *real,
                                                                      void *place);
__asm__(".pushsection .text\n.balign 4\n"
        "call_with_result_place: mov x8, x7\nmov x16, x6\nbr x16\n.popsection");
#endif

#define IS_OP(site) ((site) == SITE_OP || (site) == SITE_FUSED)

/* Every engine calls this before its first graph, so a monitor can join one that is still idle. */
STAND_IN(ggml_init)
{
    FIND_REAL(ggml_init, 0);
    host_shared(false);
    return real ? CALL_REAL : 0;
}

typedef intptr_t op_function(void *params, void *tensor, void *third);

/* An op that has to be timed, or whose route is not the first. */
static __attribute__((noinline)) intptr_t handle_op(void *params, void *tensor, void *third,
                                                    const void *caller, enum hooked_function hooked,
                                                    const char *name)
{
    bool fused = hooked != HOOKED_ggml_cpu_extra_compute_forward;
    op_function *real = try_route(hot.of_ops[fused].at, caller);
    if (!real && ggmltop_injection.is_filled)
        real = (void *)ggmltop_injection.real[hooked];
    else if (!real)
        real = follow_route(&hot.of_ops[fused], name, caller);
    if (hot.traced_steps)
        note_op(fused ? SITE_FUSED : SITE_OP, params, tensor);
    return real(params, tensor, third);
}

/* The observed functions take integers and pointers, six at most, and return one or nothing. Ops
 * are called most often, and get their arguments passed on with no copy. A program that asks dlsym
 * whether its library is new enough finds our function, which then has no real one. */
#define INTERPOSE(name, at_entry, at_exit)                                                         \
    STAND_IN(name)                                                                                 \
    {                                                                                              \
        if (IS_OP(at_entry)) {                                                                     \
            const void *caller = __builtin_return_address(0);                                      \
            op_function *op = try_route(hot.of_ops[(at_entry) == SITE_FUSED].at, caller);          \
            return op && !hot.traced_steps                                                         \
                       ? op(first, second, third)                                                  \
                       : handle_op(first, second, third, caller, HOOKED_##name, #name);            \
        }                                                                                          \
        FIND_REAL(name, ggmltop_injection.real[HOOKED_##name]);                                    \
        if (!real)                                                                                 \
            return -1;                                                                             \
        const uint64_t arguments[ARGUMENTS] = { (uintptr_t)first, (uintptr_t)second,               \
                                                (uintptr_t)third, (uintptr_t)fourth };             \
        if ((at_entry) != NO_SITE)                                                                 \
            note(at_entry, arguments);                                                             \
        bool is_timed =                                                                            \
            HANDS_OVER(at_entry) &&                                                                \
            time_devices((struct hand_over){ at_entry, first, __builtin_return_address(0),         \
                                             __builtin_frame_address(0) });                        \
        intptr_t result = CALL_REAL;                                                               \
        if (is_timed)                                                                              \
            timing_end();                                                                          \
        if ((at_exit) != NO_SITE)                                                                  \
            note(at_exit, arguments);                                                              \
        return result;                                                                             \
    }

OBSERVED_FUNCTIONS(INTERPOSE, NOT_HOOKED, INTERPOSE)
