#include "measure/requests/accounts.h"

#include <stdlib.h>
#include <string.h>

#include "measure/requests/call_time.h"
#include "measure/requests/whole_wait.h"
#include "util/text.h"

/* A request needs a moment to be parsed, and most that are not for the model take no longer. */
#define PARSING_NS (30 * NS_PER_MS)
/* A front hands a request to an idle runner, or starts one, mostly within the first of these times
 * and always within the second. */
#define ROUTING_NS (400 * NS_PER_MS)
#define HANDOVER_NS NS_PER_S
#define LONGEST_READING_NS (600 * NS_PER_S)
/* A look may find a request that came this long ago. */
#define REMEMBERED_NS (10 * NS_PER_S)

/* Each waits behind all before it, and it takes time to find which held it up longest. */
enum { MOST_NAMED_WAITERS = 128 };

struct pass {
    struct request_tracker *tracker;
    uint64_t now_ns;
    served_list open;  /* in the order in which they began */
    served_list known; /* those and the settled, by serial number */
};

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_serials(const void *left, const void *right)
{
    const struct served *a = left, *b = right;
    return COMPARE(a->request->id, b->request->id);
}

static int compare_starts(const void *left, const void *right)
{
    const struct served *a = left, *b = right;
    int order = COMPARE(a->request->began_ns, b->request->began_ns);
    order = order ? order : COMPARE(a->account->launched_ns, b->account->launched_ns);
    return order ? order : compare_serials(left, right);
}

static int compare_holders(const void *left, const void *right)
{
    const struct holdup *a = left, *b = right;
    return COMPARE(a->holder, b->holder);
}

#define SORT(list, compare)                                                                        \
    ((list).count ? qsort((list).at, (list).count, sizeof *(list).at, compare) : (void)0)

static void list_requests(struct pass *pass)
{
    pass->open.count = pass->known.count = 0;
    FOR_EACH (ended, pass->tracker->log.ended)
        *LIST_ADD(pass->known) = (struct served){ &ended->request, .account = &ended->account };
    FOR_EACH (context, pass->tracker->contexts)
        FOR_EACH (sequence, context->sequences.all)
            if (sequence_is_live(sequence))
                *LIST_ADD(pass->known) = (struct served){ &sequence->request, &sequence->account,
                                                          context, sequence, NULL };
    FOR_EACH (served, pass->known)
        if (!served->account->is_settled)
            *LIST_ADD(pass->open) = *served;
    SORT(pass->known, compare_serials);
    SORT(pass->open, compare_starts);
}

/* A client does not say which model it asks for. It is this one's if it waits while no other works,
 * and another's if it waits while this one could have taken it. */
static void judge_model(const struct request_tracker *tracker, struct exchange *exchange,
                        uint64_t now_ns)
{
    uint64_t others_ns = tracker->others_worked_ns;
    if (exchange->asked_of == ASKED_OF_THIS || exchange->asked_of == ASKED_OF_OTHER ||
        exchange->is_over)
        return;
    if (others_ns < exchange->arrived_ns) {
        if (now_ns > exchange->arrived_ns + ROUTING_NS)
            exchange->asked_of = ASKED_OF_THIS;
    } else if (!exchange->answered_ns && now_ns > others_ns + HANDOVER_NS) {
        exchange->asked_of = ASKED_OF_THIS;
    } else {
        exchange->asked_of = ASKED_OF_EITHER;
    }
}

/* For how long the engine could have taken it up, before any request that may be its own began. */
static uint64_t passed_over_ns(const struct pass *pass, const struct exchange *exchange)
{
    uint64_t until_ns = requests_known_until_ns(pass->tracker, pass->now_ns);
    FOR_EACH (served, pass->open)
        if (served->request->began_ns + TICK_NS >= exchange->arrived_ns)
            until_ns = MIN(until_ns, served->request->began_ns);
    return activity_free_ns(&pass->tracker->activity, exchange->arrived_ns, until_ns, STAGE_READY);
}

static void rule_out(struct pass *pass)
{
    FOR_EACH (exchange, pass->tracker->exchanges.all) {
        judge_model(pass->tracker, exchange, pass->now_ns);
        if (exchange->is_over || exchange->is_settled)
            continue;
        if (exchange->asked_of == ASKED_OF_EITHER && !exchange->requests &&
            passed_over_ns(pass, exchange) > HANDOVER_NS)
            exchange->asked_of = ASKED_OF_OTHER;
        /* A server may have Unix sockets for other ends, as for waking its own threads. */
        exchange->is_settled = !exchange->client.port && !exchange->answered_ns &&
                               !exchange->text_tokens && !exchange->requests &&
                               passed_over_ns(pass, exchange) > HANDOVER_NS;
        if (exchange->is_doubtful && passed_over_ns(pass, exchange) > FORWARDING_NS) {
            exchange->answered_ns = exchange->sent_ns = exchange->arrived_ns;
            exchange->is_doubtful = false;
        }
    }
}

