#include "hook/routes.h"

struct hot_state hot = { .unloads = 1 };

static void *add_route(struct routes *routes, const char *name, const void *caller)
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

void *follow_route(struct routes *routes, const char *name, const void *caller)
{
    void *function = NULL;
    for (int i = 0; i < ROUTES && !function; i++)
        function = try_route(&routes->at[i], caller);
    return function ? function : add_route(routes, name, caller);
}
