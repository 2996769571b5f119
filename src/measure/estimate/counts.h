/* Turns a tally into the steps, ops, layers and tensors of a snapshot, with untraced steps filled
 * in and the probes' price taken out. */
#pragma once

#include "measure/estimate/nodes.h"

/* What has been read of one bin of the tally. */
struct bin_reading {
    struct seen_op *ops[SLOTS]; /* null until it has run */
    uint32_t latency[BUCKETS];
    struct bin counted, at_sample;
    struct step_sums filled;
    struct amount ahead;                /* what has been filled in of the step under way */
    double sample_calls, sample_raw_ns; /* since at_sample */
};

/* Zeroed, it goes with an empty tally. */
struct counts {
    struct slots slots;
    struct price price;
    bool is_draft[MODELS];

    struct bin_reading bins[BINS];
    struct profile profiles[BINS][2]; /* of a served model and of a draft; zeroed until used */
    struct steps steps[PHASES];
    struct nodes nodes;
    uint64_t traces_seen;
};

/* Takes in what is new, as a sample if it is of whole steps. Untraced steps wait for a steady pool,
 * but not past a report. `probes_in`: a traced step may be under way. */
void counts_update(struct counts *counts, const struct tally *tally, bool probes_in, bool is_report,
                   uint64_t now_ns);

void counts_report(const struct counts *counts, const struct tally *tally,
                   const struct vocabulary *vocabulary, struct snapshot *snapshot);
void counts_free(struct counts *counts);
