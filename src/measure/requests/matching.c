#include "measure/requests/matching.h"

/* Threads that are woken at once may write this far apart, so less tells nothing. */
#define SCATTER_NS (15.0 * NS_PER_MS)
#define MISFIT_NS (50.0 * NS_PER_MS) /* what a sign against a match counts for */
#define NO_MATCH INFINITY

/* How badly an exchange fits a request, as a time. */
typedef double misfit(const struct served *served, const struct exchange *exchange,
                      uint64_t now_ns);

static double distance(uint64_t one, uint64_t other)
{
    return fabs((double)one - (double)other);
}

/* A server may notice a hang-up before its next step, so that no token comes after it. */
static bool was_left_in_stream(const struct served *served, const struct exchange *exchange)
{
    uint64_t token_ns = served->request->latest_ns;
    return exchange->socket && exchange->closed_ns < served->account->released_ns &&
           exchange->answered_ns < token_ns && exchange->end_marked_ns < token_ns;
}

bool matching_was_cancelled(const struct served *served, const struct exchange *exchange)
{
    const struct request *request = served->request;
    uint64_t error_ns = exchange_error_ns(exchange);
    uint64_t sent_ns = exchange->is_doubtful ? exchange->arrived_ns : exchange->sent_ns;
    return exchange->closed_ns &&
           (MIN(exchange->closed_ns, sent_ns) + error_ns < request->latest_ns ||
            request->state == REQUEST_PREFILL || was_left_in_stream(served, exchange));
}

/* The kernel's time of a late answer tells nothing of its start. */
static double start_misfit(const struct served *served, const struct exchange *exchange)
{
    const struct request *request = served->request;
    uint64_t ns = exchange->answered_ns, prepared_ns = served->account->prepared_ns;
    if (!ns || (ns >= prepared_ns && (ns <= request->began_ns || !exchange->socket)))
        return 0;
    /* It starts as its request begins, with its first token, or when it has ended. */
    double least = fmin(distance(ns, prepared_ns), distance(ns, request->began_ns));
    if (request->first_token_ns != UNKNOWN)
        least = fmin(least, distance(ns, request->began_ns + request->first_token_ns));
    if (!served->sequence && ns >= request->latest_ns)
        least = 0;
    return fmin(least, MISFIT_NS);
}

static double text_misfit(const struct request *request, const struct exchange *exchange)
{
    double read = figure(request->cached_tokens) + figure(request->prompt_tokens);
    double text = (double)exchange->text_tokens;
    bool is_wrong = read > text || (read < text && request->state != REQUEST_PREFILL &&
                                    text < figure(request->context_size));
    return text > 0 && is_wrong ? MISFIT_NS : 0;
}

/* One whose client has left. A health check's leaves at once. */
static double cancelled_misfit(const struct served *served, const struct exchange *exchange)
{
    uint64_t began_ns = served->account->prepared_ns;
    bool was_served = exchange->answered_ns
                          ? exchange->sent_ns + FORWARDING_NS > began_ns &&
                                exchange->closed_ns > exchange->answered_ns + TICK_NS / 2 &&
                                exchange->closed_ns > began_ns
                          : !exchange->sent_ns || exchange->sent_ns + FORWARDING_NS > began_ns;
    if (!matching_was_cancelled(served, exchange))
        return NO_MATCH;
    /* A stream may be cancelled in the midst of its tokens. */
    was_served |= exchange->sent_ns > MAX(exchange->answered_ns, began_ns) + TICK_NS;
    return was_served ? (exchange->closed_ns < began_ns) * MISFIT_NS : NO_MATCH;
}

static double running_misfit(const struct served *served, const struct exchange *exchange,
                             uint64_t now_ns)
{
    (void)now_ns;
    const struct request *request = served->request;
    uint64_t error_ns = exchange_error_ns(exchange);
    if (matching_was_cancelled(served, exchange))
        return cancelled_misfit(served, exchange);
    if (exchange->missed_ns && !exchange->socket)
        return exchange->missed_ns >= request->latest_ns ? MISFIT_NS : NO_MATCH;
    if (!exchange->answered_ns)
        return !exchange->is_doubtful ? 0 : served->sequence ? MISFIT_NS : NO_MATCH;
    if (exchange->is_over)
        return exchange->sent_ns + error_ns >= request->latest_ns ? 0 : NO_MATCH;
    /* Tokens may be held back for a while, but what was all sent before them is another answer. */
    uint64_t since_ns = request->decode_tokens > 1 && request->first_token_ns != UNKNOWN
                            ? request->began_ns + request->first_token_ns
                            : served->account->prepared_ns;
    if (exchange->sent_ns + FORWARDING_NS < served->account->prepared_ns)
        return NO_MATCH;
    bool was_at_once = exchange->sent_ns < exchange->arrived_ns + TICK_NS && !exchange->text_tokens;
    return exchange->sent_ns + error_ns >= since_ns && !was_at_once ? 0 : MISFIT_NS;
}

static double late_misfit(const struct served *served, const struct exchange *exchange,
                          uint64_t now_ns)
{
    (void)now_ns;
    uint64_t end_ns = served->request->latest_ns;
    if (exchange->has_backlog || exchange->unread_ns)
        return MAX(exchange->seen_ns, exchange->unread_ns) >= end_ns ? MISFIT_NS : NO_MATCH;
    /* It ended between two looks. */
    if (exchange->missed_ns && !exchange->socket && exchange->sent_ns < end_ns)
        return exchange->missed_ns + TICK_NS >= end_ns &&
                       exchange->seen_ns <= end_ns + FORWARDING_NS
                   ? MISFIT_NS
                   : NO_MATCH;
    uint64_t sent_ns = exchange->is_doubtful ? exchange->arrived_ns : exchange->sent_ns;
    if (sent_ns + exchange_error_ns(exchange) < end_ns || sent_ns > end_ns + LONGEST_FORWARDING_NS)
        return NO_MATCH;
    return distance(sent_ns, end_ns);
}

