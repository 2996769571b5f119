#include "measure/requests/whole_wait.h"

#include <string.h>

#include "util/text.h"

/* Before its first step, or up to `until_ns`. Without a front, only a text takes time to prepare.
 */
static void split_wait(const struct request_tracker *tracker, const struct activity_log *log,
                       const struct exchange *exchange, uint64_t ready_ns, uint64_t until_ns,
                       uint64_t own, struct time_split *split)
{
    if (exchange->text_ns || !tracker->has_front)
        ready_ns = tracker->is_ollama ? MAX(ready_ns, exchange->text_ns) : exchange->text_ns;
    uint64_t read_ns = MAX(MIN(exchange->read_ns, until_ns), exchange->arrived_ns);
    ready_ns = MAX(MIN(ready_ns, until_ns), read_ns);
    activity_split(log, exchange->arrived_ns, read_ns, STAGE_UNREAD, own, split);
    activity_split(log, read_ns, ready_ns, STAGE_IN_FRONT, own, split);
    activity_split(log, ready_ns, until_ns, STAGE_READY, own, split);
}

/* `arrived_ns` may be a tick earlier than the exchange's. */
static void fill(const struct request_tracker *tracker, const struct exchange *exchange,
                 uint64_t arrived_ns, struct whole_wait *wait)
{
    struct request *request = &wait->request;
    request->arrived_ns = request->total_ns = request->ttft_ns = UNKNOWN;
    request->behind = request->pause_ns = UNKNOWN;
    request->wall_ns = tracker->wall_offset_ns + arrived_ns;
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        request_set_part(request, part,
                         wait->split.is_partial || (!exchange && part < TIME_SHARED)
                             ? UNKNOWN
                             : wait->split.ns[part]);
    if (!exchange)
        return;
    exchange_address(exchange, request->client);
    TEXT_SET(request->client_process, exchange->process);
    request->arrived_ns = arrived_ns;
    request->total_ns = 0;
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        request->total_ns += wait->split.ns[part];
}

/* A text that does not fit the context is refused or cut. Any other whose length proves wrong was
 * only a piece of the prompt, as beside an image. */
static void count_text(struct request *request, const struct exchange *exchange)
{
    uint64_t text = exchange && exchange->requests == 1 ? exchange->text_tokens : 0;
    double read = figure(request->cached_tokens) + figure(request->prompt_tokens);
    bool is_read = request->state != REQUEST_PREFILL;
    bool fits = !((double)text >= figure(request->context_size));
    bool is_right = text && read <= (double)text && (!is_read || !fits || read == (double)text);
    request->sent_tokens = is_right ? text : UNKNOWN;
    request->truncated_tokens = !is_right ? UNKNOWN
                                : fits    ? 0
                                : is_read ? text - (uint64_t)read
                                          : UNKNOWN;
}

/* The engine went on after its client had left, so what was charged to it is too much. */
static void split_until_left(const struct activity_log *log, const struct request *request,
                             uint64_t left_ns, struct time_split *split)
{
    uint64_t token_ns = request->first_token_ns == UNKNOWN
                            ? left_ns
                            : MIN(request->began_ns + request->first_token_ns, left_ns);
    const uint64_t times[] = { request->began_ns, token_ns, left_ns };
    for (size_t i = 0; i < 2; i++) {
        activity_split(log, times[i], times[i + 1], STAGE_BEGUN, request->id, split);
        split->ns[i ? TIME_DECODE : TIME_PREFILL] += split->ns[TIME_SHARED] - split->prompts_ns;
        split->ns[TIME_SHARED] = split->prompts_ns;
    }
    /* Only prompts have held it up. */
    FOR_EACH (holdup, split->holdups)
        holdup->holder = holdup->is_prompt ? holdup->holder : 0;
}

void whole_wait_of_served(const struct request_tracker *tracker, const struct activity_log *log,
                          const struct served *served, uint64_t end_ns, struct whole_wait *wait)
{
    const struct exchange *exchange = served->exchange;
    const struct account *account = served->account;
    struct request *request = &wait->request;
    struct time_split *split = &wait->split;
    *wait = (struct whole_wait){ .request = *served->request };
    if (end_ns < account->charged_ns) {
        split_until_left(log, request, end_ns, split);
    } else {
        for (enum time_part part = 0; part < TIME_PARTS; part++)
            split->ns[part] = request_part(request, part);
        for (size_t i = 0; i < HOLDUPS; i++)
            *LIST_ADD(split->holdups) = account->holdups[i];
    }
    uint64_t arrived_ns = request->began_ns, tail_ns = end_ns - MIN(account->charged_ns, end_ns);
    bool has_siblings = exchange && exchange->requests > 1;
    if (has_siblings) {
        /* The work on the other texts of its exchange is its client's own. */
        split->ns[request->decode_tokens ? TIME_DECODE : TIME_PREFILL] +=
            MIN(request->began_ns, end_ns) - MIN(exchange->first_began_ns, end_ns) +
            split->ns[TIME_SHARED] + tail_ns;
        split->ns[TIME_SHARED] = split->holdups.count = tail_ns = 0;
    }
    split->ns[TIME_OTHER] += tail_ns;
    if (exchange) {
        uint64_t encoded_ns = split->ns[TIME_ENCODE];
        arrived_ns = MIN(exchange->arrived_ns, exchange->first_began_ns);
        split_wait(tracker, log, exchange, account->ready_ns, MIN(exchange->first_began_ns, end_ns),
                   request->id, split);
        request->model_ns += split->ns[TIME_ENCODE] - encoded_ns;
    }
    fill(tracker, exchange, arrived_ns, wait);
    count_text(request, exchange);
    request->unread_ns = !exchange ? UNKNOWN : exchange->unread_ns ? tail_ns : 0;
    request->eta_ns = request->outcome = UNKNOWN;
    uint64_t token_ns = request->began_ns + request->first_token_ns;
    if (exchange && request->first_token_ns != UNKNOWN && token_ns <= end_ns + TICK_NS)
        request->ttft_ns = MIN(MAX(token_ns, account->sampled_ns) - arrived_ns, request->total_ns);
    /* The client of a Unix socket is seen to leave only when the server looks. */
    request->estimated |=
        exchange && !exchange->client.port && matching_was_cancelled(served, exchange);
}

void whole_wait_of_waiting(const struct request_tracker *tracker, const struct activity_log *log,
                           const struct exchange *exchange, bool is_next, uint64_t end_ns,
                           struct whole_wait *wait)
{
    struct request *request = &wait->request;
    *wait = (struct whole_wait){ 0 };
    part_blank(snapshot_part_named("requests"), request);
    request->id = request->ended = request->estimated = request->model_ns = 0;
    request->state = REQUEST_WAITING;
    request->estimated = exchange->closed_ns && !exchange->client.port;
    request->sent_tokens = exchange->text_tokens ? exchange->text_tokens : UNKNOWN;
    split_wait(tracker, log, exchange, end_ns, end_ns, is_next ? 0 : UNKNOWN, &wait->split);
    fill(tracker, exchange, exchange->arrived_ns, wait);
}
