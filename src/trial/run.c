#include "trial/run.h"

#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "model/rates.h"
#include "target/finder.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/signals.h"
#include "util/text.h"
#include "view/end.h"

#define SLICE_NS (50 * NS_PER_MS)    /* between two looks at the signals */
#define PATIENCE_S 30                /* with a command that does nothing at all */
#define IDLE_CPU_NS (10 * NS_PER_MS) /* that its timers may take in that time */
#define ACCOUNT_NS (2 * NS_PER_S)    /* with one whose memory has yet to be accounted for */
#define LISTEN_NS (20 * NS_PER_S)    /* with one that works, but takes no requests */
enum { SIGNALLED = 128 };

static uint64_t run_now(const struct trial_run *run)
{
    return clock_now() - run->monitor.held_ns;
}

PRINTF_LIKE(2) static void run_fail(struct trial_run *run, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!run->trial->failure[0])
        text_vformat(run->trial->failure, sizeof run->trial->failure, format, arguments);
    va_end(arguments);
}

bool run_can_go_on(const struct trial_run *run)
{
    return run->trial && !run->trial->failure[0] && !run->monitor.has_ended;
}

struct arrival {
    struct trial_run *run;
    const struct findings *findings;
};

static void take_lifetime(void *context, const struct lifetime *lifetime)
{
    struct trial_run *run = ((struct arrival *)context)->run;
    const struct snapshot *latest = &lifetime->latest;
    if (lifetime->event != LIFETIME_INTERVAL)
        return;
    if (latest->run.end == END_OUT_OF_MEMORY)
        TEXT_SET(run->end, end_phrase(&latest->run).text);
    if (latest->run.model[0])
        TEXT_SET(run->why_no_steps, latest->tokens.graphs == UNKNOWN ? latest->run.tokens_why : "");
    run->steps += rate_steps(&lifetime->interval);
    if (run->is_measured) {
        run_summary_add(&run->work.summary, &lifetime->interval);
        run_summary_add(&run->trial->summary, &lifetime->interval);
    }
    if (!rate_steps(latest) && !latest->run.model[0])
        return;
    /* What is read of an engine that has gone is not how it ran. */
    if (latest->run.state != RUN_EXITED || !rate_steps(&run->trial->total))
        lifetime_total(lifetime, &run->trial->total);
    run->trial->findings = ((struct arrival *)context)->findings->ever;
    run->trials->has_drafts |= figure(latest->tokens.drafted) > 0;
    if (!run->trials->result.model[0])
        TEXT_SET(run->trials->result.model, latest->run.model);
}

static void judge_end(struct trial_run *run)
{
    const struct monitor *monitor = &run->monitor;
    const char *colon = monitor->why[0] ? ": " : "";
    if (run->end[0])
        run_fail(run, "%s", run->end);
    else if (text_starts_with(monitor->why, "cannot "))
        run_fail(run, "%s", monitor->why);
    else if (monitor->status > SIGNALLED && sigabbrev_np(monitor->status - SIGNALLED))
        run_fail(run, "exited: SIG%s%s%s", sigabbrev_np(monitor->status - SIGNALLED), colon,
                 monitor->why);
    else if (monitor->status || run->trials->is_server)
        run_fail(run, "exited: status %d%s%s", monitor->status, colon, monitor->why);
    else if (run->trials->has_load)
        run_fail(run, "it ended, and had listened on no port: leave out --load");
    else if (!run->steps)
        run_fail(run, "it ended, and no step of ggml's was seen%s%s",
                 run->why_no_steps[0] ? ": " : "", run->why_no_steps);
}

static void read_monitor(struct trial_run *run)
{
    while (monitor_read(&run->monitor, &run->incoming)) {
        struct session_engine *engine = session_engine_of(&run->engines, &run->incoming.run);
        session_engine_add(engine, &run->incoming,
                           (struct lifetime_consumer){
                               take_lifetime, &(struct arrival){ run, &engine->findings } });
    }
    if (run->monitor.has_ended)
        judge_end(run);
}

static void control(struct trial_run *run, enum control_kind kind, bool value)
{
    monitor_control(&run->monitor, (struct control){ kind, value });
    if (kind == CONTROL_HOLD && value)
        load_run(run->load, 0); /* what has come is of this turn */
    load_set_held(run->load, run->monitor.held_ns);
    read_monitor(run);
}

static void take_signals(struct trial_run *run)
{
    struct trials *trials = run->trials;
    struct pollfd stops = { trials->stops, POLLIN, 0 };
    trials->is_interrupted |=
        read(trials->endings, &(struct signalfd_siginfo){ 0 }, sizeof(struct signalfd_siginfo)) > 0;
    if (poll(&stops, 1, 0) <= 0)
        return;
    uint64_t stopped_ns = clock_now();
    control(run, CONTROL_HOLD, true);
    signals_mask(SIGTSTP, SIG_UNBLOCK);
    signals_mask(SIGTSTP, SIG_BLOCK);
    control(run, CONTROL_HOLD, false);
    trials->progress.due_ns += clock_now() - stopped_ns;
}

