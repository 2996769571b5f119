#include "measure/instrument.h"

#include <string.h>

#include "util/clock.h"

uint64_t totals_busy_ns(const struct totals *totals)
{
    uint64_t ns = 0;
    for (int bin = 0; bin < BINS; bin++)
        ns += bin_busy_ns(&totals->bins[bin]);
    return ns;
}

double instrument_counting_ns(const struct instrument *instrument, const struct totals *now,
                              const struct totals *before)
{
    double ns = (double)(now->counting_ns - before->counting_ns);
    for (int kind = 0; kind < SITE_OP; kind++)
        ns += (double)(now->hits[kind] - before->hits[kind]) * instrument->price_ns[kind];
    return ns;
}

double instrument_tracing_ns(const struct instrument *instrument, const struct totals *now,
                             const struct totals *before)
{
    return (double)(now->tracing_ns - before->tracing_ns) +
           (double)(now->hits[SITE_OP] - before->hits[SITE_OP]) * instrument->price_ns[SITE_OP];
}

double instrument_counting_pct(const struct instrument *instrument)
{
    static const struct totals none;
    const struct totals *totals = &instrument->tally->totals;
    double busy_ns = (double)totals_busy_ns(totals);
    return busy_ns < NS_PER_S || instrument->is_preemptible
               ? 0
               : 100 * instrument_counting_ns(instrument, totals, &none) / busy_ns;
}

void instrument_take_clock(struct instrument *instrument)
{
    if (!clock_held_ns()) /* a hook's settings may be another monitor's */
        return;
    instrument->tally->settings.held_ns = clock_held_ns();
    instrument->tally->settings.released_ns = clock_now();
}

void instrument_empty(struct instrument *instrument)
{
    struct tally *tally = instrument->tally;
    tally->settings.epoch++;
    tally->settings.ubatch.whole = tally->settings.port = 0;
    /* What was never written is left alone, so that its pages stay out of our memory. */
    for (int i = 0; i < BINS * SLOTS; i++)
        if (tally->op_ns[i / SLOTS][i % SLOTS])
            memset(tally->op_latency[i / SLOTS][i % SLOTS], 0, sizeof **tally->op_latency);
    size_t end = tally->totals.last_begin_ns ? offsetof(struct tally, op_latency)
                                             : offsetof(struct tally, step_latency);
    memset((char *)tally + offsetof(struct tally, totals), 0, end - offsetof(struct tally, totals));
    for (int bin = 0; bin < BINS; bin++) {
        tally->node_keys[bin] = OTHER_NODES_KEY;
        tally->nodes[bin] =
            (struct node){ .previous = NO_NODE, .slot = OP_SLOTS - 1, .bin = bin, .name = "other" };
    }
}
