#include "output/timeline.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/file.h"
#include "util/text.h"

enum { MOST_NUMBERS = 10000 };

void timeline_give_to_caller(int fd)
{
    uid_t uid;
    gid_t gid;
    /* A file system with no owners refuses, and the file is still good. */
    if (fd >= 0 && sudo_caller(&uid, &gid) && fchown(fd, uid, gid) != 0)
        errno = 0;
}

int timeline_open_folder(int dir, const char *path, bool *is_new)
{
    *is_new = mkdirat(dir, path, 0777) == 0;
    if (!*is_new && errno != EEXIST)
        return -1;
    int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (*is_new)
        timeline_give_to_caller(fd);
    return fd;
}

static bool is_empty_and_writable(const char *path)
{
    DIR *dir = opendir(path);
    if (!dir)
        return false;
    unsigned entries = 0;
    for (struct dirent *entry; !entries && (entry = readdir(dir));)
        entries += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    closedir(dir);
    errno = ENOTEMPTY;
    return !entries && eaccess(path, W_OK) == 0;
}

bool timeline_place_open(struct timeline_place *place, const struct timeline_class *class,
                         const char *path, bool must_be_new)
{
    *place = (struct timeline_place){ .class = class, .fd = -1 };
    bool exists = lstat(path, &(struct stat){ 0 }) == 0;
    if (exists && must_be_new) {
        errno = EEXIST;
        return false;
    }
    place->is_new = !exists;
    if (!class->is_folder)
        place->fd = file_create(path, exists ? 0 : O_EXCL);
    else if (!exists || is_empty_and_writable(path))
        place->fd = timeline_open_folder(AT_FDCWD, path, &place->is_new);
    if (place->fd >= 0)
        place->path = xstrdup(path);
    return place->fd >= 0;
}

bool timeline_place_open_free(struct timeline_place *place, const struct timeline_class *class,
                              const char *path)
{
    char *whole = xstrdup(path);
    for (size_t length = strlen(whole); length > 1 && whole[length - 1] == '/';)
        whole[--length] = '\0';
    const char *name = text_base_name(whole), *dot = strrchr(name, '.');
    const char *extension = dot && dot != name ? dot : strchr(name, '\0');
    bool opened = timeline_place_open(place, class, whole, true);
    for (unsigned number = 2; !opened && errno == EEXIST && number < MOST_NUMBERS; number++) {
        char *numbered = xasprintf("%.*s-%u%s", (int)(extension - whole), whole, number, extension);
        opened = timeline_place_open(place, class, numbered, true);
        free(numbered);
    }
    free(whole);
    return opened;
}

void timeline_place_close(struct timeline_place *place)
{
    if (!place->path)
        return;
    if (place->is_new)
        remove(place->path);
    file_close(&place->fd);
    free(place->path);
    place->path = NULL;
}
