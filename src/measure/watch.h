/* Everything that is measured of one process, from attaching to it until it ends. */
#pragma once

#include "measure/arrival.h"
#include "measure/estimate/counts.h"
#include "measure/instrument.h"
#include "measure/memory/account.h"
#include "measure/requests/clients.h"
#include "sensors/threads.h"
#include "target/engine_settings.h"

struct watch {
    struct process process; /* pid 0: nothing is watched */
    struct proc_stat stat;
    int exit_fd;     /* readable once it has ended; -1 on old kernels */
    int wait_status; /* once it has; -1 if that cannot be had */
    struct engine engine;
    uint64_t code_size, whole_size, next_model_ns; /* as of the last look at its mappings */
    uint64_t descriptors;                          /* the size of its table of them */
    uint64_t steady_checks;                        /* since its size last changed */
    plain_files *plain;
    struct instrument *instrument; /* or null */
    bool probed, reported;
    struct error probe_error;
    struct arrival arrival;
    struct threads threads;
    struct engine_settings settings;
    struct counts counts;
    struct request_tracker requests;
    struct clients clients;
    struct memory_account memory;
    struct totals charged; /* for the probes' cost so far */
    double probes_ns;
    uint64_t poll_ns, taken_ns; /* when its records are next taken, and when they were */
    bool has_loaded;
};

/* The process to watch, and when it was last known to have no ggml, or 0. */
struct newcomer {
    pid_t pid;
    uint64_t clear_ns;
    bool is_held; /* by the load stop */
};

bool watch_open(struct watch *watch, struct newcomer newcomer, struct instrument *instrument,
                plain_files *plain, struct error *error);

/* Looks for an exit, an exec and new libraries. `is_held`: by the load stop, as it has one. */
void watch_check(struct watch *watch, bool is_held);

/* For one that has had no steps, so that nothing is lost. */
void watch_change_instrument(struct watch *watch, struct instrument *instrument);

bool watch_has_steps(const struct watch *watch);
bool watch_has_many_records(const struct watch *watch); /* that have not been taken */
bool watch_has_ended(const struct watch *watch);

/* Takes in the engine's records and samples. It is due at `tend_ns`, and may be called earlier. */
void watch_poll(struct watch *watch);

/* `no_probes` is why there is no instrument. */
void watch_report(struct watch *watch, const char *no_probes, struct snapshot *snapshot);

/* After that, and after the sensors, which give the limits. */
void watch_report_memory(struct watch *watch, struct snapshot *snapshot);

void watch_close(struct watch *watch);
