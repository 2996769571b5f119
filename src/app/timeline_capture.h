/* --trace, --trigger and the timeline key: decides which slices go to which file. */
#pragma once

#include "app/options.h"
#include "model/snapshot.h"
#include "model/timeline.h"

struct timeline_capture;

/* Works without --trace too, for the key. */
struct timeline_capture *capture_open(const struct options *options, struct error *error);

struct slice_sink *capture_sink(struct timeline_capture *capture);
void capture_save_next_steps(struct timeline_capture *capture, uint64_t pid);

/* Takes each interval: for a whole run's track of requests, and to forget an engine that ends. */
void capture_take_interval(struct timeline_capture *capture, const struct snapshot *interval);

/* Whether slices are wanted now. */
bool capture_wanted(const struct timeline_capture *capture);

/* And of whom, as CONTROL_TIMELINE takes it. */
int64_t capture_subject(const struct timeline_capture *capture);

/* Takes the oldest thing that the user is still to be told. */
bool capture_next_message(struct timeline_capture *capture, char message[MESSAGE_SIZE]);

/* Completes the files, and prints what is left to tell. False if any could not be written. */
bool capture_close(struct timeline_capture *capture);
