#include "model/schema.h"

#include <string.h>

#include "model/snapshot.h"

/* clang-format off */
static const struct field run_fields[] = {
    COUNTER(run, elapsed_ns), GAUGE(run, wall_ns), GAUGE(run, generation), GAUGE(run, state),
    GAUGE(run, pid), GAUGE(run, compute_threads), GAUGE(run, model_bytes),
    GAUGE_TEXT(run, name), GAUGE_TEXT(run, engine), GAUGE_TEXT(run, version),
    GAUGE_TEXT(run, model), GAUGE_TEXT(run, simd), GAUGE_TEXT(run, source),
    GAUGE_TEXT(run, source_why), GAUGE_TEXT(run, tokens_why), GAUGE_TEXT(run, ops_why),
    GAUGE_TEXT(run, threads_why), GAUGE_TEXT(run, syscalls_why), GAUGE_TEXT(run, functions_why),
    GAUGE(run, engine_index), GAUGE(run, is_partial), GAUGE_TEXT(run, host),
    GAUGE_TEXT(run, model_file), GAUGE(run, load_ns), GAUGE(run, is_loading), GAUGE_TEXT(run, link),
    GAUGE_TEXT(run, gpu_ops_why), GAUGE(run, has_gpu_code), GAUGE(run, waits_for_ops),
    GAUGE(run, is_late), GAUGE(run, is_unoptimised),
    { 0 },
};

static const struct field tokens_fields[] = {
    COUNTER(tokens, decode), COUNTER(tokens, prefill),
    COUNTER(tokens, decode_ns), COUNTER(tokens, prefill_ns),
    COUNTER(tokens, mixed_steps), COUNTER(tokens, mixed_ns), COUNTER(tokens, inferred_steps),
    COUNTER(tokens, sequences), COUNTER(tokens, sequence_steps),
    COUNTER(tokens, graphs), COUNTER(tokens, between_ns),
    COUNTER(tokens, first_tokens), COUNTER(tokens, first_token_ns), GAUGE(tokens, open_step_ns),
    GAUGE(tokens, open_decode), GAUGE(tokens, open_prefill),
    COUNTER(tokens, cached), COUNTER(tokens, drafted), COUNTER(tokens, accepted),
    COUNTER(tokens, requests), COUNTER(tokens, gap_ns), COUNTER(tokens, first_token_latency),
    COUNTER(tokens, gap_latency), GAUGE(tokens, waiting), COUNTER(tokens, queued),
    COUNTER(tokens, queue_ns), COUNTER(tokens, reprocessed), COUNTER(tokens, shifts),
    COUNTER(tokens, shift_ns), COUNTER(tokens, small_batches), COUNTER(tokens, small_batch_tokens),
    COUNTER(tokens, depth), COUNTER(tokens, decode_steps),
    COUNTER(tokens, weight_bytes), COUNTER(tokens, cache_bytes),
    { 0 },
};

static const struct field cost_fields[] = {
    COUNTER(cost, probes_ns), COUNTER(cost, monitor_ns), COUNTER(cost, lost),
    COUNTER(cost, dropped),
    { 0 },
};

static const struct field steps_fields[] = {
    KEY(steps, phase),
    COUNTER(steps, steps), COUNTER(steps, ns), COUNTER(steps, traced), COUNTER(steps, detailed),
    COUNTER(steps, unsampled), COUNTER(steps, latency), COUNTER(steps, early_fills),
    { 0 },
};

static const struct field op_fields[] = {
    KEY(op, phase), KEY_TEXT(op, name), KEY_TEXT(op, device),
    COUNTER(op, calls), COUNTER(op, ns), COUNTER(op, latency),
    { 0 },
};

static const struct field layer_fields[] = {
    KEY(layer, phase), KEY(layer, layer), KEY_TEXT(layer, device),
    COUNTER(layer, calls), COUNTER(layer, ns),
    { 0 },
};

