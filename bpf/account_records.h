/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Writes the records of graphs and calls, and chooses each graph's bin. */
#pragma once

#include "graph_footprint.h"

INLINE void send_record(struct tally *tally, struct thread_state *thread, uint32_t kind,
                        uint32_t size)
{
    struct record *record = &thread->record;
    record->call_start_ns = thread->call.start_ns;
    record->context = thread->call.context;
    record->kind = (uint8_t)kind;
    record->size = (uint16_t)size;
    host_record(thread, size);
    ADD(tally->totals.records, 1);
}

SHARED int record_call(struct tally *tally, struct thread_state *thread, bool traced, uint64_t now)
{
    const struct step *step = &thread->step;
    struct record *record = &thread->record;
    bool is_one_step = step->graphs == thread->call.graphs;
    record->now_ns = now;
    record->tokens = thread->call.tokens;
    record->bin = (uint8_t)step->bin;
    record->call.work_ns = is_one_step ? now - step->first_graph_ns - step->inside_ns : 0;
    record->call.op_hits = (uint32_t)(tally->totals.hits[SITE_OP] - step->op_hits_before);
    record->call.traced = traced;
    record->call.footprint = tally->models[below(thread->graph.model, MODELS)].footprint;
    send_record(tally, thread, RECORD_CALL, CALL_RECORD_SIZE);
    return 0;
}

/* A new model takes the place of the one that has been unused longest. */
SHARED uint32_t model_index(struct tally *tally, uint64_t key, uint64_t now)
{
    uint64_t chosen = 0, oldest = UINT64_MAX;
    for (uint32_t i = 0; i < MODELS; i++) {
        uint64_t age = tally->models[i].key == key ? 0 : tally->models[i].last_ns + 1;
        if (age < oldest) {
            oldest = age;
            chosen = i;
        }
    }
    struct model *model = &tally->models[below(chosen, MODELS)];
    if (model->key != key)
        __builtin_memset(model, 0, sizeof *model);
    model->key = key;
    model->last_ns = now;
    return (uint32_t)chosen;
}

STAGE(take_inputs)
{
    const struct settings *settings = &tally->settings;
    const struct survey *survey = survey_of(tally, thread);
    struct graph *graph = &thread->graph;
    struct graph_record *record = &thread->record.graph;
    const struct tensor_copy *input = &thread->weight;
    /* M-RoPE has four lists of positions, one after the other. */
    if (read_input(settings, thread, &survey->inputs[POSITIONS]) && input->type == TYPE_I32 &&
        input->shape[0] >= graph->tokens) {
        graph->positions = input->data;
        record->has = HAS_POSITIONS;
    }
    if (survey->cache_streams > 1 && read_input(settings, thread, &survey->inputs[CELLS]) &&
        input->shape[0] == graph->tokens) {
        graph->cells = input->data;
        record->has |= input->type == TYPE_I64 ? HAS_WIDE_CELLS : HAS_NARROW_CELLS;
    }
    if (survey->cache_streams) {
        record->cells_per_stream = survey->first_cells / survey->cache_streams;
        record->context_size = survey->most_cells / survey->cache_streams;
    }
    if (read_input(settings, thread, &survey->inputs[OUTPUTS]) &&
        input->shape[0] <= graph->tokens) {
        graph->outputs = input->data;
        record->outputs = (uint32_t)input->shape[0];
        record->has |= HAS_OUTPUT_INDEXES;
    } else if (read_node(settings, thread, graph->head.node_count - 1) &&
               thread->tensor.shape[1] <= graph->tokens) {
        record->outputs = (uint32_t)thread->tensor.shape[1]; /* of the logits */
    }
    return true;
}

INLINE void take_batch(struct thread_state *thread)
{
    const struct batch_copy *batch = &thread->call.batch;
    struct graph_record *record = &thread->record.graph;
    thread->call.told_by_batch = true;
    thread->graph.tokens = batch->tokens;
    thread->graph.positions = batch->positions;
    thread->graph.outputs = batch->output_flags;
    record->has = (batch->positions ? HAS_POSITIONS : 0) |
                  (batch->output_flags ? HAS_OUTPUT_FLAGS : 0) |
                  (batch->positions || !batch->sequences ? FROM_BATCH : 0);
}

