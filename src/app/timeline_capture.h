/* --trace, --trigger and the timeline key: decides which slices go to which file. */
#pragma once

#include "app/options.h"
#include "model/timeline.h"

struct tracing;

/* Works without --trace too, for the key. */
struct tracing *tracing_open(const struct options *options, struct error *error);

struct slice_sink *tracing_sink(struct tracing *tracing);
void tracing_save_next_steps(struct tracing *tracing);

/* Whether slices are wanted now. */
bool tracing_wanted(const struct tracing *tracing);

/* Takes the oldest thing that the user is still to be told. */
bool tracing_next_message(struct tracing *tracing, char message[MESSAGE_SIZE]);

/* Completes the files, and prints what is left to tell. False if any could not be written. */
bool tracing_close(struct tracing *tracing);
