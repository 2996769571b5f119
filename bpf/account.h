/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Turns the events of a thread into the tally. The BPF programs and the preload hook both compile
 * this, so they cannot disagree. */
#pragma once

#include "account_ops.h"
#include "account_tokens.h"

/* A longer pause before a decode step is idleness, not work between tokens. */
enum { LONGEST_GAP_NS = 1000000000, REFUSAL_NS = 100000000, STEPS_ALWAYS_DETAILED = 16 };

INLINE void end_trace(struct tally *tally, struct step *step)
{
    if (!step->traced)
        return;
    step->traced = false;
    ADD(tally->totals.traces_ended, 1);
    if (tally->totals.hits[SITE_OP] >= tally->settings.trace_below)
        host_wake_monitor();
}

INLINE void count_tokens(struct totals *totals, const struct step *step, uint64_t ns)
{
    ADD(totals->decode, step->decode);
    ADD(totals->prefill, step->prefill);
    ADD(totals->decode_ns, step->decode ? ns : 0);
    ADD(totals->prefill_ns, step->prefill ? ns : 0);
    ADD(totals->sequences, step->sequences);
    if (step->decode && step->prefill) {
        ADD(totals->mixed_steps, 1);
        ADD(totals->mixed_ns, ns);
    }
    if (step->inferred)
        ADD(totals->inferred_steps, 1);
}

INLINE void count_step(struct step_sums *sums, const struct step *step, uint64_t now)
{
    ADD(sums->ns, now - step->start_ns);
    ADD(sums->work_ns, now - step->first_graph_ns);
    ADD(sums->tokens, step->decode + step->prefill);
    ADD(sums->count, 1);
}

INLINE void count_trace(struct phase_tally *phase, const struct step *step, uint64_t now)
{
    ADD(phase->ops, step->ops);
    ADD(phase->hits, step->hits);
    ADD(phase->inside_ns, step->inside_ns);
    ADD(phase->removed_ns, step->removed_ns + step->inside_ns);
    ADD(phase->detailed, step->detailed);
    count_step(&phase->traced, step, now);
}

SHARED int end_step(struct tally *tally, struct thread_state *thread, uint64_t now)
{
    struct totals *totals = &tally->totals;
    struct step *step = &thread->step;
    struct phase_tally *phase = &totals->phases[below(step->phase, PHASES)];
    uint64_t ns = now - step->start_ns;
    close_graph(tally, thread, now);
    if (step->sliced)
        emit_slice(tally, thread, SLICE_STEP, step->start_ns, now);
    count_tokens(totals, step, ns);
    ADD(totals->graphs, step->graphs);
    ADD(phase->latency[below(bucket_of(ns), BUCKETS)], 1);
    if (is_traced(tally, thread))
        count_trace(phase, step, now);
    else
        count_step(&phase->plain, step, now);
    ADD(totals->inside_ns, step->inside_ns);
    if (step->op_hits_before == totals->hits[SITE_OP] && !step->prefill)
        totals->recent_work_ns +=
            (int64_t)(now - step->first_graph_ns - totals->recent_work_ns) >> 1;
    totals->last_end_ns = now;
    step->owner = OWNER_NONE;
    end_trace(tally, step);
    return time_prompts(tally, step, now);
}

SHARED int begin_step(struct tally *tally, struct thread_state *thread, uint32_t owner,
                      uint64_t context, uint64_t now)
{
    const struct settings *settings = &tally->settings;
    struct step *step = &thread->step;
    /* A step that never returned has thrown. A device that nobody waited for has had its time,
     * unless the engine went idle, and then only its tokens are known. */
    bool abandoned = step->owner != OWNER_DEVICE || now - step->returned_ns > LONGEST_GAP_NS;
    if (step->owner != OWNER_NONE && step->graphs && abandoned)
        ADD(tally->totals.lost, 1);
    if (step->owner == OWNER_DEVICE)
        end_step(tally, thread, abandoned ? step->returned_ns : now);
    end_trace(tally, step);

    __builtin_memset(step, 0, sizeof *step);
    step->owner = owner;
    step->context = context;
    step->start_ns = now;
    step->phase = PHASE_GRAPH;
    step->epoch = settings->epoch;
    thread->op_start_ns = thread->graph_start_ns = 0;
    thread->node = NO_NODE;
    step->op_hits_before = tally->totals.hits[SITE_OP];
    step->window = settings->window;
    step->traced = step->op_hits_before < settings->trace_below ||
                   tally->totals.traces_begun < settings->traces_owed;
    step->sliced = step->traced & (settings->timeline != 0);
    if (step->traced)
        ADD(tally->totals.traces_begun, 1);
    return 0;
}

/* A step is real from its first graph: the engine may still refuse a batch. */
INLINE void start_work(struct tally *tally, struct step *step, uint64_t now)
{
    struct totals *totals = &tally->totals;
    set_phase(step);
    step->first_graph_ns = now;
    uint64_t gap = step->start_ns - totals->last_end_ns;
    if (step->decode && totals->last_end_ns >= totals->last_begin_ns && gap < LONGEST_GAP_NS)
        ADD(totals->between_ns, gap);
    totals->last_decode = step->decode;
    totals->last_prefill = step->prefill;
    totals->last_begin_ns = step->start_ns;
    uint64_t number = totals->phases[below(step->phase, PHASES)].traced.count;
    step->detailed = step->traced && (step->prefill || number < STEPS_ALWAYS_DETAILED ||
                                      !(number & tally->settings.detail_mask));
}

