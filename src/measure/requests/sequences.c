#include "measure/requests/sequences.h"

#include <string.h>

#include "util/clock.h"

#define IDLE_NS (700 * NS_PER_MS)
/* Where a server tells of ends, or has yet to answer, a silence is a stall. */
#define TOLD_IDLE_NS (60 * NS_PER_S)
#define FIRST_PACE_NS (10 * NS_PER_MS)

/* A server cuts a prompt here and there, but only a setting makes so many small pieces in a row. */
enum { SMALL_BATCH = 32, SMALL_PIECES = 4 };

/* Tokens of one sequence in one graph. */
struct token_run {
    const struct token *tokens; /* null if it is not placed, and comes after whatever came before */
    uint32_t first, next;
    uint32_t length, outputs;
    bool is_encoded;
};

static bool generates(const struct sequence *sequence)
{
    return sequence->generating_since_ns;
}

/* Only now is it sure that the prompt has no further batch. */
static void end_prompt(struct sequences *sequences, struct sequence *sequence,
                       struct tokens *tokens)
{
    struct request *request = &sequence->request;
    uint64_t ns = request->first_token_ns;
    if (ns == UNKNOWN || generates(sequence))
        return;
    prompts_judge(&sequences->prompts, request, sequences->most_at_once);
    tokens->reprocessed += request->reprocessed == UNKNOWN ? 0 : request->reprocessed;
    tokens->first_tokens++;
    tokens->first_token_ns += ns;
    tokens->first_token_latency.counts[bucket_of(ns)]++;
}

void request_log_trim(struct request_log *log, size_t kept)
{
    size_t surplus = log->ended.count - MIN(kept, log->ended.count), count = 0;
    bool is_full = log->ended.count >= MOST_ENDED;
    FOR_EACH (ended, log->ended) {
        if (surplus && (ended->account.is_settled || is_full))
            surplus--;
        else
            log->ended.at[count++] = *ended;
    }
    log->ended.count = count;
}

static void end_request(struct sequences *sequences, struct sequence *sequence,
                        struct request_log *log)
{
    if (!sequence_is_live(sequence))
        return;
    end_prompt(sequences, sequence, log->tokens);
    if (log->ended.count >= MOST_ENDED)
        request_log_trim(log, MOST_ENDED / 2);
    *LIST_ADD(log->ended) = (struct ended_request){ sequence->request, sequence->account };
    sequence->request.state = REQUEST_DONE;
}

static struct sequence *sequence_at(struct sequences *sequences, uint32_t id)
{
    while (sequences->all.count <= id)
        LIST_ADD(sequences->all)->request.state = REQUEST_DONE;
    return &sequences->all.at[id];
}

/* Every token that was generated or drafted is sampled from. */
static bool may_be_generated(const struct token_run *span)
{
    return span->outputs == span->length && span->length <= LONGEST_DRAFT + 1 &&
           (span->length == 1 || span->first) && !span->is_encoded;
}

/* All of an image's tokens may have one position, and the text after it then skips some. */
static bool runs_on(const struct sequence *sequence, const struct token_run *span)
{
    return span->first == sequence->next ||
           (sequence->is_in_image &&
            span->first + 1 - sequence->next <= sequence->extra_tokens + 1);
}

/* For an engine whose trims are not seen. */
static bool follows_shift(const struct sequences *sequences, const struct sequence *sequence,
                          const struct token_run *span)
{
    bool is_full = sequences->context_size && sequence->next + 2 >= sequences->context_size;
    return (sequence->has_shifted || is_full) && sequence_is_live(sequence) &&
           generates(sequence) && !sequence->has_draft && !sequence->is_released &&
           span->length == 1 && span->first < sequence->next;
}

enum fit { FITS_NOT, FITS_AS_PROMPT, FITS_AS_GENERATED };

