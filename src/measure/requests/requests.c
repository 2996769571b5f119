#include "measure/requests/requests.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "measure/estimate/extrapolate.h"
#include "measure/requests/accounts.h"
#include "measure/requests/call_time.h"
#include "measure/requests/drafts.h"
#include "measure/requests/footprint.h"
#include "util/clock.h"

/* A longer pause before a decode step is idleness, not work between tokens. */
#define LONGEST_GAP_NS NS_PER_S
/* An engine that is at work begins its next step sooner than this. */
#define JOINING_NS (100 * NS_PER_MS)
/* A front takes up to this long to make room for a runner, and start it. */
#define STARTING_NS NS_PER_S

/* Encoders and the like are among them. */
enum { MOST_CONTEXTS = 2 * CONTEXTS, MOST_WARM_UPS = 2, LEAST_SAMPLE = 32 };

/* For the screen, and for a report of the whole run. */
enum { ENDED_KEPT = 256 };

void requests_start(struct request_tracker *tracker, uint64_t now_ns)
{
    *tracker = (struct request_tracker){ .since_ns = now_ns,
                                         .activity.from_ns = now_ns,
                                         .asked_slots = UNKNOWN };
    tracker->log.tokens = &tracker->tokens;
    if (getrandom(&tracker->key, sizeof tracker->key, GRND_NONBLOCK) < 0)
        tracker->key = now_ns;
}

static void hand_over(struct context *context, struct tokens *tokens)
{
    struct token_counts *counts = &context->sequences.unreported;
    tokens->decode += counts->decode;
    tokens->prefill += counts->prefill;
    tokens->cached += counts->cached;
    tokens->drafted += counts->drafted;
    tokens->accepted += counts->accepted;
    *counts = (struct token_counts){ 0 };
}

/* The survey is written while we read, and its slot may be another context's by now. */
static void read_survey(const struct request_tracker *tracker, struct context *context)
{
    if (!tracker->slots || !context_has_tokens(context))
        return;
    const struct survey *shared = &tracker->slots[context->index].survey;
    if (__atomic_load_n(&shared->context, __ATOMIC_ACQUIRE) != context->id)
        return;
    const struct survey copy = *shared;
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    if (__atomic_load_n(&shared->context, __ATOMIC_RELAXED) == context->id)
        context->survey = copy;
    context->sequences.context_size = footprint_slot_cells(&context->survey);
}

/* Of the served context that worked last. Of those that have only warmed up, it is the largest. */
static void choose_survey(struct request_tracker *tracker)
{
    const struct context *best = NULL;
    FOR_EACH (context, tracker->contexts) {
        read_survey(tracker, context);
        if (context->survey.context && !context->serves &&
            (!best || context->last_end_ns > best->last_end_ns ||
             (!best->last_end_ns && context->survey.weight_bytes > best->survey.weight_bytes)))
            best = context;
    }
    if (!best)
        return;
    /* Batch sizes are for prompts. llama-bench generates in a context too small for a batch. */
    struct survey survey = best->survey;
    if (!best->has_read_any_prompt && tracker->tokens.prefill) {
        survey.members[MEMBER_BATCH] = tracker->survey.members[MEMBER_BATCH];
        survey.members[MEMBER_MICRO_BATCH] = tracker->survey.members[MEMBER_MICRO_BATCH];
    }
    tracker->survey = survey;
}

static void end_context(struct request_tracker *tracker, struct context *context)
{
    choose_survey(tracker);
    sequences_end_all(&context->sequences, CUT_WITH_CONTEXT, &tracker->log);
    hand_over(context, &tracker->tokens);
    sequences_free(&context->sequences);
    graph_reader_free(&context->reader);
    *context = tracker->contexts.at[--tracker->contexts.count];
}

static struct context *find_context(const struct request_tracker *tracker,
                                    const struct record *record)
{
    FOR_EACH (context, tracker->contexts)
        if (record->context == (record->kind == RECORD_TRIM ? context->memory : context->id))
            return context;
    return NULL;
}

static struct context *add_context(struct request_tracker *tracker, const struct record *record)
{
    struct context *context = tracker->contexts.at;
    if (tracker->contexts.count == MOST_CONTEXTS) {
        FOR_EACH (other, tracker->contexts)
            context = other->busy_ns < context->busy_ns ? other : context;
        end_context(tracker, context);
    }
    context = LIST_ADD(tracker->contexts);
    *context =
        (struct context){ .id = record->context, .index = CONTEXTS, .busy_ns = record->now_ns };
    context->sequences.has_missed_calls = record->call_start_ns < tracker->since_ns + JOINING_NS;
    return context;
}

