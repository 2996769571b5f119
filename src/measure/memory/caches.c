#include "measure/memory/caches.h"

#include <string.h>

#include "measure/estimate/extrapolate.h"
#include "measure/requests/footprint.h"
#include "util/text.h"

enum { CELL_PADDING = 256 }; /* llama.cpp rounds each cache up to this */

/* The context whose graphs write to a cache. Both are null until one has been surveyed. */
struct owner {
    const struct context *context;
    const struct cache *cache;
};

static struct owner owner_of(const struct holding *cache, const context_list *contexts)
{
    FOR_EACH (context, *contexts) {
        const struct survey *survey = &context->survey;
        for (const struct tensor_set *set = survey->sets; set < survey->sets + TENSOR_SETS; set++)
            if (set->address == cache->tensors && set->cache - 1 < CACHES)
                return (struct owner){ context, &survey->caches[set->cache - 1] };
    }
    return (struct owner){ 0 };
}

/* The most that a sliding cache needs for each stream, or 0 if the model has no window. */
static double window_cells(const struct survey *survey, const struct holding *cache)
{
    const uint32_t *members = survey->members;
    double sequences = cache->streams > 1 ? 1 : MAX(members[MEMBER_SLOTS], 1);
    double cells = members[MEMBER_WINDOW] * sequences + members[MEMBER_MICRO_BATCH];
    return members[MEMBER_WINDOW] && members[MEMBER_MICRO_BATCH]
               ? ceil(cells / CELL_PADDING) * CELL_PADDING
               : 0;
}

/* The cells at which it stops growing with the context: INFINITY if it never does, or NAN. A cache
 * that is smaller than the context and not for a window is a compressed one. */
static double most_cells(const struct holding *cache, struct owner owner, double slot_cells,
                         bool trims_windows)
{
    double cells = (double)cache->cells, needed = window_cells(&owner.context->survey, cache);
    if (!owner.cache->slides)
        return INFINITY;
    if (cells < slot_cells)
        return !needed || cells == needed ? cells : INFINITY;
    return cells <= needed && trims_windows ? needed : INFINITY;
}

/* The same with no survey. Two of one size may hide a window, and two smaller ones a compression.
 */
static double most_cells_by_sizes(const struct holding *cache, const struct inventory *inventory,
                                  double slot_cells)
{
    bool is_smaller = (double)cache->cells < slot_cells;
    FOR_EACH (other, inventory->holdings) {
        bool is_alike = other->cells == cache->cells;
        if (other != cache && other->cells && strcmp(other->device, cache->device) == 0 &&
            (is_smaller ? !is_alike && (double)other->cells < slot_cells : is_alike))
            return NAN;
    }
    return is_smaller ? (double)cache->cells : INFINITY;
}

/* The tokens that one stream of a full cache holds. */
static double slot_cells_of(const struct holding *cache, struct owner owner,
                            const struct inventory *inventory, const struct setup *setup)
{
    if (owner.context)
        return footprint_slot_cells(&owner.context->survey);
    double cells = floor(figure(setup->context) / (double)cache->streams);
    FOR_EACH (other, inventory->holdings)
        if (other->streams == cache->streams)
            cells = fmax(cells, (double)other->cells);
    return cells;
}

static void count_used(const struct context *context, double window, double cells_per_token,
                       const struct cache_facts *facts, struct allocation *row)
{
    double used = 0, met = 0;
    FOR_EACH (sequence, context->sequences.all) {
        used += fmin(sequence->held * cells_per_token, window);
        met += sequence->call > 0;
    }
    bool is_partial = !facts->has_seen_all_steps && met < context->survey.members[MEMBER_SLOTS];
    if (context->sequences.call.is_unfollowed || (is_partial && !met))
        return;
    row->used_cells = MIN(estimate_round(used), row->cells);
    row->estimated |= is_partial ? ESTIMATED_USE : 0;
}

void cache_describe(const struct holding *cache, const struct inventory *inventory,
                    const struct cache_facts *facts, const struct setup *setup,
                    struct allocation *row)
{
    row->token_bytes = UNKNOWN;
    if (!cache->cells)
        return;
    const struct owner owner = owner_of(cache, facts->contexts);
    double cells = (double)cache->cells, slot_cells = slot_cells_of(cache, owner, inventory, setup);
    double most = owner.context ? most_cells(cache, owner, slot_cells, facts->trims_windows)
                                : most_cells_by_sizes(cache, inventory, slot_cells);
    row->cells = cache->cells * cache->streams;
    if (isnan(most))
        return;
    bool slides = isfinite(most);
    double cells_per_token = slides ? 1 : fmin(ratio(cells, slot_cells), 1);
    double cell_bytes = (double)cache->bytes / figure(row->cells);
    TEXT_SET(row->kind, slides ? "sliding" : cells_per_token < 1 ? "compressed" : "full");
    row->token_bytes = slides ? 0 : estimate_round(cell_bytes * cells_per_token);
    row->growth_bytes = slides ? estimate_round((double)cache->bytes * (most / cells - 1)) : 0;
    if (!owner.context)
        return;
    uint32_t window = owner.context->survey.members[MEMBER_WINDOW];
    count_used(owner.context, slides && window ? window : cells, cells_per_token, facts, row);
}

static void add_cleared(struct inventory *inventory, struct holding holding)
{
    TEXT_SET(holding.device, CPU_DEVICE);
    holding.kind = "";
    holding.resident_bytes = holding.bytes;
    if (holding.bytes)
        *LIST_ADD(inventory->holdings) = holding;
}

static void add_surveyed(const struct survey *survey, struct inventory *inventory)
{
    for (uint64_t i = 0; i < CACHES; i++) {
        const struct cache *cache = &survey->caches[i];
        struct holding holding = { .part = MEMORY_KV_CACHE,
                                   .bytes = cache->cell_bytes * cache->cells * cache->streams,
                                   .cells = cache->cells,
                                   .streams = cache->streams };
        for (const struct tensor_set *set = survey->sets; set < survey->sets + TENSOR_SETS; set++)
            holding.tensors = set->cache == i + 1 ? set->address : holding.tensors;
        add_cleared(inventory, holding);
    }
    add_cleared(inventory,
                (struct holding){ .part = MEMORY_STATE,
                                  .bytes = survey->state_bytes * survey->members[MEMBER_SLOTS] });
}

/* A survey does not tell which device has a cache, so this is only for the CPU. */
void caches_from_surveys(const context_list *contexts, struct inventory *inventory)
{
    FOR_EACH (context, *contexts)
        if (!context->survey.device)
            add_surveyed(&context->survey, inventory);
}
