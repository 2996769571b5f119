#include "measure/estimate/nodes.h"

#include <string.h>

#include "measure/estimate/node_names.h"
#include "util/text.h"

enum { MAX_UNNAMED_RUN = 256 };

struct known_node {
    uint64_t seen[NODE_FIGURES];
    double news[NODE_FIGURES]; /* since the last count */
    uint16_t place, layer, role;
    uint8_t bin, slot;
};

/* The nodes of one bin that do the same job in each layer. */
struct role {
    struct {
        char op[OP_NAME_SIZE], device[DEVICE_NAME_SIZE], name[sizeof((struct tensor *)0)->role];
        uint32_t bin, has_weights, has_extra, weight_type, weight_shape[3];
    } key;
    uint16_t nodes, example; /* the place of one that has run lately */
};

static void format_shape(char *text, size_t size, const uint32_t *shape, int dimensions)
{
    while (dimensions > 1 && shape[dimensions - 1] <= 1)
        dimensions--;
    text[0] = '\0';
    for (int i = 0; i < dimensions && shape[0]; i++)
        text_format(text, size, "%s%s%u", text, i ? "x" : "", shape[i]);
}

static uint64_t layer_at(const struct tally *tally, uint32_t place)
{
    for (int run = 0; run < MAX_UNNAMED_RUN && place < NODES; run++) {
        const struct node node = tally->nodes[place];
        uint64_t layer = node_layer(&node);
        if (layer != LAYER_OF_PREVIOUS)
            return layer;
        place = node.previous;
    }
    return NO_LAYER;
}

/* The index of a row in a list of layers. It is added if need be. */
static size_t find_layer(struct list *layers, uint64_t phase, uint64_t number, const char *device)
{
    struct layer wanted = { .phase = phase, .layer = number };
    const struct layer *rows = layers->at;
    TEXT_SET(wanted.device, device);
    for (size_t i = 0; i < layers->count; i++)
        if (rows[i].phase == phase && rows[i].layer == number &&
            !strcmp(rows[i].device, wanted.device))
            return i;
    *(struct layer *)list_add(layers, sizeof wanted) = wanted;
    return layers->count - 1;
}

static uint16_t find_role(struct nodes *nodes, const struct node *node,
                          const struct op_identity *op)
{
    struct role wanted = { .key.bin = MIN(node->bin, BINS - 1) };
    TEXT_SET(wanted.key.op, op->name);
    TEXT_SET(wanted.key.device, op->device);
    node_role(node, op->name, wanted.key.name, sizeof wanted.key.name);
    if (memmem(node->weight, sizeof node->weight, ".weight", 7)) {
        wanted.key.has_weights = true;
        wanted.key.has_extra = node->has_extra;
        wanted.key.weight_type = node->weight_type;
        memcpy(wanted.key.weight_shape, node->weight_shape, sizeof node->weight_shape);
    }
    size_t index = 0;
    while (index < nodes->roles.count &&
           memcmp(&nodes->roles.at[index].key, &wanted.key, sizeof wanted.key) != 0)
        index++;
    if (index == nodes->roles.count)
        *LIST_ADD(nodes->roles) = wanted;
    nodes->roles.at[index].nodes++;
    return (uint16_t)index;
}

static void meet_new_nodes(struct nodes *nodes, const struct tally *tally,
                           const struct slots *slots)
{
    uint64_t claimed = __atomic_load_n(&tally->totals.nodes, __ATOMIC_ACQUIRE);
    bool is_whole = true;
    for (uint16_t place = 0; claimed != nodes->claimed && place < NODES; place++) {
        uint32_t key = __atomic_load_n(&tally->node_keys[place], __ATOMIC_ACQUIRE);
        if (!key || nodes->is_known[place])
            continue;
        const struct node node = tally->nodes[place];
        /* BPF has no barrier, so on arm64 a key may show before its node. */
        if (key != OTHER_NODES_KEY && key != node_key(&node)) {
            is_whole = false;
            continue;
        }
        const struct op_identity op = slots_identify(slots, tally, node.slot);
        size_t layer = find_layer(&nodes->layers.any, 0, layer_at(tally, place), op.device);
        *LIST_ADD(nodes->known) = (struct known_node){ .place = place,
                                                       .bin = MIN(node.bin, BINS - 1),
                                                       .slot = MIN(node.slot, SLOTS - 1),
                                                       .layer = (uint16_t)layer,
                                                       .role = find_role(nodes, &node, &op) };
        nodes->is_known[place] = true;
    }
    if (is_whole)
        nodes->claimed = claimed;
}

