/* The command after "--". It depends on nothing of ours, so it runs on if we are killed. */
#pragma once

#include "measure/launch/launch_output.h"
#include "measure/launch/load_stop.h"
#include "util/error.h"

struct instrument;

struct launch_plan {
    char **command;
    enum launch_output output;
    const struct instrument *hook;       /* to preload, or null */
    const volatile uint64_t *first_step; /* null: no load stop */
};

struct launch {
    pid_t pid; /* 0: none */
    int log, failure;
    uint64_t log_read;
    const char *name;
    struct load_stop load_stop;
};

bool launch_start(struct launch *launch, const struct launch_plan *plan, struct error *error);

/* True, once, if the command could not be run. */
bool launch_failed(struct launch *launch, struct error *error);

size_t launch_read_log(struct launch *launch, char *bytes, size_t size);

/* Ends the command if it still runs, in which case the status is 0. */
int launch_finish(struct launch *launch);
