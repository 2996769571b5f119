/* Tells which exchange is which request's. A server takes requests in the order of their arrival,
 * and its answer ends when its request does. All that are not settled are matched anew each time,
 * so a wrong choice lasts only until the answers show it. */
#pragma once

#include "measure/requests/context.h"
#include "measure/requests/exchanges.h"

/* A server passes on the end of an answer mostly within the first time, and always within the
 * second. */
#define FORWARDING_NS (150 * NS_PER_MS)
#define LONGEST_FORWARDING_NS (2 * NS_PER_S)
/* The pieces of an answer's end come closer together than this. */
#define LAST_PIECE_NS (50 * NS_PER_MS)

/* A request that has had a step. */
struct served {
    struct request *request;
    struct account *account;
    struct context *context; /* these two are null once it has left its sequence */
    struct sequence *sequence;
    struct exchange *exchange; /* or null */
};

typedef LIST_OF(struct served) served_list;

/* The requests are in the order in which they began, and the exchanges of their arrival. */
void matching_run(served_list *requests, struct exchanges *exchanges, uint64_t now_ns);

/* Whether its client left before its last step. */
bool matching_was_cancelled(const struct served *served, const struct exchange *exchange);
