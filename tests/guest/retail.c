/* retail COMMAND...: runs it as a retail phone's policy would, where no memfd may be opened by its
 * path. The kernel asks this process about each open, and fails those with EACCES. Each denial is
 * a line in the file that RETAIL_LOG names. */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static bool opens_memfd(const struct seccomp_notif *call)
{
    char path[64] = "", own[96], target[64] = "";
    struct iovec to = { path, sizeof path - 1 }, from = { (void *)call->data.args[1], to.iov_len };
    process_vm_readv((pid_t)call->pid, &to, 1, &from, 1, 0);
    bool is_self = strncmp(path, "/proc/self/", 11) == 0;
    snprintf(own, sizeof own, "/proc/%u/%s", call->pid, path + 11);
    return readlink(is_self ? own : path, target, sizeof target - 1) > 0 &&
           strncmp(target, "/memfd:", 7) == 0;
}

/* This process is under the filter too, so it opens nothing. */
static void answer(int listener, int log)
{
    struct seccomp_notif call = { 0 };
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0)
        return;
    struct seccomp_notif_resp reply = { call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE };
    if (opens_memfd(&call)) {
        reply = (struct seccomp_notif_resp){ call.id, .error = -EACCES };
        dprintf(log, "denied\n");
    }
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
}

int main(int argc, char **argv)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = { sizeof filter / sizeof *filter, filter };
    const char *log_path = getenv("RETAIL_LOG");
    int log = log_path ? open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : -1;
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    int listener = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                                SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
    if (argc < 2 || listener < 0)
        return 125;
    pid_t child = fork();
    if (child == 0) {
        execvp(argv[1], argv + 1);
        _exit(127);
    }
    int status;
    while (waitpid(child, &status, WNOHANG) == 0)
        if (poll(&(struct pollfd){ listener, POLLIN, 0 }, 1, 50) > 0)
            answer(listener, log);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 125;
}