/* How the span continues its sequence's latest request. */
static enum fit fit_of(const struct sequences *sequences, const struct sequence *sequence,
                       const struct token_run *span)
{
    bool goes_on = runs_on(sequence, span),
         is_reading = sequence_is_live(sequence) && !generates(sequence);
    if (span->is_encoded) /* an encoder takes a text whole */
        return FITS_NOT;
    if (sequence->is_encoded)
        return is_reading && !span->first ? FITS_AS_GENERATED : FITS_NOT;
    if (sequence_is_in_call(sequences, sequence) &&
        sequence_is_live(sequence)) /* a call may be cut anywhere */
        return !goes_on ? FITS_NOT : sequence->is_generating ? FITS_AS_GENERATED : FITS_AS_PROMPT;
    if (!sequence->has_prompt_end)
        return goes_on && is_reading ? FITS_AS_PROMPT : FITS_NOT;
    /* A program that lets llama choose the outputs gets one at the end of each full batch. */
    if (!may_be_generated(span) || (is_reading && sequence->scores_prompt && span->length > 1))
        return goes_on && is_reading && sequences->was_full_batch && !sequence->passed_over
                   ? FITS_AS_PROMPT
                   : FITS_NOT;
    bool is_after_draft = sequence->has_draft && sequence_is_live(sequence) &&
                          span->first >= sequence->call_from && span->first < sequence->next;
    return goes_on || is_after_draft || follows_shift(sequences, sequence, span) ? FITS_AS_GENERATED
                                                                                 : FITS_NOT;
}

/* Several completions of one prompt all start where it ends. */
static bool is_fork(const struct sequences *sequences, const struct sequence *own,
                    const struct token_run *span)
{
    FOR_EACH (sequence, sequences->all)
        if (sequence != own && sequence_is_live(sequence) && !generates(sequence) &&
            sequence->has_prompt_end && !sequence->scores_prompt &&
            span->first == (sequence->is_generating ? sequence->call_from : sequence->next))
            return may_be_generated(span);
    return false;
}

/* The span takes its sequence for a new request. A lone token is what is left of a prompt that is
 * all in the cache. But a benchmark generates from nothing, and a request may have begun before we
 * came, or may go on after it seemed over. */
static enum fit begin_request(struct sequences *sequences, struct sequence *sequence,
                              const struct token_run *span, bool has_paused, uint64_t start_ns,
                              struct request_log *log)
{
    /* The first call that we saw need not have had all that were under way. */
    bool is_unmet = sequences->was_joined && !sequence->request.id && !sequence->is_released &&
                    may_be_generated(span);
    bool is_joined = has_paused || (span->first && (sequences->has_missed_calls || is_unmet ||
                                                    is_fork(sequences, sequence, span)));
    /* A prompt that was cancelled and sent again looks like one that paused. */
    bool resumes_prompt = !sequence->has_prompt_end && sequence->next == span->first;
    bool has_doubtful_cache = span->first && (sequences->has_images || resumes_prompt);
    bool keeps_images = span->first >= sequence->images_end;
    end_request(sequences, sequence, log);
    *sequence = (struct sequence){
        .request = { .id = ++log->last_serial,
                     .prompt_tokens = is_joined ? UNKNOWN : 0,
                     .began_ns = start_ns,
                     .latest_ns = start_ns,
                     .context_size = sequences->context_size ? sequences->context_size : UNKNOWN,
                     .reprocessed = UNKNOWN,
                     .same_until = UNKNOWN,
                     .first_token_ns = UNKNOWN,
                     .worst_gap_ns = UNKNOWN,
                     .estimated = !span->tokens || is_joined || has_doubtful_cache,
                     .pace_ns = FIRST_PACE_NS },
        .account = { .launched_ns = sequence->is_released ? sequence->released_ns : 0,
                     .charged_ns = start_ns },
        .next = span->first,
        .extra_tokens = keeps_images ? sequence->extra_tokens : 0,
        .images_end = keeps_images ? sequence->images_end : 0,
        .is_joined = is_joined,
    };
    sequence->request.cached_tokens =
        is_joined || !span->tokens ? UNKNOWN : sequence_depth(sequence);
    sequences->unreported.cached += is_joined ? 0 : sequence_depth(sequence);
    return may_be_generated(span) && (is_joined || !span->first) ? FITS_AS_GENERATED
                                                                 : FITS_AS_PROMPT;
}