/* The nodes of one op that have run since the last count. */
struct op_sums {
    double calls, raw_ns, ns;
};

/* False if it has not run since the last count. */
static bool read_news(struct known_node *known, const struct node *node)
{
    uint32_t calls = node->calls - (uint32_t)known->seen[CALLS];
    if (!calls)
        return false;
    const uint64_t now[] = { known->seen[CALLS] + calls, node->ns, node->flops,
                             node->weight_bytes };
    for (int i = 0; i < NODE_FIGURES; i++) {
        known->news[i] = (double)(now[i] - known->seen[i]);
        known->seen[i] = now[i];
    }
    return true;
}

/* A node that took less than the price cannot go below zero, so an op's nodes would add up to more
 * than the op. They share its time instead. */
static void count_bin(struct nodes *nodes, const struct tally *tally, const struct price *price,
                      unsigned bin, struct profile *profile)
{
    struct op_sums ops[SLOTS] = { 0 };
    FOR_EACH (known, nodes->known) {
        if (known->bin != bin || !read_news(known, &tally->nodes[known->place]))
            continue;
        struct op_sums *op = &ops[known->slot];
        op->calls += known->news[CALLS];
        op->raw_ns += known->news[TIME];
        op->ns += known->news[TIME] = price_take_out(price, known->news[TIME], known->news[CALLS]);
    }
    FOR_EACH (known, nodes->known) {
        if (known->bin != bin || !known->news[CALLS])
            continue;
        const struct op_sums *op = &ops[known->slot];
        known->news[TIME] *= op->ns > 0 ? price_take_out(price, op->raw_ns, op->calls) / op->ns : 0;
        estimate_count(&profile->layers, known->layer, known->news);
        estimate_count(&profile->tensors, known->role, known->news);
        profile->node_calls += known->news[CALLS];
        nodes->roles.at[known->role].example = known->place;
        known->news[CALLS] = 0;
    }
}

void nodes_count(struct nodes *nodes, const struct tally *tally, const struct slots *slots,
                 const struct price *price, struct profile *const profiles[BINS])
{
    meet_new_nodes(nodes, tally, slots);
    for (unsigned bin = 0; bin < BINS; bin++)
        if (profiles[bin])
            count_bin(nodes, tally, price, bin, profiles[bin]);
}

double tokens_per_graph(const struct step_sums *now, const struct step_sums *then)
{
    return fmax(ratio((double)(now->tokens - then->tokens), (double)(now->graphs - then->graphs)),
                0);
}

void nodes_end_sample(struct profile *profile, const struct bin *bin, uint64_t now_ns)
{
    if (bin->detailed.count == profile->detailed.count)
        return;
    double size = tokens_per_graph(&bin->detailed, &profile->detailed);
    profile->detailed = bin->detailed;
    estimate_end_sample(&profile->layers, profile->node_calls, size, 0, now_ns);
    estimate_end_sample(&profile->tensors, profile->node_calls, size, 0, now_ns);
    profile->node_calls = 0;
}

void nodes_fill(struct profile *profile, const struct bin *bin, uint64_t now_ns)
{
    struct estimate *const parts[] = { &profile->layers, &profile->tensors };
    const struct step_sums others = {
        .graphs = bin->traced.graphs + bin->plain.graphs - bin->detailed.graphs,
        .tokens = bin->traced.tokens + bin->plain.tokens - bin->detailed.tokens,
    };
    double size = tokens_per_graph(&others, &profile->others);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        struct amount missing = {
            .units = estimate_sum(&profile->ops, CALLS) - estimate_sum(parts[i], CALLS),
            .ns = estimate_sum(&profile->ops, TIME) - estimate_sum(parts[i], TIME),
            .size = size,
        };
        if (missing.units >= 1)
            estimate_fill(parts[i], missing, now_ns);
    }
    profile->others = others;
}

