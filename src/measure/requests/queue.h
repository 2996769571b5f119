/* Who waits, told from the engine's connections: a client has been sent nothing since its request.
 * Requests are taken to begin in the order in which they came. */
#pragma once

#include "sensors/connections.h"

/* Zeroed, it has not looked. */
struct queue {
    LIST_OF(struct arrival) arrivals;
    uint64_t looked_ns, looked_before_ns;
    uint64_t matched_id; /* requests up to this one have had their turn */
};

void queue_look(struct queue *queue, const connection_list *connections, uint64_t now_ns);

/* How long the request that began at `began_ns` had waited. Ask for each, in the order of their
 * starts. `busy_since_ns` is when the engine was last idle. */
uint64_t queue_match(struct queue *queue, uint64_t began_ns, uint64_t busy_since_ns);

/* UNKNOWN before the first look. */
uint64_t queue_waiting(const struct queue *queue);

void queue_free(struct queue *queue);
