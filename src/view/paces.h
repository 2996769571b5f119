/* Judges whether one run's steps are slower than another's, like against like. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/list.h"

/* What a token took in the steps of one group, in one interval. */
struct pace {
    uint64_t size, depth;
    double ns, tokens;
    bool is_warm_up;
};

/* Zeroed, it is empty. Of a long run it keeps a fair sample. */
struct paces {
    LIST_OF(struct pace) kept;
    uint64_t seen, random;
};

void paces_add(struct paces *paces, struct pace pace);
void paces_free(struct paces *paces);

/* With no pace in one of the runs, the figures are NAN. */
struct pace_change {
    double slowdown; /* the new time over the old */
    double noise;    /* chance would explain a slowdown between 1 / noise and noise */
    double matched;  /* the share of tokens that were compared, in the run where it is less */
    bool by_size, by_depth; /* what the compared steps have in common */
};

/* `sizes_were_changed`: a setting that decides the steps' sizes differs, so that the effect of size
 * is part of what is asked. */
struct pace_change paces_compare(const struct paces *old, const struct paces *new,
                                 bool sizes_were_changed);
