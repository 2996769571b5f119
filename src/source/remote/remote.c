#include "source/remote/remote.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "recording/decoder.h"
#include "source/remote/handshake.h"
#include "source/remote/outlet.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"
#include "util/thread.h"

enum {
    LOG_MAX = 1 << 16,
    SUSPICIOUS_S = 2 * PROTOCOL_PULSE_S + 1, /* of silence, before the header tells of it */
    READS_PER_POLL = 64,
    RETRY_MS = 10, /* of a write to a reader that lags */
    LAST_ERRORS_MS = 2000,
};

/* An unattended one runs on a thread, which has the transport to itself until it is joined. */
struct login {
    pthread_t thread;
    bool is_running, has_worked;
    int done, cancel; /* eventfds */
    struct error error;
    LIST_OF(struct control) controls; /* that wait for it */
};

struct remote {
    struct source source;
    struct remote_settings settings;
    struct login login;
    struct outlet out, err;
    struct transport transport;
    struct decoder *decoder;
    struct bytes log;
    int streams; /* an epoll set of the transport's output and errors */
    pid_t pulse;
    uint64_t heard_ns;
    int status;
    bool lost;
    bool stopping, ended, finished; /* we have asked for the end; it has come; all has come */
};

static void send_packet(int fd, enum packet_kind kind, const char *text)
{
    char packed[PROTOCOL_PACKET_MAX];
    /* A packet this small goes into a pipe whole or not at all, and a full pipe is a dead link. */
    file_write_all(fd, packed, packet_pack(packed, kind, text, strlen(text)));
}

/* A process of its own, so that the device does not give us up while we are stopped. */
static pid_t start_pulse(int fd)
{
    pid_t parent = getpid(), pid = fork();
    if (pid != 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "ggmltop-pulse");
    setsid();
    dup2(fd, STDIN_FILENO);
    closefrom(STDOUT_FILENO);
    for (; getppid() == parent; sleep(PROTOCOL_PULSE_S))
        send_packet(STDIN_FILENO, PACKET_PULSE, "");
    _exit(0);
}

/* The command's output goes where it would if the command ran here. */
static void pass_on(struct remote *remote, struct outlet *outlet, const char *bytes, size_t size)
{
    enum launch_output output = remote->settings.measure.output;
    if (size && output != OUTPUT_TO_LOG) {
        outlet_write(output == OUTPUT_INHERITED ? outlet : &remote->err, bytes, size);
    } else if (size) {
        if (remote->log.count > LOG_MAX) /* nobody has been reading */
            remote->log.count = 0;
        bytes_append(&remote->log, bytes, size);
    }
}

static void pass_errors_on(struct remote *remote)
{
    char bytes[4096];
    size_t size = 1;
    for (int i = 0; i < READS_PER_POLL && size && remote->transport.errors >= 0; i++) {
        size = transport_read_errors(&remote->transport, bytes, sizeof bytes);
        pass_on(remote, &remote->err, bytes, size);
    }
}

static enum source_result lose(struct remote *remote, const char *how, struct error *error)
{
    const char *device = remote->transport.device;
    remote->finished = remote->lost = true;
    remote->status = EXIT_FAILURE;
    TEXT_FORMAT(remote->source.status, "%s: connection lost", device);
    fail(error, "lost the connection to %s: %s; the figures so far are kept", device, how);
    return SOURCE_FAILED;
}

static enum source_result obey(struct remote *remote, const struct packet *packet,
                               struct error *error)
{
    switch (packet->kind) {
    case PACKET_RECORDING:
        decoder_feed(remote->decoder, packet->payload, packet->size);
        break;
    case PACKET_OUTPUT:
        pass_on(remote, &remote->out, packet->payload, packet->size);
        break;
    case PACKET_WARNING:
        TEXT_FORMAT(remote->source.warning, "%s: %s", remote->transport.device, packet->payload);
        break;
    case PACKET_FAILURE:
        fail(error, "%s: %s", remote->transport.device, packet->payload);
        return SOURCE_FAILED;
    case PACKET_STATUS:
        remote->status = (int)(strtol(packet->payload, NULL, 10) & 0xff);
        remote->finished = true;
        return SOURCE_END;
    case PACKET_END:
        return SOURCE_END;
    default:
        break;
    }
    return SOURCE_NOTHING;
}

