/* Counts a graph's spans in the tally, as ops like the CPU's that each have a device. */
#pragma once

#include <sys/param.h>

#include "bpf/account_graphs.h"
#include "bpf/account_ops.h"
#include "hook/reading.h"
#include "hook/spans.h"

/* A share of what was measured that an op keeps, however costly the wait is taken to be. */
enum { KEPT_ONE_IN = 16 };

/* The engine's own functions. */
struct ggml_calls {
    const char *(*op_name)(uint32_t op);
    const char *(*buffer_name)(uint64_t buffer);
    bool (*buffer_is_host)(uint64_t buffer);
    void (*tensor_get)(uint64_t tensor, void *to, size_t offset, size_t size);
    void (*set_callback)(void *scheduler, void *callback, void *data);
    int (*copies)(void *scheduler);
    int (*backend_count)(void *scheduler);
    void *(*backend)(void *scheduler, int index);
    const char *(*backend_name)(void *backend);
    void (*synchronize)(void *owner);
};

struct counting {
    struct tally *tally;
    struct thread_state *state;
    struct ggml_calls ggml;
    uint64_t buffer;               /* of the latest op */
    char device[DEVICE_NAME_SIZE]; /* that has this buffer; empty for the host */
};

INLINE bool is_view(const struct settings *settings, uint32_t op)
{
    return op < OP_SLOTS && settings->empty_ops[op / 64] >> op % 64 & 1;
}

/* Leaves the name of a tensor's device in counting->device. */
static void find_device(struct counting *counting, const struct tensor_copy *tensor)
{
    if (tensor->buffer == counting->buffer)
        return;
    counting->buffer = tensor->buffer;
    memset(counting->device, 0, sizeof counting->device);
    if (!is_readable(tensor->buffer, 1) || counting->ggml.buffer_is_host(tensor->buffer))
        return;
    const char *name = counting->ggml.buffer_name(tensor->buffer);
    for (size_t i = 0; name && i < sizeof counting->device - 1 && name[i]; i++)
        counting->device[i] = name[i];
}

static uint8_t device_slot(struct tally *tally, const struct device_op *op)
{
    uint64_t count = below(tally->totals.device_ops, SLOT_BETWEEN - FIRST_DEVICE + 1), index = 0;
    for (; index < count; index++) {
        const struct device_op *known = &tally->device_ops[index];
        bool is_same = known->has_more_parts == op->has_more_parts;
        for (int i = 0; i < FUSED_PARTS; i++)
            is_same &= known->parts[i] == op->parts[i];
        if (is_same && same_text(op->device, known->device))
            return (uint8_t)(FIRST_DEVICE + index);
    }
    if (FIRST_DEVICE + index == SLOT_BETWEEN)
        return SLOT_OVERFLOW;
    tally->device_ops[index] = *op;
    __atomic_store_n(&tally->totals.device_ops, index + 1, __ATOMIC_RELEASE);
    return (uint8_t)(FIRST_DEVICE + index);
}

static void add_part(struct device_op *op, const struct settings *settings,
                     const struct tensor_copy *tensor)
{
    uint32_t slot = slot_of(settings, tensor, false), count = 0;
    while (count < FUSED_PARTS && op->parts[count])
        count++;
    if (slot == SLOTS || is_view(settings, tensor->op))
        return;
    if (count < FUSED_PARTS)
        op->parts[count] = (uint8_t)slot;
    else
        op->has_more_parts = true;
}

/* A kind of op that begins with state->tensor. */
static struct device_op first_part(struct counting *counting)
{
    struct device_op op = { .has_more_parts = false };
    find_device(counting, &counting->state->tensor);
    memcpy(op.device, counting->device, sizeof op.device);
    add_part(&op, &counting->tally->settings, &counting->state->tensor);
    return op;
}

/* The first node from `index` on that has this label, read into state->tensor, or `end`. */
static uint32_t find_node(struct counting *counting, uint32_t label, uint32_t index, uint32_t end)
{
    const struct tensor_copy *node = &counting->state->tensor;
    for (; index < end && read_node(&counting->tally->settings, counting->state, index); index++) {
        uint32_t of_op = hash_text(0, counting->ggml.op_name(node->op), LONGEST_LABEL);
        if (hash_text(of_op, node->name, sizeof node->name) != label)
            continue;
        find_device(counting, node);
        if (counting->device[0])
            return index;
    }
    return end;
}

