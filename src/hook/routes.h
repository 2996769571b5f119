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
static struct {
    _Alignas(64) unsigned unloads;
    unsigned traced_steps;  /* under way */
    uint32_t checked_sites; /* a bit for each */
    uint32_t slots_used;    /* no thread's slot from here on has ever been taken */
    struct routes of_ops[2];
} hot = { .unloads = 1 };

static __attribute__((noinline)) void *add_route(struct routes *routes, const char *name,
                                                 const void *caller)
{
    struct route found = { .valid_at = __atomic_load_n(&hot.unloads, __ATOMIC_ACQUIRE) };
    found.function = host_real_function(name, caller, &found.from, &found.to);
    /* Only a route that is out of date is written over, and by one thread. */
    for (struct route *route = routes->at; found.function && route < routes->at + ROUTES; route++) {
        unsigned old = __atomic_load_n(&route->valid_at, __ATOMIC_RELAXED);
        if (old >= found.valid_at ||
            !__atomic_compare_exchange_n(&route->valid_at, &old, BEING_WRITTEN, false,
                                         __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
            continue;
        route->from = found.from;
        route->to = found.to;
        route->function = found.function;
        __atomic_store_n(&route->valid_at, found.valid_at, __ATOMIC_RELEASE);
        break;
    }
    return found.function;
}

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

static void *follow_route(struct routes *routes, const char *name, const void *caller)
{
    void *function = NULL;
    for (int i = 0; i < ROUTES && !function; i++)
        function = try_route(&routes->at[i], caller);
    return function ? function : add_route(routes, name, caller);
}

/* Declares `real`, the function that this one stands in for. */
#define FIND_REAL(function, injected)                                                              \
    static struct routes routes;                                                                   \
    __typeof__(function) *real =                                                                   \
        ggmltop_injection.is_filled                                                                \
            ? (void *)(injected)                                                                   \
            : follow_route(&routes, #function, __builtin_return_address(0))
