#include "measure/requests/clients.h"

#include "util/clock.h"

#define SHARE_OF_A_CORE 0.001
#define PORT_SEARCH_NS (2 * NS_PER_S) /* a server may listen only once it has loaded its model */

static bool find_ports(struct clients *clients, const struct process *process, pid_t parent)
{
    struct process front;
    if (parent && process_open(&front, parent, &(struct error){ "" })) {
        listener_open(&clients->listener, &front);
        process_close(&front);
    }
    return clients->listener.count || listener_open(&clients->listener, process);
}

void clients_look(struct clients *clients, const struct process *process, pid_t parent,
                  struct request_tracker *tracker, bool is_report)
{
    uint64_t now = clock_now(), waiting = queue_waiting(&tracker->queue);
    /* A request that has ended is in one report only, so its wait is needed by then. */
    bool is_due = now >= clients->next_ns ||
                  (is_report && clients->listener.count && requests_have_unmatched(tracker));
    if (!is_due || !(waiting || requests_are_active(tracker)))
        return;
    if (!clients->listener.count && !find_ports(clients, process, parent)) {
        requests_see_clients(tracker, NULL, now);
        clients->next_ns = now + PORT_SEARCH_NS;
        return;
    }
    /* The kernel walks its whole table of connections, which grows with the machine's memory. */
    uint64_t cpu = clock_read(CLOCK_THREAD_CPUTIME_ID);
    bool seen = listener_read(&clients->listener, &clients->connections);
    requests_see_clients(tracker, seen ? &clients->connections : NULL, now);
    double rest_ns = (double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu) / SHARE_OF_A_CORE;
    clients->next_ns = now + MIN((uint64_t)rest_ns, NS_PER_S);
}

void clients_close(struct clients *clients)
{
    listener_close(&clients->listener);
    LIST_FREE(clients->connections);
    clients->next_ns = 0;
}
