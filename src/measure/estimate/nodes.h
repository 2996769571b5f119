/* Folds the tally's graph nodes into a snapshot's layers, tensors and experts. */
#pragma once

#include "measure/estimate/extrapolate.h"
#include "measure/estimate/price.h"
#include "measure/slots.h"

enum { FLOPS = TIME + 1, WEIGHT_BYTES, NODE_FIGURES };

/* The figures of one bin, in three ways that each add up to the whole. */
struct profile {
    enum phase phase;
    struct estimate ops, layers, tensors;
    struct step_sums detailed, others; /* at the last sample, and when last filled in */
    double node_calls;                 /* in the sample that is being gathered */
};

struct nodes {
    LIST_OF(struct known_node) known;
    LIST_OF(struct layer) layers; /* only their numbers and devices */
    LIST_OF(struct role) roles;
    bool is_known[NODES];
    uint64_t claimed;
};

/* 0 if there were none. */
double tokens_per_graph(const struct step_sums *now, const struct step_sums *then);

/* Counts what is new, in the profile of each node's bin. A null one waits. */
void nodes_count(struct nodes *nodes, const struct tally *tally, const struct slots *slots,
                 const struct price *price, struct profile *const profiles[BINS]);

/* Does so if the number of detailed steps has grown. Nodes go by calls, so a sample may end in
 * the middle of a step, as it must while every step is traced. */
void nodes_end_sample(struct profile *profile, const struct bin *bin, uint64_t now_ns);

/* Spreads what the ops have and the nodes lack. */
void nodes_fill(struct profile *profile, const struct bin *bin, uint64_t now_ns);

void nodes_report(const struct nodes *nodes, const struct profile *profile,
                  const struct tally *tally, const struct vocabulary *vocabulary,
                  struct snapshot *snapshot);
void nodes_report_experts(const struct tally *tally, struct snapshot *snapshot);
void nodes_free(struct nodes *nodes);
