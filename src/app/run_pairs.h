/* Reads two recordings to their ends, and finds the engines in them that are to be compared. */
#pragma once

#include "view/run_summary.h"

struct run_pair {
    struct run_summary runs[2]; /* the old one first */
};

typedef LIST_OF(struct run_pair) run_pairs;

/* Fails if there is no pair. A message names each engine that is left out. */
bool run_pairs_read(run_pairs *pairs, const char *const paths[2], struct error *error);
void run_pairs_free(run_pairs *pairs);
