/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Which tokens a step has, from its batch or its graph, and how long a prompt took. */
#pragma once

#include "account_nodes.h"

/* Servers put the generating sequences first, and there are at most 256. The rest is prefill. */
enum { BATCH_TOKENS_READ = 320, MAX_BATCH = 1 << 24, MAX_TYPE = 256, EMBEDDING_NODES = 4 };
enum { PROMPT_GAP_NS = 50000000 };

INLINE uint32_t count_bits(uint64_t bits)
{
    bits -= bits >> 1 & 0x5555555555555555;
    bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
    return (uint32_t)(((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56);
}

INLINE void set_phase(struct step *step)
{
    step->phase = step->prefill ? PHASE_PREFILL : step->decode ? PHASE_DECODE : PHASE_GRAPH;
}

SHARED int mark_sequences(struct thread_state *thread, uint64_t ids, uint32_t tokens)
{
    for (uint32_t i = 0; i < BATCH_TOKENS_READ; i++) {
        uint64_t left = tokens - i;
        OPAQUE(left);
        if (!left)
            break;
        uint64_t list = read_pointer(ids + i * sizeof(uint64_t));
        uint32_t sequence = read_word(list);
        uint64_t bit = (uint64_t)1 << (sequence & 63), word = sequence >> 6 & 3;
        thread->twice[word] |= thread->once[word] & bit;
        thread->once[word] |= bit;
    }
    return 0;
}

/* A token is decode when it is its sequence's only one in the step. */
SHARED int tokens_from_batch(struct thread_state *thread, uint64_t batch)
{
    struct step *step = &thread->step;
    uint32_t tokens = read_word(batch);
    if (!tokens || tokens > MAX_BATCH)
        return 0;
    for (int i = 0; i < 4; i++)
        thread->once[i] = thread->twice[i] = 0;
    uint64_t ids = read_pointer(batch + BATCH_SEQUENCES);
    if (ids) {
        mark_sequences(thread, ids, tokens);
    } else {
        thread->once[0] = 1;
        thread->twice[0] = tokens > 1;
    }
    for (int i = 0; i < 4; i++) {
        step->decode += count_bits(thread->once[i] & ~thread->twice[i]);
        step->sequences += count_bits(thread->once[i]);
    }
    step->prefill = tokens - step->decode;
    step->prefilling = (uint32_t)thread->twice[0];
    step->decoding = (uint32_t)(thread->once[0] & ~thread->twice[0]);
    step->tokens_known = true;
    set_phase(step);
    return 0;
}

/* The start of struct ggml_cgraph. A scheduler's split is a view, whose size is 0. */
struct graph_head {
    uint32_t size, count, leaves;
    uint64_t nodes;
};

INLINE bool read_node(const struct settings *settings, const struct graph_head *graph,
                      uint32_t index, struct tensor_copy *head)
{
    host_read(head, sizeof *head, read_pointer(graph->nodes + index * sizeof(uint64_t)));
    return head->type < MAX_TYPE && head->op < settings->op_count && head->strides[0] > 0 &&
           head->strides[0] < 4096 && head->shape[0] >= 0 && head->shape[3] >= 0;
}

/* A model's pass starts by looking its tokens up in token_embd.weight. Returns how many, or -1 if
 * the memory does not look like a graph. */
SHARED int64_t tokens_in_graph(const struct settings *settings, struct thread_state *thread,
                               const struct graph_head *graph)
{
    for (uint32_t i = 0; i < EMBEDDING_NODES && i < graph->count; i++) {
        if (!read_node(settings, graph, i, &thread->tensor))
            return -1;
        if (thread->tensor.op == settings->get_rows &&
            read_pointer(thread->tensor.sources[0] + TENSOR_NAME) ==
                0x6d655f6e656b6f74) /* token_em */
            return thread->tensor.shape[1] & (MAX_BATCH - 1);
    }
    return 0;
}

/* The last node has a row for each token that is sampled from: every generating sequence's, and
 * the last of a prompt. Which are which can only be inferred when there are several. */
SHARED int add_graph_tokens(const struct settings *settings, struct thread_state *thread,
                            const struct graph_head *graph, uint32_t tokens)
{
    struct step *step = &thread->step;
    uint64_t outputs = 1;
    if (tokens > 1 && read_node(settings, graph, graph->count - 1, &thread->tensor))
        outputs = (uint64_t)thread->tensor.shape[1];
    if (!outputs || outputs > tokens || outputs > 256)
        outputs = 1;
    uint32_t decode = (uint32_t)(outputs == tokens && !step->prefill ? outputs : outputs - 1);
    step->inferred |= outputs > 1;
    step->decode += decode;
    step->prefill += tokens - decode;
    step->sequences = step->decode + (step->prefill > 0);
    step->prefilling = step->prefill > 0;
    step->decoding = !step->prefill;
    return 0;
}

/* A sequence's time to its first token runs over its unbroken series of prefill steps. That the
 * series is complete shows when the sequence starts to generate. */
SHARED int time_prompts(struct tally *tally, const struct step *step, uint64_t now)
{
    struct prompts *prompts = &tally->prompts;
    if (step->context != prompts->context) {
        if (!step->prefilling)
            return 0;
        prompts->context = step->context;
        prompts->waiting = prompts->in_last_step = 0;
    }
    if (step->start_ns - prompts->last_end_ns > PROMPT_GAP_NS)
        prompts->in_last_step = 0;
    uint32_t done = prompts->waiting & step->decoding;
    uint32_t begun = step->prefilling & ~prompts->in_last_step;
    prompts->waiting = (prompts->waiting & ~done) | step->prefilling;
    prompts->in_last_step = step->prefilling;
    prompts->last_end_ns = now;
    if (!done && !step->prefilling)
        return 0;

    /* Products in place of branches, which the verifier would follow in all their combinations. */
    uint64_t ns = 0;
    for (uint32_t i = 0; i < TIMED_SEQUENCES; i++) {
        uint64_t is_done = done >> i & 1, begins = begun >> i & 1, runs = step->prefilling >> i & 1;
        OPAQUE(is_done);
        OPAQUE(begins);
        OPAQUE(runs);
        ns += is_done * (prompts->ended_ns[i] - prompts->began_ns[i]);
        prompts->began_ns[i] += begins * (step->start_ns - prompts->began_ns[i]);
        prompts->ended_ns[i] += runs * (now - prompts->ended_ns[i]);
    }
    ADD(tally->totals.first_token_ns, ns);
    ADD(tally->totals.first_tokens, count_bits(done));
    return 0;
}
