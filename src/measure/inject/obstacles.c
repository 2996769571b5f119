#include "measure/inject/obstacles.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sensors/cgroup_path.h"
#include "util/file.h"
#include "util/text.h"

#define STOPPED "the engine is stopped: continue it first"

enum { STATUS_BYTES = 16384 };

/* Those of a detour, and those of the hook. */
static const long our_calls[] = {
    SYS_mmap,        SYS_mprotect,    SYS_munmap,       SYS_rt_sigprocmask, SYS_restart_syscall,
    SYS_getpid,      SYS_gettid,      SYS_memfd_create, SYS_getrlimit,      SYS_clock_gettime,
    SYS_madvise,     SYS_ftruncate,   SYS_fcntl,        SYS_fstat,          SYS_close,
    SYS_getsockname, SYS_getpeername, SYS_getsockopt,
};

void obstacle_explain(const struct process *process, int cause, struct error *error)
{
    char scope[8] = "0", byte[2];
    struct stat status;
    file_read(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", scope, sizeof scope);
    bool is_denied = cause == EACCES || cause == EPERM;
    /* Yama leaves this one readable. */
    bool is_ours = file_read(process->dir, "auxv", byte, sizeof byte) >= 0;
    if (is_denied && is_ours && scope[0] == '3')
        fail(error, "Yama forbids all debuggers (kernel.yama.ptrace_scope is 3)");
    else if (is_denied && is_ours && scope[0] > '0')
        fail(error, "Yama forbids it: use sudo, or sudo sysctl kernel.yama.ptrace_scope=0");
    else if (is_denied && geteuid() == 0)
        fail(error, "it needs a debugger's rights: give the container --cap-add SYS_PTRACE");
    else if (is_denied && fstat(process->dir, &status) == 0 && status.st_uid != geteuid())
        fail(error, "the process is another user's: run ggmltop as that user, or with sudo");
    else
        fail(error, "the process allows no debugger: %s", strerror(cause));
}

int obstacle_open_memory(const struct process *process, struct error *error)
{
    int memory = openat(process->dir, "mem", O_RDWR | O_CLOEXEC);
    if (memory < 0)
        obstacle_explain(process, errno, error);
    return memory;
}

bool obstacle_in_state(const struct process *process, int memory, struct error *error)
{
    struct proc_stat stat;
    /* Memory that is no longer in use reads as empty, where a bad address gives an error. */
    bool is_left = pread(memory, &(char){ 0 }, 1, 0) == 0;
    if (!process_stat(process, &stat) || !stat.virtual_bytes)
        return !fail(error, "the engine has exited");
    if (is_left)
        return !fail(error, "the engine has run another program (exec)");
    return stat.state == 'T' && !fail(error, STOPPED);
}

static bool is_frozen(const struct process *process, const char *controller)
{
    char text[4096], name[PATH_MAX + 16];
    struct cgroup_path path;
    FILE *mountinfo = fopen("/proc/self/mountinfo", "re");
    bool is_found = mountinfo && file_read(process->dir, "cgroup", text, sizeof text) > 0 &&
                    cgroup_locate(text, mountinfo, controller, &path);
    if (mountinfo)
        fclose(mountinfo);
    if (!is_found)
        return false;
    snprintf(name, sizeof name, "%s/%s", path.folder,
             path.version == 1 ? "freezer.state" : "cgroup.events");
    return file_read(AT_FDCWD, name, text, sizeof text) > 0 &&
           (strstr(text, "FROZEN") || strstr(text, "frozen 1"));
}

/* Version 2 freezes with no controller, and a machine may have both versions. */
bool obstacle_in_cgroup(const struct process *process, struct error *error)
{
    return (is_frozen(process, "freezer") || is_frozen(process, "")) &&
           !fail(error, "the engine is frozen, as in a paused container: resume it first");
}

static uint64_t filters_of(const char *path)
{
    char status[STATUS_BYTES] = "";
    file_read(AT_FDCWD, path, status, sizeof status);
    return proc_labelled(status, "Seccomp_filters:");
}

/* Each call is made with arguments that it refuses, by a child that a filter may end. */
static bool survives_our_calls(void)
{
    bool *survived = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (survived == MAP_FAILED)
        return false;
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        for (size_t i = 0; i < COUNT_OF(our_calls); i++)
            syscall(our_calls[i], -1L, -1L, (long)(PROT_READ | PROT_EXEC), 0L, -1L, -1L);
        *survived = true;
        _exit(0);
    }
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    bool result = *survived;
    munmap(survived, 1);
    return result;
}

/* A filter cannot be read. But in a container where neither the engine nor we have more filters
 * than its first process, all have the container's, and we can try that one on ourselves. */
static bool is_harmless_filter(const struct process *process, uint64_t filters)
{
    static int survives = -1;
    struct stat theirs, ours;
    if (filters == UINT64_MAX || filters != filters_of("/proc/thread-self/status") ||
        filters != filters_of("/proc/1/status") ||
        fstatat(process->dir, "ns/pid", &theirs, 0) != 0 || stat("/proc/self/ns/pid", &ours) != 0 ||
        !file_is_same(&theirs, &ours))
        return false;
    if (survives < 0)
        survives = survives_our_calls();
    return survives;
}

static bool thread_allows(const struct process *process, pid_t thread, bool is_ours,
                          struct error *error)
{
    char path[48], status[STATUS_BYTES];
    TEXT_FORMAT(path, "task/%d/status", thread);
    if (file_read(process->dir, path, status, sizeof status) <= 0)
        return true; /* it has ended */
    uint64_t tracer = proc_labelled(status, "TracerPid:"), mode = proc_labelled(status, "Seccomp:");
    /* One that ended while we held it stays ours. */
    if (!is_ours && tracer && tracer != UINT64_MAX && tracer != (uint64_t)getpid())
        return fail(error, "process %d is tracing the engine already", (int)tracer);
    if (strstr(status, "\nState:\tT"))
        return fail(error, STOPPED);
    if (mode == SECCOMP_MODE_STRICT ||
        (mode == SECCOMP_MODE_FILTER &&
         !is_harmless_filter(process, proc_labelled(status, "Seccomp_filters:"))))
        return fail(error, "the engine has a seccomp filter, which might end it for the hook's "
                           "system calls");
    return true;
}

bool obstacle_in_threads(const struct process *process, pid_t ours, struct error *error)
{
    pid_list threads = { 0 };
    bool allows = true, has_ours = !ours;
    proc_list_ids(process->dir, "task", &threads);
    FOR_EACH (thread, threads) {
        allows = allows && thread_allows(process, *thread, *thread == ours, error);
        has_ours |= *thread == ours;
    }
    LIST_FREE(threads);
    return !allows || !(has_ours || fail(error, "a thread of the engine ended just then"));
}
