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

/* The most cells that one token attends to. */
static double reach_of(const struct survey *survey, const struct cache *cache)
{
    uint32_t window = survey->members[MEMBER_WINDOW];
    return window && cache->slides ? MIN(window, cache->cells) : cache->cells;
}

double footprint_cache_bytes(const struct survey *survey, uint32_t depth)
{
    double bytes = (double)survey->state_bytes;
    for (const struct cache *cache = survey->caches; cache < survey->caches + CACHES; cache++)
        bytes += (double)cache->cell_bytes * fmin(depth, reach_of(survey, cache));
    return bytes;
}

static void add_products(struct work *work, struct products products, double times)
{
    work->int8 += (double)products.int8 * times;
    work->floats += (double)products.floats * times;
}

/* Each token chooses a few experts, and those that several choose are read once. */
static struct work work_of_weights(const struct survey *survey, double count, double outputs)
{
    double experts = (double)survey->expert_bytes, last = (double)survey->output_expert_bytes;
    double unused = 1 - fmin(ratio((double)survey->used_expert_bytes, experts), 1);
    struct work work = {
        .weight_bytes =
            (double)survey->weight_bytes - (outputs ? 0 : (double)survey->output_bytes) +
            (experts - last) * (1 - pow(unused, count)) + last * (1 - pow(unused, outputs)),
    };
    add_products(&work, survey->token_products, count);
    add_products(&work, survey->output_products, outputs);
    return work;
}

/* By all of a sequence's tokens up to that depth. */
static double attended_cells(double depth, double reach)
{
    double growing = fmin(depth, reach);
    return growing * (growing + 1) / 2 + (depth - growing) * reach;
}

/* Of the sequence's latest `count` tokens, which read its cache once. */
static void add_attention(struct work *work, const struct survey *survey,
                          const struct sequence *sequence, uint32_t count)
{
    uint32_t depth = sequence_depth(sequence), before = depth - MIN(count, depth);
    work->cache_bytes += footprint_cache_bytes(survey, depth);
    for (const struct cache *cache = survey->caches; cache < survey->caches + CACHES; cache++)
        add_products(work, cache->products,
                     attended_cells(depth, reach_of(survey, cache)) -
                         attended_cells(before, reach_of(survey, cache)));
}

static void count_operations(const struct work *work, uint64_t *int8_kops, uint64_t *float_kops)
{
    *int8_kops += estimate_round(2 * work->int8 / 1000);
    *float_kops += estimate_round(2 * work->floats / 1000);
}

static void count_prefill(const struct work *work, struct tokens *tokens)
{
    tokens->prefill_bytes += estimate_round(work->weight_bytes + work->cache_bytes);
    count_operations(work, &tokens->prefill_int8_kops, &tokens->prefill_float_kops);
}

static void count_mixed(const struct work *work, struct tokens *tokens)
{
    tokens->mixed_bytes += estimate_round(work->weight_bytes + work->cache_bytes);
    count_operations(work, &tokens->mixed_int8_kops, &tokens->mixed_float_kops);
}

void footprint_count_graph(const struct survey *survey, const struct sequences *sequences,
                           uint32_t count, uint32_t outputs, struct work *prompts,
                           struct tokens *tokens)
{
    if (!survey->weight_bytes || !count)
        return;
    struct work work = work_of_weights(survey, count, outputs);
    FOR_EACH (sequence, sequences->all) {
        if (sequence->new_prompt)
            add_attention(&work, survey, sequence, sequence->new_prompt);
        tokens->sized_prefill += sequence->new_prompt;
    }
    tokens->prefill_graphs++;
    count_prefill(&work, tokens);
    *prompts = (struct work){ prompts->weight_bytes + work.weight_bytes,
                              prompts->cache_bytes + work.cache_bytes, prompts->int8 + work.int8,
                              prompts->floats + work.floats };
}

void footprint_count_call(const struct survey *survey, const struct sequences *sequences,
                          const struct call_tokens *call, const struct work *prompts,
                          struct tokens *tokens)
{
    if (!call->generated)
        return;
    /* The survey may be yet to come. Before August 2025, llama.cpp wrote its cache in a way that
     * the survey does not see. */
    if (!survey->weight_bytes || (survey->attention && !survey->caches[0].cells)) {
        tokens->unsized_steps++;
        return;
    }
    double count = (double)call->generated;
    struct work work = call->prefill ? (struct work){ 0 } : work_of_weights(survey, count, count);
    FOR_EACH (sequence, sequences->all)
        if (sequence->call == sequences->calls && sequence->is_generating)
            add_attention(&work, survey, sequence, sequence->next - sequence->call_from);
    if (call->prefill) {
        tokens->sized_mixed_steps++;
        count_prefill(&work, tokens);
        count_mixed(&work, tokens);
        count_mixed(prompts, tokens);
        return;
    }
    tokens->decode_steps++;
    tokens->weight_bytes += estimate_round(work.weight_bytes);
    tokens->cache_bytes += estimate_round(work.cache_bytes);
    count_operations(&work, &tokens->decode_int8_kops, &tokens->decode_float_kops);
}
