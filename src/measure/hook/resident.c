#include "measure/hook/resident.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "util/file.h"
#include "util/text.h"

enum { MOST_DESCRIPTORS = 4096 };

bool shared_file_map(struct shared_file *file, int fd)
{
    void *shared =
        fd < 0 ? MAP_FAILED
               : mmap(NULL, sizeof *file->shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        file_close(&fd);
    *file = (struct shared_file){ shared == MAP_FAILED ? NULL : shared, fd };
    return file->shared;
}

void shared_file_close(struct shared_file *file)
{
    if (!file->shared)
        return;
    munmap(file->shared, sizeof *file->shared);
    close(file->fd);
    file->shared = NULL;
}

const char *shared_why_disabled(const struct shared *shared)
{
#define STOOD_DOWN(what) "the hook has disabled itself: this engine's " what "; update ggmltop"
    static const char *const reasons[LAYOUT_ERRORS] = {
        [BAD_GRAPH] = STOOD_DOWN("struct ggml_cgraph is unknown to it"),
        [BAD_TENSOR] = STOOD_DOWN("struct ggml_tensor is unknown to it"),
        [BAD_BACKEND] = STOOD_DOWN("struct ggml_backend is unknown to it"),
        [BAD_OP] = STOOD_DOWN("ops take arguments that are unknown to it"),
    };
    uint32_t layout_error = __atomic_load_n(&shared->layout_error, __ATOMIC_RELAXED);
    return layout_error < LAYOUT_ERRORS ? reasons[layout_error] : NULL;
}

/* A file that shrank under our mapping would end us. Only whoever could kill us anyway may have
 * that power, as on a phone, where the memory is a real file. */
static bool stays_whole(int fd, const struct stat *file)
{
    struct statfs system;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals > 0 && seals & F_SEAL_SHRINK)
        return fstatfs(fd, &system) == 0 && system.f_type == TMPFS_MAGIC;
    return geteuid() != 0 && file->st_uid == geteuid();
}

/* Returns the file, open for writing, or -1. */
static int open_if_ours(int readable, struct error *why)
{
    struct stat file;
    struct shared_header header;
    /* Its size is read last, since it holds only once the file is known to be sealed. */
    if (fstat(readable, &file) != 0 || !stays_whole(readable, &file) ||
        pread(readable, &header, sizeof header, 0) != sizeof header || header.magic != SHARED_MAGIC)
        return -1;
    if (header.layout != HOOK_LAYOUT || lseek(readable, 0, SEEK_END) != sizeof(struct shared)) {
        char release[sizeof header.release];
        header.release[sizeof header.release - 1] = '\0';
        TEXT_SET(release, header.release);
        fail(why,
             "the engine's hook is from another build of ggmltop (%s): restart the engine with "
             "this one's hook.so",
             release);
        return -1;
    }
    char path[32];
    TEXT_FORMAT(path, "/proc/self/fd/%d", readable);
    return open(path, O_RDWR | O_CLOEXEC);
}

static bool map_descriptor(struct shared_file *file, const struct process *process, int number,
                           struct error *why)
{
    char path[32], target[256] = "";
    TEXT_FORMAT(path, "fd/%d", number);
    if (readlinkat(process->dir, path, target, sizeof target - 1) < 0 ||
        !strstr(target, SHARED_NAME))
        return false;
    int readable = file_open_regular(process->dir, path, 0);
    bool is_mapped = readable >= 0 && shared_file_map(file, open_if_ours(readable, why));
    file_close(&readable);
    return is_mapped;
}

/* A process may also hold its parent's memory, and that of a monitor that launched it. */
bool resident_open(struct shared_file *file, const struct process *process, struct error *why)
{
    pid_list numbers = { 0 };
    file->shared = NULL;
    proc_list_ids(process->dir, "fd", &numbers);
    for (size_t i = 0; i < MIN(numbers.count, MOST_DESCRIPTORS); i++) {
        struct shared_file found;
        if (!map_descriptor(&found, process, numbers.at[i], why))
            continue;
        if (found.shared->tally.settings.pid == (uint32_t)process_inner_pid(process) &&
            !(file->shared && shared_has_monitor(file->shared))) {
            shared_file_close(file);
            *file = found;
        } else {
            shared_file_close(&found);
        }
    }
    LIST_FREE(numbers);
    const char *disabled = file->shared ? shared_why_disabled(file->shared) : NULL;
    if (disabled) {
        fail(why, "%s", disabled);
        shared_file_close(file);
    }
    return file->shared;
}
