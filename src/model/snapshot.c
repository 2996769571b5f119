#include "model/snapshot.h"

#include <stdlib.h>
#include <string.h>

const char *const phase_names[PHASES] = { "decode", "prefill", "graph", "draft" };

size_t run_engine_index(const struct run *run)
{
    return run->engine_index < MOST_ENGINE_INDEXES ? (size_t)run->engine_index : 0;
}

const char *run_title(const struct run *run)
{
    return run->model[0] ? run->model : run->name;
}

bool run_is_present(const struct run *run)
{
    return run->state == RUN_RUNNING || run->state == RUN_STOPPED;
}

void *snapshot_part(const struct snapshot *snapshot, const struct part *part)
{
    return (char *)snapshot + part->offset;
}

struct list snapshot_rows(const struct snapshot *snapshot, const struct part *part)
{
    void *member = snapshot_part(snapshot, part);
    return part->is_list ? *(struct list *)member : (struct list){ .at = member, .count = 1 };
}

static void *row_at(const struct part *part, const struct list *list, size_t index)
{
    return (char *)list->at + index * part->row_size;
}

void snapshot_clear(struct snapshot *snapshot)
{
    for (const struct part *part = snapshot_parts; part->name; part++) {
        if (part->is_list)
            ((struct list *)snapshot_part(snapshot, part))->count = 0;
        else
            part_blank(part, snapshot_part(snapshot, part));
    }
}

void snapshot_free(struct snapshot *snapshot)
{
    for (const struct part *part = snapshot_parts; part->name; part++)
        if (part->is_list)
            list_free(snapshot_part(snapshot, part));
}

void snapshot_swap(struct snapshot *one, struct snapshot *other)
{
    const struct snapshot kept = *one;
    *one = *other;
    *other = kept;
}

static void copy_rows(const struct part *part, struct list *to, const struct list *from)
{
    if (to->capacity < from->count) {
        to->at = xreallocarray(to->at, from->count, part->row_size);
        to->capacity = from->count;
    }
    to->count = from->count;
    if (from->count)
        memcpy(to->at, from->at, from->count * part->row_size);
}

void snapshot_copy(struct snapshot *to, const struct snapshot *from)
{
    for (const struct part *part = snapshot_parts; part->name; part++) {
        if (part->is_list)
            copy_rows(part, snapshot_part(to, part), snapshot_part(from, part));
        else
            memcpy(snapshot_part(to, part), snapshot_part(from, part), part->row_size);
    }
}

static void subtract_row(const struct part *part, void *row, const void *earlier)
{
    for (const struct field *field = part->counters; field->name; field++) {
        uint64_t *totals = (uint64_t *)((char *)row + field->offset);
        const uint64_t *before = (const uint64_t *)((const char *)earlier + field->offset);
        size_t width = field_width(field);
        /* Most histograms of a long run get nothing in any one interval. */
        if (width > 1 && memcmp(totals, before, field->size) == 0) {
            memset(totals, 0, field->size);
            continue;
        }
        for (size_t i = 0; i < width; i++)
            if (totals[i] != UNKNOWN && before[i] != UNKNOWN)
                totals[i] -= MIN(totals[i], before[i]);
    }
}

void snapshot_subtract(struct snapshot *delta, const struct snapshot *later,
                       const struct snapshot *earlier)
{
    if (delta != later)
        snapshot_copy(delta, later);
    for (const struct part *part = snapshot_parts; part->name; part++) {
        const struct list rows = snapshot_rows(delta, part), before = snapshot_rows(earlier, part);
        for (size_t i = 0, j = 0; i < rows.count && j < before.count;) {
            int order = part_compare(part, row_at(part, &rows, i), row_at(part, &before, j));
            if (order == 0)
                subtract_row(part, row_at(part, &rows, i), row_at(part, &before, j));
            i += order <= 0;
            j += order >= 0;
        }
    }
}

static void accumulate_row(const struct part *part, void *row, void *sum_row)
{
    for (const struct field *field = part->fields; field->name; field++) {
        uint64_t *values = (uint64_t *)((char *)row + field->offset);
        uint64_t *sums = (uint64_t *)((char *)sum_row + field->offset);
        if (field->role == FIELD_KEY)
            memcpy(sums, values, field->size);
        for (size_t i = 0; field->role == FIELD_COUNTER && i < field->size / sizeof *sums; i++)
            if (values[i] != UNKNOWN)
                values[i] = sums[i] += values[i];
    }
}

static void accumulate_rows(const struct part *part, struct list *rows, struct list *sums)
{
    for (size_t i = 0, j = 0, known = sums->count; i < rows->count; i++) {
        void *row = row_at(part, rows, i);
        int order = -1;
        while (j < known && (order = part_compare(part, row, row_at(part, sums, j))) > 0)
            j++;
        accumulate_row(part, row,
                       order == 0 ? row_at(part, sums, j) : list_add(sums, part->row_size));
    }
}

void snapshot_accumulate(struct snapshot *delta, struct snapshot *sums, size_t most_rows)
{
    for (const struct part *part = snapshot_parts; part->name; part++) {
        if (!part->is_list) {
            accumulate_row(part, snapshot_part(delta, part), snapshot_part(sums, part));
            continue;
        }
        struct list *rows = snapshot_part(sums, part);
        rows->count = rows->count > most_rows ? 0 : rows->count;
        accumulate_rows(part, snapshot_part(delta, part), rows);
    }
    snapshot_sort(sums);
}

static int compare_rows(const void *left, const void *right, void *part)
{
    return part_compare(part, left, right);
}

static bool is_sorted(const struct part *part, const struct list *list)
{
    for (size_t i = 1; i < list->count; i++)
        if (part_compare(part, row_at(part, list, i - 1), row_at(part, list, i)) > 0)
            return false;
    return true;
}

void snapshot_sort(struct snapshot *snapshot)
{
    for (const struct part *part = snapshot_parts; part->name; part++) {
        struct list *list = snapshot_part(snapshot, part);
        if (part->is_list && !is_sorted(part, list))
            qsort_r(list->at, list->count, part->row_size, compare_rows, (void *)part);
    }
}

const struct steps *snapshot_steps(const struct snapshot *snapshot, enum phase phase)
{
    static const struct steps none;
    FOR_EACH (steps, snapshot->steps)
        if (steps->phase == phase)
            return steps;
    return &none;
}

bool op_is_off_cpu(const struct op *op)
{
    return op->device[0] && strcmp(op->device, CPU_DEVICE) != 0;
}

bool op_is_backend(const struct op *op)
{
    return op->name[0] == '[' && strcmp(op->name, IDLE_OP) != 0 &&
           strcmp(op->name, BETWEEN_OP) != 0;
}

bool steps_are_estimated(const struct steps *steps, bool by_node)
{
    return (by_node ? steps->detailed : steps->traced) < steps->steps ||
           figure(steps->early_fills) > 0;
}
