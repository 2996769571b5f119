/* Runs a session to its end, and sums up each model that worked in it, for a comparison. */
#pragma once

#include "app/options.h"
#include "view/run_summary.h"

/* An engine, with those that ran the same model on the same device after it. */
struct model_run {
    struct run_summary summary;
    size_t engine; /* while it runs, its engine index plus 1 */
};

typedef LIST_OF(struct model_run) run_list;

/* The options may name a recording or a command, and `name` stands for that in messages. Returns
 * false once it has complained. Free the list in either case. */
bool run_list_collect(run_list *runs, const struct options *options, const char *name);
void run_list_free(run_list *runs);

/* Whether two are of one model, by its name or its file's. */
bool is_same_model(const struct run *one, const struct run *other, bool on_same_host);
