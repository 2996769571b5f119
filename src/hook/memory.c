/* Finds or makes the shared memory, and tells whether anyone is watching. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "hook/host.h"
#include "hook/system_call.h"

/* Above a shell's redirections, and below 64, where the kernel would pause to grow its table. */
enum { FIRST_DESCRIPTOR = 48 };
enum { MEMFD_NOT_EXECUTABLE = 8 }; /* MFD_NOEXEC_SEAL, from Linux 6.3 */
enum { CALLS_BETWEEN_CHECKS = 1024 };

struct memory {
    struct shared *shared;
    long fd; /* the engine may close it and use the number again, so we only ever look at it */
    uint64_t inode;
};

/* In a page that fork empties, so that a child does not count as its parent. */
struct process_state {
    uint32_t pid, calls_asleep;
    bool has_tried_given, has_tried_own, outlasts_fork;
    struct memory given, own;
};

static void *map(void *where, long size, long flags, long fd)
{
    long address = system_call(SYS_mmap, (long)where, size, PROT_READ | PROT_WRITE,
                               flags | (where ? MAP_FIXED : 0), fd);
    return address < 0 ? NULL : (void *)address;
}

static void unmap(void *address, long size)
{
    if (address)
        system_call(SYS_munmap, (long)address, size, 0, 0, 0);
}

static void close_file(long fd)
{
    system_call(SYS_close, fd, 0, 0, 0, 0);
}

/* 0 unless the file has the size of ours. */
static uint64_t inode_of(long fd)
{
    struct stat file;
    file.st_size = 0;
    file.st_ino = 0;
    system_call(SYS_fstat, fd, (long)&file, 0, 0, 0);
    return file.st_size == sizeof(struct shared) ? file.st_ino : 0;
}

/* Closes `fd`, and keeps a copy if the file can be mapped. */
static struct memory map_file(long fd, struct shared *where)
{
    struct memory memory = { NULL, -1, fd < 0 ? 0 : inode_of(fd) };
    if (memory.inode)
        memory.shared = map(where, sizeof *where, MAP_SHARED, fd);
    if (memory.shared)
        memory.fd = system_call(SYS_fcntl, fd, F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR, 0, 0);
    if (fd >= 0)
        close_file(fd);
    return memory;
}

static void discard(struct memory memory)
{
    unmap(memory.shared, sizeof *memory.shared);
    if (memory.fd >= 0)
        close_file(memory.fd);
}

/* Every thread that comes before the first has finished does the work itself. It may not wait for
 * that one, and would miss steps if it went on without. The first to finish wins. */