static void check_activity(struct trial_run *run)
{
    if (run_now(run) - run->active_ns < PATIENCE_S * NS_PER_S)
        return;
    pid_list tree = { 0 };
    uint64_t cpu_ns = 0;
    *LIST_ADD(tree) = run->monitor.command;
    finder_descendants(run->monitor.command, &tree);
    FOR_EACH (pid, tree)
        cpu_ns += process_cpu_ns(&(struct process){ *pid, -1 });
    LIST_FREE(tree);
    if (cpu_ns - run->cpu_ns < IDLE_CPU_NS)
        run_fail(run, "it did nothing for %d s", PATIENCE_S);
    run->cpu_ns = cpu_ns;
    run->active_ns = run_now(run);
}

/* Lets it work for a little while. False if it cannot go on. */
static bool pass(struct trial_run *run, uint64_t most_ns, bool with_load)
{
    struct timespec wait = clock_span(most_ns = MIN(most_ns, SLICE_NS));
    if (with_load)
        load_run(run->load, most_ns);
    else
        ppoll(&(struct pollfd){ run->monitor.fd, POLLIN, 0 }, 1, &wait, NULL);
    read_monitor(run);
    take_signals(run);
    progress_update(&run->trials->progress);
    return run_can_go_on(run) && !run->trials->is_interrupted;
}

/* A server that has just died is to be reported as that, and not by what its client saw. */
static void check_load(struct trial_run *run)
{
    const struct load_status *status = load_status(run->load);
    if (!status->failures && status->stage != LOAD_FAILED)
        return;
    for (uint64_t until_ns = clock_now() + NS_PER_S;
         clock_now() < until_ns && pass(run, SLICE_NS, false);)
        continue;
    run_fail(run, "%s", run->end[0] ? run->end : status->why);
}

static unsigned free_port(void)
{
    struct sockaddr_in address = { .sin_family = AF_INET,
                                   .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(fd, (struct sockaddr *)&address, sizeof address) == 0)
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof address });
    file_close(&fd);
    return ntohs(address.sin_port);
}

static bool has_word_of(const struct command *command, const char *flag)
{
    bool has = false;
    for (size_t i = command->first_flag; i < command->words.count; i++)
        has |= strcmp(command->words.at[i], flag) == 0;
    return has;
}

/* A trial must take no port, and no client, from the other trial or from a server that is in use.
 */
static void move_to_port(struct command *command, unsigned port)
{
    char change[MESSAGE_SIZE];
    bool is_known = flag_find(command->dialect, "--port", strlen("--port"));
    TEXT_FORMAT(change, "OLLAMA_HOST=127.0.0.1:%u LLAMA_ARG_HOST=127.0.0.1 LLAMA_ARG_PORT=%u", port,
                port);
    if (!is_known)
        command_apply(command, change);
    if (is_known || has_word_of(command, "--host"))
        command_apply(command, "--host 127.0.0.1");
    TEXT_FORMAT(change, "--port %u", port);
    if (is_known || has_word_of(command, "--port"))
        command_apply(command, change);
}

static bool is_ready(struct trial_run *run, uint64_t *first_step_ns)
{
    struct trials *trials = run->trials;
    enum load_stage stage = load_status(run->load)->stage;
    *first_step_ns = *first_step_ns || !run->steps ? *first_step_ns : run_now(run);
    trials->is_server |= stage == LOAD_IDLE;
    if (stage == LOAD_IDLE || stage == LOAD_WAITING)
        return stage == LOAD_IDLE;
    /* A server warms up with a few steps, which may come before its port has been found. */
    enum dialect dialect =
        run->trial->command.dialect | dialect_of(run->trial->total.run.name, NULL, NULL);
    bool is_served = trials->has_load || trials->is_server || dialect & (SERVER | PYTHON);
    if (stage == LOAD_FAILED && (is_served || !run->steps))
        check_load(run);
    if (is_served && *first_step_ns && run_now(run) - *first_step_ns > LISTEN_NS)
        run_fail(run, "it has a model, but no port was found on which it listens");
    return !is_served && run->steps;
}

/* It is not held, and neither is it afterwards. */
static void warm_up(struct trial_run *run)
{
    run->is_measured = false;
    load_start(run->load, (struct load_plan){ .seed = ++run->trials->seed });
    while (load_status(run->load)->stage == LOAD_SENDING && pass(run, SLICE_NS, true))
        check_activity(run);
    check_load(run);
    control(run, CONTROL_REPORT, true);
    run->began_ns = 0;
}

