/* Times the ops that devices do for a traced step's graph: by Vulkan's timestamps or, if a monitor
 * asks, by waits. The graph is waited for before its call returns, and then accounted for whole. */
#pragma once

#include "bpf/account.h"
#include "hook/budget.h"
#include "hook/routes.h"
#include "hook/vulkan.h"
#include "hook/waits.h"

/* After so many graphs in a row whose labels are of no use, Vulkan gives no timestamps. */
enum { FAILED_GRAPHS = 3 };

/* In a build by clang, a back end may be at work without being known. */
#define STAMPED_BACKENDS (1u << BACKEND_VULKAN | 1u << (BACKEND_SLOTS - 1))
#define DEVICE_BACKENDS ((1u << BACKEND_SLOTS) - (1u << BACKEND_VULKAN))

/* A call that gives a graph to its `owner`, a scheduler or a back end. */
struct hand_over {
    uint32_t site;
    void *owner;
    const void *caller, *frame;
};

static struct {
    uintptr_t thread; /* 0: free */
    struct hand_over hand_over;
    struct counting counting;
    bool by_waits;
    uint64_t start_ns, others_ns; /* the second: the step's ops and our own work, by then */
    uint32_t backends;            /* that any graph has had */
    uint32_t failed_graphs;
    bool has_had_labels;
    struct device_spans spans;
} timing;

static bool find_calls(struct ggml_calls *ggml, const struct hand_over *hand_over)
{
    enum {
        OP_NAME,
        BUFFER_NAME,
        IS_HOST,
        GET,
        SET_CALLBACK,
        COPIES,
        BACKEND_COUNT,
        BACKEND,
        BACKEND_NAME,
        WAIT_ALL,
        WAIT_ONE,
        CALLS
    };
    static const char *const names[CALLS] = {
        "ggml_op_name",
        "ggml_backend_buffer_name",
        "ggml_backend_buffer_is_host",
        "ggml_backend_tensor_get",
        "ggml_backend_sched_set_eval_callback",
        "ggml_backend_sched_get_n_copies",
        "ggml_backend_sched_get_n_backends",
        "ggml_backend_sched_get_backend",
        "ggml_backend_name",
        "ggml_backend_sched_synchronize",
        "ggml_backend_synchronize",
    };
    static struct routes routes[CALLS];
    void *found[CALLS];
    for (int i = 0; i < CALLS; i++)
        if (!(found[i] = follow_route(&routes[i], names[i], hand_over->caller)))
            return false;
    *ggml = (struct ggml_calls){
        .op_name = found[OP_NAME],
        .buffer_name = found[BUFFER_NAME],
        .buffer_is_host = found[IS_HOST],
        .tensor_get = found[GET],
        .set_callback = found[SET_CALLBACK],
        .copies = found[COPIES],
        .backend_count = found[BACKEND_COUNT],
        .backend = found[BACKEND],
        .backend_name = found[BACKEND_NAME],
        .synchronize = found[hand_over->site == SITE_SCHED ? WAIT_ALL : WAIT_ONE],
    };
    return true;
}

static bool is_asked_to_wait(const struct shared *shared)
{
    for (int monitor_slot = 0; monitor_slot < MONITOR_SLOTS; monitor_slot++)
        if (monitor_slot_is_taken(shared, monitor_slot) &&
            shared->monitor_slots[monitor_slot].gpu_ops)
            return true;
    return false;
}

static void stop_timing(bool has_finished, bool is_owner_alive)
{
    if (timing.by_waits)
        waits_end(is_owner_alive);
    else
        vulkan_end(has_finished);
}

static void free_timing(void)
{
    timing.hand_over.owner = NULL;
    __atomic_store_n(&timing.thread, 0, __ATOMIC_RELEASE);
}

/* An exception may have passed the timing's end by. That shows when its owner gets another graph,
 * or its thread hands one over from no deeper in the stack. */
INLINE void timing_recover(const struct hand_over *hand_over)
{
    uintptr_t thread = __atomic_load_n(&timing.thread, __ATOMIC_ACQUIRE);
    if (!thread || hand_over->site != timing.hand_over.site)
        return;
    bool is_its_owner = hand_over->owner == timing.hand_over.owner;
    if (is_its_owner || (thread == this_thread() &&
                         (uintptr_t)hand_over->frame >= (uintptr_t)timing.hand_over.frame)) {
        stop_timing(false, is_its_owner);
        free_timing();
    }
}

