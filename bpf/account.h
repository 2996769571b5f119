/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Turns the events of a thread into the tally. The BPF programs and the preload hook both compile
 * this, so they cannot disagree. */
#pragma once

#include "account_ops.h"
#include "account_records.h"

_Static_assert(SITE_FREE - SITE_TRIM == RECORD_FREE - RECORD_TRIM, "in the same order");

/* After a longer pause the engine has been idle, and was not waiting for its device. */
enum { LONGEST_GAP_NS = 1000000000, REFUSAL_NS = 100000000, STEPS_ALWAYS_DETAILED = 16 };

INLINE bool traces_more(const struct tally *tally)
{
    return tally->totals.traced_ops < tally->settings.trace_below || tally->settings.pending_bins;
}

INLINE void end_trace(struct tally *tally, struct step *step)
{
    if (!step->traced)
        return;
    step->traced = false;
    /* One more, so that steps with no op on the CPU use an allowance up too. */
    ADD(tally->totals.traced_ops, step->ops + 1);
    ADD(tally->totals.tracing_ns, step->inside_ns);
    ADD(tally->totals.traces_ended, 1);
    if (tally->totals.traced_ops >= tally->settings.trace_below)
        host_wake_monitor();
}

SHARED int begin_step(struct tally *tally, struct thread_state *thread, uint64_t start_ns,
                      uint64_t now)
{
    const struct settings *settings = &tally->settings;
    struct step *step = &thread->step;
    host_plan_step(thread);
    const struct bin *bin = &tally->totals.bins[below(thread->graph.bin, BINS)];
    __builtin_memset(step, 0, sizeof *step);
    step->bin = thread->graph.bin;
    step->start_ns = tally->totals.last_begin_ns = start_ns;
    step->first_graph_ns = now;
    step->op_hits_before = tally->totals.hits[SITE_OP];
    step->window = settings->window;
    step->traced = traces_more(tally);
    thread->node = NO_NODE;
    if (!step->traced) {
        if (!bin->traced.count && !bin->plain.count)
            host_wake_monitor();
        return 0;
    }
    ADD(tally->totals.traces_begun, 1);
    step->sliced = settings->timeline != 0;
    step->detailed = PHASE_OF_BIN(step->bin) == PHASE_PREFILL ||
                     bin->traced.count < STEPS_ALWAYS_DETAILED ||
                     !(bin->traced.count & settings->detail_mask);
    return 0;
}

SHARED int end_step(struct tally *tally, struct thread_state *thread, uint64_t now)
{
    struct step *step = &thread->step;
    close_graph(tally, thread, now);
    if (step->sliced)
        emit_slice(tally, thread, SLICE_STEP, step->start_ns, now);
    uint64_t index = below(step->bin, BINS), ns = now - step->start_ns;
    struct bin *bin = &tally->totals.bins[index];
    bin->open_ns = 0;
    struct step_sums *sums = step->ops ? &bin->cut : &bin->plain;
    ADD(tally->step_latency[index][below(bucket_of(ns), BUCKETS)], 1);
    if (is_traced(tally, thread)) {
        sums = &bin->traced;
        ADD(bin->ops, step->ops);
        ADD(bin->detailed.graphs, step->detailed * step->graphs);
        ADD(bin->detailed.tokens, step->detailed * step->tokens);
        ADD(bin->detailed.count, step->detailed);
        if (tally->settings.pending_bins)
            tally->settings.pending_bins &= ~(1u << index);
    }
    ADD(sums->ns, ns);
    ADD(sums->work_ns, now - step->first_graph_ns - step->inside_ns);
    ADD(sums->graphs, step->graphs);
    ADD(sums->tokens, step->tokens);
    ADD(sums->count, 1);
    end_trace(tally, step);
    return 0;
}

SHARED int end_call(struct tally *tally, struct thread_state *thread, uint64_t now)
{
    record_call(tally, thread, is_traced(tally, thread), now);
    end_step(tally, thread, now);
    tally->totals.last_end_ns = now;
    thread->call.owner = OWNER_NONE;
    return 0;
}

/* Of a step whose end was not seen: it took what others did, and never just the time to submit.
 * 0 if there have been no others. */
