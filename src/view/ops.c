#include "view/ops.h"

#include <stdlib.h>
#include <string.h>

#include "model/rates.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/tables.h"

enum { MOST_SUGGESTED = 5 };

/* One row type serves all five tables, and each shows the members that apply to it. */
struct op_row {
    const char *op, *role, *phase, *shape, *weight_type, *weight_shape, *device;
    double layer, nodes;
    double calls, calls_per_s, total_us, share_pct, mean_us, p50_us, p99_us;
    double gflop_per_s, weight_gb_per_s, of_limit_pct;
    const char *bound;
    uint64_t repacked;
    const struct histogram *latency;
    bool estimated, waited;
};

/* clang-format off */
#define PHASE       DATA_COLUMN(op_row, phase, UNIT_TEXT, "decode, prefill, draft or graph")
#define SHARE       COLUMN(op_row, share_pct, "SHARE", UNIT_PERCENT, 5, 0, \
                           COLUMN_BAR | COLUMN_WAITED, \
                           "of all op time in the phase")
#define CALLS(rank) COLUMN(op_row, calls, "CALLS", UNIT_COUNT, 7, rank, COLUMN_SCALED, \
                           "graph nodes computed, each once however many threads share it")
#define RATE(rank)  COLUMN(op_row, calls_per_s, "CALLS/s", UNIT_NUMBER, 7, rank, COLUMN_SCALED, \
                           "calls for each second that went by")
#define TOTAL(rank) COLUMN(op_row, total_us, "TOTAL", UNIT_MICROS, 7, rank, COLUMN_SCALED, \
                           "the wall time of all calls")
#define MEAN(rank)  COLUMN(op_row, mean_us, "MEAN", UNIT_MICROS, 6, rank, COLUMN_WAITED, \
                           "the mean wall time of a call")
#define FLOPS(rank) COLUMN(op_row, gflop_per_s, "GFLOP/s", UNIT_NUMBER, 7, rank, \
                           COLUMN_OPTIONAL | COLUMN_WAITED, \
                           "arithmetic of a matrix multiplication, from its shapes")
#define BYTES(rank) COLUMN(op_row, weight_gb_per_s, "GB/s", UNIT_NUMBER, 5, rank, \
                           COLUMN_OPTIONAL | COLUMN_WAITED, \
                           "weights read; near the memory's bandwidth, decode is memory-bound")
#define DEVICE      COLUMN(op_row, device, "DEVICE", UNIT_TEXT, 7, 1, COLUMN_DEVICE, \
                           "where it ran")
#define MARKS       ESTIMATED_COLUMN(op_row), \
                    DATA_COLUMN(op_row, waited, UNIT_FLAG, "timed by waiting after each op")
#define ROLE        COLUMN(op_row, role, "ROLE", UNIT_TEXT, 14, 0, 0, \
                           "a tensor's job, in all layers together")
#define TYPE(width, rank) COLUMN(op_row, weight_type, "TYPE", UNIT_TEXT, width, rank, \
                           COLUMN_OPTIONAL, "of the weights")
#define REPACKED(rank) COLUMN(op_row, repacked, "REPACKED", UNIT_FLAG, 8, rank, COLUMN_OPTIONAL, \
                           "whether the weights were rearranged for the CPU's faster kernels")
#define LIMIT(rank) COLUMN(op_row, of_limit_pct, "LIMIT", UNIT_PERCENT, 6, rank, \
                           COLUMN_OPTIONAL | COLUMN_ESTIMATE, \
                           "a matrix multiplication's speed, as a share of the most possible")
#define BOUND(rank) COLUMN(op_row, bound, "BOUND", UNIT_TEXT, 10, rank, COLUMN_OPTIONAL, \
                           "what sets that limit: memory or arithmetic")

static const struct column op_columns[] = {
    COLUMN(op_row, op, "OP", UNIT_TEXT, 14, 0, 0,
           "the ggml op; A+B is fused, and [NAME] is time in another back end"),
    PHASE, DEVICE, SHARE, CALLS(8), RATE(3), TOTAL(7), MEAN(1),
    COLUMN(op_row, p50_us, "P50", UNIT_MICROS, 6, 4, COLUMN_WAITED,
           "half of the calls were faster"),
    COLUMN(op_row, p99_us, "P99", UNIT_MICROS, 6, 2, COLUMN_WAITED,
           "99% of the calls were faster"),
    FLOPS(6), BYTES(6),
    COLUMN(op_row, latency, "1us..100ms", UNIT_HISTOGRAM, 15, 5, 0,
           "the calls by their time, on a logarithmic scale"),
    MARKS, { 0 },
};

