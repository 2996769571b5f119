#include "model/bounds.h"

#include <inttypes.h>
#include <string.h>

/* The figures that later code indexes by, loops over or keeps in a narrower type. */
static const struct bound {
    const char *part; /* null for any */
    const char *field;
    uint64_t most;
    bool may_be_unknown; /* always so in a part that is not a list */
} bounds[] = {
    { NULL, "phase", PHASES - 1, false },       { "run", "state", RUN_EXITED, true },
    { "run", "pid", INT32_MAX, true },          { "targets", "pid", INT32_MAX, false },
    { NULL, "tid", INT32_MAX, false },          { NULL, "layer", NO_LAYER, false },
    { "routers", "experts", UINT16_MAX, true }, { "experts", "expert", UINT16_MAX, false },
};

/* The memory's views go over these for each of the others. */
enum { MOST_ALLOCATIONS = 512, MOST_POOLS = 128 };

static const struct field *bounded_field(const struct part *part, const struct bound *bound)
{
    return bound->part && strcmp(bound->part, part->name) != 0 ? NULL
                                                               : part_field(part, bound->field);
}

static bool allows(const struct bound *bound, uint64_t value)
{
    return value <= bound->most || (value == UNKNOWN && bound->may_be_unknown);
}

bool snapshot_is_within_bounds(const struct snapshot *snapshot, struct error *error)
{
    if (snapshot->allocations.count > MOST_ALLOCATIONS || snapshot->pools.count > MOST_POOLS)
        return fail(error, "the memory has %zu rows on %zu devices", snapshot->allocations.count,
                    snapshot->pools.count);
    for (const struct part *part = snapshot_parts; part->name; part++) {
        const struct list rows = snapshot_rows(snapshot, part);
        for (const struct bound *bound = bounds; bound < bounds + COUNT_OF(bounds); bound++) {
            const struct field *field = bounded_field(part, bound);
            for (size_t i = 0; field && i < rows.count; i++) {
                uint64_t value =
                    *(uint64_t *)((char *)rows.at + i * part->row_size + field->offset);
                if (!allows(bound, value))
                    return fail(error, "%s.%s is %" PRIu64, part->name, field->name, value);
            }
        }
    }
    return true;
}

/* Returns the number of rows that are left. */
static size_t apply(const struct bound *bound, const struct part *part, struct list rows)
{
    const struct field *field = bounded_field(part, bound);
    size_t kept = 0;
    for (size_t i = 0; field && i < rows.count; i++) {
        char *row = (char *)rows.at + i * part->row_size;
        uint64_t *value = (uint64_t *)(row + field->offset);
        if (!allows(bound, *value))
            *value = UNKNOWN;
        if (allows(bound, *value))
            memmove((char *)rows.at + kept++ * part->row_size, row, part->row_size);
    }
    return field ? kept : rows.count;
}

void snapshot_bound(struct snapshot *snapshot)
{
    snapshot->allocations.count = MIN(snapshot->allocations.count, MOST_ALLOCATIONS);
    snapshot->pools.count = MIN(snapshot->pools.count, MOST_POOLS);
    for (const struct part *part = snapshot_parts; part->name; part++) {
        struct list rows = snapshot_rows(snapshot, part);
        for (const struct bound *bound = bounds; bound < bounds + COUNT_OF(bounds); bound++)
            rows.count = apply(bound, part, rows);
        if (part->is_list)
            *(struct list *)snapshot_part(snapshot, part) = rows;
    }
}