SHARED uint64_t likely_end(const struct tally *tally, const struct thread_state *thread)
{
    const struct bin *bin = &tally->totals.bins[below(thread->step.bin, BINS)];
    uint64_t steps = bin->traced.count + bin->plain.count + bin->cut.count;
    if (!steps)
        return 0;
    uint64_t usual_ns = bin_busy_ns(bin) / steps;
    uint64_t spent_ns = thread->call.returned_ns - thread->step.start_ns;
    uint64_t left_ns = usual_ns > spent_ns ? usual_ns - spent_ns : 0;
    return thread->call.returned_ns + (left_ns < LONGEST_GAP_NS ? left_ns : LONGEST_GAP_NS);
}

SHARED int begin_call(struct tally *tally, struct thread_state *thread, uint32_t owner,
                      uint64_t llama, uint64_t now)
{
    struct call *call = &thread->call;
    /* A call that never returned has thrown. A device that nobody waited for has had its time,
     * unless the engine went idle. */
    bool abandoned = call->owner != OWNER_DEVICE || now - call->returned_ns > LONGEST_GAP_NS;
    if (call->owner != OWNER_NONE && call->graphs && abandoned)
        ADD(tally->totals.lost, 1);
    uint64_t end_ns = abandoned ? likely_end(tally, thread) : now;
    if (call->owner == OWNER_DEVICE && end_ns)
        end_call(tally, thread, end_ns);
    end_trace(tally, &thread->step);
    if (call->owner != OWNER_NONE && call->graphs)
        tally->totals.bins[below(thread->step.bin, BINS)].open_ns = 0;

    __builtin_memset(call, 0, sizeof *call);
    call->owner = owner;
    call->llama = llama;
    call->start_ns = now;
    call->epoch = tally->settings.epoch;
    thread->op_start_ns = thread->graph_start_ns = 0;
    return 0;
}

/* A step is real from its first graph: the engine may still refuse a batch. Decode steps hold only
 * decoding, and a prompt shows piece by piece. */
SHARED int add_to_step(struct tally *tally, struct thread_state *thread, uint64_t now)
{
    struct call *call = &thread->call;
    struct step *step = &thread->step;
    bool is_first = !call->graphs++;
    bool is_new =
        is_first || thread->graph.bin != step->bin || PHASE_OF_BIN(step->bin) == PHASE_PREFILL;
    if (is_new && !is_first)
        end_step(tally, thread, now);
    if (is_new)
        begin_step(tally, thread, is_first ? call->start_ns : now, now);
    if (!step->traced && PHASE_OF_BIN(step->bin) == PHASE_PREFILL) {
        struct bin *bin = &tally->totals.bins[below(step->bin, BINS)];
        bin->open_tokens = thread->graph.tokens;
        bin->open_ns = now;
    }
    step->graphs++;
    step->tokens += thread->graph.tokens;
    call->tokens += thread->graph.tokens;
    return 0;
}

/* A probe near a return may be passed on the way to the work too, but not long before it. */
INLINE bool is_in_llama(const struct call *call, uint64_t now)
{
    bool refused = !call->graphs && call->returned_ns && now - call->returned_ns > REFUSAL_NS;
    return call->owner == OWNER_LLAMA ? !refused : call->owner == OWNER_SCHED && call->has_ubatch;
}

/* Into thread->ubatch. Its tokens are so many sets of equal size. */
SHARED bool read_ubatch(struct thread_state *thread, uint64_t address)
{
    const union ubatch_copy *ubatch = &thread->ubatch;
    host_read(&thread->ubatch, sizeof thread->ubatch, address);
    return ubatch->tokens - 1 < MAX_BATCH &&
           ubatch->tokens == (uint64_t)ubatch->tokens_of_set * ubatch->sets;
}

