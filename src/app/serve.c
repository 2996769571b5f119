/* --serve: the far end of --ssh and --adb. source/remote/protocol.h has what it says and hears. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "app/modes.h"
#include "app/session.h"
#include "source/remote/device_end.h"
#include "source/remote/login.h"
#include "target/process.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

enum { ARGUMENTS_MAX = 8 << 20, OUTPUT_PACKETS = 32, SWEEP_ROUNDS = 80, SWEEP_PAUSE_US = 25000 };

struct forwarded {
    uint64_t generation, state; /* of an engine index's last snapshot that went out */
    bool has_sent, behind;      /* the second: a later one was held back */
};

struct server {
    struct device_end device_end;
    struct bytes arguments;
    LIST_OF(char *) words;
    struct options options;
    int output; /* what we and the command write to standard output */
    struct session session;
    struct forwarded entries[MOST_ENGINE_INDEXES];
    bool is_in_round, holds_round; /* all engines' reports of an interval go out, or none */
};

static bool await_start(struct server *server, struct packet *packet)
{
    struct device_end *device_end = &server->device_end;
    while (!device_end->lost && server->arguments.count < ARGUMENTS_MAX) {
        if (!device_end_take(device_end, packet))
            poll(&(struct pollfd){ device_end->in, POLLIN, 0 }, 1, device_end->lost ? 0 : 1000);
        else if (packet->kind == PACKET_ARGUMENTS)
            bytes_append(&server->arguments, packet->payload, packet->size);
        else
            return packet->kind == PACKET_START;
    }
    return false;
}

static bool take_request(struct server *server, struct error *error)
{
    struct packet start;
    struct bytes *arguments = &server->arguments;
    int shell;
    if (!await_start(server, &start) || sscanf(start.payload, "%9d", &shell) != 1 ||
        !arguments->count || arguments->at[arguments->count - 1] != '\0')
        return fail(error, "no request came: --serve is for ggmltop's own --ssh and --adb");
    for (size_t at = 0; at < arguments->count; at += strlen((char *)arguments->at + at) + 1)
        *LIST_ADD(server->words) = (char *)arguments->at + at;
    *LIST_ADD(server->words) = NULL;
    if (!options_parse(&server->options, (int)server->words.count - 1, server->words.at, error))
        return false;
    server->options.serve = true;
    return !server->options.measure.command || login_adopt(shell, error);
}

static bool capture_output(struct server *server, struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail(error, "cannot make a pipe: %s", strerror(errno));
    dup2(ends[1], STDOUT_FILENO);
    close(ends[1]);
    server->output = ends[0];
    fcntl(server->output, F_SETFL, O_NONBLOCK);
    return true;
}

static void forward_output(struct server *server)
{
    char bytes[PROTOCOL_PAYLOAD_MAX];
    for (int i = 0; i < OUTPUT_PACKETS; i++) {
        ssize_t size = read(server->output, bytes, sizeof bytes);
        if (size <= 0)
            break;
        device_end_send(&server->device_end, PACKET_OUTPUT, bytes, (size_t)size);
    }
}

/* Snapshots are running totals, so holding one back joins two intervals and loses no count. */
static void forward_snapshot(struct server *server, const struct session_engine *engine,
                             bool is_report)
{
    const struct snapshot *latest = &engine->lifetime.latest;
    const struct run *run = &latest->run;
    struct forwarded *entry = &server->entries[run_engine_index(run)];
    bool is_routine = (is_report || run->state == RUN_WAITING) && entry->has_sent &&
                      run->generation == entry->generation && run->state == entry->state;
    if (is_routine && !server->is_in_round)
        server->holds_round = !device_end_has_room(&server->device_end);
    server->is_in_round = run->is_partial == 1 && (is_routine || server->is_in_round);
    entry->behind = is_routine && server->holds_round;
    if (entry->behind)
        return;
    device_end_send_snapshot(&server->device_end, latest);
    *entry = (struct forwarded){ run->generation, run->state, .has_sent = true };
}

