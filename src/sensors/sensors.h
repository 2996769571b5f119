/* Fills the parts of a snapshot that model/machine.h describes. */
#pragma once

#include "model/snapshot.h"
#include "target/process.h"

struct sensors;

/* `events` are SYSTEM:NAME tracepoints, ended by a null. Fails if one is unknown.
 * The environment's GGMLTOP_SYSFS names a folder to read in place of /sys. */
struct sensors *sensors_open(const char *const *events, struct error *error);

/* The same, on other trees than /sys and /proc. */
struct sensors *sensors_open_at(const char *sysfs, const char *procfs, const char *const *events,
                                struct error *error);

/* The time between reads, which the buffers of samples must last. A second until this is called. */
void sensors_set_interval(struct sensors *sensors, uint64_t interval_ns);

/* Allows that, when the engine is idle and no figure is remembered. */
void sensors_measure_bandwidth(struct sensors *sensors);

/* Starts again on this process, which outlives the next call. Null lets go of the last one. */
void sensors_attach(struct sensors *sensors, const struct process *process);

void sensors_sample_functions(struct sensors *sensors, bool wanted);

/* Once an interval, after the rest of the snapshot is filled. The process may be gone. */
void sensors_read(struct sensors *sensors, struct snapshot *snapshot);

void sensors_close(struct sensors *sensors);
