/* libevent names the name service, which would load the system's libraries. Serving needs none of
 * it but a client's address in digits. */
#include <arpa/inet.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>

#include "static/wrapped.h"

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
    (void)host, (void)service, (void)hints, (void)found;
    return EAI_FAIL;
}

WRAPPED(void, freeaddrinfo, struct addrinfo *found)
{
    (void)found;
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
