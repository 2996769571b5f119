#include "measure/hook/hook_files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

#include "target/engine.h"
#include "util/file.h"
#include "util/own_folder.h"

/* High, so that a wrapper script's own redirections leave them alone. */
enum { FIRST_DESCRIPTOR = 200 };

/* MFD_EXEC, from Linux 6.3. */
enum { MEMFD_EXECUTABLE = 0x10 };

__asm__(".pushsection .rodata\n.balign 16\n.globl hook_start, hook_end\n"
        "hook_start: .incbin \"generated/hook.so\"\nhook_end:\n.popsection");

#define HOOK_SIZE ((size_t)(hook_end - hook_start))
#define FIXED_SIZE (F_SEAL_SHRINK | F_SEAL_GROW)

/* Through the command's own descriptors, so that its children find them too, with us or without. */
static char *inherited_path(int fd)
{
    int copy = fcntl(fd, F_DUPFD, FIRST_DESCRIPTOR);
    return xasprintf("/proc/%d/fd/%d", getpid(), copy < 0 ? dup(fd) : copy);
}

/* In front of the first item that has `rival` in it, or else at the end. */
static void add_to(const char *variable, const char *item, const char *rival)
{
    const char *others = getenv(variable);
    others = others ? others : "";
    const char *place = rival ? strstr(others, rival) : NULL;
    while (place && place > others && place[-1] != ':' && place[-1] != ' ')
        place--;
    char *all = place ? xasprintf("%.*s%s:%s", (int)(place - others), others, item, place)
                      : xasprintf("%s%s%s", others, *others ? ":" : "", item);
    setenv(variable, all, true);
    free(all);
}

static char *path_of_hook(const struct hook_files *files)
{
    return files->hook_path ? xasprintf("%s", files->hook_path) : inherited_path(files->hook);
}

void hook_files_hand_over(const struct hook_files *files)
{
    char *hook = path_of_hook(files), *memory = inherited_path(files->memory.fd);
    /* Of two hooks only the first works, and a resident one may be of another release. */
    add_to("LD_PRELOAD", hook, "/hook.so");
    /* Or a program built with gcc's AddressSanitizer would refuse to start after the hook. */
    add_to("ASAN_OPTIONS", "verify_asan_link_order=0", NULL);
    setenv(SHARED_VARIABLE, memory, true);
    free(hook);
    free(memory);
}

static void exit_unless_mapped(const char *path, int mode, int rights, int sharing)
{
    int fd = open(path, mode | O_CLOEXEC);
    if (fd < 0 || mmap(NULL, 1, rights, sharing, fd, 0) == MAP_FAILED)
        _exit(errno);
}

/* glibc's loader only complains of a library that it cannot map, and Android's has more to ask. */
static void try_hook(const struct hook_files *files)
{
    char *path = path_of_hook(files);
    exit_unless_mapped(path, O_RDONLY, PROT_READ | PROT_EXEC, MAP_PRIVATE);
    setenv("LD_PRELOAD", path, true);
    free(path);
    dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
    execl("/system/bin/toybox", "true", NULL);
}

static void try_memory(const struct hook_files *files)
{
    char *path = inherited_path(files->memory.fd);
    exit_unless_mapped(path, O_RDWR, PROT_READ | PROT_WRITE, MAP_SHARED);
    free(path);
}

/* Sets errno if not. */
static bool works_in_child(void (*attempt)(const struct hook_files *),
                           const struct hook_files *files)
{
    int status = 0;
    signal(SIGCHLD, SIG_DFL); /* ignored, it would leave no status to wait for */
    pid_t child = fork();
    if (child == 0) {
        attempt(files);
        _exit(0);
    }
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return false;
    errno = WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
    return !errno;
}

static bool holds_hook(const char *path)
{
    char *bytes = xcalloc(1, HOOK_SIZE + 2);
    bool is_same = file_read(AT_FDCWD, path, bytes, HOOK_SIZE + 2) == (ssize_t)HOOK_SIZE &&
                   memcmp(bytes, hook_start, HOOK_SIZE) == 0;
    free(bytes);
    return is_same;
}

