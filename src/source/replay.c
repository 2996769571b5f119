/* A recording or a history as a source. The reports of all engines for one interval count as one
 * snapshot here. Graphs and totals depend on what went before, so going back means starting again
 * and catching up: in a history from a few minutes before, in a recording from its start. */
#include "source/replay.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "history/cursor.h"
#include "util/clock.h"
#include "util/text.h"

#define LEAD_NS (300 * NS_PER_S)
#define LONGEST_WAIT_NS (2 * NS_PER_S) /* in a history, for an idle time or a gap to pass */
#define FOLLOW_NS (100 * NS_PER_MS)

enum {
    FIRST_REPORT = 2, /* snapshots: the first is only a baseline */
    SLOWEST = -3,     /* doublings of the speed */
    FASTEST = 8,
    LONGEST_MOVE = 1000000000, /* snapshots or seconds */
};

struct replay {
    struct source source;
    struct cursor cursor;
    bool paced, paused, stopped, must_restart;
    bool is_at_end; /* of a history that may grow: what comes is given at once */
    int speed;
    uint64_t origin;               /* the file from which it was started */
    LIST_OF(uint64_t) times;       /* the position of each snapshot that was ever read from there */
    size_t shown;                  /* snapshots given since the start */
    uint64_t shown_at;             /* when the last of them was due */
    size_t goal;                   /* give this many without waiting, */
    uint64_t goal_ns;              /* and all from before this position */
    LIST_OF(struct control) moves; /* steps and seeks that wait for the one before to land */
};

static uint64_t time_after(const struct replay *replay, size_t snapshots)
{
    snapshots = MIN(snapshots, replay->times.count);
    return snapshots ? replay->times.at[snapshots - 1] : 0;
}

/* The file from which to catch up with a position. */
static uint64_t origin_for(const struct replay *replay, uint64_t position_ns)
{
    const struct cursor *cursor = &replay->cursor;
    uint64_t origin = 0, end_ns = 0;
    FOR_EACH (file, cursor->history->files)
        if (history_file_has(file, cursor->span))
            end_ns = file->extent.last_ns;
    FOR_EACH (file, cursor->history->files)
        if (history_file_has(file, cursor->span) &&
            file->extent.first_ns + LEAD_NS <= MIN(position_ns, end_ns))
            origin = file->number;
    return cursor->history->is_plain ? 0 : origin;
}

static bool is_behind(const struct replay *replay)
{
    if (!replay->paced)
        return false;
    if (replay->cursor.state == CURSOR_BUSY)
        return replay->shown < replay->goal || replay->goal_ns;
    return replay->cursor.state == CURSOR_READY &&
           (replay->shown < replay->goal || replay->times.at[replay->shown] < replay->goal_ns);
}

static uint64_t next_due(const struct replay *replay)
{
    enum cursor_state state = replay->cursor.state;
    if (replay->stopped || replay->must_restart || state == CURSOR_BUSY)
        return 0;
    if (state == CURSOR_WAITING)
        return replay->cursor.follows ? clock_now() + FOLLOW_NS : NEVER;
    if (!replay->paced || state == CURSOR_FAILED || is_behind(replay) || replay->is_at_end)
        return 0;
    if (replay->paused || state == CURSOR_ENDED)
        return NEVER;
    uint64_t gap = time_after(replay, replay->shown + 1) - time_after(replay, replay->shown);
    gap = MIN(gap, replay->cursor.history->is_plain ? 86400 * NS_PER_S : LONGEST_WAIT_NS);
    return replay->shown_at + (replay->speed < 0 ? gap << -replay->speed : gap >> replay->speed);
}

static void write_status(struct replay *replay)
{
    const struct cursor *cursor = &replay->cursor;
    char speed[16] = "", place[32] = "history";
    if (replay->speed)
        TEXT_FORMAT(speed, " x%g", ldexp(1, replay->speed));
    uint64_t ns = time_after(replay, replay->shown) - time_after(replay, MIN(replay->shown, 1));
    uint64_t seconds = (ns + NS_PER_S / 2) / NS_PER_S;
    if (cursor->history->is_plain)
        TEXT_FORMAT(place, "replay %" PRIu64 ":%02" PRIu64, seconds / 60, seconds % 60);
    bool has_ended = cursor->state == CURSOR_ENDED ||
                     (cursor->state == CURSOR_WAITING && !history_is_written(cursor->history));
    replay->source.is_live = replay->is_at_end && !has_ended;
    if (replay->source.is_live)
        TEXT_SET(replay->source.status, "live");
    else
        TEXT_FORMAT(replay->source.status, "%s%s%s", place, speed,
                    has_ended        ? " end"
                    : replay->paused ? " paused"
                                     : "");
}

