/* Notices that ollama or a router loads one model again and again, each time in a new process. It
 * has no clock, so a test can feed it. */
#pragma once

#include <sys/types.h>

#include "model/snapshot.h"

enum { LOADS_KEPT = 64 };

struct load {
    pid_t front;
    uint64_t pid, began_ns, seen_ns;
    char model[sizeof((struct run *)0)->model];
    uint64_t requests, context, busy_ns;
    struct reload before;
};

/* Zeroed, it has seen nothing. */
struct reloads {
    struct load loads[LOADS_KEPT]; /* the latest of each model */
};

/* Fills snapshot->reload. `parent` is the engine's. */
void reloads_see(struct reloads *reloads, pid_t parent, struct snapshot *snapshot);