INLINE void begin_ubatch(struct tally *tally, struct thread_state *thread,
                         const uint64_t arguments[ARGUMENTS], uint64_t now)
{
    struct call *call = &thread->call;
    uint64_t context = arguments[0], type = arguments[2];
    if (tally->settings.ubatch.whole == UNREADABLE_UBATCH)
        return;
    /* Until July 2025 it returned an object, whose place comes first on x86-64. */
    if (!read_ubatch(thread, arguments[1])) {
        if (!read_ubatch(thread, arguments[2]))
            return;
        context = arguments[1];
        type = arguments[3];
    }
    /* The call may have begun before we came, or have passed the hook by, as from Python. */
    if (!is_in_llama(call, now))
        begin_call(tally, thread, OWNER_SCHED, context, now);
    thread->record.now_ns = now;
    call->context = context;
    call->has_ubatch = true;
    RUN(record_ubatch, (uint8_t)type);
    add_to_step(tally, thread, now);
    ADD(tally->totals.whole_graphs, 1);
}

/* The graph has a step, and now a back end is about to get it. */
SHARED int take_graph(struct tally *tally, struct thread_state *thread, uint64_t address,
                      bool is_scheduled)
{
    if (is_scheduled && tally->settings.graph_ends)
        thread->graph.unseen_nodes = thread->graph.head.node_count;
    return thread->graph.tokens ? see_shape(tally, thread, address) : 0;
}

INLINE void read_head(const struct tally *tally, struct thread_state *thread, uint64_t address)
{
    if (tally->settings.op_count)
        host_read(&thread->graph.head, sizeof thread->graph.head, address);
}

/* Its memory does not look like a graph's. */
INLINE void refuse_graph(struct tally *tally, struct thread_state *thread)
{
    thread->graph.head.node_count = 0;
    ADD(tally->totals.bad_graphs, 1);
    end_trace(tally, &thread->step);
}

/* The graph of the latest ubatch. */
INLINE void see_graph(struct tally *tally, struct thread_state *thread, uint64_t address,
                      uint64_t now)
{
    read_head(tally, thread, address);
    /* A bin's first graph had to be built, and is to stand for others that need not be. */
    if (!bin_busy_ns(&tally->totals.bins[below(thread->step.bin, BINS)]) &&
        thread->step.graphs == 1)
        thread->step.first_graph_ns = now;
    if (thread->step.traced && thread->graph.head.node_count &&
        !read_node(&tally->settings, thread, 0))
        refuse_graph(tally, thread);
    take_graph(tally, thread, address, true);
}

/* One that no ubatch has told of. `owner` is the function that it came through, and
 * thread->record has the time. */
SHARED int begin_graph(struct tally *tally, struct thread_state *thread, uint32_t owner,
                       uint64_t scheduler, uint64_t address)
{
    const struct settings *settings = &tally->settings;
    struct totals *totals = &tally->totals;
    struct call *call = &thread->call;
    struct graph *graph = &thread->graph;
    uint64_t now = thread->record.now_ns;
    bool is_whole = thread->is_whole;
    __builtin_memset(graph, 0, sizeof *graph);
    read_head(tally, thread, address);
    bool is_bad = !count_tokens(settings, thread);
    if (is_bad)
        graph->head.node_count = 0;
    if (!is_in_llama(call, now)) {
        /* The rest of a step that began before we came is not a step. */
        bool is_part = owner == OWNER_GRAPH && settings->op_count && !graph->head.size &&
                       !graph->tokens && !is_bad;
        if (is_part && (totals->whole_graphs || (settings->expects_steps && !totals->contexts)))
            return 0;
        if (totals->hits[SITE_CALL_END] && !is_whole)
            ADD(totals->loose_graphs, 1);
        if (!settings->graph_ends && !is_whole) {
            ADD(totals->lost, 1);
            host_wake_monitor();
            return 0;
        }
        begin_call(tally, thread, owner, 0, now);
        thread->record.now_ns = now;
    } else if (!graph->tokens && !is_bad && totals->hits[SITE_UBATCH]) {
        return 0; /* it moves the cache, which is part of the step that follows */
    }
    /* llama may replace its scheduler at any time. */
    call->context = call->llama ? call->llama : scheduler ? scheduler : graph->model_key;
    RUN(record_graph, 0);
    add_to_step(tally, thread, now);
    take_graph(tally, thread, address, scheduler);
    if (is_bad)
        refuse_graph(tally, thread);
    return 0;
}

