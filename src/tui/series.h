/* The past that the graphs show: a point for each of the latest intervals. Zeroed, it has none. */
#pragma once

#include "findings/findings.h"
#include "tui/palette.h"
#include "view/tokens.h"

enum { SERIES_POINTS = 512, SERIES_OPS = 16, WHOLE_SHARE = 250 };

/* The first ones are the phases' rates. */
enum measure { MEASURE_LIMIT = PHASES, MEASURE_CORES, MEASURES };

struct point {
    uint64_t from_ns, to_ns;            /* on the clock of run.elapsed_ns */
    float values[MEASURES];             /* NAN for none */
    uint8_t shares[PHASES][SERIES_OPS]; /* of WHOLE_SHARE */
    bool has_ops[PHASES];
    bool has_finding;
    const char *raised, *cleared; /* the id of a finding that came or went in it, or null */
};

struct series {
    struct point ring[SERIES_POINTS];
    uint64_t count; /* so far */
    struct series_op {
        char name[OP_NAME_SIZE];
        double weight; /* its shares, summed with the old ones fading */
    } ops[PHASES][SERIES_OPS];
    int bands[PHASES][BANDS - 1]; /* the costliest of those */
};

/* `before` has the findings that were up until this interval. */
void series_add(struct series *series, const struct snapshot *interval, uint64_t now_ns,
                const struct finding_list *before, const struct finding_list *now);

/* The op that a band stands for; empty if there is none. The last band is all others. */
const char *series_band_name(const struct series *series, enum phase phase, int band);
int series_band_of(const struct series *series, enum phase phase, const char *op);