/* The name stands for the content, so it is given only to a whole file. */
static bool write_hook(const char *path)
{
    char *part = xasprintf("%s.XXXXXX", path);
    int fd = mkostemp(part, O_CLOEXEC);
    bool is_whole = fd >= 0 && file_write_all(fd, hook_start, HOOK_SIZE) && fchmod(fd, 0500) == 0 &&
                    rename(part, path) == 0;
    if (fd >= 0 && !is_whole)
        unlink(part);
    file_close(&fd);
    free(part);
    return is_whole;
}

/* Takes `path` over. LD_PRELOAD has no way to quote. */
static bool use_path(struct hook_files *files, char *path)
{
    files->hook_path = path;
    if (!strpbrk(path, ": $") && (holds_hook(path) || write_hook(path)) &&
        works_in_child(try_hook, files))
        return true;
    free(path);
    files->hook_path = NULL;
    return false;
}

/* A real file comes first, and stays: the command's children may outlive both it and us. */
static bool place_hook(struct hook_files *files)
{
    const char *installed = HOOK_FOLDER "/hook.so";
    if (holds_hook(installed) && use_path(files, xasprintf("%s", installed)))
        return true;
    /* Under sudo the command is the caller's, who cannot enter a folder of ours. */
    bool is_for_other = sudo_caller(&(uid_t){ 0 }, &(gid_t){ 0 });
    uLong sum = crc32(0, (const Bytef *)hook_start, (uInt)HOOK_SIZE);
    char folder[PATH_MAX];
    for (enum folder_place place = 0; place < FOLDER_PLACES && !is_for_other; place++)
        if (own_folder(place, folder) &&
            use_path(files, xasprintf("%s/hook-%08lx.so", folder, sum)))
            return true;
    const unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    files->hook = memfd_create(HOOK_NAME, flags | MEMFD_EXECUTABLE);
    if (files->hook < 0 && errno == EINVAL)
        files->hook = memfd_create(HOOK_NAME, flags);
    return files->hook >= 0 && file_write_all(files->hook, hook_start, HOOK_SIZE) &&
           fcntl(files->hook, F_ADD_SEALS, FIXED_SIZE | F_SEAL_WRITE) == 0 &&
           works_in_child(try_hook, files);
}

/* Takes `fd` over. */
static bool use_memory(struct hook_files *files, int fd, bool is_ready)
{
    if (is_ready && shared_file_map(&files->memory, fd) && works_in_child(try_memory, files))
        return true;
    int cause = errno;
    if (is_ready)
        shared_file_close(&files->memory);
    else
        file_close(&fd);
    errno = cause;
    return false;
}

/* A retail phone lets no memfd be opened by its path. A real file cannot be sealed, so root has
 * none; its blocks are taken at once, since a full disk would otherwise end the engine. */
static bool place_memory(struct hook_files *files)
{
    const off_t size = sizeof(struct shared);
    int fd = memfd_create(SHARED_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (use_memory(files, fd,
                   fd >= 0 && ftruncate(fd, size) == 0 &&
                       fcntl(fd, F_ADD_SEALS, FIXED_SIZE | F_SEAL_SEAL) == 0))
        return true;
    int cause = errno;
    char folder[PATH_MAX];
    for (enum folder_place place = 0; place < FOLDER_PLACES && geteuid() != 0; place++) {
        if (!own_folder(place, folder))
            continue;
        char *path = xasprintf("%s/" SHARED_NAME ".XXXXXX", folder);
        fd = mkostemp(path, O_CLOEXEC);
        bool is_ready = fd >= 0 && unlink(path) == 0 && !(errno = posix_fallocate(fd, 0, size));
        free(path);
        if (use_memory(files, fd, is_ready))
            return true;
        cause = errno;
    }
    errno = cause;
    return false;
}

bool hook_files_open(struct hook_files *files, struct error *error)
{
    *files = NO_HOOK_FILES;
    const char *failed = !place_hook(files)     ? "be loaded"
                         : !place_memory(files) ? "share its memory"
                                                : NULL;
    if (failed) {
        fail(error,
             "the preload hook cannot %s (%s): it needs /proc, and a ~/.cache that is writable and "
             "not noexec",
             failed, strerror(errno));
        hook_files_close(files);
        return false;
    }
    files->memory.shared->header = THIS_HEADER;
    return true;
}

void hook_files_close(struct hook_files *files)
{
    free(files->hook_path);
    file_close(&files->hook);
    shared_file_close(&files->memory);
    *files = NO_HOOK_FILES;
}
