#include "measure/requests/queue.h"

#include <stdlib.h>

#include "model/schema.h"
#include "util/clock.h"

/* The kernel tells a connection's times to a tick. */
#define TICK_NS (10 * NS_PER_MS)
/* A request needs a moment to be parsed, even in an idle engine. */
#define PARSING_NS (30 * NS_PER_MS)
/* A front hands a request to an idle runner, or starts one, mostly within the first of these times
 * and always within the second. */
#define ROUTING_NS (400 * NS_PER_MS)
#define HANDOVER_NS NS_PER_S
/* It passes on the end of an answer sooner than this. */
#define FORWARDING_NS (100 * NS_PER_MS)
/* A request that is under way has its next step sooner than this. */
#define SILENCE_NS (300 * NS_PER_MS)
/* A client that has gone is kept until its request is known to have ended. */
#define KEPT_NS (3 * NS_PER_S)

enum { CONTINUE_BYTES = 32 }; /* "HTTP/1.1 100 Continue" is no answer */

/* Which model a client has asked for. */
enum owner {
    OWNER_PRESUMED, /* this one, as no other has worked since it came */
    OWNER_THIS,     /* it went on waiting while all others were idle */
    OWNER_UNSURE,
    OWNER_OTHER, /* it went on waiting while this one was idle, or it woke another */
};

/* The latest request on one connection. */
struct arrival {
    uint64_t cookie;
    uint64_t received_bytes, sent_bytes; /* the second: before it came, if that is known */
    uint64_t at_ns;
    uint64_t answered_ns; /* the latest that was sent after it, or when it closed; 0: nothing yet */
    uint64_t first_answered_ns; /* the first such that was seen */
    uint64_t seen_ns, gone_ns;  /* the last look that had it, and the next; 0: it is still there */
    enum owner owner;
    bool was_waiting, is_served;
    bool is_client; /* the connection has had a request that the model served */
};

static int compare_cookies(const void *left, const void *right)
{
    uint64_t a = ((const struct arrival *)left)->cookie,
             b = ((const struct arrival *)right)->cookie;
    return (a > b) - (a < b);
}

static void update(struct arrival *arrival, const struct connection *connection, uint64_t now_ns)
{
    if (arrival->received_bytes != connection->received_bytes) {
        arrival->is_served = arrival->was_waiting = false;
        arrival->received_bytes = connection->received_bytes;
        arrival->at_ns = now_ns - connection->received_age_ns;
        arrival->answered_ns = arrival->first_answered_ns = 0;
        arrival->owner = OWNER_PRESUMED;
        /* A client may ask again within the tick in which its last answer ends. */
        if (arrival->is_client && connection->sent_age_ns >= connection->received_age_ns)
            arrival->sent_bytes = connection->sent_bytes;
    }
    bool sent_since = connection->sent_age_ns <= connection->received_age_ns &&
                      connection->sent_bytes > arrival->sent_bytes + CONTINUE_BYTES;
    if (sent_since || arrival->answered_ns)
        arrival->answered_ns = now_ns - connection->sent_age_ns;
    if (arrival->answered_ns)
        arrival->sent_bytes = connection->sent_bytes;
    if (!arrival->first_answered_ns)
        arrival->first_answered_ns = arrival->answered_ns;
    arrival->was_waiting |= !arrival->answered_ns;
    arrival->seen_ns = now_ns;
    arrival->gone_ns = 0;
}

static bool waited_through(const struct arrival *arrival, uint64_t from_ns, uint64_t until_ns)
{
    return !arrival->answered_ns && MAX(arrival->at_ns, from_ns) + HANDOVER_NS < until_ns;
}

