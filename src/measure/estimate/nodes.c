#include "measure/estimate/nodes.h"

#include <string.h>

#include "measure/estimate/estimate.h"
#include "measure/estimate/node_names.h"
#include "util/text.h"

enum { CALLS, TIME, FLOPS, BYTES, FIGURES, MAX_UNNAMED_RUN = 256 };

struct known_node {
    uint64_t seen[FIGURES];
    uint16_t place, layer_group, tensor_group;
};

/* A layer, or the tensors of one role. */
struct node_group {
    uint64_t layer; /* UNKNOWN in a group of tensors */
    struct tensor tensor;
    uint16_t example; /* the place of a node that has run lately */
    bool is_product;
    double counted[FIGURES];
    struct estimate figures[FIGURES];
};

static void format_shape(char *text, size_t size, const uint32_t *shape, int dimensions)
{
    while (dimensions > 1 && shape[dimensions - 1] <= 1)
        dimensions--;
    text[0] = '\0';
    for (int i = 0; i < dimensions && shape[0]; i++)
        text_format(text, size, "%s%s%u", text, i ? "x" : "", shape[i]);
}

static uint16_t find_group(struct nodes *nodes, const struct node_group *wanted)
{
    size_t index = 0;
    while (index < nodes->groups.count && (nodes->groups.at[index].layer != wanted->layer ||
                                           memcmp(&nodes->groups.at[index].tensor, &wanted->tensor,
                                                  offsetof(struct tensor, shape)) != 0))
        index++;
    if (index == nodes->groups.count)
        *LIST_ADD(nodes->groups) = *wanted;
    nodes->groups.at[index].tensor.nodes++;
    return (uint16_t)index;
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

static void meet_node(struct nodes *nodes, const struct tally *tally, uint16_t place,
                      const struct slots *slots, const struct vocabulary *vocabulary)
{
    const struct node node = tally->nodes[place];
    uint64_t phase = MIN(node.phase, PHASES - 1);
    struct node_group layer = { .layer = layer_at(tally, place), .tensor.phase = phase };
    struct node_group role = { .layer = UNKNOWN, .tensor.phase = phase, .example = place };
    struct tensor *tensor = &role.tensor;
    TEXT_SET(tensor->op, slots_name(slots, node.slot));
    role.is_product = text_starts_with(tensor->op, "MUL_MAT");
    node_role(&node, tensor->op, tensor->role, sizeof tensor->role);
    if (memmem(node.weight, sizeof node.weight, ".weight", 7) && vocabulary) {
        TEXT_SET(tensor->weight_type, vocabulary->types.at[node.weight_type]);
        format_shape(tensor->weight_shape, sizeof tensor->weight_shape, node.weight_shape, 3);
    }
    struct known_node known = { .place = place, .layer_group = find_group(nodes, &layer) };
    known.tensor_group = find_group(nodes, &role);
    *LIST_ADD(nodes->known) = known;
    nodes->is_known[place] = true;
}

static void count_nodes(struct nodes *nodes, const struct tally *tally,
                        const struct op_sums sums[PHASES])
{
    FOR_EACH (known, nodes->known) {
        const struct node *node = &tally->nodes[known->place];
        uint32_t calls = node->calls - (uint32_t)known->seen[CALLS];
        if (!calls)
            continue;
        double excess_ns = sums[nodes->groups.at[known->layer_group].tensor.phase].excess_ns;
        uint64_t now[FIGURES] = { known->seen[CALLS] + calls, node->ns, node->flops,
                                  node->weight_bytes };
        for (int i = 0; i < FIGURES; i++) {
            uint64_t change = now[i] - known->seen[i];
            double counted = i == TIME ? estimate_time(change, calls, excess_ns) : (double)change;
            nodes->groups.at[known->layer_group].counted[i] += counted;
            nodes->groups.at[known->tensor_group].counted[i] += counted;
            known->seen[i] = now[i];
        }
        nodes->groups.at[known->tensor_group].example = known->place;
    }
}

/* What the ops have and the nodes lack is spread as in the latest detailed steps. */
static void scale_phase(struct nodes *nodes, uint64_t phase, const struct op_sums *sums)
{
    uint64_t *at_profile = &nodes->detailed_at_profile[phase];
    bool is_whole = sums->detailed != *at_profile && (!sums->mid_step || !*at_profile);
    enum sample_fate fate = !is_whole          ? SAMPLE_GROWS
                            : sums->is_dropped ? SAMPLE_IS_DROPPED
                                               : SAMPLE_IS_PROFILE;
    double missing[] = { [CALLS] = sums->calls, [TIME] = sums->ns }, profile[] = { 0, 0 };
    FOR_EACH (group, nodes->groups) {
        for (int i = CALLS; i <= TIME && group->layer != UNKNOWN && group->tensor.phase == phase;
             i++) {
            const struct estimate *figure = &group->figures[i];
            missing[i] -= figure->total + group->counted[i];
            profile[i] +=
                fate == SAMPLE_IS_PROFILE ? figure->gathered + group->counted[i] : figure->profile;
        }
    }
    FOR_EACH (group, nodes->groups) {
        for (int i = 0; i < FIGURES && group->tensor.phase == phase; i++) {
            int by = i == TIME ? TIME : CALLS;
            bool scales = !sums->all_detailed && missing[by] > 0 && profile[by] > 0;
            estimate_advance(&group->figures[i], group->counted[i], fate,
                             scales ? missing[by] / profile[by] : 0);
            group->counted[i] = 0;
        }
    }
    if (is_whole)
        *at_profile = sums->detailed;
}

static void add_row(const struct node_group *group, const struct tally *tally,
                    struct snapshot *snapshot)
{
    uint64_t totals[FIGURES];
    for (int i = 0; i < FIGURES; i++)
        totals[i] = estimate_round(group->figures[i].total);
    if (!totals[CALLS])
        return;
    if (group->layer != UNKNOWN) {
        *LIST_ADD(snapshot->layers) =
            (struct layer){ group->tensor.phase, group->layer, totals[CALLS], totals[TIME] };
        return;
    }
    struct tensor *row = LIST_ADD(snapshot->tensors);
    *row = group->tensor;
    format_shape(row->shape, sizeof row->shape, tally->nodes[group->example].shape, 4);
    row->calls = totals[CALLS];
    row->ns = totals[TIME];
    row->flops = group->is_product ? totals[FLOPS] : UNKNOWN;
    row->weight_bytes = group->is_product && row->weight_shape[0] ? totals[BYTES] : UNKNOWN;
}

static void read_experts(const struct tally *tally, struct snapshot *snapshot)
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

void nodes_read(struct nodes *nodes, const struct tally *tally, const struct slots *slots,
                const struct vocabulary *vocabulary, const struct op_sums sums[PHASES],
                struct snapshot *snapshot)
{
    uint64_t claimed = tally->totals.nodes;
    for (uint16_t place = 0; claimed != nodes->claimed && place < NODES; place++)
        if (tally->node_keys[place] && !nodes->is_known[place])
            meet_node(nodes, tally, place, slots, vocabulary);
    nodes->claimed = claimed;
    count_nodes(nodes, tally, sums);
    for (uint64_t phase = 0; phase < PHASES; phase++)
        scale_phase(nodes, phase, &sums[phase]);
    FOR_EACH (group, nodes->groups)
        add_row(group, tally, snapshot);
    read_experts(tally, snapshot);
}

void nodes_free(struct nodes *nodes)
{
    LIST_FREE(nodes->known);
    LIST_FREE(nodes->groups);
}
