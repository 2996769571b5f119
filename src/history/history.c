/* The writer holds a flock on the folder. It and each follower also hold a read lock on a byte of
 * the folder, which the other side can test without taking it. All go when a process dies. */
#include "history/history.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "history/index.h"
#include "recording/reader.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define SERVICE_HISTORY "/var/lib/ggmltop"
#define NAME_AFTER_NUMBER "-%Y%m%dT%H%M%SZ.ggmltop"

enum { WRITER_BYTE, FOLLOWER_BYTE };
enum { MOST_DIGITS = 15, CATCH_UP_LOOKS = 100, CATCH_UP_PAUSE_US = 50000 };

const char *history_of_service(void)
{
    const char *path = secure_getenv("GGMLTOP_SERVICE_HISTORY");
    return path && path[0] ? path : SERVICE_HISTORY;
}

uint64_t history_number_of(const char *name)
{
    size_t digits = strspn(name, "0123456789");
    const char *end = strptime(name + digits, NAME_AFTER_NUMBER, &(struct tm){ 0 });
    return digits <= MOST_DIGITS && end && !*end && strlen(name) < HISTORY_NAME_SIZE
               ? strtoull(name, NULL, 10)
               : 0;
}

void history_name_file(struct history_file *file, uint64_t wall_ns)
{
    time_t seconds = (time_t)(wall_ns / NS_PER_S);
    size_t length = (size_t)snprintf(file->name, sizeof file->name, "%06" PRIu64, file->number);
    strftime(file->name + length, sizeof file->name - length, NAME_AFTER_NUMBER,
             gmtime_r(&seconds, &(struct tm){ 0 }));
}

static bool lock_byte(const struct history *history, int command, short type, off_t byte)
{
    struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };
    return history->folder >= 0 && fcntl(history->folder, command, &lock) == 0 &&
           lock.l_type != F_UNLCK;
}

bool history_is_written(const struct history *history)
{
    return history->pipe >= 0 || history->has_own_writer ||
           lock_byte(history, F_OFD_GETLK, F_WRLCK, WRITER_BYTE);
}

bool history_is_followed(const struct history *history)
{
    return history->has_own_follower || lock_byte(history, F_OFD_GETLK, F_WRLCK, FOLLOWER_BYTE);
}

void history_follow(struct history *history)
{
    history->has_own_follower = true;
    lock_byte(history, F_OFD_SETLK, F_RDLCK, FOLLOWER_BYTE);
}

struct history_file *history_file_from(const struct history *history, uint64_t number)
{
    FOR_EACH (file, history->files)
        if (file->number >= number)
            return file;
    return NULL;
}

struct history_file *history_file_numbered(const struct history *history, uint64_t number)
{
    struct history_file *file = history_file_from(history, number);
    return file && file->number == number ? file : NULL;
}

int history_open_file(const struct history *history, const struct history_file *file, int flags)
{
    if (history->folder < 0)
        return fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
    return openat(history->folder, file->name,
                  flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0640);
}

void history_read_file(struct history *history, const struct history_file *file,
                       struct reader *reader)
{
    char name[MESSAGE_SIZE];
    bool has_slash = history->folder < 0 || text_ends_with(history->name, "/");
    TEXT_FORMAT(name, "%.120s%s%s", history->name, has_slash ? "" : "/",
                history->folder < 0 ? "" : file->name);
    int fd = history_open_file(history, file, O_RDONLY), cause = errno;
    reader_open(reader, (struct reader_input){ history->folder < 0 ? history->name : name, fd,
                                               history->start, &history->pipe });
    if (fd < 0 && history->pipe < 0) {
        reader->state = READER_FAILED;
        fail(&reader->note, "cannot open %s: %s", name, strerror(cause));
    }
}

bool history_may_grow(const struct history *history, uint64_t number)
{
    return !history_file_from(history, number + 1) && history_is_written(history);
}

void history_gather(struct history *history, const struct history_file *file, struct reader *reader,
                    struct index *index)
{
    history_read_file(history, file, reader);
    for (reader_advance(reader); reader->state <= READER_READY; reader_advance(reader)) {
        if (reader->state == READER_WAITING)
            poll(&(struct pollfd){ .fd = history->pipe, .events = POLLIN }, 1, 100);
        else
            index_add(index, reader_latest(reader, run_engine_index(&reader->next.run)),
                      &reader->next, FILE_STRETCHES);
    }
}

