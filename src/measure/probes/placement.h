/* Keeps the probes in an engine as the schedule would have them. */
#pragma once

#include "measure/instrument.h"
#include "measure/probes/links.h"
#include "measure/probes/probe_schedule.h"

struct probed_file {
    int fd;
    struct library library; /* only its sites */
    bool mapped, linked[GROUPS];
};

/* With the first three members set and the rest zeroed, it has no engine. */
struct placement {
    struct instrument *instrument;
    const struct probes *probes;
    double overhead_pct;
    struct links links[GROUPS];
    pid_t last_pid;

    /* Of the engine; zeroed with none. */
    struct placed_engine {
        pid_t pid;
        uint32_t inner_pid;
        int memory; /* for surveys, or -1 */
        LIST_OF(struct probed_file) files;
        struct schedule schedule;
        struct situation situation;
        struct totals charged;
        double tracing_ns, linking_ns; /* what windows have cost: the engine, and us */
    } engine;
};

bool placement_attach(struct placement *placement, const struct process *process,
                      const struct engine *engine, struct error *error);
void placement_release(struct placement *placement);

/* While resting no window is open, since nobody would close it. Waits for the probes to go. */
void placement_rest(struct placement *placement, bool resting);

/* Does what is due, and returns how long it may sleep unless the probes wake it. */
uint64_t placement_update(struct placement *placement);