static void find_owners(struct queue *queue, uint64_t now_ns)
{
    struct arrival *newcomer = NULL;
    size_t newcomers = 0;
    FOR_EACH (arrival, queue->arrivals) {
        if (arrival->owner == OWNER_PRESUMED && arrival->at_ns <= queue->others_worked_ns) {
            arrival->owner = OWNER_UNSURE;
            newcomer = arrival;
            newcomers++;
        }
        if (waited_through(arrival, queue->others_worked_ns, now_ns))
            arrival->owner = OWNER_THIS;
        else if (arrival->owner == OWNER_UNSURE &&
                 waited_through(arrival, queue->idle_from_ns, MIN(queue->idle_until_ns, now_ns)))
            arrival->owner = OWNER_OTHER;
    }
    bool others_woke = queue->others_worked_before_ns + HANDOVER_NS < now_ns &&
                       now_ns < queue->looked_ns + HANDOVER_NS;
    if (others_woke && newcomers == 1 && newcomer->owner == OWNER_UNSURE)
        newcomer->owner = OWNER_OTHER;
    queue->others_worked_before_ns = queue->others_worked_ns;
}

/* Of clients that came at about one time, the wrong one may have been taken for a request. That
 * shows when the other gets the answer. */
static void undo_mix_ups(struct queue *queue)
{
    FOR_EACH (answered, queue->arrivals) {
        if (answered->is_served || !answered->answered_ns || !answered->was_waiting ||
            answered->owner >= OWNER_UNSURE)
            continue;
        answered->is_served = true;
        FOR_EACH (other, queue->arrivals) {
            if (other->is_served && !other->answered_ns &&
                other->at_ns + PARSING_NS - answered->at_ns < 2 * PARSING_NS) {
                other->is_served = false;
                break;
            }
        }
    }
}

static bool is_disputed(const struct arrival *arrival)
{
    return arrival->owner == OWNER_UNSURE && !arrival->is_served;
}

void queue_look(struct queue *queue, const connection_list *connections, uint64_t now_ns)
{
    undo_mix_ups(queue);
    /* One that has closed is kept for one look, since its request may have run in between. */
    size_t known = 0;
    FOR_EACH (arrival, queue->arrivals) {
        if (!arrival->gone_ns || (is_disputed(arrival) && now_ns < arrival->gone_ns + KEPT_NS)) {
            arrival->gone_ns = arrival->gone_ns ? arrival->gone_ns : now_ns;
            queue->arrivals.at[known++] = *arrival;
        }
    }
    queue->arrivals.count = known;
    FOR_EACH (connection, *connections) {
        const struct arrival key = { .cookie = connection->cookie };
        struct arrival *arrival =
            known ? bsearch(&key, queue->arrivals.at, known, sizeof key, compare_cookies) : NULL;
        if (!connection->received_bytes)
            continue;
        if (!arrival)
            *(arrival = LIST_ADD(queue->arrivals)) = key;
        struct arrival before = *arrival;
        update(arrival, connection, now_ns);
        /* It has had its answer, and asked again. */
        if (is_disputed(&before) && before.received_bytes != connection->received_bytes &&
            connection->sent_bytes > CONTINUE_BYTES) {
            before.cookie = 0;
            *LIST_ADD(queue->arrivals) = before;
        }
    }
    FOR_EACH (arrival, queue->arrivals)
        if (arrival->gone_ns && !arrival->answered_ns)
            arrival->answered_ns = now_ns;
    if (queue->arrivals.count)
        qsort(queue->arrivals.at, queue->arrivals.count, sizeof *queue->arrivals.at,
              compare_cookies);
    find_owners(queue, now_ns);
    queue->looked_before_ns = queue->looked_ns;
    queue->looked_ns = now_ns;
}

/* A client that is being answered has its turn already. */
static bool goes_before(const struct arrival *one, const struct arrival *other)
{
    return !one->answered_ns == !other->answered_ns ? one->at_ns < other->at_ns : one->answered_ns;
}

static bool was_waiting_at(const struct arrival *arrival, uint64_t ns)
{
    uint64_t answered_ns = is_disputed(arrival) && arrival->first_answered_ns
                               ? arrival->first_answered_ns
                               : arrival->answered_ns;
    return !arrival->is_served && arrival->owner != OWNER_OTHER && arrival->at_ns <= ns + TICK_NS &&
           (!answered_ns || answered_ns + TICK_NS >= ns);
}

