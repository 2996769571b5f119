/* The command after "--". It depends on nothing of ours, so it runs on if we are killed,
 * unless it is a trial. */
#pragma once

#include "measure/launch/command_terminal.h"
#include "measure/launch/launch_output.h"
#include "measure/launch/load_stop.h"
#include "util/error.h"

struct instrument;

struct launch_plan {
    char **command;
    enum launch_output output;
    const struct instrument *hook; /* to preload, or null */
    bool has_load_stop;
    /* With OUTPUT_TO_LOG. It does not outlive us, and is the first to go when memory runs out. */
    bool is_trial;
};

struct launch {
    pid_t pid;             /* 0: none, or it has been finished */
    pid_t keeper, witness; /* of its terminal, or else of its signals; 0 for none */
    int failure, status;
    bool interrupted, has_failed, is_trial;
    const char *name;
    struct command_terminal terminal;
    struct load_stop load_stop;
};

#define NO_LAUNCH ((struct launch){ .failure = -1, .load_stop.fd = -1 })

bool launch_start(struct launch *launch, const struct launch_plan *plan, struct error *error);

/* True, once, if the command could not be run. */
bool launch_failed(struct launch *launch, struct error *error);

/* Lets the command have the SIGINT that we got. False if waiting for its answer is no use. */
bool launch_interrupt(struct launch *launch);

/* Ends the command if it still runs. Its status is then 0, unless it was interrupted before.
 * Its last output can be read afterwards. */
void launch_finish(struct launch *launch);

/* Finishes it, and returns its status. */
int launch_close(struct launch *launch);
