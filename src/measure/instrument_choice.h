/* Picks the best way of measuring that works here. */
#pragma once

#include "measure/instrument.h"
#include "measure/instrument_kind.h"

struct instrument_request {
    enum instrument_kind kind;
    double overhead_pct;
    bool gpu_ops;         /* a GPU with no timestamps is to wait after each op */
    bool long_timeline;   /* of the whole run, which needs a larger buffer */
    char *const *command; /* that we start the engine with, or its parent; or null */
    bool can_preload;     /* and that is yet to happen */
};

struct instrument_choice {
    struct instrument *instrument; /* null: procfs alone */
    struct instrument *resident;   /* for an engine that has the hook already; or null */
    struct instrument *injector;   /* for one that the user asks to have it put in; or null */
    struct instrument *preloaded;  /* one of the first two, to give to the command; or null */
    struct error why; /* nothing better is in use; empty with BPF, or with preload on request */
};

/* Fails only when the instrument that was asked for by name cannot be had. */
bool instrument_choose(struct instrument_choice *choice, const struct instrument_request *request,
                       struct error *error);
void instrument_choice_close(struct instrument_choice *choice);

/* The best for that process as it is now, or null, and why there is none better. */
struct instrument *instrument_for(const struct instrument_choice *choice, pid_t pid,
                                  struct error *why);
