#include "measure/requests/footprint.h"

#include "measure/estimate/extrapolate.h"

const struct cache *footprint_largest_cache(const struct survey *survey)
{
    const struct cache *largest = survey->caches;
    for (const struct cache *cache = survey->caches; cache < survey->caches + CACHES; cache++)
        largest = cache->cells > largest->cells ? cache : largest;
    return largest;
}

uint32_t footprint_slot_cells(const struct survey *survey)
{
    uint32_t told = survey->members[MEMBER_SLOT_SIZE];
    return told ? told : footprint_largest_cache(survey)->cells;
}

uint32_t footprint_sliding_cells(const struct survey *survey)
{
    for (const struct cache *cache = survey->caches; cache < survey->caches + CACHES; cache++)
        if (cache->cells && cache->cells < footprint_slot_cells(survey))
            return cache->cells;
    return 0;
}

double footprint_cache_bytes(const struct survey *survey, uint32_t depth)
{
    uint32_t window = survey->members[MEMBER_WINDOW];
    double bytes = (double)survey->state_bytes;
    for (const struct cache *cache = survey->caches; cache < survey->caches + CACHES; cache++) {
        bool slides = window && cache->slides;
        bytes += (double)cache->cell_bytes * MIN(depth, MIN(cache->cells, slides ? window : depth));
    }
    return bytes;
}

void footprint_count(const struct survey *survey, const struct sequences *sequences,
                     const struct call_tokens *call, struct tokens *tokens)
{
    if (!call->generated)
        return;
    /* The survey may be yet to come. Before August 2025, llama.cpp wrote its cache in a way that
     * the survey does not see. */
    if (!survey->weight_bytes || (survey->attention && !survey->caches[0].cells)) {
        tokens->unsized_steps++;
        return;
    }
    /* Each token chooses a few experts, and those that several choose are read once. */
    double all = (double)survey->expert_bytes, cache_bytes = 0;
    double unused = 1 - fmin(ratio((double)survey->used_expert_bytes, all), 1);
    FOR_EACH (sequence, sequences->all)
        if (sequence->call == sequences->calls && sequence->is_generating)
            cache_bytes += footprint_cache_bytes(survey, sequence_depth(sequence));
    tokens->decode_steps++;
    tokens->weight_bytes += estimate_round((double)survey->weight_bytes +
                                           all * (1 - pow(unused, (double)call->generated)));
    tokens->cache_bytes += estimate_round(cache_bytes);
}
