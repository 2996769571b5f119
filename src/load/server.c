#include "load/server.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "load/server_settings.h"
#include "sensors/connections.h"
#include "util/text.h"

enum { MOST_PROCESSES = 256, MOST_LISTENERS = 65536 };

struct listening {
    uint64_t inode;
    unsigned port;
    int family;
    uint32_t address[4];
};

typedef LIST_OF(struct listening) listening_list;

/* The kernel lists those that listen first, so the rest is not read. */
static void read_table(const char *path, int family, listening_list *all)
{
    enum { LOCAL = 1, STATE = 3, INODE = 9, FIELDS };
    FILE *table = fopen(path, "re");
    char line[256];
    while (table && fgets(line, sizeof line, table) && all->count < MOST_LISTENERS) {
        char *field[FIELDS], *rest = NULL;
        for (size_t i = 0; i < FIELDS; i++)
            field[i] = strtok_r(i ? NULL : line, " ", &rest);
        const char *port = field[INODE] ? strchr(field[LOCAL], ':') : NULL;
        if (!port)
            continue;
        if (strtoul(field[STATE], NULL, 16) != TCP_LISTEN)
            break;
        struct listening *one = LIST_ADD(*all);
        one->inode = strtoull(field[INODE], NULL, 10);
        one->port = (unsigned)strtoul(port + 1, NULL, 16);
        one->family = family;
        for (size_t i = 0; i < 4 && field[LOCAL] + 8 * i < port; i++) {
            char word[9];
            snprintf(word, sizeof word, "%.8s", field[LOCAL] + 8 * i);
            one->address[i] = (uint32_t)strtoul(word, NULL, 16);
        }
    }
    if (table)
        fclose(table);
}

/* Of our own network namespace, since that is where we connect. */
static listening_list read_listening(void)
{
    listening_list all = { 0 };
    read_table("/proc/net/tcp", AF_INET, &all);
    read_table("/proc/net/tcp6", AF_INET6, &all);
    return all;
}

/* The family whose loopback address reaches it, or 0. */
static int loopback_of(const struct listening *one)
{
    const uint32_t *word = one->address;
    if (one->family == AF_INET)
        return !word[0] || word[0] == htonl(INADDR_LOOPBACK) ? AF_INET : 0;
    if (word[0] || word[1])
        return 0;
    if (word[2] == htonl(0xffff))
        return !word[3] || word[3] == htonl(INADDR_LOOPBACK) ? AF_INET : 0;
    return !word[2] && ntohl(word[3]) <= 1 ? AF_INET6 : 0;
}

/* Parents come before their children. */
static pid_list list_tree(pid_t command)
{
    pid_list tree = { 0 };
    *LIST_ADD(tree) = command;
    for (size_t i = 0; i < MIN(tree.count, MOST_PROCESSES); i++) {
        struct process process;
        if (process_open(&process, tree.at[i], &(struct error){ 0 }))
            process_children(&process, &tree);
        process_close(&process);
    }
    tree.count = MIN(tree.count, MOST_PROCESSES);
    return tree;
}

static bool has_inode(const inode_list *inodes, uint64_t wanted)
{
    FOR_EACH (inode, *inodes)
        if (*inode == wanted)
            return true;
    return false;
}

static bool holds(pid_t pid, uint64_t inode)
{
    struct process process;
    inode_list inodes = { 0 };
    if (process_open(&process, pid, &(struct error){ 0 }))
        process_sockets(&process, &inodes);
    bool is_held = has_inode(&inodes, inode);
    process_close(&process);
    LIST_FREE(inodes);
    return is_held;
}

bool server_is_there(const struct server *server)
{
    char path[32], target[48] = "", wanted[48];
    snprintf(path, sizeof path, "fd/%d", server->descriptor);
    snprintf(wanted, sizeof wanted, "socket:[%llu]", (unsigned long long)server->inode);
    return readlinkat(server->process.dir, path, target, sizeof target - 1) > 0 &&
           strcmp(target, wanted) == 0;
}

bool server_is_alone(const struct server *server, pid_t command, struct error *error)
{
    listening_list all = read_listening();
    bool is_alone = true;
    FOR_EACH (one, all) {
        if (!is_alone || one->port != server->port || one->inode == server->inode ||
            !loopback_of(one))
            continue;
        pid_list tree = list_tree(command);
        is_alone = false;
        FOR_EACH (pid, tree)
            is_alone = is_alone || holds(*pid, one->inode);
        LIST_FREE(tree);
    }
    LIST_FREE(all);
    return is_alone ||
           fail(error,
                "another program listens on port %u too, and would get some of the requests: "
                "give the server another port",
                server->port);
}

static bool find_descriptor(struct server *server)
{
    pid_list descriptors = { 0 };
    bool is_found = false;
    proc_list_ids(server->process.dir, "fd", &descriptors);
    for (size_t i = 0; i < descriptors.count && !is_found; i++) {
        server->descriptor = descriptors.at[i];
        is_found = server_is_there(server);
    }
    LIST_FREE(descriptors);
    return is_found;
}

/* Its first that loopback reaches, or else any. One that it has inherited from us is not its own.
 */
static const struct listening *choose(const listening_list *all, const inode_list *inodes)
{
    const struct listening *chosen = NULL;
    FOR_EACH (inode, *inodes)
        FOR_EACH (one, *all) {
            if (one->inode != *inode || holds(getpid(), one->inode))
                continue;
            if (!chosen || (!loopback_of(chosen) && loopback_of(one)) ||
                (one->port == chosen->port && loopback_of(one) == AF_INET))
                chosen = one;
        }
    return chosen;
}

static enum server_search look_at(struct server *server, const listening_list *all,
                                  const inode_list *inodes, struct error *error)
{
    const struct listening *chosen = choose(all, inodes);
    if (!chosen) {
        if (!listens_on_unix(&server->process, inodes))
            return SERVER_NONE;
        fail(error, "the command listens only on a unix socket: give it a port on 127.0.0.1");
        /* Any other program may yet open a port. */
        return server_is_known(&server->process) ? SERVER_REFUSED : SERVER_NONE;
    }
    if (!loopback_of(chosen)) {
        char address[INET6_ADDRSTRLEN];
        fail(error, "the server listens only on %s: have it listen on 127.0.0.1",
             inet_ntop(chosen->family, chosen->address, address, sizeof address));
        return SERVER_REFUSED;
    }
    server->inode = chosen->inode;
    server->port = chosen->port;
    server->is_ipv6 = loopback_of(chosen) == AF_INET6;
    return find_descriptor(server) ? SERVER_FOUND : SERVER_NONE;
}

enum server_search server_find(struct server *server, pid_t command, struct error *error)
{
    pid_list tree = list_tree(command);
    listening_list all = { 0 };
    inode_list inodes = { 0 };
    bool has_read = false;
    enum server_search result = SERVER_NONE;
    for (size_t i = 0; i < tree.count && result == SERVER_NONE; i++) {
        if (!process_open(&server->process, tree.at[i], &(struct error){ 0 }))
            continue;
        process_sockets(&server->process, &inodes);
        if (inodes.count && !has_read) {
            all = read_listening();
            has_read = true;
        }
        result = inodes.count ? look_at(server, &all, &inodes, error) : SERVER_NONE;
        if (result != SERVER_FOUND)
            process_close(&server->process);
    }
    LIST_FREE(tree);
    LIST_FREE(all);
    LIST_FREE(inodes);
    return result == SERVER_FOUND && !server_is_alone(server, command, error) ? SERVER_REFUSED
                                                                              : result;
}
