/* Time, in nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)
#define NEVER UINT64_MAX

uint64_t clock_read(clockid_t clock);

/* The clock of the probes. It stands still during a suspend, as the engine does. */
uint64_t clock_now(void);

struct timespec clock_span(uint64_t ns);

/* By how many seconds local time is ahead of UTC at that moment. */
long clock_local_offset(time_t seconds);
