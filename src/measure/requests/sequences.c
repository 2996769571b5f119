#include "measure/requests/sequences.h"

#include <string.h>

#include "util/clock.h"

#define IDLE_NS (700 * NS_PER_MS)
#define FIRST_PACE_NS (10 * NS_PER_MS)

/* llama.cpp has at most 256 sequences. The others have stopped, and will soon be seen to. */
enum { MOST_SEQUENCES = 1024, ENDED_SEQUENCES_KEPT = 8 };

/* A server cuts a prompt here and there, but only a setting makes so many small pieces in a row. */
enum { SMALL_BATCH = 32, SMALL_PIECES = 4 };

/* Tokens of one sequence in one graph. */
struct span {
    const struct token *tokens; /* if it is placed */
    uint32_t first, next, stream;
    uint32_t length, outputs;
    bool is_placed; /* if not, it comes after whatever came before */
};

static bool is_live(const struct sequence *sequence)
{
    return sequence->request.state != REQUEST_DONE;
}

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
    if (log->ended.count <= kept)
        return;
    memmove(log->ended.at, log->ended.at + log->ended.count - kept, kept * sizeof *log->ended.at);
    log->ended.count = kept;
}

static void end_request(struct sequences *sequences, struct sequence *sequence,
                        struct request_log *log)
{
    if (!is_live(sequence))
        return;
    end_prompt(sequences, sequence, log->tokens);
    sequence->request.state = REQUEST_DONE;
    sequence->request.ended = 1;
    if (log->ended.count == MOST_ENDED)
        request_log_trim(log, MOST_ENDED / 2);
    *LIST_ADD(log->ended) = sequence->request;
    log->tokens->requests++;
}

/* Takes the place of `old`, if there is one. */
static struct sequence *begin_request(struct sequences *sequences, struct sequence *old,
                                      const struct span *span, uint64_t start_ns,
                                      struct request_log *log)
{
    if (!old && sequences->all.count == MOST_SEQUENCES) {
        old = sequences->all.at;
        FOR_EACH (sequence, sequences->all)
            old = sequence->call < old->call ? sequence : old;
    }
    if (old)
        end_request(sequences, old, log);
    struct sequence *sequence = old ? old : LIST_ADD(sequences->all);
    *sequence = (struct sequence){
        .request = { .id = ++log->last_id,
                     .cached_tokens = span->is_placed ? span->first : UNKNOWN,
                     .began_ns = start_ns,
                     .latest_ns = start_ns,
                     .reprocessed = UNKNOWN,
                     .same_until = UNKNOWN,
                     .queue_ns = UNKNOWN,
                     .first_token_ns = UNKNOWN,
                     .worst_gap_ns = UNKNOWN,
                     .estimated = !span->is_placed,
                     .pace_ns = FIRST_PACE_NS },
        .stream = span->stream,
        .next = span->first,
    };
    return sequence;
}

/* Every token that was generated or drafted is sampled from. */
static bool may_be_generated(const struct span *span)
{
    return span->outputs == span->length && span->length <= LONGEST_DRAFT + 1 &&
           (span->length == 1 || span->first);
}

/* A program that lets llama choose the outputs gets one at the end of each full batch. */
static bool ended_on_full_batch(const struct sequence *sequence)
{
    uint32_t length = sequence->next - sequence->call_from;
    return !sequence->passed_over && (length % 32 == 0 || (length & (length - 1)) == 0);
}

enum fit { FITS_NOT, FITS_AFTER_SHIFT, FITS_AFTER_DRAFT, FITS_AS_GENERATED, FITS_AS_PROMPT };

