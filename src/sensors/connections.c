#include "sensors/connections.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/file.h"
#include "util/thread.h"

/* The kernel's TCP states, which no header that goes with linux/tcp.h names. */
enum { ESTABLISHED = 1, FIN_WAIT1 = 4, FIN_WAIT2, CLOSED = 7, CLOSE_WAIT, LAST_ACK, LISTENING };
enum {
    WITH_DATA = 1 << ESTABLISHED | 1 << FIN_WAIT1 | 1 << FIN_WAIT2 | 1 << CLOSE_WAIT | 1 << LAST_ACK
};

enum { MOST_UNIX_SOCKETS = 65536 };

typedef void socket_taker(void *context, const struct inet_diag_msg *socket,
                          const struct tcp_info *info);

static void take_message(struct nlmsghdr *header, socket_taker *take, void *context)
{
    struct inet_diag_msg *socket = NLMSG_DATA(header);
    struct tcp_info info = { 0 };
    int left = (int)header->nlmsg_len - (int)NLMSG_LENGTH(sizeof *socket);
    for (struct rtattr *part = (struct rtattr *)(socket + 1); RTA_OK(part, left);
         part = RTA_NEXT(part, left))
        if (part->rta_type == INET_DIAG_INFO)
            memcpy(&info, RTA_DATA(part), MIN(RTA_PAYLOAD(part), sizeof info));
    if (left >= 0)
        take(context, socket, &info);
}

/* Those with `port` at either end, or with 0 all. */
static bool list_sockets(int fd, uint8_t family, uint32_t states, uint16_t port, socket_taker *take,
                         void *context)
{
    /* An op jumps so many bytes if it holds, or if not. A jump past the end rejects the socket. */
    const struct request {
        struct nlmsghdr header;
        struct inet_diag_req_v2 wanted;
        struct rtattr part;
        struct inet_diag_bc_op filter[5];
    } request = {
        { port ? sizeof request : offsetof(struct request, part), SOCK_DIAG_BY_FAMILY,
          NLM_F_REQUEST | NLM_F_DUMP, 0, 0 },
        { family, IPPROTO_TCP, 1 << (INET_DIAG_INFO - 1), 0, states, { 0 } },
        { RTA_LENGTH(sizeof request.filter), INET_DIAG_REQ_BYTECODE },
        { { INET_DIAG_BC_S_EQ, 8, 12 },
          { .no = port },
          { INET_DIAG_BC_JMP, 4, 12 },
          { INET_DIAG_BC_D_EQ, 8, 12 },
          { .no = port } },
    };
    _Alignas(struct nlmsghdr) char reply[32768];
    ssize_t size = send(fd, &request, request.header.nlmsg_len, 0);
    while (size > 0 && (size = recv(fd, reply, sizeof reply, MSG_DONTWAIT)) > 0) {
        int left = (int)size;
        for (struct nlmsghdr *header = (struct nlmsghdr *)reply;
             NLMSG_OK(header, (unsigned)left) && left > 0; header = NLMSG_NEXT(header, left)) {
            if (header->nlmsg_type != SOCK_DIAG_BY_FAMILY)
                return header->nlmsg_type == NLMSG_DONE;
            take_message(header, take, context);
        }
    }
    return false;
}

int connection_compare(const void *left, const void *right)
{
    return memcmp(left, right, offsetof(struct socket_record, port) + sizeof(uint16_t));
}

struct reading {
    uint32_t port;
    connection_list *connections;
};