static void await_account(struct trial_run *run)
{
    uint64_t until_ns = run_now(run) + ACCOUNT_NS;
    while (!run->trial->total.pools.count && run_now(run) < until_ns && pass(run, SLICE_NS, false))
        control(run, CONTROL_REPORT, true);
}

bool run_start(struct trial_run *run, struct trials *trials, struct trial *trial)
{
    struct command command = { 0 };
    unsigned port = free_port();
    run_free(run);
    if (trials->is_interrupted)
        return false;
    *run =
        (struct trial_run){ trials, trial, .is_measured = !trials->is_server && !trials->has_load };
    command_copy(&command, &trial->command);
    move_to_port(&command, port);
    monitor_open(&run->monitor, &trials->measure, &command);
    command_free(&command);
    trials->result.loads++;
    run->load = load_open(run->monitor.command);
    run->active_ns = run_now(run);
    for (uint64_t first_step_ns = 0;
         pass(run, SLICE_NS, run->monitor.command) && !is_ready(run, &first_step_ns);) {
        check_activity(run);
        if (!trials->is_server)
            control(run, CONTROL_REPORT, true);
    }
    if (trials->is_server && run_can_go_on(run) && !trials->is_interrupted) {
        trials->has_fixed_port |= load_status(run->load)->port != port;
        trial->context = load_status(run->load)->context;
        if (!trials->chat_tokens) {
            trials->chat_tokens = load_chat_tokens(run->load, trials->most_users);
            trial_clear(trial); /* it was taken for a program until now */
        }
        warm_up(run);
        await_account(run);
    }
    control(run, CONTROL_HOLD, true);
    return !trial->failure[0] && !trials->is_interrupted;
}

bool run_warm_up(struct trial_run *run)
{
    control(run, CONTROL_HOLD, false);
    warm_up(run);
    control(run, CONTROL_HOLD, true);
    return run_can_go_on(run) && !run->trials->is_interrupted;
}

static void begin_round(struct trial_run *run)
{
    struct trials *trials = run->trials;
    run->began_ns = run->work.ended_ns = run_now(run);
    if (!trials->is_server)
        return;
    round_work_free(&run->work);
    run->is_measured = true;
    run->seed = trials->round_seed;
    load_start(run->load,
               (struct load_plan){ &trials->traffic, trials->round_seed, trials->chat_tokens,
                                   .skips_idle = true, .keeps_answers = true });
}

bool run_has_work_left(const struct trial_run *run)
{
    return run_can_go_on(run) && (!run->trials->is_server || !run->began_ns ||
                                  load_status(run->load)->stage == LOAD_SENDING);
}

void run_take_turn(struct trial_run *run, uint64_t ns)
{
    bool is_server = run->trials->is_server;
    control(run, CONTROL_HOLD, false);
    if (!run->began_ns)
        begin_round(run);
    uint64_t until_ns = run_now(run) + ns;
    for (uint64_t now; (now = run_now(run)) < until_ns && run_has_work_left(run) &&
                       pass(run, until_ns - now, is_server);)
        continue;
    if (is_server)
        check_load(run);
    check_activity(run);
    run->work.ended_ns = run_now(run);
    control(run, CONTROL_HOLD, true);
}

uint64_t run_round_ns(const struct trial_run *run)
{
    return run->began_ns ? run->work.ended_ns - run->began_ns : 0;
}

size_t run_answered(const struct trial_run *run)
{
    size_t count = 0;
    FOR_EACH (answer, load_status(run->load)->answers)
        count += run->began_ns && answer->ended_ns;
    return count;
}

void run_end_round(struct trial_run *run)
{
    size_t answered = run_answered(run), users = run->trials->traffic.users;
    control(run, CONTROL_HOLD, false);
    control(run, CONTROL_REPORT, true);
    run->is_measured = false;
    if (run->trials->is_server && run->began_ns) {
        load_stop(run->load);
        FOR_EACH (answer, load_status(run->load)->answers) {
            struct answer *kept = LIST_ADD(run->work.answers);
            *kept = *answer;
            kept->latest_ns =
                answer->first_ns ? answer->latest_ns : MAX(run->work.ended_ns, answer->sent_ns);
            if (run->work.answers.count > users || answered < 2 * users)
                *LIST_ADD(run->trial->answers) = *kept;
        }
        run->trial->answered += answered;
    }
    control(run, CONTROL_HOLD, true);
}

bool run_has_room_for(const struct trial_run *run, const struct snapshot *other)
{
    return run_can_go_on(run) && !run->trials->has_fixed_port &&
           memory_has_room_for(&run->trial->total, other);
}

void run_end(struct trial_run *run)
{
    if (!run->trial)
        return;
    load_close(run->load);
    monitor_close(&run->monitor);
    session_engines_forget(&run->engines);
    LIST_FREE(run->engines);
    snapshot_free(&run->incoming);
    run->trial = NULL;
}

void run_free(struct trial_run *run)
{
    run_end(run);
    round_work_free(&run->work);
}
