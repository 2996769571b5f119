#include "measure/estimate/counts.h"

#include <stdlib.h>
#include <string.h>

#include "util/text.h"

enum { FIRST_BUCKET = TIME + 1, OP_FIGURES = FIRST_BUCKET + BUCKETS };

struct seen_op {
    uint64_t ns;
    uint32_t latency[BUCKETS];
};

#define SINCE(now, then, member) ((double)((now)->member - (then)->member))

static struct profile *profile_of(struct counts *counts, unsigned bin)
{
    bool is_draft = bin != BIN_WITHOUT_TOKENS && counts->is_draft[MODEL_OF_BIN(bin)];
    struct profile *profile = &counts->profiles[bin][is_draft];
    if (!profile->ops.figures)
        *profile =
            (struct profile){ .phase = is_draft ? PHASE_DRAFT : PHASE_OF_BIN(bin),
                              .ops = { .figures = OP_FIGURES, .first_bucket = FIRST_BUCKET },
                              .layers = { .figures = NODE_FIGURES, .sized_figure = FLOPS },
                              .tensors = { .figures = NODE_FIGURES, .sized_figure = FLOPS } };
    return profile;
}

static void count_ops(struct counts *counts, const struct tally *tally, unsigned bin)
{
    struct bin_reading *reading = &counts->bins[bin];
    for (unsigned slot = 0; slot < SLOTS; slot++) {
        struct seen_op **seen = &reading->ops[slot];
        uint64_t raw_ns = tally->op_ns[bin][slot] - (*seen ? (*seen)->ns : 0);
        if (!raw_ns)
            continue;
        if (!*seen)
            *seen = xcalloc(1, sizeof **seen);
        double figures[OP_FIGURES] = { 0 };
        for (unsigned bucket = 0; bucket < BUCKETS; bucket++) {
            uint32_t calls = tally->op_latency[bin][slot][bucket] - (*seen)->latency[bucket];
            if (!calls)
                continue;
            double middle_ns = (double)(bucket_start_ns(bucket) + bucket_start_ns(bucket + 1)) / 2;
            figures[FIRST_BUCKET +
                    bucket_of((uint64_t)price_take_out(&counts->price, middle_ns, 1))] += calls;
            figures[CALLS] += calls;
            (*seen)->latency[bucket] += calls;
        }
        figures[TIME] = price_take_out(&counts->price, (double)raw_ns, figures[CALLS]);
        estimate_count(&profile_of(counts, bin)->ops, slots_resolve(tally, slot), figures);
        (*seen)->ns += raw_ns;
        reading->sample_calls += figures[CALLS];
        reading->sample_raw_ns += (double)raw_ns;
    }
}

static void count_steps(struct counts *counts, const struct tally *tally, unsigned bin,
                        const struct bin *now)
{
    struct bin_reading *reading = &counts->bins[bin];
    const struct bin *then = &reading->counted;
    struct steps *steps = &counts->steps[profile_of(counts, bin)->phase];
    uint64_t traced = now->traced.count - then->traced.count,
             cut = now->cut.count - then->cut.count;
    steps->steps += traced + cut + now->plain.count - then->plain.count;
    steps->ns += bin_busy_ns(now) - bin_busy_ns(then);
    steps->traced += traced;
    steps->detailed += now->detailed.count - then->detailed.count;
    steps->unsampled += cut;
    for (unsigned bucket = 0; bucket < BUCKETS; bucket++) {
        uint32_t count = tally->step_latency[bin][bucket] - reading->latency[bucket];
        steps->latency.counts[bucket] += count;
        reading->latency[bucket] += count;
    }
    reading->counted = *now;
}

/* Prompts differ so much that only a sample of about the same size stands for one. */
static double size_of(unsigned bin, const struct step_sums *now, const struct step_sums *then)
{
    return PHASE_OF_BIN(bin) == PHASE_PREFILL ? tokens_per_graph(now, then) : 0;
}

/* With no traced step under way. Ops of a step that never ended spoil the sample. */
static void end_sample(struct counts *counts, unsigned bin, uint64_t now_ns)
{
    struct bin_reading *reading = &counts->bins[bin];
    const struct bin *now = &reading->counted, *then = &reading->at_sample;
    struct profile *profile = profile_of(counts, bin);
    bool is_whole = reading->sample_calls == SINCE(now, then, ops);
    double size = size_of(bin, &now->traced, &then->traced);
    if (reading->sample_calls > 0)
        estimate_end_sample(&profile->ops, is_whole ? SINCE(now, then, traced.graphs) : 0, size,
                            SINCE(now, then, traced.work_ns) - reading->sample_raw_ns, now_ns);

    reading->at_sample = *now;
    reading->sample_calls = reading->sample_raw_ns = 0;
}

/* A piece of a prompt may outlast a report, so its ops are filled in as it goes. How far it has
 * come is judged by the pieces before it, and never reaches its end. */
static struct amount part_under_way(const struct bin *bin, uint64_t now_ns)
{
    double ns = (double)(now_ns - MIN(bin->open_ns, now_ns)), size = (double)bin->open_tokens;
    double usual_ns = size * ratio((double)(bin->traced.ns + bin->plain.ns),
                                   (double)(bin->traced.tokens + bin->plain.tokens));
    if (!bin->open_ns || !(usual_ns > 0))
        return (struct amount){ 0 };
    return (struct amount){ ns / fmax(usual_ns, ns + usual_ns / 10), ns, size };
}

