/* Time, in nanoseconds. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)
#define NEVER UINT64_MAX

uint64_t clock_read(clockid_t clock);

/* The clock of the probes. It stands still during a suspend or a hold, as the engine does. */
uint64_t clock_now(void);

/* For a monitor whose engine takes turns with another: no figure then includes the other's turns.
 * Only one thread may call it. */
void clock_hold(bool is_held);

/* By how much clock_now is behind CLOCK_MONOTONIC. */
uint64_t clock_held_ns(void);

/* What clock_now said, so long ago by the kernel's clock. */
uint64_t clock_ago(uint64_t ns);

struct timespec clock_span(uint64_t ns);

/* By how many seconds local time is ahead of UTC at that moment. */
long clock_local_offset(time_t seconds);
