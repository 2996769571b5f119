#include "measure/requests/exchanges.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "util/text.h"

/* Longer than a round trip, after which what has been sent should be gone from the queues. */
#define READING_NS (400 * NS_PER_MS)
#define CANCELLING_NS NS_PER_S    /* a stream that has been left may yet have its first step */
#define KEPT_NS (250 * NS_PER_MS) /* for its request to be seen to end */
#define NAMING_NS NS_PER_S        /* a sender's record is this close to its request's */

enum { MOST_EXCHANGES = 2 * MOST_CONNECTIONS, MOST_NOTES = 4096 };
enum { NO_ANSWER_BYTES = 32 };   /* "100 Continue", or a FIN */
enum { UNREAD_END_BYTES = 256 }; /* a client need not read what follows an answer's last word */

static struct exchange *add(struct exchanges *exchanges, const struct socket_record *client,
                            uint64_t arrived_ns)
{
    static struct exchange unkept;
    struct exchange *exchange =
        exchanges->all.count < MOST_EXCHANGES ? LIST_ADD(exchanges->all) : &unkept;
    *exchange = (struct exchange){ .client = *client, .arrived_ns = MAX(arrived_ns, 1) };
    return exchange;
}

/* The latest on that connection. A Unix socket has no port, and one that was reset no peer. */
static struct exchange *find(const struct exchanges *exchanges, const struct socket_record *client,
                             uint64_t socket)
{
    for (size_t i = exchanges->all.count; i-- > 0;) {
        struct exchange *exchange = &exchanges->all.at[i];
        if (client->port
                ? exchange->client.port == client->port && connection_compare(exchange, client) == 0
                : exchange->socket == socket)
            return exchange;
    }
    return NULL;
}

static void see_sent(struct exchange *exchange, uint64_t ns)
{
    /* What a server writes to a client that has gone is no answer. */
    if (!exchange->answered_ns && !(exchange->closed_ns && ns > exchange->closed_ns + TICK_NS))
        exchange->answered_ns = ns;
    exchange->sent_ns = MAX(exchange->sent_ns, ns);
}

static void see_closed(struct exchange *exchange, uint64_t ns)
{
    ns = MAX(ns, exchange->arrived_ns);
    exchange->closed_ns = exchange->closed_ns ? MIN(exchange->closed_ns, ns) : ns;
    exchange->is_over = true;
    exchange->has_backlog = false;
    exchange->missed_ns = 0;
}

static struct exchange *take_received(struct exchanges *exchanges, struct exchange *latest,
                                      const struct record *record)
{
    exchanges->has_records = true;
    if (latest && !latest->is_over) {
        /* A look has been here first, or the request comes in pieces. */
        bool is_same = latest->socket ? !latest->answered_ns
                                      : latest->arrived_ns + 2 * TICK_NS > record->now_ns ||
                                            (!latest->answered_ns && !latest->is_doubtful &&
                                             exchange_is_free(latest));
        if (is_same) {
            latest->arrived_ns = MIN(latest->arrived_ns, record->now_ns);
            return latest;
        }
        latest->is_over = latest->has_next = true;
        latest->has_backlog = false;
    }
    return add(exchanges, &record->socket, record->now_ns);
}

void exchanges_take(struct exchanges *exchanges, const struct record *record)
{
    /* The socket may have been another connection's until now. */
    struct exchange *before = record->call_start_ns
                                  ? find(exchanges, &(struct socket_record){ 0 }, record->context)
                                  : NULL;
    if (before && !before->has_next && !before->closed_ns)
        see_sent(before, record->call_start_ns);
    struct exchange *exchange = find(exchanges, &record->socket, record->context);
    if (record->kind == RECORD_RECEIVED) {
        exchange = take_received(exchanges, exchange, record);
        exchange->thread = record->thread;
        if (exchange->read_ns == NEVER || (!exchange->socket && record->tokens))
            exchange->read_ns = record->now_ns + record->tokens * NS_PER_MS;
    }
    if (!exchange || (exchange->is_over && !(exchange->missed_ns || exchange->closed_ns)))
        return;
    exchange->socket = record->context;
    exchange->recorded_ns = record->now_ns;
    exchange->is_doubtful = false;
    if (record->kind == RECORD_SENT)
        see_sent(exchange, record->now_ns);
    if (record->kind == RECORD_SENT && record->tokens && record->tokens <= END_BYTES)
        exchange->end_marked_ns = record->now_ns;
    if (record->kind == RECORD_CLOSED)
        see_closed(exchange, record->now_ns);
}