/* Whether the other's work holds this one's requests up, and so is no sign that they are over. */
static bool waits_for(const struct context *context, const struct context *other)
{
    return other == context || other->serves == context->id ||
           (!context_has_tokens(other) && context_is_beside(context, other));
}

static void end_idle(struct request_tracker *tracker, struct context *context, uint64_t now_ns)
{
    uint64_t busy_ns = context->busy_ns;
    FOR_EACH (other, tracker->contexts)
        if (other->call_start_ns && waits_for(context, other))
            busy_ns = now_ns;
    uint64_t asked_ns =
        context->sequences.tells_ends ? NEVER : exchanges_first_unanswered_ns(&tracker->exchanges);
    sequences_end_idle(&context->sequences, busy_ns, asked_ns, now_ns, &tracker->log);
}

/* The prompt of which the graph under way is a sample, or null. A small graph's tokens take longer
 * each. */
static struct sequence *main_reader(const struct context *context)
{
    FOR_EACH (sequence, context->sequences.all)
        if (sequence->new_prompt >= LEAST_SAMPLE &&
            2 * sequence->new_prompt > context->graph_tokens && context->graph_tokens)
            return sequence;
    return NULL;
}

static uint64_t middle_depth(const struct sequence *reader)
{
    return sequence_depth(reader) - MIN(reader->new_prompt / 2, sequence_depth(reader));
}

void requests_see_ops(struct request_tracker *tracker, const struct tally *tally)
{
    FOR_EACH (context, tracker->contexts) {
        const uint64_t *ns = tally->op_ns[BIN_OF(context->index % MODELS, PHASE_PREFILL)];
        uint32_t attention = tally->settings.flash_attention;
        uint64_t attention_ns = attention < OP_SLOTS ? ns[attention] : 0, all_ns = 0;
        for (size_t slot = 0; slot < SLOTS; slot++)
            all_ns += ns[slot];
        const struct sequence *reader = main_reader(context);
        uint64_t more_ns = all_ns - context->ops_ns, own_ns = attention_ns - context->attention_ns;
        if (reader && context->ops_ns && own_ns <= more_ns)
            progress_add_ops(&context->growth, &context->survey, middle_depth(reader), own_ns,
                             more_ns - own_ns);
        context->ops_ns = all_ns;
        context->attention_ns = attention_ns;
    }
}

/* A prompt's time is counted with its tokens, graph by graph. */
static void end_graph(struct request_tracker *tracker, struct context *context, uint64_t now_ns)
{
    struct sequence *reader = main_reader(context);
    if (reader && now_ns > context->graph_start_ns) {
        progress_add(&reader->progress, &context->survey, middle_depth(reader), reader->new_prompt,
                     (double)(now_ns - context->graph_start_ns) / context->graph_tokens);
    }
    FOR_EACH (sequence, context->sequences.all)
        if (sequence->new_prompt && sequence->has_prompt_end)
            progress_end(&sequence->progress, &context->growth);
    if (context->sequences.call.prefill) {
        read_survey(tracker, context);
        footprint_count_graph(&context->survey, &context->sequences, context->graph_tokens,
                              context->graph_outputs, &context->prompt_work, &tracker->tokens);
    }
    context->graph_start_ns = now_ns;
    tracker->told[context->graph_bin] += context->graph_tokens;
    context->graph_tokens = 0;
    if (context->sequences.call.prefill && now_ns - context->timed_ns < INT64_MAX) {
        tracker->tokens.prefill_ns += now_ns - context->timed_ns;
        context->timed_ns = now_ns;
    }
}

static void begin_call(struct request_tracker *tracker, struct context *context, uint64_t start_ns)
{
    /* The call before it may never have returned. */
    context->call_start_ns = context->call_tokens = context->graph_tokens = 0;
    context->prompt_work = (struct work){ 0 };
    sequences_drop_call(&context->sequences);
    end_idle(tracker, context, start_ns);
    tracker->copy_ns = 0;
    context->call_start_ns = context->timed_ns = start_ns;
}

/* It is an encoder's, or moves the cache. Only the fallback hears of a shift in that way, and with
 * no scheduler to tell, it may be any context's. */
