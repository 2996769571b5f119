#include "trial/monitor.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "trial/monitor_process.h"
#include "util/file.h"
#include "util/text.h"

/* The command dies with its monitor, but a wrapper's children would not. */
static void lose(struct monitor *monitor)
{
    if (monitor->command)
        kill(-monitor->command, SIGKILL);
    monitor->has_ended = true;
    monitor->status = EXIT_FAILURE;
    TEXT_SET(monitor->why, "ggmltop's own process for it has died");
}

/* Returns the message's kind, or -1 if there is none. */
static int hear(struct monitor *monitor, int how)
{
    struct monitor_message message;
    const ssize_t head = offsetof(struct monitor_message, bytes);
    if (monitor->has_ended)
        return -1;
    ssize_t size = TEMP_FAILURE_RETRY(recv(monitor->fd, &message, sizeof message, how));
    /* That is told once if it has left a control unread, ahead of its last messages. */
    if (size < 0 && errno == ECONNRESET)
        size = recv(monitor->fd, &message, sizeof message, how);
    if (size < head) {
        if (size >= 0 || errno != EAGAIN)
            lose(monitor);
        return -1;
    }
    if (message.kind == MESSAGE_STARTED) {
        monitor->command = (pid_t)message.value;
    } else if (message.kind == MESSAGE_RECORDING) {
        decoder_feed(monitor->decoder, message.bytes, (size_t)(size - head));
    } else if (message.kind == MESSAGE_DONE) {
        monitor->held_ns = message.value;
    } else {
        monitor->has_ended = true;
        monitor->status = (int)message.value;
        text_clean(monitor->why, sizeof monitor->why, message.bytes, (size_t)(size - head));
    }
    return (int)message.kind;
}

static void await(struct monitor *monitor, int kind)
{
    while (!monitor->has_ended && hear(monitor, 0) != kind)
        continue;
}

void monitor_open(struct monitor *monitor, const struct measure_settings *measure,
                  const struct command *command)
{
    int ends[2] = { -1, -1 };
    *monitor = (struct monitor){ .decoder = decoder_open(), .pid = -1 };
    signal(SIGCHLD, SIG_DFL);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0 &&
        (monitor->pid = fork()) == 0)
        monitor_process_run(ends[1], *measure, command);
    if (monitor->pid < 0) {
        monitor->has_ended = true;
        monitor->status = EXIT_FAILURE;
        TEXT_FORMAT(monitor->why, "no process could be made: %s", strerror(errno));
    }
    monitor->fd = ends[0];
    file_close(&ends[1]);
    await(monitor, MESSAGE_STARTED);
}

bool monitor_read(struct monitor *monitor, struct snapshot *snapshot)
{
    while (hear(monitor, MSG_DONTWAIT) >= 0)
        continue;
    return decoder_next(monitor->decoder, snapshot, &(struct error){ "" }) == DECODED_SNAPSHOT;
}

void monitor_control(struct monitor *monitor, struct control control)
{
    send(monitor->fd, &control, sizeof control, MSG_NOSIGNAL);
    await(monitor, MESSAGE_DONE);
}

void monitor_close(struct monitor *monitor)
{
    shutdown(monitor->fd, SHUT_WR);
    await(monitor, MESSAGE_ENDED);
    if (monitor->pid > 0)
        TEMP_FAILURE_RETRY(waitpid(monitor->pid, NULL, 0));
    file_close(&monitor->fd);
    decoder_close(monitor->decoder);
}
