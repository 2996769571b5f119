/* Turns a tally into the tokens, steps and ops of a snapshot, with untraced steps scaled in. */
#pragma once

#include "measure/estimate/extrapolate.h"
#include "measure/estimate/nodes.h"
#include "measure/instrument.h"

struct op_count;

struct phase_counts {
    struct op_count *ops[SLOTS]; /* null until it has run */
    struct profile profile;
    struct histogram latency;
};

/* Zeroed, it goes with an empty tally. */
struct counts {
    struct slots slots;
    struct totals seen;
    struct phase_counts phases[PHASES];
    struct nodes nodes;
    double probes_ns;
};

/* The figures of an empty tally. */
void counts_start(struct snapshot *snapshot);

void counts_read(struct counts *counts, const struct instrument *instrument,
                 const struct engine *engine, struct snapshot *snapshot);
void counts_free(struct counts *counts);
