#include "trial/monitor_process.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model/rates.h"
#include "recording/encoder.h"
#include "source/live.h"
#include "target/finder.h"
#include "util/clock.h"
#include "util/signals.h"
#include "util/text.h"

enum { SOCKET_FD = 3, LOG_BYTES = 1 << 18, POLLS_FOR_A_CONTROL = 64 };
enum { SWEEPS = 400, SWEEP_PAUSE_US = 5000 };

struct watcher {
    struct source *source;
    struct encoder *encoder;
    struct bytes recording;
    struct snapshot snapshot;
    struct error error;
    bool has_ended, may_have_worked, is_held;
};

static void say(int kind, uint64_t value, const void *bytes, size_t size)
{
    struct monitor_message message = { kind, value, "" };
    memcpy(message.bytes, bytes, size);
    send(SOCKET_FD, &message, offsetof(struct monitor_message, bytes) + size, MSG_NOSIGNAL);
}

/* Returns whether there is more to do at once. */
static bool poll_source(struct watcher *watcher)
{
    struct source *source = watcher->source;
    struct bytes *recording = &watcher->recording;
    enum source_result result = source->class->poll(source, &watcher->snapshot, &watcher->error);
    watcher->has_ended = result == SOURCE_END || result == SOURCE_FAILED;
    if (result != SOURCE_SNAPSHOT)
        return !watcher->has_ended && source->deadline_ns <= clock_now();
    watcher->may_have_worked |=
        rate_steps(&watcher->snapshot) > 0 ||
        (watcher->snapshot.run.model[0] && watcher->snapshot.run.state != RUN_EXITED &&
         watcher->snapshot.tokens.graphs == UNKNOWN);
    watcher->has_ended =
        !encoder_add(watcher->encoder, &watcher->snapshot, recording, &watcher->error);
    for (size_t at = 0; at < recording->count; at += MESSAGE_BYTES)
        say(MESSAGE_RECORDING, 0, recording->at + at, MIN(recording->count - at, MESSAGE_BYTES));
    recording->count = 0;
    return !watcher->has_ended;
}

static void obey(struct watcher *watcher, struct control control)
{
    watcher->source->class->control(watcher->source, control);
    if (control.kind == CONTROL_HOLD)
        watcher->is_held = control.value;
    for (int i = 0; control.kind != CONTROL_HOLD && i < POLLS_FOR_A_CONTROL && poll_source(watcher);
         i++)
        continue;
    say(MESSAGE_DONE, clock_held_ns(), "", 0);
}

static void watch(struct watcher *watcher, int endings)
{
    const struct source *source = watcher->source;
    while (!watcher->has_ended) {
        bool has_more = !watcher->is_held && poll_source(watcher);
        uint64_t now = clock_now(),
                 due_ns = has_more || watcher->has_ended ? 0 : source->deadline_ns;
        struct timespec wait = clock_span(due_ns > now ? due_ns - now : 0);
        struct pollfd fds[] = { { SOCKET_FD, POLLIN, 0 },
                                { endings, POLLIN, 0 },
                                { watcher->is_held ? -1 : source->fd, POLLIN, 0 } };
        ppoll(fds, COUNT_OF(fds), watcher->is_held || due_ns == NEVER ? NULL : &wait, NULL);
        struct control control;
        if (fds[1].revents ||
            (fds[0].revents && recv(SOCKET_FD, &control, sizeof control, 0) != sizeof control))
            break;
        if (fds[0].revents && !watcher->has_ended)
            obey(watcher, control);
    }
    source->class->control(watcher->source, (struct control){ CONTROL_HOLD, false });
}

static void drop_colours(char *text)
{
    char *to = text;
    for (const char *at = text; *at; at++) {
        if (at[0] == '\033' && at[1] == '[' && at[2 + strspn(at + 2, "0123456789;")])
            at += 2 + strspn(at + 2, "0123456789;");
        else
            *to++ = *at;
    }
    *to = '\0';
}

/* The first, as the others follow from it. After a step the log may hold generated text, so only
 * ggml's own assertion is looked for. */
static void find_complaint(struct watcher *watcher, const struct command *command)
{
    static const char *const signs[] = { "GGML_ASSERT(",  "error:",          "error while",
                                         "error loading", "failed to alloc", "couldn't bind",
                                         "out of memory", "unknown argument" };
    size_t count = watcher->may_have_worked ? 1 : COUNT_OF(signs);
    char *log = xcalloc(1, LOG_BYTES + 1), *rest = log;
    for (size_t size = 0, got = 1; got; size += got)
        got = watcher->source->class->read_log(watcher->source, log + size, LOG_BYTES - size);
    drop_colours(log);
    command_mask_in(command, log);
    for (const char *line; !watcher->error.text[0] && (line = strsep(&rest, "\r\n"));)
        for (size_t i = 0; i < count && !watcher->error.text[0]; i++)
            if (strcasestr(line, signs[i]))
                fail(&watcher->error, "%.200s", strcasestr(line, signs[i]));
    free(log);
}

/* As their reaper we also have those that have left the command's own tree. */
static void sweep(void)
{
    for (int i = 0; i < SWEEPS; i++) {
        pid_t ended = waitpid(-1, NULL, WNOHANG);
        while (ended > 0)
            ended = waitpid(-1, NULL, WNOHANG);
        if (ended < 0)
            return;
        pid_list left = { 0 };
        finder_descendants(getpid(), &left);
        FOR_EACH (pid, left)
            kill(*pid, SIGKILL);
        LIST_FREE(left);
        usleep(SWEEP_PAUSE_US);
    }
}

static void stand_apart(int socket)
{
    setsid();
    prctl(PR_SET_NAME, "trial-keeper"); /* killing ggmltop by name must not reach it */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    dup2(socket, SOCKET_FD);
    fcntl(SOCKET_FD, F_SETFD, FD_CLOEXEC);
    closefrom(SOCKET_FD + 1);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
}

_Noreturn void monitor_process_run(int socket, struct measure_settings measure,
                                   const struct command *command)
{
    stand_apart(socket);
    int endings = signals_catch_endings();
    /* The instruments learn from this that they have to expect holds. */
    clock_hold(true);
    usleep(1);
    clock_hold(false);
    FOR_EACH (variable, command->variables)
        putenv(*variable);
    measure.command = xcalloc(command->words.count + 1, sizeof *measure.command);
    memcpy(measure.command, command->words.at, command->words.count * sizeof *measure.command);
    measure.output = OUTPUT_TO_LOG;
    measure.is_trial = true;
    struct watcher watcher = { 0 };
    int status = EXIT_FAILURE;
    watcher.encoder = encoder_open(&watcher.recording);
    if ((watcher.source =
             live_open(&(struct live_settings){ .measure = measure }, &watcher.error))) {
        say(MESSAGE_STARTED, (uint64_t)watcher.source->command, "", 0);
        watch(&watcher, endings);
        watcher.source->class->finish(watcher.source);
        find_complaint(&watcher, command);
        status = watcher.source->class->close(watcher.source);
    }
    sweep();
    say(MESSAGE_ENDED, (uint64_t)status, watcher.error.text, strlen(watcher.error.text));
    _exit(EXIT_SUCCESS);
}
