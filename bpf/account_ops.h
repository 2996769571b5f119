/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* An op lasts from its start to the next event on its lane. */
#pragma once

#include "account_nodes.h"

SHARED int emit_slice(struct tally *tally, struct lane *lane, uint32_t kind, uint64_t start_ns,
                      uint64_t end_ns)
{
    lane->slice.kind = kind;
    lane->slice.phase = lane->step.phase;
    lane->slice.decode = lane->step.decode;
    lane->slice.prefill = lane->step.prefill;
    lane->slice.start_ns = start_ns;
    lane->slice.end_ns = end_ns;
    if (!host_emit(lane))
        ADD(tally->totals.dropped, 1);
    lane->slice.op = lane->slice.slot = 0;
    __builtin_memset(lane->slice.name, 0, sizeof lane->slice.name);
    __builtin_memset(&lane->slice.tensor, 0, sizeof lane->slice.tensor);
    __builtin_memset(lane->slice.sources, 0, sizeof lane->slice.sources);
    return 0;
}

INLINE void describe_tensor(struct slice_tensor *to, uint64_t tensor)
{
    to->address = tensor;
    if (tensor)
        host_read(to->shape, sizeof to->shape, tensor + TENSOR_SHAPE);
}

SHARED int describe_slice(struct lane *lane, uint64_t tensor)
{
    lane->slice.slot = lane->slot;
    if (!tensor)
        return 0;
    lane->slice.op = lane->tensor.op;
    COPY_WORDS(lane->slice.name, lane->tensor.name);
    lane->slice.tensor.address = tensor;
    COPY_WORDS(lane->slice.tensor.shape, lane->tensor.shape);
    for (uint32_t i = 0; i < SLICE_SOURCES; i++)
        describe_tensor(&lane->slice.sources[i], lane->tensor.sources[i]);
    return 0;
}

/* A step whose probes were taken out under it is no longer a whole sample. */
INLINE bool is_traced(const struct tally *tally, const struct lane *lane)
{
    return lane->step.traced && lane->step.window == tally->settings.window;
}

SHARED int close_op(struct tally *tally, struct lane *lane, uint64_t now)
{
    uint64_t start = lane->op_start_ns;
    lane->op_start_ns = 0;
    if (!start || !is_traced(tally, lane))
        return 0;
    uint64_t whole = now - start, hit = tally->settings.hit_ns;
    /* The sums may go down: a floor under each op would inflate the smallest. */
    uint64_t ns = whole - hit;
    uint64_t phase = below(lane->step.phase, PHASES), slot = below(lane->slot, SLOTS);
    ADD(tally->op_latency[phase][slot][below(bucket_of(whole > hit ? ns : 0), BUCKETS)], 1);
    ADD(tally->op_ns[phase][slot], ns);
    lane->step.ops++;
    lane->step.removed_ns += hit;

    uint64_t place = lane->node;
    OPAQUE(place);
    if (place < NODES) {
        ADD(tally->nodes[place].ns, ns);
        ADD(tally->nodes[place].calls, 1);
    }
    return lane->step.sliced ? emit_slice(tally, lane, SLICE_OP, start, now) : 0;
}

/* The open op starts now, and the time since it was opened is ours. */
INLINE void leave_out_own_work(struct lane *lane)
{
    uint64_t opened_ns = lane->op_start_ns;
    lane->op_start_ns = host_now();
    lane->step.inside_ns += lane->op_start_ns - opened_ns;
}

/* `tensor` has been read into the lane. It is 0 for another back end's graph. */
SHARED int open_op(struct tally *tally, struct lane *lane, uint32_t slot, uint64_t tensor,
                   uint64_t now)
{
    lane->slot = slot;
    lane->op_start_ns = now;
    if (lane->step.detailed)
        open_node(tally, lane);
    if (lane->step.sliced)
        describe_slice(lane, tensor);
    /* Otherwise our work is less than the look at the clock would be. */
    if (lane->step.detailed || lane->step.sliced)
        leave_out_own_work(lane);
    return 0;
}

SHARED int close_graph(struct tally *tally, struct lane *lane, uint64_t now)
{
    close_op(tally, lane, now);
    if (lane->graph_start_ns && lane->step.sliced)
        emit_slice(tally, lane, SLICE_GRAPH, lane->graph_start_ns, now);
    lane->graph_start_ns = 0;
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
INLINE void account_op(struct tally *tally, struct lane *lane, uint64_t tensor, bool fused,
                       uint64_t now)
{
    if (!lane->graph_start_ns || !is_traced(tally, lane))
        return;
    lane->step.hits++;
    close_op(tally, lane, now);
    if (lane->step.detailed || lane->step.sliced)
        host_read(&lane->tensor, sizeof lane->tensor, tensor);
    else /* the op and its first parameter */
        host_read((char *)&lane->tensor + TENSOR_OP, 2 * sizeof(uint32_t), tensor + TENSOR_OP);
    uint32_t slot = slot_of(&tally->settings, &lane->tensor, fused);
    if (slot < SLOTS)
        open_op(tally, lane, slot, tensor, now);
    else
        ADD(tally->totals.lost, 1);
}
