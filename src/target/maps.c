#include "target/maps.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/file.h"
#include "util/text.h"

static const char deleted[] = " (deleted)";

bool mapping_parse(char *line, struct mapping *mapping)
{
    char *at;
    mapping->start = strtoull(line, &at, 16);
    if (*at != '-')
        return false;
    mapping->end = strtoull(at + 1, &at, 16);
    if (strnlen(at, 6) < 6 || mapping->end <= mapping->start)
        return false;
    mapping->executable = at[3] == 'x';
    mapping->offset = strtoull(at + 5, &at, 16);
    mapping->device = strtoull(at, &at, 16) << 32;
    if (*at != ':')
        return false;
    mapping->device |= strtoull(at + 1, &at, 16);
    mapping->inode = strtoull(at, &at, 10);
    mapping->path = at + strspn(at, " ");
    mapping->path[strcspn(mapping->path, "\n")] = '\0';
    if (text_ends_with(mapping->path, deleted))
        mapping->path[strlen(mapping->path) - strlen(deleted)] = '\0';
    return mapping->inode && mapping->path[0] == '/';
}

bool maps_read(const struct process *process, mapping_list *maps)
{
    maps_free(maps);
    int fd = openat(process->dir, "maps", O_RDONLY | O_CLOEXEC);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    if (!file) {
        file_close(&fd);
        return false;
    }
    char *line = NULL;
    size_t size = 0;
    for (struct mapping mapping; getline(&line, &size, file) > 0;) {
        if (!mapping_parse(line, &mapping))
            continue;
        mapping.path = xstrdup(mapping.path);
        *LIST_ADD(*maps) = mapping;
    }
    free(line);
    fclose(file);
    return true;
}

void maps_free(mapping_list *maps)
{
    FOR_EACH (mapping, *maps)
        free(mapping->path);
    LIST_FREE(*maps);
}

/* ggml loads each of its CPU back ends in turn to choose one, so another file of the same size may
 * have taken the addresses since. On overlayfs, the same file may show another inode. */
static bool is_file_of(int fd, const struct mapping *mapping)
{
    char link[32], path[PATH_MAX] = "";
    struct stat status;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) > 0 && text_ends_with(path, deleted))
        path[strlen(path) - strlen(deleted)] = '\0';
    return strcmp(path, mapping->path) == 0 ||
           (fstat(fd, &status) == 0 && status.st_ino == mapping->inode);
}

int mapping_open(const struct process *process, const struct mapping *mapping)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "map_files/%" PRIx64 "-%" PRIx64, mapping->start, mapping->end);
    int fd = file_open_regular(process->dir, path, 0);
    if (fd >= 0 && is_file_of(fd, mapping))
        return fd;
    file_close(&fd);
    /* map_files is for root. A path may name another file by now, which the inode tells. */
    snprintf(path, sizeof path, "root%s", mapping->path);
    return file_open_regular(process->dir, path, mapping->inode);
}
