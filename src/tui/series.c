#include "tui/series.h"

#include <string.h>

#include "model/rates.h"
#include "util/text.h"
#include "view/cores.h"

#define LEAST_SHARE 0.02 /* for an op to get a place of its own */
#define FADING 0.98
#define LEAD 1.2 /* for an op to take another's band, or the colours would flicker */

static int place_of(struct series_op ops[SERIES_OPS], const char *name, double share)
{
    for (int i = 0; i < SERIES_OPS; i++) {
        if (!ops[i].name[0] && share >= LEAST_SHARE)
            TEXT_SET(ops[i].name, name);
        if (strcmp(ops[i].name, name) == 0)
            return i;
    }
    return -1;
}

static void choose_bands(int bands[BANDS - 1], const struct series_op ops[SERIES_OPS])
{
    unsigned taken = 0;
    for (int band = 0; band < BANDS - 1; band++) {
        int best = -1;
        for (int i = 0; i < SERIES_OPS; i++)
            if (!(taken >> i & 1) && (best < 0 || ops[i].weight > ops[best].weight))
                best = i;
        if (taken >> bands[band] & 1 || ops[best].weight > LEAD * ops[bands[band]].weight)
            bands[band] = best;
        taken |= 1U << bands[band];
    }
}

static void add_shares(struct series *series, struct point *point, const struct snapshot *interval,
                       enum phase phase)
{
    double whole_ns = rate_op_ns(interval, phase), shares[SERIES_OPS] = { 0 };
    point->has_ops[phase] = whole_ns > 0;
    if (!point->has_ops[phase])
        return;
    FOR_EACH (op, interval->ops) {
        double share = op->phase == phase ? figure(op->ns) / whole_ns : 0;
        int place = share > 0 ? place_of(series->ops[phase], op->name, share) : -1;
        if (place >= 0)
            shares[place] += share;
    }
    for (int i = 0; i < SERIES_OPS; i++) {
        point->shares[phase][i] = (uint8_t)lround(WHOLE_SHARE * MIN(shares[i], 1));
        series->ops[phase][i].weight = FADING * series->ops[phase][i].weight + shares[i];
    }
    choose_bands(series->bands[phase], series->ops[phase]);
}

static const char *first_missing(const struct finding_list *of, const struct finding_list *from)
{
    FOR_EACH (finding, *of) {
        bool is_there = false;
        FOR_EACH (other, *from)
            is_there |= strcmp(finding->id, other->id) == 0;
        if (!is_there)
            return finding->id;
    }
    return NULL;
}

void series_add(struct series *series, const struct snapshot *interval, uint64_t now_ns,
                const struct finding_list *before, const struct finding_list *now)
{
    struct tokens_row tokens = tokens_summarise(interval);
    struct point *point = &series->ring[series->count++ % SERIES_POINTS];
    *point = (struct point){
        .from_ns = now_ns - MIN(interval->run.elapsed_ns, now_ns),
        .to_ns = now_ns,
        .values = { [PHASE_DECODE] = (float)tokens.decode_per_s,
                    [PHASE_PREFILL] = (float)tokens.prefill_per_s,
                    [PHASE_GRAPH] = tokens_are_graphs(&tokens) ? (float)tokens.graphs_per_s : NAN,
                    [PHASE_DRAFT] = NAN,
                    [MEASURE_LIMIT] = (float)tokens.limit_per_s,
                    [MEASURE_CORES] = (float)cores_used(interval) },
        .has_finding = now->count,
        .raised = first_missing(now, before),
        .cleared = first_missing(before, now),
    };
    for (enum phase phase = 0; phase < PHASES; phase++)
        add_shares(series, point, interval, phase);
}

const char *series_band_name(const struct series *series, enum phase phase, int band)
{
    return series->ops[phase][series->bands[phase][band]].name;
}

int series_band_of(const struct series *series, enum phase phase, const char *op)
{
    int band = 0;
    while (band < BANDS - 1 && strcmp(series_band_name(series, phase, band), op) != 0)
        band++;
    return band;
}
