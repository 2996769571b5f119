/* Folds the tally's graph nodes into a snapshot's layers, tensors and experts. */
#pragma once

#include "measure/slots.h"

/* A phase's ops so far, which its layers and its tensors are each scaled to add up to. */
struct op_sums {
    double calls, ns;
    uint64_t detailed;
    bool all_detailed, mid_step;
    double excess_ns; /* of the probes, in each new call */
    bool is_dropped;  /* the new traced steps are not to stand for others */
};

struct nodes {
    LIST_OF(struct known_node) known;
    LIST_OF(struct node_group) groups;
    bool is_known[NODES];
    uint64_t claimed;
    uint64_t detailed_at_profile[PHASES];
};

void nodes_read(struct nodes *nodes, const struct tally *tally, const struct slots *slots,
                const struct vocabulary *vocabulary, const struct op_sums sums[PHASES],
                struct snapshot *snapshot);
void nodes_free(struct nodes *nodes);