static void match(struct pass *pass)
{
    struct request_tracker *tracker = pass->tracker;
    list_requests(pass);
    exchanges_sort(&tracker->exchanges);
    rule_out(pass);
    matching_run(&pass->open, &tracker->exchanges, pass->now_ns);
    exchanges_place_texts(&tracker->exchanges, tracker->is_ollama);
    FOR_EACH (served, pass->open) {
        struct exchange *exchange = served->exchange;
        if (!served->account->id)
            served->account->id = exchange && exchange->id ? exchange->id : ++tracker->last_id;
        memset(served->request->client, 0, ADDRESS_SIZE);
        TEXT_SET(served->request->client_process, exchange ? exchange->process : "");
        if (exchange) {
            exchange->id = 0;
            exchange_address(exchange, served->request->client);
        }
    }
}

/* Names the request that held it up longest, adds it to its client's totals, and frees the split.
 */
static void finish(const struct pass *pass, struct whole_wait *wait, client_totals *totals)
{
    uint64_t longest_ns = 0, ns = 0;
    SORT(wait->split.holdups, compare_holders);
    FOR_EACH (holdup, wait->split.holdups) {
        ns += holdup->ns;
        if (holdup + 1 < wait->split.holdups.at + wait->split.holdups.count &&
            holdup[1].holder == holdup->holder)
            continue;
        const struct served key = { .request = &(struct request){ .id = holdup->holder } };
        const struct served *holder =
            pass->known.count && holdup->holder && holdup->holder != wait->request.id
                ? bsearch(&key, pass->known.at, pass->known.count, sizeof key, compare_serials)
                : NULL;
        if (holder && ns > longest_ns) {
            longest_ns = ns;
            wait->request.behind = holder->account->id;
        }
        if (holder)
            client_totals_add_holdup(totals, &wait->request, holder->request, ns);
        ns = 0;
    }
    client_totals_add(totals, &wait->request);
    LIST_FREE(wait->split.holdups);
}

static void settle(const struct pass *pass, struct whole_wait *wait, enum outcome outcome)
{
    struct request_tracker *tracker = pass->tracker;
    struct request *request = &wait->request;
    request->outcome = outcome == OUTCOMES ? UNKNOWN : outcome;
    request->state = REQUEST_DONE;
    request->ended = 1;
    finish(pass, wait, &tracker->clients);
    if (request->client[0]) {
        uint64_t *last_ns = &client_totals_find(&tracker->clients, request)->last_end_ns;
        uint64_t pause_ns = request->arrived_ns - *last_ns;
        if (*last_ns && *last_ns <= request->arrived_ns &&
            activity_free_ns(&tracker->activity, *last_ns, request->arrived_ns, STAGE_READY) +
                    pause_ns / 10 >=
                pause_ns)
            request->pause_ns = pause_ns;
        *last_ns = MAX(*last_ns, request->arrived_ns + request->total_ns);
    }
    if (outcome == OUTCOME_FINISHED && request->arrived_ns != UNKNOWN)
        tracker->finished_arrival_ns = MAX(tracker->finished_arrival_ns, request->arrived_ns);
    waits_add(&tracker->waits, request);
    tracker->tokens.requests++;
    tracker->tokens.queued += request->queue_ns != UNKNOWN;
    tracker->tokens.queue_ns += (uint64_t)or_zero(request->queue_ns);
}

static bool is_wait_over(const struct pass *pass, const struct served *served)
{
    const struct exchange *exchange = served->exchange;
    uint64_t end_ns = served->request->latest_ns;
    if (!exchange)
        return !pass->tracker->has_port || pass->now_ns > end_ns + FORWARDING_NS ||
               end_ns > pass->now_ns + NS_PER_S;
    if (exchange->is_over) /* the kernel's news of its end may come a moment after a look */
        return exchange->has_next || pass->now_ns > exchange->missed_ns + LAST_PIECE_NS;
    if (exchange->has_backlog)
        return pass->now_ns > end_ns + LONGEST_READING_NS;
    uint64_t sent_ns = exchange->is_doubtful ? exchange->arrived_ns : exchange->sent_ns;
    if (sent_ns + exchange_error_ns(exchange) < end_ns)
        return exchange->requests == 1 && pass->now_ns > end_ns + LONGEST_READING_NS;
    return pass->now_ns > MAX(sent_ns, end_ns) + LAST_PIECE_NS;
}

