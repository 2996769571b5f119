#include "util/clock.h"

#include <stdatomic.h>

enum { HOLDS = 256 };

/* The latest holds, by CLOCK_MONOTONIC. Before the first there is one of no length, at 0. */
static struct hold {
    uint64_t start_ns, reading_ns; /* the second is clock_now's meanwhile */
    _Atomic uint64_t end_ns;       /* NEVER while it lasts */
} holds[HOLDS];
static _Atomic uint64_t hold_count;

uint64_t clock_read(clockid_t clock)
{
    struct timespec time = { 0 };
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

uint64_t clock_now(void)
{
    return clock_ago(0);
}

void clock_hold(bool is_held)
{
    uint64_t now = clock_read(CLOCK_MONOTONIC), count = hold_count;
    struct hold *last = &holds[count % HOLDS], *next = &holds[(count + 1) % HOLDS];
    if (is_held == (last->end_ns == NEVER))
        return;
    if (!is_held) {
        last->end_ns = now;
        return;
    }
    next->start_ns = now;
    next->reading_ns = clock_ago(0);
    next->end_ns = NEVER;
    hold_count = count + 1;
}

uint64_t clock_held_ns(void)
{
    const struct hold *last = &holds[hold_count % HOLDS];
    uint64_t end_ns = last->end_ns;
    return (end_ns == NEVER ? clock_read(CLOCK_MONOTONIC) : end_ns) - last->reading_ns;
}

uint64_t clock_ago(uint64_t ns)
{
    uint64_t count = hold_count, now = clock_read(CLOCK_MONOTONIC), then = ns < now ? now - ns : 0;
    const struct hold *hold = &holds[count % HOLDS];
    for (uint64_t back = 1; then < hold->start_ns && back < HOLDS - 1; back++)
        hold = &holds[(count - back) % HOLDS];
    uint64_t end_ns = hold->end_ns;
    return hold->reading_ns + (then > end_ns ? then - end_ns : 0);
}

struct timespec clock_span(uint64_t ns)
{
    return (struct timespec){ .tv_sec = (time_t)(ns / NS_PER_S), .tv_nsec = (long)(ns % NS_PER_S) };
}

long clock_local_offset(time_t seconds)
{
    struct tm parts = { 0 };
    localtime_r(&seconds, &parts);
    return parts.tm_gmtoff;
}
