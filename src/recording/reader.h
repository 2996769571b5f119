/* A recording in a file or a pipe, read one snapshot at a time without blocking. */
#pragma once

#include <sys/types.h>

#include "recording/decoder.h"

enum tape_state {
    TAPE_WAITING, /* for `pipe` to be readable */
    TAPE_READY,   /* `next` is filled */
    TAPE_ENDED,   /* `note` is a warning, or empty */
    TAPE_FAILED,  /* `note` is the error */
};

struct tape {
    enum tape_state state;
    struct snapshot next;
    struct error note;
    int pipe; /* -1 for a file, and once the pipe has closed */

    char *name;
    int file; /* or the copy of what the pipe has given; -1 if none is kept */
    off_t start, offset;
    struct decoder *decoder;
    size_t snapshots;
};

/* "-" is standard input. To be rewindable, a pipe is copied as it is read. */
bool tape_open(struct tape *tape, const char *path, bool rewindable, struct error *error);

/* Moves on from a state of waiting or ready. */
void tape_advance(struct tape *tape);

void tape_rewind(struct tape *tape);
void tape_close(struct tape *tape);
