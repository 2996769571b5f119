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
    if (node->shape[0] == 1 || node->shape[1] <= survey->most_cells)
        return;
    host_read(cache, sizeof *cache, node->view_source);
    if (cache->op != 0)
        return;
    survey->most_cells = (uint32_t)node->shape[1];
    if (survey->cells.node)
        return;
    survey->cells.node = index + 1;
    survey->cache_type = cache->type;
    survey->first_cells = survey->most_cells;
    /* llama.cpp's is rows by cells by streams. ollama's is rows by heads by cells. */
    bool has_streams = cache->shape[0] == node->shape[0] && cache->shape[1] > 1;
    survey->cache_streams = has_streams ? (uint32_t)cache->shape[2] : 1;
}

SHARED int survey_early_node(const struct settings *settings, struct thread_state *thread,
                             struct survey *survey, uint32_t index)
{
    uint32_t op = thread->tensor.op;
    if (op == settings->mul_mat || op == settings->mul_mat_id) {
        survey_product(thread, survey);
    } else if (!survey->products) {
        /* No rotation counts before the first product: that one moves the cache. */
        if (looks_up(settings, &thread->tensor, NAMED_POSITION_EMBD))
            survey->positions.node = index + 1;
    } else if (op == settings->set_rows) {
        survey_cache(thread, survey, index);
    } else if (op == settings->rope && !survey->positions.node) {
        survey->positions.node = index + 1;
    } else if ((op == settings->flash_attention || op == settings->soft_max) &&
               !survey->attention) {
        survey->attention = op;
    }
    return 0;
}

/* Whether thread->tensor picks, by an input, from a result that has a row for each token. */
SHARED bool picks_outputs(const struct settings *settings, struct thread_state *thread)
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

/* The scheduler calls its copy of the input "x" something like "CUDA0#x#0". Puts the start of "x"
 * in thread->sought.name, and returns false for a tensor that is no copy. */
SHARED bool name_original(struct thread_state *thread, struct survey *survey, uint64_t tensor)
{
    char *name = thread->sought.name;
    uint64_t start = 0, kept = 0xff;
    host_read(name, sizeof thread->sought.name, tensor + TENSOR_NAME);
    while (start < sizeof thread->sought.name && name[start] != '#')
        start++;
    if (start == sizeof thread->sought.name)
        return false;
    survey->device = INITIALS(name);
    OPAQUE(start);
    host_read(name, 2 * sizeof(uint64_t), tensor + TENSOR_NAME + start + 1);
    for (uint32_t i = 0; i < 2 * sizeof(uint64_t); i++) {
        kept = name[i] == '#' ? 0 : kept;
        name[i] = (char)(name[i] & kept);
    }
    return true;
}

/* Looks among the leaves from `first` on. An input that is on a device alone is of no use. */
SHARED int find_leaf(const struct settings *settings, struct thread_state *thread,
                     struct survey *survey, struct input_place *place, uint64_t first)
{
    if (!read_node(settings, thread, place->node - 1) ||
        !name_original(thread, survey, thread->tensor.sources[1]))
        return 0;
    const uint64_t *wanted = WORDS(thread->sought.name);
    uint64_t *name = WORDS(thread->sought.weight);
    for (uint32_t i = 0; i < NEAR_LEAVES; i++) {
        uint64_t leaf = first + i;
        OPAQUE(leaf);
        if (leaf >= thread->graph.head.leaf_count)
            break;
        host_read(name, 2 * sizeof *name,
                  read_pointer(thread->graph.head.leaves + leaf * sizeof(uint64_t)) + TENSOR_NAME);
        if (!((name[0] ^ wanted[0]) | (name[1] ^ wanted[1]))) {
            place->leaf = (uint32_t)leaf + 1;
            return 0;
        }
    }
    place->node = 0;
    return 0;
}

SHARED int survey_graph(const struct settings *settings, struct thread_state *thread,
                        struct survey *survey)
{
    const struct graph_copy *head = &thread->graph.head;
    __builtin_memset(survey, 0, sizeof *survey);
    for (uint32_t i = 0; i < FIRST_NODES && read_node(settings, thread, i); i++)
        survey_early_node(settings, thread, survey, i);
    for (uint32_t i = 1; i <= LAST_NODES && read_node(settings, thread, head->node_count - i);
         i++) {
        if (picks_outputs(settings, thread)) {
            survey->outputs.node = head->node_count - i + 1;
            break;
        }
    }
    find_leaf(settings, thread, survey, &survey->positions, 0);
    find_leaf(settings, thread, survey, &survey->cells, 0);
    find_leaf(settings, thread, survey, &survey->outputs,
              head->leaf_count > NEAR_LEAVES ? head->leaf_count - NEAR_LEAVES : 0);
    survey->nodes = head->node_count;
    survey->leaves = head->leaf_count;
    return 0;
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