static void add_pace(struct request *request, uint64_t tokens)
{
    while (request->decode_ns / request->pace_ns >= PACE_SLOTS) {
        for (size_t i = 0; i < PACE_SLOTS; i++)
            request->pace[i] =
                i < PACE_SLOTS / 2 ? request->pace[2 * i] + request->pace[2 * i + 1] : 0;
        request->pace_ns *= 2;
    }
    request->pace[request->decode_ns / request->pace_ns] += tokens;
}

static void count_decoded(struct sequences *sequences, struct request *request, uint64_t tokens)
{
    request->decode_tokens += tokens;
    sequences->unreported.decode += tokens;
    add_pace(request, tokens);
}

/* The draft's tokens before `position` were kept. A replay ends with the model's own token. */
static void settle_draft(struct sequences *sequences, struct sequence *sequence, uint32_t position)
{
    uint32_t kept = position - MIN(sequence->counted, position);
    uint32_t accepted = kept - (kept && sequence->is_replay);
    count_decoded(sequences, &sequence->request, kept);
    sequence->request.accepted += accepted;
    sequences->unreported.accepted += accepted;
    sequences->call.kept += kept;
    sequence->counted += kept;
    sequence->next = position;
    sequence->has_draft = false;
}

/* A call's first token is kept for sure. A recurrent state cannot drop the end of a draft, so it
 * goes back to before that token, and the next call repeats what was right. */
static void add_generated(struct sequences *sequences, struct sequence *sequence,
                          const struct token_run *span)
{
    struct call_tokens *call = &sequences->call;
    bool is_first = !sequence_is_in_call(sequences, sequence);
    if (is_first) {
        if (follows_shift(sequences, sequence, span)) {
            sequence->has_shifted = true;
            sequence->counted = span->first;
        }
        if (sequence->has_draft)
            settle_draft(sequences, sequence, span->first);
        sequence->is_replay = span->first < sequence->counted;
        sequence->new_decode = !sequence->is_replay;
        sequence->counted = MAX(sequence->counted, span->first + 1);
        call->decode += sequence->new_decode;
        call->shifts += sequence->has_shifted;
    }
    uint32_t drafted = sequence->is_replay ? 0 : span->length - is_first;
    sequence->has_draft = span->length > 1 || !is_first;
    sequence->has_prompt_end = true;
    sequence->request.drafted += drafted;
    call->drafted += drafted;
    call->generated += span->length;
    call->checks_draft |= sequence->has_draft;
}

static void add_prompt(struct sequences *sequences, struct sequence *sequence,
                       const struct token_run *span)
{
    const struct token *last = span->tokens ? &span->tokens[span->length - 1] : NULL;
    uint64_t depth = (uint64_t)sequence_depth(sequence) + span->length;
    uint32_t extra = (uint32_t)(depth - MIN(span->next, depth));
    if (extra != sequence->extra_tokens)
        sequence->images_end = span->first;
    sequence->extra_tokens = extra;
    sequence->is_in_image = last && (span->length > 1 ? last[-1].position + 1 == span->next
                                                      : span->next == sequence->next);
    sequences->has_images |= extra > 0;
    sequence->new_prompt += span->length;
    sequence->call_prompt += span->length;
    sequence->has_prompt_end = span->outputs;
    sequence->scores_prompt =
        span->outputs == span->length && (span->length > 1 || sequence->scores_prompt);
    sequences->call.prefill += span->length;
}

static void study_prompt(struct sequences *sequences, struct sequence *sequence,
                         const struct graph_tokens *graph, const struct token_run *span,
                         struct tokens *tokens)
{
    sequence->small_pieces = graph->count <= SMALL_BATCH ? sequence->small_pieces + 1 : 0;
    if (sequence->small_pieces > SMALL_PIECES) {
        tokens->small_batches++;
        tokens->small_batch_tokens += graph->count;
    }
    if (span->tokens && !sequence->scores_prompt)
        prompts_add(&sequences->prompts, sequence->request.id, span->tokens, span->length);
}