static const struct column layer_columns[] = {
    COLUMN(op_row, layer, "LAYER", UNIT_ID, 14, 0, 0,
           "the model's layer; empty for the embeddings and the output"),
    DEVICE, PHASE, SHARE, CALLS(4), RATE(2), TOTAL(1), MEAN(3), MARKS, { 0 },
};

static const struct column role_columns[] = {
    ROLE, DEVICE, PHASE, SHARE, CALLS(6), RATE(4), TOTAL(5), MEAN(1), FLOPS(3), BYTES(2),
    MARKS, { 0 },
};

static const struct column tensor_columns[] = {
    ROLE,
    COLUMN(op_row, op, "OP", UNIT_TEXT, 14, 6, 0, "the op that computes it"),
    DEVICE, PHASE,
    TYPE(5, 1), REPACKED(6),
    COLUMN(op_row, weight_shape, "WEIGHTS", UNIT_TEXT, 9, 2, COLUMN_OPTIONAL, "their shape"),
    COLUMN(op_row, shape, "SHAPE", UNIT_TEXT, 8, 3, 0, "of a recent result"),
    COLUMN(op_row, nodes, "NODES", UNIT_COUNT, 5, 7, 0, "graph nodes that the row stands for"),
    SHARE, CALLS(10), RATE(8), TOTAL(9), MEAN(5), FLOPS(4), BYTES(4), LIMIT(4), BOUND(7),
    MARKS, { 0 },
};

static const struct column type_columns[] = {
    TYPE(7, 0), REPACKED(1), DEVICE, PHASE, SHARE, CALLS(7), RATE(6), TOTAL(5), MEAN(4), FLOPS(3),
    BYTES(3), LIMIT(0), BOUND(2), MARKS, { 0 },
};
/* clang-format on */

struct sums {
    double calls, ns;
    double flops, flops_ns; /* each with the time of the tensors that have such a figure */
    double weight_bytes, weights_ns;
};

static void add_matmul(struct sums *sums, const struct tensor *tensor)
{
    if (tensor->flops != UNKNOWN) {
        sums->flops += figure(tensor->flops);
        sums->flops_ns += figure(tensor->ns);
    }
    /* Attention's products have no weights. */
    if (tensor->weight_bytes != UNKNOWN) {
        sums->weight_bytes += figure(tensor->weight_bytes);
        sums->weights_ns += figure(tensor->ns);
    }
}

static void add_tensor(struct sums *sums, const struct tensor *tensor)
{
    sums->calls += figure(tensor->calls);
    sums->ns += figure(tensor->ns);
    add_matmul(sums, tensor);
}

static struct op_row *add_row(struct table *table, const struct scope *scope, uint64_t phase,
                              const char *device, const struct sums *sums, double whole_ns)
{
    const struct steps *steps = snapshot_steps(scope->delta, phase);
    struct op_row *row = table_add(table);
    row->phase = phase_names[phase];
    row->device = device;
    row->waited = device_is_waited_for(scope, device);
    row->calls = sums->calls;
    row->calls_per_s = ratio(sums->calls, scope_seconds(scope));
    row->total_us = sums->ns / NS_PER_US;
    row->share_pct = 100 * ratio(sums->ns, whole_ns);
    row->mean_us = ratio(row->total_us, sums->calls);
    row->gflop_per_s = ratio(sums->flops, sums->flops_ns);
    row->weight_gb_per_s = ratio(sums->weight_bytes, sums->weights_ns);
    row->estimated = steps_are_estimated(steps, table->class != &ops_table) || row->waited;
    return row;
}

/* What people and other frameworks call an op, where that is not ggml's name without its _. */
static const struct {
    const char *ggml, *common;
} other_names[] = { { "MUL_MAT", "matmul mat_mul" },
                    { "FLASH_ATTN", "flash_attention flashattention" } };

bool op_matches(const char *filter, const char *op)
{
    char joined[OP_NAME_SIZE] = "";
    for (size_t from = 0, to = 0; op[from] && to < sizeof joined - 1; from++)
        if (op[from] != '_')
            joined[to++] = op[from];
    bool matches = filter_matches(filter, op) || filter_matches(filter, joined);
    for (size_t i = 0; i < COUNT_OF(other_names) && !matches; i++)
        matches = strstr(op, other_names[i].ggml) && filter_matches(filter, other_names[i].common);
    return matches;
}

static bool is_wanted(const char *wanted, const char *name)
{
    return !wanted || strcmp(wanted, name) == 0;
}

bool device_is_waited_for(const struct scope *scope, const char *device)
{
    return scope->delta->run.waits_for_ops == true && strcmp(device, CPU_DEVICE) != 0;
}

