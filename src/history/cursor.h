/* Reads a span of a history as one series of snapshots. Where some are missing or left out, the
 * engines end, and begin again with a baseline. */
#pragma once

#include "history/history.h"
#include "recording/reader.h"

enum cursor_state {
    CURSOR_BUSY,    /* advance it again */
    CURSOR_WAITING, /* for the history's pipe, or its writer */
    CURSOR_READY,   /* `next` is filled */
    CURSOR_ENDED,
    CURSOR_FAILED, /* `note` is the error */
};

/* Set the first three and zero the rest, then start it. */
struct cursor {
    struct history *history;
    struct wall_span span;
    bool follows; /* at the end of a folder it waits for more */

    enum cursor_state state;
    const struct snapshot *next;
    struct error note; /* a warning, to be emptied by whoever tells it */

    struct reader reader;
    uint64_t number, warned_number; /* of files */
    uint64_t refreshed_ns;
    bool is_in_step; /* `given` has what the reader had before its next snapshot */
    bool has_given, is_in_round;
    uint64_t position_ns;
    struct given {
        bool is_present;
        uint64_t elapsed_ns, wall_ns;
    } given[MOST_ENGINE_INDEXES];
    struct snapshot inserted;
};

/* With the first file that has at least this number. */
void cursor_start(struct cursor *cursor, uint64_t number);

void cursor_advance(struct cursor *cursor);
void cursor_close(struct cursor *cursor);
