#include "findings/account.h"

#include <string.h>

#include "findings/rules.h"

#define RECENT_NS (5.0 * NS_PER_S)
#define LONG_PROMPT_TOKENS 256
#define LONG_ENCODING_NS (1.0 * NS_PER_S)
#define LONG_WAIT_NS (2.0 * NS_PER_S)     /* for a first token, behind another's prompt */
#define LONGEST_PAUSE_NS (0.5 * NS_PER_S) /* after a longer one, a person may have asked */
#define REPROCESSED_PCT 50

bool request_is_recent(const struct snapshot *delta, const struct request *request)
{
    double end_ns = figure(request->wall_ns) + request_seen_ns(request);
    return request->id != UNKNOWN && (request->state != REQUEST_DONE || request->ended == 1 ||
                                      figure(delta->run.wall_ns) - end_ns < RECENT_NS);
}

const struct request *request_ahead(const struct snapshot *delta, const struct request *request)
{
    FOR_EACH (other, delta->requests)
        if (other->id == request->behind && other->id != UNKNOWN)
            return other;
    return NULL;
}

double request_prompt_size(const struct snapshot *delta, const struct request *request)
{
    double read = or_zero(request->prompt_tokens);
    if (request->state != REQUEST_PREFILL)
        return read;
    double sent = figure(request->sent_tokens) - or_zero(request->truncated_tokens) -
                  or_zero(request->cached_tokens);
    return fmax(read, isnan(sent) ? figure(delta->tokens.open_prefill) : sent);
}

double request_slots_taken(const struct snapshot *delta, const struct request *request)
{
    /* NAN for one that still waits, which goes by those that run now. */
    double midway_ns = figure(request->began_ns) - figure(request->queue_ns) / 2, taken = 0;
    FOR_EACH (other, delta->requests)
        taken += (request_is_running(other) || figure(other->latest_ns) >= midway_ns) &&
                 other != request && !(figure(other->began_ns) > midway_ns);
    return taken;
}

/* One that began before we came has no parts, but its gaps are seen. */
static double shared_ns_of(const struct request *request)
{
    return or_zero(request->shared_ns == UNKNOWN ? request->worst_gap_ns : request->shared_ns);
}

bool request_was_interrupted(const struct request *request)
{
    return fmin(or_zero(request->worst_gap_ns), shared_ns_of(request)) >= HOLD_UP_NS;
}

bool request_was_reprocessed(const struct request *request)
{
    return 100 * ratio(figure(request->reprocessed), figure(request->prompt_tokens)) >=
           REPROCESSED_PCT;
}

/* Only ollama and the router hold a request through a model's first load, which nothing mends. */
static bool met_first_load(const struct evidence *evidence, const struct request *request)
{
    const struct snapshot *delta = evidence->delta;
    if (!(figure(request->load_ns) > 0) || delta->reload.count != UNKNOWN ||
        !(is_ollama(evidence) || strcmp(delta->run.model, delta->run.model_file) != 0))
        return false;
    FOR_EACH (earlier, delta->requests)
        if (earlier != request && figure(earlier->latest_ns) < figure(request->arrived_ns))
            return false;
    return true;
}

/* Splits its wait for others into that for a slot and that for a long prompt. The rest has no
 * remedy: a step under way, short prompts, or an attempt that its client has given up. */
