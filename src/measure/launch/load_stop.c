#include "measure/launch/load_stop.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "target/process.h"
#include "util/file.h"

enum { SYSCALL_STOP = SIGTRAP | 0x80, PATIENCE_S = 2, LONGEST_HOLD_S = 10 };

/* Seeing code mapped means stopping at every system call, twice, for some microseconds. */
enum {
    QUIET_STOPS = 20000, /* with no new code; after that, only the start of a program is seen */
    MOST_STOPS = 200000, /* in all */
    STOPS_IN_A_HOLD = 100,
    STOPS_IN_A_NUDGE = 16, /* after which the monitor looks whether an engine has begun its steps */
};

struct keeper {
    int monitor;
    struct process parent;
    const volatile pid_t *released;
    pid_list mapping; /* threads that are inside an mmap of code */
    unsigned stops, stops_at_hold;
};

static long trace(int request, pid_t tid, uintptr_t address, uintptr_t data)
{
    return syscall(SYS_ptrace, request, tid, address, data);
}

/* Placing probes can take seconds on a slow or busy machine. A stopped monitor may never answer. */
static bool await_answer(const struct keeper *keeper)
{
    struct proc_stat stat;
    for (int waited_s = 0; waited_s < LONGEST_HOLD_S; waited_s += PATIENCE_S) {
        ssize_t got = recv(keeper->monitor, &(char){ 0 }, 1, 0);
        if (got >= 0 || errno != EAGAIN)
            return got == 1;
        if (!process_stat(&keeper->parent, &stat) || stat.state == 'T')
            break;
    }
    return false;
}

/* Ending this process lets go of everything that it traces. */
static void hold(struct keeper *keeper, pid_t tid)
{
    pid_t pid = proc_group_of(tid);
    if (send(keeper->monitor, &pid, sizeof pid, MSG_NOSIGNAL) != sizeof pid ||
        !await_answer(keeper))
        _exit(0);
    keeper->stops_at_hold = keeper->stops += STOPS_IN_A_HOLD;
}

/* A model is mapped so, by when the engine's hook has made its memory. */
static bool is_code_or_model(uint64_t rights, uint64_t flags)
{
    return !(flags & MAP_ANONYMOUS) &&
           (rights & PROT_EXEC || (rights == PROT_READ && flags & MAP_SHARED));
}

/* A call is seen on its way in and again on its way out, when its work is done. */
static bool has_mapped_code(pid_t tid, pid_list *mapping)
{
    struct __ptrace_syscall_info call;
    if (trace(PTRACE_GET_SYSCALL_INFO, tid, sizeof call, (uintptr_t)&call) <= 0)
        return false;
    FOR_EACH (waiting, *mapping) {
        if (*waiting == tid) {
            *waiting = mapping->at[--mapping->count];
            return true;
        }
    }
    if (call.op == PTRACE_SYSCALL_INFO_ENTRY && call.entry.nr == SYS_mmap &&
        is_code_or_model(call.entry.args[2], call.entry.args[3]))
        *LIST_ADD(*mapping) = tid;
    return false;
}

static bool is_released(const struct keeper *keeper, pid_t tid)
{
    for (int i = 0; i < MOST_RELEASED && keeper->released[i]; i++)
        if (syscall(SYS_tgkill, keeper->released[i], tid, 0) == 0)
            return true;
    return false;
}

static void resume(struct keeper *keeper, pid_t tid, int cause)
{
    int signal = cause & 0xff, event = cause >> 8;
    uintptr_t passed_on = event || signal == SYSCALL_STOP ? 0 : (uintptr_t)signal;
    if (is_released(keeper, tid)) {
        trace(PTRACE_DETACH, tid, 0, passed_on);
        return;
    }
    if (keeper->stops % STOPS_IN_A_NUDGE == 0)
        send(keeper->monitor, &(pid_t){ 0 }, sizeof(pid_t), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (event == PTRACE_EVENT_EXEC ||
        (signal == SYSCALL_STOP && has_mapped_code(tid, &keeper->mapping)))
        hold(keeper, tid);
    int onward =
        ++keeper->stops - keeper->stops_at_hold < QUIET_STOPS ? PTRACE_SYSCALL : PTRACE_CONT;
    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP)
        trace(PTRACE_LISTEN, tid, 0, 0); /* stopped by job control, and so it stays */
    else
        trace(onward, tid, 0, passed_on);
}

