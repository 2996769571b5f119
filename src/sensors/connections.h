/* The TCP connections that clients have made to a process, as `ss -ti` shows them. Nothing is sent
 * to it, and no byte of theirs is read. */
#pragma once

#include "target/process.h"

struct connection {
    uint64_t cookie;
    uint64_t received_bytes, sent_bytes;
    uint64_t received_age_ns, sent_age_ns; /* of the latest data each way */
};

typedef LIST_OF(struct connection) connection_list;

enum { MOST_PORTS = 4, MOST_CONNECTIONS = 4096 };

/* Zeroed, it has no port. */
struct listener {
    int diagnostics; /* a netlink socket in the process's network namespace */
    size_t count;
    struct {
        uint8_t family;
        uint16_t number; /* in network order */
    } ports[MOST_PORTS];
};

/* Finds the ports on which the process listens. False if it has none, or they cannot be seen. */
bool listener_open(struct listener *listener, const struct process *process);

/* Replaces the list. */
bool listener_read(const struct listener *listener, connection_list *connections);
void listener_close(struct listener *listener);
