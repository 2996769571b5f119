#include "measure/launch/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure/hook/hook_instrument.h"
#include "measure/launch/interrupt.h"
#include "target/finder.h"
#include "util/file.h"

enum { NOT_FOUND = 127, NOT_RUNNABLE = 126, SIGNALLED = 128 };
enum { EXITING_MS = 20, GRACE_MS = 3000, TRIAL_GRACE_MS = 500, LAST_OUTPUT_MS = 300 };

/* After any change of user, which would undo it. A wrapper's children end by the hang-up of their
 * own terminal, which they would ignore under nohup. */
static bool become_trial(pid_t monitor)
{
    signal(SIGHUP, SIG_DFL);
    return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == monitor;
}

static _Noreturn void run_child(const struct launch *launch, const struct launch_plan *plan,
                                pid_t monitor, int go, int failure)
{
    if (plan->output == OUTPUT_TO_LOG)
        command_terminal_enter(&launch->terminal, plan->is_trial);
    else if (plan->output == OUTPUT_TO_STDERR)
        dup2(STDERR_FILENO, STDOUT_FILENO);
    pid_t pid = getpid();
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (plan->hook)
        hook_prepare_child(plan->hook);
    if (plan->is_trial)
        file_write_all(open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC), "1000", 4);
    /* Yama lets only ancestors trace, and the load stop is a sibling. */
    prctl(PR_SET_PTRACER, monitor);
    if (file_write_all(go, &pid, sizeof pid) && read(go, &(char){ 0 }, 1) == 0 && become_caller() &&
        (!plan->is_trial || become_trial(monitor)))
        execvp(plan->command[0], plan->command);
    int cause = errno;
    file_write_all(failure, &cause, sizeof cause);
    _exit(cause == ENOENT ? NOT_FOUND : NOT_RUNNABLE);
}

bool launch_start(struct launch *launch, const struct launch_plan *plan, struct error *error)
{
    int go[2], failure[2];
    pid_t child, monitor = getpid();
    bool has_terminal = plan->output == OUTPUT_TO_LOG;
    launch->name = plan->command[0];
    launch->is_trial = plan->is_trial;
    if (has_terminal && !command_terminal_open(&launch->terminal, error))
        return false;
    signal(SIGCHLD, SIG_DFL); /* if it came to us ignored, there would be no status to wait for */
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, go) != 0 ||
        pipe2(failure, O_CLOEXEC | O_NONBLOCK) != 0 || (child = fork()) < 0)
        return fail(error, "cannot start %s: %s", launch->name, strerror(errno));
    if (child == 0) {
        close(go[1]);
        run_child(launch, plan, monitor, go[0], failure[1]);
    }
    close(go[0]);
    close(failure[1]);
    launch->failure = failure[0];
    if (has_terminal) {
        launch->keeper = child;
        file_close(&launch->terminal.slave);
    } else {
        launch->witness = witness_start();
    }
    bool is_ready = TEMP_FAILURE_RETRY(read(go[1], &launch->pid, sizeof launch->pid)) > 0;
    if (is_ready && plan->has_load_stop)
        load_stop_open(&launch->load_stop, launch->pid);
    /* Not by closing: a helper that has just been forked may still hold a copy. */
    shutdown(go[1], SHUT_WR);
    close(go[1]);
    /* Until the exec has worked or failed, so that a command that never ran gets no report. */
    struct pollfd news[] = { { launch->failure, POLLIN, 0 }, { launch->load_stop.fd, POLLIN, 0 } };
    poll(news, COUNT_OF(news), GRACE_MS);
    return is_ready || fail(error, "cannot start %s: no process could be made", launch->name);
}

bool launch_failed(struct launch *launch, struct error *error)
{
    int cause;
    ssize_t got = launch->failure < 0 ? -1 : read(launch->failure, &cause, sizeof cause);
    if (got >= 0)
        file_close(&launch->failure);
    if (got != sizeof cause)
        return false;
    launch->has_failed = true;
    return !fail(error, "cannot run %s: %s", launch->name, strerror(cause));
}

bool launch_interrupt(struct launch *launch)
{
    launch->interrupted = launch->pid && interrupt_pass_on(launch->pid, launch->witness);
    return launch->interrupted;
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

/* With all below it, or the engine behind a wrapper script would be left running. */
static void signal_tree(pid_t root, int signal)
{
    pid_list tree = { 0 };
    *LIST_ADD(tree) = root;
    finder_descendants(root, &tree);
    FOR_EACH (pid, tree) {
        kill(*pid, signal);
        kill(*pid, SIGCONT);
    }
    LIST_FREE(tree);
}

/* Returns its wait status. Only a trial, or a user who has asked twice, gets it killed. */
static int end_command(const struct launch *launch)
{
    int status = 0;
    signal_tree(launch->pid, SIGTERM);
    bool has_ended =
        ends_within(launch->pid, launch->is_trial ? TRIAL_GRACE_MS : GRACE_MS, &status);
    if (!has_ended && (launch->interrupted || launch->is_trial)) {
        signal_tree(launch->pid, SIGKILL);
        has_ended = ends_within(launch->pid, GRACE_MS, &status);
    }
    if (!has_ended)
        complain("%s (pid %d) is still running after SIGTERM", launch->name, launch->pid);
    return launch->interrupted ? status : 0;
}

void launch_finish(struct launch *launch)
{
    int status = 0;
    if (!launch->pid)
        return;
    load_stop_close(&launch->load_stop);
    if (!ends_within(launch->pid, launch->has_failed ? GRACE_MS : EXITING_MS, &status))
        status = end_command(launch);
    launch->status = WIFSIGNALED(status) ? SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
    launch->pid = 0;
    /* The keeper ends after the last byte, unless something else has the terminal. */
    if (launch->keeper)
        ends_within(launch->keeper, LAST_OUTPUT_MS, NULL);
}

int launch_close(struct launch *launch)
{
    launch_finish(launch);
    witness_end(launch->witness);
    command_terminal_close(&launch->terminal);
    file_close(&launch->failure);
    return launch->status;
}