static void add_tensor(struct snapshot *snapshot, const struct tensor *tensor)
{
    FOR_EACH (row, snapshot->tensors) {
        if (memcmp(row, tensor, offsetof(struct tensor, shape)) == 0) {
            row->nodes = MAX(row->nodes, tensor->nodes);
            row->calls += tensor->calls;
            row->ns += tensor->ns;
            row->flops += row->flops == UNKNOWN ? 0 : tensor->flops;
            row->weight_bytes += row->weight_bytes == UNKNOWN ? 0 : tensor->weight_bytes;
            return;
        }
    }
    *LIST_ADD(snapshot->tensors) = *tensor;
}

static struct tensor describe_role(const struct role *role, const double *totals,
                                   const struct vocabulary *vocabulary)
{
    bool is_product = text_starts_with(role->key.op, "MUL_MAT");
    /* What a GPU's back end keeps in `extra` says nothing of the layout. */
    bool may_repack = is_product && role->key.has_weights && !strcmp(role->key.device, CPU_DEVICE);
    struct tensor tensor = {
        .is_repacked = may_repack ? role->key.has_extra != 0 : UNKNOWN,
        .nodes = role->nodes,
        .calls = estimate_round(totals[CALLS]),
        .ns = estimate_round(totals[TIME]),
        .flops = is_product ? estimate_round(totals[FLOPS]) : UNKNOWN,
        .weight_bytes =
            is_product && role->key.has_weights ? estimate_round(totals[WEIGHT_BYTES]) : UNKNOWN,
    };
    TEXT_SET(tensor.op, role->key.op);
    TEXT_SET(tensor.device, role->key.device);
    TEXT_SET(tensor.role, role->key.name);
    if (role->key.has_weights && vocabulary) {
        TEXT_SET(tensor.weight_type, vocabulary->types.at[role->key.weight_type]);
        format_shape(tensor.weight_shape, sizeof tensor.weight_shape, role->key.weight_shape, 3);
    }
    return tensor;
}

void nodes_report(const struct nodes *nodes, const struct profile *profile,
                  const struct tally *tally, const struct vocabulary *vocabulary,
                  struct snapshot *snapshot)
{
    for (size_t i = 0; i < nodes->layers.count; i++) {
        const double *totals = estimate_totals(&profile->layers, i);
        if (!totals)
            continue;
        const struct layer *layer = &nodes->layers.at[i];
        size_t row = find_layer(&snapshot->layers.any, profile->phase, layer->layer, layer->device);
        snapshot->layers.at[row].calls += estimate_round(totals[CALLS]);
        snapshot->layers.at[row].ns += estimate_round(totals[TIME]);
    }
    for (size_t i = 0; i < nodes->roles.count; i++) {
        const struct role *role = &nodes->roles.at[i];
        const double *totals = estimate_totals(&profile->tensors, i);
        if (!totals)
            continue;
        struct tensor tensor = describe_role(role, totals, vocabulary);
        tensor.phase = profile->phase;
        format_shape(tensor.shape, sizeof tensor.shape, tally->nodes[role->example].shape, 4);
        add_tensor(snapshot, &tensor);
    }
}

void nodes_report_experts(const struct tally *tally, struct snapshot *snapshot)
{
    for (uint64_t layer = 0; layer < ROUTED_LAYERS; layer++) {
        uint64_t routed = tally->routed[layer], experts = tally->experts[layer];
        if (!routed)
            continue;
        *LIST_ADD(snapshot->routers) = (struct router){ layer, experts, routed };
        for (uint64_t expert = 0; expert < MIN(experts, ROUTED_EXPERTS); expert++)
            *LIST_ADD(snapshot->experts) =
                (struct expert){ layer, expert, tally->chosen[layer][expert] };
    }
}

void nodes_free(struct nodes *nodes)
{
    LIST_FREE(nodes->known);
    LIST_FREE(nodes->layers);
    LIST_FREE(nodes->roles);
}
