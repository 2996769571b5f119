/* Fills the parts of a snapshot that model/machine.h describes. */
#pragma once

#include "model/snapshot.h"
#include "target/process.h"

struct sensors;

struct sensor_settings {
    const char *const *events;  /* SYSTEM:NAME tracepoints, ended by a null */
    uint64_t interval_ns;       /* between reads, which the buffers of samples must last */
    bool measures_bandwidth;    /* when the engine is idle and no figure is remembered */
    const char *sysfs, *procfs; /* null: /sys, or the folder that GGMLTOP_SYSFS names, and /proc */
};

/* Fails if an event is unknown. */
struct sensors *sensors_open(struct sensor_settings settings, struct error *error);

/* Starts again on this process, which outlives the next call. Null lets go of the last one. */
void sensors_attach(struct sensors *sensors, const struct process *process);

void sensors_sample_functions(struct sensors *sensors, bool wanted);

/* Once an interval, after the rest of the snapshot is filled. The process may be gone. */
void sensors_read(struct sensors *sensors, struct snapshot *snapshot);

void sensors_close(struct sensors *sensors);
