/* One start of a trial's command. Between the calls here it is held: stopped, with its clocks. */
#pragma once

#include "findings/session_engine.h"
#include "trial/monitor.h"
#include "trial/trial.h"

struct trial_run {
    struct trials *trials;
    struct trial *trial; /* null: it has not been started, or has been ended */
    struct monitor monitor;
    struct load *load;
    session_engine_list engines;
    struct snapshot incoming;
    char end[MESSAGE_SIZE];          /* of an engine that has come to a bad one */
    char why_no_steps[MESSAGE_SIZE]; /* can be seen */
    uint64_t steps;
    uint64_t cpu_ns, active_ns; /* of all its processes, and when that last grew */

    bool is_measured;       /* what it does goes into: */
    struct round_work work; /* of its latest round, which outlasts it */
    uint64_t seed;          /* of its requests */
    uint64_t began_ns;      /* that round, on its own clock; 0 until its first turn */
};

/* Returns once it has done its first work: a server's is a short request. False if it has failed,
 * or we are interrupted. A program may have ended by then, and that is its round. */
bool run_start(struct trial_run *run, struct trials *trials, struct trial *trial);

/* Makes a server ready for another round. */
bool run_warm_up(struct trial_run *run);

/* Lets it work on its round for so long. */
void run_take_turn(struct trial_run *run, uint64_t ns);

/* Adds the round to its trial. */
void run_end_round(struct trial_run *run);

uint64_t run_round_ns(const struct trial_run *run); /* that it has had for the round */
size_t run_answered(const struct trial_run *run);   /* in the round, in full */
bool run_can_go_on(const struct trial_run *run);    /* it has neither ended nor failed */
bool run_has_work_left(const struct trial_run *run);

/* Whether that trial's command is known to have room beside it. */
bool run_has_room_for(const struct trial_run *run, const struct snapshot *other);

/* Ends the command, if it runs. run_free also frees the latest round. */
void run_end(struct trial_run *run);
void run_free(struct trial_run *run);
