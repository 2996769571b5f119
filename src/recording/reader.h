/* A recording in a file or a pipe, read one snapshot at a time without blocking. */
#pragma once

#include <sys/types.h>

#include "recording/decoder.h"

enum reader_state {
    READER_WAITING, /* for the pipe to be readable, or the file to grow */
    READER_READY,   /* `next` is filled, and has its position */
    READER_ENDED,   /* `note` is a warning, or empty */
    READER_FAILED,  /* `note` is the error */
};

struct reader_input {
    const char *name;
    int file; /* which the reader closes. With a pipe, the copy of what that has given, or -1 */
    off_t start;
    int *pipe; /* closed at its end; may be null */
};

/* Zeroed, it is closed. */
struct reader {
    enum reader_state state;
    struct snapshot next;
    struct error note;
    bool grows;                      /* the caller's: the end of the file is no end yet */
    bool is_complete;                /* it had its end frame */
    LIST_OF(struct snapshot) latest; /* before `next`, by engine index: see reader_latest */

    char *name;
    struct reader_input input;
    off_t offset;
    struct decoder *decoder;
    size_t snapshots;
    struct position_clock {
        bool is_set;
        uint64_t read_ns, position_ns;
    } clocks[MOST_ENGINE_INDEXES], stamps;
    uint64_t position_ns;
    bool is_in_round;
};

/* Leaves it waiting. It closes one that is open. */
void reader_open(struct reader *reader, struct reader_input input);

/* Moves on from a state of waiting or ready. */
void reader_advance(struct reader *reader);

/* Of an engine, before `next`. Null if it has had none. */
const struct snapshot *reader_latest(const struct reader *reader, size_t engine_index);

/* Where the last whole frame ends. */
off_t reader_whole_size(const struct reader *reader);

void reader_close(struct reader *reader);