static enum source_result judge_silence(struct remote *remote, struct error *error)
{
    uint64_t silent_s = (clock_now() - remote->heard_ns) / NS_PER_S;
    /* Someone who has asked to leave is not kept for a link that looks dead. */
    if (silent_s >= (remote->stopping && !remote->ended ? SUSPICIOUS_S : PROTOCOL_TIMEOUT_S))
        return lose(remote, "it has stopped answering", error);
    if (silent_s >= SUSPICIOUS_S)
        TEXT_FORMAT(remote->source.status, "%s: no answer for %" PRIu64 " s",
                    remote->transport.device, silent_s);
    else
        TEXT_SET(remote->source.status, remote->transport.device);
    remote->source.deadline_ns = remote->heard_ns + MAX(silent_s + 1, SUSPICIOUS_S) * NS_PER_S;
    return SOURCE_NOTHING;
}

/* Takes packets until one of them is news, or there are no more for now. */
static enum source_result receive(struct remote *remote, struct snapshot *snapshot,
                                  struct error *error)
{
    struct transport *transport = &remote->transport;
    enum source_result result = SOURCE_NOTHING;
    remote->source.deadline_ns = 0;
    for (int reads = 0; result == SOURCE_NOTHING && reads < READS_PER_POLL;) {
        struct packet packet;
        struct error damage;
        enum decoded decoded = decoder_next(remote->decoder, snapshot, &damage);
        if (decoded == DECODED_SNAPSHOT)
            return SOURCE_SNAPSHOT;
        enum inbox_result taken = inbox_take_packet(&transport->inbox, &packet);
        if (decoded == DECODED_FAILED || taken == INBOX_GARBLED)
            return lose(remote, "something else has written into it", error);
        if (taken == INBOX_PACKET) {
            result = obey(remote, &packet, error);
            if (packet.kind == PACKET_WARNING)
                break;
            continue;
        }
        ssize_t size = inbox_fill(&transport->inbox, transport->from);
        if (size < 0 && errno == EAGAIN)
            return judge_silence(remote, error);
        if (size <= 0)
            return lose(remote, "it was closed", error);
        remote->heard_ns = clock_now();
        reads++;
    }
    return result;
}

/* True if all of the command's output so far has been written. */
static bool flush_output(struct remote *remote, int timeout_ms)
{
    outlet_flush(&remote->out, timeout_ms);
    outlet_flush(&remote->err, timeout_ms);
    return !remote->out.waiting.count && !remote->err.waiting.count;
}

static void hang_up(struct remote *remote)
{
    if (remote->pulse > 0)
        kill(remote->pulse, SIGKILL);
    file_close(&remote->transport.to);
    if (remote->lost && remote->transport.pid > 0)
        kill(remote->transport.pid, SIGKILL);
}

static void send_control(struct remote *remote, struct control control)
{
    char text[48];
    snprintf(text, sizeof text, "%d %" PRId64, control.kind, control.value);
    send_packet(remote->transport.to, PACKET_CONTROL, text);
}

static bool start_listening(struct remote *remote, struct error *error)
{
    struct epoll_event readable = { .events = EPOLLIN };
    int errors = remote->transport.errors, fd = remote->streams = epoll_create1(EPOLL_CLOEXEC);
    if (epoll_ctl(fd, EPOLL_CTL_ADD, remote->transport.from, &readable) != 0 ||
        (errors >= 0 && epoll_ctl(fd, EPOLL_CTL_ADD, errors, &readable) != 0))
        return fail(error, "cannot wait for %s: %s", remote->transport.program, strerror(errno));
    remote->pulse = start_pulse(remote->transport.to);
    remote->heard_ns = clock_now();
    FOR_EACH (control, remote->login.controls)
        send_control(remote, *control);
    return true;
}