static void fill_ops(struct table *table, const struct scope *scope)
{
    double whole_ns[PHASES];
    for (enum phase phase = 0; phase < PHASES; phase++)
        whole_ns[phase] = rate_op_ns(scope->delta, phase);
    FOR_EACH (op, scope->delta->ops) {
        if (!scope_has_phase(scope, op->phase) || !(op->calls || op->ns) ||
            !op_matches(scope->filter, op->name) || !is_wanted(scope->op, op->name) ||
            !is_wanted(scope->device, op->device))
            continue;
        struct sums sums = { .calls = figure(op->calls), .ns = figure(op->ns) };
        FOR_EACH (tensor, scope->delta->tensors)
            if (tensor->phase == op->phase && strcmp(tensor->op, op->name) == 0 &&
                strcmp(tensor->device, op->device) == 0)
                add_matmul(&sums, tensor);
        struct op_row *row =
            add_row(table, scope, op->phase, op->device, &sums, whole_ns[op->phase]);
        row->op = op->name;
        row->p50_us = histogram_quantile_ns(&op->latency, 0.5) / NS_PER_US;
        row->p99_us = histogram_quantile_ns(&op->latency, 0.99) / NS_PER_US;
        row->latency = &op->latency;
    }
}

static void fill_layers(struct table *table, const struct scope *scope)
{
    double whole_ns[PHASES] = { 0 };
    FOR_EACH (layer, scope->delta->layers)
        if (layer->phase < PHASES)
            whole_ns[layer->phase] += figure(layer->ns);
    FOR_EACH (layer, scope->delta->layers) {
        if (!scope_has_phase(scope, layer->phase) || !(layer->calls || layer->ns))
            continue;
        struct sums sums = { .calls = figure(layer->calls), .ns = figure(layer->ns) };
        struct op_row *row =
            add_row(table, scope, layer->phase, layer->device, &sums, whole_ns[layer->phase]);
        row->layer = layer->layer == NO_LAYER ? NAN : figure(layer->layer);
    }
}

static void sum_tensors(const struct snapshot *delta, double whole_ns[PHASES])
{
    FOR_EACH (tensor, delta->tensors)
        if (tensor->phase < PHASES)
            whole_ns[tensor->phase] += figure(tensor->ns);
}

static bool has_tensor(const struct scope *scope, const struct tensor *tensor)
{
    return scope_has_phase(scope, tensor->phase) && (tensor->calls || tensor->ns) &&
           is_wanted(scope->op, tensor->op) && is_wanted(scope->role, tensor->role) &&
           is_wanted(scope->device, tensor->device) &&
           (op_matches(scope->filter, tensor->op) || filter_matches(scope->filter, tensor->role));
}

/* `tensor` is any of those that the row stands for. */
static void describe_weights(struct op_row *row, const struct scope *scope,
                             const struct tensor *tensor, const struct sums *sums)
{
    row->weight_type = tensor->weight_type;
    row->repacked = tensor->is_repacked;
    const struct product_sums products = { sums->flops, sums->weight_bytes, sums->weights_ns };
    const struct limit limit = limit_of_products(scope->delta, tensor, products);
    row->of_limit_pct = limit.reached_pct;
    row->bound = limit.bound;
}

static void fill_tensors(struct table *table, const struct scope *scope)
{
    double whole_ns[PHASES] = { 0 };
    sum_tensors(scope->delta, whole_ns);
    FOR_EACH (tensor, scope->delta->tensors) {
        if (!has_tensor(scope, tensor))
            continue;
        struct sums sums = { 0 };
        add_tensor(&sums, tensor);
        struct op_row *row =
            add_row(table, scope, tensor->phase, tensor->device, &sums, whole_ns[tensor->phase]);
        row->op = tensor->op;
        row->role = tensor->role;
        row->shape = tensor->shape;
        describe_weights(row, scope, tensor, &sums);
        row->weight_shape = tensor->weight_shape;
        row->nodes = figure(tensor->nodes);
    }
}

static int compare_places(const struct tensor *a, const struct tensor *b)
{
    return a->phase != b->phase ? (int)a->phase - (int)b->phase : strcmp(a->device, b->device);
}

static int compare_roles(const void *left, const void *right)
{
    const struct tensor *a = *(const struct tensor *const *)left;
    const struct tensor *b = *(const struct tensor *const *)right;
    int order = compare_places(a, b);
    return order ? order : strcmp(a->role, b->role);
}

static int compare_types(const void *left, const void *right)
{
    const struct tensor *a = *(const struct tensor *const *)left;
    const struct tensor *b = *(const struct tensor *const *)right;
    int order = compare_places(a, b);
    order = order ? order : strcmp(a->weight_type, b->weight_type);
    return order ? order : (a->is_repacked > b->is_repacked) - (a->is_repacked < b->is_repacked);
}

