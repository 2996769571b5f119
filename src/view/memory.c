#include "view/memory.h"

#include <string.h>

#include "view/format.h"
#include "view/tables.h"

struct memory_row {
    struct allocation allocation;
    const char *name;
    double used_pct;
    bool estimated, resident_estimated, used_estimated;
};

/* clang-format off */
static const struct column memory_columns[] = {
    COLUMN(memory_row, name, "PART", UNIT_TEXT, 12, 0, 0,
           "weights, kv_cache, state (recurrent), compute, prompt_cache (with checkpoints) or other"),
    FIGURE(memory_row, device, allocation.device, "DEVICE", UNIT_TEXT, 6, 1, COLUMN_DEVICE,
           "where it is"),
    FIGURE(memory_row, kind, allocation.kind, "KIND", UNIT_TEXT, 8, 2, COLUMN_OPTIONAL,
           "mapped, copied or repacked weights; a full, sliding or compressed cache; or libraries"),
    DATA_FIGURE(memory_row, index, allocation.index, UNIT_ID, "among the rows of its part"),
    FIGURE(memory_row, bytes, allocation.bytes, "SIZE", UNIT_BYTES, 8, 0, COLUMN_SCALED | COLUMN_BAR,
           "what is allocated"),
    FIGURE(memory_row, resident_bytes, allocation.resident_bytes, "RESIDENT", UNIT_BYTES, 8, 3,
           COLUMN_OPTIONAL, "how much of that is in the machine's memory",
           .estimate_flag = "resident_estimated"),
    FIGURE(memory_row, cells, allocation.cells, "CELLS", UNIT_COUNT, 6, 5, COLUMN_OPTIONAL,
           "the tokens that a KV cache can hold"),
    FIGURE(memory_row, used_cells, allocation.used_cells, "USED", UNIT_COUNT, 6, 6, COLUMN_OPTIONAL,
           "those that it holds", .estimate_flag = "used_estimated"),
    COLUMN(memory_row, used_pct, "FULL", UNIT_PERCENT, 6, 4, COLUMN_OPTIONAL, "their share",
           .estimate_flag = "used_estimated"),
    FIGURE(memory_row, token_bytes, allocation.token_bytes, "PER TOKEN", UNIT_BYTES, 9, 7,
           COLUMN_OPTIONAL, "what one more token of context would add"),
    DATA_COLUMN(memory_row, estimated, UNIT_FLAG, "bytes is an estimate"),
    DATA_COLUMN(memory_row, resident_estimated, UNIT_FLAG, "resident_bytes is one"),
    DATA_COLUMN(memory_row, used_estimated, UNIT_FLAG, "used_cells and used_pct are"),
    { 0 },
};

static const struct column limit_columns[] = {
    FIGURE(memory_limit_row, device, pool.device, "DEVICE", UNIT_TEXT, 6, 0, 0,
           "CPU includes the devices that share its memory"),
    FIGURE(memory_limit_row, limited_by, pool.limited_by, "LIMITED BY", UNIT_TEXT, 10, 1, 0,
           "the machine, a cgroup or the card"),
    FIGURE(memory_limit_row, limit_bytes, pool.limit_bytes, "LIMIT", UNIT_BYTES, 8, 0, 0,
           "the memory that the engine may use, if nothing else uses any",
           .metric = "memory_limit_bytes"),
    COLUMN(memory_limit_row, used_bytes, "HELD", UNIT_BYTES, 8, 0, COLUMN_SCALED,
           "the sum of the engine's parts that count against the limit",
           .metric = "memory_used_bytes"),
    COLUMN(memory_limit_row, used_pct, "SHARE", UNIT_PERCENT, 6, 2, COLUMN_SCALED, "of the limit"),
    FIGURE(memory_limit_row, free_bytes, pool.free_bytes, "FREE", UNIT_BYTES, 8, 0, COLUMN_ESTIMATE,
           "what the engine could still take, with all of its weights in memory: an estimate",
           .metric = "memory_free_bytes"),
    DATA_COLUMN(memory_limit_row, estimated, UNIT_FLAG, "some part is an estimate"),
    { 0 },
};
/* clang-format on */

