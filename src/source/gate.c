#include "source/gate.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "target/process.h"
#include "util/file.h"
#include "util/thread.h"

enum { SYSCALL_STOP = SIGTRAP | 0x80, WAKE_SIGNAL = SIGUSR2 };

static long trace(int request, pid_t tid, uintptr_t address, uintptr_t data)
{
    return syscall(SYS_ptrace, request, tid, address, data);
}

static void hold(struct gate *gate, pid_t tid)
{
    char path[48], status[1024], answer;
    snprintf(path, sizeof path, "/proc/%d/status", tid);
    file_read(AT_FDCWD, path, status, sizeof status);
    uint64_t group = proc_labelled(status, "Tgid:");
    pid_t pid = group == UINT64_MAX ? tid : (pid_t)group;
    if (send(gate->far_end, &pid, sizeof pid, MSG_NOSIGNAL) == sizeof pid)
        recv(gate->far_end, &answer, 1, 0);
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
        call.entry.args[2] & PROT_EXEC && !(call.entry.args[3] & MAP_ANONYMOUS))
        *LIST_ADD(*mapping) = tid;
    return false;
}

static void resume(struct gate *gate, pid_t tid, int status, pid_list *mapping)
{
    int signal = WSTOPSIG(status), event = status >> 16;
    if (event == PTRACE_EVENT_EXEC || (signal == SYSCALL_STOP && has_mapped_code(tid, mapping)))
        hold(gate, tid);
    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP)
        trace(PTRACE_LISTEN, tid, 0, 0); /* stopped by job control, and so it stays */
    else
        trace(PTRACE_SYSCALL, tid, 0, event || signal == SYSCALL_STOP ? 0 : (uintptr_t)signal);
}

static void follow(struct gate *gate)
{
    pid_list mapping = { 0 };
    while (!gate->closing) {
        /* Only a look first: the command's exit status is not ours to take. */
        siginfo_t next;
        if (waitid(P_ALL, 0, &next, WEXITED | WNOWAIT | __WALL | __WNOTHREAD) != 0) {
            if (errno == EINTR)
                continue;
            break;
        }
        if (*gate->first_step || (next.si_pid == gate->root && next.si_code != CLD_TRAPPED))
            break;
        int status;
        if (waitpid(next.si_pid, &status, __WALL | __WNOTHREAD | WNOHANG) > 0 && WIFSTOPPED(status))
            resume(gate, next.si_pid, status, &mapping);
    }
    LIST_FREE(mapping);
}

/* When this thread ends, the kernel lets go of everything that it traces. */
static void *keep_gate(void *argument)
{
    struct gate *gate = argument;
    sigset_t wake;
    sigemptyset(&wake);
    sigaddset(&wake, WAKE_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &wake, NULL);
    const uintptr_t options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK |
                              PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
    bool seized = trace(PTRACE_SEIZE, gate->root, 0, options) == 0;
    send(gate->far_end, "", 1, MSG_NOSIGNAL);
    if (seized)
        follow(gate);
    shutdown(gate->far_end, SHUT_RDWR);
    return NULL;
}

static void interrupt(int signal)
{
    (void)signal;
}

void gate_open(struct gate *gate, pid_t root, const volatile uint64_t *first_step)
{
    int ends[2] = { -1, -1 };
    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
    *gate =
        (struct gate){ .fd = ends[0], .far_end = ends[1], .root = root, .first_step = first_step };
    sigaction(WAKE_SIGNAL, &(struct sigaction){ .sa_handler = interrupt }, NULL);
    if (gate->fd >= 0 && thread_start(&gate->thread, keep_gate, gate)) {
        TEMP_FAILURE_RETRY(recv(gate->fd, &(char){ 0 }, 1, 0));
    } else {
        file_close(&gate->fd);
        file_close(&gate->far_end);
    }
}

pid_t gate_held(struct gate *gate)
{
    pid_t pid = 0;
    if (gate->fd >= 0 && recv(gate->fd, &pid, sizeof pid, MSG_DONTWAIT) == 0)
        gate_close(gate);
    return pid;
}

void gate_pass(struct gate *gate)
{
    send(gate->fd, "", 1, MSG_NOSIGNAL);
}

void gate_close(struct gate *gate)
{
    if (gate->fd < 0)
        return;
    gate->closing = true;
    shutdown(gate->fd, SHUT_RDWR);
    /* Again and again, since a signal just before the thread waits does not wake it. */
    while (pthread_tryjoin_np(gate->thread, NULL) != 0) {
        pthread_kill(gate->thread, WAKE_SIGNAL);
        usleep(200);
    }
    file_close(&gate->fd);
    file_close(&gate->far_end);
}