static void take_tokenless(struct request_tracker *tracker, const struct context *context)
{
    FOR_EACH (other, tracker->contexts) {
        other->sequences.follows_encoder |= context_is_beside(context, other);
        if (other->sequences.all.count && other->reader.graph.is_inferred &&
            (other == context || !context->id))
            other->sequences.all.at[0].has_shifted = true;
    }
}

static void take_graph(struct request_tracker *tracker, struct context *context,
                       const struct record *record, const struct graph_tokens *graph)
{
    if (context->call_start_ns != record->call_start_ns)
        begin_call(tracker, context, record->call_start_ns);
    end_graph(tracker, context, record->now_ns);
    context->graph_bin = MIN(record->bin, BINS - 1);
    context->graph_tokens = graph->count;
    context->graph_outputs = graph->tokens.count ? 0 : graph->outputs;
    FOR_EACH (token, graph->tokens)
        context->graph_outputs += !!token->is_output;
    context->call_tokens += graph->count;
    if (!graph->count) {
        take_tokenless(tracker, context);
        return;
    }
    drafts_see_graph(&tracker->contexts, context, graph);
    if (context->serves)
        return;
    uint64_t serial = tracker->log.last_serial, start_ns = record->call_start_ns;
    requests_end_load(tracker, start_ns);
    read_survey(tracker, context);
    sequences_take_graph(&context->sequences, graph, start_ns, &tracker->log);
    if (serial == tracker->log.last_serial)
        return;
    FOR_EACH (sequence, context->sequences.all) {
        if (sequence->request.id <= serial)
            continue;
        sequence->account.prepared_ns =
            MIN(activity_preparing_since_ns(&tracker->activity), start_ns);
        sequence->account.ready_ns = context->last_end_ns - context->last_call_ns;
    }
}

/* The last step of a run has no next, so each takes the time of the one before it. */
static void pace_call(struct request_tracker *tracker, bool only_decodes, uint64_t start_ns)
{
    if (only_decodes && tracker->decoded_ns && start_ns - tracker->decoded_ns < LONGEST_GAP_NS)
        tracker->pace_ns = start_ns - tracker->decoded_ns;
    tracker->decoded_ns = only_decodes ? start_ns : 0;
    tracker->unpaced_steps += only_decodes;
    if (tracker->pace_ns) {
        tracker->paced_ns += tracker->pace_ns * tracker->unpaced_steps;
        tracker->unpaced_steps = 0;
    }
}

/* A draft's time is the served model's: a prompt's while that reads one, and otherwise decoding's.
 */
static void count_draft_call(struct request_tracker *tracker, const struct context *draft,
                             uint64_t ns)
{
    bool reads_prompt = false;
    FOR_EACH (served, tracker->contexts)
        reads_prompt |= served->id == draft->serves && served->has_read_prompt &&
                        PHASE_OF_BIN(draft->graph_bin) == PHASE_PREFILL;
    *(reads_prompt ? &tracker->tokens.prefill_ns : &tracker->tokens.decode_ns) += ns;
    step_groups_add_draft(&tracker->step_groups, ns);
}

static void count_call(struct request_tracker *tracker, const struct call_tokens *call,
                       bool is_draft, uint64_t start_ns, uint64_t ns)
{
    struct tokens *tokens = &tracker->tokens;
    bool generates = call->generated || is_draft;
    if (!is_draft)
        step_groups_add(&tracker->step_groups, call, ns);
    tokens->decode_ns += call->generated ? ns : 0;
    pace_call(tracker, generates && !call->prefill, start_ns);
    tokens->mixed_steps += generates && call->prefill;
    tokens->mixed_ns += generates && call->prefill ? ns : 0;
    tracker->has_unfollowed = is_draft ? tracker->has_unfollowed : call->is_unfollowed;
    tokens->inferred_steps += call->inferred;
    tokens->sequences += call->sequences;
    tokens->sequence_steps += call->sequences > 0;
    tokens->depth += call->depth;
    tokens->shifts += call->shifts;
    tokens->shift_ns += call->shifts ? ns : 0;
    if (generates && start_ns - tracker->last_end_ns < LONGEST_GAP_NS)
        tokens->between_ns += start_ns - tracker->last_end_ns;
}

