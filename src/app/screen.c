/* The screen's loop: carries a session's events to the user, and the user's wishes back. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "app/modes.h"
#include "app/playback.h"
#include "app/service_history.h"
#include "app/session.h"
#include "model/rates.h"
#include "tui/draw.h"
#include "tui/keys.h"
#include "tui/mouse.h"
#include "tui/passthrough.h"
#include "tui/terminal.h"
#include "tui/ui.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define FRAME_NS (33 * NS_PER_MS)     /* snapshots draw no more often; keys draw at once */
#define LOG_POLL_NS (200 * NS_PER_MS) /* while the log is open */
#define ECHO_POLL_NS (15 * NS_PER_MS) /* while the user types to the command */
#define LAST_WORD_NS (500 * NS_PER_MS)

enum { KEYS_AT_ONCE = 256, LOG_READS_AT_ONCE = 64, EMPTY_READS = 16 };

struct screen {
    struct session session;
    struct ui ui;
    struct playback *playback;
    struct passthrough passthrough;
    uint64_t drawn_at_ns;
    uint64_t last_output_ns; /* until then, an ended command's output may still come */
    bool log_explains;       /* the command ended before its first step, and has usually said why */
    int empty_reads;
    bool is_up; /* until the first snapshot the terminal is left to ssh's prompts and to errors */
    bool is_stale, has_to_leave;
};

static void take_lifetime(void *context, const struct lifetime *lifetime)
{
    struct screen *screen = context;
    struct ui *ui = &screen->ui;
    ui_take_present(ui, lifetime, &screen->session.engine->findings);
    playback_record(screen->playback, lifetime, &screen->session.engine->findings);
    bool is_free_to_choose = ui->settings.can.pick && !screen->session.options->measure.pid;
    if (!screen->is_up && is_free_to_choose && ui_live(ui)->latest.targets.count > 1)
        ui_open(ui, PAGE_ENGINES);
    screen->is_up = true;
}

static void take_message(struct screen *screen)
{
    struct ui *ui = &screen->ui;
    const char *message = screen->session.message;
    if (!screen->is_up)
        complain("%s", message);
    if (screen->session.failed && screen->is_up)
        TEXT_SET(ui->failure, ui->failure[0] ? ui->failure : message);
    ui_tell(ui, "%s", message);
}

static void take_end(struct screen *screen)
{
    struct ui *ui = &screen->ui;
    ui->ended = true;
    screen->has_to_leave = !screen->is_up || terminal_keyboard() < 0;
    screen->last_output_ns = ui->settings.can.log ? clock_now() + LAST_WORD_NS : 0;
    screen->log_explains = true;
    FOR_EACH (feed, (ui->present.engines.feeds.count ? &ui->present.engines : &ui->engines)->feeds)
        screen->log_explains &= !rate_steps(&feed->total) && !feed->total.ops.count;
}

static void read_log(struct screen *screen)
{
    struct source *source = screen->session.source;
    char bytes[4096];
    for (int reads = 0; source->can.log && reads < LOG_READS_AT_ONCE; reads++) {
        size_t size = source->class->read_log(source, bytes, sizeof bytes);
        if (!size)
            break;
        log_add(&screen->ui.log, bytes, size);
        if (screen->passthrough.is_open)
            file_write_all(STDOUT_FILENO, bytes, size);
        screen->is_stale |= screen->ui.page == PAGE_LOG;
    }
}

static void open_log_if_it_explains(struct screen *screen)
{
    if (!screen->log_explains || !log_count(&screen->ui.log))
        return;
    if (screen->ui.page == PAGE_MAIN)
        ui_open(&screen->ui, PAGE_LOG);
    screen->log_explains = false;
    screen->is_stale = true;
}

static void carry_out_requests(struct screen *screen)
{
    struct requests *requests = &screen->ui.requests;
    struct session *session = &screen->session;
    playback_move(screen->playback);
    FOR_EACH (control, requests->controls)
        session_control(session, *control);
    if (requests->flags & WANTS_TIMELINE)
        session_save_timeline(session, &session->engines.at[screen->ui.engines.shown]);
    if (requests->flags & WANTS_REPORT)
        session_save_report(session);
    const session_engine_list *engines = playback_engines(screen->playback);
    FOR_EACH (engine, *engines)
        if ((requests->flags & WANTS_RESET) && engine->lifetime.event != LIFETIME_VACANT)
            feed_reset(&screen->ui.engines.feeds.at[engine - engines->at], &engine->lifetime);
    if (requests->flags & WANTS_INPUT)
        passthrough_open(&screen->passthrough, screen->session.source->terminal, &screen->ui.log);
    requests->controls.count = 0;
    requests->flags &= WANTS_QUIT;
}

/* Curses tells of a resize as a key, so this runs whether or not the keyboard is ready. */
static void read_keys(struct screen *screen, short keyboard_events)
{
    int count = 0;
    for (int code; count < KEYS_AT_ONCE && (code = terminal_read_key()) != NO_KEY; count++) {
        if (!mouse_take(&screen->ui, code))
            keys_press(&screen->ui, code);
        carry_out_requests(screen);
        screen->is_stale = true;
        screen->drawn_at_ns = 0;
        /* What was typed after it is for the shell, or for the command. */
        if ((screen->ui.requests.flags & WANTS_QUIT) || screen->passthrough.is_open)
            return;
    }
    /* A terminal that has gone is always ready, and never has a key. */
    screen->empty_reads = !count && (keyboard_events & POLLIN) ? screen->empty_reads + 1 : 0;
    if ((keyboard_events & ~POLLIN) || screen->empty_reads > EMPTY_READS)
        screen->has_to_leave = true;
}