/* The surest sign: the answer has ended, and when the request did. */
static double ended_misfit(const struct served *served, const struct exchange *exchange,
                           uint64_t now_ns)
{
    bool has_ended = exchange->is_over || exchange->end_marked_ns >= served->request->latest_ns ||
                     now_ns > exchange->sent_ns + LAST_PIECE_NS;
    double late = late_misfit(served, exchange, now_ns) + start_misfit(served, exchange) +
                  text_misfit(served->request, exchange);
    return has_ended && !matching_was_cancelled(served, exchange) && late < MISFIT_NS
               ? late_misfit(served, exchange, now_ns)
               : NO_MATCH;
}

static double first_misfit(const struct served *served, const struct exchange *exchange,
                           uint64_t now_ns)
{
    if (served->sequence || served->account->cut)
        return running_misfit(served, exchange, now_ns);
    if (matching_was_cancelled(served, exchange))
        return cancelled_misfit(served, exchange) + SCATTER_NS / 2;
    double late = late_misfit(served, exchange, now_ns);
    if (late <= FORWARDING_NS)
        return late;
    return now_ns < served->request->latest_ns + FORWARDING_NS
               ? running_misfit(served, exchange, now_ns) + 2 * SCATTER_NS
               : NO_MATCH;
}

static bool could_be(const struct served *served, const struct exchange *exchange)
{
    return exchange->arrived_ns <= served->request->began_ns + exchange_error_ns(exchange) &&
           exchange->asked_of != ASKED_OF_OTHER && !exchange->is_settled;
}

static void join(struct served *served, struct exchange *exchange)
{
    served->exchange = exchange;
    if (!exchange->requests++ || served->request->began_ns < exchange->first_began_ns)
        exchange->first_began_ns = served->request->began_ns;
}

/* Takes the earliest of those that fit about as well as any. */
static void choose(struct served *served, struct exchanges *exchanges, misfit *misfit_of,
                   uint64_t now_ns)
{
    struct exchange *chosen = NULL;
    double least = NO_MATCH;
    bool has_rival = false;
    FOR_EACH (exchange, exchanges->all) {
        if (exchange->arrived_ns > served->request->began_ns + TICK_NS)
            break;
        if (exchange->requests || !could_be(served, exchange))
            continue;
        double ns = misfit_of(served, exchange, now_ns);
        if (ns == NO_MATCH)
            continue;
        ns += start_misfit(served, exchange) + text_misfit(served->request, exchange);
        has_rival = ns + SCATTER_NS >= least && (has_rival || ns < least + SCATTER_NS);
        if (ns + SCATTER_NS < least) {
            least = ns;
            chosen = exchange;
        }
    }
    /* The order of arrival says nothing across models. */
    if (chosen && !(has_rival && chosen->asked_of == ASKED_OF_EITHER && !chosen->answered_ns))
        join(served, chosen);
}

/* One exchange may ask for many texts, which are begun one after another. */
static void join_neighbour(struct served *served, const struct served *neighbour)
{
    struct exchange *exchange = neighbour->exchange;
    if (!served->exchange && exchange && could_be(served, exchange) &&
        (exchange->answered_ns
             ? exchange->answered_ns >= neighbour->request->latest_ns ||
                   (exchange->answered_ns <= served->request->latest_ns &&
                    (served->sequence ? !exchange->is_over
                                      : exchange->sent_ns >= served->request->latest_ns))
             : !exchange->closed_ns || exchange->closed_ns > served->request->began_ns))
        join(served, exchange);
}

/* Every stream is silent during a step, so silence shows an end only up to the others' tokens. */
static uint64_t silence_tells_until_ns(const served_list *requests, uint64_t now_ns)
{
    uint64_t token_ns = 0;
    FOR_EACH (served, *requests)
        if (served->sequence && served->request->first_token_ns != UNKNOWN)
            token_ns = MAX(token_ns, served->request->latest_ns);
    return token_ns ? MIN(token_ns, now_ns) : now_ns;
}

void matching_run(served_list *requests, struct exchanges *exchanges, uint64_t now_ns)
{
    uint64_t told_ns = silence_tells_until_ns(requests, now_ns);
    FOR_EACH (exchange, exchanges->all)
        exchange->requests = 0;
    FOR_EACH (served, *requests)
        if (!served->sequence && !served->account->cut)
            choose(served, exchanges, ended_misfit, told_ns);
    FOR_EACH (served, *requests)
        if (!served->exchange)
            choose(served, exchanges, first_misfit, now_ns);
    FOR_EACH (served, *requests)
        if (!served->exchange && !served->sequence)
            choose(served, exchanges, late_misfit, now_ns);
    /* Without records, its own may just have passed unseen. */
    for (size_t i = requests->count; exchanges->has_records && i-- > 1;)
        join_neighbour(&requests->at[i - 1], &requests->at[i]);
    for (size_t i = 1; exchanges->has_records && i < requests->count; i++)
        join_neighbour(&requests->at[i], &requests->at[i - 1]);
    FOR_EACH (served, *requests)
        if (!served->exchange && !served->sequence &&
            (exchanges->has_records || now_ns < served->request->latest_ns + LONGEST_FORWARDING_NS))
            choose(served, exchanges, running_misfit, now_ns);
}