static void take_call(struct request_tracker *tracker, struct context *context,
                      const struct record *record)
{
    uint64_t ns = record->now_ns - record->call_start_ns;
    bool is_whole = context->call_start_ns == record->call_start_ns &&
                    context->call_tokens == record->tokens && ns < INT64_MAX;
    if (is_whole && !(tracker->is_loading && !record->tokens))
        call_time_end(tracker, context, record->now_ns);
    context->call_start_ns = 0;
    if (!is_whole)
        return;
    struct call_tokens call = { 0 };
    if (record->tokens) {
        end_graph(tracker, context, record->now_ns);
        read_survey(tracker, context);
        if (context->serves)
            count_draft_call(tracker, context, ns);
        else
            call = sequences_end_call(&context->sequences, record->now_ns, &tracker->log);
        count_call(tracker, &call, context->serves, record->call_start_ns, ns);
        footprint_count_call(&context->survey, &context->sequences, &call, &context->prompt_work,
                             &tracker->tokens);
        drafts_see_call(&tracker->contexts, context, &call, ns, tracker->is_draft);
    }
    FOR_EACH (other, tracker->contexts)
        if (waits_for(other, context))
            other->busy_ns = record->now_ns;
    tracker->sampling_ns = call.prefill ? record->now_ns : 0;
    context->has_read_prompt = call.prefill;
    context->has_read_any_prompt |= context->has_read_prompt;
    context->last_call_ns = ns;
    context->last_end_ns = tracker->last_end_ns = record->now_ns;
}

/* A token is sampled after its call, and has been by the engine's next event. */
static void end_sampling(struct request_tracker *tracker, uint64_t now_ns)
{
    FOR_EACH (context, tracker->contexts)
        FOR_EACH (sequence, context->sequences.all)
            if (tracker->sampling_ns && sequence->request.first_token_ns ==
                                            tracker->sampling_ns - sequence->request.began_ns)
                sequence->account.sampled_ns = now_ns;
    tracker->sampling_ns = 0;
}

static void take_record(struct request_tracker *tracker, const struct record *record,
                        const struct graph_tokens *graph)
{
    struct context *context = find_context(tracker, record);
    if (!context)
        return;
    if (tracker->sampling_ns)
        end_sampling(tracker,
                     record->kind == RECORD_GRAPH ? record->call_start_ns : record->now_ns);
    if (record->kind == RECORD_GRAPH)
        take_graph(tracker, context, record, graph);
    else if (record->kind == RECORD_CALL)
        take_call(tracker, context, record);
    else if (record->kind == RECORD_FREE)
        end_context(tracker, context);
    else if (record->kind != RECORD_CLEAR && record->context)
        sequences_change(&context->sequences, record, &tracker->log);
}

/* They were no warm-up. */
static void take_held(struct request_tracker *tracker)
{
    FOR_EACH (held, tracker->held) {
        const struct graph_tokens graph = warm_ups_graph(held);
        take_record(tracker, &held->record, &graph);
    }
    tracker->held.count = 0;
}

/* A context that warms up is new, so none of its calls can have been missed. */
static void drop_held(struct request_tracker *tracker, uint64_t now_ns)
{
    tracker->is_loading = true;
    requests_end_load(tracker, now_ns);
    struct context *context = find_context(tracker, &tracker->held.at[0].record);
    FOR_EACH (held, tracker->held)
        tracker->told[MIN(held->record.bin, BINS - 1)] += held->graph.count;
    tracker->held.count = 0;
    if (context) {
        context->warm_ups++;
        context->sequences.has_missed_calls = false;
    }
}

/* Null until a graph's last record. */
static struct context *read_graph(struct request_tracker *tracker, const struct record *record)
{
    struct context *context = find_context(tracker, record);
    if (!context)
        context = add_context(tracker, record);
    if (!graph_reader_add(&context->reader, record, &tracker->search, tracker->key))
        return NULL;
    context->thread = record->thread;
    if (record->tokens) {
        context->index = record->graph.context_index % CONTEXTS;
        context->memory = record->graph.memory;
    }
    tracker->has_positions |= context->reader.graph.tokens.count > 0;
    return context;
}

void requests_begin_load(struct request_tracker *tracker, uint64_t started_ns)
{
    tracker->is_loading = true;
    tracker->activity.from_ns = 0;
    activity_add(&tracker->activity, ACTIVITY_ABSENT, 0, started_ns - MIN(STARTING_NS, started_ns));
}

