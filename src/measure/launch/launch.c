#include "measure/launch/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure/hook/hook_instrument.h"
#include "target/finder.h"
#include "util/file.h"

enum { NOT_FOUND = 127, NOT_RUNNABLE = 126, SIGNALLED = 128, GRACE_MS = 3000 };
enum { LOG_KEPT_BYTES = 1 << 20 };

static void redirect(const struct launch *launch, enum launch_output output)
{
    if (output == OUTPUT_TO_STDERR)
        dup2(STDERR_FILENO, STDOUT_FILENO);
    if (output != OUTPUT_TO_LOG)
        return;
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(launch->log, STDOUT_FILENO);
    dup2(launch->log, STDERR_FILENO);
    /* Off the terminal, whose hang-up at our death would end it. */
    setsid();
}

static _Noreturn void run_child(const struct launch *launch, const struct launch_plan *plan, int go,
                                int failure)
{
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    redirect(launch, plan->output);
    if (plan->hook)
        hook_prepare_child(plan->hook);
    /* Yama lets only ancestors trace, and the load stop is a sibling. */
    prctl(PR_SET_PTRACER, getppid());
    if (write(go, "", 1) == 1 && read(go, &(char){ 0 }, 1) == 0 && become_caller())
        execvp(plan->command[0], plan->command);
    int cause = errno;
    file_write_all(failure, &cause, sizeof cause);
    _exit(cause == ENOENT ? NOT_FOUND : NOT_RUNNABLE);
}

/* A file, since a pipe would stall the command while we are stopped, and end it when we die. */
static int open_log(void)
{
    const char *folder = getenv("TMPDIR");
    int fd = open(folder ? folder : "/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0)
        fd = memfd_create("ggmltop-log", MFD_CLOEXEC);
    fcntl(fd, F_SETFL, O_APPEND);
    return fd;
}

bool launch_start(struct launch *launch, const struct launch_plan *plan, struct error *error)
{
    int go[2], failure[2];
    *launch =
        (struct launch){ .log = -1, .failure = -1, .load_stop.fd = -1, .name = plan->command[0] };
    if (plan->output == OUTPUT_TO_LOG)
        launch->log = open_log();
    signal(SIGCHLD, SIG_DFL); /* if it came to us ignored, there would be no status to wait for */
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, go) != 0 ||
        pipe2(failure, O_CLOEXEC | O_NONBLOCK) != 0 || (launch->pid = fork()) < 0) {
        launch->pid = 0;
        return fail(error, "cannot start %s: %s", launch->name, strerror(errno));
    }
    if (launch->pid == 0) {
        close(go[1]);
        run_child(launch, plan, go[0], failure[1]);
    }
    close(go[0]);
    close(failure[1]);
    launch->failure = failure[0];
    if (TEMP_FAILURE_RETRY(read(go[1], &(char){ 0 }, 1)) == 1 && plan->first_step)
        load_stop_open(&launch->load_stop, launch->pid, plan->first_step);
    close(go[1]);
    return true;
}

bool launch_failed(struct launch *launch, struct error *error)
{
    int cause;
    if (launch->failure < 0 || read(launch->failure, &cause, sizeof cause) != sizeof cause)
        return false;
    return !fail(error, "cannot run %s: %s", launch->name, strerror(cause));
}

size_t launch_read_log(struct launch *launch, char *bytes, size_t size)
{
    struct stat status;
    if (launch->log < 0 || fstat(launch->log, &status) != 0)
        return 0;
    if ((uint64_t)status.st_size > launch->log_read + LOG_KEPT_BYTES)
        launch->log_read = (uint64_t)status.st_size - LOG_KEPT_BYTES;
    ssize_t got = pread(launch->log, bytes, size, (off_t)launch->log_read);
    if (got <= 0)
        return 0;
    launch->log_read += (uint64_t)got;
    fallocate(launch->log, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)launch->log_read);
    return (size_t)got;
}

static bool ends_within(pid_t pid, int milliseconds, int *status)
{
    for (int waited = 0; waitpid(pid, status, WNOHANG) == 0; waited += 5) {
        if (waited >= milliseconds)
            return false;
        usleep(5000);
    }
    return true;
}

static void terminate(pid_t pid)
{
    kill(pid, SIGTERM);
    kill(pid, SIGCONT);
}

/* With all below it, or the engine behind a wrapper script would be left running. */
static void terminate_tree(pid_t root)
{

    pid_list below = { 0 };
    finder_descendants(root, &below);
    terminate(root);
    FOR_EACH (pid, below)
        terminate(*pid);
    LIST_FREE(below);
}

int launch_finish(struct launch *launch)
{
    int status = 0;
    if (!launch->pid)
        return 0;
    load_stop_close(&launch->load_stop);
    if (!ends_within(launch->pid, 20, &status)) {
        terminate_tree(launch->pid);
        if (!ends_within(launch->pid, GRACE_MS, &status))
            complain("%s (pid %d) is still running after SIGTERM", launch->name, launch->pid);
        status = 0;
    }
    file_close(&launch->log);
    file_close(&launch->failure);
    launch->pid = 0;
    return WIFSIGNALED(status) ? SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
}
