/* Memory that is running out. */
#include "findings/rules.h"
#include "util/clock.h"
#include "util/text.h"

#define MIB 1048576.0
#define HORIZON_NS (3600.0 * NS_PER_S)
/* Of the room that there was. Growth that is not known to be the cache's may be a warm-up. */
#define LEAST_CACHE_SHARE 0.02
#define LEAST_OTHER_SHARE 0.1
enum { LEAST_OTHER_RISES = 4 };

/* llama-server's prompt cache. Growth that the account does not explain, or not yet, is taken to be
 * the cache's as far as that has room. */
struct cache_use {
    bool is_growing, is_told; /* the second: by the account itself */
    double bytes, grown_bytes;
    double checkpoint_bytes; /* one for each slot. Those of the slots are outside --cache-ram */
    double most_bytes;       /* with them; NAN if nothing is known to stop it */
};

/* A model that never fitted is read from disk anyway, so what counts is the kill. */
static double bytes_left(const struct snapshot *delta, const struct growth *growth,
                         const struct pool *pool)
{
    double available = figure(delta->machine.available_bytes);
    FOR_EACH (row, delta->allocations)
        available += allocation_is_mapped(row) ? or_zero(row->resident_bytes) : 0;
    return growth->first.has_room ? figure(pool->free_bytes)
                                  : fmin(available, figure(delta->machine.cgroup_free_bytes));
}

/* What the slots hold on all devices, or only the part that a checkpoint copies. */
static double slot_bytes(const struct snapshot *delta, bool of_checkpoints)
{
    double bytes = 0;
    FOR_EACH (row, delta->allocations)
        if (row->part == MEMORY_STATE ||
            (row->part == MEMORY_KV_CACHE && (!of_checkpoints || allocation_is_sliding(row))))
            bytes += or_zero(row->bytes);
    return bytes;
}

static struct cache_use cache_use_of(const struct evidence *evidence)
{
    const struct snapshot *delta = evidence->delta;
    const struct growth *growth = &evidence->growth;
    const struct rise *first = &growth->first, *recent = &growth->rises[0];
    /* Without probes, a saved prompt counts as `other` until the next inventory. */
    bool is_other_sure = !delta->run.memory_why[0] && evidence_has_steps(evidence);
    double told = memory_bytes(delta, CPU_DEVICE, MEMORY_PROMPT_CACHE),
           other = is_other_sure ? memory_bytes(delta, CPU_DEVICE, MEMORY_OTHER) : NAN,
           other_lately = fmax(other - recent->other_bytes, 0),
           unexplained = growth->bytes - fmax(other - first->other_bytes, 0);
    struct cache_use cache = { .checkpoint_bytes = slot_bytes(delta, true) };
    cache.most_bytes = figure(delta->setup.cache_ram_bytes) +
                       or_zero(delta->setup.checkpoints) * cache.checkpoint_bytes;
    /* With --cache-ram -1 it stops at as many tokens as the context has. */
    double context_bytes = slot_bytes(delta, false);
    if (isnan(cache.most_bytes) && delta->setup.checkpoints != UNKNOWN && context_bytes &&
        !cache.checkpoint_bytes)
        cache.most_bytes = context_bytes;
    cache.bytes = fmax(told, fmin(first->cache_bytes + unexplained, fmax(cache.most_bytes, 0)));
    cache.grown_bytes = fmax(cache.bytes - first->cache_bytes, 0);
    cache.is_told = told - recent->cache_bytes > other_lately;
    cache.is_growing = (cache.is_told || (!other_lately && cache.most_bytes > 0)) &&
                       !(cache.bytes >= cache.most_bytes);
    return cache;
}

/* To three binary digits, so that the advice stays the same while the figures move. */
static double round_down(double count)
{
    double unit = fmax(exp2(floor(log2(fmax(count, 1))) - 2), 1);
    return unit * floor(fmax(count, 0) / unit);
}

/* The cache gets half of its room at most, and the checkpoints a quarter. The server may save a
 * whole context before it drops the oldest entry. */
