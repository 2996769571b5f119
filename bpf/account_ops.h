/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* An op lasts from its start to the next event on its thread. */
#pragma once

#include "account_nodes.h"

SHARED int emit_slice(struct tally *tally, struct thread_state *thread, uint32_t kind,
                      uint64_t start_ns, uint64_t end_ns)
{
    thread->slice.kind = (uint16_t)kind;
    thread->slice.model = (uint16_t)MODEL_OF_BIN(thread->step.bin);
    uint32_t phase = thread->slice.phase = PHASE_OF_BIN(thread->step.bin);
    thread->slice.decode = phase == PHASE_DECODE ? thread->step.tokens : 0;
    thread->slice.prefill = phase == PHASE_PREFILL ? thread->step.tokens : 0;
    thread->slice.start_ns = start_ns;
    thread->slice.end_ns = end_ns;
    if (!host_emit(thread))
        ADD(tally->totals.dropped, 1);
    thread->slice.op = thread->slice.slot = 0;
    __builtin_memset(thread->slice.name, 0, sizeof thread->slice.name);
    __builtin_memset(&thread->slice.tensor, 0, sizeof thread->slice.tensor);
    __builtin_memset(thread->slice.sources, 0, sizeof thread->slice.sources);
    return 0;
}

INLINE void describe_tensor(struct slice_tensor *to, uint64_t tensor)
{
    to->address = tensor;
    if (tensor)
        host_read(to->shape, sizeof to->shape, tensor + TENSOR_SHAPE);
}

SHARED int describe_slice(struct thread_state *thread, uint64_t tensor)
{
    thread->slice.slot = thread->slot;
    if (!tensor)
        return 0;
    thread->slice.op = thread->tensor.op;
    COPY_WORDS(thread->slice.name, thread->tensor.name);
    thread->slice.tensor.address = tensor;
    COPY_WORDS(thread->slice.tensor.shape, thread->tensor.shape);
    for (uint32_t i = 0; i < SLICE_SOURCES; i++)
        describe_tensor(&thread->slice.sources[i], thread->tensor.sources[i]);
    return 0;
}

/* A step whose probes were taken out under it is no longer a whole sample. */
INLINE bool is_traced(const struct tally *tally, const struct thread_state *thread)
{
    return thread->step.traced && thread->step.window == tally->settings.window;
}

SHARED int close_op(struct tally *tally, struct thread_state *thread, uint64_t now)
{
    uint64_t start = thread->op_start_ns;
    thread->op_start_ns = 0;
    if (!start || !is_traced(tally, thread))
        return 0;
    uint64_t ns = now - start;
    uint64_t bin = below(thread->step.bin, BINS), slot = below(thread->slot, SLOTS);
    ADD(tally->op_latency[bin][slot][below(bucket_of(ns), BUCKETS)], 1);
    ADD(tally->op_ns[bin][slot], ns);
    thread->step.ops++;
    thread->step.ops_ns += ns;

    uint64_t place = thread->node;
    OPAQUE(place);
    if (place < NODES) {
        ADD(tally->nodes[place].ns, ns);
        ADD(tally->nodes[place].calls, 1);
    }
    return thread->step.sliced ? emit_slice(tally, thread, SLICE_OP, start, now) : 0;
}

/* The open op starts now, and the time since it was opened is ours. */
INLINE void leave_out_own_work(struct thread_state *thread)
{
    uint64_t opened_ns = thread->op_start_ns;
    thread->op_start_ns = host_now();
    thread->step.inside_ns += thread->op_start_ns - opened_ns;
}

/* `tensor` has been read into the thread. It is 0 for what is no single op. */
INLINE void begin_op(struct tally *tally, struct thread_state *thread, uint32_t slot,
                     uint64_t tensor, uint64_t start_ns)
{
    thread->slot = slot;
    thread->op_start_ns = start_ns;
    if (thread->step.detailed)
        open_node(tally, thread);
    if (thread->step.sliced)
        describe_slice(thread, tensor);
}

SHARED int open_op(struct tally *tally, struct thread_state *thread, uint32_t slot, uint64_t tensor,
                   uint64_t now)
{
    begin_op(tally, thread, slot, tensor, now);
    /* Otherwise our work is less than the look at the clock would be. */
    if (thread->step.detailed || thread->step.sliced)
        leave_out_own_work(thread);
    return 0;
}

SHARED int close_graph(struct tally *tally, struct thread_state *thread, uint64_t now)
{
    close_op(tally, thread, now);
    if (thread->graph_start_ns && thread->step.sliced)
        emit_slice(tally, thread, SLICE_GRAPH, thread->graph_start_ns, now);
    thread->graph_start_ns = 0;
    return 0;
}

SHARED uint32_t slot_of(const struct settings *settings, const struct tensor_copy *tensor,
                        bool fused)
{
    uint32_t op = tensor->op, kind = tensor->parameters[0];
    if (op == 0 || op >= settings->op_count)
        return SLOTS;
    for (uint32_t i = 0; fused && i < FUSED_SLOTS; i++)
        if (settings->fused[i] == op)
            return FIRST_FUSED + i;
    if (op == settings->unary && kind < UNARY_SLOTS)
        return FIRST_UNARY + kind;
    if (op == settings->glu && kind < GLU_SLOTS)
        return FIRST_GLU + kind;
    return op < OP_SLOTS ? op : OP_SLOTS - 1;
}

/* For thread 0 only. */
INLINE void account_op(struct tally *tally, struct thread_state *thread, uint64_t tensor,
                       bool fused, uint64_t now)
{
    if (!thread->graph_start_ns || !is_traced(tally, thread))
        return;
    close_op(tally, thread, now);
    if (thread->step.detailed || thread->step.sliced)
        host_read(&thread->tensor, sizeof thread->tensor, tensor);
    else /* the op and its first parameter */
        host_read((char *)&thread->tensor + TENSOR_OP, 2 * sizeof(uint32_t), tensor + TENSOR_OP);
    uint32_t slot = slot_of(&tally->settings, &thread->tensor, fused);
    if (slot < SLOTS)
        open_op(tally, thread, slot, tensor, now);
    else
        ADD(tally->totals.lost, 1);
}
