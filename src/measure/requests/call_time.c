#include "measure/requests/call_time.h"

/* With no room, the least gives way, so the longest is kept. */
static void add_holdup(struct account *account, struct holdup holdup)
{
    struct holdup *place = account->holdups;
    for (struct holdup *at = place; at < account->holdups + HOLDUPS; at++)
        if (place->holder != holdup.holder && (at->holder == holdup.holder || at->ns < place->ns))
            place = at;
    if (place->holder == holdup.holder)
        place->ns += holdup.ns;
    else if (place->ns < holdup.ns)
        *place = holdup;
}

void call_time_catch_up(const struct activity_log *log, uint64_t until_ns, struct request *request,
                        struct account *account)
{
    struct time_split split = { 0 };
    if (until_ns <= account->charged_ns)
        return;
    activity_split(log, account->charged_ns, until_ns, STAGE_BEGUN, request->id, &split);
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        request_set_part(request, part, request_part(request, part) + split.ns[part]);
    request->model_ns += split.ns[TIME_ENCODE];
    FOR_EACH (holdup, split.holdups)
        add_holdup(account, *holdup);
    LIST_FREE(split.holdups);
    account->charged_ns = until_ns;
}

/* The request that has most of the call's prompt tokens or, with none, the oldest in it. */
static uint64_t holder_of(const struct sequences *sequences, const struct sequence *left_out)
{
    const struct sequence *holder = NULL;
    FOR_EACH (sequence, sequences->all)
        if (sequence != left_out && sequence_is_in_call(sequences, sequence) &&
            (!holder || sequence->call_prompt > holder->call_prompt ||
             (sequence->call_prompt == holder->call_prompt &&
              sequence->request.id < holder->request.id)))
            holder = sequence;
    return holder ? holder->request.id : 0;
}

/* Answers that share a step have all of it each, as they would alone. Prompts divide theirs. */
void call_time_charge(const struct request_tracker *tracker, const struct context *context,
                      const struct sequence *sequence, uint64_t now_ns, struct request *request,
                      struct account *account)
{
    const struct call_tokens *call = &context->sequences.call;
    uint64_t start_ns = MIN(context->call_start_ns, now_ns), ns = now_ns - start_ns;
    call_time_catch_up(&tracker->activity, MIN(activity_end_ns(&tracker->activity), start_ns),
                       request, account);
    double share = ratio((double)call->generated, (double)(call->generated + call->prefill));
    uint64_t answers_ns = (uint64_t)fmax(share * (double)ns, 0);
    if (call->generated && call->prefill)
        answers_ns = MAX(answers_ns, MIN(context->decode_call_ns, ns / 2));
    uint64_t own_ns =
        sequence->is_generating
            ? answers_ns
            : (uint64_t)((double)(ns - answers_ns) *
                         fmin(ratio(sequence->call_prompt, (double)call->prefill), 1));
    own_ns = call->prefill ? MIN(own_ns, ns) : ns;
    /* The time before the call went into its sampling and its drafts. */
    uint64_t before_ns = start_ns - MIN(account->charged_ns, start_ns);
    *(sequence->is_generating ? &request->answer_ns : &request->prefill_ns) += before_ns + own_ns;
    request->shared_ns += ns - own_ns;
    if (own_ns < ns)
        add_holdup(account,
                   (struct holdup){ holder_of(&context->sequences, sequence), ns - own_ns, true });
    uint64_t answers = call->sequences - (call->prefill && call->sequences > 1);
    request->model_ns += (before_ns + own_ns) / (sequence->is_generating ? MAX(answers, 1) : 1);
    account->charged_ns = now_ns;
}

/* An encoder works for a prompt that has been begun, or else for the next that is. */
static uint64_t encoded_request(const struct request_tracker *tracker)
{
    const struct request *latest = NULL;
    FOR_EACH (context, tracker->contexts)
        FOR_EACH (sequence, context->sequences.all)
            if (sequence->request.state == REQUEST_PREFILL &&
                (!latest || sequence->request.latest_ns > latest->latest_ns))
                latest = &sequence->request;
    return latest ? latest->id : 0;
}

/* A draft's call and a shift of the cache go with the step that follows. */
static void log_call(const struct request_tracker *tracker, const struct context *context,
                     uint64_t now_ns, struct activity_log *log)
{
    const struct sequences *sequences = &context->sequences;
    bool goes_on = false;
    FOR_EACH (sequence, sequences->all)
        goes_on |= sequence_is_in_call(sequences, sequence) &&
                   sequence->request.began_ns < context->call_start_ns;
    if (context->serves || (context_has_tokens(context) && !context->call_tokens))
        return;
    if (!goes_on)
        activity_add(log, ACTIVITY_IDLE, 0, context->call_start_ns);
    if (!context_has_tokens(context))
        activity_add(log, ACTIVITY_ENCODE, encoded_request(tracker), now_ns);
    else
        activity_add(log,
                     sequences->call.prefill                               ? ACTIVITY_PROMPT
                     : sequences->call.sequences < requests_slots(tracker) ? ACTIVITY_DECODE
                                                                           : ACTIVITY_FULL_DECODE,
                     holder_of(sequences, NULL), now_ns);
}

void call_time_end(struct request_tracker *tracker, struct context *context, uint64_t now_ns)
{
    struct sequences *sequences = &context->sequences;
    if (sequences->call.prefill)
        activity_name_encoding(&tracker->activity, holder_of(sequences, NULL));
    FOR_EACH (sequence, sequences->all)
        if (sequence_is_in_call(sequences, sequence) && sequence_is_live(sequence))
            call_time_charge(tracker, context, sequence, now_ns, &sequence->request,
                             &sequence->account);
    log_call(tracker, context, now_ns, &tracker->activity);
    if (sequences->call.generated && !sequences->call.prefill)
        context->decode_call_ns = now_ns - context->call_start_ns;
}

void call_time_log_open(const struct request_tracker *tracker, uint64_t now_ns,
                        struct activity_log *log)
{
    if (tracker->is_loading)
        activity_add(log, ACTIVITY_LOAD, 0, now_ns);
    if (tracker->copy_ns) {
        activity_add(log, ACTIVITY_IDLE, 0, tracker->copy_ns);
        activity_add(log, ACTIVITY_COPY, 0, now_ns);
    }
    FOR_EACH (context, tracker->contexts) {
        if (context->call_start_ns && context->sequences.call.prefill)
            activity_name_encoding(log, holder_of(&context->sequences, NULL));
        if (context->call_start_ns)
            log_call(tracker, context, now_ns, log);
    }
}