static void blame_others(const struct snapshot *delta, const struct request *request,
                         double ns[WAIT_CAUSES])
{
    const struct request *ahead = request_ahead(delta, request);
    if (ahead && ahead->outcome == OUTCOME_CANCELLED)
        return;
    bool is_prompt = ahead && (request_prompt_size(delta, ahead) >= LONG_PROMPT_TOKENS ||
                               figure(ahead->encode_ns) >= LONG_ENCODING_NS);
    double queue_ns = or_zero(request->queue_ns), slots = figure(delta->setup.slots);
    bool is_behind_prompt =
        is_prompt && !(figure(ahead->prefill_ns) + or_zero(ahead->encode_ns) < queue_ns / 2);
    double taken = queue_ns > 0 ? request_slots_taken(delta, request) : 0;
    bool is_full = isnan(slots) ? taken >= 1 && !is_behind_prompt : taken >= slots || slots == 1;
    /* An old recording's queue is an estimate, to be believed only while clients are seen to wait.
     */
    if (is_full && (request->total_ns != UNKNOWN || figure(delta->tokens.waiting) >= 1))
        ns[WAIT_SLOT] = queue_ns;
    double shared_ns = is_prompt ? shared_ns_of(request) : 0;
    double unanswered_ns = (is_behind_prompt && !is_full ? queue_ns : 0) +
                           (figure(request->decode_tokens) > 0 ? 0 : shared_ns);
    if (unanswered_ns >= LONG_WAIT_NS)
        ns[WAIT_OTHERS_PROMPT] = unanswered_ns;
    else if (request_was_interrupted(request))
        ns[WAIT_OTHERS_PROMPT] = shared_ns;
}

/* The parts that a client could be spared. A benchmark's prompts are as long as they should be. */
static void blame_own_parts(const struct snapshot *delta, const struct request *request,
                            double ns[WAIT_CAUSES])
{
    if (request->total_ns == UNKNOWN)
        return;
    ns[WAIT_RELOAD] = or_zero(request->load_ns);
    /* Until the model or the tokenizer has seen it, it may be a download or the like. */
    if (request->began_ns != UNKNOWN || request->sent_tokens != UNKNOWN)
        ns[WAIT_FRONT] = or_zero(request->front_ns);
    ns[WAIT_ENCODING] = or_zero(request->encode_ns);
    /* A large image makes a long prompt, and one that is read again has a finding of its own. */
    if (request_prompt_size(delta, request) >= LONG_PROMPT_TOKENS &&
        !(ns[WAIT_ENCODING] > or_zero(request->prefill_ns) / 4) &&
        !request_was_reprocessed(request))
        ns[WAIT_OWN_PROMPT] = or_zero(request->prefill_ns);
    ns[WAIT_CLIENT] = or_zero(request->unread_ns);
}

static void add_request(struct account *account, const struct evidence *evidence,
                        const struct request *request)
{
    double ns[WAIT_CAUSES] = { 0 };
    blame_others(evidence->delta, request, ns);
    blame_own_parts(evidence->delta, request, ns);
    double pause_ns = figure(request->pause_ns) <= LONGEST_PAUSE_NS ? figure(request->pause_ns) : 0;
    ns[WAIT_CLIENT] += pause_ns;
    /* Parts are missing in an old recording, and for one that began before we came. */
    double whole_ns = pause_ns + request_seen_ns(request);
    if (request->answer_ns == UNKNOWN)
        whole_ns += or_zero(request->first_token_ns) + or_zero(request->decode_ns);
    account->requests++;
    account->whole_ns += whole_ns;

    struct wait_sum *sum = NULL;
    double most_ns = 0, unstarved = 1 - evidence_starved_share(evidence);
    for (enum wait_cause cause = 0; cause < WAIT_CAUSES; cause++) {
        const struct least_wait *least = &wait_rules[cause].least;
        if (ns[cause] > most_ns && ns[cause] * unstarved >= least->each_ms * NS_PER_MS &&
            100 * ns[cause] >= least->each_pct * whole_ns) {
            most_ns = ns[cause];
            sum = &account->of[cause];
        }
    }
    if (!sum)
        return;
    sum->requests++;
    sum->ns += most_ns;
    sum->whole_ns += whole_ns;
    if (most_ns >= sum->worst_ns) {
        sum->worst = request;
        sum->worst_ns = most_ns;
    }
}

struct account account_of(const struct evidence *evidence)
{
    struct account account = { 0 };
    FOR_EACH (request, evidence->delta->requests)
        if (request_is_recent(evidence->delta, request) && !met_first_load(evidence, request))
            add_request(&account, evidence, request);
    return account;
}