/* OUTCOMES if it is not known. */
static enum outcome outcome_of(const struct pass *pass, const struct served *served)
{
    const struct exchange *exchange = served->exchange;
    enum cut cut = served->account->cut;
    if (exchange && matching_was_cancelled(served, exchange))
        return OUTCOME_CANCELLED;
    if (!pass->tracker->has_port)
        return cut == NOT_CUT || cut == CUT_WITH_CONTEXT ? OUTCOME_FINISHED : OUTCOMES;
    /* An engine that tells of no ends may have been stopped just after one. */
    bool is_lost =
        served->account->launched_ns || served->account->charged_ns > served->request->latest_ns ||
        served->request->state == REQUEST_PREFILL || (exchange && !exchange->answered_ns);
    if (cut)
        return cut >= CUT_WITH_CONTEXT && is_lost ? OUTCOME_LOST : OUTCOMES;
    return exchange &&
                   (exchange->has_next || exchange->sent_ns + TICK_NS >= served->request->latest_ns)
               ? OUTCOME_FINISHED
               : OUTCOMES;
}

static uint64_t end_of_wait(const struct served *served, uint64_t engines_end_ns)
{
    const struct exchange *exchange = served->exchange;
    if (exchange && matching_was_cancelled(served, exchange))
        return exchange->closed_ns;
    if (!exchange || served->sequence)
        return engines_end_ns;
    /* One that was far behind has read on, at least until it closed. */
    uint64_t read_ns = exchange->unread_ns ? MAX(exchange->unread_ns, exchange->closed_ns) : 0;
    uint64_t sent_ns = MIN(exchange->sent_ns, exchange->closed_ns ? exchange->closed_ns : NEVER);
    return MAX(engines_end_ns, MAX(sent_ns, read_ns));
}

static void settle_ended(struct pass *pass, bool is_last)
{
    /* The requests of one exchange are settled together. */
    FOR_EACH (served, pass->open)
        if (served->exchange && (served->sequence || !(is_last || is_wait_over(pass, served))))
            served->exchange->is_awaited = true;
    FOR_EACH (served, pass->open) {
        if (served->exchange ? served->exchange->is_awaited
                             : served->sequence || !(is_last || is_wait_over(pass, served)))
            continue;
        struct whole_wait wait;
        whole_wait_of_served(pass->tracker, &pass->tracker->activity, served,
                             end_of_wait(served, served->account->charged_ns), &wait);
        settle(pass, &wait, outcome_of(pass, served));
        *served->request = wait.request;
        served->account->is_settled = true;
        if (served->exchange)
            served->exchange->is_settled = true;
    }
    FOR_EACH (exchange, pass->tracker->exchanges.all) {
        exchange->is_awaited = false;
        exchange->requests = exchange->is_settled ? 0 : exchange->requests;
    }
}

/* A stream's headers go out when its step starts, which may be long before its tokens' turn. */
static bool has_only_headers(const struct request_tracker *tracker, const struct exchange *exchange)
{
    bool has_waited =
        exchange->text_tokens || exchange->sent_ns > exchange->arrived_ns + PARSING_NS;
    uint64_t since_ns = activity_preparing_since_ns(&tracker->activity);
    FOR_EACH (context, tracker->contexts)
        if (context->call_start_ns && (context->sequences.call.prefill || !context->call_tokens))
            since_ns = MIN(since_ns, context->call_start_ns);
    return has_waited && !exchange->is_over &&
           exchange->sent_ns < exchange->answered_ns + TICK_NS && since_ns != UNKNOWN &&
           exchange->sent_ns + PARSING_NS - since_ns < 2 * PARSING_NS;
}

static bool is_waiting(const struct pass *pass, const struct exchange *exchange)
{
    const struct request_tracker *tracker = pass->tracker;
    uint64_t until_ns = exchange->closed_ns ? exchange->closed_ns : pass->now_ns;
    return exchange_is_free(exchange) && !exchange->is_doubtful &&
           (!exchange->answered_ns || has_only_headers(tracker, exchange)) &&
           (!exchange->is_over || exchange->closed_ns) &&
           until_ns > exchange->arrived_ns + (exchange->closed_ns ? FORWARDING_NS : PARSING_NS);
}

/* A client that is served but not followed would seem to wait. */
static bool has_row(const struct pass *pass, const struct exchange *exchange)
{
    return is_waiting(pass, exchange) && !pass->tracker->has_unfollowed &&
           (exchange->asked_of == ASKED_OF_THIS ||
            (exchange->asked_of == ASKED_OF_THIS_SO_FAR && !pass->tracker->has_other_models));
}

