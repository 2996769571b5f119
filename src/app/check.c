/* --check: finds out what this machine allows by trying each thing. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "app/modes.h"
#include "app/service_history.h"
#include "app/session.h"
#include "measure/hook/hook_files.h"
#include "measure/inject/injector.h"
#include "measure/probes/programs.h"
#include "sensors/bandwidth.h"
#include "sensors/perf.h"
#include "sensors/tracepoints.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

enum { RING_BYTES = 1 << 16 }; /* a whole number of pages of any size */

static bool is_denial(int cause)
{
    return cause == EACCES || cause == EPERM;
}

/* Returns what `attempt` does, which is 0 or an errno. */
static int in_child(int (*attempt)(const void *), const void *argument)
{
    int status = 0;
    pid_t child = fork();
    if (child == 0)
        _exit(attempt(argument));
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return errno;
    return WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
}

static bool try_link(enum link_kind kind, struct error *error)
{
    struct probes probes;
    bool works = probes_open(&probes, kind, RING_BYTES, error);
    probes_close(&probes);
    return works;
}

static bool try_bpf(struct error *error)
{
    /* The programs are loaded before any link is made, so only a link's failure names uprobes. */
    return try_link(LINK_PERF, error) || strstr(error->text, "uprobe");
}

static bool try_uprobes(struct error *error)
{
    return try_link(LINK_PERF, error);
}

static bool try_uprobe_multi(struct error *error)
{
    if (try_link(LINK_MULTI, error))
        return true;
    return try_uprobes(error) &&
           fail(error, "it needs Linux 6.10; uprobes serve in its place, but time fewer steps");
}

static bool try_preload(struct error *error)
{
    struct hook_files files;
    bool works = hook_files_open(&files, error);
    hook_files_close(&files);
    return works;
}

/* Where the hook is not installed, a launch has left a copy that will do. */
static bool try_resident(struct error *error)
{
    struct hook_files files;
    if (!hook_files_open(&files, error))
        return false;
    bool works = files.hook_path && fcntl(files.memory.fd, F_GET_SEALS) > 0;
    if (works)
        TEXT_FORMAT(error->text, "tokens and ops of an engine started with LD_PRELOAD=%s",
                    files.hook_path);
    else
        fail(error, files.hook_path ? "this system lets no memfd be opened: use -- COMMAND"
                                    : "there is no " HOOK_FOLDER "/hook.so: install ggmltop");
    hook_files_close(&files);
    return works;
}

static int read_file(const void *path)
{
    char text[64];
    return file_read(AT_FDCWD, path, text, sizeof text) < 0 ? errno : 0;
}

static bool try_syscalls(struct error *error)
{
    /* From a child, since Yama lets anyone look at their own descendants. */
    char path[32];
    TEXT_FORMAT(path, "/proc/%d/syscall", getpid());
    int cause = in_child(read_file, path);
    if (is_denial(cause))
        return fail(error, "only those of a -- COMMAND: run ggmltop with sudo, or "
                           "sudo sysctl kernel.yama.ptrace_scope=0");
    return !cause || fail(error, "the kernel needs CONFIG_HAVE_ARCH_TRACEHOOK, and /proc mounted");
}

static int read_as_other_user(const void *unused)
{
    (void)unused;
    /* Whoever cannot become another user borrows init, which is root's. */
    pid_t other = geteuid() == 0 ? fork() : 1;
    if (other == 0)
        _exit(setuid(1) == 0 ? raise(SIGSTOP) : 1);
    int status = 0;
    if (other != 1 && (waitpid(other, &status, WUNTRACED) < 0 || !WIFSTOPPED(status)))
        return EPERM;
    char path[32];
    TEXT_FORMAT(path, "/proc/%d/maps", other);
    int cause = read_file(path);
    if (other != 1 && kill(other, SIGKILL) == 0)
        waitpid(other, NULL, 0);
    return cause;
}

static bool try_other_users(struct error *error)
{
    return in_child(read_as_other_user, NULL) == 0 ||
           fail(error, geteuid() == 0 ? "give the container --cap-add SYS_PTRACE"
                                      : "run ggmltop with sudo; for an Android app, use --run-as");
}

static bool try_schedstat(struct error *error)
{
    char text[96];
    return (file_read(AT_FDCWD, "/proc/thread-self/schedstat", text, sizeof text) > 0 &&
            strcmp(text, "0 0 0\n") != 0) ||
           fail(error, "the kernel needs CONFIG_SCHED_INFO, which CONFIG_SCHEDSTATS brings");
}