static _Noreturn void keep_load_stop(int monitor, pid_t root, const volatile pid_t *released)
{
    const uintptr_t options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK |
                              PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
    /* Out of reach of Ctrl-Z, and with nothing of the monitor's kept open. */
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "ggmltop-gate");
    monitor = dup2(monitor, 0);
    closefrom(1);
    const struct timeval timeout = { .tv_sec = PATIENCE_S };
    setsockopt(monitor, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(monitor, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    bool seized = trace(PTRACE_SEIZE, root, 0, options) == 0;
    send(monitor, "", 1, MSG_NOSIGNAL);

    struct keeper keeper = { .monitor = monitor, .released = released };
    process_open(&keeper.parent, getppid(), &(struct error){ "" });
    /* WNOWAIT leaves a signal with the thread, so that it is delivered even if we are killed. */
    for (siginfo_t news; seized && keeper.stops < MOST_STOPS &&
                         waitid(P_ALL, 0, &news, WEXITED | WNOWAIT | __WALL) == 0;) {
        if (news.si_code == CLD_TRAPPED)
            resume(&keeper, news.si_pid, news.si_status);
        else
            waitpid(news.si_pid, NULL, __WALL);
    }
    _exit(0);
}

void load_stop_open(struct load_stop *load_stop, pid_t root)
{
    int ends[2];
    void *released = mmap(NULL, MOST_RELEASED * sizeof(pid_t), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    *load_stop =
        (struct load_stop){ .fd = -1, .released = released == MAP_FAILED ? NULL : released };
    if (!load_stop->released || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return;
    if ((load_stop->keeper = fork()) == 0)
        keep_load_stop(ends[1], root, released);
    close(ends[1]);
    load_stop->fd = ends[0];
    if (load_stop->keeper < 0)
        file_close(&load_stop->fd);
    else
        TEMP_FAILURE_RETRY(recv(load_stop->fd, &(char){ 0 }, 1, 0));
}

pid_t load_stop_held(struct load_stop *load_stop)
{
    pid_t pid = 0;
    ssize_t got = -1;
    while (load_stop->fd >= 0 && !pid &&
           (got = recv(load_stop->fd, &pid, sizeof pid, MSG_DONTWAIT)) > 0)
        continue;
    if (got == 0 || (got < 0 && errno == ECONNRESET))
        load_stop_end(load_stop);
    if (load_stop->fd < 0 && load_stop->keeper > 0 && waitpid(load_stop->keeper, NULL, WNOHANG))
        load_stop->keeper = 0;
    return pid;
}

void load_stop_pass(struct load_stop *load_stop)
{
    send(load_stop->fd, "", 1, MSG_NOSIGNAL);
}

void load_stop_release(struct load_stop *load_stop, pid_t pid)
{
    for (int i = 0; load_stop->fd >= 0 && i < MOST_RELEASED; i++)
        if (load_stop->released[i] == pid)
            return;
    if (load_stop->fd >= 0)
        load_stop->released[load_stop->releases++ % MOST_RELEASED] = pid;
}

void load_stop_end(struct load_stop *load_stop)
{
    if (load_stop->fd >= 0)
        kill(load_stop->keeper, SIGKILL);
    file_close(&load_stop->fd);
}

void load_stop_close(struct load_stop *load_stop)
{
    load_stop_end(load_stop);
    if (load_stop->keeper > 0)
        TEMP_FAILURE_RETRY(waitpid(load_stop->keeper, NULL, 0));
    if (load_stop->released)
        munmap((void *)load_stop->released, MOST_RELEASED * sizeof(pid_t));
    *load_stop = (struct load_stop){ .fd = -1 };
}
