#include "measure/estimate/counts.h"

#include <stdlib.h>
#include <string.h>

#include "util/clock.h"
#include "util/text.h"

struct op_count {
    uint64_t seen_ns;
    uint32_t seen[BUCKETS];
    struct estimate calls, ns, latency[BUCKETS];
};

static void count_new_ops(struct phase_counts *phase, const struct tally *tally, int index,
                          struct phase_reading *reading)
{
    for (int slot = 0; slot < SLOTS; slot++) {
        struct op_count *op = phase->ops[slot];
        if (tally->op_ns[index][slot] == (op ? op->seen_ns : 0))
            continue;
        if (!op)
            op = phase->ops[slot] = xcalloc(1, sizeof *op);
        reading->ns += (double)(int64_t)(tally->op_ns[index][slot] - op->seen_ns);
        for (int bucket = 0; bucket < BUCKETS; bucket++)
            reading->calls += (uint32_t)(tally->op_latency[index][slot][bucket] - op->seen[bucket]);
    }
}

static void advance_op(struct op_count *op, uint64_t ns, const uint32_t *latency,
                       const struct scaling *scaling)
{
    double calls = 0;
    for (int bucket = 0; bucket < BUCKETS; bucket++) {
        uint32_t counted = latency[bucket] - op->seen[bucket];
        op->seen[bucket] += counted;
        calls += counted;
        if (op->seen[bucket] || counted)
            estimate_advance(&op->latency[bucket], counted, scaling->fate, scaling->of_calls);
    }
    estimate_advance(&op->calls, calls, scaling->fate, scaling->of_calls);
    estimate_advance(&op->ns, estimate_time(ns - op->seen_ns, calls, scaling->excess_ns),
                     scaling->fate, scaling->of_time);
    op->seen_ns = ns;
}

/* Slots that have no name of their own share a row. */
static struct op *row_for(struct snapshot *snapshot, int phase, const char *name)
{
    FOR_EACH (row, snapshot->ops)
        if (row->phase == (uint64_t)phase && strcmp(row->name, name) == 0)
            return row;
    struct op *row = LIST_ADD(snapshot->ops);
    row->phase = (uint64_t)phase;
    TEXT_SET(row->name, name);
    return row;
}

static void read_ops(struct counts *counts, const struct tally *tally, int index,
                     const struct scaling *scaling, struct op_sums *sums, struct snapshot *snapshot)
{
    for (uint32_t slot = 0; slot < SLOTS; slot++) {
        struct op_count *op = counts->phases[index].ops[slot];
        if (!op)
            continue;
        advance_op(op, tally->op_ns[index][slot], tally->op_latency[index][slot], scaling);
        sums->calls += op->calls.total;
        sums->ns += op->ns.total;
        struct op *row = row_for(snapshot, index, slots_name(&counts->slots, slot));
        row->calls += estimate_round(op->calls.total);
        row->ns += estimate_round(op->ns.total);
        for (int bucket = 0; bucket < BUCKETS; bucket++)
            row->latency.counts[bucket] += estimate_round(op->latency[bucket].total);
    }
}

static void read_steps(struct phase_counts *phase, int index, const struct phase_tally *now,
                       struct snapshot *snapshot)
{
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        phase->latency.counts[bucket] +=
            (uint32_t)(now->latency[bucket] - phase->latency.counts[bucket]);
    if (now->traced.count || now->plain.count)
        *LIST_ADD(snapshot->steps) = (struct steps){
            .phase = (uint64_t)index,
            .steps = now->traced.count + now->plain.count,
            .ns = now->traced.ns + now->plain.ns,
            .traced = now->traced.count,
            .detailed = now->detailed,
            .unsampled = phase->profile.unsampled,
            .latency = phase->latency,
        };
}

static void read_tokens(const struct totals *totals, struct tokens *tokens)
{
    uint64_t now = clock_now();
    bool open = totals->last_begin_ns > totals->last_end_ns && now > totals->last_begin_ns;
    bool has_tokens = totals->decode || totals->prefill || !totals->graphs;
    *tokens = (struct tokens){
        .decode = has_tokens ? totals->decode : UNKNOWN,
        .prefill = has_tokens ? totals->prefill : UNKNOWN,
        .decode_ns = totals->decode_ns,
        .prefill_ns = totals->prefill_ns,
        .mixed_steps = totals->mixed_steps,
        .mixed_ns = totals->mixed_ns,
        .inferred_steps = totals->inferred_steps,
        .sequences = totals->sequences,
        .graphs = totals->graphs,
        .between_ns = totals->between_ns,
        .first_tokens = totals->first_tokens,
        .first_token_ns = totals->first_token_ns,
        .open_step_ns = open ? now - totals->last_begin_ns : 0,
        .open_decode = open ? totals->last_decode : 0,
        .open_prefill = open ? totals->last_prefill : 0,
    };
}

void counts_start(struct snapshot *snapshot)
{
    snapshot->tokens = (struct tokens){ 0 };
    snapshot->cost = (struct cost){ 0 };
}

void counts_read(struct counts *counts, const struct instrument *instrument,
                 const struct engine *engine, struct snapshot *snapshot)
{
    const struct tally *tally = instrument->tally;
    const struct totals totals = tally->totals;
    bool mid_step = instrument->tracing && totals.traces_begun != totals.traces_ended;
    struct op_sums sums[PHASES] = { 0 };
    for (int index = 0; index < PHASES; index++) {
        struct phase_counts *phase = &counts->phases[index];
        const struct phase_tally *now = &totals.phases[index];
        struct phase_reading reading = { .now = now,
                                         .before = &counts->seen.phases[index],
                                         .price_ns = tally->settings.hit_ns,
                                         .mid_step = mid_step };
        count_new_ops(phase, tally, index, &reading);
        struct scaling scaling = profile_advance(&phase->profile, index, &reading);
        read_ops(counts, tally, index, &scaling, &sums[index], snapshot);
        read_steps(phase, index, now, snapshot);
        sums[index].detailed = now->detailed;
        sums[index].excess_ns = scaling.excess_ns;
        sums[index].is_dropped = scaling.fate == SAMPLE_IS_DROPPED;
        sums[index].all_detailed = !now->plain.count && now->detailed == now->traced.count;
        sums[index].mid_step = mid_step && !tally->settings.detail_mask;
    }
    nodes_read(&counts->nodes, tally, &counts->slots, engine->vocabulary, sums, snapshot);
    read_tokens(&totals, &snapshot->tokens);
    counts->probes_ns += instrument_counting_ns(instrument, &totals, &counts->seen) +
                         instrument_tracing_ns(instrument, &totals, &counts->seen);
    counts->seen = totals;
    snapshot->cost.probes_ns = estimate_round(counts->probes_ns);
    snapshot->cost.lost = totals.lost;
    snapshot->cost.dropped = totals.dropped;
    snapshot->run.compute_threads = totals.threads ? totals.threads : UNKNOWN;
}

void counts_free(struct counts *counts)
{
    for (int index = 0; index < PHASES; index++)
        for (int slot = 0; slot < SLOTS; slot++)
            free(counts->phases[index].ops[slot]);
    nodes_free(&counts->nodes);
    memset(counts, 0, sizeof *counts);
}