static void give_text(struct exchange *exchange, uint64_t tokens, uint64_t ns)
{
    if (tokens > exchange->text_tokens) {
        exchange->text_tokens = tokens;
        exchange->text_ns = ns;
    }
}

/* llama-server tokenizes a request on the thread that has read it. */
void exchanges_take_text(struct exchanges *exchanges, const struct record *record,
                         bool has_free_slot)
{
    for (size_t i = exchanges->all.count; i-- > 0;) {
        struct exchange *exchange = &exchanges->all.at[i];
        if (exchange->socket && exchange->thread == record->thread && !exchange->answered_ns) {
            give_text(exchange, record->tokens, record->now_ns);
            exchanges->texts_have_threads = true;
            return;
        }
    }
    if (!exchanges->texts_have_threads && exchanges->texts.count < MOST_NOTES)
        *LIST_ADD(exchanges->texts) =
            (struct tokenized_text){ record->now_ns, record->tokens, has_free_slot };
}

void exchanges_place_texts(struct exchanges *exchanges, bool is_ollama)
{
    FOR_EACH (text, exchanges->texts) {
        struct exchange *owner = NULL;
        FOR_EACH (exchange, exchanges->all) {
            uint64_t error_ns = exchange_error_ns(exchange);
            bool was_waiting =
                exchange->arrived_ns <= text->ns + error_ns && !exchange->is_settled &&
                (exchange->requests
                     ? exchange->first_began_ns >= text->ns
                     : !exchange->answered_ns && !exchange->is_over && !exchange->is_doubtful) &&
                exchange->asked_of != ASKED_OF_OTHER;
            /* Several that come at once are tokenized in their order. */
            bool is_next =
                owner && !owner->text_tokens && text->ns < owner->arrived_ns + 5 * TICK_NS;
            if (was_waiting && !is_next && !(owner && is_ollama && text->has_free_slot))
                owner = exchange;
        }
        if (owner)
            give_text(owner, text->tokens, text->ns);
    }
    exchanges->texts.count = 0;
}

void exchanges_take_sender(struct exchanges *exchanges, const struct sender *sender)
{
    if (exchanges->senders.count < MOST_NOTES)
        *LIST_ADD(exchanges->senders) = *sender;
}

void exchanges_read_slots(struct exchanges *exchanges, const struct socket_slot slots[SOCKETS])
{
    FOR_EACH (exchange, exchanges->all) {
        if (!exchange->socket || !exchange->answered_ns ||
            (exchange->is_over && !exchange->missed_ns))
            continue;
        const struct socket_slot slot = slots[socket_index(exchange->socket)];
        if (slot.socket == exchange->socket && slot.recorded_ns == exchange->recorded_ns)
            see_sent(exchange, slot.sent_ns);
    }
}

static bool has_asked_again(const struct exchange *exchange, const struct connection *connection)
{
    if (exchange->socket)
        return connection->has_unread && exchange->answered_ns &&
               connection->received_ns > exchange->sent_ns + TICK_NS;
    return connection->received_segments != exchange->received_segments &&
           (exchange->answered_ns || exchange->is_doubtful ||
            connection->sent_bytes > exchange->sent_bytes + NO_ANSWER_BYTES);
}