static void relay_keys(struct screen *screen)
{
    if (passthrough_relay(&screen->passthrough) && !screen->ui.ended)
        return;
    passthrough_close(&screen->passthrough, &screen->ui.log);
    screen->is_stale = screen->ui.redraw = true;
}

static void draw_if_due(struct screen *screen)
{
    struct ui *ui = &screen->ui;
    const struct source *source = playback_source(screen->playback);
    uint64_t now = clock_now();
    if (ui->message[0] && now >= ui->message_until_ns) {
        ui->message[0] = '\0';
        screen->is_stale = true;
    }
    if (strcmp(ui->status, source->status) != 0) {
        TEXT_SET(ui->status, source->status);
        screen->is_stale = true;
    }
    if (screen->is_stale && !source->catching_up && now >= screen->drawn_at_ns + FRAME_NS) {
        draw_frame(ui);
        screen->drawn_at_ns = now;
        screen->is_stale = false;
    }
}

static uint64_t next_deadline(const struct screen *screen)
{
    if (screen->passthrough.is_open)
        return clock_now() + ECHO_POLL_NS;
    if (!screen->is_up)
        return NEVER;
    uint64_t deadline = playback_deadline(screen->playback);
    if (playback_source(screen->playback)->catching_up)
        return deadline;
    if (screen->is_stale)
        deadline = MIN(deadline, screen->drawn_at_ns + FRAME_NS);
    if (screen->ui.message[0])
        deadline = MIN(deadline, screen->ui.message_until_ns);
    if (screen->ui.ended ? clock_now() < screen->last_output_ns : screen->ui.page == PAGE_LOG)
        deadline = MIN(deadline, clock_now() + LOG_POLL_NS);
    /* A remote source changes its status without an event when the connection goes quiet. */
    if (screen->ui.status[0] && !screen->ui.ended)
        deadline = MIN(deadline, clock_now() + NS_PER_S);
    return deadline;
}

static void take_event(struct screen *screen)
{
    struct pollfd keyboard = { .fd = terminal_keyboard(), .events = POLLIN };
    if (!screen->is_up || keyboard.fd < 0)
        keyboard = (struct pollfd){ .fd = STDOUT_FILENO };
    enum session_event event = session_wait(&screen->session, &keyboard, next_deadline(screen));
    read_log(screen);
    if (event == SESSION_REWOUND)
        ui_forget(&screen->ui);
    else if (event == SESSION_MESSAGE)
        take_message(screen);
    else if (event == SESSION_END)
        take_end(screen);
    else if (event == SESSION_QUIT)
        screen->has_to_leave = screen->ui.ended = true;
    screen->is_stale |= event != SESSION_TIMEOUT;
    /* The other engines' reports follow at once, and are drawn with it. */
    if (event == SESSION_REPORT && screen->session.engine->lifetime.latest.run.is_partial == 1)
        screen->drawn_at_ns = MAX(screen->drawn_at_ns, clock_now() - FRAME_NS / 2);
    open_log_if_it_explains(screen);

    if (!screen->is_up) {
        screen->has_to_leave |= keyboard.revents != 0;
    } else if (!screen->has_to_leave) {
        if (screen->passthrough.is_open)
            relay_keys(screen);
        else
            read_keys(screen, keyboard.revents);
        carry_out_requests(screen);
        if (screen->passthrough.is_open)
            return;
        screen->is_stale |= playback_work(screen->playback);
        carry_out_requests(screen);
        draw_if_due(screen);
    }
}

/* Where it would be if the command had run alone. */
static void print_last_output(struct screen *screen)
{
    struct log *log = &screen->ui.log;
    read_log(screen);
    log_print_lines(log, stdout);
    log_print_rest(log, stdout);
    if (log->length)
        putchar('\n');
    fflush(stdout);
}

static int run(struct screen *screen, struct options *options)
{
    const char *hint = service_history_choose(options);
    if (!session_open(&screen->session, options, NULL))
        return EXIT_FAILURE;
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is then an error like a full disk */
    const struct ui_settings settings = {
        .filter = options->filter,
        .sort = options->sort,
        .functions = options->measure.functions,
        .follows = options->follows,
        .can = screen->session.source->can,
    };
    ui_init(&screen->ui, &settings);
    if (hint)
        ui_tell(&screen->ui, "%s", hint);
    screen->playback = playback_open(&screen->session, &screen->ui);
    screen->session.consumer = (struct lifetime_consumer){ take_lifetime, screen };
    while (!screen->has_to_leave && !(screen->ui.requests.flags & WANTS_QUIT))
        take_event(screen);
    passthrough_close(&screen->passthrough, &screen->ui.log);
    terminal_close();
    /* The last part-interval belongs in a recording too. */
    if (!screen->ui.ended) {
        session_control(&screen->session, (struct control){ .kind = CONTROL_STOP });
        session_run(&screen->session, clock_now() + LAST_WORD_NS, NULL);
    }
    session_finish(&screen->session);
    print_last_output(screen);
    if (screen->ui.failure[0])
        complain("%s", screen->ui.failure);
    playback_close(screen->playback);
    ui_free(&screen->ui);
    return session_close(&screen->session);
}

int screen_run(const struct options *options)
{
    struct error error;
    if (!terminal_open(&error)) {
        struct options as_text = *options;
        as_text.format = FORMAT_TEXT;
        complain("%s", error.text);
        return batch_run(&as_text);
    }
    const char *no_color = getenv("NO_COLOR");
    paint_setup(!options->no_color && !(no_color && no_color[0]), !options->no_unicode);
    struct screen *screen = xcalloc(1, sizeof *screen);
    struct options own = *options;
    int status = run(screen, &own);
    if (own.follows)
        history_close(own.past.history);
    free(screen);
    return status;
}