static bool timing_begin(struct shared *shared, struct thread_state *state,
                         const struct hand_over *hand_over)
{
    bool is_scheduled = hand_over->site == SITE_SCHED;
    bool can_stamp =
        vulkan_can_time() && timing.failed_graphs < FAILED_GRAPHS &&
        (is_scheduled || (state->call.is_direct && state->graph.backends & STAMPED_BACKENDS));
    bool by_waits = is_scheduled && is_asked_to_wait(shared) &&
                    (!can_stamp || timing.backends & DEVICE_BACKENDS & ~STAMPED_BACKENDS);
    if ((!can_stamp && !by_waits) || !state->graph.head.node_count ||
        !__atomic_compare_exchange_n(&timing.thread, &(uintptr_t){ 0 }, this_thread(), false,
                                     __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
        return false;
    struct counting *counting = &timing.counting;
    *counting = (struct counting){ .tally = &shared->tally, .state = state };
    bool has_calls = find_calls(&counting->ggml, hand_over);
    by_waits = by_waits && has_calls && can_wait(counting, hand_over->owner);
    bool reads_prompt = has_calls && is_scheduled && PHASE_OF_BIN(state->step.bin) == PHASE_PREFILL;
    /* Several devices work on a prompt's graphs at once, and waiting would undo that. */
    bool is_piped = reads_prompt && counting->ggml.copies(hand_over->owner) > 1;
    if (!has_calls || is_piped || (!can_stamp && !by_waits)) {
        ADD(shared->tally.totals.piped_graphs, is_piped);
        free_timing();
        return false;
    }
    if (reads_prompt) /* the devices may still be at the batch before */
        counting->ggml.synchronize(hand_over->owner);
    timing.hand_over = *hand_over;
    timing.by_waits = by_waits;
    timing.spans.count = 0;
    timing.spans.is_incomplete = false;
    timing.start_ns = host_now();
    if (is_scheduled)
        close_op(&shared->tally, state, timing.start_ns);
    state->op_start_ns = 0; /* a direct graph has been opened as one op already */
    state->graph.timed_backends = by_waits ? DEVICE_BACKENDS : STAMPED_BACKENDS;
    timing.others_ns = state->step.ops_ns + state->step.inside_ns;
    if (by_waits)
        waits_begin(counting, &timing.spans, hand_over->owner);
    else
        vulkan_begin(&timing.spans, state->graph.head.node_count);
    return true;
}

/* What the devices' ops and pauses leave of `ns`. Negative if their times cannot be true. */
static int64_t time_left(uint64_t ns)
{
    uint64_t used_ns = 0;
    for (const struct device_span *span = timing.spans.at;
         span < timing.spans.at + timing.spans.count; span++) {
        if (span->ns > ns || span->idle_ns > ns)
            return -1;
        used_ns += span->ns + span->idle_ns;
    }
    return (int64_t)(ns - used_ns);
}

/* The graph has taken `whole_ns`, and `ns` of that in no op so far. */
static void count_graph(uint64_t whole_ns, uint64_t ns)
{
    struct counting *counting = &timing.counting;
    struct thread_state *state = counting->state;
    struct device_spans *spans = &timing.spans;
    uint32_t backends = state->graph.backends & state->graph.timed_backends;
    bool has_ops = spans->count && !spans->is_incomplete && time_left(whole_ns) >= 0 &&
                   (timing.by_waits || match_labels(counting, spans));
    if (!timing.by_waits && (spans->count || backends >> BACKEND_VULKAN & 1))
        timing.failed_graphs = has_ops ? 0 : timing.failed_graphs + 1;
    timing.has_had_labels |= !timing.by_waits && spans->count;
    if (timing.failed_graphs && !timing.has_had_labels) /* the build has none */
        timing.failed_graphs = FAILED_GRAPHS;
    if (!has_ops) {
        uint8_t slot = FIRST_BACKEND + (backends ? __builtin_ctz(backends) : BACKEND_VULKAN);
        count_span(counting,
                   &(struct device_span){ .start_ns = timing.start_ns, .ns = ns, .slot = slot });
        return;
    }
    int64_t between_ns = time_left(ns);
    if (timing.by_waits) {
        state->step.inside_ns += take_waits_out(counting->tally, spans);
        ADD(counting->tally->totals.waited_graphs, 1);
    }
    count_spans(counting, spans, (uint64_t)MAX(between_ns, 0));
}

static void timing_end(void)
{
    struct counting *counting = &timing.counting;
    struct thread_state *state = counting->state;
    struct step *step = &state->step;
    bool had_work = timing.spans.count || state->graph.backends & state->graph.timed_backends;
    if (had_work)
        counting->ggml.synchronize(timing.hand_over.owner);
    uint64_t now = host_now();
    stop_timing(true, true);
    timing.backends |= state->graph.backends;
    if (had_work && is_traced(counting->tally, state) &&
        state->call.epoch == counting->tally->settings.epoch) {
        close_graph(counting->tally, state, now);
        state->graph.unseen_nodes = 0;
        state->call.on_device = true;
        uint64_t whole_ns = now - timing.start_ns;
        uint64_t others_ns = step->ops_ns + step->inside_ns - timing.others_ns +
                             (timing.by_waits ? waits.their_ns : 0);
        count_graph(whole_ns, whole_ns - MIN(others_ns, whole_ns));
        step->inside_ns += host_now() - now;
        books.device_ops += timing.spans.count;
        books.has_waited = timing.by_waits;
    }
    state->graph.timed_backends = 0;
    free_timing();
}