static enum fit fit_of(const struct sequences *sequences, const struct sequence *sequence,
                       const struct span *span)
{
    bool runs_on =
        !span->is_placed || span->first == sequence->next ||
        (span->first + 1 - sequence->next < sequence->image_tokens && !may_be_generated(span));
    bool is_other = sequence->stream != span->stream && sequence->stream != NO_STREAM &&
                    span->stream != NO_STREAM;
    if (is_other || sequence->graph == sequences->graphs)
        return FITS_NOT;
    if (sequence->call == sequences->calls + 1) /* a call may be cut into graphs anywhere */
        return !runs_on ? FITS_NOT : sequence->new_decode ? FITS_AS_GENERATED : FITS_AS_PROMPT;
    bool is_reading = is_live(sequence) && !generates(sequence);
    if (!sequence->has_prompt_end)
        return runs_on && is_reading ? FITS_AS_PROMPT : FITS_NOT;
    if (!may_be_generated(span) || (is_reading && sequence->scores_prompt && span->length > 1))
        return runs_on && is_reading && ended_on_full_batch(sequence) ? FITS_AS_PROMPT : FITS_NOT;
    if (runs_on)
        return FITS_AS_GENERATED;
    if (!is_live(sequence) || span->first > sequence->next)
        return FITS_NOT;
    if (sequence->has_draft && span->first >= sequence->call_from)
        return FITS_AFTER_DRAFT;
    return sequences->has_shifted && !sequence->passed_over ? FITS_AFTER_SHIFT : FITS_NOT;
}

/* Among equals it takes the first, as a server takes its slots, or after a shift the fullest. */
static struct sequence *find_sequence(struct sequences *sequences, const struct span *span,
                                      enum fit *best_fit)
{
    struct sequence *best = NULL;
    int64_t best_rank = INT64_MIN;
    *best_fit = FITS_NOT;
    FOR_EACH (sequence, sequences->all) {
        enum fit fit = fit_of(sequences, sequence, span);
        bool is_in_call = sequence->call == sequences->calls + 1;
        int64_t rank = fit == FITS_AFTER_SHIFT
                           ? INT64_MIN / 2 + sequence->next
                           : 8 * (is_in_call - (int64_t)sequence->passed_over) + fit;
        if (fit != FITS_NOT && rank > best_rank) {
            best = sequence;
            best_rank = rank;
            *best_fit = fit;
        }
    }
    return best;
}

static struct sequence *holder_of_stream(struct sequences *sequences, const struct span *span)
{
    FOR_EACH (sequence, sequences->all)
        if (sequence->stream == span->stream && (span->stream != NO_STREAM || !span->is_placed))
            return sequence;
    return NULL;
}

/* The first token is kept for sure, and where the next call starts tells how many of the others. */
static void add_generated(struct sequences *sequences, struct sequence *sequence,
                          const struct span *span, enum fit fit)
{
    struct call_tokens *call = &sequences->call;
    bool is_first = !sequence->new_decode;
    uint32_t accepted = 0;
    if (is_first && sequence->has_draft && fit != FITS_AFTER_SHIFT)
        accepted = MAX(span->first - sequence->call_from, 1) - 1;
    bool is_repeat = is_first && fit == FITS_AFTER_DRAFT && span->first == sequence->call_from;
    uint32_t decode = is_first && !is_repeat ? 1 + accepted : 0;
    uint32_t drafted = is_repeat ? 0 : span->length - is_first;
    sequence->has_draft = span->length > 1 || !is_first;
    sequence->has_prompt_end = true;
    sequence->new_decode += decode;
    sequence->request.drafted += drafted;
    sequence->request.accepted += accepted;
    call->decode += decode;
    call->drafted += drafted;
    call->accepted += accepted;
    call->checks_draft |= sequence->has_draft;
    call->shifts += fit == FITS_AFTER_SHIFT;
}

static void add_prompt(struct sequences *sequences, struct sequence *sequence,
                       const struct span *span)
{
    sequence->new_prompt += span->length;
    sequence->has_prompt_end = span->outputs;
    sequence->scores_prompt =
        span->outputs == span->length && (span->length > 1 || sequence->scores_prompt);
    sequence->image_tokens = span->next - span->first < span->length ? span->length + 1 : 0;
    sequences->has_images |= sequence->image_tokens > 0;
    sequence->request.estimated |= sequence->image_tokens > 0;
    sequences->call.prefill += span->length;
}

