#include "measure/requests/queue.h"

#include <stdlib.h>

#include "model/schema.h"
#include "util/clock.h"

/* The kernel tells a connection's times to a tick. */
#define TICK_NS (10 * NS_PER_MS)
/* A request needs a moment to be parsed, even in an idle engine. */
#define PARSING_NS (30 * NS_PER_MS)

enum { CONTINUE_BYTES = 32 }; /* "HTTP/1.1 100 Continue" is no answer */

/* The latest request on one connection. */
struct arrival {
    uint64_t cookie;
    uint64_t received_bytes, sent_bytes; /* the second: before it came, if that is known */
    uint64_t at_ns;
    uint64_t answered_ns; /* the latest that was sent after it, or when it closed; 0: nothing yet */
    bool was_waiting, is_served, is_closed;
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
        arrival->answered_ns = 0;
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
    arrival->was_waiting |= !arrival->answered_ns;
}

/* Of clients that came at about one time, the wrong one may have been taken for a request. That
 * shows when the other gets the answer. */
static void undo_mix_ups(struct queue *queue)
{
    FOR_EACH (answered, queue->arrivals) {
        if (answered->is_served || !answered->answered_ns || !answered->was_waiting)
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

void queue_look(struct queue *queue, const connection_list *connections, uint64_t now_ns)
{
    undo_mix_ups(queue);
    /* One that has closed is kept for one look, since its request may have run in between. */
    size_t known = 0;
    FOR_EACH (arrival, queue->arrivals) {
        if (!arrival->is_closed) {
            arrival->is_closed = true;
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
        arrival->is_closed = false;
        update(arrival, connection, now_ns);
    }
    FOR_EACH (arrival, queue->arrivals)
        if (arrival->is_closed && !arrival->answered_ns)
            arrival->answered_ns = now_ns;
    if (queue->arrivals.count)
        qsort(queue->arrivals.at, queue->arrivals.count, sizeof *queue->arrivals.at,
              compare_cookies);
    queue->looked_before_ns = queue->looked_ns;
    queue->looked_ns = now_ns;
}

/* A client that is being answered has its turn already. */
static bool goes_before(const struct arrival *one, const struct arrival *other)
{
    return !one->answered_ns == !other->answered_ns ? one->at_ns < other->at_ns : one->answered_ns;
}

uint64_t queue_match(struct queue *queue, uint64_t began_ns, uint64_t busy_since_ns)
{
    struct arrival *first = NULL;
    FOR_EACH (arrival, queue->arrivals) {
        bool was_waiting = arrival->at_ns <= began_ns + TICK_NS &&
                           (!arrival->answered_ns || arrival->answered_ns + TICK_NS >= began_ns);
        if (was_waiting && !arrival->is_served && (!first || goes_before(arrival, first)))
            first = arrival;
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
    FOR_EACH (arrival, queue->arrivals)
        count += !arrival->is_served && !arrival->answered_ns &&
                 arrival->at_ns + PARSING_NS < queue->looked_ns;
    return queue->looked_ns ? count : UNKNOWN;
}

void queue_free(struct queue *queue)
{
    LIST_FREE(queue->arrivals);
}