static bool try_perf_event(uint32_t type, uint64_t config, const char *if_absent,
                           struct error *error)
{
    struct perf_event_attr event = {
        .type = type, .config = config, .exclude_kernel = 1, .exclude_hv = 1
    };
    int fd = perf_open(event, 0, -1, -1);
    if (fd >= 0)
        return close(fd) == 0;
    if (!is_denial(errno))
        return fail(error, "%s", if_absent);
    if (geteuid() == 0)
        return fail(error, "denied even to root: give the container --cap-add PERFMON");
    return fail(error, "run ggmltop with sudo, or sudo sysctl kernel.perf_event_paranoid=2; on "
                       "Android, setprop security.perf_harden 0");
}

static bool try_sampling(struct error *error)
{
    return try_perf_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK,
                          "the kernel needs CONFIG_PERF_EVENTS", error);
}

static bool try_counters(struct error *error)
{
    return try_perf_event(PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS,
                          "the kernel sees none: it needs the CPU's PMU driver, and a virtual "
                          "machine needs a virtual PMU (QEMU: -cpu host)",
                          error);
}

static bool try_tracepoints(struct error *error)
{
    static const char *const names[] = { "sched:sched_switch", NULL };
    tracepoint_list found = { 0 };
    int sysfs = open("/sys", O_PATH | O_DIRECTORY | O_CLOEXEC);
    bool works = tracepoints_find(sysfs, names, &found, error);
    tracepoints_free(&found);
    file_close(&sysfs);
    return works;
}

static struct speeds speeds; /* one test gives both rows */

static bool try_bandwidth(struct error *error)
{
    enum test_outcome outcome = bandwidth_measure(true, &speeds);
    if (outcome != TEST_DONE)
        return fail(error, "not measured, as %s: try again later, or give --bandwidth",
                    outcome == TEST_NO_ROOM ? "too little memory is free" : "the machine is busy");
    TEXT_FORMAT(error->text, "%.1f GB/s, which limits decoding", (double)speeds.bandwidth / 1e9);
    return true;
}

static bool try_arithmetic(struct error *error)
{
    if (!speeds.cores)
        return fail(error, "not measured, as it is with the bandwidth");
    TEXT_FORMAT(error->text, "%.0f Gop/s in 8 bits (%s), %.0f in floats (%s)",
                (double)speeds.int8.operations / 1e9, speeds.int8.instructions,
                (double)speeds.floats.operations / 1e9, speeds.floats.instructions);
    return true;
}

static const struct capability {
    const char *name, *gives; /* null: the attempt words that too */
    bool (*attempt)(struct error *error);
} capabilities[] = {
    { "BPF", "counting in the kernel", try_bpf },
    { "uprobes", "tokens and ops of a running engine", try_uprobes },
    { "uprobe_multi", "more steps timed within the same overhead", try_uprobe_multi },
    { "preload", "tokens and ops of a -- COMMAND", try_preload },
    { "resident hook", NULL, try_resident },
    { "inject", "--source inject: no root for an engine that is running", injector_try },
    { "other users", "engines that are not your own", try_other_users },
    { "system calls", "where threads are blocked", try_syscalls },
    { "schedstat", "threads' wait for a core", try_schedstat },
    { "perf events", "hot functions", try_sampling },
    { "CPU counters", "instructions per cycle and cache misses", try_counters },
    { "tracepoints", "--event and GPU events", try_tracepoints },
    { "service", NULL, service_history_try },
    { "bandwidth", NULL, try_bandwidth },
    { "arithmetic", NULL, try_arithmetic },
};

static int check_here(void)
{
    struct utsname system;
    uname(&system);
    printf("Linux %s on %s, as uid %u\n", system.release, system.machine, geteuid());
    signal(SIGCHLD, SIG_DFL); /* ignored, it would leave no status to wait for */
    for (size_t i = 0; i < COUNT_OF(capabilities); i++) {
        const struct capability *capability = &capabilities[i];
        struct error error;
        bool works = capability->attempt(&error);
        printf("%s  %-13s %s\n", works ? "ok" : "no", capability->name,
               works && capability->gives ? capability->gives : error.text);
    }
    if (fflush(stdout) == 0)
        return EXIT_SUCCESS;
    complain("cannot write the report: %s", strerror(errno));
    return EXIT_FAILURE;
}

/* The device prints the report, and the remote source passes it on. */
static int check_there(const struct options *options)
{
    struct session session;
    if (!session_open(&session, options, NULL))
        return EXIT_FAILURE;
    session_run(&session, NEVER, NULL);
    return session_close(&session);
}

int check_run(const struct options *options)
{
    return options->device_count ? check_there(options) : check_here();
}