/* A server may not notice that a client has gone, and begin its request all the same. */
static bool has_lost_its_turn(const struct pass *pass, const struct exchange *exchange)
{
    const struct request_tracker *tracker = pass->tracker;
    return exchange_is_free(exchange) && !exchange->answered_ns &&
           (tracker->finished_arrival_ns > exchange->arrived_ns ||
            activity_free_ns(&tracker->activity, exchange->closed_ns,
                             requests_known_until_ns(tracker, pass->now_ns),
                             STAGE_IN_FRONT) > ROUTING_NS);
}

/* Of those that never had a step. A front hands its clients on to the next runner. */
static void settle_waiting(struct pass *pass, bool is_last)
{
    struct request_tracker *tracker = pass->tracker;
    LIST_OF(struct ended_request) settled = { 0 };
    FOR_EACH (exchange, tracker->exchanges.all) {
        bool is_over = exchange->closed_ns ? is_last || has_lost_its_turn(pass, exchange)
                                           : is_last && !tracker->has_front;
        bool is_request = has_row(pass, exchange);
        exchange->is_settled |= is_over && !exchange->requests && !exchange->answered_ns;
        if (!is_over || !is_request)
            continue;
        struct whole_wait wait;
        whole_wait_of_waiting(tracker, &tracker->activity, exchange, false,
                              exchange->closed_ns ? exchange->closed_ns : pass->now_ns, &wait);
        settle(pass, &wait, exchange->closed_ns ? OUTCOME_CANCELLED : OUTCOME_LOST);
        wait.request.id = ++tracker->log.last_serial;
        *LIST_ADD(settled) = (struct ended_request){
            wait.request, { exchange->id ? exchange->id : ++tracker->last_id, .is_settled = true }
        };
        exchange->is_settled = true;
    }
    FOR_EACH (ended, settled)
        *LIST_ADD(tracker->log.ended) = *ended;
    LIST_FREE(settled);
}

static void forget(struct pass *pass)
{
    struct request_tracker *tracker = pass->tracker;
    uint64_t needed_ns = pass->now_ns - MIN(REMEMBERED_NS, pass->now_ns);
    exchanges_forget(&tracker->exchanges, pass->now_ns);
    FOR_EACH (exchange, tracker->exchanges.all)
        if (!exchange->is_settled && (exchange->requests || !exchange->answered_ns))
            needed_ns = MIN(needed_ns, exchange->arrived_ns);
    FOR_EACH (context, tracker->contexts)
        FOR_EACH (sequence, context->sequences.all)
            if (sequence_is_live(sequence))
                needed_ns = MIN(needed_ns, sequence->account.charged_ns);
    activity_forget(&tracker->activity, needed_ns);
    LIST_FREE(pass->open);
    LIST_FREE(pass->known);
}

static uint64_t time_left_ns(const struct served *served, const struct request *request,
                             uint64_t now_ns)
{
    const struct context *context = served->context;
    if (request->state != REQUEST_PREFILL || isnan(request_progress_pct(request)))
        return UNKNOWN;
    double ns =
        progress_left_ns(&served->sequence->progress, &context->survey, &context->growth,
                         request->cached_tokens + request->prompt_tokens, request->sent_tokens);
    if (context->call_start_ns && served->sequence->new_prompt)
        ns -= (double)(now_ns - MIN(context->graph_start_ns, now_ns));
    return ns > 0 && ns < 1e18 ? (uint64_t)ns : UNKNOWN;
}

/* As if it ended now. `log` has what is under way too. */
static void show_served(const struct pass *pass, const struct activity_log *log,
                        const struct served *own, struct whole_wait *wait)
{
    struct request request = *own->request;
    struct account account = *own->account;
    const struct served served = { &request, &account, own->context, own->sequence, own->exchange };
    const struct sequences *sequences = own->sequence ? &own->context->sequences : NULL;
    if (sequences && own->context->call_start_ns && sequence_is_in_call(sequences, own->sequence))
        call_time_charge(pass->tracker, own->context, own->sequence, pass->now_ns, &request,
                         &account);
    /* Otherwise it may have ended, for all that we know. */
    if (sequences && (sequences->tells_ends || request.state == REQUEST_PREFILL))
        call_time_catch_up(log, pass->now_ns, &request, &account);
    bool is_unread =
        !sequences && own->exchange && (own->exchange->has_backlog || !own->exchange->answered_ns);
    uint64_t end_ns = end_of_wait(&served, is_unread ? pass->now_ns : account.charged_ns);
    whole_wait_of_served(pass->tracker, log, &served, end_ns, wait);
    if (own->exchange && matching_was_cancelled(&served, own->exchange))
        wait->request.outcome = OUTCOME_CANCELLED;
    if (!sequences) {
        wait->request.state = REQUEST_SENDING;
        return;
    }
    sequence_show_silence(own->sequence, MIN(end_ns, account.charged_ns), &wait->request);
    wait->request.eta_ns = time_left_ns(own, &wait->request, pass->now_ns);
}

