#include "hook/labels.h"

#include "bpf/account_graphs.h"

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

/* The labels come in the graph's order. */
bool match_labels(struct counting *counting)
{
    struct device_spans *spans = counting->spans;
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
