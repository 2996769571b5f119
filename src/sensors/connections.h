/* The TCP connections that clients have made to a process, as `ss -ti` and `ss -E` show them.
 * Nothing is sent to it, and no byte of theirs is read. */
#pragma once

#include <pthread.h>

#include "bpf/tally.h"
#include "target/process.h"

/* Its times are on our clock, to a tick of the kernel's. */
struct connection {
    struct socket_record client;
    uint64_t received_segments, sent_bytes;
    uint64_t received_ns, sent_ns; /* of the latest data each way */
    uint64_t closed_ns;            /* by the client, or for good; or 0 */
    uint64_t backlog_bytes;        /* that the client has yet to read, as far as can be seen */
    uint64_t inode;                /* of a local client's own socket, or 0 */
    bool has_unread, is_clients_end;
};

typedef LIST_OF(struct connection) connection_list;

enum { MOST_CONNECTIONS = 4096 };

/* Zeroed, it has no port. */
struct listener {
    uint32_t port; /* or UNIX_PORT, of which nothing more can be seen here */
    bool has_ipv6;
    int diagnostics; /* a netlink socket in the process's network namespace */

    /* The kernel does not date its news of a socket's end, so a thread waits for that. */
    int ends, stop;
    pthread_t thread;
    pthread_mutex_t lock;
    connection_list ended;
};

/* Finds the port on which the process listens. False if it has none, or it cannot be seen. */
bool listener_open(struct listener *listener, const struct process *process);

/* Replaces the list with those that are open, in the order of connection_compare. False if it is
 * not whole. */
bool listener_read(const struct listener *listener, connection_list *connections);

/* Likewise, with those that have ended since the last call, in the order of their ends. */
void listener_read_ended(struct listener *listener, connection_list *connections);

/* While anyone listens for them, every socket of the machine takes longer to end. */
void listener_ignore_ends(struct listener *listener);

void listener_close(struct listener *listener);

/* Whether one of these sockets of the process is a unix socket that listens. */
bool listens_on_unix(const struct process *process, const inode_list *inodes);

/* Of two struct socket_record, or structs that begin with one. */
int connection_compare(const void *left, const void *right);
