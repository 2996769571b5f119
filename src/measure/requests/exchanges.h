/* What clients have asked of the server and been sent, from the instrument's records and from looks
 * at the connections. An exchange is one HTTP request with its answer. It may be for the model, for
 * several of its sequences, or for something else. It has no clock, so a test can feed it. */
#pragma once

#include "model/request.h"
#include "sensors/connections.h"
#include "util/clock.h"

/* The kernel tells a connection's times to a tick. */
#define TICK_NS (10 * NS_PER_MS)

/* The clients of a front are those of all its models. */
enum asked_of { ASKED_OF_THIS_SO_FAR, ASKED_OF_THIS, ASKED_OF_EITHER, ASKED_OF_OTHER };

/* A time is 0 until it has come. */
struct exchange {
    struct socket_record client;
    char process[PROCESS_NAME_SIZE];
    uint64_t arrived_ns, answered_ns, sent_ns; /* the first bytes each way, and the latest sent */
    uint64_t read_ns;                          /* by a late server; NEVER while seen unread */
    uint64_t closed_ns;                        /* by the client */
    uint64_t text_tokens, text_ns;             /* its longest text, and when that was tokenized */
    bool is_over;                              /* nothing more of it will be seen */

    /* From records. */
    uint64_t socket, recorded_ns;
    uint64_t end_marked_ns; /* by a piece that is too short to be a token */
    uint32_t thread;

    /* From looks. */
    uint64_t received_segments, sent_bytes, inode;
    uint64_t seen_ns, missed_ns; /* the last that had it and, if its end was not seen, the next */
    uint64_t listed_ns;          /* the last that had its connection */
    uint64_t unread_ns;          /* the last at which its client was far behind */
    bool has_backlog;
    bool has_next;    /* on its connection, so its client has had its answer */
    bool is_doubtful; /* it may have been answered within the tick in which it came */

    /* For matching.c and accounts.c. */
    uint64_t id;             /* of its row while it waits */
    uint64_t first_began_ns; /* of its requests */
    uint32_t requests;       /* that it has been matched with, and that are not settled */
    bool is_awaited, is_settled;
    enum asked_of asked_of;
};

struct sender {
    uint64_t ns;
    uint16_t port;
    char process[PROCESS_NAME_SIZE];
};

struct tokenized_text {
    uint64_t ns, tokens;
    bool has_free_slot;
};

/* Zeroed, it has seen nothing. */
struct exchanges {
    LIST_OF(struct exchange) all;
    LIST_OF(struct sender) senders;
    LIST_OF(struct tokenized_text) texts; /* whose exchange is yet to be found */
    uint64_t looked_ns;
    bool has_records; /* so that none can pass unseen */
    bool texts_have_threads;
};

/* From RECORD_RECEIVED to RECORD_CLOSED. */
void exchanges_take(struct exchanges *exchanges, const struct record *record);
void exchanges_take_text(struct exchanges *exchanges, const struct record *record,
                         bool has_free_slot);
void exchanges_take_sender(struct exchanges *exchanges, const struct sender *sender);

/* Of the pieces in the midst of an answer, which have no records. */
void exchanges_read_slots(struct exchanges *exchanges, const struct socket_slot slots[SOCKETS]);

void exchanges_see_ended(struct exchanges *exchanges, const connection_list *ended,
                         uint64_t now_ns);

/* With `is_whole`, those that are not in the sorted list have ended. */
void exchanges_see_open(struct exchanges *exchanges, const connection_list *open, bool is_whole,
                        uint64_t now_ns);

/* Puts them in order of arrival, and gives them their senders' names. */
void exchanges_sort(struct exchanges *exchanges);

/* Once they have been matched. ollama tokenizes a prompt when its turn has come. */
void exchanges_place_texts(struct exchanges *exchanges, bool is_ollama);

/* The earliest arrival of those that have been sent nothing, or NEVER. */
uint64_t exchanges_first_unanswered_ns(const struct exchanges *exchanges);

/* Drops those that can be no request's any more. */
void exchanges_forget(struct exchanges *exchanges, uint64_t now_ns);
void exchanges_free(struct exchanges *exchanges);

void exchange_address(const struct exchange *exchange, char text[ADDRESS_SIZE]);

/* By how much its times may be off. */
static inline uint64_t exchange_error_ns(const struct exchange *exchange)
{
    return exchange->socket ? 0 : TICK_NS;
}

static inline bool exchange_is_free(const struct exchange *exchange)
{
    return !exchange->requests && !exchange->is_settled;
}