/* To the last snapshot that is not after it. */
static void go_to_position(struct replay *replay, uint64_t position_ns)
{
    uint64_t origin = origin_for(replay, position_ns);
    replay->goal = FIRST_REPORT;
    replay->goal_ns = position_ns + 1;
    replay->must_restart = origin > replay->cursor.number || origin < replay->origin ||
                           (position_ns < time_after(replay, replay->shown) &&
                            (replay->shown > FIRST_REPORT || origin != replay->origin));
}

static bool has_more_before(const struct replay *replay, uint64_t position_ns)
{
    return position_ns < time_after(replay, FIRST_REPORT) &&
           origin_for(replay, position_ns) != replay->origin;
}

static void go_to(struct replay *replay, int64_t snapshots)
{
    replay->goal = (size_t)MAX(snapshots, FIRST_REPORT);
    replay->must_restart = replay->goal < replay->shown;
    if (snapshots < FIRST_REPORT && has_more_before(replay, time_after(replay, 1)))
        go_to_position(replay, time_after(replay, 1));
}

/* It goes at least one snapshot. */
static void seek(struct replay *replay, int64_t seconds)
{
    uint64_t from = time_after(replay, replay->goal), span = (uint64_t)llabs(seconds) * NS_PER_S;
    /* Snapshots come a little early or late, and the nearest is the one that is meant. */
    uint64_t slack = MIN(from - time_after(replay, replay->goal - 1), span) / 2;
    uint64_t to = (seconds < 0 ? from - MIN(from, span) : from + span) + slack;
    if (seconds > 0) {
        go_to(replay, (int64_t)replay->goal + 1);
        replay->goal_ns = to;
        replay->must_restart |= origin_for(replay, to) > replay->cursor.number;
    } else if (seconds < 0 && has_more_before(replay, to)) {
        go_to_position(replay, to);
    } else if (seconds < 0) {
        size_t snapshots = MIN(replay->goal - 1, replay->times.count);
        while (snapshots && time_after(replay, snapshots) > to)
            snapshots--;
        go_to(replay, (int64_t)snapshots);
    }
}

/* A move counts from where the last one lands, so that quick presses add up. That is known at once
 * unless it is a time, or lies beyond what has been read. */
static void start_moves(struct replay *replay)
{
    for (;;) {
        bool has_landed = !replay->must_restart && !is_behind(replay);
        if (has_landed) {
            replay->goal = MAX(replay->shown, FIRST_REPORT);
            replay->goal_ns = 0;
        }
        bool is_known = has_landed || (!replay->goal_ns && replay->goal <= replay->times.count);
        if (!replay->moves.count || !is_known)
            return;
        struct control move = replay->moves.at[0];
        memmove(replay->moves.at, replay->moves.at + 1, --replay->moves.count * sizeof move);
        if (move.kind == CONTROL_STEP)
            go_to(replay, (int64_t)replay->goal + move.value);
        else
            seek(replay, move.value);
    }
}

static void settle(struct replay *replay)
{
    struct source *source = &replay->source;
    struct cursor *cursor = &replay->cursor;
    if (replay->paced && cursor->state == CURSOR_READY && replay->shown == replay->times.count)
        *LIST_ADD(replay->times) = cursor->next->stamp.position_ns;
    start_moves(replay);
    replay->is_at_end = cursor->follows && !replay->paused && !replay->must_restart &&
                        (replay->is_at_end || cursor->state == CURSOR_WAITING);
    if (replay->is_at_end && !cursor->history->has_own_follower)
        history_follow(cursor->history);
    source->catching_up = replay->must_restart || is_behind(replay);
    source->fd = cursor->state == CURSOR_WAITING ? cursor->history->pipe : -1;
    source->deadline_ns = next_due(replay);
    source->position_ns = time_after(replay, replay->shown);
    if (cursor->state != CURSOR_FAILED && cursor->note.text[0] && !source->warning[0]) {
        TEXT_SET(source->warning, cursor->note.text);
        cursor->note.text[0] = '\0';
    }
    if (replay->paced && !source->catching_up)
        write_status(replay);
}

