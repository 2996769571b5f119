#include "measure/requests/graph_tokens.h"

/* Longer than the engines' warm-up, which is the same for every model. */
enum { OPENING_TOKENS = 4 };

static uint32_t mix(uint64_t key, uint32_t number)
{
    uint64_t mixed = (key + number) * 0x9e3779b97f4a7c15;
    return (uint32_t)((mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15 >> 32) | 1;
}

static void add_tokens(struct graph_tokens *graph, const struct graph_record *record)
{
    const uint32_t *cells = record->words + record->count, *outputs = cells + 2 * record->count;
    bool has_cells = record->has & (HAS_WIDE_CELLS | HAS_NARROW_CELLS) && record->cells_per_stream;
    for (uint32_t i = 0; i < record->count; i++) {
        uint32_t cell = cells[record->has & HAS_WIDE_CELLS ? 2 * i : i];
        *LIST_ADD(graph->tokens) = (struct token){
            .position = record->words[i],
            .stream = has_cells                     ? cell / record->cells_per_stream
                      : record->has & HAS_SEQUENCES ? cell
                                                    : NO_STREAM,
            .mark = record->has & HAS_IDS ? mix(graph->key, outputs[record->count + i]) : 0,
            .is_output = record->has & HAS_OUTPUT_FLAGS ? ((const uint8_t *)outputs)[i]
                                                        : record->outputs == graph->count,
        };
        if (record->has & HAS_OUTPUT_INDEXES && record->first + i < record->outputs)
            *LIST_ADD(graph->output_indexes) = outputs[i];
    }
}

/* A graph may have more tokens than are recorded. Only a prompt is that long, so they run on. */
static void complete(struct graph_tokens *graph)
{
    while (graph->tokens.count && graph->tokens.count < graph->count) {
        struct token next = graph->tokens.at[graph->tokens.count - 1];
        next.position++;
        next.mark = 0;
        *LIST_ADD(graph->tokens) = next;
    }
    FOR_EACH (index, graph->output_indexes)
        if (*index < graph->tokens.count)
            graph->tokens.at[*index].is_output = true;
}

bool graph_tokens_add(struct graph_tokens *graph, const struct record *record)
{
    const struct graph_record *part = &record->graph;
    if (record->size < GRAPH_RECORD_SIZE || part->count > RECORD_TOKENS ||
        record->size < graph_record_size(part))
        return false;
    if (!part->first) {
        graph->tokens.count = graph->output_indexes.count = 0;
        graph->count = record->tokens;
        graph->outputs = MIN(part->outputs, record->tokens);
        graph->context_size = part->context_size;
        graph->from_batch = part->has & FROM_BATCH;
        graph->knows_outputs =
            part->has & (HAS_OUTPUT_INDEXES | HAS_OUTPUT_FLAGS) || graph->outputs == graph->count;
    }
    if (!(part->has & HAS_POSITIONS) || graph->count > MOST_PLACED_TOKENS)
        return !part->first;
    if (!part->count || part->first != graph->tokens.count ||
        part->first + part->count > graph->count)
        return false;
    add_tokens(graph, part);
    if (graph->tokens.count < MIN(graph->count, MOST_RECORDED_TOKENS))
        return false;
    complete(graph);
    return true;
}

uint32_t graph_tokens_opening(const struct graph_tokens *graph)
{
    uint32_t opening = 0;
    if (graph->tokens.count >= OPENING_TOKENS && graph->tokens.at[0].mark)
        for (size_t i = 0; i < OPENING_TOKENS; i++)
            opening = mix((uint64_t)opening << 32, graph->tokens.at[i].mark);
    return opening;
}

void graph_tokens_free(struct graph_tokens *graph)
{
    LIST_FREE(graph->tokens);
    LIST_FREE(graph->output_indexes);
}