SHARED int hand_over(struct tally *tally, struct thread_state *thread, uint32_t backend,
                     uint64_t now)
{
    thread->graph_start_ns = now;
    if (backend > BACKEND_BLAS && !thread->call.on_device) {
        thread->call.on_device = true;
        ADD(tally->totals.loose_graphs, 1);
    }
    thread->graph.backends |= 1u << backend;
    if (backend == BACKEND_CPU || thread->graph.timed_backends >> backend & 1 ||
        !is_traced(tally, thread))
        return 0;
    __builtin_memset(&thread->tensor, 0, sizeof thread->tensor);
    return open_op(tally, thread, FIRST_BACKEND + backend, 0, now);
}

SHARED uint32_t backend_index(const struct tally *tally, struct thread_state *thread,
                              uint64_t backend)
{
    uint64_t guid, index = 0;
    host_read(thread->slice.guid, sizeof thread->slice.guid, read_pointer(backend));
    __builtin_memcpy(&guid, WORDS(thread->slice.guid), sizeof guid);
    while (index < BACKEND_SLOTS - 1 && tally->settings.backends[index] != guid)
        index++;
    return (uint32_t)index;
}

SHARED int begin_split(struct tally *tally, struct thread_state *thread, uint64_t backend,
                       uint64_t now)
{
    if (!thread->call.graphs || thread->call.owner == OWNER_NONE)
        return 0;
    close_graph(tally, thread, now);
    thread->graph.unseen_nodes = 0;
    return hand_over(tally, thread, backend_index(tally, thread, backend), now);
}

/* clang inlines the function that begins a split. Nodes that the CPU has not had still tell that
 * another back end is at work, and the copies of the inputs tell which. */
SHARED int infer_split(struct tally *tally, struct thread_state *thread, uint64_t now)
{
    if (!thread->graph.unseen_nodes || thread->graph_start_ns || !tally->settings.graph_ends ||
        thread->call.owner == OWNER_NONE)
        return 0;
    uint64_t index = 0;
    while (index < BACKEND_SLOTS - 1 &&
           tally->settings.backend_initials[index] != thread->graph.device)
        index++;
    return hand_over(tally, thread, index == BACKEND_CPU ? BACKEND_SLOTS - 1 : (uint32_t)index,
                     now);
}

/* The CPU takes a part of the scheduler's graph. */
INLINE void see_nodes(struct tally *tally, struct thread_state *thread, uint64_t part, uint64_t now)
{
    uint32_t unseen = thread->graph.unseen_nodes;
    if (!unseen)
        return;
    uint32_t count = read_word(part + __builtin_offsetof(struct graph_copy, node_count));
    thread->graph.unseen_nodes = unseen > count ? unseen - count : 0;
    close_graph(tally, thread, now);
}

/* The function that owns the call has returned. A device may still be at work. */
SHARED int leave_call(struct tally *tally, struct thread_state *thread, uint32_t owner,
                      uint64_t now)
{
    struct call *call = &thread->call;
    const uint64_t *hits = tally->totals.hits;
    bool has_begun = owner == OWNER_LLAMA ? hits[SITE_CALL] : tally->totals.last_begin_ns;
    if (call->owner == OWNER_NONE && !has_begun)
        tally->totals.joined_ns = now;
    if (call->owner != owner && !(owner == OWNER_LLAMA && is_in_llama(call, now)))
        return 0;
    call->returned_ns = now;
    if (!call->graphs)
        return 0;
    if (!call->on_device)
        return end_call(tally, thread, now);
    call->owner = OWNER_DEVICE;
    tally->totals.last_end_ns = now;
    return 0;
}

/* A scheduler waits for its back ends one by one, so the end of one is not yet the call's. */
INLINE bool ends_call(const struct call *call, uint32_t site)
{
    return site == SITE_WAITED ? call->owner == OWNER_DEVICE && call->is_direct
                               : call->owner == OWNER_DEVICE || call->owner == OWNER_BACKEND;
}

