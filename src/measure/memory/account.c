#include "measure/memory/account.h"

#include <stdlib.h>
#include <string.h>

#include "measure/estimate/extrapolate.h"
#include "measure/memory/pools.h"
#include "util/clock.h"
#include "util/text.h"

/* Inventories take one part in so many of a core. They may run ahead of that after a large change
 * and as the engine comes to rest, and a little for the prompt cache. */
enum { REST_FACTOR = 500 };
#define ADVANCE_NS (60 * NS_PER_S)
#define LARGE_GROWTH 0.25
#define RESTING_CORES 0.01

/* A walk fails now and then as the engine allocates. */
enum { MOST_FAILED_WALKS = 3 };

/* Several devices take turns with copies of the inputs. */
enum { DEFAULT_MICRO_BATCH = 512, PIPELINE_COPIES = 4, HALF = 2, FLOAT = 4 };

static int compare_holdings(const void *left, const void *right)
{
    const struct holding *a = left, *b = right;
    int order = strcmp(a->kind, b->kind);
    uint64_t x = a->cells == b->cells ? a->bytes : a->cells,
             y = a->cells == b->cells ? b->bytes : b->cells;
    return order ? order : (x < y) - (x > y);
}

/* Returns a number that changes with the list. */
static uint64_t list_surveyed(const context_list *contexts, address_list *surveyed)
{
    uint64_t sum = 0;
    FOR_EACH (context, *contexts)
        for (size_t i = 0; i < TENSOR_SETS && context->survey.sets[i].address; i++)
            sum += *LIST_ADD(*surveyed) = context->survey.sets[i].address;
    return sum;
}

/* Returns whether there is no need to try again. A load allocates too fast for a second try. */
static bool take(struct memory_account *account, const struct process *process,
                 const struct engine *engine, const context_list *contexts,
                 const address_list *surveyed)
{
    struct inventory taken = { .is_interrupted = true };
    for (int i = 0; i < (surveyed->count ? 2 : 1) && taken.is_interrupted; i++) {
        LIST_FREE(taken.holdings);
        if (!inventory_take(&taken, process, engine, surveyed))
            return false;
    }
    account->failed_walks = taken.is_interrupted ? account->failed_walks + 1 : 0;
    bool is_final = !taken.is_interrupted || account->failed_walks > MOST_FAILED_WALKS;
    if (!is_final && account->inventory.coverage == COVERS_HEAP) {
        LIST_FREE(taken.holdings);
        return false;
    }
    if (taken.coverage == COVERS_FILES)
        caches_from_surveys(contexts, &taken);
    if (taken.holdings.count)
        qsort(taken.holdings.at, taken.holdings.count, sizeof *taken.holdings.at, compare_holdings);
    LIST_FREE(account->inventory.holdings);
    account->inventory = taken;
    return is_final;
}

/* An engine that rests changes nothing, though its timers take a little CPU time. */
static bool is_due(struct memory_account *account, struct memory_sighting now)
{
    double growth =
        ratio(figure(now.resident_bytes), (double)account->inventory.counts.resident_bytes);
    bool has_jumped = now.surveys != account->taken.surveys || !(fabs(growth - 1) < LARGE_GROWTH);
    bool is_resting = now.resident_bytes == account->seen.resident_bytes &&
                      (double)(now.cpu_ns - account->seen.cpu_ns) <
                          RESTING_CORES * (double)(now.ns - account->seen.ns);
    account->seen = now;
    bool has_copied = now.copies != account->taken.copies;
    account->is_stale |= has_jumped || has_copied || !is_resting;
    uint64_t advance_ns = has_jumped || is_resting ? ADVANCE_NS : has_copied ? ADVANCE_NS / 3 : 0;
    return account->is_stale && account->paid_until_ns <= now.ns + advance_ns;
}

void memory_account_update(struct memory_account *account, const struct process *process,
                           const struct engine *engine, const struct cache_facts *facts,
                           uint64_t resident_bytes)
{
    address_list surveyed = { 0 };
    const struct memory_sighting now = { clock_now(), process_cpu_ns(process), resident_bytes,
                                         facts->copies, list_surveyed(facts->contexts, &surveyed) };
    if (is_due(account, now)) {
        uint64_t start_ns = clock_read(CLOCK_THREAD_CPUTIME_ID);
        account->is_stale = !take(account, process, engine, facts->contexts, &surveyed);
        account->taken = account->is_stale ? account->taken : now;
        uint64_t ns = clock_read(CLOCK_THREAD_CPUTIME_ID) - start_ns;
        account->spent_ns += ns;
        account->paid_until_ns = MAX(account->paid_until_ns, now.ns) + REST_FACTOR * ns;
    }
    LIST_FREE(surveyed);
}

