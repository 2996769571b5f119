#include "measure/requests/clients.h"

#include "util/clock.h"

#define SHARE_OF_A_CORE 0.001
#define MOST_SHARE 0.003              /* if looks would otherwise be over a second apart */
#define IDLE_SHARE 0.01               /* of a core */
#define PORT_SEARCH_NS (2 * NS_PER_S) /* a server may listen only once it has loaded its model */

static bool find_ports(struct clients *clients, const struct process *process)
{
    return (clients->front.pid && listener_open(&clients->listener, &clients->front)) ||
           listener_open(&clients->listener, process);
}

/* By their CPU time, since the front's other runners need not be watched, or have loaded yet. */
static bool have_others_worked(struct clients *clients, pid_t own, uint64_t now)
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
    LIST_FREE(children);
    return have_worked;
}

/* The pause that goes on, or at the first look after it, the one that has just ended. */
static void find_pause(struct request_tracker *tracker, uint64_t loaded_ns)
{
    struct queue *queue = &tracker->queue;
    if (loaded_ns && !requests_are_active(tracker)) {
        queue->idle_from_ns = MAX(loaded_ns, tracker->last_end_ns);
        queue->idle_until_ns = NEVER;
    } else {
        queue->idle_until_ns = queue->idle_until_ns == NEVER ? tracker->busy_since_ns : 0;
    }
}

void clients_look(struct clients *clients, const struct process *process, pid_t parent,
                  uint64_t loaded_ns, struct request_tracker *tracker, bool is_report)
{
    uint64_t now = clock_now(), waiting = queue_waiting(&tracker->queue);
    /* A request that has ended is in one report only, so its wait is needed by then. */
    bool is_due = now >= clients->next_ns ||
                  (is_report && clients->listener.count && requests_have_unmatched(tracker));
    if (!is_due)
        return;
    if (parent && !clients->front.pid &&
        !process_open(&clients->front, parent, &(struct error){ "" }))
        clients->front.pid = 0;
    if (clients->front.pid && have_others_worked(clients, process->pid, now))
        tracker->queue.others_worked_ns = now;
    find_pause(tracker, loaded_ns);
    bool is_loading = clients->front.pid && !loaded_ns;
    if (!waiting && !is_loading && !requests_are_active(tracker))
        return;
    if (!clients->listener.count && !find_ports(clients, process)) {
        requests_see_clients(tracker, NULL, now);
        clients->next_ns = now + PORT_SEARCH_NS;
        return;
    }
    /* The kernel walks its whole table of connections, which grows with the machine's memory. */
    uint64_t cpu = clock_read(CLOCK_THREAD_CPUTIME_ID);
    bool seen = listener_read(&clients->listener, &clients->connections);
    requests_see_clients(tracker, seen ? &clients->connections : NULL, now);
    double cost_ns = (double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu);
    clients->next_ns =
        now + (uint64_t)fmax(fmin(cost_ns / SHARE_OF_A_CORE, NS_PER_S), cost_ns / MOST_SHARE);
}

void clients_close(struct clients *clients)
{
    listener_close(&clients->listener);
    LIST_FREE(clients->connections);
    if (clients->front.pid)
        process_close(&clients->front);
    *clients = (struct clients){ 0 };
}
