/* Finds the function that an interposed call was meant for, with no lock once it is known. */
#pragma once

#include "hook/host.h"

enum { ROUTES = 32 };

#define BEING_WRITTEN UINT32_MAX

/* Calls from this range of code go to this function, until a library is unloaded. */
struct route {
    uintptr_t from, to;
    void *function;
    unsigned valid_at; /* the value of `unloads`, or BEING_WRITTEN */
};

struct routes {
    struct route at[ROUTES];
};

/* What every op needs is in the first line of this, since the weights keep the caches cold. */
extern HIDDEN struct hot_state {
    _Alignas(64) unsigned unloads;
    unsigned traced_steps;  /* under way */
    uint32_t checked_sites; /* a bit for each */
    uint32_t slots_used;    /* no thread's slot from here on has ever been taken */
    struct routes of_ops[2];
} hot;

/* Null if the route is not the caller's. */
static inline __attribute__((always_inline)) void *try_route(const struct route *route,
                                                             const void *caller)
{
    unsigned now = __atomic_load_n(&hot.unloads, __ATOMIC_ACQUIRE);
    if (__atomic_load_n(&route->valid_at, __ATOMIC_ACQUIRE) != now)
        return NULL;
    struct route copy = *route;
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    bool is_callers = (uintptr_t)caller - copy.from < copy.to - copy.from;
    return is_callers && __atomic_load_n(&route->valid_at, __ATOMIC_RELAXED) == now ? copy.function
                                                                                    : NULL;
}

/* Null if there is no such function. */
void *follow_route(struct routes *routes, const char *name, const void *caller);

/* Declares `real`, the function that this one stands in for. */
#define FIND_REAL(function, injected)                                                              \
    static struct routes routes;                                                                   \
    __typeof__(function) *real =                                                                   \
        ggmltop_injection.is_filled                                                                \
            ? (void *)(injected)                                                                   \
            : follow_route(&routes, #function, __builtin_return_address(0))
