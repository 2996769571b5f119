#include "measure/launch/interrupt.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "target/finder.h"
#include "util/file.h"
#include "util/text.h"

pid_t witness_start(void)
{
    pid_t parent = getpid(), pid = fork();
    if (pid != 0)
        return MAX(pid, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "sigint-witness"); /* interrupting ggmltop by name must not reach it */
    closefrom(STDIN_FILENO);
    while (getppid() == parent)
        pause();
    _exit(0);
}

void witness_end(pid_t witness)
{
    if (witness && kill(witness, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(witness, NULL, 0));
}

/* `set` is the label of a set of signals in /proc/PID/status. */
static bool has_sigint(pid_t pid, const char *set)
{
    char path[32], status[16384];
    TEXT_FORMAT(path, "/proc/%d/status", pid);
    file_read(AT_FDCWD, path, status, sizeof status);
    const char *line = strstr(status, set);
    return line && strtoull(line + strlen(set), NULL, 16) >> (SIGINT - 1) & 1;
}

bool interrupt_pass_on(pid_t command, pid_t witness)
{
    struct sigaction inherited;
    sigaction(SIGINT, NULL, &inherited);
    if (inherited.sa_handler == SIG_IGN && has_sigint(command, "\nSigIgn:"))
        return false;
    pid_t group = getpgid(command);
    if (group == getpgrp() && has_sigint(witness, "\nShdPnd:"))
        return true;
    if (group == command)
        return killpg(group, SIGINT) == 0;
    /* As a terminal would, but the group has others in it too. */
    pid_list below = { 0 };
    finder_descendants(command, &below);
    bool is_sent = kill(command, SIGINT) == 0;
    FOR_EACH (pid, below)
        if (getpgid(*pid) == group)
            kill(*pid, SIGINT);
    LIST_FREE(below);
    return is_sent;
}
