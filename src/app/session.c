#include "app/session.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "app/report_file.h"
#include "app/saving.h"
#include "app/sources.h"
#include "app/timeline_capture.h"
#include "load/load_thread.h"
#include "source/replay.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/signals.h"
#include "util/text.h"

/* A source that is never idle, such as a replay, still leaves time for keys and signals. */
#define LONGEST_STRETCH_NS (20 * NS_PER_MS)
#define REMINDER_NS NS_PER_S

static struct source *open_source(struct session *session, struct error *error)
{
    const struct options *options = session->options;
    const struct replay_settings replay = { options->past.span, options->format == FORMAT_SCREEN,
                                            options->follows };
    return session->history ? replay_open(session->history, replay, error)
                            : source_open(options, capture_sink(session->capture), error);
}

static bool start_load(struct session *session, struct error *error)
{
    const struct traffic *traffic = session->options->traffic;
    return !traffic ||
           (session->load = load_thread_start(session->source->command, traffic, error));
}

/* Before the command is told to end. */
static void end_load(struct session *session, enum load_end end)
{
    if (session->load && !load_thread_end(session->load, end, &session->pending))
        session->failed = session->load_failed = true;
    session->load = NULL;
}

bool session_open(struct session *session, const struct options *options, struct error *error)
{
    struct error own;
    error = error ? error : &own;
    /* A resize comes only while we wait. One just before would go unseen until the next event. */
    signals_mask(SIGWINCH, SIG_BLOCK);
    const sigset_t stops = signals_mask(SIGTSTP, SIG_BLOCK);
    *session = (struct session){ .options = options, .signals = signals_catch_endings() };
    session->stops = signalfd(-1, &stops, SFD_CLOEXEC | SFD_NONBLOCK);
    session->engine = LIST_ADD(session->engines);
    session->remind_ns = NEVER;
    session->timeline_of = options->timeline ? EVERY_ENGINE : 0;
    session->history = options->past.history;
    TEXT_SET(session->pending.text, options->past.note);
    if ((session->saving = saving_open(options, error)) &&
        (session->report = report_file_open(options, error)) &&
        (session->capture = capture_open(options, error)) &&
        (session->source = open_source(session, error)) && start_load(session, error))
        return true;
    session_close(session);
    if (error == &own)
        complain("%s", own.text);
    return false;
}

void session_control(struct session *session, struct control control)
{
    session->source->class->control(session->source, control);
}

/* The signal is still pending, and takes its usual course, through curses if the screen is up. */
void session_suspend(struct session *session)
{
    session_control(session, (struct control){ CONTROL_REST, true });
    signals_mask(SIGTSTP, SIG_UNBLOCK);
    signals_mask(SIGTSTP, SIG_BLOCK);
    session_control(session, (struct control){ CONTROL_REST, false });
}

static void stop(struct session *session)
{
    session->stopping = true;
    if (!session->ended)
        session_control(session, (struct control){ .kind = CONTROL_STOP });
}

/* The first Ctrl-C is the command's, to answer in its own time. Any other signal stops the source,
 * and one more does not wait for a source that is slow to stop. */
static void take_signal(struct session *session, uint32_t signal)
{
    if (signal == SIGINT && session->source->can.interrupt && !session->interrupted &&
        !session->stopping && !session->ended) {
        session->interrupted = true;
        end_load(session, LOAD_END_USER);
        session->remind_ns = clock_now() + REMINDER_NS;
        session_control(session, (struct control){ .kind = CONTROL_INTERRUPT });
        return;
    }
    session->ended |= session->stopping;
    stop(session);
}

void session_save_timeline(struct session *session, const struct session_engine *engine)
{
    if (!session->source->can.timeline)
        fail(&session->pending, "a timeline needs an engine running on this machine");
    else if (engine->lifetime.latest.tokens.graphs == UNKNOWN || session->ended)
        fail(&session->pending, "a timeline needs a running engine with probes in it");
    else
        capture_save_next_steps(session->capture, engine->lifetime.latest.run.pid);
}