static void study_prompt(struct sequences *sequences, struct sequence *sequence,
                         const struct graph_tokens *graph, const struct span *span,
                         struct tokens *tokens)
{
    sequence->small_pieces = graph->count <= SMALL_BATCH ? sequence->small_pieces + 1 : 0;
    if (sequence->small_pieces > SMALL_PIECES) {
        tokens->small_batches++;
        tokens->small_batch_tokens += graph->count;
    }
    if (span->is_placed && !sequence->scores_prompt)
        prompts_add(&sequences->prompts, sequence->request.id, span->tokens, span->length);
}

/* Several completions of one prompt all start where it ends. */
static bool is_fork(const struct sequences *sequences, const struct span *span)
{
    FOR_EACH (sequence, sequences->all)
        if (is_live(sequence) && sequence->has_prompt_end && !generates(sequence) &&
            !sequence->passed_over && sequence->call && sequence->request.prompt_tokens &&
            span->first == (sequence->new_decode ? sequence->call_from : sequence->next))
            return may_be_generated(span) && span->length == 1;
    return false;
}

static bool resumes_prompt(const struct sequences *sequences, const struct span *span)
{
    FOR_EACH (sequence, sequences->all)
        if (!sequence->has_prompt_end && sequence->next == span->first)
            return true;
    return false;
}

/* For a span that continues no request under way. `paused` is the one that it would, had that not
 * ended. A lone token is what is left of a prompt that is all in the cache. But a benchmark
 * generates from nothing, and a request may have begun before we came. */
static struct sequence *meet_sequence(struct sequences *sequences, struct sequence *paused,
                                      const struct span *span, uint64_t start_ns, enum fit *fit,
                                      struct request_log *log)
{
    bool is_joined =
        paused || (span->first && (sequences->has_missed_calls || is_fork(sequences, span)));
    /* A prompt that was cancelled and sent again looks like one that paused. */
    bool has_doubtful_cache =
        span->first && (sequences->has_images || resumes_prompt(sequences, span));
    struct sequence *sequence = begin_request(
        sequences, paused ? paused : holder_of_stream(sequences, span), span, start_ns, log);
    *fit =
        may_be_generated(span) && (is_joined || !span->first) ? FITS_AS_GENERATED : FITS_AS_PROMPT;
    sequence->is_joined = is_joined;
    sequence->request.estimated |= is_joined || has_doubtful_cache;
    if (is_joined)
        sequence->request.cached_tokens = sequence->request.prompt_tokens = UNKNOWN;
    else
        sequences->call.cached += span->first;
    return sequence;
}

static void take_span(struct sequences *sequences, const struct graph_tokens *graph,
                      struct span span, uint64_t start_ns, struct request_log *log)
{
    enum fit fit;
    struct sequence *sequence = find_sequence(sequences, &span, &fit);
    if (!sequence || !is_live(sequence))
        sequence = meet_sequence(sequences, sequence, &span, start_ns, &fit, log);
    /* What looked like a benchmark's first token was the start of a text to embed. */
    if (sequence->new_decode && !sequence->call_from && span.is_placed) {
        sequences->call.decode--;
        sequences->call.prefill++;
        sequence->new_decode = 0;
        sequence->new_prompt = sequence->scores_prompt = 1;
        fit = FITS_AS_PROMPT;
    }
    if (!span.is_placed) {
        span.first = sequence->next;
        span.next = span.first + span.length;
    }
    if (fit == FITS_AS_PROMPT) {
        add_prompt(sequences, sequence, &span);
        study_prompt(sequences, sequence, graph, &span, log->tokens);
    } else {
        add_generated(sequences, sequence, &span, fit);
    }
    if (sequence->call != sequences->calls + 1) {
        sequence->call_from = span.first;
        sequences->call.sequences++;
    }
    sequences->call.placed += span.length;
    sequences->call.positions += span.length * ((uint64_t)span.first + span.next) / 2;
    sequence->call = sequences->calls + 1;
    sequence->graph = sequences->graphs;
    sequence->next = span.next;
    sequence->stream = span.stream;
    sequence->request.context_tokens = span.is_placed ? span.next : UNKNOWN;
    sequence->request.context_size = graph->context_size ? graph->context_size : UNKNOWN;
}