static void show_open(struct pass *pass, client_totals *totals, struct snapshot *snapshot)
{
    struct request_tracker *tracker = pass->tracker;
    struct activity_log log = { .from_ns = tracker->activity.from_ns };
    struct whole_wait wait;
    FOR_EACH (period, tracker->activity.periods)
        *LIST_ADD(log.periods) = *period;
    call_time_log_open(tracker, pass->now_ns, &log);
    FOR_EACH (served, pass->open) {
        if (served->account->is_settled)
            continue;
        show_served(pass, &log, served, &wait);
        finish(pass, &wait, totals);
        wait.request.id = served->account->id;
        *LIST_ADD(snapshot->requests) = wait.request;
    }
    uint64_t waiting = 0;
    bool is_unsure = !tracker->has_port || tracker->has_unfollowed;
    FOR_EACH (exchange, tracker->exchanges.all) {
        is_unsure |=
            exchange->asked_of == ASKED_OF_EITHER && is_waiting(pass, exchange) && pass->open.count;
        if (!has_row(pass, exchange))
            continue;
        whole_wait_of_waiting(tracker, &log, exchange, !waiting && !exchange->closed_ns,
                              exchange->closed_ns ? exchange->closed_ns : pass->now_ns, &wait);
        wait.request.outcome = exchange->closed_ns ? OUTCOME_CANCELLED : UNKNOWN;
        waiting += !exchange->closed_ns;
        if (waiting > MOST_NAMED_WAITERS)
            wait.split.holdups.count = 0;
        finish(pass, &wait, totals);
        wait.request.id = exchange->id = exchange->id ? exchange->id : ++tracker->last_id;
        *LIST_ADD(snapshot->requests) = wait.request;
    }
    snapshot->tokens.waiting = is_unsure ? UNKNOWN : waiting;
    LIST_FREE(log.periods);
}

void accounts_settle(struct request_tracker *tracker, uint64_t now_ns)
{
    struct pass pass = { .tracker = tracker, .now_ns = now_ns };
    match(&pass);
    settle_ended(&pass, false);
    settle_waiting(&pass, false);
    forget(&pass);
}

void accounts_report(struct request_tracker *tracker, uint64_t now_ns, bool is_last,
                     struct snapshot *snapshot)
{
    struct pass pass = { .tracker = tracker, .now_ns = now_ns };
    client_totals totals = { 0 };
    match(&pass);
    settle_ended(&pass, is_last);
    size_t ended = tracker->log.ended.count;
    settle_waiting(&pass, is_last);
    if (tracker->log.ended.count != ended)
        match(&pass); /* they have moved */
    snapshot->tokens = tracker->tokens;
    snapshot->waits = tracker->waits;
    FOR_EACH (total, tracker->clients)
        *LIST_ADD(totals) = *total;
    show_open(&pass, &totals, snapshot);
    FOR_EACH (total, totals)
        *LIST_ADD(snapshot->clients) = total->client;
    FOR_EACH (settled, tracker->log.ended) {
        if (!settled->account.is_settled)
            continue;
        struct request *row = LIST_ADD(snapshot->requests);
        *row = settled->request;
        row->id = settled->account.id;
    }
    LIST_FREE(totals);
    forget(&pass);
}

bool accounts_are_due(const struct request_tracker *tracker)
{
    bool are_due = false;
    FOR_EACH (ended, tracker->log.ended)
        are_due |= !ended->account.is_settled;
    return are_due;
}

bool accounts_are_open(const struct request_tracker *tracker)
{
    bool are_open = accounts_are_due(tracker);
    FOR_EACH (context, tracker->contexts) {
        are_open |= context->call_start_ns != 0;
        FOR_EACH (sequence, context->sequences.all)
            are_open |= sequence_is_live(sequence);
    }
    FOR_EACH (exchange, tracker->exchanges.all)
        are_open |= !exchange->answered_ns && !exchange->is_doubtful && !exchange->is_settled &&
                    (!exchange->is_over || exchange->closed_ns);
    return are_open;
}
