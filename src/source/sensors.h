/* Fills the parts of a snapshot that model/machine.h describes. */
#pragma once

#include "model/snapshot.h"
#include "target/process.h"

struct sensors;

/* `events` are SYSTEM:NAME tracepoints, ended by a null. Fails if one is unknown. */
struct sensors *sensors_open(const char *const *events, struct error *error);

/* Starts again on this process, which outlives the next call. Null lets go of the last one. */
void sensors_attach(struct sensors *sensors, const struct process *process);

void sensors_sample_functions(struct sensors *sensors, bool wanted);

/* Once an interval, after the rest of the snapshot is filled. The process may be gone. */
void sensors_read(struct sensors *sensors, struct snapshot *snapshot);

void sensors_close(struct sensors *sensors);