static void take_connection(void *context, const struct inet_diag_msg *socket,
                            const struct tcp_info *info)
{
    const struct reading *reading = context;
    if (reading->connections->count == 2 * (size_t)MOST_CONNECTIONS)
        return;
    bool is_clients = ntohs(socket->id.idiag_sport) != reading->port;
    const uint32_t *address = is_clients ? socket->id.idiag_src : socket->id.idiag_dst;
    const uint32_t mapped[] = { 0, 0, htonl(0xffff), address[0] };
    struct connection *connection = LIST_ADD(*reading->connections);
    *connection = (struct connection){
        .client.port = is_clients ? socket->id.idiag_sport : socket->id.idiag_dport,
        .received_segments = info->tcpi_data_segs_in,
        .sent_bytes =
            info->tcpi_bytes_acked + (socket->idiag_state == CLOSED ? 0 : socket->idiag_wqueue),
        .received_ns = clock_ago(info->tcpi_last_data_recv * NS_PER_MS),
        /* One that lingers after the server has closed it has no figures. */
        .sent_ns = info->tcpi_state ? clock_ago(info->tcpi_last_data_sent * NS_PER_MS) : 0,
        .closed_ns =
            socket->idiag_state >= CLOSED ? clock_ago(info->tcpi_last_ack_recv * NS_PER_MS) : 0,
        .backlog_bytes = is_clients ? socket->idiag_rqueue : socket->idiag_wqueue,
        .inode = is_clients ? socket->idiag_inode : 0,
        .has_unread = socket->idiag_rqueue > 1,
        .is_clients_end = is_clients,
    };
    memcpy(connection->client.peer, socket->idiag_family == AF_INET ? mapped : address, PEER_SIZE);
}

static void *wait_for_ends(void *context)
{
    struct listener *listener = context;
    _Alignas(struct nlmsghdr) char news[1024];
    struct pollfd fds[] = { { listener->ends, POLLIN, 0 }, { listener->stop, POLLIN, 0 } };
    while (poll(fds, COUNT_OF(fds), -1) > 0 && !fds[1].revents) {
        ssize_t size = recv(listener->ends, news, sizeof news, MSG_DONTWAIT);
        if (size <= 0 || !NLMSG_OK((struct nlmsghdr *)news, (size_t)size))
            continue; /* some were dropped */
        pthread_mutex_lock(&listener->lock);
        take_message((struct nlmsghdr *)news, take_connection,
                     &(struct reading){ listener->port, &listener->ended });
        pthread_mutex_unlock(&listener->lock);
    }
    return NULL;
}

static void listen_for_ends(struct listener *listener)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_H | BPF_ABS, NLMSG_LENGTH(offsetof(struct inet_diag_msg, id))),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, listener->port, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    const struct sock_fprog filter = { COUNT_OF(code), code };
    const struct sockaddr_nl groups = { AF_NETLINK,
                                        .nl_groups = 1 << (SKNLGRP_INET_TCP_DESTROY - 1) |
                                                     1 << (SKNLGRP_INET6_TCP_DESTROY - 1) };
    pthread_mutex_init(&listener->lock, NULL);
    listener->stop = eventfd(0, EFD_CLOEXEC);
    if (listener->port == UNIX_PORT || listener->stop < 0 ||
        setsockopt(listener->ends, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) != 0 ||
        bind(listener->ends, (const struct sockaddr *)&groups, sizeof groups) != 0 ||
        !thread_start(&listener->thread, wait_for_ends, listener))
        file_close(&listener->ends);
}

struct port_search {
    struct listener *listener;
    int network;
    inode_list inodes;
    const uint64_t *chosen; /* of those: a server opens its port before any other */
};

/* On a thread of its own, which takes the other namespace with it when it ends. */
static void *open_diagnostics(void *context)
{
    struct port_search *search = context;
    struct stat ours, theirs;
    bool is_ours = stat("/proc/thread-self/ns/net", &ours) != 0 ||
                   (fstat(search->network, &theirs) == 0 && ours.st_ino == theirs.st_ino);
    if (!is_ours && setns(search->network, CLONE_NEWNET) != 0)
        return NULL;
    search->listener->diagnostics =
        socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    search->listener->ends = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    return NULL;
}

static void take_port(void *context, const struct inet_diag_msg *socket,
                      const struct tcp_info *info)
{
    struct port_search *search = context;
    (void)info;
    FOR_EACH (inode, search->inodes) {
        if (*inode != socket->idiag_inode)
            continue;
        search->listener->has_ipv6 |= socket->idiag_family == AF_INET6;
        if (!search->chosen || inode < search->chosen) {
            search->chosen = inode;
            search->listener->port = ntohs(socket->id.idiag_sport);
        }
    }
}