/* A row for each role, or for each type of the weights that are multiplied by. */
static void fill_groups(struct table *table, const struct scope *scope, bool by_type)
{
    int (*compare)(const void *, const void *) = by_type ? compare_types : compare_roles;
    double whole_ns[PHASES] = { 0 };
    sum_tensors(scope->delta, whole_ns);
    LIST_OF(const struct tensor *) tensors = { 0 };
    FOR_EACH (tensor, scope->delta->tensors)
        if (has_tensor(scope, tensor) && (!by_type || tensor->weight_bytes != UNKNOWN))
            *LIST_ADD(tensors) = tensor;
    if (tensors.count)
        qsort(tensors.at, tensors.count, sizeof *tensors.at, compare);

    struct sums sums = { 0 };
    FOR_EACH (at, tensors) {
        const struct tensor *tensor = *at;
        add_tensor(&sums, tensor);
        if (at + 1 < tensors.at + tensors.count && compare(at, at + 1) == 0)
            continue;
        struct op_row *row =
            add_row(table, scope, tensor->phase, tensor->device, &sums, whole_ns[tensor->phase]);
        if (by_type)
            describe_weights(row, scope, tensor, &sums);
        else
            row->role = tensor->role;
        sums = (struct sums){ 0 };
    }
    LIST_FREE(tensors);
}

static void fill_roles(struct table *table, const struct scope *scope)
{
    fill_groups(table, scope, false);
}

static void fill_types(struct table *table, const struct scope *scope)
{
    fill_groups(table, scope, true);
}

const char *ops_filter_check(const struct scope *scope)
{
    FOR_EACH (op, scope->delta->ops)
        if (op_matches(scope->filter, op->name))
            return NULL;
    FOR_EACH (tensor, scope->delta->tensors)
        if (filter_matches(scope->filter, tensor->role))
            return NULL;

    static char text[MESSAGE_SIZE];
    struct table all = { .class = &ops_table };
    table_fill(&all, &(struct scope){ .delta = scope->delta });
    size_t named = 0;
    TEXT_SET(text, "nothing matches the filter; try");
    for (size_t i = 0; i < all.rows.count && named < MOST_SUGGESTED; i++) {
        const char *op = ((const struct op_row *)table_row(&all, i))->op;
        if (!strstr(text, op))
            TEXT_FORMAT(text, "%s%s %s", text, named++ ? "," : "", op);
    }
    table_free(&all);
    return named ? text : NULL;
}

static const char *why_no_ops(const struct scope *scope)
{
    if (scope->delta->run.ops_why[0])
        return scope->delta->run.ops_why;
    FOR_EACH (steps, scope->delta->steps)
        if (scope_has_phase(scope, steps->phase) && figure(steps->unsampled) > 0 &&
            !(rate_op_ns(scope->delta, steps->phase) > 0))
            return "not sampled: the overhead budget let none of these steps be traced";
    return ops_filter_check(scope);
}

#define OP_TABLE(plural, singular, title, named_by, sorted_by)                                     \
    const struct table_class plural##_table = {                                                    \
        .key = #plural,                                                                            \
        .panel = #singular,                                                                        \
        .name_key = (named_by),                                                                    \
        .sort_key = (sorted_by),                                                                   \
        .nameless = "(no " #singular ")",                                                          \
        .row_size = sizeof(struct op_row),                                                         \
        .columns = singular##_columns,                                                             \
        .heading = (title),                                                                        \
        .fill = fill_##plural,                                                                     \
        .why_empty = why_no_ops,                                                                   \
    }

OP_TABLE(ops, op, "Ops", "op", "share_pct");
OP_TABLE(layers, layer, "Layers", "layer", "layer");
OP_TABLE(roles, role, "Roles", "role", "share_pct");
OP_TABLE(types, type, "Weight types", "weight_type", "share_pct");
OP_TABLE(tensors, tensor, "Tensors", "role", "share_pct");

bool table_has_phases(const struct table_class *class)
{
    return class->why_empty == why_no_ops || class == &split_table;
}

const char *ops_sort_keys_check(const char *key)
{
    static char keys[MESSAGE_SIZE];
    keys[0] = '\0';
    for (const struct column *column = op_columns; column->key; column++) {
        if (!column_is_data(column) || column->unit == UNIT_FLAG)
            continue;
        if (strcmp(column->key, key) == 0)
            return NULL;
        TEXT_FORMAT(keys, "%s%s%s", keys, keys[0] ? ", " : "", column->key);
    }
    return keys;
}
