#include "hook/device_timing.h"

#include <sys/param.h>

#include "bpf/account_ops.h"
#include "hook/budget.h"
#include "hook/routes.h"
#include "hook/vulkan.h"
#include "hook/waits.h"

static struct {
    uintptr_t thread; /* 0: free */
    struct hand_over hand_over;
    struct counting counting;
    const struct timing_method *method;
    uint64_t start_ns, others_ns; /* the second: the step's ops and our own work, by then */
    uint32_t backends;            /* that any graph has had */
    struct device_spans spans;
} timing;

#define CALL(member, name)                                                                         \
    {                                                                                              \
        name, offsetof(struct ggml_calls, member)                                                  \
    }
static const struct {
    const char *name;
    size_t offset;
} calls[] = {
    CALL(op_name, "ggml_op_name"),
    CALL(buffer_name, "ggml_backend_buffer_name"),
    CALL(buffer_is_host, "ggml_backend_buffer_is_host"),
    CALL(tensor_get, "ggml_backend_tensor_get"),
    CALL(set_callback, "ggml_backend_sched_set_eval_callback"),
    CALL(copies, "ggml_backend_sched_get_n_copies"),
    CALL(backend_count, "ggml_backend_sched_get_n_backends"),
    CALL(backend, "ggml_backend_sched_get_backend"),
    CALL(backend_name, "ggml_backend_name"),
    CALL(wait_for_scheduler, "ggml_backend_sched_synchronize"),
    CALL(wait_for_backend, "ggml_backend_synchronize"),
};

static bool find_calls(struct ggml_calls *ggml, const void *caller)
{
    static struct routes routes[sizeof calls / sizeof *calls];
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        void *found = follow_route(&routes[i], calls[i].name, caller);
        if (!found)
            return false;
        memcpy((char *)ggml + calls[i].offset, &found, sizeof found);
    }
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

static void free_timing(void)
{
    timing.hand_over.owner = NULL;
    __atomic_store_n(&timing.thread, 0, __ATOMIC_RELEASE);
}

/* That shows when its owner gets another graph, or its thread hands one over from no deeper in the
 * stack. */
void timing_recover(const struct hand_over *hand_over)
{
    uintptr_t thread = __atomic_load_n(&timing.thread, __ATOMIC_ACQUIRE);
    if (!thread || hand_over->site != timing.hand_over.site)
        return;
    bool is_its_owner = hand_over->owner == timing.hand_over.owner;
    if (is_its_owner || (thread == this_thread() &&
                         (uintptr_t)hand_over->frame >= (uintptr_t)timing.hand_over.frame)) {
        timing.method->end(false, is_its_owner);
        free_timing();
    }
}

/* Null if the graph cannot be timed. */
static const struct timing_method *choose_method(struct counting *counting, bool may_stamp,
                                                 bool may_wait, bool reads_prompt)
{
    bool waits = may_wait &&
                 (!may_stamp || timing.backends & DEVICE_BACKENDS & ~STAMPED_BACKENDS) &&
                 can_wait(counting);
    /* Several devices work on a prompt's graphs at once, and waiting would undo that. */
    bool is_piped = reads_prompt && counting->ggml.copies(counting->owner) > 1;
    ADD(counting->tally->totals.piped_graphs, is_piped);
    return is_piped ? NULL : waits ? &wait_method : may_stamp ? &timestamp_method : NULL;
}

bool timing_begin(struct shared *shared, struct thread_state *state,
                  const struct hand_over *hand_over)
{
    bool is_scheduled = hand_over->site == SITE_SCHED;
    bool may_stamp =
        can_stamp() &&
        (is_scheduled || (state->call.is_direct && state->graph.backends & STAMPED_BACKENDS));
    bool may_wait = is_scheduled && is_asked_to_wait(shared);
    bool reads_prompt = is_scheduled && PHASE_OF_BIN(state->step.bin) == PHASE_PREFILL;
    if ((!may_stamp && !may_wait) || !state->graph.head.node_count ||
        !__atomic_compare_exchange_n(&timing.thread, &(uintptr_t){ 0 }, this_thread(), false,
                                     __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
        return false;
    struct counting *counting = &timing.counting;
    *counting = (struct counting){
        .tally = &shared->tally, .state = state, .spans = &timing.spans, .owner = hand_over->owner
    };
    if (!find_calls(&counting->ggml, hand_over->caller) ||
        !(timing.method = choose_method(counting, may_stamp, may_wait, reads_prompt))) {
        free_timing();
        return false;
    }
    if (reads_prompt) /* the devices may still be at the batch before */
        counting->ggml.wait_for_scheduler(hand_over->owner);
    timing.hand_over = *hand_over;
    timing.spans.count = 0;
    timing.spans.is_incomplete = false;
    timing.start_ns = host_now();
    if (is_scheduled)
        close_op(&shared->tally, state, timing.start_ns);
    state->op_start_ns = 0; /* a direct graph has been opened as one op already */
    state->graph.timed_backends = timing.method->backends;
    timing.others_ns = state->step.ops_ns + state->step.inside_ns;
    timing.method->begin(counting);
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
    const struct graph *graph = &counting->state->graph;
    uint32_t backends = graph->backends & graph->timed_backends;
    uint8_t slot = FIRST_BACKEND + (backends ? __builtin_ctz(backends) : BACKEND_VULKAN);
    int64_t between_ns = time_left(ns);
    bool are_plausible =
        timing.spans.count && !timing.spans.is_incomplete && time_left(whole_ns) >= 0;
    if (timing.method->resolve(counting, are_plausible))
        count_spans(counting, (uint64_t)MAX(between_ns, 0));
    else
        count_span(counting,
                   &(struct device_span){ .start_ns = timing.start_ns, .ns = ns, .slot = slot });
}

void timing_end(void)
{
    struct counting *counting = &timing.counting;
    struct thread_state *state = counting->state;
    struct step *step = &state->step;
    bool had_work = timing.spans.count || state->graph.backends & state->graph.timed_backends;
    if (had_work && timing.hand_over.site == SITE_SCHED)
        counting->ggml.wait_for_scheduler(counting->owner);
    else if (had_work)
        counting->ggml.wait_for_backend(counting->owner);
    uint64_t now = host_now();
    timing.method->end(true, true);
    timing.backends |= state->graph.backends;
    if (had_work && is_traced(counting->tally, state) &&
        state->call.epoch == counting->tally->settings.epoch) {
        close_graph(counting->tally, state, now);
        state->graph.unseen_nodes = 0;
        state->call.on_device = true;
        uint64_t whole_ns = now - timing.start_ns;
        uint64_t others_ns =
            step->ops_ns + step->inside_ns - timing.others_ns + counting->foreign_ns;
        count_graph(whole_ns, whole_ns - MIN(others_ns, whole_ns));
        step->inside_ns += host_now() - now;
        budget_add_device_ops(timing.spans.count, timing.method->later_steps);
    }
    state->graph.timed_backends = 0;
    free_timing();
}
