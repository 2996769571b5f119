/* Serves one page, /metrics, on a thread of its own, so that no client can hold up the monitor. */
#pragma once

#include <netinet/in.h>
#include <stdio.h>

#include "util/error.h"

struct http_address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
    char text[INET6_ADDRSTRLEN + sizeof "[]:65535"]; /* as in a URL; empty for no address */
};

/* Reads [ADDRESS:]PORT. The address is numeric or "localhost", and 127.0.0.1 if it is left out. */
bool http_address_parse(struct http_address *address, const char *text);

struct http_server;

/* `print` is called on the server's thread. */
struct http_server *http_open(const struct http_address *address,
                              void (*print)(FILE *out, void *context), void *context,
                              struct error *error);

void http_close(struct http_server *server);
