/* Feeds a tracker with the records of an engine's calls. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "measure/requests/requests.h"
#include "util/clock.h"

enum { SERVED = 0x1000, DRAFT = 0x2000, ENCODER = 0x3000, MEMORY = 8, MS = 1000000 };

static struct request_tracker tracker;
static struct snapshot snapshot;
static uint64_t now, call_start, call_tokens;
static struct context_slot slots[CONTEXTS];
static uint8_t graph_type;

static int begin(void **state)
{
    (void)state;
    now = 100 * NS_PER_S;
    call_start = call_tokens = 0;
    graph_type = 0;
    memset(slots, 0, sizeof slots);
    requests_start(&tracker, NS_PER_S);
    tracker.slots = slots;
    return 0;
}

static int end(void **state)
{
    (void)state;
    requests_free(&tracker);
    snapshot_free(&snapshot);
    return 0;
}

struct tokens_text {
    uint32_t count, outputs;
    struct token at[1024];
};

/* Spans such as "0-39" (only the last is sampled from), "0-39?" (none is) and "7-10!" (all are).
 * "2:7" is position 7 of sequence 2, and "7" of sequence 0. */
static void parse(const char *text, struct tokens_text *tokens)
{
    for (char *at = (char *)text; *at; at += *at == ' ') {
        uint32_t sequence = 0, first = (uint32_t)strtoul(at, &at, 10);
        if (*at == ':') {
            sequence = first;
            first = (uint32_t)strtoul(at + 1, &at, 10);
        }
        uint32_t last = *at == '-' ? (uint32_t)strtoul(at + 1, &at, 10) : first;
        char mark = (char)(*at == '!' || *at == '?' ? *at++ : '.');
        for (uint32_t position = first; position <= last; position++) {
            bool is_output = mark == '!' || (mark == '.' && position == last);
            tokens->at[tokens->count++] = (struct token){ position, sequence, 0, is_output };
            tokens->outputs += is_output;
        }
    }
}

static struct record record_of(uint64_t context, uint32_t kind, uint32_t tokens)
{
    return (struct record){ .now_ns = now,
                            .call_start_ns = call_start,
                            .context = context,
                            .kind = (uint8_t)kind,
                            .tokens = tokens,
                            .size = sizeof(struct record),
                            .bin = tokens ? BIN_OF(context == DRAFT, PHASE_DECODE)
                                          : BIN_WITHOUT_TOKENS };
}

/* The text that prompts are taken from: from `changed_at` on, it is moved and has other words. */
static struct text {
    uint32_t seed, changed_at, new_words, dropped_words;
} text_now;

static uint32_t token_at(uint32_t position)
{
    if (position < text_now.changed_at)
        return position + text_now.seed;
    if (position < text_now.changed_at + text_now.new_words)
        return (uint32_t)random();
    return position - text_now.new_words + text_now.dropped_words + text_now.seed;
}

/* As in an engine that shows no ubatch. */
enum { NO_UBATCH = 100 };

static void graph(uint64_t context, const char *text, uint64_t ms)
{
    struct tokens_text tokens = { 0 };
    parse(text, &tokens);
    call_start = call_start ? call_start : now;
    struct record record = record_of(context, RECORD_GRAPH, tokens.count);
    struct graph_record *part = &record.graph;
    *part = (struct graph_record){ .memory = context + MEMORY,
                                   .outputs = tokens.outputs,
                                   .type = graph_type,
                                   .context_index = context == DRAFT };
    uint32_t told = graph_type == NO_UBATCH ? 0 : tokens.count;
    if (told)
        part->has = FROM_UBATCH | HAS_POSITIONS | HAS_OUTPUTS | HAS_SEQUENCES |
                    (tokens.outputs < tokens.count ? HAS_IDS : 0);
    if (tokens.outputs < tokens.count)
        record.bin = BIN_OF(context == DRAFT, PHASE_PREFILL);
    do {
        uint32_t count = part->count = (uint8_t)MIN(told - part->first, RECORD_TOKENS);
        for (uint32_t i = 0; i < count; i++) {
            const struct token *token = &tokens.at[part->first + i];
            part->words[i] = token->position;
            ((uint8_t *)&part->words[graph_record_start(count, HAS_OUTPUTS)])[i] = token->is_output;
            part->words[graph_record_start(count, HAS_SEQUENCES) + i] = token->sequence;
            part->words[graph_record_start(count, HAS_IDS) + i] = token_at(token->position);
        }
        part->has |= part->first + count == told ? IS_LAST : 0;
        requests_take(&tracker, &record);
    } while ((part->first += part->count) < told);
    call_tokens += tokens.count;
    now += ms * MS;
}

static void change(uint64_t context, uint32_t kind, int sequence, int from, int to)
{
    struct record record = record_of(context + (kind <= RECORD_CLEAR ? MEMORY : 0), kind, 0);
    record.change = (struct change_record){ sequence, from, to };
    requests_take(&tracker, &record);
}

#define TRIM(sequence, from) change(SERVED, RECORD_TRIM, sequence, from, -1)
#define RELEASE(sequence) change(SERVED, RECORD_RELEASE, sequence, 0, 0)
#define CLEAR() change(SERVED, RECORD_CLEAR, 0, 0, 0)

static void call_in(uint64_t context, const char *text, uint64_t ms)
{
    graph(context, text, ms);
    struct record record = record_of(context, RECORD_CALL, (uint32_t)call_tokens);
    requests_take(&tracker, &record);
    call_start = call_tokens = 0;
}

/* Each takes 10 ms. */
#define CALLS(...)                                                                                 \
    for (const char *const *text = (const char *const[]){ __VA_ARGS__, NULL }; *text; text++)      \
    call_in(SERVED, *text, 10)

static const struct tokens *report(void)
{
    snapshot_clear(&snapshot);
    requests_report(&tracker, now, false, &snapshot);
    snapshot_sort(&snapshot);
    return &snapshot.tokens;
}

static const struct tokens *report_later(void)
{
    now += NS_PER_S;
    return report();
}
