#include "history/cursor.h"

#include <string.h>

#include "history/changes.h"
#include "util/clock.h"
#include "util/text.h"

enum { SKIPS_A_TURN = 256 };

static bool is_in_span(const struct cursor *cursor, const struct snapshot *snapshot)
{
    const struct wall_span span = cursor->span;
    uint64_t wall_ns = snapshot->run.wall_ns;
    if (snapshot->stamp.is_repeat == 1 && !cursor->history->is_plain)
        return false;
    if (wall_ns <= span.to_ns)
        return wall_ns > span.from_ns || !span.from_ns;
    /* A short span may lie within one idle interval. */
    const struct snapshot *earlier =
        reader_latest(&cursor->reader, run_engine_index(&snapshot->run));
    return earlier && earlier->run.wall_ns <= span.from_ns &&
           !wall_clock_jumped(earlier, snapshot) && nothing_happened(earlier, snapshot);
}

static const struct snapshot *present_before(const struct cursor *cursor, size_t index)
{
    const struct snapshot *latest = reader_latest(&cursor->reader, index);
    return latest && run_is_present(&latest->run) ? latest : NULL;
}

/* MOST_ENGINE_INDEXES if there is none. Those that have to end come first. */
static size_t first_out_of_step(const struct cursor *cursor)
{
    size_t found = MOST_ENGINE_INDEXES;
    for (size_t index = 0; index < MOST_ENGINE_INDEXES; index++) {
        const struct snapshot *latest = present_before(cursor, index);
        const struct given *given = &cursor->given[index];
        if (given->is_present && (!latest || latest->run.elapsed_ns != given->elapsed_ns))
            return index;
        if (!given->is_present && latest)
            found = MIN(found, index);
    }
    return found;
}

static void note_given(struct cursor *cursor, const struct run *run)
{
    cursor->given[run_engine_index(run)] =
        (struct given){ run_is_present(run), run->elapsed_ns, run->wall_ns };
}

static enum cursor_state give(struct cursor *cursor, struct snapshot *snapshot)
{
    note_given(cursor, &snapshot->run);
    if (!cursor->is_in_round)
        cursor->position_ns =
            MAX(snapshot->stamp.position_ns, cursor->position_ns + cursor->has_given);
    snapshot->stamp.position_ns = cursor->position_ns;
    snapshot->stamp.is_repeat = UNKNOWN;
    cursor->is_in_round = snapshot->run.is_partial == 1;
    cursor->has_given = true;
    cursor->next = snapshot;
    return CURSOR_READY;
}

/* An end belongs to the round that follows it, and the baselines are a round of their own. */
static enum cursor_state insert(struct cursor *cursor, size_t index)
{
    struct snapshot *snapshot = &cursor->inserted;
    struct run *run = &snapshot->run;
    const struct given given = cursor->given[index];
    if (given.is_present) {
        snapshot_clear(snapshot);
        run->state = RUN_WAITING;
        run->engine_index = index;
        run->elapsed_ns = given.elapsed_ns;
        run->wall_ns = given.wall_ns;
        TEXT_SET(run->source_why, "the recording breaks off here");
    } else {
        snapshot_copy(snapshot, present_before(cursor, index));
    }
    note_given(cursor, run);
    run->is_partial = given.is_present || first_out_of_step(cursor) < MOST_ENGINE_INDEXES;
    snapshot->stamp.position_ns = MAX(cursor->reader.next.stamp.position_ns, 1) - 1;
    return give(cursor, snapshot);
}

/* Of the reader's snapshot, which is in the span. */
static enum cursor_state offer(struct cursor *cursor)
{
    size_t index = cursor->is_in_step ? MOST_ENGINE_INDEXES : first_out_of_step(cursor);
    cursor->is_in_step = index == MOST_ENGINE_INDEXES;
    return cursor->is_in_step ? give(cursor, &cursor->reader.next) : insert(cursor, index);
}

static void refresh(struct cursor *cursor, uint64_t least_pause_ns)
{
    if (clock_now() - cursor->refreshed_ns < least_pause_ns)
        return;
    history_refresh(cursor->history);
    cursor->refreshed_ns = clock_now();
}