static void take_controls(struct server *server)
{
    struct packet packet;
    while (device_end_take(&server->device_end, &packet)) {
        int kind;
        int64_t value;
        if (packet.kind == PACKET_CONTROL &&
            sscanf(packet.payload, "%3d %" SCNd64, &kind, &value) == 2)
            session_control(&server->session, (struct control){ kind, value });
    }
}

static void relay(struct server *server)
{
    struct session *session = &server->session;
    struct device_end *device_end = &server->device_end;
    struct pollfd either = { epoll_create1(EPOLL_CLOEXEC), POLLIN, 0 };
    epoll_ctl(either.fd, EPOLL_CTL_ADD, device_end->in, &(struct epoll_event){ .events = EPOLLIN });
    epoll_ctl(either.fd, EPOLL_CTL_ADD, server->output, &(struct epoll_event){ .events = EPOLLIN });
    enum session_event event = SESSION_READY;
    while (event != SESSION_END && event != SESSION_QUIT &&
           (take_controls(server), !device_end->lost)) {
        event = session_wait(session, &either, device_end_pulse(device_end));
        forward_output(server);
        if (event == SESSION_REPORT || event == SESSION_BASELINE)
            forward_snapshot(server, session->engine, event == SESSION_REPORT);
        else if (event == SESSION_MESSAGE && session->failed)
            break;
        else if (event == SESSION_MESSAGE)
            device_end_send_text(device_end, PACKET_WARNING, session->message);
    }
    FOR_EACH (engine, session->engines)
        if (server->entries[engine - session->engines.at].behind)
            forward_snapshot(server, engine, false);
    device_end_send_text(device_end, session->failed ? PACKET_FAILURE : PACKET_END,
                         session->message);
    file_close(&either.fd);
}

static void signal_children(int signal)
{
    pid_list pids = { 0 };
    proc_list_ids(AT_FDCWD, "/proc", &pids);
    FOR_EACH (pid, pids) {
        struct process process;
        struct proc_stat stat;
        if (!process_open(&process, *pid, &(struct error){ "" }))
            continue;
        if (process_stat(&process, &stat) && stat.parent == getpid())
            kill(*pid, signal);
        process_close(&process);
    }
    LIST_FREE(pids);
}

/* Nobody is at the device to stop a command that ignores SIGTERM, or the children that it leaves.
 * As their reaper we get each as our own child. */
static int close_and_sweep(struct session *session)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    int status = session_close(session);
    for (int round = 0; round < SWEEP_ROUNDS; round++) {
        pid_t ended = waitpid(-1, NULL, WNOHANG);
        while (ended > 0)
            ended = waitpid(-1, NULL, WNOHANG);
        if (ended < 0)
            break;
        if (round == 0 || round >= SWEEP_ROUNDS / 2)
            signal_children(round == 0 ? SIGTERM : SIGKILL);
        usleep(SWEEP_PAUSE_US);
    }
    return status;
}

static int answer(struct server *server)
{
    struct error error;
    bool understood = capture_output(server, &error) && take_request(server, &error);
    bool checks = understood && server->options.check;
    device_end_leave(&server->device_end);
    int status = checks ? check_run(&server->options) : EXIT_FAILURE;
    bool is_open =
        understood && !checks && session_open(&server->session, &server->options, &error);
    device_end_resume(&server->device_end);
    if (checks)
        return status;
    if (!is_open) {
        device_end_send_text(&server->device_end, PACKET_FAILURE, error.text);
        return EXIT_FAILURE;
    }
    relay(server);
    return close_and_sweep(&server->session);
}

int serve_run(void)
{
    if (isatty(STDIN_FILENO)) {
        complain("--serve is for ggmltop's own --ssh and --adb: use one of those");
        return EXIT_USAGE;
    }
    struct server *server = xcalloc(1, sizeof *server);
    signal(SIGPIPE, SIG_IGN);
    device_end_open(&server->device_end);

    int status = answer(server);
    char text[16];
    TEXT_FORMAT(text, "%d", status);
    fflush(stdout);
    forward_output(server);
    device_end_send_text(&server->device_end, PACKET_STATUS, text);

    device_end_close(&server->device_end);
    bytes_free(&server->arguments);
    LIST_FREE(server->words);
    free(server);
    return status;
}
