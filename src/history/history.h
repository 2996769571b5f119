/* A history: recordings in a row, each of which opens on its own and ends with an index.
 * They are the files of a folder, files in memory, or one plain recording that has no index.
 * docs/history.md has the layout. */
#pragma once

#include <sys/types.h>

#include "model/snapshot.h"

enum { HISTORY_NAME_SIZE = 48 };

struct history_file {
    uint64_t number;
    char name[HISTORY_NAME_SIZE]; /* in the folder */
    int fd;                       /* if there is no folder; else -1 */
    off_t size;
    struct file_extent extent; /* of a file with no index, as it was when last read */
    bool has_index;
};

typedef LIST_OF(struct history_file) history_file_list;

struct history {
    char *name;                  /* for messages */
    int folder;                  /* or -1 */
    history_file_list files;     /* by number */
    history_file_list strangers; /* recordings and copies that only have the name of one */
    bool is_plain;               /* one recording, which may be of any release */
    off_t start;                 /* of that in its file */
    int pipe; /* that has more of it, or -1. Its file is then a copy of what has come, or -1 */
    bool has_own_writer, has_own_follower; /* in this process */
};

struct index;
struct reader;

/* A folder, a recording, or "-" for standard input. A pipe is copied if it is to be `reread`.
 * Null with errno set, if a call failed. */
struct history *history_open(const char *path, bool is_reread, struct error *error);

/* Empty, for a writer to fill. */
struct history *history_in_memory(void);

/* The service's: SERVICE_HISTORY, or for tests $GGMLTOP_SERVICE_HISTORY. */
const char *history_of_service(void);

void history_close(struct history *history); /* takes null */

/* Looks for files that have come or gone. Pointers to files do not outlast it, nor a write. */
void history_refresh(struct history *history);

/* The first with at least this number, and the one with just that. Null if there is none. */
struct history_file *history_file_from(const struct history *history, uint64_t number);
struct history_file *history_file_numbered(const struct history *history, uint64_t number);

/* A descriptor to close afterwards, or -1 with errno set. */
int history_open_file(const struct history *history, const struct history_file *file, int flags);

/* Opens the reader on a file. It may have failed already. */
void history_read_file(struct history *history, const struct history_file *file,
                       struct reader *reader);

/* Reads a file as far as it goes, into an index. The reader is left open, to tell how it ended. */
void history_gather(struct history *history, const struct history_file *file, struct reader *reader,
                    struct index *index);

/* Whether more may come: a writer is at work, or the pipe is open. */
bool history_is_written(const struct history *history);

bool history_may_grow(const struct history *history, uint64_t number); /* that file */

/* Asks the writer for every interval, also of idle engines, until the history is closed. */
void history_follow(struct history *history);

/* A writer holds back the snapshots of an idle time. This asks for them, and waits a few seconds at
 * most. Returns whether any came. */
bool history_catch_up(struct history *history);

/* The earliest and the latest wall time. It reads a plain recording to its end for that, so a pipe
 * must be one that is reread. False if there is no snapshot. */
bool history_times(struct history *history, struct wall_span *times, struct error *error);

/* Whether any interval ends in the span. Call history_times first. */
bool history_has(const struct history *history, struct wall_span span);

/* The same for one file. The second is also true where that cannot be told without reading it. */
bool history_file_has(const struct history_file *file, struct wall_span span);
bool history_file_may_meet(const struct history_file *file, struct wall_span span);

/* Says why it has no snapshot, and returns false. */
bool history_tell_empty(const struct history *history, struct error *error);

/* 0 unless it is the name of a history's file. */
uint64_t history_number_of(const char *name);

/* For the writer. The first makes the folder if need be, and fails if it has a writer. */
struct history *history_open_to_write(const char *path, struct error *error);
bool history_take_folder(struct history *history, struct error *error); /* again, once deleted */
bool history_is_followed(const struct history *history);
void history_name_file(struct history_file *file, uint64_t wall_ns);
void history_forget_file(struct history *history, struct history_file *file);
