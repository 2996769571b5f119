/* Bounded reads of small files, and files that belong to the person who ran us. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

/* Reads up to size - 1 bytes of a procfs-like file and ends them with a NUL.
 * Returns their number, or -1 with errno set. `dir` may be AT_FDCWD. */
ssize_t file_read(int dir, const char *path, char *text, size_t size);

/* Opens a path that someone else controls, if it is a regular file and, unless that is 0, has this
 * inode. Returns -1 with errno set, to ESTALE for another file. */
int file_open_regular(int dir, const char *path, uint64_t inode);

bool file_is_same(const struct stat *one, const struct stat *other);

/* Returns how many bytes went out, and sets errno if that is not all. */
size_t file_write(int fd, const void *bytes, size_t size);
bool file_write_all(int fd, const void *bytes, size_t size);

/* Opens `path` for writing; `flags` is O_EXCL or 0. Under sudo, a file that this call makes goes
 * to the calling user. Returns -1 with errno set. */
int file_create(const char *path, int flags);

/* Likewise for a folder, and follows no link. */
int file_open_folder(int dir, const char *path, bool *is_new);

/* For scratch data: beside `path` if it can, since /tmp may be memory. Or -1 with errno set. */
int file_create_nameless(const char *path);

/* Under sudo, what we make belongs to the calling user. */
void file_give_to_caller(int fd);

/* The user behind sudo; false when we do not run under it. */
bool sudo_caller(uid_t *uid, gid_t *gid);

/* In a child that is about to run a program for that user. True also when there is none. */
bool become_caller(void);

/* Closes an open descriptor and sets it to -1. */
void file_close(int *fd);
