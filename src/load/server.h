/* The port of a launched command's server, found in /proc alone. */
#pragma once

#include "target/process.h"

enum server_search { SERVER_NONE, SERVER_FOUND, SERVER_REFUSED };

struct server {
    struct process process; /* that holds the socket; open once it is found */
    uint64_t inode;
    int descriptor;
    unsigned port;
    bool is_ipv6;
};

/* The topmost process that listens, such as ollama and not its runner. */
enum server_search server_find(struct server *server, pid_t command, struct error *error);

/* Whether it still holds its socket. This is cheap. */
bool server_is_there(const struct server *server);

/* False if another program listens on its port too, and so would get some of the requests. */
bool server_is_alone(const struct server *server, pid_t command, struct error *error);
