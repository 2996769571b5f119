#include "app/playback.h"

#include <stdlib.h>
#include <string.h>

#include "app/moves.h"
#include "app/service_history.h"
#include "history/writer.h"
#include "source/replay.h"
#include "util/clock.h"

#define LONGEST_PLAY_NS (20 * NS_PER_MS)
#define REFRESH_NS NS_PER_S /* of the strip, while its history is written */

/* What is kept in memory. The first bounds its files, each of which takes a descriptor. */
enum { OWN_INTERVALS = 12 * 3600, OWN_BYTES = 32000000 };

struct playback {
    struct session *session;
    struct ui *ui;
    struct history *history;       /* the session's if it replays; else ours */
    struct history_writer *writer; /* if it is in memory */
    struct snapshot snapshot;

    struct source *player; /* while a session that measures is out of sight */
    session_engine_list engines;
    struct session_engine *engine;

    struct overview *overview;
    struct position_span sought;
    uint64_t refresh_ns;

    /* The engine to show once the move has landed. A replay has indexes of its own. */
    struct {
        size_t index;
        struct run like;
        enum { CHOOSE_NONE, CHOOSE_BY_INDEX, CHOOSE_BY_PID } how;
    } choice;
};

static struct history *open_service_history(const struct options *options)
{
    if (options->device_count || options->measure.pid || options->measure.command)
        return NULL;
    return service_history_open();
}

struct playback *playback_open(struct session *session, struct ui *ui)
{
    struct playback *playback = xcalloc(1, sizeof *playback);
    *playback = (struct playback){ .session = session, .ui = ui, .history = session->history };
    if (!playback->history && !(playback->history = open_service_history(session->options))) {
        playback->history = history_in_memory();
        uint64_t age_ns = OWN_INTERVALS * session->options->measure.interval_ms * NS_PER_MS;
        playback->writer =
            history_writer_open(playback->history, (struct keep){ age_ns, OWN_BYTES });
    }
    if (!session->history) /* so that a step back is by one interval, also while the engine idles */
        history_follow(playback->history);
    return playback;
}

static void close_player(struct playback *playback)
{
    playback->player->class->close(playback->player);
    playback->player = NULL;
    session_engines_forget(&playback->engines);
    playback->choice.how = CHOOSE_NONE;
    ui_leave_past(playback->ui);
}

void playback_close(struct playback *playback)
{
    if (playback->player)
        close_player(playback);
    overview_close(playback->overview);
    if (playback->writer)
        history_writer_close(playback->writer, &(struct error){ 0 });
    if (playback->history != playback->session->history)
        history_close(playback->history);
    LIST_FREE(playback->engines);
    snapshot_free(&playback->snapshot);
    free(playback);
}

void playback_record(struct playback *playback, const struct lifetime *lifetime,
                     const struct findings *findings)
{
    if (!playback->writer || lifetime->event == LIFETIME_END)
        return;
    snapshot_copy(&playback->snapshot, &lifetime->latest);
    findings_record(findings, &playback->snapshot);
    history_writer_add(playback->writer, &playback->snapshot, &(struct error){ 0 });
}

/* Null while the screen shows what is being measured. */
static struct source *replay_of(const struct playback *playback)
{
    return playback->session->history ? playback->session->source : playback->player;
}

const struct source *playback_source(const struct playback *playback)
{
    return playback->player ? playback->player : playback->session->source;
}

const session_engine_list *playback_engines(const struct playback *playback)
{
    return playback->player ? &playback->engines : &playback->session->engines;
}

static bool open_player(struct playback *playback)
{
    struct ui *ui = playback->ui;
    struct error error;
    const struct replay_settings settings = { ALL_TIME, .is_paced = true, .starts_at_end = true };
    if (!(playback->player = replay_open(playback->history, settings, &error))) {
        ui_tell(ui, "%s", error.text);
        return false;
    }
    playback->choice.like = ui_feed(ui)->run;
    playback->choice.how = CHOOSE_BY_PID;
    ui_enter_past(ui);
    return true;
}

static void take_lifetime(void *context, const struct lifetime *lifetime)
{
    struct playback *playback = context;
    ui_take(playback->ui, lifetime, &playback->engine->findings);
}

