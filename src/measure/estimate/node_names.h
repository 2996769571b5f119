/* What the names of a graph node and its weights say of its layer and its job. */
#pragma once

#include "bpf/tally.h"
#include "model/snapshot.h"

#define LAYER_OF_PREVIOUS UNKNOWN

/* A number, NO_LAYER, or LAYER_OF_PREVIOUS for a node that has no telling name. */
uint64_t node_layer(const struct node *node);

/* "ffn_up" for blk.7.ffn_up.weight, "ffn_residual" for l_out-7. With no name it is `op`, in small
 * letters. */
void node_role(const struct node *node, const char *op, char *role, size_t size);
