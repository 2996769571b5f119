#include "source/remote/transport.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/file.h"
#include "util/list.h"
#include "util/text.h"

enum { MAX_WORDS = 12, NOT_FOUND = 127, LINGER_MS = 300 };

/* What ssh and adb say when they fail, and the remedy. The last of each program's always fits. */
static const struct advice {
    const char *program, *symptom, *remedy;
} advice[] = {
    { "ssh", "Could not resolve", "check the name, or add it to ~/.ssh/config" },
    { "ssh", "Connection refused", "start sshd there, or give its port in ~/.ssh/config" },
    { "ssh", "Permission denied", "check the user, or add your key with ssh-copy-id" },
    { "ssh", "Host key", "log in once with ssh, and check the host's key" },
    { "ssh", "", "check that plain ssh gives you a shell there" },
    { "adb", "no devices", "connect one, with USB debugging on" },
    { "adb", "more than one", "choose with --adb=SERIAL; adb devices lists them" },
    { "adb", "unauthorized", "allow USB debugging on the device's screen" },
    { "adb", "run-as", "--run-as needs an app that is installed and debuggable" },
    { "adb", "not found", "adb devices lists the serials" },
    { "adb", "", "check that adb shell works" },
};

/* The device is asked only for `sh`, which any login shell can start and which needs no quoting. */
static void make_command(const char **words, const struct remote_settings *settings)
{
    const char *device = settings->ssh ? settings->ssh : settings->adb;
    const char *ssh[] = { "ssh", "-T", "-x", "-oRemoteCommand=none", "-oClearAllForwardings=yes" };
    if (settings->ssh) {
        words = mempcpy(words, ssh, sizeof ssh);
        if (settings->is_unattended)
            *words++ = "-oBatchMode=yes";
        *words++ = device;
        *words = "sh";
        return;
    }
    *words++ = "adb";
    if (*device) {
        *words++ = "-s";
        *words++ = device;
    }
    *words++ = "shell";
    *words++ = "-T";
    if (settings->run_as) {
        *words++ = "run-as";
        *words++ = settings->run_as;
    }
    *words = "sh";
}

/* It stays in the terminal's foreground, to ask for a password. But Ctrl-C and Ctrl-Z are ours to
 * act on: the last report has yet to cross the link. */
static _Noreturn void become(const char **words, int pipes[3][2])
{
    sigset_t none;
    sigemptyset(&none);
    /* Under sudo, the keys and the configuration that matter are the caller's. */
    if (!become_caller())
        _exit(EXIT_FAILURE);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    signal(SIGINT, SIG_IGN);
    signal(SIGTSTP, SIG_IGN);
    signal(SIGPIPE, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int fd = 0; fd < 3; fd++)
        dup2(pipes[fd][fd != STDIN_FILENO], fd);
    execvp(words[0], (char *const *)words);
    dprintf(STDERR_FILENO, "%s\n", strerror(errno));
    _exit(NOT_FOUND);
}

bool transport_start(struct transport *transport, const struct remote_settings *settings,
                     struct error *error)
{
    *transport = (struct transport){ .to = -1, .from = -1, .errors = -1 };
    const char *words[MAX_WORDS] = { 0 };
    make_command(words, settings);
    const char *serial = settings->adb && *settings->adb ? settings->adb : getenv("ANDROID_SERIAL");
    transport->program = words[0];
    TEXT_SET(transport->device, settings->ssh       ? settings->ssh
                                : serial && *serial ? serial
                                                    : "adb device");

    int pipes[3][2] = { { -1, -1 }, { -1, -1 }, { -1, -1 } };
    bool started = pipe2(pipes[0], O_CLOEXEC) == 0 && pipe2(pipes[1], O_CLOEXEC) == 0 &&
                   pipe2(pipes[2], O_CLOEXEC) == 0 && (transport->pid = fork()) >= 0;
    if (!started)
        fail(error, "cannot start %s: %s", words[0], strerror(errno));
    else if (transport->pid == 0)
        become(words, pipes);
    int *ours[] = { &transport->to, &transport->from, &transport->errors };
    for (int fd = 0; fd < 3; fd++) {
        file_close(&pipes[fd][fd != STDIN_FILENO]);
        *ours[fd] = pipes[fd][fd == STDIN_FILENO];
        fcntl(*ours[fd], F_SETFL, O_NONBLOCK);
    }
    return started;
}

size_t transport_read_errors(struct transport *transport, char *bytes, size_t size)
{
    const size_t room = sizeof transport->said - 1;
    ssize_t length = read(transport->errors, bytes, size);
    if (length == 0)
        file_close(&transport->errors);
    if (length <= 0)
        return 0;
    size_t added = MIN((size_t)length, room), held = strlen(transport->said);
    size_t kept = MIN(held, room - added);
    memmove(transport->said, transport->said + held - kept, kept);
    memcpy(transport->said + kept, bytes + length - added, added);
    transport->said[kept + added] = '\0';
    return (size_t)length;
}

/* The line of `said` that has the symptom or, for an empty one, the last. */
static bool find_line(const char *said, const char *symptom, char *line, size_t size)
{
    bool found = false;
    for (size_t length; *(said += strspn(said, "\r\n")); said += length) {
        length = strcspn(said, "\r\n");
        if (memmem(said, length, symptom, strlen(symptom))) {
            text_clean(line, size, said, length - (said[length - 1] == '.'));
            found = true;
        }
    }
    return found;
}

static bool is_missing(const struct transport *transport)
{
    siginfo_t end = { 0 };
    return strcmp(transport->said, "No such file or directory\n") == 0 &&
           waitid(P_PID, (id_t)transport->pid, &end, WEXITED | WNOWAIT) == 0 &&
           end.si_status == NOT_FOUND;
}

bool transport_explain(const struct transport *transport, struct error *error)
{
    if (is_missing(transport))
        return fail(error, "there is no %s on PATH: apt-get install %s", transport->program,
                    *transport->program == 's' ? "openssh-client" : "adb");
    char line[120] = "the connection was closed";
    const struct advice *fit = advice;
    while (strcmp(fit->program, transport->program) != 0 ||
           (!find_line(transport->said, fit->symptom, line, sizeof line) && *fit->symptom))
        fit++;
    return fail(error, "cannot reach %s (%s): %s", transport->device, line, fit->remedy);
}

static bool reap_within(pid_t pid, int ms)
{
    const struct timespec pause = clock_span(5 * NS_PER_MS);
    for (int waited = 0; waited < ms; waited += 5, nanosleep(&pause, NULL))
        if (waitpid(pid, NULL, WNOHANG) != 0)
            return true;
    return false;
}

void transport_close(struct transport *transport)
{
    file_close(&transport->to);
    /* SIGTERM first, so that ssh at a password prompt can turn the terminal's echo back on. */
    if (transport->pid > 0 && !reap_within(transport->pid, LINGER_MS) &&
        kill(transport->pid, SIGTERM) == 0 && !reap_within(transport->pid, LINGER_MS) &&
        kill(transport->pid, SIGKILL) == 0)
        waitpid(transport->pid, NULL, 0);
    transport->pid = 0;
    file_close(&transport->from);
    file_close(&transport->errors);
}
