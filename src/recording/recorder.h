/* Writing a series of snapshots. */
#pragma once

#include "model/snapshot.h"

struct recorder;

/* `fd` becomes the recorder's. It may be a pipe. */
struct recorder *recorder_open(int fd, struct error *error);
bool recorder_write(struct recorder *recorder, const struct snapshot *snapshot,
                    struct error *error);
void recorder_close(struct recorder *recorder);