/* A request that began before its positions could be read generates at one, which tells how many of
 * its tokens were cached. */
static void place_request(struct sequences *sequences, struct sequence *sequence,
                          const struct token_run *span)
{
    if (!sequence_is_live(sequence) || !sequence->has_prompt_end || span->length > 1 ||
        span->first < sequence->next)
        return;
    if (!sequence->is_joined) {
        sequence->request.cached_tokens = span->first - sequence->next;
        sequences->unreported.cached += sequence->request.cached_tokens;
    }
    sequence->next = span->first;
}

static void take_span(struct sequences *sequences, const struct graph_tokens *graph, uint32_t id,
                      struct token_run span, uint64_t start_ns, struct request_log *log)
{
    struct sequence *sequence = sequence_at(sequences, id);
    if (!span.tokens)
        span.first = sequence->next;
    else if (sequence->request.context_tokens == UNKNOWN)
        place_request(sequences, sequence, &span);
    enum fit fit = fit_of(sequences, sequence, &span);
    if (!span.tokens && fit == FITS_NOT)
        span.first = 0;
    if (!span.tokens)
        span.next = span.first + span.length;
    if (!sequence_is_in_call(sequences, sequence))
        sequence->call_prompt = 0;
    if (fit == FITS_NOT || !sequence_is_live(sequence))
        fit = begin_request(sequences, sequence, &span, fit != FITS_NOT, start_ns, log);
    /* What looked like a benchmark's first token was the start of a text to embed. */
    if (sequence->new_decode && !sequence->call_from && span.tokens) {
        sequences->call.decode--;
        sequences->call.generated--;
        sequences->call.prefill++;
        sequence->new_decode = sequence->counted = 0;
        sequence->new_prompt = sequence->call_prompt = sequence->scores_prompt = 1;
        fit = FITS_AS_PROMPT;
    }
    if (fit == FITS_AS_PROMPT) {
        add_prompt(sequences, sequence, &span);
        study_prompt(sequences, sequence, graph, &span, log->tokens);
    } else {
        add_generated(sequences, sequence, &span);
    }
    if (!sequence_is_in_call(sequences, sequence)) {
        sequence->call_from = span.first;
        sequences->call.sequences++;
    }
    sequences->call.placed += span.length;
    sequences->call.positions += span.length * ((uint64_t)span.first + span.next) / 2;
    sequence->call = sequences->calls + 1;
    sequence->next = span.next;
    sequence->is_generating = fit == FITS_AS_GENERATED;
    sequence->is_encoded = span.is_encoded;
    sequence->is_released = sequence->has_shifted = false;
    sequence->request.estimated |= graph->is_inferred;
    sequence->request.context_tokens = span.tokens ? sequence_depth(sequence) : UNKNOWN;
}

/* With no positions, only one sequence can be followed. Of several, the
 * outputs are those of the generating ones and of one prompt. */
static void take_unplaced(struct sequences *sequences, const struct graph_tokens *graph,
                          uint64_t start_ns, struct request_log *log)
{
    struct call_tokens *call = &sequences->call;
    if (graph->outputs <= 1) {
        const struct token_run span = { .length = graph->count, .outputs = graph->outputs };
        take_span(sequences, graph, 0, span, start_ns, log);
        return;
    }
    uint32_t outputs = graph->outputs > 2 * LONGEST_DRAFT ? 1 : graph->outputs;
    uint32_t decode = outputs == graph->count && !call->prefill ? outputs : outputs - 1;
    call->is_unfollowed = true;
    call->decode += decode;
    call->generated += decode;
    call->prefill += graph->count - decode;
    call->sequences = call->decode + (call->prefill > 0);
    sequences->unreported.decode += decode;
    sequences->unreported.prefill += graph->count - decode;
}

/* A long prompt shows its progress graph by graph. */
static void end_graph(struct sequences *sequences)
{
    FOR_EACH (sequence, sequences->all) {
        sequence->request.prompt_tokens += sequence->is_joined ? 0 : sequence->new_prompt;
        sequences->unreported.prefill += sequence->new_prompt;
        sequence->new_prompt = 0;
    }
}