/* Gives each labelled span its tensor and slot. The labels come in the graph's order. */
static bool match_labels(struct counting *counting, struct device_spans *spans)
{
    struct thread_state *state = counting->state;
    const struct settings *settings = &counting->tally->settings;
    uint32_t next = 0, count = 0, nodes = state->graph.head.node_count;
    for (uint32_t i = 0; i < spans->count; i++) {
        struct device_span span = spans->at[i];
        /* An op that is cut by a submission has its label again. So has one just like it. */
        uint32_t end = span.may_go_on ? next : nodes;
        while (end < nodes && read_node(settings, state, end++) &&
               is_view(settings, state->tensor.op))
            continue;
        uint32_t index = find_node(counting, span.label, next, end);
        if (index == end && !(span.may_go_on && count))
            return false;
        if (index == end) {
            spans->at[count - 1].ns += span.ns;
            spans->at[count - 1].idle_ns += span.idle_ns;
            continue;
        }
        struct device_op op = first_part(counting);
        for (next = index + 1; next < index + span.nodes && read_node(settings, state, next);
             next++)
            add_part(&op, settings, &state->tensor);
        span.tensor = read_pointer(state->graph.head.nodes + index * sizeof span.tensor);
        span.slot = device_slot(counting->tally, &op);
        spans->at[count++] = span;
    }
    spans->count = count;
    return true;
}

/* The price of a wait, for each slot: the mean of the cheapest kind of op on its device, which is
 * nearly all wait. An empty graph would not do, as it is never sent to the device. */
static void price_waits(const struct tally *tally, const struct device_spans *spans,
                        uint64_t prices_ns[DEVICE_SLOTS])
{
    uint64_t ns[DEVICE_SLOTS] = { 0 }, calls[DEVICE_SLOTS] = { 0 };
    for (const struct device_span *span = spans->at; span < spans->at + spans->count; span++) {
        ns[span->slot - FIRST_DEVICE] += span->ns;
        calls[span->slot - FIRST_DEVICE]++;
    }
    for (int slot = 0; slot < DEVICE_SLOTS; slot++) {
        prices_ns[slot] = UINT64_MAX;
        for (int other = 0; calls[slot] && other < DEVICE_SLOTS; other++)
            if (calls[other] && ns[other] / calls[other] < prices_ns[slot] &&
                same_text(tally->device_ops[slot].device, tally->device_ops[other].device))
                prices_ns[slot] = ns[other] / calls[other];
    }
}

/* Returns how much it took out in all. */
static uint64_t take_waits_out(const struct tally *tally, struct device_spans *spans)
{
    uint64_t all_ns = 0, prices_ns[DEVICE_SLOTS];
    price_waits(tally, spans, prices_ns);
    for (struct device_span *span = spans->at; span < spans->at + spans->count; span++) {
        uint64_t ns = MIN(prices_ns[span->slot - FIRST_DEVICE], span->ns - span->ns / KEPT_ONE_IN);
        span->ns -= ns;
        all_ns += ns;
    }
    return all_ns;
}

static void count_span(struct counting *counting, const struct device_span *span)
{
    struct thread_state *state = counting->state;
    host_read(&state->tensor, sizeof state->tensor, span->tensor);
    if (!span->tensor) /* it is in no layer */
        state->node = NO_NODE;
    begin_op(counting->tally, state, span->slot, span->tensor, span->start_ns);
    /* The monitor takes a slot with no time for one that had no calls. */
    close_op(counting->tally, state, span->start_ns + (span->ns ? span->ns : 1));
}

/* One figure for each device, however many gaps it had. */
static void count_idle_time(struct counting *counting, const struct device_spans *spans)
{
    uint64_t ns[DEVICE_SLOTS] = { 0 };
    for (const struct device_span *span = spans->at; span < spans->at + spans->count; span++) {
        struct device_op idle = { .has_more_parts = false };
        if (!span->idle_ns)
            continue;
        memcpy(idle.device, counting->tally->device_ops[span->slot - FIRST_DEVICE].device,
               sizeof idle.device - 1);
        ns[device_slot(counting->tally, &idle) - FIRST_DEVICE] += span->idle_ns;
    }
    for (int i = 0; i < DEVICE_SLOTS; i++)
        if (ns[i])
            count_span(counting, &(struct device_span){
                                     .start_ns = 1, .ns = ns[i], .slot = FIRST_DEVICE + i });
}

/* `between_ns` of the graph's time was no device's. That and idle time are gaps in a timeline. */
static void count_spans(struct counting *counting, const struct device_spans *spans,
                        uint64_t between_ns)
{
    struct step *step = &counting->state->step;
    for (const struct device_span *span = spans->at; span < spans->at + spans->count; span++)
        count_span(counting, span);
    bool sliced = step->sliced;
    step->sliced = false;
    count_idle_time(counting, spans);
    count_span(counting,
               &(struct device_span){ .start_ns = 1, .ns = between_ns, .slot = SLOT_BETWEEN });
    step->sliced = sliced;
}
