/* The files of a history that is being written: the open one, the room on the disk, and which of
 * the old ones go. On a full disk, bytes that cannot be written wait in memory. */
#pragma once

#include <aio.h>

#include "history/index.h"
#include "history/writer.h"

enum { OPEN_FILE, ENDED_FILE, SYNCS };

struct store {
    struct history *history;
    struct keep keep;
    uint64_t file_bytes; /* from which a file is full */
    uint64_t room;       /* for all files: less than is to be kept while the disk is nearly full */

    uint64_t number; /* of the open file, or of the last */
    bool is_open;
    struct history_file file; /* until it is made */
    int fd;                   /* -1 until then */
    off_t written, reserved;
    struct bytes unwritten; /* the writer appends here */
    bool is_room_futile;    /* a file was deleted for room, and gave none */
    int failure;            /* errno of the last write, or 0 */

    struct aiocb syncs[SYNCS]; /* the descriptor is -1 while none is under way */
    bool needs_sync;
};

/* Completes the files that a killed writer left. */
void store_open(struct store *store, struct history *history, struct keep keep);

/* The latest file that a writer made and that has a snapshot, or null. */
struct history_file *store_latest(const struct store *store);

void store_begin_file(struct store *store, uint64_t wall_ns);

/* Writes what it can, and deletes what is too old or too much. `extent` is the open file's. */
void store_flush(struct store *store, const struct file_extent *extent, uint64_t position_ns);

/* Whether the open file has all of its bytes, and there is room for another. */
bool store_can_begin_file(const struct store *store);

/* Whether someone has deleted the open file. */
bool store_has_lost_file(const struct store *store);

void store_end_file(struct store *store, struct index *index);
void store_close(struct store *store);
