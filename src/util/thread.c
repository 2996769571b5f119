#include "util/thread.h"

#include <signal.h>
#include <sys/param.h>

#include "util/clock.h"

static _Atomic clockid_t aside_clock; /* or 0 */

bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    pthread_attr_t attributes;
    sigset_t all;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    pthread_attr_setsigmask_np(&attributes, &all);
    if (!thread)
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    int failure = pthread_create(thread ? thread : &(pthread_t){ 0 }, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    return !failure;
}

void thread_set_aside(void)
{
    clockid_t clock;
    if (pthread_getcpuclockid(pthread_self(), &clock) == 0)
        aside_clock = clock;
}

uint64_t thread_measuring_cpu_ns(void)
{
    static uint64_t aside_ns, latest_ns;
    uint64_t its_ns = aside_clock ? clock_read(aside_clock) : 0; /* 0 once it has ended */
    aside_ns = MAX(aside_ns, its_ns);
    uint64_t ns = clock_read(CLOCK_PROCESS_CPUTIME_ID) - aside_ns;
    return latest_ns = MAX(latest_ns, ns);
}