static double used_pct(const struct allocation *row)
{
    return 100 * ratio(figure(row->used_cells), figure(row->cells));
}

static void fill_memory(struct table *table, const struct scope *scope)
{
    FOR_EACH (row, scope->delta->allocations)
        if (row->part < MEMORY_PARTS)
            *(struct memory_row *)table_add(table) = (struct memory_row){
                .allocation = *row,
                .name = memory_part_names[row->part],
                .used_pct = used_pct(row),
                .estimated = row->estimated & ESTIMATED_BYTES,
                .resident_estimated = row->estimated & ESTIMATED_RESIDENT,
                .used_estimated = row->estimated & ESTIMATED_USE,
            };
}

static const char *why_memory(const struct scope *scope)
{
    return scope->delta->run.memory_why;
}

const struct table_class memory_table = {
    .key = "memory",
    .panel = "memory",
    .name_key = "name",
    .row_size = sizeof(struct memory_row),
    .columns = memory_columns,
    .heading = "Memory",
    .fill = fill_memory,
    .why_empty = why_memory,
};

static void fill_limits(struct table *table, const struct scope *scope)
{
    const struct snapshot *delta = scope->delta;
    FOR_EACH (pool, delta->pools) {
        if (strcmp(pool->limited_by, SHARED_POOL) == 0)
            continue;
        struct memory_limit_row *sum = table_add(table);
        double bytes = 0;
        FOR_EACH (row, delta->allocations) {
            if (row->part >= MEMORY_PARTS || !memory_counts_for(delta, row, pool->device))
                continue;
            bool is_estimate = row->estimated & ESTIMATED_BYTES || row->bytes == UNKNOWN;
            bytes += or_zero(row->bytes);
            sum->part_bytes[row->part] += or_zero(row->bytes);
            sum->part_is_estimated[row->part] |= is_estimate;
            sum->estimated |= is_estimate;
        }
        sum->pool = *pool;
        sum->used_bytes = bytes > 0 && bytes < 0x1p63 ? (uint64_t)bytes : UNKNOWN;
        sum->used_pct = 100 * ratio(figure(sum->used_bytes), figure(pool->limit_bytes));
    }
}

const struct table_class memory_limits_table = {
    .key = "memory_limits",
    .panel = "memory_limit",
    .name_key = "device",
    .row_size = sizeof(struct memory_limit_row),
    .columns = limit_columns,
    .heading = "Memory limits",
    .fill = fill_limits,
};

double memory_elsewhere_bytes(const struct memory_limit_row *row)
{
    double bytes =
        figure(row->pool.limit_bytes) - figure(row->used_bytes) - figure(row->pool.free_bytes);
    return bytes < 0 ? 0 : bytes;
}

/* A sliding window's cache is meant to be full, so the largest one tells how much room is left. */
static const struct allocation *largest_cache(const struct snapshot *delta)
{
    const struct allocation *largest = NULL;
    FOR_EACH (row, delta->allocations)
        if (row->part == MEMORY_KV_CACHE && figure(row->cells) > 0 &&
            (!largest || row->cells > largest->cells))
            largest = row;
    return largest;
}

void headline_add_context(struct headline *line, const struct snapshot *delta)
{
    const struct allocation *cache = largest_cache(delta);
    const struct setup *setup = &delta->setup;
    if (cache && !isnan(used_pct(cache)))
        headline_add(line, 0, TONE_PLAIN, "KV %s%s%% full",
                     cache->estimated & ESTIMATED_USE ? "~" : "",
                     format_short(used_pct(cache), UNIT_COUNT).text);
    if (setup->kv_bytes_per_token != UNKNOWN)
        headline_add(line, 2, TONE_PLAIN, "%s/token",
                     format_short(figure(setup->kv_bytes_per_token), UNIT_BYTES).text);
    if (setup->context_that_fits != UNKNOWN)
        headline_add(line, 1, TONE_PLAIN, "context ~%s fits",
                     format_short(figure(setup->context_that_fits), UNIT_COUNT).text);
}
