/* libevent names the name service, which would load the system's libraries. We need none of it but
 * addresses in digits. */
#include <arpa/inet.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "static/wrapped.h"
#include "util/alloc.h"

WRAPPED(int, getnameinfo, const struct sockaddr *address, socklen_t size, char *host,
        socklen_t host_size, char *port, socklen_t port_size, int flags)
{
    const struct sockaddr_in *v4 = (const struct sockaddr_in *)address;
    const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)address;
    bool is_v4 = address->sa_family == AF_INET;
    const void *number = is_v4 ? (const void *)&v4->sin_addr : &v6->sin6_addr;
    (void)size, (void)flags;
    snprintf(port, port_size, "%u", ntohs(is_v4 ? v4->sin_port : v6->sin6_port));
    return inet_ntop(address->sa_family, number, host, host_size) ? 0 : EAI_FAMILY;
}

WRAPPED(int, getaddrinfo, const char *host, const char *service, const struct addrinfo *hints,
        struct addrinfo **found)
{
    struct {
        struct addrinfo info;
        union {
            struct sockaddr_in v4;
            struct sockaddr_in6 v6;
        };
    } *one = xcalloc(1, sizeof *one);
    bool is_v4 = host && inet_pton(AF_INET, host, &one->v4.sin_addr) == 1;
    if (!is_v4 && !(host && inet_pton(AF_INET6, host, &one->v6.sin6_addr) == 1)) {
        free(one);
        return EAI_NONAME;
    }
    /* Both kinds begin with these two. */
    one->v4.sin_family = is_v4 ? AF_INET : AF_INET6;
    one->v4.sin_port = htons(service ? (uint16_t)strtoul(service, NULL, 10) : 0);
    one->info = (struct addrinfo){ .ai_family = one->v4.sin_family,
                                   .ai_socktype = hints ? hints->ai_socktype : 0,
                                   .ai_protocol = hints ? hints->ai_protocol : 0,
                                   .ai_addrlen = is_v4 ? sizeof one->v4 : sizeof one->v6,
                                   .ai_addr = (struct sockaddr *)&one->v4 };
    *found = &one->info;
    return 0;
}

WRAPPED(void, freeaddrinfo, struct addrinfo *found)
{
    free(found);
}

WRAPPED(struct protoent *, getprotobynumber, int number)
{
    (void)number;
    return NULL;
}

WRAPPED(struct servent *, getservbyname, const char *name, const char *protocol)
{
    (void)name, (void)protocol;
    return NULL;
}
