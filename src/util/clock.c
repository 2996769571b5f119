#include "util/clock.h"

uint64_t clock_read(clockid_t clock)
{
    struct timespec time = { 0 };
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

uint64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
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
