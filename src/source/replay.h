/* A recording, read back as a source. */
#pragma once

#include "source/source.h"

/* "-" is standard input. A paced replay keeps the recording's time; otherwise it runs flat out. */
struct source *replay_open(const char *path, bool paced, struct error *error);
