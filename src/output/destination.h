/* Every file that ggmltop writes is a destination. An old file keeps its contents until the first
 * write, and is then replaced in place, so that its owner, its links and `tail -f` stay with it. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "util/error.h"

/* Zeroed, it is closed. */
struct destination {
    char *name;
    int fd;
    bool is_file;   /* a regular one, so a write never blocks */
    bool holds_old; /* what was there before has not been replaced yet */
    bool is_new;    /* we made it, and remove it again if it stays empty */
    off_t begun_at; /* its size at destination_begin */
    /* May be null. It is asked just before the old contents go, and true refuses the write. */
    bool (*must_keep)(const char *path, struct error *why);
};

enum { DESTINATION_FOLDER = 1 /* must be new or empty */, DESTINATION_UNUSED_NAME = 2 };

/* The functions below give only the `cause` of a failure. This makes it a message, and is false. */
bool destination_fail(struct error *error, const char *path, const struct error *cause);

/* "-" is standard output. With DESTINATION_UNUSED_NAME, it takes the first of PATH, PATH-2,
 * PATH-3... that is free, with the number before the extension. */
bool destination_open(struct destination *destination, const char *path, int flags,
                      struct error *cause);

/* A file gets all of the bytes or none. */
bool destination_write(struct destination *destination, const void *bytes, size_t size,
                       struct error *cause);

/* For contents too large for memory. `begin` gives a descriptor to write them to, or -1 and errno.
 * `end` takes it back, and unless `is_whole` leaves the destination as it was and tells errno. */
int destination_begin(struct destination *destination);
bool destination_end(struct destination *destination, int fd, bool is_whole, struct error *cause);

/* False if the file system only now tells that a write was lost. */
bool destination_close(struct destination *destination, struct error *cause);

/* ggmltop-DATE-TIME`suffix`, as the screen's keys name their files. */
void destination_dated_name(char *name, size_t size, time_t when, const char *suffix);

/* Writes a new file of such a name in the working folder. `message` tells its name, or why it
 * failed. */
bool destination_save_dated(time_t when, const char *suffix, const void *bytes, size_t size,
                            struct error *message);

/* Replaces `path` by renaming, so that no reader sees half of it. With null for `bytes`, it only
 * proves that it can. */
bool destination_swap(const char *path, const void *bytes, size_t size, struct error *cause);
