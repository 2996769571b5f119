#include "findings/growth.h"

#include <string.h>

#include "model/rates.h"
#include "util/clock.h"

#define LEAST_RISE_BYTES 1e6
#define BUFFER_BYTES 32e6 /* allocated ahead of their use: more than a few threads' stacks */
#define LEAST_PAUSE_NS (30.0 * NS_PER_S)
#define PAUSE_GAPS 10

const struct pool *growth_pool(const struct snapshot *delta)
{
    const struct pool *pool = memory_pool(delta, CPU_DEVICE);
    return pool && pool->free_bytes != UNKNOWN && pool->limit_bytes != UNKNOWN ? pool : NULL;
}

void growth_add_period(struct growth *growth, const struct snapshot *delta, double age_ns)
{
    double writable = figure(delta->machine.writable_bytes),
           anonymous = figure(delta->machine.anonymous_bytes), untouched = writable - anonymous;
    if (isnan(untouched))
        return;
    bool has_stepped = growth->has_stepped || rate_steps(delta) > 0;
    bool is_loading = delta->tokens.open_step_ns == UNKNOWN
                          ? fmin(untouched - growth->last_untouched,
                                 writable - growth->peak_writable) > BUFFER_BYTES
                          : !has_stepped;
    if (is_loading || !growth->most_writable)
        *growth = (struct growth){ .most_writable = writable, .most_anonymous = anonymous };
    growth->has_stepped = has_stepped;
    growth->last_untouched = untouched;
    growth->peak_writable = fmax(growth->peak_writable, writable);

    const struct pool *pool = growth_pool(delta);
    const struct rise rise = {
        age_ns,
        fmin(writable - growth->most_writable, anonymous - growth->most_anonymous),
        !pool || pool->free_bytes,
        memory_bytes(delta, CPU_DEVICE, MEMORY_PROMPT_CACHE),
        memory_bytes(delta, CPU_DEVICE, MEMORY_OTHER),
    };
    if (rise.bytes < LEAST_RISE_BYTES)
        return;
    growth->most_writable = writable;
    growth->most_anonymous = anonymous;
    if (growth->count)
        growth->bytes += rise.bytes;
    else
        growth->first = rise;
    if (growth->count == KEPT_RISES)
        memmove(growth->rises, growth->rises + 1, --growth->count * sizeof rise);
    growth->rises[growth->count++] = rise;
}

static double recent_bytes(const struct growth *growth)
{
    double bytes = 0;
    for (size_t i = 1; i < growth->count; i++)
        bytes += growth->rises[i].bytes;
    return bytes;
}

double growth_bytes_per_ns(const struct growth *growth, double age_ns)
{
    if (growth->count < 2)
        return NAN;
    double last_ns = growth->rises[growth->count - 1].age_ns,
           span_ns = last_ns - growth->rises[0].age_ns,
           gap_ns = span_ns / (double)(growth->count - 1), pause_ns = age_ns - last_ns;
    if (pause_ns > fmax(PAUSE_GAPS * gap_ns, LEAST_PAUSE_NS))
        return NAN;
    return ratio(recent_bytes(growth), span_ns + fmax(pause_ns - gap_ns, 0));
}