static bool was_answered_at(const struct arrival *arrival, uint64_t ns)
{
    return arrival->answered_ns &&
           MIN(arrival->answered_ns, arrival->seen_ns) <= ns + FORWARDING_NS &&
           ns <= MAX(arrival->answered_ns, arrival->gone_ns) + TICK_NS;
}

/* The order of arrival says nothing across models. A request's client is the only one that has been
 * there throughout, or whose answer ended when the request did. */
static struct arrival *find_only_client(struct queue *queue, const struct request *request,
                                        bool has_ended)
{
    struct arrival *only = NULL;
    /* Unless a look fell within the request, its own client may never have been seen. */
    bool was_seen = request->began_ns <= queue->looked_before_ns &&
                    queue->looked_before_ns <= request->latest_ns;
    FOR_EACH (arrival, queue->arrivals) {
        if (!was_waiting_at(arrival, request->began_ns) || arrival->seen_ns < request->began_ns ||
            !(has_ended ? was_answered_at(arrival, request->latest_ns) : was_seen))
            continue;
        if (only && only->at_ns + PARSING_NS - arrival->at_ns >= 2 * PARSING_NS)
            return NULL;
        only = arrival;
    }
    return only;
}

bool queue_is_unmatched(const struct queue *queue, uint64_t id)
{
    FOR_EACH (open, queue->open_ids)
        if (*open == id)
            return true;
    return id > queue->matched_id;
}

uint64_t queue_match(struct queue *queue, const struct request *request, bool is_in_call,
                     uint64_t busy_since_ns)
{
    uint64_t began_ns = request->began_ns;
    struct arrival *first = NULL;
    /* While a prompt is being read its client is there. One that has left asked for something else.
     */
    bool is_awaited = is_in_call && request->state == REQUEST_PREFILL;
    FOR_EACH (arrival, queue->arrivals)
        if (was_waiting_at(arrival, began_ns) && !(is_awaited && arrival->gone_ns) &&
            (!first || goes_before(arrival, first)))
            first = arrival;
    bool is_unsure = request->id <= queue->matched_id || (first && is_disputed(first));
    bool is_silent = request->latest_ns + SILENCE_NS < queue->looked_ns;
    bool is_done = request->state == REQUEST_DONE;
    if (is_unsure &&
        !(first = find_only_client(queue, request, is_done || (is_silent && !is_in_call)))) {
        if (!is_done || !is_silent)
            *LIST_ADD(queue->open_ids) = request->id;
        return UNKNOWN;
    }
    if (first) {
        first->is_served = first->is_client = true;
        return began_ns - MIN(first->at_ns, began_ns);
    }
    /* It came and went between two looks, and cannot have waited while the engine was idle. */
    uint64_t earliest_ns = MAX(queue->looked_before_ns, busy_since_ns);
    return (began_ns - MIN(earliest_ns, began_ns)) / 2;
}

uint64_t queue_waiting(const struct queue *queue)
{
    uint64_t count = 0;
    uint64_t least_ns = queue->others_worked_ns ? ROUTING_NS : PARSING_NS;
    bool is_unsure = !queue->looked_ns;
    FOR_EACH (arrival, queue->arrivals) {
        if (arrival->is_served || arrival->answered_ns ||
            arrival->at_ns + least_ns >= queue->looked_ns)
            continue;
        count += arrival->owner < OWNER_UNSURE;
        is_unsure |= arrival->owner == OWNER_UNSURE && queue->idle_until_ns != NEVER;
    }
    /* One of those that seem to wait may be a request's that is under way. */
    return is_unsure || (count && queue->open_ids.count) ? UNKNOWN : count;
}

void queue_free(struct queue *queue)
{
    LIST_FREE(queue->arrivals);
    LIST_FREE(queue->open_ids);
}