static void add_holding(const struct holding *holding, const struct inventory *inventory,
                        const struct cache_facts *facts, struct snapshot *snapshot)
{
    struct allocation *row = allocation_add(snapshot, holding->device, holding->part);
    TEXT_SET(row->kind, holding->kind);
    row->bytes = holding->bytes;
    row->needed_bytes = holding->needed_bytes;
    if (strcmp(holding->device, CPU_DEVICE) == 0) {
        row->resident_bytes = holding->resident_bytes;
        row->estimated = inventory->is_sampled ? ESTIMATED_RESIDENT : 0;
    }
    if (holding->part == MEMORY_KV_CACHE)
        cache_describe(holding, inventory, facts, &snapshot->setup, row);
}

/* Each token of a micro-batch has a mask for each cell of its stream and, without flash attention,
 * a score for each head. A GPU may convert one layer's keys and values to halves. Where the compute
 * buffers are not told apart, they are in the host's `other`. */
static void add_attention(const struct inventory *inventory, struct snapshot *snapshot)
{
    uint64_t streams = UINT32_MAX, tokens = snapshot->setup.micro_batch;
    FOR_EACH (holding, inventory->holdings)
        if (holding->part == MEMORY_KV_CACHE)
            streams = MIN(streams, MAX(holding->streams, 1));
    uint64_t mask_bytes = (inventory->has_half_masks ? HALF : FLOAT + HALF) *
                          (snapshot->pools.count > 2 ? PIPELINE_COPIES : 1);
    enum memory_part part = inventory->coverage == COVERS_FILES ? MEMORY_OTHER : MEMORY_COMPUTE;
    FOR_EACH (row, snapshot->allocations) {
        uint64_t heads = 0, width = 0;
        FOR_EACH (cache, inventory->holdings) {
            if (cache->part != MEMORY_KV_CACHE || strcmp(cache->device, row->device) != 0)
                continue;
            heads = inventory->score_heads;
            width = strcmp(row->device, CPU_DEVICE) == 0 ? 0 : MAX(width, cache->quantised_width);
        }
        if (row->part == part && !row->kind[0])
            row->token_bytes = (tokens == UNKNOWN ? DEFAULT_MICRO_BATCH : tokens) *
                                   (mask_bytes + FLOAT * heads) / streams +
                               2 * HALF * width;
    }
}

/* Between inventories, what the process gains goes to the prompt cache if that has been used. */
static uint64_t extrapolate(const struct memory_account *account, struct snapshot *snapshot)
{
    uint64_t then = account->inventory.counts.resident_bytes, now = account->seen.resident_bytes;
    if (!account->is_stale || now == UNKNOWN)
        return then;
    FOR_EACH (row, snapshot->allocations) {
        bool is_used = account->seen.copies == UNKNOWN
                           ? row->bytes && now != then
                           : account->seen.copies != account->taken.copies;
        if (row->part != MEMORY_PROMPT_CACHE || !is_used)
            continue;
        row->bytes = row->bytes + now - MIN(then, row->bytes + now);
        row->resident_bytes = row->resident_bytes + now - MIN(then, row->resident_bytes + now);
        row->estimated = ESTIMATED_BYTES | ESTIMATED_RESIDENT;
    }
    return now;
}

static const char *why_incomplete(const struct inventory *inventory, const struct run *run)
{
    if (inventory->coverage == COVERS_HEAP || !run->engine[0])
        return "";
    if (!inventory->is_readable)
        return "the engine's memory cannot be read, so some parts count as other: run ggmltop with "
               "sudo, or let it launch the engine";
    if (inventory->is_interrupted)
        return "the engine's heap is swapped out, or changed as it was read, so some parts count "
               "as other";
    if (inventory->coverage == COVERS_SURVEYS)
        return "the engine's heap is not glibc's, so its prompt cache counts as other";
    return "no buffer of ggml's has been found yet, so some parts count as other";
}

void memory_account_report(const struct memory_account *account, const struct cache_facts *facts,
                           struct snapshot *snapshot)
{
    const struct inventory *inventory = &account->inventory;
    if (!inventory->counts.resident_bytes)
        return;
    FOR_EACH (holding, inventory->holdings)
        if (holding->part != MEMORY_OTHER)
            add_holding(holding, inventory, facts, snapshot);
    struct kernel_counts counts = inventory->counts;
    counts.resident_bytes = extrapolate(account, snapshot);
    pools_report(counts, snapshot);
    add_attention(inventory, snapshot);
    TEXT_SET(snapshot->run.memory_why, why_incomplete(inventory, &snapshot->run));
    snapshot->setup.kv_bytes_per_token = estimate_round(memory_kv_bytes_per_token(snapshot));
    snapshot->setup.context_that_fits = estimate_round(memory_context_that_fits(snapshot));
}

void memory_account_free(struct memory_account *account)
{
    LIST_FREE(account->inventory.holdings);
    *account = (struct memory_account){ 0 };
}