void sequences_take_graph(struct sequences *sequences, const struct graph_tokens *graph,
                          uint64_t call_start_ns, struct request_log *log)
{
    const struct token *tokens = graph->tokens.at;
    end_graph(sequences);
    sequences->call.inferred |= graph->is_inferred;
    if (!graph->tokens.count)
        take_unplaced(sequences, graph, call_start_ns, log);
    for (size_t start = 0, end = 0; start < graph->tokens.count; start = end) {
        struct token_run span = { .tokens = &tokens[start],
                                  .first = tokens[start].position,
                                  .is_encoded = graph->type == GRAPH_OF_ENCODER };
        for (; end < graph->tokens.count && tokens[end].sequence == tokens[start].sequence; end++) {
            span.length++;
            span.outputs += !!tokens[end].is_output;
            span.next = tokens[end].position + 1;
        }
        take_span(sequences, graph, tokens[start].sequence, span, call_start_ns, log);
    }
}

/* A client gets its tokens when the call returns. */
static void deliver(struct sequences *sequences, struct sequence *sequence, uint64_t now_ns,
                    struct tokens *tokens)
{
    struct request *request = &sequence->request;
    uint64_t gap_ns = now_ns - sequence->request.latest_ns;
    end_prompt(sequences, sequence, tokens);
    if (!generates(sequence))
        sequence->generating_since_ns = sequence->request.latest_ns;
    request->decode_ns = now_ns - sequence->generating_since_ns;
    request->worst_gap_ns =
        MAX(request->worst_gap_ns == UNKNOWN ? 0 : request->worst_gap_ns, gap_ns);
    count_decoded(sequences, request, sequence->new_decode);
    tokens->gap_ns += gap_ns;
    tokens->gap_latency.counts[bucket_of(gap_ns)]++;
    sequence->new_decode = 0;
}

void sequence_show_silence(const struct sequence *sequence, uint64_t now_ns, struct request *copy)
{
    uint64_t gap_ns = now_ns - MIN(copy->latest_ns, now_ns);
    /* Any snapshot falls into a gap, and a usual one says nothing. */
    if (copy->state != REQUEST_DECODE || !sequence->is_generating ||
        gap_ns <= 2 * copy->decode_ns / MAX(copy->decode_tokens, 1))
        return;
    copy->worst_gap_ns = MAX((uint64_t)or_zero(copy->worst_gap_ns), gap_ns);
    copy->decode_ns += gap_ns;
    add_pace(copy, 0);
}

static void start_call(struct sequences *sequences)
{
    sequences->calls++;
    sequences->call = (struct call_tokens){ 0 };
}

struct call_tokens sequences_end_call(struct sequences *sequences, uint64_t now_ns,
                                      struct request_log *log)
{
    struct call_tokens call = sequences->call;
    end_graph(sequences);
    FOR_EACH (sequence, sequences->all) {
        if (!sequence_is_in_call(sequences, sequence)) {
            /* A prompt may have to wait while another is read. */
            sequence->passed_over +=
                !sequences->follows_encoder && (sequence->has_prompt_end || !call.prefill);
            continue;
        }
        sequence->held = sequence_depth(sequence);
        call.depth += sequence->is_generating ? sequence_depth(sequence) : 0;
        if (sequence->is_generating)
            deliver(sequences, sequence, now_ns, log->tokens);
        else if (!sequence->is_joined)
            sequence->request.first_token_ns =
                sequence->has_prompt_end ? now_ns - sequence->request.began_ns : UNKNOWN;
        sequence->request.state = sequence->has_prompt_end ? REQUEST_DECODE : REQUEST_PREFILL;
        sequence->request.context_size =
            sequences->context_size ? sequences->context_size : UNKNOWN;
        sequence->request.latest_ns = now_ns;
        sequence->passed_over = 0;
    }
    sequences->unreported.drafted += call.drafted;
    sequences->most_at_once = MAX(sequences->most_at_once, call.sequences);
    sequences->was_full_batch = call.placed % 32 == 0 || (call.placed & (call.placed - 1)) == 0;
    sequences->was_joined |= sequences->has_missed_calls;
    sequences->has_missed_calls = sequences->follows_encoder = false;
    start_call(sequences);
    return call;
}

