/* All that the hook asks of the process. It links no C library, and calls only functions that
 * glibc, musl and Android's all have, so one file serves them all. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "hook/injection.h"
#include "hook/shared.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot have them */
#define EXPORT(declaration)                                                                        \
    __attribute__((visibility("default"))) declaration;                                            \
    declaration
/* NOLINTEND(bugprone-macro-parentheses) */

#define HIDDEN __attribute__((visibility("hidden")))

/* Protected, so that each of two hooks in a process uses its own. */
extern __attribute__((visibility("protected"))) struct injection ggmltop_injection;

#pragma GCC visibility push(hidden)

uint64_t host_clock(void); /* as the monitor's clock_now */
uint64_t host_held_ns(void);

void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);

/* The shared memory, or null while no monitor is watching. Now and then, or if `check_now`, it
 * makes sure that a monitor can find it. */
struct shared *host_shared(bool check_now);

/* For a call that any program may make: it sets nothing up. */
struct shared *host_shared_if_set_up(void);

uint32_t host_thread_id(void);

/* Asks the kernel, so that a bad address is an error and no fault. */
bool host_can_read(uint64_t address);

/* The function of that name that `caller` would have reached without us, or null. Not RTLD_NEXT,
 * which does not see a back end that was loaded with dlopen. */
void *host_real_function(const char *name, const void *caller, uintptr_t *from, uintptr_t *to);

/* Where the variables are of the library whose code is at `caller`. Empty if it has none. */
void host_data_of(const void *caller, uintptr_t *from, uintptr_t *to);

/* Thread-local storage would need the C library's help. The thread pointer does as a key. */
static inline uintptr_t this_thread(void)
{
    uintptr_t pointer;
#ifdef __x86_64__
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
#else
    __asm__("mrs %0, tpidr_el0" : "=r"(pointer));
#endif
    return pointer;
}

static inline uint32_t thread_number(void)
{
    return (uint32_t)(this_thread() / 64);
}

static inline bool same_text(const char *one, const char *other)
{
    while (*one && *one == *other)
        one++, other++;
    return *one == *other;
}

#pragma GCC visibility pop