static void restart(struct replay *replay)
{
    uint64_t goal_ns = replay->goal_ns ? replay->goal_ns : time_after(replay, replay->goal) + 1;
    history_refresh(replay->cursor.history);
    uint64_t origin = origin_for(replay, goal_ns - 1);
    /* The oldest file may have gone meanwhile, so only a recording is sure to count the same. */
    if (!replay->cursor.history->is_plain) {
        replay->times.count = 0;
        replay->goal = FIRST_REPORT;
        replay->goal_ns = goal_ns;
    }
    replay->origin = origin;
    replay->must_restart = false;
    replay->shown = 0;
    cursor_start(&replay->cursor, origin);
}

static enum source_result play(struct replay *replay, struct snapshot *snapshot,
                               struct error *error)
{
    struct cursor *cursor = &replay->cursor;
    if (replay->stopped)
        return SOURCE_END;
    if (replay->must_restart) {
        restart(replay);
        return SOURCE_REWOUND;
    }
    if (cursor->state == CURSOR_WAITING || cursor->state == CURSOR_BUSY) {
        cursor_advance(cursor);
        return SOURCE_NOTHING;
    }
    if (cursor->state == CURSOR_FAILED) {
        *error = cursor->note;
        return SOURCE_FAILED;
    }
    if (cursor->state == CURSOR_ENDED)
        return replay->paced ? SOURCE_NOTHING : SOURCE_END;

    uint64_t now = clock_now(), due = next_due(replay);
    if (now < due)
        return SOURCE_NOTHING;
    /* Keep the beat, but do not rush after a stop. */
    if (cursor->next->run.is_partial != 1) {
        replay->shown_at = now - due < NS_PER_S / 10 ? due : now;
        replay->shown++;
    }
    snapshot_copy(snapshot, cursor->next);
    cursor_advance(cursor);
    return SOURCE_SNAPSHOT;
}

static enum source_result replay_poll(struct source *source, struct snapshot *snapshot,
                                      struct error *error)
{
    enum source_result result = play((struct replay *)source, snapshot, error);
    settle((struct replay *)source);
    return result;
}

static void steer(struct replay *replay, struct control control)
{
    int64_t value = CLAMP(control.value, -LONGEST_MOVE, LONGEST_MOVE);
    if (control.kind == CONTROL_PAUSE) {
        replay->paused = value;
        replay->shown_at = clock_now();
    } else if (control.kind == CONTROL_STEP || control.kind == CONTROL_SEEK) {
        replay->paused |= control.kind == CONTROL_STEP;
        *LIST_ADD(replay->moves) = (struct control){ control.kind, value };
    } else if (control.kind == CONTROL_GO_TO) {
        replay->moves.count = 0;
        go_to_position(replay, (uint64_t)MAX(control.value, 0));
    } else if (control.kind == CONTROL_SPEED) {
        replay->speed = (int)CLAMP(replay->speed + value, SLOWEST, FASTEST);
    }
}

static void replay_control(struct source *source, struct control control)
{
    struct replay *replay = (struct replay *)source;
    if (control.kind == CONTROL_STOP)
        replay->stopped = true;
    else if (replay->paced)
        steer(replay, control);
    settle(replay);
}

static int replay_close(struct source *source)
{
    struct replay *replay = (struct replay *)source;
    cursor_close(&replay->cursor);
    LIST_FREE(replay->times);
    LIST_FREE(replay->moves);
    free(replay);
    return 0;
}

struct source *replay_open(struct history *history, struct replay_settings settings,
                           struct error *error)
{
    static const struct source_class class = {
        .poll = replay_poll,
        .control = replay_control,
        .close = replay_close,
    };
    struct replay *replay = xcalloc(1, sizeof *replay);
    replay->source.class = &class;
    replay->source.can.seek = replay->paced = settings.is_paced;
    replay->cursor.history = history;
    replay->cursor.span = settings.span;
    replay->cursor.follows =
        settings.is_paced && !history->is_plain && settings.span.to_ns == UINT64_MAX;
    replay->goal = FIRST_REPORT;
    replay->goal_ns = settings.starts_at_end ? INT64_MAX : 0;
    restart(replay);
    if (replay->cursor.state == CURSOR_FAILED) {
        *error = replay->cursor.note;
        replay_close(&replay->source);
        return NULL;
    }
    settle(replay);
    return &replay->source;
}
