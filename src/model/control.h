/* What a user can ask of a source. A source ignores what it cannot do. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct abilities {
    bool seek;      /* pause, step, seek and change its speed */
    bool pick;      /* list the engines, and watch another */
    bool sample;    /* sample hot functions on request */
    bool timeline;  /* deliver slices */
    bool log;       /* give the output of a command that it has started */
    bool interrupt; /* pass a Ctrl-C on to that command */
    bool type;      /* let the user type to it */
};

enum { EVERY_ENGINE = -1 };

enum control_kind {
    CONTROL_STOP,      /* give a last snapshot, then end */
    CONTROL_PICK,      /* value: the pid to watch */
    CONTROL_TARGETS,   /* value: whether to keep the snapshot's `targets` current */
    CONTROL_FUNCTIONS, /* value: whether to sample hot functions */
    CONTROL_TIMELINE,  /* value: the pid whose every op is to give a slice, EVERY_ENGINE or 0 */
    CONTROL_PAUSE,     /* value: whether it is paused */
    CONTROL_STEP,      /* value: snapshots forward or back */
    CONTROL_SEEK,      /* value: seconds forward or back */
    CONTROL_SPEED,     /* value: doublings, up or down */
    CONTROL_REST,      /* value: whether we are about to be stopped, and so can keep no budget */
    CONTROL_INTERRUPT, /* we got a SIGINT: let the command have it, and go on until it ends */
    CONTROL_INJECT,    /* value: the pid of the watched process, which is to get the hook */
    CONTROL_FOCUS,     /* value: the index of the selected engine, for functions and a timeline */
    CONTROL_GO_TO,     /* value: a position in a replay; INT64_MAX is its end, or now */
    CONTROL_REPORT,    /* end the interval now */
    CONTROL_HOLD, /* value: whether a trial's command, and our clock with it, is to stand still */
};

/* A snapshot's `source_why` ends with this where CONTROL_INJECT would work. */
#define INJECT_OFFER "; --source inject needs neither"

struct control {
    enum control_kind kind;
    int64_t value;
};
