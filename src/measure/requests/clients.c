#include "measure/requests/clients.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "measure/requests/accounts.h"
#include "util/text.h"

#define SHARE_OF_A_CORE 0.001
#define MOST_SHARE 0.003 /* with no records, or if looks would be over a second apart */
#define IDLE_SHARE 0.01  /* of a core */
#define PORT_SEARCH_NS (2 * NS_PER_S) /* a server may listen only once it has loaded its model */
#define URGENT_SEARCH_NS (100 * NS_PER_MS)
#define IDLE_LOOK_NS NS_PER_S
#define LONGEST_NAMING_NS (20 * NS_PER_MS)
#define OUTERMOST_PID_NAMESPACE 0xeffffffc

void clients_find_port(struct clients *clients, const struct process *process, pid_t parent,
                       bool is_urgent, struct instrument *instrument,
                       struct request_tracker *tracker)
{
    struct settings *settings = &instrument->tally->settings;
    uint64_t now = clock_now();
    if (clients->listener.port ||
        now - clients->searched_ns < (is_urgent ? URGENT_SEARCH_NS : PORT_SEARCH_NS))
        return;
    clients->searched_ns = now;
    if (parent && !clients->front.pid &&
        !process_open(&clients->front, parent, &(struct error){ "" }))
        clients->front.pid = 0;
    tracker->has_front = clients->front.pid && listener_open(&clients->listener, &clients->front);
    tracker->has_port = tracker->has_front || listener_open(&clients->listener, process);
    if (!tracker->has_port)
        return;
    settings->server_pid =
        (uint32_t)process_inner_pid(tracker->has_front ? &clients->front : process);
    settings->port = clients->listener.port;
    if (instrument->class->watch_sockets)
        instrument->class->watch_sockets(instrument);
}

static void read_name(pid_t pid, char name[PROCESS_NAME_SIZE])
{
    struct process process;
    struct proc_stat stat;
    if (!process_open(&process, pid, &(struct error){ "" }))
        return;
    if (process_stat(&process, &stat))
        text_clean(name, PROCESS_NAME_SIZE, stat.name, SIZE_MAX);
    process_close(&process);
}

/* A thread may have a name of its own. Its process's id means something only outside containers. */
void clients_take_sender(struct request_tracker *tracker, const struct record *record)
{
    struct sender sender = { record->now_ns, record->socket.port, "" };
    struct stat namespace;
    text_clean(sender.process, sizeof sender.process, (const char *)record->socket.peer, PEER_SIZE);
    if (record->tokens && stat("/proc/self/ns/pid", &namespace) == 0 &&
        namespace.st_ino == OUTERMOST_PID_NAMESPACE)
        read_name((pid_t)(record->tokens & INT32_MAX), sender.process);
    exchanges_take_sender(&tracker->exchanges, &sender);
}

static bool needs_name(const struct exchange *exchange)
{
    return exchange->inode && !exchange->process[0] && !exchange->is_over && !exchange->is_settled;
}

/* Returns whether the process has any of the sockets that need a name. */
static bool name_after(struct exchanges *exchanges, pid_t pid)
{
    struct process process;
    inode_list inodes = { 0 };
    bool has_any = false;
    if (!pid || !process_open(&process, pid, &(struct error){ "" }))
        return false;
    process_sockets(&process, &inodes);
    process_close(&process);
    FOR_EACH (inode, inodes) {
        FOR_EACH (exchange, exchanges->all) {
            if (exchange->inode == *inode && needs_name(exchange)) {
                read_name(pid, exchange->process);
                has_any = true;
            }
        }
    }
    LIST_FREE(inodes);
    return has_any;
}

/* Only a request is worth a search, and not every connection that idles. */
static bool lacks_names(const struct exchanges *exchanges, uint64_t now)
{
    bool lacks = false;
    FOR_EACH (exchange, exchanges->all)
        lacks |= needs_name(exchange) && (!exchange->answered_ns || exchange->requests ||
                                          now < exchange->sent_ns + NS_PER_S);
    return lacks;
}

