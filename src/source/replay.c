/* A recording as a source. The reports of all engines for one interval count as one snapshot here.
 * Findings and totals depend on all that went before, so going back means
 * starting again and catching up. */
#include "source/replay.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "recording/reader.h"
#include "util/clock.h"
#include "util/text.h"

enum {
    FIRST_REPORT = 2, /* snapshots: the first is only a baseline */
    SLOWEST = -3,     /* doublings of the speed */
    FASTEST = 8,
    LONGEST_GAP_S = 86400,
    LONGEST_MOVE = 1000000000, /* snapshots or seconds */
};

/* Each device has a clock of its own, and word of its link is by ours. */
struct engine_clock {
    bool is_set;
    uint64_t elapsed_ns, time;
};

struct replay {
    struct source source;
    struct reader reader;
    bool paced, paused, stopped, must_rewind, warned;
    int speed;
    LIST_OF(uint64_t) times; /* from the start, of each snapshot that was ever read */
    struct engine_clock clocks[MOST_ENGINE_INDEXES];
    size_t passed, noted;          /* the engines' snapshots: since the start, and ever */
    size_t shown;                  /* snapshots given since the start */
    uint64_t shown_at;             /* when the last of them was due */
    size_t goal;                   /* give this many without waiting, */
    uint64_t goal_ns;              /* and all from before this time */
    LIST_OF(struct control) moves; /* steps and seeks that wait for the one before to land */
};

static void note_time(struct replay *replay)
{
    if (replay->reader.state != READER_READY || replay->passed < replay->noted)
        return;
    const struct run *run = &replay->reader.next.run;
    struct engine_clock *clock = &replay->clocks[run_engine_index(run)];
    uint64_t latest = replay->times.count ? replay->times.at[replay->times.count - 1] : 0;
    uint64_t gap = run->elapsed_ns - MIN(run->elapsed_ns, clock->elapsed_ns);
    uint64_t time =
        clock->is_set && !run->link[0] ? clock->time + MIN(gap, LONGEST_GAP_S * NS_PER_S) : latest;
    *clock = (struct engine_clock){ !run->link[0], run->elapsed_ns, time };
    replay->noted++;
    if (replay->shown == replay->times.count)
        *LIST_ADD(replay->times) = MAX(time, latest);
}

static uint64_t time_after(const struct replay *replay, size_t snapshots)
{
    snapshots = MIN(snapshots, replay->times.count);
    return snapshots ? replay->times.at[snapshots - 1] : 0;
}

static bool is_behind(const struct replay *replay)
{
    return replay->reader.state == READER_READY &&
           (replay->shown < replay->goal || replay->times.at[replay->shown] < replay->goal_ns);
}

static uint64_t next_due(const struct replay *replay)
{
    if (replay->stopped || replay->must_rewind)
        return 0;
    if (replay->reader.state == READER_WAITING)
        return NEVER;
    if (!replay->paced || replay->reader.state == READER_FAILED || is_behind(replay))
        return 0;
    if (replay->paused || replay->reader.state == READER_ENDED)
        return NEVER;
    uint64_t gap = time_after(replay, replay->shown + 1) - time_after(replay, replay->shown);
    return replay->shown_at + (replay->speed < 0 ? gap << -replay->speed : gap >> replay->speed);
}

static void write_status(struct replay *replay)
{
    char speed[16] = "";
    if (replay->speed)
        TEXT_FORMAT(speed, " x%g", ldexp(1, replay->speed));
    uint64_t seconds = (time_after(replay, replay->shown) + NS_PER_S / 2) / NS_PER_S;
    const char *state = replay->reader.state == READER_ENDED ? " end"
                        : replay->paused                     ? " paused"
                                                             : "";
    TEXT_FORMAT(replay->source.status, "replay %" PRIu64 ":%02" PRIu64 "%s%s", seconds / 60,
                seconds % 60, speed, state);
}

static void go_to(struct replay *replay, int64_t snapshots)
{
    replay->goal = (size_t)MAX(snapshots, FIRST_REPORT);
    replay->must_rewind = replay->goal < replay->shown;
}

