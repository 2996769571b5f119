#include "app/in_use.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "target/maps.h"
#include "util/file.h"

enum { MAGIC_SIZE = 4 };

/* By their first bytes, so this also covers what an engine will load later, or reads unmapped. */
static const struct {
    const char *magic, *what;
} kinds[] = {
    { "GGUF", "a model" },
    { "lmgg", "a model" },
    { "\177ELF", "a program or a library" },
};

static const char *kind_of(const char *path)
{
    char start[MAGIC_SIZE + 1];
    if (file_read(AT_FDCWD, path, start, sizeof start) != MAGIC_SIZE)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcmp(start, kinds[i].magic) == 0)
            return kinds[i].what;
    return NULL;
}

static bool is_mapping_of(const struct process *process, const struct mapping *mapping,
                          const struct stat *file)
{
    if (mapping->inode != file->st_ino)
        return false;
    if (mapping->device == ((uint64_t)major(file->st_dev) << 32 | minor(file->st_dev)))
        return true;
    /* On btrfs and overlayfs, maps and stat give one file different devices. */
    struct stat mapped;
    int fd = mapping_open(process, mapping);
    bool is_same = fd >= 0 && fstat(fd, &mapped) == 0 && file_is_same(&mapped, file);
    file_close(&fd);
    return is_same;
}

static bool is_mapped_by(pid_t pid, const struct stat *file, struct error *why)
{
    struct process process;
    struct proc_stat stat;
    mapping_list maps = { 0 };
    bool is_mapped = false;
    if (process_open(&process, pid, &(struct error){ 0 }) && maps_read(&process, &maps))
        FOR_EACH (mapping, maps)
            is_mapped = is_mapped || is_mapping_of(&process, mapping, file);
    if (is_mapped)
        fail(why, "%s (pid %d) has it mapped",
             process_stat(&process, &stat) ? stat.name : "a process", pid);
    maps_free(&maps);
    process_close(&process);
    return is_mapped;
}

bool file_is_in_use(const char *path, struct error *why)
{
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode) || !file.st_size)
        return false;
    const char *kind = kind_of(path);
    if (kind)
        return !fail(why, "it is %s", kind);
    pid_list pids = { 0 };
    bool is_mapped = false;
    proc_list_ids(AT_FDCWD, "/proc", &pids);
    FOR_EACH (pid, pids)
        is_mapped = is_mapped || is_mapped_by(*pid, &file, why);
    LIST_FREE(pids);
    return is_mapped;
}

bool open_guarded(struct destination *destination, const char *path, int flags, struct error *cause)
{
    bool opened = destination_open(destination, path, flags, cause);
    destination->must_keep = file_is_in_use;
    return opened;
}

bool write_guarded(const char *path, struct memory_stream *stream, struct error *error)
{
    struct destination output;
    struct error cause;
    memory_stream_close(stream);
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is then an error like a full disk */
    bool written = open_guarded(&output, path, 0, &cause) &&
                   destination_write(&output, stream->bytes, stream->size, &cause);
    free(stream->bytes);
    return (destination_close(&output, &cause) && written) || destination_fail(error, path, &cause);
}