/* A program with no scheduler hands a back end a whole graph. The CPU's are seen when it begins. */
INLINE int begin_direct(struct tally *tally, struct thread_state *thread, bool waits,
                        uint64_t backend, uint64_t graph)
{
    uint64_t now = thread->record.now_ns;
    if (thread->call.owner == OWNER_BACKEND && !waits)
        return 0; /* the function that waits has called the one that does not */
    ADD(tally->totals.whole_graphs, 1);
    if (backend_index(tally, thread, backend) <= BACKEND_BLAS)
        return 0;
    begin_graph(tally, thread, OWNER_BACKEND, 0, graph);
    if (thread->call.owner != OWNER_BACKEND)
        return 0;
    thread->call.is_direct = true;
    begin_split(tally, thread, backend, now);
    return waits ? 0 : leave_call(tally, thread, OWNER_BACKEND, now);
}

/* Every event but an op. */
INLINE void account(struct tally *tally, struct thread_state *thread, uint32_t site,
                    const uint64_t arguments[ARGUMENTS], uint64_t now)
{
    struct call *call = &thread->call;
    uint64_t first = arguments[0], second = arguments[1];
    if (call->epoch != tally->settings.epoch) {
        __builtin_memset(call, 0, sizeof *call);
        __builtin_memset(&thread->step, 0, sizeof thread->step);
        thread->op_start_ns = thread->graph_start_ns = 0;
        call->epoch = tally->settings.epoch;
    }
    bool in_graph = (call->owner == OWNER_LLAMA || call->owner == OWNER_SCHED) && call->graphs;
    /* The function that waits calls the one that does not. */
    bool is_repeat = site == SITE_SCHED && thread->is_whole && in_graph;
    thread->is_whole = site == SITE_WHOLE;
    thread->record.now_ns = now;

    if (site == SITE_CALL) {
        begin_call(tally, thread, OWNER_LLAMA, first, now);
    } else if (site == SITE_CALL_END) {
        leave_call(tally, thread, OWNER_LLAMA, now);
    } else if (site == SITE_UBATCH) {
        begin_ubatch(tally, thread, arguments, now);
    } else if (site >= SITE_TRIM && site <= SITE_FREE) {
        record_change(tally, thread, site - SITE_TRIM + RECORD_TRIM, arguments);
        if (site == SITE_FREE)
            RUN(end_context, 0);
    } else if (site == SITE_SCHED && in_graph && call->has_ubatch) {
        see_graph(tally, thread, second, now);
    } else if ((site == SITE_SCHED && !is_repeat) || site == SITE_WHOLE) {
        ADD(tally->totals.whole_graphs, 1);
        begin_graph(tally, thread, OWNER_SCHED, first, second);
    } else if (site == SITE_WHOLE_END) {
        if (call->owner == OWNER_DEVICE || (call->owner == OWNER_SCHED && !call->has_ubatch))
            end_call(tally, thread, now);
    } else if (site == SITE_SCHED_END) {
        infer_split(tally, thread, now);
        if (!call->on_device)
            close_graph(tally, thread, now);
        leave_call(tally, thread, OWNER_SCHED, now);
    } else if (site == SITE_SYNC_END || site == SITE_WAITED) {
        if (ends_call(call, site))
            end_call(tally, thread, now);
    } else if (site == SITE_SPLIT || site == SITE_DIRECT) {
        /* A scheduler's split is a view, whose size is 0. */
        if (call->owner != OWNER_LLAMA && call->owner != OWNER_SCHED && read_word(second))
            begin_direct(tally, thread, site == SITE_DIRECT, first, second);
        else if (site == SITE_SPLIT)
            begin_split(tally, thread, first, now);
    } else if (site == SITE_GRAPH) {
        if (!in_graph)
            begin_graph(tally, thread, OWNER_GRAPH, 0, first);
        else
            see_nodes(tally, thread, first, now);
        if (call->owner != OWNER_NONE && call->graphs && !thread->graph_start_ns)
            thread->graph_start_ns = now;
    } else if (site == SITE_GRAPH_END) {
        close_graph(tally, thread, now);
        infer_split(tally, thread, now);
        leave_call(tally, thread, OWNER_GRAPH, now);
    }
    ADD(tally->totals.counting_ns, host_now() - now);
}