/* Returns whether it has a snapshot. */
static bool read_extent(struct history *history, struct history_file *file, struct error *error)
{
    struct reader reader = { 0 };
    struct index index = { 0 };
    history_gather(history, file, &reader, &index);
    file->extent = index.extent;
    *error = reader.note;
    index_free(&index);
    reader_close(&reader);
    return file->extent.snapshots;
}

/* The file that is being written is read once, as its start is all that readers need to know. */
static void examine(struct history *history, struct history_file *file, off_t size)
{
    if (size == file->size)
        return;
    int fd = history_open_file(history, file, O_RDONLY);
    file->size = size;
    file->has_index = fd >= 0 && index_read_extent(&file->extent, fd, size);
    file_close(&fd);
    if (!file->has_index && !file->extent.snapshots)
        read_extent(history, file, &(struct error){ "" });
}

static int compare_files(const void *left, const void *right)
{
    const struct history_file *one = left, *other = right;
    return one->number == other->number
               ? strcmp(one->name, other->name)
               : (one->number > other->number) - (one->number < other->number);
}

static const struct history_file *find_file(const history_file_list *files,
                                            const struct history_file *file)
{
    return files->count ? bsearch(file, files->at, files->count, sizeof *file, compare_files)
                        : NULL;
}

static void replace_files(history_file_list *old, history_file_list files)
{
    if (files.count)
        qsort(files.at, files.count, sizeof *files.at, compare_files);
    LIST_FREE(*old);
    *old = files;
}

void history_refresh(struct history *history)
{
    int fd = history->folder < 0 ? -1 : openat(history->folder, ".", O_RDONLY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        file_close(&fd);
        return;
    }
    history_file_list files = { 0 }, strangers = { 0 };
    for (struct dirent *entry; (entry = readdir(folder));) {
        struct history_file file = { .number = history_number_of(entry->d_name), .fd = -1 };
        TEXT_SET(file.name, entry->d_name);
        const struct history_file *known = find_file(&history->files, &file);
        known = known ? known : find_file(&history->strangers, &file);
        file = known ? *known : file;
        if (!file.has_index) {
            struct stat status;
            if (!file.number || fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
                !S_ISREG(status.st_mode))
                continue;
            examine(history, &file, status.st_size);
        }
        bool is_stranger = file.extent.snapshots && file.extent.file != file.number;
        *LIST_ADD(*(is_stranger ? &strangers : &files)) = file;
    }
    closedir(folder);
    replace_files(&history->files, files);
    replace_files(&history->strangers, strangers);
}

void history_forget_file(struct history *history, struct history_file *file)
{
    file_close(&file->fd);
    size_t later = (size_t)(history->files.at + --history->files.count - file);
    memmove(file, file + 1, later * sizeof *file);
}

bool history_catch_up(struct history *history)
{
    if (history->is_plain || !history->files.count || !history_is_written(history))
        return false;
    const struct history_file before = history->files.at[history->files.count - 1];
    history_follow(history);
    for (int looks = 0; looks < CATCH_UP_LOOKS; looks++) {
        usleep(CATCH_UP_PAUSE_US);
        history_refresh(history);
        struct history_file *last = history_file_from(history, before.number + 1);
        last = last ? last : history_file_from(history, before.number);
        if (last && last->size && (last->number != before.number || last->size != before.size))
            return read_extent(history, last, &(struct error){ "" });
    }
    return false;
}

bool history_times(struct history *history, struct wall_span *times, struct error *error)
{
    struct history_file *first = history->files.at;
    if (history->is_plain && !first->extent.snapshots && !read_extent(history, first, error))
        return false;
    *times = (struct wall_span){ UINT64_MAX, 0 };
    FOR_EACH (file, history->files) {
        if (!file->extent.snapshots)
            continue;
        times->from_ns = MIN(times->from_ns, file->extent.first_wall_ns);
        times->to_ns = MAX(times->to_ns, file->extent.last_wall_ns);
    }
    return times->from_ns <= times->to_ns || history_tell_empty(history, error);
}