static bool play(struct playback *playback)
{
    struct source *player = playback->player;
    bool has_changed = false;
    for (uint64_t until_ns = clock_now() + LONGEST_PLAY_NS; clock_now() < until_ns;) {
        struct error error = { "The past cannot be read" };
        enum source_result result = player->class->poll(player, &playback->snapshot, &error);
        if (player->warning[0])
            ui_tell(playback->ui, "%s", player->warning);
        player->warning[0] = '\0';
        if (result == SOURCE_NOTHING)
            break;
        has_changed = true;
        if (result == SOURCE_SNAPSHOT) {
            playback->engine = session_engine_of(&playback->engines, &playback->snapshot.run);
            session_engine_add(playback->engine, &playback->snapshot,
                               (struct lifetime_consumer){ take_lifetime, playback });
        } else if (result == SOURCE_REWOUND) {
            session_engines_forget(&playback->engines);
            ui_forget(playback->ui);
        } else {
            close_player(playback);
            ui_tell(playback->ui, "%s", error.text);
            break;
        }
    }
    return has_changed;
}

static void control(struct playback *playback, enum control_kind kind, int64_t value)
{
    struct source *replay = replay_of(playback);
    replay->class->control(replay, (struct control){ kind, value });
    if (kind == CONTROL_PAUSE)
        playback->ui->paused = value;
}

static void go_to_end(struct playback *playback)
{
    if (playback->player) {
        close_player(playback);
    } else if (replay_of(playback)) {
        if (history_is_written(playback->history))
            control(playback, CONTROL_PAUSE, false);
        control(playback, CONTROL_GO_TO, INT64_MAX);
    }
}

static void make_move(struct playback *playback, const struct move *move)
{
    struct ui *ui = playback->ui;
    bool is_now = ui_shows_now(ui);
    bool goes_back =
        move->kind == MOVE_TO_POSITION || (move->kind != MOVE_SPEED && move->value < 0);
    if (move->kind == MOVE_TO_END) {
        go_to_end(playback);
    } else if (move->kind == MOVE_PAUSE) {
        if (replay_of(playback))
            control(playback, CONTROL_PAUSE, !ui->paused);
    } else if (is_now && !goes_back) {
        ui_tell(ui, "This is now: [ goes back, and G to a time");
    } else if (replay_of(playback) || open_player(playback)) {
        if (is_now || move->kind == MOVE_STEP || move->kind == MOVE_TO_POSITION)
            control(playback, CONTROL_PAUSE, true);
        ui->is_past |= is_now;
        if (move->kind == MOVE_TO_POSITION)
            control(playback, CONTROL_GO_TO, (int64_t)MIN(move->position_ns, INT64_MAX - 1));
        else
            control(playback,
                    move->kind == MOVE_STEP   ? CONTROL_STEP
                    : move->kind == MOVE_SEEK ? CONTROL_SEEK
                                              : CONTROL_SPEED,
                    move->value);
        if (move->has_engine) {
            playback->choice.index = move->engine_index;
            playback->choice.how = CHOOSE_BY_INDEX;
        }
    }
}

static void choose_engine(struct playback *playback)
{
    struct ui *ui = playback->ui;
    const struct run *like = &playback->choice.like;
    for (size_t index = 0; playback->choice.how && index < ui->engines.feeds.count; index++) {
        const struct run *run = &ui->engines.feeds.at[index].run;
        bool is_it = playback->choice.how == CHOOSE_BY_INDEX
                         ? index == playback->choice.index
                         : run->pid == like->pid && strcmp(run->host, like->host) == 0;
        if (is_it && (ui_has_engines(ui) || index != ui->engines.shown))
            ui_choose(ui, index);
    }
    playback->choice.how = CHOOSE_NONE;
}

static void note_position(struct playback *playback)
{
    struct strip *strip = &playback->ui->strip;
    if (replay_of(playback))
        strip_set_position(strip, replay_of(playback)->position_ns);
    else if (strip->stretches && strip->stretches->count)
        strip_set_position(strip, strip->stretches->at[strip->stretches->count - 1].to_ns);
}

