/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The detail of an op: its tensor, the work that its shapes imply, and the experts that it uses. */
#pragma once

#include "thread_state.h"

enum { NODE_PROBES = 8, ROUTED_TOKENS = 4, EXPERTS_USED = 16 };

/* True for at most one caller. Linux 5.8 has no compare-and-swap for BPF, and no result of a sum.
 */
INLINE bool claim(uint32_t *claims)
{
    ADD(*claims, 1);
    return *(volatile uint32_t *)claims == 1;
}

/* Finds or claims the place of thread->sought. */
SHARED uint32_t node_place(struct tally *tally, struct thread_state *thread)
{
    uint32_t key = node_key(&thread->sought);
    for (uint32_t probe = 0; probe < NODE_PROBES; probe++) {
        uint64_t place = key + probe * probe;
        OPAQUE(place);
        place &= NODES - 1;
        if (!tally->node_keys[place] && claim(&tally->node_claims[place])) {
            __builtin_memcpy(&tally->nodes[place], &thread->sought, sizeof thread->sought);
            host_release();
            tally->node_keys[place] = key;
            host_release();
            ADD(tally->totals.nodes, 1);
        }
        if (tally->node_keys[place] == key)
            return (uint32_t)place;
    }
    return thread->step.bin;
}

/* Of "blk.12.ffn_up_exps.weight". */
INLINE uint32_t layer_of_weight(const char *name)
{
    uint32_t layer = 0;
    if (name[0] != 'b' || name[3] != '.')
        return ROUTED_LAYERS;
    for (int i = 4; i < 8 && name[i] != '.'; i++)
        layer = layer * 10 + (uint8_t)(name[i] - '0');
    return layer;
}

/* The third source of MUL_MAT_ID holds each token's experts. A layer's three such ops share it. */
SHARED int count_experts(struct tally *tally, struct thread_state *thread)
{
    uint64_t ids = thread->tensor.sources[2], layer = layer_of_weight(thread->sought.weight);
    OPAQUE(layer);
    if (layer >= ROUTED_LAYERS || !ids || ids == thread->step.last_router)
        return 0;
    thread->step.last_router = ids;
    struct tensor_copy *head = &thread->weight;
    host_read(head, sizeof *head, ids);
    uint64_t data = head->data;
    if (!data || head->shape[0] > EXPERTS_USED || head->strides[0] != sizeof(uint32_t))
        return 0;
    /* Again: Linux 5.10 forgets the check of a value that was put on the stack before it. */
    OPAQUE(layer);
    layer &= ROUTED_LAYERS - 1;
    tally->experts[layer] = thread->sought.weight_shape[2];
    for (int token = 0; token < ROUTED_TOKENS && token < head->shape[1]; token++) {
        /* Spread over the batch, since a prompt's first tokens are not typical. */
        uint64_t tokens = (uint64_t)head->shape[1];
        uint64_t row =
            tokens > ROUTED_TOKENS ? (token + 1) * tokens / ROUTED_TOKENS - 1 : (uint64_t)token;
        ADD(tally->routed[layer], 1);
        for (int i = 0; i < EXPERTS_USED && i < head->shape[0]; i++) {
            uint64_t expert = read_word(data + row * head->strides[1] + i * sizeof(uint32_t));
            OPAQUE(expert);
            if (expert < ROUTED_EXPERTS)
                ADD(tally->chosen[layer][expert], 1);
        }
    }
    return 0;
}

/* Reads a matrix product's left side, and names it if it is weights and not an earlier result. */
INLINE void describe_weight(struct thread_state *thread, uint64_t weight)
{
    host_read(&thread->weight, sizeof thread->weight, weight);
    if (thread->weight.op != 0)
        return;
    COPY_WORDS(thread->sought.weight, thread->weight.name);
    thread->sought.weight_type = (uint8_t)thread->weight.type;
    thread->sought.has_extra = read_pointer(weight + TENSOR_EXTRA) != 0;
    for (int i = 0; i < 3; i++)
        thread->sought.weight_shape[i] = (uint32_t)thread->weight.shape[i];
}

INLINE void count_product(struct node *node, const struct thread_state *thread, bool of_experts)
{
    const struct tensor_copy *result = &thread->tensor, *weight = &thread->weight;
    uint64_t columns = (uint64_t)result->shape[1] * result->shape[2] * result->shape[3];
    uint64_t matrices = (uint64_t)weight->shape[2] * weight->shape[3];
    /* Each column may name another expert. For one token that is exact, for more a bound. */
    if (of_experts && columns < matrices)
        matrices = columns;
    ADD(node->flops, 2 * columns * weight->shape[0] * result->shape[0]);
    if (weight->op == 0)
        ADD(node->weight_bytes, matrices * weight->shape[1] * weight->strides[1]);
}

/* Sets thread->node for the op that begins. */
SHARED int open_node(struct tally *tally, struct thread_state *thread)
{
    const struct settings *settings = &tally->settings;
    __builtin_memset(&thread->sought, 0, sizeof thread->sought);

    thread->sought.slot = (uint8_t)thread->slot;
    thread->sought.bin = (uint8_t)thread->step.bin;
    thread->sought.previous = (uint16_t)thread->node;
    COPY_WORDS(thread->sought.name, thread->tensor.name);
    uint32_t op = thread->tensor.op;
    if (op == settings->mul_mat || op == settings->mul_mat_id || op == settings->get_rows)
        describe_weight(thread, thread->tensor.sources[0]);

    uint64_t place = thread->node = node_place(tally, thread);
    OPAQUE(place);
    if (place >= NODES)
        return 0;
    struct node *node = &tally->nodes[place];
    for (int i = 0; i < 4; i++)
        node->shape[i] = (uint32_t)thread->tensor.shape[i];
    if (op == settings->mul_mat || op == settings->mul_mat_id)
        count_product(node, thread, op == settings->mul_mat_id);
    /* By the slot, which is the CPU's: a device keeps the chosen experts in its own memory. */
    return thread->slot == settings->mul_mat_id ? count_experts(tally, thread) : 0;
}