static const struct field tensor_fields[] = {
    KEY(tensor, phase), KEY_TEXT(tensor, op), KEY_TEXT(tensor, role),
    KEY_TEXT(tensor, weight_type), KEY_TEXT(tensor, weight_shape), KEY_TEXT(tensor, device),
    GAUGE_TEXT(tensor, shape), GAUGE(tensor, nodes),
    COUNTER(tensor, calls), COUNTER(tensor, ns), COUNTER(tensor, flops),
    COUNTER(tensor, weight_bytes),
    { 0 },
};

static const struct field router_fields[] = {
    KEY(router, layer), GAUGE(router, experts), COUNTER(router, routed),
    { 0 },
};

static const struct field expert_fields[] = {
    KEY(expert, layer), KEY(expert, expert), COUNTER(expert, chosen),
    { 0 },
};

static const struct field thread_fields[] = {
    KEY(thread, tid), KEY(thread, start_ticks),
    GAUGE_TEXT(thread, name), GAUGE(thread, core),
    COUNTER(thread, seen_ns), COUNTER(thread, run_ns), COUNTER(thread, wait_ns),
    COUNTER(thread, user_ns), COUNTER(thread, system_ns),
    COUNTER(thread, voluntary), COUNTER(thread, forced),
    { 0 },
};

static const struct field syscall_fields[] = {
    KEY(syscall, tid), KEY_TEXT(syscall, name), COUNTER(syscall, blocked_ns),
    { 0 },
};

static const struct field target_fields[] = {
    KEY(target, pid),
    GAUGE_TEXT(target, name), GAUGE_TEXT(target, user), GAUGE_TEXT(target, engine),
    GAUGE_TEXT(target, version), GAUGE_TEXT(target, model), GAUGE(target, cpu_permille),
    { 0 },
};
/* clang-format on */

const struct part snapshot_parts[] = {
    SINGLE_PART(run, run, run_fields),
    SINGLE_PART(tokens, tokens, tokens_fields),
    SINGLE_PART(cost, cost, cost_fields),
    SINGLE_PART(machine, machine, machine_fields),
    LIST_PART(steps, steps, steps_fields),
    LIST_PART(ops, op, op_fields),
    LIST_PART(layers, layer, layer_fields),
    LIST_PART(tensors, tensor, tensor_fields),
    LIST_PART(routers, router, router_fields),
    LIST_PART(experts, expert, expert_fields),
    LIST_PART(threads, thread, thread_fields),
    LIST_PART(syscalls, syscall, syscall_fields),
    LIST_PART(readings, reading, reading_fields),
    LIST_PART(events, event, event_fields),
    LIST_PART(functions, function, function_fields),
    LIST_PART(profiles, thread_profile, thread_profile_fields),
    LIST_PART(targets, target, target_fields),
    SINGLE_PART(setup, setup, setup_fields),
    LIST_PART(requests, request, request_fields),
    LIST_PART(gpus, gpu, gpu_fields),
    SINGLE_PART(reload, reload, reload_fields),
    LIST_PART(step_groups, step_group, step_group_fields),
    { 0 },
};

const struct field *part_field(const struct part *part, const char *name)
{
    for (const struct field *field = part->fields; field->name; field++)
        if (strcmp(field->name, name) == 0)
            return field;
    return NULL;
}

int part_compare(const struct part *part, const void *left, const void *right)
{
    for (const struct field *field = part->fields; field->name; field++) {
        if (field->role != FIELD_KEY)
            continue;
        const void *a = (const char *)left + field->offset;
        const void *b = (const char *)right + field->offset;
        const uint64_t *x = a, *y = b;
        int order = field->is_text ? strncmp(a, b, field->size) : (*x > *y) - (*x < *y);
        if (order)
            return order;
    }
    return 0;
}

void part_blank(const struct part *part, void *row)
{
    memset(row, 0, part->row_size);
    for (const struct field *field = part->fields; field->name; field++)
        if (!field->is_text && field->size == sizeof(uint64_t))
            *(uint64_t *)((char *)row + field->offset) = UNKNOWN;
}
