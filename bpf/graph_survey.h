/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finds a graph's inputs by their use, since few versions name them: the tokens' positions, their
 * cells in the KV cache, and which of them are sampled from. */
#pragma once

#include "thread_state.h"

enum { MAX_BATCH = 1 << 24, MAX_TYPE = 256, TYPE_I32 = 26, TYPE_I64 = 27 };

/* How far to look. A model's sixth layer may be the first with a cache of full size, and samplers
 * may come after the outputs. */
enum { EMBEDDING_NODES = 4, FIRST_NODES = 320, LAST_NODES = 256, NEAR_LEAVES = 96 };

enum { LEAVES_OF_A_HEAD = 64 };

/* A new context may have another cache, and a graph of the same size. */
enum { SURVEY_NS = 2000000000 };

/* The first bytes of a name. */
#define NAMED_BLK 0x2e6b6c62
#define NAMED_TOKEN_EMBD 0x6d655f6e656b6f74
#define NAMED_POSITION_EMBD 0x6e6f697469736f70

/* Into thread->tensor. False if there is none, or if the memory does not look like a tensor. */
SHARED bool read_node(const struct settings *settings, struct thread_state *thread, uint32_t index)
{
    struct tensor_copy *node = &thread->tensor;
    if (index >= thread->graph.head.node_count)
        return false;
    host_read(node, sizeof *node,
              read_pointer(thread->graph.head.nodes + index * sizeof(uint64_t)));
    return node->type < MAX_TYPE && node->op < settings->op_count && node->strides[0] > 0 &&
           node->strides[0] < 4096 && node->shape[0] >= 0 && node->shape[3] >= 0;
}

INLINE bool looks_up(const struct settings *settings, const struct tensor_copy *node, uint64_t name)
{
    return node->op == settings->get_rows && read_pointer(node->sources[0] + TENSOR_NAME) == name;
}

/* Starts thread->graph. A model's pass begins by looking its tokens up in token_embd.weight. False
 * if the memory does not look like a graph. */
SHARED bool read_graph(const struct settings *settings, struct thread_state *thread,
                       uint64_t address)
{
    struct graph *graph = &thread->graph;
    __builtin_memset(graph, 0, sizeof *graph);
    if (settings->op_count)
        host_read(&graph->head, sizeof graph->head, address);
    for (uint32_t i = 0; i < EMBEDDING_NODES && i < graph->head.node_count; i++) {
        if (!read_node(settings, thread, i)) {
            graph->head.node_count = 0;
            return false;
        }
        if (looks_up(settings, &thread->tensor, NAMED_TOKEN_EMBD)) {
            graph->tokens = thread->tensor.shape[1] & (MAX_BATCH - 1);
            graph->ids = thread->tensor.sources[1];
            /* A head that drafts has its model's embeddings, but far fewer weights. */
            graph->model_key =
                thread->tensor.sources[0] + (graph->head.leaf_count < LEAVES_OF_A_HEAD);
            break;
        }
    }
    return true;
}

INLINE void survey_product(struct thread_state *thread, struct survey *survey)
{
    struct tensor_copy *weights = &thread->weight;
    host_read(weights, sizeof *weights, thread->tensor.sources[0]);
    uint64_t elements = (uint64_t)weights->shape[0] * weights->shape[1] * weights->shape[2];
    survey->products++;
    if ((uint32_t)*WORDS(weights->name) == NAMED_BLK && elements > survey->largest_weights) {
        survey->largest_weights = elements;
        survey->weight_type = weights->type;
    }
}

/* thread->tensor writes rows. The first cache of keys tells the streams, and the largest the
 * context's size: the first may be a sliding window's. */
INLINE void survey_cache(struct thread_state *thread, struct survey *survey, uint32_t index)
{
    const struct tensor_copy *node = &thread->tensor;
    struct tensor_copy *cache = &thread->weight;
    if (survey->inputs[CELLS].node && !survey->value_type)
        survey->value_type = node->type + 1;
    if (node->shape[0] == 1 || node->shape[1] <= survey->most_cells)
        return;
    host_read(cache, sizeof *cache, node->view_source);
    if (cache->op != 0)
        return;
    survey->most_cells = (uint32_t)node->shape[1];
    if (survey->inputs[CELLS].node)
        return;
    survey->inputs[CELLS].node = index + 1;
    survey->cache_type = cache->type;
    survey->first_cells = survey->most_cells;
    /* llama.cpp's is rows by cells by streams. ollama's is rows by heads by cells. */
    bool has_streams = cache->shape[0] == node->shape[0] && cache->shape[1] > 1;
    survey->cache_streams = has_streams ? (uint32_t)cache->shape[2] : 1;
}

INLINE struct survey *survey_of(struct tally *tally, const struct thread_state *thread)
{
    return &tally->models[below(thread->graph.model, MODELS)].survey;
}

