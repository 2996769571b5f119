#include "target/discovery.h"

#define FULL_SEARCH_NS NS_PER_S
#define SHARE_OF_A_CORE 0.005
#define SAVINGS_NS (10 * NS_PER_S) /* of that share */

bool discovery_root_has_ended(const struct discovery *discovery)
{
    struct proc_stat stat;
    return discovery->root.pid &&
           (!process_stat(&discovery->root, &stat) || proc_has_exited(&stat));
}

bool discovery_set_root(struct discovery *discovery, pid_t pid, struct error *error)
{
    if (!process_open(&discovery->root, proc_group_of(pid), error))
        return false;
    discovery->finder.root = discovery->root.pid;
    return true;
}

void discovery_look(struct discovery *discovery, pid_t changed)
{
    uint64_t now = clock_now(), cpu = clock_read(CLOCK_THREAD_CPUTIME_ID);
    bool quick = now < discovery->next_full_ns;
    finder_scan(&discovery->finder, quick ? SCAN_NEW : SCAN_UNWATCHED, changed);
    uint64_t rest =
        (uint64_t)((double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu) / SHARE_OF_A_CORE);
    /* A client starts just before the runner that it asks for, so one costly scan delays no other.
     */
    discovery->paid_ns =
        CLAMP(discovery->paid_ns, now, now + SAVINGS_NS + NS_PER_S) + (quick ? rest : 0);
    discovery->next_ns = CLAMP(discovery->paid_ns - MIN(discovery->paid_ns, SAVINGS_NS),
                               now + SEARCH_NS, now + 4 * SEARCH_NS);
    if (discovery->finder.awaits_runner)
        discovery->next_ns = now + SEARCH_NS / 3;
    if (!quick)
        discovery->next_full_ns = now + CLAMP(4 * rest, FULL_SEARCH_NS, 4 * FULL_SEARCH_NS);
}

bool discovery_skip(struct discovery *discovery, uint64_t now_ns, uint64_t period_ns)
{
    if (now_ns >= discovery->next_full_ns || finder_has_news(&discovery->finder))
        return false;
    discovery->next_ns = now_ns + period_ns;
    return true;
}

void discovery_close(struct discovery *discovery)
{
    finder_free(&discovery->finder);
    if (discovery->root.pid)
        process_close(&discovery->root);
}