static bool open_next_file(struct cursor *cursor)
{
    const struct history_file *file = history_file_from(cursor->history, cursor->number + 1);
    while (file && !history_file_may_meet(file, cursor->span))
        file = history_file_from(cursor->history, file->number + 1);
    if (!file)
        return false;
    cursor->number = file->number;
    cursor->is_in_step = false;
    history_read_file(cursor->history, file, &cursor->reader);
    cursor->reader.grows = !cursor->history->is_plain;
    return true;
}

static enum cursor_state at_end(struct cursor *cursor)
{
    const struct history *history = cursor->history;
    if (cursor->follows && (cursor->has_given || history_is_written(history)))
        return CURSOR_WAITING;
    if (cursor->has_given)
        return CURSOR_ENDED;
    if (cursor->span.from_ns || cursor->span.to_ns != UINT64_MAX)
        fail(&cursor->note, "no interval of %s ends in that span: choose a longer one",
             history->name);
    else
        history_tell_empty(history, &cursor->note);
    return CURSOR_FAILED;
}

static enum cursor_state between_files(struct cursor *cursor)
{
    if (open_next_file(cursor))
        return CURSOR_BUSY;
    if (cursor->follows)
        refresh(cursor, NS_PER_S / 2);
    return open_next_file(cursor) ? CURSOR_BUSY : at_end(cursor);
}

/* The file has no more for now. Whoever completes it after a kill does so before the next. */
static enum cursor_state at_end_of_bytes(struct cursor *cursor)
{
    const struct history *history = cursor->history;
    if (history->is_plain)
        return CURSOR_WAITING;
    if (cursor->follows)
        refresh(cursor, 5 * NS_PER_S);
    bool is_last = !history_file_from(history, cursor->number + 1);
    if (is_last && (cursor->follows || history_is_written(history)))
        return at_end(cursor);
    cursor->reader.grows = false;
    return CURSOR_BUSY;
}

/* A damaged file of a history loses only itself. */
static enum cursor_state end_file(struct cursor *cursor)
{
    struct reader *reader = &cursor->reader;
    bool fails = cursor->history->is_plain && reader->state == READER_FAILED;
    bool was_pruned = reader->input.file < 0 && !cursor->history->is_plain &&
                      (refresh(cursor, 0), !history_file_numbered(cursor->history, cursor->number));
    if (fails || (reader->note.text[0] && !was_pruned && cursor->number != cursor->warned_number)) {
        cursor->note = reader->note;
        cursor->warned_number = cursor->number;
    }
    reader_close(reader);
    cursor->refreshed_ns = 0;
    if (cursor->history->is_plain)
        return fails ? CURSOR_FAILED : at_end(cursor);
    return CURSOR_BUSY;
}

static enum cursor_state step(struct cursor *cursor)
{
    struct reader *reader = &cursor->reader;
    if (!reader->decoder)
        return between_files(cursor);
    if (cursor->state == CURSOR_READY && cursor->next == &cursor->inserted)
        return offer(cursor);
    reader_advance(reader);
    if (reader->state == READER_WAITING)
        return at_end_of_bytes(cursor);
    if (reader->state != READER_READY)
        return end_file(cursor);
    if (is_in_span(cursor, &reader->next))
        return offer(cursor);
    cursor->is_in_step = false;
    return CURSOR_BUSY;
}

void cursor_advance(struct cursor *cursor)
{
    for (unsigned turn = 0; turn < SKIPS_A_TURN && cursor->state < CURSOR_ENDED; turn++)
        if ((cursor->state = step(cursor)) != CURSOR_BUSY || cursor->note.text[0])
            break;
}

void cursor_start(struct cursor *cursor, uint64_t number)
{
    reader_close(&cursor->reader);
    memset(cursor->given, 0, sizeof cursor->given);
    cursor->has_given = cursor->is_in_round = false;
    cursor->position_ns = 0;
    cursor->number = MAX(number, 1) - 1;
    cursor->state = CURSOR_BUSY;
    cursor->note = (struct error){ "" };
    cursor_advance(cursor);
}

void cursor_close(struct cursor *cursor)
{
    reader_close(&cursor->reader);
    snapshot_free(&cursor->inserted);
}
