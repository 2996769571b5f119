#include "model/schema.h"

#include <string.h>

#include "model/snapshot.h"
#include "schema_fields.h"

#define FIELD(type, member, role, is_text)                                                         \
    { #member, role, is_text, offsetof(struct type, member), sizeof(((struct type *)0)->member) },
#define TABLE(...) ((const struct field[]){ __VA_ARGS__{ 0 } })
#define PART(member, type, list)                                                                   \
    {                                                                                              \
        .name = #member, .is_list = (list), .offset = offsetof(struct snapshot, member),           \
        .row_size = sizeof(struct type), .fields = TABLE(FIELDS_OF_##type),                        \
        .keys = TABLE(KEYS_OF_##type), .counters = TABLE(COUNTERS_OF_##type)                       \
    }
#define LONE_PART(type)                                                                            \
    {                                                                                              \
        .name = #type, .row_size = sizeof(struct type), .fields = TABLE(FIELDS_OF_##type)          \
    }

const struct part snapshot_parts[] = {
    PART(run, run, false),
    PART(tokens, tokens, false),
    PART(cost, cost, false),
    PART(machine, machine, false),
    PART(steps, steps, true),
    PART(ops, op, true),
    PART(layers, layer, true),
    PART(tensors, tensor, true),
    PART(routers, router, true),
    PART(experts, expert, true),
    PART(threads, thread, true),
    PART(syscalls, syscall, true),
    PART(readings, reading, true),
    PART(events, event, true),
    PART(functions, function, true),
    PART(profiles, thread_profile, true),
    PART(targets, target, true),
    PART(setup, setup, false),
    PART(requests, request, true),
    PART(gpus, gpu, true),
    PART(reload, reload, false),
    PART(step_groups, step_group, true),
    PART(waits, waits, false),
    PART(clients, client, true),
    PART(allocations, allocation, true),
    PART(pools, pool, true),
    PART(stamp, stamp, false),
    PART(findings, recorded_finding, true),
    PART(invocation, invocation, false),
    { 0 },
};

const struct part file_extent_part = LONE_PART(file_extent), mark_part = LONE_PART(mark),
                  stretch_part = LONE_PART(stretch), past_request_part = LONE_PART(request),
                  request_origin_part = LONE_PART(request_origin);

const struct part *snapshot_part_named(const char *name)
{
    const struct part *part = snapshot_parts;
    while (part->name && strcmp(part->name, name) != 0)
        part++;
    return part;
}

const struct field *part_field(const struct part *part, const char *name)
{
    for (const struct field *field = part->fields; field->name; field++)
        if (strcmp(field->name, name) == 0)
            return field;
    return NULL;
}

int part_compare(const struct part *part, const void *left, const void *right)
{
    for (const struct field *field = part->keys; field->name; field++) {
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
