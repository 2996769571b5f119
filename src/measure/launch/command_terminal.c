#include "measure/launch/command_terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/file.h"
#include "util/list.h"

enum { RING_BYTES = 1 << 18, PIECE_BYTES = 4096 };

struct output_ring {
    _Atomic uint64_t written;
    char bytes[RING_BYTES];
};

bool command_terminal_open(struct command_terminal *terminal, struct error *error)
{
    struct winsize size = { 0 };
    struct termios modes;
    uid_t uid;
    gid_t gid;
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    void *ring = mmap(NULL, sizeof(struct output_ring), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (ring == MAP_FAILED || openpty(&terminal->master, &terminal->slave, NULL, NULL, &size) != 0)
        return fail(error, "cannot make a terminal for the command (%s): -l needs none",
                    strerror(errno));
    terminal->ring = ring;
    fcntl(terminal->master, F_SETFD, FD_CLOEXEC);
    fcntl(terminal->slave, F_SETFD, FD_CLOEXEC);
    fcntl(terminal->master, F_SETFL, O_NONBLOCK);
    /* The screen is not up yet, so these are the modes that the shell gives any command. */
    if (tcgetattr(STDOUT_FILENO, &modes) == 0)
        tcsetattr(terminal->slave, TCSANOW, &modes);
    if (sudo_caller(&uid, &gid) && fchown(terminal->slave, uid, (gid_t)-1) != 0)
        return fail(error, "cannot give the command its terminal: %s", strerror(errno));
    return true;
}

/* The keeper may outlive the monitor, whose BPF maps must not. */
static void unmap_bpf_maps(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    for (char line[256]; maps && fgets(line, sizeof line, maps);) {
        char *start, *end;
        if (strstr(line, "anon_inode:bpf-map") &&
            sscanf(line, "%p-%p", (void **)&start, (void **)&end) == 2)
            munmap(start, (size_t)(end - start));
    }
    if (maps)
        fclose(maps);
}

static _Noreturn void keep_terminal(int master, struct output_ring *ring)
{
    prctl(PR_SET_NAME, "tty-keeper"); /* killing ggmltop by name must not reach it */
    master = dup2(master, STDIN_FILENO);
    closefrom(STDOUT_FILENO);
    unmap_bpf_maps();
    for (ssize_t got = 1; got > 0 || (got < 0 && errno == EAGAIN);) {
        size_t at = ring->written % RING_BYTES;
        poll(&(struct pollfd){ master, POLLIN, 0 }, 1, -1);
        got = read(master, ring->bytes + at, MIN(PIECE_BYTES, RING_BYTES - at));
        ring->written += (uint64_t)MAX(got, 0);
    }
    /* A session's leader hangs up on the foreground as it ends, and the command may be running. */
    tcsetpgrp(master, getpid());
    _exit(0);
}

/* The kernel continues a stopped group, and hangs up on it, only as the group becomes an orphan.
 * With this child of the keeper's in it, it is none until one of the two has gone. */
static _Noreturn void join_group(pid_t group)
{
    prctl(PR_SET_NAME, "tty-keeper");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    closefrom(STDIN_FILENO);
    while (setpgid(0, group) != 0 && kill(group, 0) == 0)
        usleep(1000);
    for (;;)
        pause();
}

/* The keeper leads the session, as a shell would. If the command did, its end would hang up on
 * what it has left in the background. */
void command_terminal_enter(const struct command_terminal *terminal, bool is_tied)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    ioctl(terminal->slave, TIOCSCTTY, 0);
    pid_t command = (pid_t)syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0);
    if (command > 0 && is_tied && fork() == 0)
        join_group(command);
    if (command != 0)
        keep_terminal(terminal->master, terminal->ring);
    setpgid(0, 0);
    tcsetpgrp(terminal->slave, getpid());
    if (isatty(STDIN_FILENO)) /* a file or a pipe is the command's to read */
        dup2(terminal->slave, STDIN_FILENO);
    dup2(terminal->slave, STDOUT_FILENO);
    dup2(terminal->slave, STDERR_FILENO);
}

size_t command_terminal_read(struct command_terminal *terminal, char *bytes, size_t size)
{
    if (!terminal->ring)
        return 0;
    uint64_t written = terminal->ring->written;
    terminal->read = MAX(terminal->read, written - MIN(written, RING_BYTES - PIECE_BYTES));
    size_t at = terminal->read % RING_BYTES;
    size = MIN(size, MIN(written - terminal->read, RING_BYTES - at));
    memcpy(bytes, terminal->ring->bytes + at, size);
    terminal->read += size;
    return size;
}

void command_terminal_close(struct command_terminal *terminal)
{
    if (!terminal->ring)
        return;
    munmap(terminal->ring, sizeof *terminal->ring);
    terminal->ring = NULL;
    file_close(&terminal->master);
    file_close(&terminal->slave);
}