STAGE(survey_early_node)
{
    const struct settings *settings = &tally->settings;
    struct survey *survey = survey_of(tally, thread);
    if (!read_node(settings, thread, index))
        return true;
    uint32_t op = thread->tensor.op;
    if (op == settings->mul_mat || op == settings->mul_mat_id) {
        survey_product(thread, survey);
    } else if (!survey->products) {
        /* No rotation counts before the first product: that one moves the cache. */
        if (looks_up(settings, &thread->tensor, NAMED_POSITION_EMBD))
            survey->inputs[POSITIONS].node = index + 1;
    } else if (op == settings->set_rows) {
        survey_cache(thread, survey, index);
    } else if (op == settings->rope && !survey->inputs[POSITIONS].node) {
        survey->inputs[POSITIONS].node = index + 1;
    } else if ((op == settings->flash_attention || op == settings->soft_max) &&
               !survey->attention) {
        survey->attention = op;
    }
    return false;
}

/* Whether thread->tensor picks, by an input, from a result that has a row for each token. */
INLINE bool picks_outputs(const struct settings *settings, struct thread_state *thread)
{
    struct tensor_copy *source = &thread->weight;
    if (thread->tensor.op != settings->get_rows)
        return false;
    host_read(source, sizeof *source, thread->tensor.sources[0]);
    if (source->op == 0 || source->shape[1] != thread->graph.tokens)
        return false;
    host_read(source, sizeof *source, thread->tensor.sources[1]);
    return source->op == 0 && source->type == TYPE_I32;
}

STAGE(survey_late_node)
{
    uint32_t node = thread->graph.head.node_count - index;
    if (!read_node(&tally->settings, thread, node - 1))
        return true;
    if (!picks_outputs(&tally->settings, thread))
        return false;
    survey_of(tally, thread)->inputs[OUTPUTS].node = node;
    return true;
}

INLINE uint64_t is_no_hash(char letter)
{
    uint64_t difference = (uint8_t)letter ^ (uint64_t)'#';
    OPAQUE(difference);
    difference = -difference;
    OPAQUE(difference);
    return difference >> 63;
}

/* The scheduler calls its copy of the input "x" something like "CUDA0#x#0". Puts the start of "x"
 * in thread->sought.name, and returns false for a tensor that is no copy. */
SHARED bool name_original(struct thread_state *thread, struct survey *survey, uint64_t tensor)
{
    char *name = thread->sought.name;
    /* Products in place of branches, which the verifier would follow in all their combinations. */
    uint64_t start = 0, before = 1;
    host_read(name, sizeof thread->sought.name, tensor + TENSOR_NAME);
    for (uint32_t i = 0; i < sizeof thread->sought.name; i++) {
        before &= is_no_hash(name[i]);
        start += before;
    }
    if (before)
        return false;
    survey->device = INITIALS(name);
    host_read(name, 2 * sizeof(uint64_t), tensor + TENSOR_NAME + start + 1);
    before = 1;
    for (uint32_t i = 0; i < 2 * sizeof(uint64_t); i++) {
        before &= is_no_hash(name[i]);
        name[i] = (char)(name[i] * before);
    }
    return true;
}

/* The outputs are near the last leaf, and the other inputs near the first. */
STAGE(match_leaf)
{
    const struct graph *graph = &thread->graph;
    uint64_t *name = WORDS(thread->sought.weight), *wanted = WORDS(thread->sought.name);
    uint32_t leaf = graph->sought_input == OUTPUTS ? graph->head.leaf_count - 1 - index : index;
    if (leaf >= graph->head.leaf_count)
        return true;
    host_read(name, 2 * sizeof *name,
              read_pointer(graph->head.leaves + leaf * sizeof(uint64_t)) + TENSOR_NAME);
    if (name[0] != wanted[0] || name[1] != wanted[1])
        return false;
    survey_of(tally, thread)->inputs[below(graph->sought_input, INPUTS)].leaf = leaf + 1;
    return true;
}

/* An input that is on a device alone is of no use. */
STAGE(find_leaf)
{
    struct survey *survey = survey_of(tally, thread);
    struct input_place *place = &survey->inputs[below(index, INPUTS)];
    if (!read_node(&tally->settings, thread, place->node - 1) ||
        !name_original(thread, survey, thread->tensor.sources[1]))
        return false;
    thread->graph.sought_input = index;
    REPEAT(match_leaf, NEAR_LEAVES);
    if (!place->leaf)
        place->node = 0;
    return false;
}

STAGE(survey_graph)
{
    struct survey *survey = survey_of(tally, thread);
    __builtin_memset(survey, 0, sizeof *survey);
    survey->nodes = thread->graph.head.node_count;
    survey->leaves = thread->graph.head.leaf_count;
    REPEAT(survey_early_node, FIRST_NODES);
    REPEAT(survey_late_node, LAST_NODES);
    REPEAT(find_leaf, INPUTS);
    return true;
}

/* Reads the input into thread->weight. False unless it is a list of integers. */
SHARED bool read_input(const struct settings *settings, struct thread_state *thread,
                       const struct input_place *place)
{
    const struct graph_copy *head = &thread->graph.head;
    struct tensor_copy *input = &thread->weight;
    uint32_t leaf = place->leaf - 1;
    if (leaf < head->leaf_count)
        host_read(input, sizeof *input, read_pointer(head->leaves + leaf * sizeof(uint64_t)));
    else if (read_node(settings, thread, place->node - 1))
        host_read(input, sizeof *input, thread->tensor.sources[1]);
    else
        return false;
    return input->op == 0 && (input->type == TYPE_I32 || input->type == TYPE_I64);
}