/* It goes at least one snapshot. */
static void seek(struct replay *replay, int64_t seconds)
{
    uint64_t from = time_after(replay, replay->goal), span = (uint64_t)llabs(seconds) * NS_PER_S;
    /* Snapshots come a little early or late, and the nearest is the one that is meant. */
    uint64_t slack = (from - time_after(replay, replay->goal - 1)) / 2;
    uint64_t to = (seconds < 0 ? from - MIN(from, span) : from + span) + slack;
    if (seconds > 0) {
        go_to(replay, (int64_t)replay->goal + 1);
        replay->goal_ns = to;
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
        bool has_landed = !replay->must_rewind && !is_behind(replay);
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
    note_time(replay);
    start_moves(replay);
    source->catching_up = replay->paced && (replay->must_rewind || is_behind(replay));
    source->fd = replay->reader.state == READER_WAITING ? replay->reader.pipe : -1;
    source->deadline_ns = next_due(replay);
    if (replay->reader.state == READER_ENDED && !replay->warned) {
        TEXT_SET(source->warning, replay->reader.note.text);
        replay->warned = true;
    }
    write_status(replay);
}

static enum source_result play(struct replay *replay, struct snapshot *snapshot,
                               struct error *error)
{
    if (replay->stopped)
        return SOURCE_END;
    if (replay->must_rewind) {
        replay->must_rewind = false;
        replay->shown = replay->passed = 0;
        reader_rewind(&replay->reader);
        return SOURCE_REWOUND;
    }
    if (replay->reader.state == READER_WAITING) {
        reader_advance(&replay->reader);
        return SOURCE_NOTHING;
    }
    if (replay->reader.state == READER_FAILED) {
        *error = replay->reader.note;
        return SOURCE_FAILED;
    }
    if (replay->reader.state == READER_ENDED)
        return replay->paced ? SOURCE_NOTHING : SOURCE_END;

    uint64_t now = clock_now(), due = next_due(replay);
    if (now < due)
        return SOURCE_NOTHING;
    /* Keep the beat, but do not rush after a stop. */
    if (replay->reader.next.run.is_partial != 1) {
        replay->shown_at = now - due < NS_PER_S / 10 ? due : now;
        replay->shown++;
    }
    replay->passed++;
    snapshot_copy(snapshot, &replay->reader.next);
    reader_advance(&replay->reader);
    return SOURCE_SNAPSHOT;
}

static enum source_result replay_poll(struct source *source, struct snapshot *snapshot,
                                      struct error *error)
{
    enum source_result result = play((struct replay *)source, snapshot, error);
    settle((struct replay *)source);
    return result;
}

static void steer(struct replay *replay, enum control_kind kind, int64_t value)
{
    if (kind == CONTROL_PAUSE) {
        replay->paused = value;
        replay->shown_at = clock_now();
    } else if (kind == CONTROL_STEP || kind == CONTROL_SEEK) {
        replay->paused |= kind == CONTROL_STEP;
        *LIST_ADD(replay->moves) = (struct control){ kind, value };
    } else if (kind == CONTROL_SPEED) {
        replay->speed = (int)CLAMP(replay->speed + value, SLOWEST, FASTEST);
    }
}

static void replay_control(struct source *source, struct control control)
{
    struct replay *replay = (struct replay *)source;
    if (control.kind == CONTROL_STOP)
        replay->stopped = true;
    else if (replay->paced)
        steer(replay, control.kind, CLAMP(control.value, -LONGEST_MOVE, LONGEST_MOVE));
    settle(replay);
}

static int replay_close(struct source *source)
{
    struct replay *replay = (struct replay *)source;
    reader_close(&replay->reader);
    LIST_FREE(replay->times);
    LIST_FREE(replay->moves);
    free(replay);
    return 0;
}

struct source *replay_open(const char *path, bool paced, struct error *error)
{
    static const struct source_class class = {
        .poll = replay_poll,
        .control = replay_control,
        .close = replay_close,
    };
    struct replay *replay = xcalloc(1, sizeof *replay);
    if (!reader_open(&replay->reader, path, paced, error)) {
        free(replay);
        return NULL;
    }
    replay->source.class = &class;
    replay->source.can.seek = paced;
    replay->paced = paced;
    replay->goal = FIRST_REPORT;
    settle(replay);
    return &replay->source;
}