/* Only a process's descriptors tell whose a socket is. The newest are likeliest. */
static void name_clients(struct clients *clients, struct exchanges *exchanges, uint64_t now)
{
    if (now < clients->next_naming_ns || !lacks_names(exchanges, now))
        return;
    pid_list pids = { 0 };
    uint64_t start_ns = clock_read(CLOCK_THREAD_CPUTIME_ID), cost_ns = 0;
    for (size_t i = 0; i < RECENT_CLIENTS && lacks_names(exchanges, now); i++)
        name_after(exchanges, clients->recent[i]);
    if (lacks_names(exchanges, now))
        proc_list_ids(AT_FDCWD, "/proc", &pids);
    for (size_t i = pids.count;
         i-- > 0 && cost_ns < LONGEST_NAMING_NS && lacks_names(exchanges, now);) {
        if (name_after(exchanges, pids.at[i])) {
            memmove(clients->recent + 1, clients->recent, (RECENT_CLIENTS - 1) * sizeof(pid_t));
            clients->recent[0] = pids.at[i];
        }
        cost_ns = clock_read(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    }
    cost_ns = clock_read(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    clients->next_naming_ns = now + (uint64_t)((double)cost_ns / MOST_SHARE);
    LIST_FREE(pids);
}

/* By their CPU time, since the front's other runners need not be watched, or have loaded yet. */
static void look_at_others(struct clients *clients, pid_t own, struct request_tracker *tracker,
                           uint64_t now)
{
    pid_list children = { 0 };
    uint64_t cpu_ns = 0;
    process_children(&clients->front, &children);
    FOR_EACH (child, children)
        cpu_ns += *child == own ? 0 : process_cpu_ns(&(struct process){ .pid = *child });
    /* It falls when one has ended, and an empty list is one that cannot be read. */
    bool have_worked = !children.count || cpu_ns < clients->others_cpu_ns ||
                       (double)(cpu_ns - clients->others_cpu_ns) >
                           IDLE_SHARE * (double)MIN(now - clients->others_seen_ns, NS_PER_S);
    clients->others_cpu_ns = cpu_ns;
    clients->others_seen_ns = now;
    tracker->has_other_models = children.count != 1;
    tracker->others_worked_ns = have_worked ? now : tracker->others_worked_ns;
    LIST_FREE(children);
}

/* The kernel walks its whole table of connections, which grows with the machine's memory. */
static void look_at_connections(struct clients *clients, struct exchanges *exchanges, uint64_t now)
{
    uint64_t cpu = clock_read(CLOCK_THREAD_CPUTIME_ID);
    bool is_whole = listener_read(&clients->listener, &clients->connections);
    exchanges_see_open(exchanges, &clients->connections, is_whole, now);
    double cost_ns = (double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu);
    double rest_ns = exchanges->has_records ? fmin(cost_ns / SHARE_OF_A_CORE, NS_PER_S) : 0;
    clients->next_ns = now + (uint64_t)fmax(rest_ns, cost_ns / MOST_SHARE);
    exchanges_sort(exchanges);
    name_clients(clients, exchanges, now);
}

void clients_look(struct clients *clients, pid_t engine, struct request_tracker *tracker,
                  uint64_t now_ns, bool is_report)
{
    /* Only a look tells whether an answer has been taken. */
    if (now_ns < clients->next_ns && !(is_report && accounts_are_due(tracker)))
        return;
    if (tracker->has_front)
        look_at_others(clients, engine, tracker, now_ns);
    if (tracker->has_port && tracker->exchanges.has_records)
        listener_ignore_ends(&clients->listener);
    bool is_open = accounts_are_open(tracker);
    /* A server that is stopped or has no thread to spare looks idle, while requests lie unread. */
    bool is_due = is_report || now_ns > tracker->exchanges.looked_ns + IDLE_LOOK_NS;
    if (tracker->has_port && (is_open || tracker->is_loading || is_due))
        look_at_connections(clients, &tracker->exchanges, now_ns);
    if (tracker->has_port) {
        listener_read_ended(&clients->listener, &clients->connections);
        exchanges_see_ended(&tracker->exchanges, &clients->connections, now_ns);
    }
    if (!is_report && (is_open || tracker->exchanges.all.count))
        accounts_settle(tracker, now_ns);
}

void clients_close(struct clients *clients)
{
    listener_close(&clients->listener);
    LIST_FREE(clients->connections);
    if (clients->front.pid)
        process_close(&clients->front);
    *clients = (struct clients){ 0 };
}