void session_save_report(struct session *session)
{
    FOR_EACH (engine, session->engines)
        report_file_take_total(session->report, &engine->lifetime);
    report_file_save_copy(session->report, &session->pending);
}

static void take_lifetime(void *context, const struct lifetime *lifetime)
{
    struct session *session = context;
    struct findings *findings = &session->engine->findings;
    if (lifetime->event != LIFETIME_END) {
        capture_take_interval(session->capture, &lifetime->interval);
        session->failed |= !saving_take(session->saving, lifetime, findings, &session->pending);
    }
    report_file_take(session->report, lifetime, findings);
    if (session->consumer.take)
        session->consumer.take(session->consumer.context, lifetime);
}

static enum session_event take(struct session *session)
{
    const struct run *run = &session->incoming.run;
    session->engine = session_engine_of(&session->engines, run);
    if (session->options->measure.bandwidth_gb_per_s > 0) {
        session->incoming.machine.given_bandwidth =
            (uint64_t)(session->options->measure.bandwidth_gb_per_s * 1e9);
        session->incoming.stamp.is_judged = UNKNOWN; /* or the figure would change no finding */
    }
    bool is_report = session_engine_add(session->engine, &session->incoming,
                                        (struct lifetime_consumer){ take_lifetime, session });
    if (is_report && run->is_partial != 1 && !session->source->catching_up &&
        ++session->reports == session->options->iterations)
        session->counted_out = true;
    return is_report ? SESSION_REPORT : SESSION_BASELINE;
}

static void take_load_news(struct session *session)
{
    enum load_news news = load_thread_next(session->load, &session->pending);
    session->has_load_news = news != LOAD_NEWS_NONE;
    session->failed |= session->load_failed |= news == LOAD_NEWS_FAILED;
    if (news >= LOAD_NEWS_DONE && session->options->format != FORMAT_SCREEN)
        stop(session);
}

static bool next_message(struct session *session)
{
    if (session->load && session->has_load_news && !session->pending.text[0])
        take_load_news(session);
    if (clock_now() >= session->remind_ns && !session->pending.text[0]) {
        session->remind_ns = NEVER;
        if (!session->stopping && !session->ended)
            fail(&session->pending, "waiting for the command to end; another Ctrl-C ends it");
    }
    char *waiting = session->pending.text[0] ? session->pending.text : session->source->warning;
    if (!waiting[0])
        return capture_next_message(session->capture, session->message);
    TEXT_SET(session->message, waiting);
    waiting[0] = '\0';
    return true;
}

/* False if there is nothing to tell. */
static bool poll_source(struct session *session, enum session_event *event)
{
    if (capture_subject(session->capture) != session->timeline_of) {
        session->timeline_of = capture_subject(session->capture);
        session_control(session, (struct control){ CONTROL_TIMELINE, session->timeline_of });
    }
    enum source_result result =
        session->source->class->poll(session->source, &session->incoming, &session->pending);
    if (result == SOURCE_SNAPSHOT) {
        *event = take(session);
    } else if (result == SOURCE_REWOUND) {
        session_engines_forget(&session->engines);
        report_file_rewind(session->report);
        *event = SESSION_REWOUND;
    } else if (result != SOURCE_NOTHING) {
        session->failed |= result == SOURCE_FAILED;
        session->ended = true;
        end_load(session,
                 result == SOURCE_END && !session->stopping ? LOAD_END_COMMAND : LOAD_END_USER);
    }
    return result == SOURCE_SNAPSHOT || result == SOURCE_REWOUND;
}