/* `latest` is the connection's, or null. Exchanges may move. */
static struct exchange *see_request(struct exchanges *exchanges, struct exchange *latest,
                                    const struct connection *connection)
{
    if (latest && !has_asked_again(latest, connection))
        return latest;
    /* With records, a look has to tell only of what the server has yet to read. */
    if (!connection->received_segments ||
        (exchanges->has_records && exchanges->looked_ns && !connection->has_unread))
        return latest;
    bool has_sent = connection->sent_bytes > NO_ANSWER_BYTES;
    bool is_answered = has_sent && connection->sent_ns > connection->received_ns;
    bool is_models = latest && !exchange_is_free(latest);
    if (latest) {
        /* What was sent last may have been for another, which came and went in between. */
        latest->missed_ns = latest->socket || latest->is_doubtful ? 0 : connection->received_ns;
        latest->is_over = latest->has_next = true;
        latest->has_backlog = false;
    }
    struct exchange *next = add(exchanges, &connection->client, connection->received_ns);
    next->sent_bytes = is_answered ? 0 : connection->sent_bytes;
    next->is_doubtful = has_sent && connection->sent_ns == connection->received_ns && !is_models;
    return next;
}

/* A look comes after the records up to `now_ns` were read, so a later hang-up waits for its own.
 * Beside their exact times, the kernel's counts as the latest that it may mean. */
static void see_answer(struct exchange *exchange, const struct connection *connection,
                       uint64_t now_ns)
{
    if (connection->closed_ns && !exchange->socket)
        see_closed(exchange, connection->closed_ns);
    else if (connection->closed_ns && connection->closed_ns + TICK_NS <= now_ns)
        see_closed(exchange, connection->closed_ns + TICK_NS);
    /* A slow reader is sent its answer long after the server wrote it. */
    if (exchange->socket ? exchange->unread_ns != 0
                         : connection->sent_bytes > exchange->sent_bytes + NO_ANSWER_BYTES ||
                               exchange->answered_ns)
        see_sent(exchange, MAX(connection->sent_ns, exchange->arrived_ns));
    exchange->is_doubtful &= !exchange->answered_ns;
    if (!exchange->answered_ns)
        exchange->arrived_ns = MIN(exchange->arrived_ns, connection->received_ns + TICK_NS / 2);
    if (connection->has_unread && !exchange->socket && !exchange->answered_ns)
        exchange->read_ns = NEVER;
    else if (exchange->read_ns == NEVER)
        exchange->read_ns = exchange->seen_ns;
    exchange->received_segments = connection->received_segments;
}

void exchanges_see_ended(struct exchanges *exchanges, const connection_list *ended, uint64_t now_ns)
{
    FOR_EACH (connection, *ended) {
        struct exchange *exchange =
            see_request(exchanges, find(exchanges, &connection->client, 0), connection);
        if (exchange)
            see_answer(exchange, connection, now_ns);
    }
}

static void see_open(struct exchanges *exchanges, struct exchange *latest,
                     const struct connection *connection, uint64_t now_ns)
{
    struct exchange *exchange = see_request(exchanges, latest, connection);
    if (!exchange)
        return;
    exchange->has_backlog = connection->backlog_bytes > UNREAD_END_BYTES && exchange->answered_ns;
    if (exchange->has_backlog && now_ns > exchange->sent_ns + READING_NS)
        exchange->unread_ns = now_ns;
    see_answer(exchange, connection, now_ns);
    exchange->inode = connection->inode;
    exchange->seen_ns = exchange->listed_ns = now_ns;
}

void exchanges_see_open(struct exchanges *exchanges, const connection_list *open, bool is_whole,
                        uint64_t now_ns)
{
    bool *is_known = xcalloc(open->count + 1, sizeof *is_known);
    for (size_t i = exchanges->all.count; i-- > 0;) {
        struct exchange *exchange = &exchanges->all.at[i];
        const struct connection *connection =
            open->count
                ? bsearch(exchange, open->at, open->count, sizeof *open->at, connection_compare)
                : NULL;
        if (connection && !is_known[connection - open->at]) {
            /* A port may be used again. */
            is_known[connection - open->at] = !exchange->is_over || connection->closed_ns ||
                                              connection->received_ns < exchange->closed_ns;
            if (exchange->is_over && is_known[connection - open->at])
                exchange->listed_ns = now_ns;
            else if (!exchange->is_over)
                see_open(exchanges, exchange, connection, now_ns);
        } else if (is_whole && !exchange->is_over && exchange->client.port) {
            exchange->missed_ns = now_ns;
            exchange->is_over = true;
            exchange->has_backlog = false;
        }
    }
    FOR_EACH (connection, *open)
        if (!is_known[connection - open->at])
            see_open(exchanges, NULL, connection, now_ns);
    free(is_known);
    exchanges->looked_ns = now_ns;
}