static void land(struct playback *playback)
{
    struct ui *ui = playback->ui;
    const struct source *replay = replay_of(playback);
    bool is_now = replay && replay->is_live && !ui->paused;
    if (playback->player && is_now)
        close_player(playback);
    if (ui->settings.follows && !is_now && !ui->is_past && !history_is_written(playback->history))
        ui_tell(ui,
                "The service has stopped: this is the end of its history, until it starts again");
    if (ui->settings.follows)
        ui->is_past = !is_now;
    choose_engine(playback);
    ui_land(ui);
    note_position(playback);
}

static bool wants_slowest(const struct ui *ui)
{
    return ui->page == PAGE_SLOWEST ||
           (ui->requests.moves.count && ui->requests.moves.at[0].kind == MOVE_TO_SLOW);
}

static void seek_slowest(struct playback *playback)
{
    struct strip *strip = &playback->ui->strip;
    struct position_span span =
        strip->zoom ? strip_span(strip) : (struct position_span){ 0, NEVER };
    if (span.from_ns == playback->sought.from_ns && span.to_ns == playback->sought.to_ns)
        return;
    playback->sought = span;
    overview_seek_slowest(playback->overview, span.from_ns, span.to_ns, SLOWEST_LISTED);
    strip->is_complete = false;
}

static bool wants_overview(const struct ui *ui)
{
    return (ui->requests.moves.count && move_needs_search(ui->requests.moves.at)) ||
           (ui_has_strip(ui) && ui->screen.height); /* so it never delays the first picture */
}

/* A search must know of all that has been written. */
static bool read_overview(struct playback *playback)
{
    struct ui *ui = playback->ui;
    const struct session *session = playback->session;
    if (!playback->overview)
        playback->overview = overview_open(
            playback->history, session->history ? session->options->past.span : ALL_TIME);
    if (wants_slowest(ui))
        seek_slowest(playback);
    if (ui->strip.is_complete && clock_now() < playback->refresh_ns && !ui->requests.moves.count)
        return false;
    ui->strip.is_complete = !overview_work(playback->overview);
    ui->strip.stretches = overview_stretches(playback->overview);
    ui->strip.slowest = overview_slowest(playback->overview);
    bool may_change = history_is_written(playback->history) || ui->is_past;
    playback->refresh_ns = may_change ? clock_now() + REFRESH_NS : NEVER;
    note_position(playback);
    struct error warning;
    if (overview_next_warning(playback->overview, &warning))
        ui_tell(ui, "%s", warning.text);
    return true;
}

/* The replay has a queue of its own for those that need no search. */
static bool make_moves(struct playback *playback, bool may_search)
{
    struct requests *requests = &playback->ui->requests;
    bool has_moved = false;
    while (requests->moves.count) {
        struct move move = requests->moves.at[0];
        if (move_needs_search(&move) && (has_moved || !may_search))
            break;
        memmove(requests->moves.at, requests->moves.at + 1, --requests->moves.count * sizeof move);
        if (!move_needs_search(&move) || move_search(&move, playback->overview, playback->ui))
            make_move(playback, &move);
        has_moved = true;
    }
    return has_moved;
}

void playback_move(struct playback *playback)
{
    make_moves(playback, false);
}

bool playback_work(struct playback *playback)
{
    bool has_changed = playback->player && play(playback);
    if (playback_source(playback)->catching_up)
        return has_changed;
    land(playback);
    if (!wants_overview(playback->ui))
        return has_changed;
    has_changed |= read_overview(playback);
    return make_moves(playback, playback->ui->strip.is_complete) || has_changed;
}

uint64_t playback_deadline(const struct playback *playback)
{
    const struct ui *ui = playback->ui;
    uint64_t deadline = playback->player ? playback->player->deadline_ns : NEVER;
    if (playback_source(playback)->catching_up)
        return deadline;
    if (ui->requests.moves.count || playback->choice.how)
        return 0;
    if (wants_overview(ui))
        deadline = MIN(deadline, ui->strip.is_complete ? playback->refresh_ns : 0);
    return deadline;
}
