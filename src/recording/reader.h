/* A recording in a file or a pipe, read one snapshot at a time without blocking. */
#pragma once

#include <sys/types.h>

#include "recording/decoder.h"

enum reader_state {
    READER_WAITING, /* for `pipe` to be readable */
    READER_READY,   /* `next` is filled */
    READER_ENDED,   /* `note` is a warning, or empty */
    READER_FAILED,  /* `note` is the error */
};

struct reader {
    enum reader_state state;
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
bool reader_open(struct reader *reader, const char *path, bool rewindable, struct error *error);

/* Moves on from a state of waiting or ready. */
void reader_advance(struct reader *reader);

void reader_rewind(struct reader *reader);
void reader_close(struct reader *reader);