/* False if it has failed or been called off, and then there is nothing more to hear. */
static bool join_login(struct remote *remote)
{
    struct login *login = &remote->login;
    pthread_join(login->thread, NULL);
    login->is_running = false;
    if (login->has_worked && start_listening(remote, &login->error))
        return true;
    remote->ended = remote->finished = remote->lost = true;
    hang_up(remote);
    return false;
}

static enum source_result remote_poll(struct source *source, struct snapshot *snapshot,
                                      struct error *error)
{
    struct remote *remote = (struct remote *)source;
    if (remote->ended)
        return SOURCE_END;
    if (remote->login.is_running && eventfd_read(remote->login.done, &(eventfd_t){ 0 }) != 0)
        return SOURCE_NOTHING;
    if (remote->login.is_running && !join_login(remote)) {
        *error = remote->login.error;
        return remote->stopping ? SOURCE_END : SOURCE_FAILED;
    }
    /* A reader that lags holds the device back, as it would hold back the command. */
    source->fd = flush_output(remote, 0) ? remote->streams : -1;
    if (source->fd < 0) {
        source->deadline_ns = clock_now() + RETRY_MS * NS_PER_MS;
        return SOURCE_NOTHING;
    }
    enum source_result result = receive(remote, snapshot, error);
    pass_errors_on(remote);
    if (!flush_output(remote, 0))
        source->deadline_ns = 0;
    remote->ended = result == SOURCE_END || result == SOURCE_FAILED;
    if (remote->ended) {
        source->fd = -1;
        source->deadline_ns = NEVER;
    }
    /* The screen may stay up for hours; a link that comes back must find us gone. */
    if (remote->finished)
        hang_up(remote);
    return result;
}

static void remote_control(struct source *source, struct control control)
{
    struct remote *remote = (struct remote *)source;
    if (control.kind == CONTROL_REST) /* the device's monitor runs on */
        return;
    remote->stopping |= control.kind == CONTROL_STOP || control.kind == CONTROL_INTERRUPT;
    if (!remote->login.is_running) {
        send_control(remote, control);
        return;
    }
    /* Only the latest of each kind matters. */
    struct control *same = NULL;
    FOR_EACH (waiting, remote->login.controls)
        same = waiting->kind == control.kind ? waiting : same;
    *(same ? same : LIST_ADD(remote->login.controls)) = control;
    if (remote->stopping)
        eventfd_write(remote->login.cancel, 1);
}

static size_t remote_read_log(struct source *source, char *bytes, size_t size)
{
    struct bytes *log = &((struct remote *)source)->log;
    size = MIN(size, log->count);
    if (size) {
        memcpy(bytes, log->at, size);
        memmove(log->at, log->at + size, log->count -= size);
    }
    return size;
}

/* Standard error is a stream of its own, so it may lag behind the status. A daemon that the
 * command has left may hold it open for ever. */
static void drain_errors(struct remote *remote)
{
    struct pollfd errors = { remote->transport.errors, POLLIN, 0 };
    uint64_t deadline_ns = clock_now() + LAST_ERRORS_MS * NS_PER_MS;
    hang_up(remote);
    for (uint64_t now; remote->transport.errors >= 0 && (now = clock_now()) < deadline_ns;) {
        poll(&errors, 1, (int)((deadline_ns - now) / NS_PER_MS) + 1);
        pass_errors_on(remote);
    }
    flush_output(remote, -1);
    file_close(&remote->transport.errors);
}