static bool keep_first(struct memory *kept, struct memory offered)
{
    if (!offered.shared ||
        !__atomic_compare_exchange_n(&kept->shared, &(struct shared *){ NULL }, offered.shared,
                                     false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
        discard(offered);
        return false;
    }
    kept->fd = offered.fd;
    __atomic_store_n(&kept->inode, offered.inode, __ATOMIC_RELEASE);
    return true;
}

static void open_given(struct process_state *state)
{
    const char *path = ggmltop_injection.is_filled ? NULL : getenv(SHARED_VARIABLE);
    const long flags = O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
    struct memory given =
        map_file(path ? system_call(SYS_openat, AT_FDCWD, (long)path, flags, 0, 0) : -1, NULL);
    /* The path holds a pid, which may be another's by now. */
    if (given.shared && given.shared->header.magic == SHARED_MAGIC &&
        given.shared->header.layout == HOOK_LAYOUT)
        keep_first(&state->given, given);
    else
        discard(given);
    __atomic_store_n(&state->has_tried_given, true, __ATOMIC_RELEASE);
}

/* It takes no memory until it is written, and is sealed so that nobody can cut a mapping short. */
static long make_file(void)
{
    /* A file that outgrows the limit brings a fatal signal. */
    struct rlimit limit = { 0 };
    system_call(SYS_getrlimit, RLIMIT_FSIZE, (long)&limit, 0, 0, 0);
    if (limit.rlim_cur < sizeof(struct shared))
        return -1;
    const long name = (long)SHARED_NAME, flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    long fd = system_call(SYS_memfd_create, name, flags | MEMFD_NOT_EXECUTABLE, 0, 0, 0);
    if (fd < 0 && (fd = system_call(SYS_memfd_create, name, flags, 0, 0, 0)) < 0)
        return -1;
    system_call(SYS_ftruncate, fd, sizeof(struct shared), 0, 0, 0);
    system_call(SYS_fcntl, fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL, 0, 0);
    return fd;
}

/* A monitor goes by the pid, so that comes last. */
static void publish(struct shared *shared, uint32_t pid)
{
    shared->header = THIS_HEADER;
    __atomic_store_n(&shared->tally.settings.pid, pid, __ATOMIC_RELEASE);
}

static void make_own(struct process_state *state)
{
    if (keep_first(&state->own, map_file(make_file(), NULL)))
        publish(state->own.shared, state->pid);
    __atomic_store_n(&state->has_tried_own, true, __ATOMIC_RELEASE);
}

/* No monitor can find memory whose descriptor the engine has closed, so new takes its place. */
static void renew_own(struct process_state *state)
{
    struct memory *own = &state->own;
    uint64_t inode = __atomic_load_n(&own->inode, __ATOMIC_ACQUIRE);
    if (!inode || own->fd < 0 || inode_of(own->fd) == inode ||
        !__atomic_compare_exchange_n(&own->inode, &inode, 0, false, __ATOMIC_ACQUIRE,
                                     __ATOMIC_RELAXED))
        return;
    struct memory new = map_file(make_file(), own->shared);
    if (new.shared) {
        publish(new.shared, state->pid);
        own->fd = new.fd;
        inode = new.inode;
    }
    __atomic_store_n(&own->inode, inode, __ATOMIC_RELEASE);
}

static struct process_state *process;

static struct process_state *this_process(void)
{
    struct process_state *state = __atomic_load_n(&process, __ATOMIC_ACQUIRE), *first = NULL;
    if (!state) {
        if (!(state = map(NULL, sizeof *state, MAP_PRIVATE | MAP_ANONYMOUS, -1)))
            return NULL;
        /* Before Linux 4.14. */
        state->outlasts_fork =
            system_call(SYS_madvise, (long)state, sizeof *state, MADV_WIPEONFORK, 0, 0) != 0;
        if (!__atomic_compare_exchange_n(&process, &first, state, false, __ATOMIC_ACQ_REL,
                                         __ATOMIC_ACQUIRE)) {
            unmap(state, sizeof *state);
            state = first;
        }
    }
    if (!state->pid || state->outlasts_fork)
        state->pid = (uint32_t)system_call(SYS_getpid, 0, 0, 0, 0, 0);
    return state;
}

static struct shared *if_watched(const struct memory *memory, uint32_t pid)
{
    struct shared *shared = __atomic_load_n(&memory->shared, __ATOMIC_ACQUIRE);
    return shared && shared_has_monitor(shared) && shared->tally.settings.pid == pid ? shared
                                                                                     : NULL;
}

struct shared *host_shared(bool check_now)
{
    struct process_state *state = this_process();
    if (!state)
        return NULL;
    if (!__atomic_load_n(&state->has_tried_given, __ATOMIC_ACQUIRE))
        open_given(state);
    struct shared *shared = if_watched(&state->given, state->pid);
    if (shared || (shared = if_watched(&state->own, state->pid)))
        return shared;
    if (!__atomic_load_n(&state->has_tried_own, __ATOMIC_ACQUIRE))
        make_own(state);
    else if (check_now || ++state->calls_asleep % CALLS_BETWEEN_CHECKS == 0)
        renew_own(state);
    return NULL;
}

uint64_t host_held_ns(void)
{
    const struct process_state *state = __atomic_load_n(&process, __ATOMIC_ACQUIRE);
    const struct shared *shared = state ? if_watched(&state->given, state->pid) : NULL;
    if (state && !shared)
        shared = if_watched(&state->own, state->pid);
    return shared ? __atomic_load_n(&shared->tally.settings.held_ns, __ATOMIC_ACQUIRE) : 0;
}

struct shared *host_shared_if_set_up(void)
{
    const struct process_state *state = __atomic_load_n(&process, __ATOMIC_ACQUIRE);
    if (!state || state->outlasts_fork)
        return NULL;
    struct shared *given = if_watched(&state->given, state->pid);
    return given ? given : if_watched(&state->own, state->pid);
}