static int compare_arrivals(const void *left, const void *right)
{
    uint64_t a = ((const struct exchange *)left)->arrived_ns;
    uint64_t b = ((const struct exchange *)right)->arrived_ns;
    return (a > b) - (a < b);
}

void exchanges_sort(struct exchanges *exchanges)
{
    bool is_sorted = true;
    FOR_EACH (exchange, exchanges->all) {
        is_sorted &= exchange == exchanges->all.at || compare_arrivals(exchange - 1, exchange) <= 0;
        for (size_t i = exchanges->senders.count; !exchange->process[0] && i-- > 0;) {
            const struct sender *sender = &exchanges->senders.at[i];
            if (sender->ns + NAMING_NS < exchange->arrived_ns)
                break;
            if (sender->port == exchange->client.port &&
                sender->ns < exchange->arrived_ns + NAMING_NS)
                TEXT_SET(exchange->process, sender->process);
        }
    }
    if (!is_sorted)
        qsort(exchanges->all.at, exchanges->all.count, sizeof *exchanges->all.at, compare_arrivals);
}

void exchanges_forget(struct exchanges *exchanges, uint64_t now_ns)
{
    size_t kept = 0;
    bool is_crowded = exchanges->all.count > MOST_EXCHANGES / 2;
    FOR_EACH (exchange, exchanges->all) {
        uint64_t last_ns = MAX(MAX(exchange->closed_ns, exchange->sent_ns), exchange->missed_ns);
        if (!exchange->is_settled && exchange->closed_ns > exchange->arrived_ns + TICK_NS)
            last_ns = exchange->answered_ns ? last_ns + CANCELLING_NS : NEVER;
        /* The next look would take it for a new one. */
        bool is_listed = exchange->closed_ns && exchange->listed_ns &&
                         exchange->listed_ns == exchanges->looked_ns;
        if (exchange->requests || is_listed ||
            !(exchange->is_over || (is_crowded && exchange->answered_ns)) ||
            now_ns - KEPT_NS < last_ns)
            exchanges->all.at[kept++] = *exchange;
    }
    exchanges->all.count = kept;
    kept = 0;
    FOR_EACH (sender, exchanges->senders)
        if (now_ns < sender->ns + NAMING_NS)
            exchanges->senders.at[kept++] = *sender;
    exchanges->senders.count = kept;
}

uint64_t exchanges_first_unanswered_ns(const struct exchanges *exchanges)
{
    uint64_t first_ns = NEVER;
    FOR_EACH (each, exchanges->all)
        if (!each->answered_ns && !each->closed_ns && !each->is_over)
            first_ns = MIN(first_ns, each->arrived_ns);
    return first_ns;
}

void exchanges_free(struct exchanges *exchanges)
{
    LIST_FREE(exchanges->all);
    LIST_FREE(exchanges->senders);
    LIST_FREE(exchanges->texts);
}

void exchange_address(const struct exchange *exchange, char text[ADDRESS_SIZE])
{
    const struct in6_addr *address = (const void *)exchange->client.peer;
    bool is_mapped = IN6_IS_ADDR_V4MAPPED(address);
    memset(text, 0, ADDRESS_SIZE);
    if (exchange->client.port)
        inet_ntop(is_mapped ? AF_INET : AF_INET6, address->s6_addr + (is_mapped ? 12 : 0), text,
                  ADDRESS_SIZE);
    else
        memcpy(text, UNIX_CLIENT, sizeof UNIX_CLIENT);
}