/* The command's last words and its status come after the last snapshot. */
static void remote_finish(struct source *source)
{
    struct remote *remote = (struct remote *)source;
    struct transport *transport = &remote->transport;
    struct snapshot unwanted = { 0 };
    struct error error;
    remote_control(source, (struct control){ CONTROL_STOP, 0 });
    if (remote->login.is_running)
        join_login(remote);
    while (flush_output(remote, -1), !remote->finished) {
        struct pollfd streams[] = { { transport->from, POLLIN, 0 },
                                    { transport->errors, POLLIN, 0 } };
        enum source_result result = receive(remote, &unwanted, &error);
        remote->ended |= result == SOURCE_END;
        if (result == SOURCE_FAILED)
            complain("%s", error.text);
        else if (result == SOURCE_NOTHING && remote->source.deadline_ns)
            poll(streams, COUNT_OF(streams), 1000);
        pass_errors_on(remote);
    }
    snapshot_free(&unwanted);
    if (!remote->lost)
        drain_errors(remote);
}

static void remote_free(struct remote *remote)
{
    hang_up(remote);
    if (remote->pulse > 0)
        waitpid(remote->pulse, NULL, 0);
    transport_close(&remote->transport);
    file_close(&remote->streams);
    file_close(&remote->login.done);
    file_close(&remote->login.cancel);
    LIST_FREE(remote->login.controls);
    bytes_free(&remote->out.waiting);
    bytes_free(&remote->err.waiting);
    decoder_close(remote->decoder);
    bytes_free(&remote->log);
    free(remote);
}

static int remote_close(struct source *source)
{
    struct remote *remote = (struct remote *)source;
    remote_finish(source);
    int status = remote->status;
    remote_free(remote);
    return status;
}

static const struct source_class remote_class = {
    .poll = remote_poll,
    .control = remote_control,
    .read_log = remote_read_log,
    .finish = remote_finish,
    .close = remote_close,
};

/* Until it is done, or a signal asks us to leave. */
static bool log_in(struct remote *remote, struct error *error)
{
    sigset_t leave;
    sigemptyset(&leave);
    sigaddset(&leave, SIGINT);
    sigaddset(&leave, SIGTERM);
    sigaddset(&leave, SIGHUP);
    sigaddset(&leave, SIGQUIT);
    int signals = signalfd(-1, &leave, SFD_CLOEXEC);
    bool is_serving = handshake(&remote->transport, &remote->settings, signals, error);
    file_close(&signals);
    return is_serving && start_listening(remote, error);
}

static void *run_login(void *argument)
{
    struct remote *remote = argument;
    struct login *login = &remote->login;
    login->has_worked =
        handshake(&remote->transport, &remote->settings, login->cancel, &login->error);
    eventfd_write(login->done, 1);
    return NULL;
}

static bool start_login(struct remote *remote, struct error *error)
{
    struct login *login = &remote->login;
    remote->source.fd = login->done = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    remote->source.deadline_ns = NEVER;
    login->cancel = eventfd(0, EFD_CLOEXEC);
    login->is_running =
        login->done >= 0 && login->cancel >= 0 && thread_start(&login->thread, run_login, remote);
    return login->is_running ||
           fail(error, "cannot start a thread for %s: raise the limits on processes and files",
                remote->transport.device);
}

struct source *remote_open(const struct remote_settings *settings, struct error *error)
{
    struct remote *remote = xcalloc(1, sizeof *remote);
    bool has_command = settings->measure.command;
    remote->source = (struct source){
        .class = &remote_class,
        .can = { .pick = !has_command,
                 .sample = true,
                 .log = has_command,
                 .interrupt = has_command },
        .fd = -1,
    };
    remote->settings = *settings;
    remote->login.done = remote->login.cancel = -1;
    remote->out.fd = STDOUT_FILENO;
    remote->err.fd = STDERR_FILENO;
    remote->streams = -1;
    remote->decoder = decoder_open();
    if (!transport_start(&remote->transport, settings, error) ||
        !(settings->is_unattended ? start_login(remote, error) : log_in(remote, error))) {
        remote_free(remote);
        return NULL;
    }
    TEXT_SET(remote->source.status, remote->transport.device);
    return &remote->source;
}