/* One with a file: CUDA's driver listens on one without. */
bool listens_on_unix(const struct process *process, const inode_list *inodes)
{
    FILE *table = fdopen(openat(process->dir, "net/unix", O_RDONLY | O_CLOEXEC), "r");
    char line[256];
    bool listens = false;
    for (int i = 0; table && i < MOST_UNIX_SOCKETS && fgets(line, sizeof line, table); i++) {
        char *rest = strstr(line, " 00010000 0001 01 "); /* it accepts, and is a stream */
        uint64_t listening = rest ? strtoull(rest + strlen(" 00010000 0001 01 "), &rest, 10) : 0;
        FOR_EACH (inode, *inodes)
            listens |= rest && *inode == listening && rest[0] == ' ' && rest[1] != '@';
    }
    if (table)
        fclose(table);
    return listens;
}

bool listener_open(struct listener *listener, const struct process *process)
{
    struct port_search search = { .listener = listener };
    pthread_t thread;
    *listener = (struct listener){ .diagnostics = -1, .ends = -1 };
    process_sockets(process, &search.inodes);
    search.network = openat(process->dir, "ns/net", O_RDONLY | O_CLOEXEC);
    if (search.inodes.count && thread_start(&thread, open_diagnostics, &search)) {
        pthread_join(thread, NULL);
        list_sockets(listener->diagnostics, AF_INET, 1 << LISTENING, 0, take_port, &search);
        list_sockets(listener->diagnostics, AF_INET6, 1 << LISTENING, 0, take_port, &search);
        if (!listener->port && listens_on_unix(process, &search.inodes))
            listener->port = UNIX_PORT;
    }
    file_close(&search.network);
    LIST_FREE(search.inodes);
    if (listener->port) {
        listen_for_ends(listener);
        return true;
    }
    file_close(&listener->diagnostics);
    file_close(&listener->ends);
    return false;
}

/* A local client's end of a connection adds to the server's, beside which it has been sorted. */
static void join_ends(connection_list *connections)
{
    size_t kept = 0;
    for (size_t i = 0, count = connections->count; i < count; i++) {
        struct connection *ends = &connections->at[i], server = *ends;
        if (i + 1 < count && connection_compare(ends, ends + 1) == 0) {
            const struct connection *client = &ends[!ends->is_clients_end];
            server = ends[ends->is_clients_end];
            server.inode = client->inode;
            server.backlog_bytes += client->backlog_bytes;
            i++;
        }
        if (!server.is_clients_end)
            connections->at[kept++] = server;
    }
    connections->count = kept;
}

bool listener_read(const struct listener *listener, connection_list *connections)
{
    struct reading reading = { listener->port, connections };
    connections->count = 0;
    bool is_whole = listener->port != UNIX_PORT;
    for (int is_ipv6 = 0; is_whole && is_ipv6 <= listener->has_ipv6; is_ipv6++)
        is_whole = list_sockets(listener->diagnostics, is_ipv6 ? AF_INET6 : AF_INET, WITH_DATA,
                                (uint16_t)listener->port, take_connection, &reading);
    is_whole &= connections->count < 2 * (size_t)MOST_CONNECTIONS;
    if (connections->count)
        qsort(connections->at, connections->count, sizeof *connections->at, connection_compare);
    join_ends(connections);
    return is_whole;
}

void listener_read_ended(struct listener *listener, connection_list *connections)
{
    connections->count = 0;
    pthread_mutex_lock(&listener->lock);
    const connection_list emptied = *connections;
    *connections = listener->ended;
    listener->ended = emptied;
    pthread_mutex_unlock(&listener->lock);
}

void listener_ignore_ends(struct listener *listener)
{
    if (listener->ends < 0)
        return;
    eventfd_write(listener->stop, 1);
    pthread_join(listener->thread, NULL);
    file_close(&listener->ends);
}

void listener_close(struct listener *listener)
{
    if (!listener->port)
        return;
    listener_ignore_ends(listener);
    file_close(&listener->diagnostics);
    file_close(&listener->stop);
    LIST_FREE(listener->ended);
    listener->port = 0;
}
