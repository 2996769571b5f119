/* What a source is to measure, on this machine or on another. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "measure/instrument_kind.h"
#include "measure/launch/launch_output.h"

struct measure_settings {
    pid_t pid; /* 0: the command, all engines, or else the busiest */
    bool all;
    char **command; /* ends with a null; may be null */
    enum launch_output output;
    bool is_trial; /* as in struct launch_plan */
    uint64_t interval_ms;
    double overhead_pct;
    enum instrument_kind instrument;
    bool functions, gpu_ops;
    double bandwidth_gb_per_s; /* 0: it is to be measured */
    const char *const *events; /* ends with a null */
};

/* Which device to reach, and what to ask of it. */
struct remote_settings {
    const char *ssh;    /* the host, or null for adb */
    const char *adb;    /* the serial, or "" for adb's own choice */
    const char *run_as; /* an Android package, or null */
    struct measure_settings measure;
    bool list_targets, check; /* in place of measuring */
    bool is_unattended;       /* the login runs in the background, and may ask for nothing */
};