bool history_tell_empty(const struct history *history, struct error *error)
{
    return fail(error,
                history->files.count || history_is_written(history)
                    ? "%s has no snapshot that can be read"
                    : "%s is a folder with no history in it: name a recording, or keep one there "
                      "with --history",
                history->name);
}

bool history_file_has(const struct history_file *file, struct wall_span span)
{
    const struct file_extent *extent = &file->extent;
    return extent->snapshots && extent->first_wall_ns < span.to_ns &&
           (extent->last_wall_ns > span.from_ns || !span.from_ns);
}

bool history_file_may_meet(const struct history_file *file, struct wall_span span)
{
    return !file->has_index || history_file_has(file, span);
}

bool history_has(const struct history *history, struct wall_span span)
{
    FOR_EACH (file, history->files)
        if (history_file_has(file, span))
            return true;
    return false;
}

static struct history *new_history(const char *name)
{
    struct history *history = xcalloc(1, sizeof *history);
    *history = (struct history){ .name = xstrdup(name), .folder = -1, .pipe = -1 };
    return history;
}

struct history *history_in_memory(void)
{
    return new_history("the screen's own history");
}

/* Takes the descriptor. */
static bool take_input(struct history *history, int fd, bool is_reread, struct error *error)
{
    struct stat status;
    if ((history->pipe = fd) < 0 || fstat(fd, &status) != 0)
        return fail(error, "cannot open %s: %s", history->name, strerror(errno));
    if (isatty(fd))
        return fail(error, "%s is a terminal: name a recording, or pipe one in", history->name);
    if (S_ISDIR(status.st_mode) || S_ISREG(status.st_mode))
        history->pipe = -1;
    if (S_ISDIR(status.st_mode)) {
        history->folder = fd;
        history_refresh(history);
        return true;
    }
    struct history_file *file = LIST_ADD(history->files);
    *file = (struct history_file){ .number = 1, .fd = -1 };
    history->is_plain = true;
    if (S_ISREG(status.st_mode))
        history->start = lseek(file->fd = fd, 0, SEEK_CUR);
    else if (is_reread && (file->fd = memfd_create("recording", MFD_CLOEXEC)) < 0)
        return fail(error, "cannot keep a copy of %s: %s", history->name, strerror(errno));
    return true;
}

static struct history *keep_if(bool is_open, struct history *history, int cause)
{
    if (is_open)
        return history;
    history_close(history);
    errno = cause;
    return NULL;
}

struct history *history_open(const char *path, bool is_reread, struct error *error)
{
    bool is_stdin = strcmp(path, "-") == 0;
    struct history *history = new_history(is_stdin ? "standard input" : path);
    int fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                      : open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    int cause = fd < 0 ? errno : EINVAL;
    return keep_if(take_input(history, fd, is_reread, error), history, cause);
}

bool history_take_folder(struct history *history, struct error *error)
{
    const char *path = history->name;
    bool is_new = mkdir(path, 0750) == 0;
    int fd = is_new || errno == EEXIST ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd >= 0 && is_new)
        file_give_to_caller(fd);
    bool is_taken = fd >= 0 && faccessat(fd, ".", W_OK | X_OK, AT_EACCESS) == 0 &&
                    flock(fd, LOCK_EX | LOCK_NB) == 0;
    if (!is_taken) {
        fail(error, "cannot keep a history in %s: %s", path,
             errno == EWOULDBLOCK ? "another ggmltop is writing there; --replay reads it"
                                  : strerror(errno));
        file_close(&fd);
        return false;
    }
    file_close(&history->folder);
    history->folder = fd;
    lock_byte(history, F_OFD_SETLK, F_RDLCK, WRITER_BYTE);
    history_refresh(history);
    return true;
}

struct history *history_open_to_write(const char *path, struct error *error)
{
    struct history *history = new_history(path);
    return keep_if(history_take_folder(history, error), history, EINVAL);
}

void history_close(struct history *history)
{
    if (!history)
        return;
    FOR_EACH (file, history->files)
        file_close(&file->fd);
    LIST_FREE(history->files);
    LIST_FREE(history->strangers);
    file_close(&history->folder);
    file_close(&history->pipe);
    free(history->name);
    free(history);
}
