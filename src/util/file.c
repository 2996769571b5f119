#include "util/file.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/alloc.h"

ssize_t file_read(int dir, const char *path, char *text, size_t size)
{
    text[0] = '\0';
    int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return -1;
    ssize_t length = read(fd, text, size - 1);
    int cause = errno;
    close(fd);
    errno = cause;
    text[length < 0 ? 0 : length] = '\0';
    return length;
}

/* Opening a device or a FIFO has effects, so look through O_PATH first. */
int file_open_regular(int dir, const char *path, uint64_t inode)
{
    int handle = openat(dir, path, O_PATH | O_CLOEXEC), fd = -1;
    if (handle < 0)
        return -1;
    struct stat status;
    int cause = ESTALE;
    if (fstat(handle, &status) == 0 && S_ISREG(status.st_mode) &&
        (!inode || status.st_ino == inode)) {
        char again[32];
        snprintf(again, sizeof again, "/proc/self/fd/%d", handle);
        fd = open(again, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        cause = errno;
    }
    close(handle);
    errno = cause;
    return fd;
}

bool file_is_same(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

size_t file_write(int fd, const void *bytes, size_t size)
{
    size_t done = 0;
    while (done < size) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, size - done));
        if (written < 0)
            break;
        done += (size_t)written;
    }
    return done;
}

bool file_write_all(int fd, const void *bytes, size_t size)
{
    return file_write(fd, bytes, size) == size;
}

int file_create(const char *path, int flags)
{
    const int writing = O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY;
    int fd = open(path, writing | O_EXCL, 0666);
    if (fd < 0)
        return errno == EEXIST && !(flags & O_EXCL) ? open(path, writing, 0666) : -1;
    file_give_to_caller(fd);
    return fd;
}

int file_open_folder(int dir, const char *path, bool *is_new)
{
    *is_new = mkdirat(dir, path, 0777) == 0;
    if (!*is_new && errno != EEXIST)
        return -1;
    int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (*is_new)
        file_give_to_caller(fd);
    return fd;
}

static int create_and_unlink(const char *stem)
{
    char *name = xasprintf("%s.XXXXXX", stem);
    int fd = mkostemp(name, O_CLOEXEC);
    if (fd >= 0)
        unlink(name);
    free(name);
    return fd;
}

int file_create_nameless(const char *path)
{
    int fd = create_and_unlink(path);
    return fd >= 0 ? fd : create_and_unlink(P_tmpdir "/ggmltop");
}

void file_give_to_caller(int fd)
{
    uid_t uid;
    gid_t gid;
    /* A file system with no owners, such as FAT, refuses, and the file is still good. */
    if (fd >= 0 && sudo_caller(&uid, &gid) && fchown(fd, uid, gid) != 0)
        errno = 0;
}

bool sudo_caller(uid_t *uid, gid_t *gid)
{
    const char *user = getenv("SUDO_UID"), *group = getenv("SUDO_GID");
    if (geteuid() != 0 || !user || !group)
        return false;
    *uid = (uid_t)strtoul(user, NULL, 10);
    *gid = (gid_t)strtoul(group, NULL, 10);
    return *uid != 0;
}

bool become_caller(void)
{
    uid_t uid;
    gid_t gid;
    if (!sudo_caller(&uid, &gid))
        return true;
    const struct passwd *user = getpwuid(uid);
    if (user) {
        setenv("HOME", user->pw_dir, true);
        setenv("USER", user->pw_name, true);
        setenv("LOGNAME", user->pw_name, true);
    }
    /* With no entry for the user, as on Android, the groups that we came with are the user's. */
    return (!user || initgroups(user->pw_name, gid) == 0) && setgid(gid) == 0 && setuid(uid) == 0;
}

void file_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}