static void fill(struct counts *counts, unsigned bin, bool is_working, uint64_t now_ns)
{
    struct bin_reading *reading = &counts->bins[bin];
    const struct step_sums *now = &reading->counted.plain, *then = &reading->filled;
    struct profile *profile = profile_of(counts, bin);
    struct steps *steps = &counts->steps[profile->phase];
    if (now->count != then->count) {
        struct amount untraced = { SINCE(now, then, graphs) - reading->ahead.units,
                                   SINCE(now, then, work_ns) - reading->ahead.ns,
                                   size_of(bin, now, then) };
        if (!estimate_fill(&profile->ops, untraced, now_ns))
            steps->unsampled += now->count - then->count;
        reading->ahead = (struct amount){ 0 };
    }
    reading->filled = *now;
    const struct amount part = part_under_way(&reading->counted, now_ns);
    const struct amount more = { part.units - reading->ahead.units, part.ns - reading->ahead.ns,
                                 part.size };
    if (is_working && more.units > 0 && estimate_fill(&profile->ops, more, now_ns)) {
        reading->ahead = part;
        steps->early_fills++;
    }
    nodes_fill(profile, &reading->counted, now_ns);
}

void counts_update(struct counts *counts, const struct tally *tally, bool probes_in, bool is_report,
                   uint64_t now_ns)
{
    /* The engine writes while we read, so the ops are of whole steps only if none began meanwhile.
     */
    uint64_t ended = __atomic_load_n(&tally->totals.traces_ended, __ATOMIC_ACQUIRE);
    if (!is_report && ended == counts->traces_seen)
        return;
    struct profile *profiles[BINS] = { NULL };
    for (unsigned bin = 0; bin < BINS; bin++) {
        const struct bin now = tally->totals.bins[bin];
        count_ops(counts, tally, bin);
        if (!bin_busy_ns(&now) && !counts->bins[bin].sample_calls)
            continue;
        count_steps(counts, tally, bin, &now);
        profiles[bin] = profile_of(counts, bin);
    }
    nodes_count(&counts->nodes, tally, &counts->slots, &counts->price, profiles);
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    bool between_steps = !probes_in || tally->totals.traces_begun == ended;
    if (between_steps)
        counts->traces_seen = ended;
    for (unsigned bin = 0; bin < BINS; bin++) {
        if (profiles[bin] && between_steps)
            end_sample(counts, bin, now_ns);
        if (profiles[bin])
            nodes_end_sample(profiles[bin], &counts->bins[bin].counted, now_ns);
        if (profiles[bin] && (is_report || profiles[bin]->ops.taken >= STEADY_SAMPLES))
            fill(counts, bin, is_report && tally->totals.last_begin_ns > tally->totals.last_end_ns,
                 now_ns);
    }
}

/* Models share a row, and so do slots that have no name of their own. */
static struct op *op_row(struct snapshot *snapshot, uint64_t phase, struct op_identity op)
{
    FOR_EACH (row, snapshot->ops)
        if (row->phase == phase && strcmp(row->name, op.name) == 0 &&
            strcmp(row->device, op.device) == 0)
            return row;
    struct op *row = LIST_ADD(snapshot->ops);
    row->phase = phase;
    TEXT_SET(row->name, op.name);
    TEXT_SET(row->device, op.device);
    return row;
}

static void report_ops(const struct profile *profile, const struct slots *slots,
                       const struct tally *tally, struct snapshot *snapshot)
{
    for (unsigned slot = 0; slot < SLOTS; slot++) {
        const double *totals = estimate_totals(&profile->ops, slot);
        if (!totals)
            continue;
        struct op *row = op_row(snapshot, profile->phase, slots_identify(slots, tally, slot));
        row->calls += estimate_round(totals[CALLS]);
        row->ns += estimate_round(totals[TIME]);
        for (unsigned bucket = 0; bucket < BUCKETS; bucket++)
            row->latency.counts[bucket] += estimate_round(totals[FIRST_BUCKET + bucket]);
    }
}

void counts_report(const struct counts *counts, const struct tally *tally,
                   const struct vocabulary *vocabulary, struct snapshot *snapshot)
{
    for (unsigned phase = 0; phase < PHASES; phase++) {
        if (counts->steps[phase].steps) {
            struct steps *row = LIST_ADD(snapshot->steps);
            *row = counts->steps[phase];
            row->phase = phase;
        }
    }
    for (unsigned i = 0; i < 2 * BINS; i++) {
        const struct profile *profile = &counts->profiles[i / 2][i % 2];
        report_ops(profile, &counts->slots, tally, snapshot);
        nodes_report(&counts->nodes, profile, tally, vocabulary, snapshot);
    }
    nodes_report_experts(tally, snapshot);
}

void counts_free(struct counts *counts)
{
    for (unsigned i = 0; i < 2 * BINS; i++) {
        struct profile *profile = &counts->profiles[i / 2][i % 2];
        estimate_free(&profile->ops);
        estimate_free(&profile->layers);
        estimate_free(&profile->tensors);
    }
    for (unsigned i = 0; i < BINS * SLOTS; i++)
        free(counts->bins[i / SLOTS].ops[i % SLOTS]);
    nodes_free(&counts->nodes);
    memset(counts, 0, sizeof *counts);
}
