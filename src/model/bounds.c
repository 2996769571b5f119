#include "model/bounds.h"

#include <inttypes.h>
#include <pthread.h>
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

/* A bound, with its names looked up. */
struct bounded_field {
    const struct part *part;
    const struct field *field;
    const struct bound *bound;
};

static LIST_OF(struct bounded_field) bounded_fields;
static pthread_once_t fields_found = PTHREAD_ONCE_INIT;

static void find_fields(void)
{
    for (const struct part *part = snapshot_parts; part->name; part++) {
        for (const struct bound *bound = bounds; bound < bounds + COUNT_OF(bounds); bound++) {
            const struct field *field = part_field(part, bound->field);
            if (field && (!bound->part || strcmp(bound->part, part->name) == 0))
                *LIST_ADD(bounded_fields) = (struct bounded_field){ part, field, bound };
        }
    }
}

static uint64_t *value_at(const struct bounded_field *of, const struct list *rows, size_t index)
{
    return (uint64_t *)((char *)rows->at + index * of->part->row_size + of->field->offset);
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
    pthread_once(&fields_found, find_fields);
    FOR_EACH (of, bounded_fields) {
        const struct list rows = snapshot_rows(snapshot, of->part);
        for (size_t i = 0; i < rows.count; i++)
            if (!allows(of->bound, *value_at(of, &rows, i)))
                return fail(error, "%s.%s is %" PRIu64, of->part->name, of->field->name,
                            *value_at(of, &rows, i));
    }
    return true;
}

/* Returns the number of rows that are left. */
static size_t apply(const struct bounded_field *of, struct list rows)
{
    size_t kept = 0, size = of->part->row_size;
    for (size_t i = 0; i < rows.count; i++) {
        uint64_t *value = value_at(of, &rows, i);
        if (!allows(of->bound, *value))
            *value = UNKNOWN;
        if (allows(of->bound, *value) && kept++ != i)
            memcpy((char *)rows.at + (kept - 1) * size, (char *)rows.at + i * size, size);
    }
    return kept;
}

void snapshot_bound(struct snapshot *snapshot)
{
    snapshot->allocations.count = MIN(snapshot->allocations.count, MOST_ALLOCATIONS);
    snapshot->pools.count = MIN(snapshot->pools.count, MOST_POOLS);
    pthread_once(&fields_found, find_fields);
    FOR_EACH (of, bounded_fields) {
        size_t kept = apply(of, snapshot_rows(snapshot, of->part));
        if (of->part->is_list)
            ((struct list *)snapshot_part(snapshot, of->part))->count = kept;
    }
}