static bool is_expected(const struct sequences *sequences, uint32_t position)
{
    FOR_EACH (sequence, sequences->all)
        if (sequence->next == position && sequence->graph != sequences->graphs &&
            is_live(sequence) && sequence->has_prompt_end && !sequence->passed_over)
            return true;
    return false;
}

/* In a cache that all share, two sequences at neighbouring positions look like one. */
static bool joins(const struct sequences *sequences, const struct span *span,
                  const struct token *last, const struct token *token)
{
    if (token->stream != last->stream)
        return false;
    if (token->position == last->position && !last->is_output)
        return true; /* an image */
    if (token->position != last->position + 1)
        return false;
    if (!last->is_output || token->stream != NO_STREAM)
        return true;
    if (!token->is_output || span->outputs < span->length)
        return false;
    return !span->first || !is_expected(sequences, token->position) ||
           !is_expected(sequences, span->first);
}

/* With no positions, the outputs are those of the generating sequences and of one prompt. */
static void take_unplaced(struct sequences *sequences, const struct graph_tokens *graph,
                          uint64_t start_ns, struct request_log *log)
{
    struct call_tokens *call = &sequences->call;
    call->inferred |= graph->count > 1 && !graph->from_batch;
    if (graph->outputs <= 1 || graph->from_batch) {
        const struct span span = { .stream = NO_STREAM,
                                   .length = graph->count,
                                   .outputs = MIN(graph->outputs, 1) };
        take_span(sequences, graph, span, start_ns, log);
        return;
    }
    uint32_t outputs = graph->outputs > 2 * LONGEST_DRAFT ? 1 : graph->outputs;
    uint32_t decode = outputs == graph->count && !call->prefill ? outputs : outputs - 1;
    call->is_unfollowed = true;
    call->decode += decode;
    call->prefill += graph->count - decode;
    call->sequences = call->decode + (call->prefill > 0);
}

/* A long prompt shows its progress graph by graph. */
static void end_graph(struct sequences *sequences)
{
    FOR_EACH (sequence, sequences->all) {
        sequence->request.prompt_tokens += sequence->is_joined ? 0 : sequence->new_prompt;
        sequence->new_prompt = 0;
    }
    sequences->graphs++;
}