INLINE uint32_t word_at(uint64_t list, uint32_t index)
{
    uint32_t word = 0;
    host_read_data(&word, sizeof word, list + index * sizeof word);
    return word;
}

/* A cache that all share does not tell a token's sequence. The batch does, if the graph has taken
 * its tokens in their order. */
SHARED int take_sequences(struct thread_state *thread)
{
    const struct batch_copy *batch = &thread->call.batch;
    struct graph *graph = &thread->graph;
    uint32_t first = thread->call.tokens, last = graph->tokens - 1;
    if (!batch->sequences || !batch->positions || first + last >= batch->tokens ||
        word_at(batch->positions, first) != word_at(graph->positions, 0) ||
        word_at(batch->positions, first + last) != word_at(graph->positions, last))
        return 0;
    graph->sequences = batch->sequences + first * sizeof(uint64_t);
    thread->record.graph.has |= HAS_SEQUENCES;
    return 0;
}

/* By shape alone, which is enough to keep the two kinds of work apart. A prompt has tokens that are
 * not sampled from or, if all are, starts a sequence or is longer than any draft. */
SHARED bool reads_prompt(const struct thread_state *thread)
{
    const struct graph *graph = &thread->graph;
    const struct graph_record *record = &thread->record.graph;
    uint32_t last = graph->tokens - 1;
    if (!last || !(record->has & HAS_POSITIONS))
        return last && record->outputs <= last;
    if (record->has & FROM_BATCH) /* servers put the prompts last */
        return word_at(graph->positions, last) == word_at(graph->positions, last - 1) + 1;
    if (record->outputs <= last)
        return true;
    uint32_t first = word_at(graph->positions, 0);
    return last > LONGEST_DRAFT ? word_at(graph->positions, last) == first + last
                                : !first && word_at(graph->positions, 1) == 1;
}

SHARED int take_ids(struct thread_state *thread)
{
    host_read(&thread->weight, sizeof thread->weight, thread->graph.ids);
    thread->graph.ids = thread->weight.data;
    if (thread->weight.type == TYPE_I32 && thread->weight.shape[0] == thread->graph.tokens)
        thread->record.graph.has |= HAS_IDS;
    return 0;
}

/* Each token has a list of sequences, of which the first counts. */
STAGE(read_sequence)
{
    struct graph_record *record = &thread->record.graph;
    uint64_t list, place = below(record->count + index, 2 * RECORD_TOKENS);
    if (index >= record->count)
        return true;
    if (!host_read_data(&list, sizeof list,
                        thread->graph.sequences + (record->first + index) * sizeof list) ||
        !host_read_data(&record->words[place], sizeof *record->words, list))
        record->has &= ~HAS_SEQUENCES;
    return !(record->has & HAS_SEQUENCES);
}

STAGE(read_sequences)
{
    REPEAT(read_sequence, RECORD_TOKENS);
    return true;
}