static void advise(char advice[96], const struct snapshot *delta, const struct pool *pool,
                   const struct cache_use *cache, struct remedy *remedy)
{
    double room = cache->bytes + figure(pool->free_bytes);
    FOR_EACH (row, delta->allocations)
        if (row->part == MEMORY_COMPUTE)
            room -= fmax(figure(row->bytes) - figure(row->resident_bytes), 0);
    double checkpoints = or_zero(delta->setup.checkpoints);
    char fewer[32] = "";
    if (checkpoints * cache->checkpoint_bytes > fmax(room / 4, 0)) {
        checkpoints = round_down(room / 4 / cache->checkpoint_bytes);
        TEXT_FORMAT(fewer, " and {-ctxcp }%.0f", checkpoints);
        remedy->limits_checkpoints = true;
        remedy->checkpoints = remedy_count(checkpoints);
    }
    double beside = slot_bytes(delta, false) + 2 * checkpoints * cache->checkpoint_bytes;
    double mib = fmin(round_down(fmin(room / 2, room - beside) / MIB),
                      figure(delta->setup.cache_ram_bytes) / MIB);
    text_format(advice, 96, "use {--cache-ram }%.0f%s", mib, fewer);
    remedy->limits_cache_ram = true;
    remedy->cache_ram_mib = remedy_count(mib);
}

static const char *name_part(const struct snapshot *delta, const struct cache_use *cache)
{
    if (cache->is_growing)
        return cache->is_told ? "the prompt cache" : "its memory, probably the prompt cache,";
    return delta->run.memory_why[0] || delta->allocations.count < 2 ? "its memory"
                                                                    : "its other memory";
}

static struct duration time_left(double ns)
{
    struct duration left = { "now" };
    double s = ns / NS_PER_S;
    if (s >= 1)
        TEXT_FORMAT(left.text, "in ~%.0f %s",
                    s / (s < 120    ? 1
                         : s < 7200 ? 60
                                    : 3600),
                    s < 120    ? "s"
                    : s < 7200 ? "min"
                               : "h");
    return left;
}

RULE(memory_growth, "memory-growth", RECENT,
     "At the limit the kernel first drops the mapped weights, which makes every token slow, and "
     "then kills the engine. llama-server keeps each prompt that it has served in memory, up to "
     "8 GiB unless it is told otherwise, however little there is. The time left supposes that "
     "the requests go on as they have lately.")
{
    const struct snapshot *delta = evidence->delta;
    const struct growth *growth = &evidence->growth;
    const struct pool *pool = growth_pool(delta);
    double per_ns = growth_bytes_per_ns(growth, evidence->age_ns);
    if (!pool || !(per_ns > 0))
        return ABSENT;
    const struct cache_use cache = cache_use_of(evidence);
    double left = bytes_left(delta, growth, pool), left_ns = left / per_ns,
           room = (left + growth->bytes) * threshold_scale;
    bool is_near = left_ns * threshold_scale < HORIZON_NS,
         is_steady = growth->count >= LEAST_OTHER_RISES;
    if (cache.is_growing) {
        bool is_sure = figure(delta->setup.cache_ram_bytes) - cache.bytes > left;
        bool is_seen = cache.is_told ? cache.grown_bytes >= LEAST_CACHE_SHARE * room
                                     : is_steady && cache.grown_bytes >= LEAST_OTHER_SHARE * room;
        if (!is_seen || !(is_sure || is_near) || cache.most_bytes - cache.bytes <= left)
            return ABSENT;
    } else if (!(is_steady && is_near &&
                 growth->bytes - cache.grown_bytes >= LEAST_OTHER_SHARE * room)) {
        return ABSENT;
    }
    char rate[16], limit[16], advice[96] = "restart it before then, or give it more memory";
    if (cache.is_growing && delta->setup.checkpoints != UNKNOWN) /* a build that has the flags */
        advise(advice, delta, pool, &cache, &finding->remedy);
    finding->is_urgent = is_near;
    bool is_slow = !is_near || per_ns * 60 * NS_PER_S < 1e7;
    return found(evidence, finding, loss_unbounded(NAN),
                 "Memory growth: %s grows by %s %s, and meets the %s's limit of %s %s: %s.",
                 name_part(delta, &cache),
                 format_bytes(rate, per_ns * (is_slow ? 3600 : 60) * NS_PER_S),
                 is_slow ? "an hour" : "a minute", pool->limited_by,
                 format_bytes(limit, figure(pool->limit_bytes)), time_left(left_ns).text, advice);
}