/* The one place where a session waits. True if the caller has something to attend to. */
static bool sleep_until(struct session *session, struct pollfd *extra, uint64_t deadline_ns)
{
    enum { SIGNALS, STOPS, SOURCE, LOAD, EXTRA };
    struct pollfd fds[] = {
        [SIGNALS] = { session->signals, POLLIN, 0 },
        [STOPS] = { session->stops, POLLIN, 0 },
        [SOURCE] = { session->ended ? -1 : session->source->fd, POLLIN, 0 },
        [LOAD] = { session->load ? load_thread_fd(session->load) : -1, POLLIN, 0 },
        [EXTRA] = extra ? *extra : (struct pollfd){ -1, 0, 0 },
    };
    uint64_t now = clock_now();
    struct timespec wait = clock_span(deadline_ns > now ? deadline_ns - now : 0);
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    sigdelset(&mask, SIGWINCH);
    int ready = ppoll(fds, COUNT_OF(fds), deadline_ns == NEVER ? NULL : &wait, &mask);
    session->looked_ns = clock_now();
    struct signalfd_siginfo signal;
    if (fds[SIGNALS].revents && read(session->signals, &signal, sizeof signal) > 0)
        take_signal(session, signal.ssi_signo);
    session->has_load_news |= fds[LOAD].revents != 0;
    if (fds[STOPS].revents)
        session_suspend(session);
    if (extra)
        extra->revents = fds[EXTRA].revents;
    return ready < 0 || fds[EXTRA].revents || fds[STOPS].revents;
}

enum session_event session_wait(struct session *session, struct pollfd *extra, uint64_t deadline_ns)
{
    if (extra)
        extra->revents = 0;
    if (clock_now() - session->looked_ns > LONGEST_STRETCH_NS && sleep_until(session, extra, 0))
        return SESSION_READY;
    if (session->counted_out)
        end_load(session, LOAD_END_COUNT);
    for (enum session_event event;;) {
        if (next_message(session))
            return SESSION_MESSAGE;
        if (session->counted_out || (session->ended && (session->stopping || session->interrupted)))
            return SESSION_QUIT;
        if (session->ended && !session->end_told) {
            session->end_told = true;
            return SESSION_END;
        }
        if (!session->ended) {
            if (poll_source(session, &event))
                return event;
            if (next_message(session))
                return SESSION_MESSAGE;
        }
        if (session->ended && !session->end_told)
            continue;
        if (clock_now() >= deadline_ns)
            return SESSION_TIMEOUT;
        uint64_t due_ns =
            MIN(session->remind_ns, session->ended ? NEVER : session->source->deadline_ns);
        if (sleep_until(session, extra, MIN(deadline_ns, due_ns)))
            return SESSION_READY;
    }
}

enum session_event session_run(struct session *session, uint64_t deadline_ns, const bool *enough)
{
    for (;;) {
        enum session_event event = session_wait(session, NULL, deadline_ns);
        if (event == SESSION_MESSAGE)
            complain("%s", session->message);
        if (event == SESSION_END || event == SESSION_QUIT || clock_now() >= deadline_ns ||
            (enough && *enough))
            return event;
    }
}

void session_finish(struct session *session)
{
    /* The same Ctrl-C may have ended the reader of our output, and so brought us here. */
    sleep_until(session, NULL, 0);
    end_load(session, LOAD_END_USER);
    while (session->interrupted && !session->ended) {
        session->counted_out = false;
        if (session_wait(session, NULL, NEVER) == SESSION_MESSAGE)
            complain("%s", session->message);
    }
    session->ended = true;
    FOR_EACH (engine, session->engines)
        lifetime_end(&(session->engine = engine)->lifetime,
                     (struct lifetime_consumer){ take_lifetime, session });
    if (session->source->class->finish)
        session->source->class->finish(session->source);
}

int session_close(struct session *session)
{
    if (session->source)
        session_finish(session);
    int status = session->source ? session->source->class->close(session->source) : 0;
    bool went_well = session->source && !status && !session->failed;
    if (session->capture && !capture_close(session->capture))
        session->failed = true;
    if (session->report && !report_file_close(session->report, went_well))
        session->failed = true;
    if (session->saving && !saving_close(session->saving))
        session->failed = true;
    session_engines_forget(&session->engines);
    LIST_FREE(session->engines);
    snapshot_free(&session->incoming);
    file_close(&session->signals);
    file_close(&session->stops);
    return status && !session->load_failed ? status : session->failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
