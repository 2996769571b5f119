/* Writing a series of snapshots, and reading it back as a source. */
#pragma once

#include "source/source.h"

struct recorder;

/* `fd` becomes the recorder's. It may be a pipe. */
struct recorder *recorder_open(int fd, struct error *error);
bool recorder_write(struct recorder *recorder, const struct snapshot *snapshot,
                    struct error *error);
void recorder_close(struct recorder *recorder);

/* "-" is standard input. A paced replay keeps the recording's time; otherwise it runs flat out. */
struct source *replay_open(const char *path, bool paced, struct error *error);
