/* All that the hook asks of the process. It links no C library, and calls only functions that
 * glibc, musl and Android's all have, so one file serves them all. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "hook/injection.h"
#include "hook/shared.h"

/* Protected, so that each of two hooks in a process uses its own. */
extern __attribute__((visibility("protected"))) struct injection ggmltop_injection;

#pragma GCC visibility push(hidden)

uint64_t host_clock(void);

/* The shared memory, if this is the process that the monitor watches; otherwise null. */
struct shared *host_shared(void);

uint32_t host_thread_id(void);

/* Through the kernel, so that a bad address is an error and no fault. */
bool host_read_safely(void *to, uint32_t size, uint64_t address);

/* The function of that name that `caller` would have reached without us, or null. Not RTLD_NEXT,
 * which does not see a back end that was loaded with dlopen. */
void *host_real_function(const char *name, const void *caller, uintptr_t *from, uintptr_t *to);

#pragma GCC visibility pop