void sequences_take_graph(struct sequences *sequences, const struct graph_tokens *graph,
                          uint64_t call_start_ns, struct request_log *log)
{
    end_graph(sequences);
    if (!graph->tokens.count)
        take_unplaced(sequences, graph, call_start_ns, log);
    const struct token *tokens = graph->tokens.at;
    for (size_t start = 0, end; start < graph->tokens.count; start = end) {
        struct span span = { .tokens = &tokens[start],
                             .first = tokens[start].position,
                             .stream = tokens[start].stream,
                             .is_placed = true };
        for (end = start; end == start || (end < graph->tokens.count &&
                                           joins(sequences, &span, &tokens[end - 1], &tokens[end]));
             end++) {
            span.length++;
            span.outputs += tokens[end].is_output;
            span.next = tokens[end].position + 1;
        }
        if (!graph->knows_outputs) {
            span.outputs = 1;
            sequences->call.inferred |= !graph->from_batch && span.length < graph->count;
        }
        take_span(sequences, graph, span, call_start_ns, log);
    }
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

/* A client gets its tokens when the call returns. */
static void deliver(struct sequences *sequences, struct sequence *sequence, uint64_t now_ns,
                    struct tokens *tokens)
{
    struct request *request = &sequence->request;
    uint64_t gap_ns = now_ns - sequence->request.latest_ns;
    end_prompt(sequences, sequence, tokens);
    if (!generates(sequence))
        sequence->generating_since_ns = sequence->request.latest_ns;
    request->decode_tokens += sequence->new_decode;
    request->decode_ns = now_ns - sequence->generating_since_ns;
    request->worst_gap_ns =
        MAX(request->worst_gap_ns == UNKNOWN ? 0 : request->worst_gap_ns, gap_ns);
    add_pace(request, sequence->new_decode);
    tokens->gap_ns += gap_ns;
    tokens->gap_latency.counts[bucket_of(gap_ns)]++;
    sequence->new_decode = 0;
}

/* Of two at one position in a shared cache, either may be the one that stopped. */
static void doubt_twins(struct sequences *sequences, struct sequence *stopped)
{
    FOR_EACH (other, sequences->all)
        if (other->call == sequences->calls && other->call_from == stopped->next &&
            other->stream == NO_STREAM && generates(other))
            other->request.estimated = stopped->request.estimated = true;
}

struct call_tokens sequences_end_call(struct sequences *sequences, uint64_t now_ns,
                                      struct request_log *log)
{
    struct call_tokens call = sequences->call;
    end_graph(sequences);
    sequences->calls++;
    sequences->most_at_once = MAX(sequences->most_at_once, call.sequences);
    FOR_EACH (sequence, sequences->all) {
        if (sequence->call != sequences->calls) {
            /* A prompt may have to wait while another is read. */
            sequence->passed_over +=
                !sequences->follows_encoder && (sequence->has_prompt_end || !call.prefill);
            if (sequence->passed_over == 1 && is_live(sequence) && generates(sequence))
                doubt_twins(sequences, sequence);
            continue;
        }
        call.depth += sequence->new_decode ? sequence->next : 0;
        if (sequence->new_decode)
            deliver(sequences, sequence, now_ns, log->tokens);
        else if (!generates(sequence) && !sequence->is_joined)
            sequence->request.first_token_ns =
                sequence->has_prompt_end ? now_ns - sequence->request.began_ns : UNKNOWN;
        sequence->request.state = sequence->has_prompt_end ? REQUEST_DECODE : REQUEST_PREFILL;
        sequence->request.latest_ns = now_ns;
        sequence->passed_over = 0;
    }
    sequences->call = (struct call_tokens){ 0 };
    sequences->has_missed_calls = sequences->has_shifted = sequences->follows_encoder = false;
    return call;
}

void sequences_drop_call(struct sequences *sequences)
{
    if (!sequences->call.sequences)
        return;
    FOR_EACH (sequence, sequences->all) {
        sequence->new_decode = sequence->new_prompt = 0;
        sequence->request.estimated |= sequence->call > sequences->calls;
    }
    sequences->calls++;
    sequences->call = (struct call_tokens){ 0 };
}

void sequences_end_idle(struct sequences *sequences, uint64_t busy_ns, uint64_t now_ns,
                        struct request_log *log)
{
    size_t kept = 0, ended = 0;
    FOR_EACH (sequence, sequences->all) {
        /* Twice, as a server may serve some of its slots in one call and the rest in the next. */
        bool is_left = sequence->passed_over >= 2 && sequence->call <= sequences->calls;
        if (now_ns - MIN(is_left ? sequence->request.latest_ns : busy_ns, now_ns) > IDLE_NS ||
            now_ns == NEVER)
            end_request(sequences, sequence, log);
        ended += !is_live(sequence);
    }
    for (size_t i = 0; ended > ENDED_SEQUENCES_KEPT && i < sequences->all.count; i++) {
        if (is_live(&sequences->all.at[i]))
            sequences->all.at[kept++] = sequences->all.at[i];
    }
    if (ended > ENDED_SEQUENCES_KEPT)
        sequences->all.count = kept;
}

void sequences_free(struct sequences *sequences)
{
    LIST_FREE(sequences->all);
    prompts_free(&sequences->prompts);
}
