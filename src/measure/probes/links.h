/* The links that put the BPF programs into a process. Closing them, or our death, takes them out.
 */
#pragma once

#include <pthread.h>

#include "measure/probes/programs.h"
#include "target/engine.h"

/* Zeroed, it has none. */
struct links {
    LIST_OF(int) open;
    LIST_OF(pthread_t) closers;
    uint64_t closing_cpu_ns; /* that the closers have taken, all told */
};

/* Probes the library's sites of one group. */
bool links_open(const struct probes *probes, pid_t pid, int fd, const struct library *library,
                enum site_group group, struct links *links, struct error *error);

/* In the background, since each link takes up to a quarter second to close. */
void links_close(struct links *links);

/* With `wait`, it returns once they have closed. */
bool links_are_closing(struct links *links, bool wait);

/* Leaves the closing ones to themselves. */
void links_abandon(struct links *links);