void sequences_drop_call(struct sequences *sequences)
{
    if (!sequences->call.sequences)
        return;
    FOR_EACH (sequence, sequences->all) {
        sequence->new_decode = sequence->new_prompt = 0;
        sequence->request.estimated |= sequence_is_in_call(sequences, sequence);
    }
    start_call(sequences);
}

/* Nothing that follows is part of this request, not even at its next position. */
static void close_request(struct sequences *sequences, struct sequence *sequence,
                          struct request_log *log)
{
    end_request(sequences, sequence, log);
    sequence->has_prompt_end = sequence->is_encoded = false;
    sequence->next = 0;
}

static void trim(struct sequences *sequences, struct sequence *sequence,
                 const struct change_record *change, struct request_log *log)
{
    uint32_t from = (uint32_t)MAX(change->from, 0), to = (uint32_t)change->to;
    if (from < MIN(to, sequence->held))
        sequence->held -= MIN(to, sequence->held) - from;
    if (sequence->is_released) {
        close_request(sequences, sequence, log);
    } else if (from < to && to < sequence->next && generates(sequence)) {
        /* The rest is moved up, to make room. */
        sequence->next -= to - from;
        sequence->counted = sequence->next;
        sequence->has_shifted = true;
    } else if (sequence->has_draft && sequence_is_live(sequence) && from >= sequence->call_from) {
        settle_draft(sequences, sequence, MIN(from, sequence->next));
        sequence->request.context_tokens = sequence_depth(sequence);
    }
}

void sequences_change(struct sequences *sequences, const struct record *record,
                      struct request_log *log)
{
    const struct change_record *change = &record->change;
    if (record->kind == RECORD_RELEASE && (uint32_t)change->sequence < MOST_SEQUENCES)
        sequence_at(sequences, (uint32_t)change->sequence);
    FOR_EACH (sequence, sequences->all) {
        if (change->sequence >= 0 && change->sequence != sequence - sequences->all.at)
            continue;
        if (record->kind == RECORD_TRIM) {
            trim(sequences, sequence, change, log);
            continue;
        }
        /* It is released as a request starts too, so only a second time in a row is proof. */
        sequences->tells_ends |= sequence->is_released && sequence->request.id;
        if (!sequence->is_released)
            sequence->account.released_ns = record->now_ns;
        sequence->is_released = true;
        sequence->released_ns = record->now_ns;
    }
}

void sequences_end_idle(struct sequences *sequences, uint64_t busy_ns, uint64_t asked_ns,
                        uint64_t now_ns, struct request_log *log)
{
    FOR_EACH (sequence, sequences->all) {
        /* Twice, as a server may serve some of its slots in one call and the rest in the next. */
        bool is_left = sequence->passed_over >= 2 && !sequence_is_in_call(sequences, sequence);
        bool may_be_owed = !is_left && asked_ns <= sequence->request.began_ns;
        if (sequence->is_released)
            close_request(sequences, sequence, log);
        else if (now_ns - MIN(is_left ? sequence->request.latest_ns : busy_ns, now_ns) >
                 (sequences->tells_ends || may_be_owed ? TOLD_IDLE_NS : IDLE_NS))
            end_request(sequences, sequence, log);
    }
}

void sequences_end_all(struct sequences *sequences, enum cut cut, struct request_log *log)
{
    FOR_EACH (sequence, sequences->all) {
        sequence->account.cut = sequence->is_released ? NOT_CUT : cut;
        (sequence->is_released ? close_request : end_request)(sequences, sequence, log);
    }
}

void sequences_free(struct sequences *sequences)
{
    LIST_FREE(sequences->all);
    prompts_free(&sequences->prompts);
}
