#include "output/destination.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "util/file.h"
#include "util/list.h"
#include "util/text.h"

enum { MOST_NUMBERS = 10000 };

bool destination_fail(struct error *error, const char *path, const struct error *cause)
{
    return fail(error, "cannot write %s: %s", strcmp(path, "-") == 0 ? "to standard output" : path,
                cause->text);
}

static bool fail_with_errno(struct error *cause)
{
    return fail(cause, "%s", strerror(errno));
}

static bool is_empty_and_writable(const char *folder)
{
    DIR *dir = opendir(folder);
    if (!dir)
        return false;
    unsigned entries = 0;
    for (struct dirent *entry; !entries && (entry = readdir(dir));)
        entries += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    closedir(dir);
    errno = ENOTEMPTY;
    return !entries && eaccess(folder, W_OK) == 0;
}

/* Opening /dev/stdout anew would write over what `>>` was meant to keep. Returns -1 for none. */
static int standard_stream(const char *path)
{
    struct stat named, stream;
    if (strcmp(path, "-") == 0)
        return STDOUT_FILENO;
    if (stat(path, &named) != 0 || S_ISCHR(named.st_mode))
        return -1;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (fstat(fd, &stream) == 0 && file_is_same(&named, &stream))
            return fd;
    return -1;
}

/* Sets errno. */
static bool open_path(struct destination *destination, const char *path, int flags)
{
    int stream = flags ? -1 : standard_stream(path), fd = -1;
    bool exists = stream >= 0 || lstat(path, &(struct stat){ 0 }) == 0, is_new = !exists;
    if (stream >= 0)
        fd = fcntl(stream, F_DUPFD_CLOEXEC, 0);
    else if (exists && (flags & DESTINATION_UNUSED_NAME))
        errno = EEXIST;
    else if (!(flags & DESTINATION_FOLDER))
        fd = file_create(path, exists ? 0 : O_EXCL);
    else if (!exists || is_empty_and_writable(path))
        fd = file_open_folder(AT_FDCWD, path, &is_new);
    if (fd < 0)
        return false;
    struct stat status;
    bool is_file = fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
    *destination = (struct destination){
        .name = xstrdup(path),
        .fd = fd,
        .is_file = is_file,
        .holds_old = is_file && stream < 0 && status.st_size > 0,
        .is_new = is_new,
    };
    return true;
}

static bool open_unused(struct destination *destination, const char *path, int flags)
{
    char *whole = xstrdup(path);
    for (size_t length = strlen(whole); length > 1 && whole[length - 1] == '/';)
        whole[--length] = '\0';
    const char *name = text_base_name(whole), *dot = strrchr(name, '.');
    const char *extension = dot && dot != name ? dot : strchr(name, '\0');
    bool opened = open_path(destination, whole, flags);
    for (unsigned number = 2; !opened && errno == EEXIST && number < MOST_NUMBERS; number++) {
        char *numbered = xasprintf("%.*s-%u%s", (int)(extension - whole), whole, number, extension);
        opened = open_path(destination, numbered, flags);
        free(numbered);
    }
    free(whole);
    return opened;
}

bool destination_open(struct destination *destination, const char *path, int flags,
                      struct error *cause)
{
    *destination = (struct destination){ 0 };
    return (flags & DESTINATION_UNUSED_NAME ? open_unused : open_path)(destination, path, flags) ||
           fail_with_errno(cause);
}

/* Whether `size` bytes fit beside the old ones. A file system that cannot tell is trusted. */
static bool has_room(int fd, size_t size)
{
    struct rlimit limit;
    struct stat old;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
        errno = EFBIG;
        return false;
    }
    if (fstat(fd, &old) != 0)
        return false;
    off_t end = roundup(old.st_size, MAX(old.st_blksize, 1));
    if (fallocate(fd, FALLOC_FL_KEEP_SIZE, end, (off_t)size) == 0 ||
        (errno != ENOSPC && errno != EDQUOT))
        return true;
    int full = errno;
    if (ftruncate(fd, old.st_size) == 0) /* gives back the part that was granted */
        errno = full;
    return false;
}

static bool drop_old(struct destination *destination, size_t size, struct error *cause)
{
    char path[32];
    TEXT_FORMAT(path, "/proc/self/fd/%d", destination->fd);
    if (destination->must_keep && destination->must_keep(path, cause))
        return false;
    if (!has_room(destination->fd, size) || ftruncate(destination->fd, 0) != 0)
        return fail_with_errno(cause);
    destination->holds_old = false;
    return true;
}