void requests_end_load(struct request_tracker *tracker, uint64_t now_ns)
{
    if (tracker->is_loading)
        activity_add(&tracker->activity, ACTIVITY_LOAD, 0, now_ns);
    tracker->is_loading = false;
}

uint64_t requests_known_until_ns(const struct request_tracker *tracker, uint64_t now_ns)
{
    bool is_busy = tracker->is_loading || tracker->copy_ns;
    FOR_EACH (context, tracker->contexts)
        is_busy |= context->call_start_ns != 0;
    return is_busy ? activity_end_ns(&tracker->activity) : now_ns;
}

void requests_see_stopped(struct request_tracker *tracker, uint64_t now_ns)
{
    activity_add(&tracker->activity, ACTIVITY_ABSENT, 0, requests_known_until_ns(tracker, now_ns));
}

uint64_t requests_slots(const struct request_tracker *tracker)
{
    uint64_t slots = tracker->survey.members[MEMBER_SLOTS];
    slots = slots ? slots : (uint64_t)or_zero(tracker->asked_slots);
    FOR_EACH (context, tracker->contexts)
        slots = MAX(slots, context->sequences.most_at_once);
    return MAX(slots, 1);
}

static uint64_t count_running(const struct request_tracker *tracker)
{
    uint64_t count = 0;
    FOR_EACH (context, tracker->contexts)
        FOR_EACH (sequence, context->sequences.all)
            count += sequence_is_live(sequence) && !sequence->is_released;
    return count;
}

static void take_short_record(struct request_tracker *tracker, const struct record *record)
{
    if (record->kind == RECORD_LOAD) {
        tracker->is_loading = !count_running(tracker);
    } else if (record->kind == RECORD_COPY) {
        tracker->copy_ns = record->now_ns;
        end_sampling(tracker, record->now_ns);
    } else if (record->kind == RECORD_COPIED && tracker->copy_ns) {
        activity_add(&tracker->activity, ACTIVITY_IDLE, 0, tracker->copy_ns);
        activity_add(&tracker->activity, ACTIVITY_COPY, 0, record->now_ns);
        tracker->copy_ns = 0;
        tracker->copies++;
    } else if (record->kind == RECORD_TEXT && tracker->has_port) {
        exchanges_take_text(&tracker->exchanges, record,
                            count_running(tracker) < requests_slots(tracker));
    } else if (record->kind >= RECORD_RECEIVED && record->kind <= RECORD_CLOSED &&
               tracker->has_port) {
        exchanges_take(&tracker->exchanges, record);
    }
}

void requests_take(struct request_tracker *tracker, const struct record *record)
{
    tracker->records++;
    if (record->size < RECORD_HEAD_SIZE)
        return;
    if (record->kind >= RECORD_LOAD) {
        take_short_record(tracker, record);
        return;
    }
    const struct context *context =
        record->kind == RECORD_GRAPH ? read_graph(tracker, record) : NULL;
    if (record->kind == RECORD_GRAPH && !context)
        return;
    const struct graph_tokens *graph = context ? &context->reader.graph : NULL;
    bool is_new = context && !context->last_end_ns && context->warm_ups < MOST_WARM_UPS;
    if (warm_ups_end_with(&tracker->held, record)) {
        drop_held(tracker, record->now_ns);
    } else if (!warm_ups_hold(&tracker->held, record, graph, is_new)) {
        take_held(tracker);
        take_record(tracker, record, graph);
    }
}

static uint64_t tokens_in(const struct bin *bin)
{
    return bin->traced.tokens + bin->plain.tokens + bin->cut.tokens;
}

void requests_skip(struct request_tracker *tracker, const struct totals *totals)
{
    tracker->records = totals->records;
    for (unsigned bin = 0; bin < BINS; bin++)
        tracker->told[bin] = tokens_in(&totals->bins[bin]);
}