/* `owner` is the function that the graph came through. */
SHARED int begin_graph(struct tally *tally, struct thread_state *thread, uint32_t owner,
                       uint64_t address, uint64_t now)
{
    const struct settings *settings = &tally->settings;
    struct totals *totals = &tally->totals;
    struct step *step = &thread->step;
    /* A probe near a return may be passed on the way to the work too, but not long before it. */
    bool refused = !step->graphs && step->returned_ns && now - step->returned_ns > REFUSAL_NS;
    bool loose = step->owner != OWNER_LLAMA || refused;
    struct graph_head graph = { 0 };
    int64_t tokens = 0;
    if (settings->op_count && (loose || !step->tokens_known || step->traced)) {
        host_read(&graph, sizeof graph, address);
        tokens = tokens_in_graph(settings, thread, &graph);
    }
    if (loose) {
        /* The rest of a step that began before we came is not a step. */
        bool is_part = owner == OWNER_GRAPH && settings->op_count && !graph.size && !tokens;
        if (is_part && (totals->whole_graphs || (settings->expects_steps && !totals->sequences)))
            return 0;
        if (totals->hits[SITE_STEP_END])
            ADD(totals->loose_graphs, 1);
        if (!settings->graph_ends) {
            ADD(totals->lost, 1);
            host_wake_monitor();
            return 0;
        }
        begin_step(tally, thread, owner, 0, now);
    }
    if (tokens < 0) {
        ADD(totals->bad_graphs, 1);
        end_trace(tally, step);
    } else if (tokens && !step->tokens_known) {
        add_graph_tokens(settings, thread, &graph, (uint32_t)tokens);
    }
    if (!step->graphs++)
        start_work(tally, step, now);
    return 0;
}

SHARED int begin_split(struct tally *tally, struct thread_state *thread, uint64_t backend,
                       uint64_t now)
{
    if (!thread->step.graphs || thread->step.owner == OWNER_NONE)
        return 0;
    close_graph(tally, thread, now);
    uint64_t guid, index = 0;
    host_read(thread->slice.guid, sizeof thread->slice.guid, read_pointer(backend));
    __builtin_memcpy(&guid, WORDS(thread->slice.guid), sizeof guid);
    while (index < BACKEND_SLOTS - 1 && tally->settings.backends[index] != guid)
        index++;
    thread->graph_start_ns = now;
    if (index > BACKEND_BLAS && !thread->step.on_device) {
        thread->step.on_device = true;
        ADD(tally->totals.loose_graphs, 1);
    }
    if (index == BACKEND_CPU || !is_traced(tally, thread))
        return 0;
    __builtin_memset(&thread->tensor, 0, sizeof thread->tensor);
    return open_op(tally, thread, FIRST_BACKEND + (uint32_t)index, 0, now);
}

/* The function that owns the step has returned. A device may still be at work. */
SHARED int leave_step(struct tally *tally, struct thread_state *thread, uint32_t owner,
                      uint64_t now)
{
    struct step *step = &thread->step;
    if (step->owner != owner)
        return 0;
    step->returned_ns = now;
    if (!step->graphs)
        return 0;
    if (!step->on_device)
        return end_step(tally, thread, now);
    step->owner = OWNER_DEVICE;
    tally->totals.last_end_ns = now;
    return 0;
}

/* Every event but an op. `first` and `second` are the function's arguments. */
INLINE void account(struct tally *tally, struct thread_state *thread, uint32_t site, uint64_t first,
                    uint64_t second, uint64_t now)
{
    struct step *step = &thread->step;
    if (step->epoch != tally->settings.epoch) {
        __builtin_memset(step, 0, sizeof *step);
        thread->op_start_ns = thread->graph_start_ns = 0;
        step->epoch = tally->settings.epoch;
    }
    bool in_step = step->owner == OWNER_LLAMA || step->owner == OWNER_SCHED;

    if (site == SITE_DECODE) {
        begin_step(tally, thread, OWNER_LLAMA, first, now);
        tokens_from_batch(thread, second);
    } else if (site == SITE_PROCESS) {
        /* The newest llama_decode passes its batch on through here. */
        if (step->owner != OWNER_LLAMA || step->graphs || step->context != first ||
            !step->tokens_known)
            begin_step(tally, thread, OWNER_LLAMA, first, now);
    } else if (site == SITE_STEP_END) {
        leave_step(tally, thread, OWNER_LLAMA, now);
    } else if (site == SITE_SCHED) {
        ADD(tally->totals.whole_graphs, 1);
        begin_graph(tally, thread, OWNER_SCHED, second, now);
    } else if (site == SITE_SCHED_END) {
        if (!step->on_device)
            close_graph(tally, thread, now);
        leave_step(tally, thread, OWNER_SCHED, now);
    } else if (site == SITE_SYNC_END) {
        if (step->owner == OWNER_DEVICE)
            end_step(tally, thread, now);
    } else if (site == SITE_SPLIT) {
        begin_split(tally, thread, first, now);
    } else if (site == SITE_GRAPH) {
        if (!in_step || !step->graphs)
            begin_graph(tally, thread, OWNER_GRAPH, first, now);
        if (step->owner != OWNER_NONE && !thread->graph_start_ns)
            thread->graph_start_ns = now;
    } else if (site == SITE_GRAPH_END) {
        close_graph(tally, thread, now);
        leave_step(tally, thread, OWNER_GRAPH, now);
    }
}