/* Unless another writer of the same file has added to it since. */
static void take_back(int fd, off_t size)
{
    struct stat status;
    off_t end = lseek(fd, 0, SEEK_CUR);
    if (size > 0 && fstat(fd, &status) == 0 && status.st_size == end &&
        ftruncate(fd, end - size) == 0)
        lseek(fd, end - size, SEEK_SET);
}

bool destination_write(struct destination *destination, const void *bytes, size_t size,
                       struct error *cause)
{
    if (destination->holds_old && !drop_old(destination, size, cause))
        return false;
    size_t done = file_write(destination->fd, bytes, size);
    if (done == size)
        return true;
    fail_with_errno(cause);
    if (destination->is_file)
        take_back(destination->fd, (off_t)done);
    return false;
}

int destination_begin(struct destination *destination)
{
    struct stat status;
    if (fstat(destination->fd, &status) != 0)
        return -1;
    destination->begun_at = status.st_size;
    return destination->holds_old ? file_create_nameless(destination->name)
                                  : fcntl(destination->fd, F_DUPFD_CLOEXEC, 0);
}

static bool copy_from(struct destination *destination, int fd, struct error *cause)
{
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    void *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return fail_with_errno(cause);
    bool copied = destination_write(destination, bytes, size, cause);
    munmap(bytes, size);
    return copied;
}

bool destination_end(struct destination *destination, int fd, bool is_whole, struct error *cause)
{
    if (!is_whole)
        fail_with_errno(cause);
    if (is_whole && destination->holds_old)
        is_whole = copy_from(destination, fd, cause);
    else if (!is_whole && !destination->holds_old && destination->is_file)
        take_back(destination->fd, lseek(destination->fd, 0, SEEK_CUR) - destination->begun_at);
    file_close(&fd);
    return is_whole;
}

/* A folder that holds anything resists removal by itself. */
static bool is_ours_and_empty(const struct destination *destination)
{
    struct stat opened, named;
    return destination->is_new && fstat(destination->fd, &opened) == 0 &&
           lstat(destination->name, &named) == 0 && file_is_same(&opened, &named) &&
           (S_ISDIR(opened.st_mode) || !opened.st_size);
}

bool destination_close(struct destination *destination, struct error *cause)
{
    if (!destination->name)
        return true;
    if (is_ours_and_empty(destination))
        remove(destination->name);
    bool closed = close(destination->fd) == 0 || fail_with_errno(cause);
    free(destination->name);
    *destination = (struct destination){ 0 };
    return closed;
}

void destination_dated_name(char *name, size_t size, time_t when, const char *suffix)
{
    char date[32] = "";
    struct tm parts;
    if (localtime_r(&when, &parts))
        strftime(date, sizeof date, "-%Y%m%d-%H%M%S", &parts);
    text_format(name, size, "ggmltop%s%s", date, suffix);
}

bool destination_save_dated(time_t when, const char *suffix, const void *bytes, size_t size,
                            struct error *message)
{
    char name[96];
    destination_dated_name(name, sizeof name, when, suffix);
    struct destination file;
    struct error cause;
    bool written = destination_open(&file, name, DESTINATION_UNUSED_NAME, &cause);
    if (written) {
        TEXT_SET(name, file.name);
        written = destination_write(&file, bytes, size, &cause);
    }
    if (!destination_close(&file, &cause) || !written)
        return fail(message, "Cannot write %s: %s", name, cause.text);
    TEXT_FORMAT(message->text, "Wrote %s", name);
    return true;
}

bool destination_swap(const char *path, const void *bytes, size_t size, struct error *cause)
{
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return fail(cause, "it is not a regular file");
    /* Prometheus's collector reads only the names that end in .prom. */
    char *draft = xasprintf("%s.%d.tmp", path, getpid());
    unlink(draft);
    int fd = file_create(draft, O_EXCL);
    bool written = fd >= 0 && file_write_all(fd, bytes, size);
    written = (fd < 0 || close(fd) == 0) && written;
    written = written && (bytes ? rename(draft, path) : unlink(draft)) == 0;
    if (!written) {
        fail_with_errno(cause);
        unlink(draft);
    }
    free(draft);
    return written;
}