void requests_reconcile(struct request_tracker *tracker, const struct totals *totals)
{
    struct tokens *tokens = &tracker->tokens;
    if (totals->records <= tracker->records)
        return;
    take_held(tracker);
    tracker->lost += totals->records - tracker->records;
    tracker->records = totals->records;
    tracker->since_ns = totals->last_end_ns;
    activity_forget(&tracker->activity, NEVER);
    tracker->activity.from_ns = MAX(tracker->activity.from_ns, totals->last_end_ns);
    FOR_EACH (context, tracker->contexts) {
        sequences_end_all(&context->sequences, CUT_BY_LOST_RECORDS, &tracker->log);
        context->sequences.has_missed_calls = true;
        context->call_start_ns = 0;
    }
    /* The shape of the missed steps is all that is left to go by. */
    for (unsigned i = 0; i < BIN_WITHOUT_TOKENS; i++) {
        const struct bin *bin = &totals->bins[i];
        if (tokens_in(bin) <= tracker->told[i])
            continue;
        uint64_t missed = tokens_in(bin) - tracker->told[i];
        double share = (double)missed / (double)tokens_in(bin);
        bool is_draft = tracker->is_draft[MODEL_OF_BIN(i)];
        bool is_decode = is_draft || PHASE_OF_BIN(i) == PHASE_DECODE;
        *(is_decode ? &tokens->decode : &tokens->prefill) += is_draft ? 0 : missed;
        *(is_decode ? &tokens->decode_ns : &tokens->prefill_ns) +=
            estimate_round(share * (double)bin_busy_ns(bin));
        uint64_t steps = estimate_round(
            ceil(share * (double)(bin->traced.count + bin->plain.count + bin->cut.count)));
        tokens->sequences += is_decode && !is_draft ? missed : 0;
        tokens->sequence_steps += is_decode && !is_draft ? steps : 0;
        tokens->unsized_steps += is_decode && !is_draft ? steps : 0;
        tokens->inferred_steps += steps;
        tracker->told[i] += missed;
    }
}

void requests_end_idle(struct request_tracker *tracker, uint64_t now_ns)
{
    FOR_EACH (context, tracker->contexts)
        end_idle(tracker, context, now_ns);
}

static void report_open_call(const struct context *context, uint64_t now_ns, struct tokens *tokens)
{
    uint64_t age_ns = now_ns - MIN(context->call_start_ns, now_ns);
    if (!context->call_start_ns || age_ns <= tokens->open_step_ns)
        return;
    tokens->open_step_ns = age_ns;
    tokens->open_decode = context->sequences.call.generated;
    tokens->open_prefill = context->serves ? context->call_tokens : context->sequences.call.prefill;
}

bool requests_need_report(const struct request_tracker *tracker)
{
    return tracker->tokens.requests - tracker->reported >= MOST_ENDED / 4;
}

void requests_report(struct request_tracker *tracker, uint64_t now_ns, bool is_last,
                     struct snapshot *snapshot)
{
    struct tokens *tokens = &snapshot->tokens;
    const struct record *held =
        tracker->held.count ? &tracker->held.at[tracker->held.count - 1].record : NULL;
    if (held && (is_last || (held->kind != RECORD_GRAPH && now_ns > held->now_ns + JOINING_NS)))
        take_held(tracker);
    choose_survey(tracker);
    FOR_EACH (context, tracker->contexts) {
        end_idle(tracker, context, now_ns);
        if (is_last && context->call_start_ns)
            call_time_end(tracker, context, now_ns);
        if (is_last)
            sequences_end_all(&context->sequences, CUT_WITH_ENGINE, &tracker->log);
        hand_over(context, &tracker->tokens);
    }
    accounts_report(tracker, now_ns, is_last, snapshot);
    if (held && tracker->held.count && held->kind == RECORD_GRAPH) {
        tokens->open_step_ns = now_ns - MIN(held->call_start_ns, now_ns);
        tokens->open_prefill = held->tokens;
    }
    FOR_EACH (context, tracker->contexts)
        report_open_call(context, now_ns, tokens);
    request_log_trim(&tracker->log, ENDED_KEPT);
    tracker->reported = tracker->tokens.requests;
    step_groups_report(&tracker->step_groups, snapshot);

    if (!tracker->has_positions && (tokens->decode || tokens->prefill))
        tokens->cached = tokens->drafted = tokens->accepted = tokens->reprocessed = UNKNOWN;
    if (!tracker->has_port)
        tokens->queued = tokens->queue_ns = UNKNOWN;
}

void requests_free(struct request_tracker *tracker)
{
    tracker->slots = NULL;
    while (tracker->contexts.count)
        end_context(tracker, tracker->contexts.at);
    LIST_FREE(tracker->held);
    LIST_FREE(tracker->contexts);
    LIST_FREE(tracker->log.ended);
    LIST_FREE(tracker->activity.periods);
    LIST_FREE(tracker->clients);
    exchanges_free(&tracker->exchanges);
    step_groups_free(&tracker->step_groups);
    requests_start(tracker, 0);
}
