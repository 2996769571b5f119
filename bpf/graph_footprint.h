/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Adds up the memory that a graph reads. Shapes tell it, so it works for a GPU's graphs too. */
#pragma once

#include "graph_survey.h"

/* In two loops, which the verifier follows far sooner than one long one. */
enum { NODES_AT_ONCE = 128, MOST_WEIGHED_NODES = 16384 };

enum { FLAG_INPUT = 1 };

STAGE(weigh_node)
{
    const struct settings *settings = &tally->settings;
    const struct tensor_copy *node = &thread->tensor;
    struct tensor_copy *source = &thread->weight;
    struct footprint *footprint = &thread->footprint;
    if (!read_node(settings, thread, thread->graph.weighed_nodes++))
        return true;
    uint32_t op = node->op;
    if (op != settings->mul_mat && op != settings->mul_mat_id && op != settings->set_rows)
        return false;
    /* Weights and caches are the results of no op, and no inputs. */
    host_read(source, sizeof *source,
              op == settings->set_rows ? node->view_source : node->sources[0]);
    uint64_t bytes =
        source->op | (source->flags & FLAG_INPUT) ? 0 : source->strides[3] * source->shape[3];
    if (op == settings->mul_mat) {
        footprint->weight_bytes += bytes;
    } else if (op == settings->set_rows) {
        footprint->cache_bytes += bytes;
    } else {
        footprint->expert_bytes += bytes;
        footprint->experts = (uint16_t)source->shape[2];
        footprint->used_experts = (uint16_t)node->shape[1];
    }
    return false;
}

STAGE(weigh_nodes)
{
    REPEAT(weigh_node, NODES_AT_ONCE);
    return thread->graph.weighed_nodes != (index + 1) * NODES_AT_ONCE;
}

STAGE(weigh_graph)
{
    struct model *model = &tally->models[below(thread->graph.model, MODELS)];
    /* Only while decoding: a warm-up uses every expert. */
    if (PHASE_OF_BIN(thread->graph.bin) != PHASE_DECODE ||
        (model->weighed_ns && model->last_ns - model->weighed_ns < SURVEY_NS))
        return true;
    __builtin_memset(&thread->footprint, 0, sizeof thread->footprint);
    REPEAT(weigh_nodes, MOST_WEIGHED_NODES / NODES_AT_ONCE);
    thread->footprint.cells = model->survey.most_cells;
    model->footprint = thread->footprint;
    model->weighed_ns = model->last_ns;
    return true;
}
