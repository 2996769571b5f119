#include "hook/device_ops.h"

#include <sys/param.h>

#include "bpf/account_ops.h"

void find_device(struct counting *counting, const struct tensor_copy *tensor)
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

uint8_t device_slot(struct tally *tally, const struct device_op *op)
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

void add_part(struct device_op *op, const struct settings *settings,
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

struct device_op first_part(struct counting *counting)
{
    struct device_op op = { .has_more_parts = false };
    find_device(counting, &counting->state->tensor);
    memcpy(op.device, counting->device, sizeof op.device);
    add_part(&op, &counting->tally->settings, &counting->state->tensor);
    return op;
}

void count_span(struct counting *counting, const struct device_span *span)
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

void count_spans(struct counting *counting, uint64_t between_ns)
{
    const struct device_spans *spans = counting->spans;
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
