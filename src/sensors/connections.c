#include "sensors/connections.h"

#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/file.h"
#include "util/thread.h"

/* The kernel's TCP states, which no header that goes with linux/tcp.h names. */
enum { ESTABLISHED = 1, LISTENING = 10, MOST_DESCRIPTORS = 4096 };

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

/* Port 0 is any. */
static bool list_sockets(int fd, uint8_t family, int state, uint16_t port, socket_taker *take,
                         void *context)
{
    const struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 wanted;
    } request = {
        { sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0 },
        { family, IPPROTO_TCP, 1 << (INET_DIAG_INFO - 1), 0, 1u << state, { .idiag_sport = port } },
    };
    _Alignas(struct nlmsghdr) char reply[32768];
    ssize_t size = send(fd, &request, sizeof request, 0);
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

struct port_search {
    struct listener *listener;
    int network;
    LIST_OF(uint64_t) inodes;
};

/* On a thread of its own, which takes the other namespace with it when it ends. */
static void *open_diagnostics(void *context)
{
    struct port_search *search = context;
    struct stat ours, theirs;
    bool is_ours = stat("/proc/thread-self/ns/net", &ours) != 0 ||
                   (fstat(search->network, &theirs) == 0 && ours.st_ino == theirs.st_ino);
    if (is_ours || setns(search->network, CLONE_NEWNET) == 0)
        search->listener->diagnostics =
            socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    return NULL;
}

static void list_socket_inodes(const struct process *process, struct port_search *search)
{
    pid_list descriptors = { 0 };
    proc_list_ids(process->dir, "fd", &descriptors);
    for (size_t i = 0; i < MIN(descriptors.count, MOST_DESCRIPTORS); i++) {
        char path[32], target[48] = "";
        snprintf(path, sizeof path, "fd/%d", descriptors.at[i]);
        if (readlinkat(process->dir, path, target, sizeof target - 1) > 0 &&
            strncmp(target, "socket:[", 8) == 0)
            *LIST_ADD(search->inodes) = strtoull(target + 8, NULL, 10);
    }
    LIST_FREE(descriptors);
}

static void take_port(void *context, const struct inet_diag_msg *socket,
                      const struct tcp_info *info)
{
    struct port_search *search = context;
    struct listener *listener = search->listener;
    (void)info;
    FOR_EACH (inode, search->inodes) {
        if (*inode == socket->idiag_inode && listener->count < MOST_PORTS) {
            listener->ports[listener->count].family = socket->idiag_family;
            listener->ports[listener->count++].number = socket->id.idiag_sport;
            return;
        }
    }
}

bool listener_open(struct listener *listener, const struct process *process)
{
    struct port_search search = { .listener = listener };
    pthread_t thread;
    *listener = (struct listener){ .diagnostics = -1 };
    list_socket_inodes(process, &search);
    search.network = openat(process->dir, "ns/net", O_RDONLY | O_CLOEXEC);
    if (search.inodes.count && thread_start(&thread, open_diagnostics, &search)) {
        pthread_join(thread, NULL);
        list_sockets(listener->diagnostics, AF_INET, LISTENING, 0, take_port, &search);
        list_sockets(listener->diagnostics, AF_INET6, LISTENING, 0, take_port, &search);
    }
    file_close(&search.network);
    LIST_FREE(search.inodes);
    if (!listener->count)
        file_close(&listener->diagnostics);
    return listener->count;
}

static void take_connection(void *context, const struct inet_diag_msg *socket,
                            const struct tcp_info *info)
{
    connection_list *connections = context;
    if (connections->count < MOST_CONNECTIONS)
        *LIST_ADD(*connections) = (struct connection){
            .cookie = (uint64_t)socket->id.idiag_cookie[1] << 32 | socket->id.idiag_cookie[0],
            .received_bytes = info->tcpi_bytes_received,
            .sent_bytes = info->tcpi_bytes_acked + socket->idiag_wqueue,
            .received_age_ns = info->tcpi_last_data_recv * NS_PER_MS,
            .sent_age_ns = info->tcpi_last_data_sent * NS_PER_MS,
        };
}

bool listener_read(const struct listener *listener, connection_list *connections)
{
    bool complete = listener->count;
    connections->count = 0;
    for (size_t i = 0; i < listener->count; i++)
        complete &= list_sockets(listener->diagnostics, listener->ports[i].family, ESTABLISHED,
                                 listener->ports[i].number, take_connection, connections);
    return complete;
}

void listener_close(struct listener *listener)
{
    if (listener->count)
        close(listener->diagnostics);
    listener->count = 0;
}
