#include "target/discovery.h"

#include <unistd.h>

#define CPU_SPAN_US 200000
#define FULL_SEEK_NS NS_PER_S
#define SHARE_OF_A_CORE 0.005

bool seeker_root_has_ended(const struct seeker *seeker)
{
    struct proc_stat stat;
    return seeker->root.pid && (!process_stat(&seeker->root, &stat) || proc_has_exited(&stat));
}

bool seeker_set_root(struct seeker *seeker, pid_t pid, struct error *error)
{
    if (!process_open(&seeker->root, proc_group_of(pid), error))
        return false;
    seeker->finder.root = seeker->root.pid;
    return true;
}

const struct target *seeker_look(struct seeker *seeker, pid_t changed, bool *several)
{
    uint64_t now = clock_now(), cpu = clock_read(CLOCK_THREAD_CPUTIME_ID);
    bool quick = now < seeker->next_full_ns;
    const struct target *busiest;
    finder_scan(&seeker->finder, quick, changed);
    if (finder_busiest(&seeker->finder, &busiest) > 1 && several) {
        usleep(CPU_SPAN_US);
        finder_scan(&seeker->finder, true, 0);
        *several = finder_busiest(&seeker->finder, &busiest) > 1;
    }
    uint64_t rest =
        (uint64_t)((double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu) / SHARE_OF_A_CORE);
    seeker->next_ns = now + (quick ? CLAMP(rest, SEEK_NS, 4 * SEEK_NS) : SEEK_NS);
    if (!quick)
        seeker->next_full_ns = now + CLAMP(2 * rest, FULL_SEEK_NS, 2 * FULL_SEEK_NS);
    return busiest;
}

void seeker_close(struct seeker *seeker)
{
    finder_free(&seeker->finder);
    if (seeker->root.pid)
        process_close(&seeker->root);
}