/* The tokens from record->first on. What cannot be read is left out of the record. */
STAGE(record_tokens)
{
    const struct graph *graph = &thread->graph;
    struct graph_record *record = &thread->record.graph;
    uint64_t first = record->first, count = below(graph->tokens - first, RECORD_TOKENS + 1);
    uint64_t cell = sizeof(uint32_t) << (record->has / HAS_WIDE_CELLS & 1);
    uint64_t output = sizeof(uint32_t),
             outputs = record->outputs > first ? record->outputs - first : 0;
    if (record->has & HAS_OUTPUT_FLAGS)
        output = 1, outputs = count;
    if (!host_read_data(record->words, count * sizeof(uint32_t),
                        graph->positions + first * sizeof(uint32_t)))
        record->has &= FROM_BATCH;
    if (record->has & (HAS_WIDE_CELLS | HAS_NARROW_CELLS) &&
        !host_read_data(record->words + count, below(count * cell, 8 * RECORD_TOKENS + 1),
                        graph->cells + first * cell))
        record->has &= ~(HAS_WIDE_CELLS | HAS_NARROW_CELLS);
    if (record->has & (HAS_OUTPUT_INDEXES | HAS_OUTPUT_FLAGS) &&
        !host_read_data(record->words + 3 * count,
                        below(below(outputs, RECORD_TOKENS + 1) * output, 4 * RECORD_TOKENS + 1),
                        graph->outputs + first * output))
        record->has &= ~(HAS_OUTPUT_INDEXES | HAS_OUTPUT_FLAGS);
    if (record->has & HAS_IDS &&
        !host_read_data(record->words + 4 * count, count * sizeof(uint32_t),
                        graph->ids + first * sizeof(uint32_t)))
        record->has &= ~HAS_IDS;
    record->count = (uint8_t)count;
    if (record->has & HAS_SEQUENCES)
        RUN(read_sequences, 0);
    send_record(tally, thread, RECORD_GRAPH, graph_record_size(record));
    record->first += (uint16_t)count;
    return record->first >= graph->tokens;
}

STAGE(choose_model)
{
    uint64_t key = thread->graph.model_key ? thread->graph.model_key : thread->call.llama;
    thread->graph.model = model_index(tally, key, thread->record.now_ns);
    return true;
}

/* Gives a graph that has tokens its bin, and thread->record the inputs that it has. */
STAGE(place_tokens)
{
    struct graph *graph = &thread->graph;
    struct graph_record *record = &thread->record.graph;
    RUN(choose_model, 0);
    struct model *model = &tally->models[below(graph->model, MODELS)];
    struct survey *survey = &model->survey;
    if (survey->nodes != graph->head.node_count || survey->leaves != graph->head.leaf_count ||
        model->last_ns - model->surveyed_ns > SURVEY_NS) {
        model->surveyed_ns = model->last_ns;
        RUN(survey_graph, 0);
    }
    graph->device = survey->device;
    record->outputs = 1;
    if (graph->tokens)
        RUN(take_inputs, 0);
    if (record->outputs < graph->tokens && record->has & HAS_POSITIONS)
        take_ids(thread);
    if (record->outputs == graph->tokens)
        record->has &= ~HAS_OUTPUT_INDEXES;
    if (!(record->has & HAS_POSITIONS)) {
        ADD(tally->totals.unplaced_graphs, 1);
        /* A graph with no product only rearranges the cache, before the batch has its turn. */
        if (!graph->tokens && survey->nodes && !survey->products)
            return true;
        if (thread->call.batch.tokens - 1 < MAX_BATCH && !thread->call.tokens)
            take_batch(thread);
    }
    if ((record->has & (HAS_POSITIONS | HAS_WIDE_CELLS | HAS_NARROW_CELLS)) == HAS_POSITIONS)
        take_sequences(thread);
    if (graph->tokens)
        graph->bin = BIN_OF(graph->model, reads_prompt(thread) ? PHASE_PREFILL : PHASE_DECODE);
    return true;
}

/* Completes thread->graph, and writes its records. */
SHARED int describe_graph(struct tally *tally, struct thread_state *thread)
{
    struct graph *graph = &thread->graph;
    struct record *record = &thread->record;
    if (thread->call.told_by_batch) {
        graph->tokens = 0;
        graph->bin = thread->step.bin;
        return 0;
    }
    __builtin_memset(&record->graph, 0, __builtin_offsetof(struct graph_record, words));
    graph->bin = BIN_WITHOUT_TOKENS;
    if (graph->tokens || thread->call.batch.tokens)
        RUN(place_tokens, 0);
    RUN(weigh_graph, 0);
    record->tokens = graph->tokens;
    record->bin = (uint8_t)graph->bin;
    if (!(record->graph.has & HAS_POSITIONS)) {
        record->graph.has &= FROM_BATCH;
        send_record(tally, thread, RECORD_GRAPH, GRAPH_RECORD_SIZE);
        return 0;
    }
    REPEAT(record_tokens, MOST_RECORDED_TOKENS / RECORD_TOKENS);
    return 0;
}
