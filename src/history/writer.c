/* Decides which snapshots go into a history, and where a file ends. It takes the reports of all
 * engines for one interval, a round, together. */
#include "history/writer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "history/changes.h"
#include "history/store.h"
#include "recording/encoder.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define IDLE_PERIOD_NS (60 * NS_PER_S)
#define LONGEST_FILE_NS (3600 * NS_PER_S)
/* Only the wall clock knows for how long a machine was off, and it may be wrong by years. */
#define LONGEST_TIME_OFF_NS (86400 * NS_PER_S)

enum {
    FILE_SNAPSHOTS = 600, /* a moment opens after reading two files at most */
    LEAST_FILE_ROUNDS = 60,
    FILES_IN_KEPT_AGE = 8,
    LONGEST_ROUND = 2 * MOST_ENGINE_INDEXES,
    MOST_UNWRITTEN_BYTES = 16 << 20,
};

struct engine {
    struct snapshot written;
    struct snapshot held; /* a later one, in which nothing happened */
    bool has_written, has_held, was_idle;
    bool is_due; /* in this round */
};

struct history_writer {
    struct store store;
    struct encoder *encoder; /* of the open file */
    struct index index;
    size_t rounds; /* in that */
    struct stamp stamp;
    uint64_t given_ns; /* the last round's own position, or the boot clock if it had none */
    uint64_t written_ns;
    bool has_begun, has_jumped, is_failing;

    LIST_OF(struct engine) engines; /* by index */
    LIST_OF(struct snapshot) round;
    size_t round_count; /* the rest is kept for its memory */
};

static struct engine *engine_of(struct history_writer *writer, const struct snapshot *snapshot)
{
    while (writer->engines.count <= run_engine_index(&snapshot->run))
        LIST_ADD(writer->engines);
    return &writer->engines.at[run_engine_index(&snapshot->run)];
}

static const struct snapshot *latest_of(const struct engine *engine)
{
    return engine->has_held ? &engine->held : engine->has_written ? &engine->written : NULL;
}

/* Within one boot the time since the last file is known, whatever the wall clock did. */
static uint64_t first_position(const struct history_writer *writer, uint64_t wall_ns)
{
    const struct history_file *file = store_latest(&writer->store);
    if (!file)
        return LONGEST_TIME_OFF_NS;
    const struct file_extent *last = &file->extent;
    uint64_t off_ns = MIN(wall_ns - MIN(wall_ns, last->last_wall_ns), LONGEST_TIME_OFF_NS);
    if (last->boot_id[0] && strcmp(last->boot_id, writer->stamp.boot_id) == 0) {
        int64_t since_ns = (int64_t)(clock_read(CLOCK_BOOTTIME) - last->boot_ns - last->last_ns);
        off_ns = (uint64_t)CLAMP(since_ns, 0, (int64_t)clock_read(CLOCK_BOOTTIME));
    }
    return last->last_ns + MAX(off_ns, NS_PER_MS);
}

static void begin_round(struct history_writer *writer, const struct snapshot *first)
{
    uint64_t given_ns = first->stamp.position_ns;
    if (given_ns == UNKNOWN)
        given_ns = clock_read(CLOCK_BOOTTIME);
    else
        writer->stamp.boot_id[0] = '\0'; /* a replay's time is not this boot's */
    if (writer->has_begun)
        writer->stamp.position_ns += MAX(given_ns - MIN(given_ns, writer->given_ns), 1);
    else
        writer->stamp.position_ns = first_position(writer, first->run.wall_ns);
    writer->given_ns = given_ns;
    writer->has_begun = true;
}

static void encode(struct history_writer *writer, const struct snapshot *earlier,
                   struct snapshot *snapshot, struct stamp stamp, bool is_last)
{
    stamp.is_judged = snapshot->stamp.is_judged;
    snapshot->stamp = stamp;
    snapshot->run.is_partial = !is_last;
    encoder_add(writer->encoder, snapshot, &writer->store.unwritten, &(struct error){ "" });
    index_add(&writer->index, earlier, snapshot, FILE_STRETCHES);
    writer->written_ns = stamp.position_ns;
}

/* Leaves `snapshot` with the memory of an older one. */
static void write_snapshot(struct history_writer *writer, struct snapshot *snapshot,
                           uint64_t position_ns, bool is_last)
{
    struct engine *engine = engine_of(writer, snapshot);
    struct stamp stamp = writer->stamp;
    stamp.position_ns = position_ns;
    encode(writer, engine->has_written ? &engine->written : NULL, snapshot, stamp, is_last);
    snapshot_swap(&engine->written, snapshot);
    engine->has_written = true;
    engine->has_held = false;
}

static bool is_repeated(const struct history_writer *writer, const struct engine *engine)
{
    const struct run *run = &engine->written.run;
    return engine->has_written &&
           (run_is_present(run) || (engine == writer->engines.at && run->state == RUN_WAITING));
}

static void end_file(struct history_writer *writer)
{
    encoder_close(writer->encoder, NULL);
    store_end_file(&writer->store, &writer->index);
    index_free(&writer->index);
}

static void begin_file(struct history_writer *writer, uint64_t wall_ns)
{
    if (writer->store.is_open)
        end_file(writer);
    store_begin_file(&writer->store, wall_ns);
    writer->encoder = encoder_open(&writer->store.unwritten);
    writer->rounds = 0;
    writer->has_jumped = false;
    writer->stamp.file = writer->store.number;
    writer->stamp.boot_ns = clock_read(CLOCK_BOOTTIME) - writer->stamp.position_ns;
    struct stamp repeat = writer->stamp;
    repeat.position_ns = writer->written_ns;
    repeat.is_repeat = 1;
    const struct engine *last = NULL;
    FOR_EACH (engine, writer->engines)
        last = is_repeated(writer, engine) ? engine : last;
    FOR_EACH (engine, writer->engines) {
        if (is_repeated(writer, engine))
            encode(writer, NULL, &engine->written, repeat, engine == last);
        else
            engine->has_written = false;
    }
}

static bool needs_new_file(const struct history_writer *writer)
{
    const struct store *store = &writer->store;
    const struct file_extent *extent = &writer->index.extent;
    if (!store->is_open || store_has_lost_file(store))
        return true;
    bool is_full = (extent->snapshots >= FILE_SNAPSHOTS && writer->rounds >= LEAST_FILE_ROUNDS) ||
                   (uint64_t)store->written >= store->file_bytes ||
                   writer->stamp.position_ns - extent->first_ns >=
                       MIN(LONGEST_FILE_NS, store->keep.age_ns / FILES_IN_KEPT_AGE);
    return (is_full || writer->has_jumped) && store_can_begin_file(store);
}

/* So that an idle time is an interval of its own. It is a round of its own too, unless other
 * engines have had theirs. */
static void write_held(struct history_writer *writer)
{
    uint64_t position_ns = 0;
    const struct engine *last = NULL;
    FOR_EACH (engine, writer->engines) {
        if (engine->is_due && engine->has_held) {
            position_ns = MAX(position_ns, engine->held.stamp.position_ns);
            last = engine;
        }
    }
    bool is_round = position_ns > writer->written_ns || !writer->round_count;
    position_ns = is_round ? MAX(position_ns, writer->written_ns + 1) : writer->stamp.position_ns;
    FOR_EACH (engine, writer->engines)
        if (engine->is_due && engine->has_held)
            write_snapshot(writer, &engine->held, position_ns, is_round && engine == last);
}

/* Returns how many of the round's snapshots there are up to the last that is to be written. */
static size_t choose_engines(struct history_writer *writer)
{
    const struct snapshot *round = writer->round.at;
    bool is_followed = history_is_followed(writer->store.history);
    for (size_t i = 0; i < writer->round_count; i++) {
        struct engine *engine = engine_of(writer, &round[i]);
        const struct snapshot *latest = latest_of(engine);
        bool has_jumped = latest && wall_clock_jumped(latest, &round[i]);
        bool is_idle = !has_jumped && nothing_happened(latest, &round[i]);
        bool is_stale =
            writer->stamp.position_ns - engine->written.stamp.position_ns >= IDLE_PERIOD_NS;
        engine->has_held &= !is_idle;
        engine->is_due |= !is_idle || !engine->was_idle || is_stale || is_followed;
        engine->was_idle = is_idle;
        writer->has_jumped |= has_jumped;
    }
    size_t count = writer->round_count;
    while (count && !engine_of(writer, &round[count - 1])->is_due)
        count--;
    return count;
}

static void write_round(struct history_writer *writer)
{
    struct snapshot *round = writer->round.at;
    size_t due = choose_engines(writer);
    if (writer->store.is_open && !store_has_lost_file(&writer->store))
        write_held(writer);
    if (due && needs_new_file(writer))
        begin_file(writer, round[due - 1].run.wall_ns);
    writer->rounds += due > 0;
    for (size_t i = 0; i < writer->round_count; i++) {
        struct engine *engine = engine_of(writer, &round[i]);
        if (engine->is_due) {
            write_snapshot(writer, &round[i], writer->stamp.position_ns, i + 1 == due);
        } else {
            snapshot_swap(&engine->held, &round[i]);
            engine->held.stamp.position_ns = writer->stamp.position_ns;
            engine->has_held = true;
        }
    }
    FOR_EACH (engine, writer->engines)
        engine->is_due = false;
}

static void tell_of_disk(struct history_writer *writer, struct error *news)
{
    const struct store *store = &writer->store;
    if (store->failure && !writer->is_failing)
        fail(news, "cannot write to %.100s: %s; the next %d MB wait in memory",
             store->history->name, strerror(store->failure), MOST_UNWRITTEN_BYTES >> 20);
    else if (!store->failure && writer->is_failing)
        fail(news, "writing to %s works again", store->history->name);
    writer->is_failing = store->failure;
}

void history_writer_add(struct history_writer *writer, const struct snapshot *snapshot,
                        struct error *news)
{
    if (!writer->round_count)
        begin_round(writer, snapshot);
    if (writer->round.count == writer->round_count)
        LIST_ADD(writer->round);
    snapshot_copy(&writer->round.at[writer->round_count++], snapshot);
    if (snapshot->run.is_partial == 1 && writer->round_count < LONGEST_ROUND)
        return;
    /* Snapshots are running totals, so those that are left out join into one interval. */
    if (writer->store.unwritten.count < MOST_UNWRITTEN_BYTES)
        write_round(writer);
    writer->round_count = 0;
    store_flush(&writer->store, &writer->index.extent, writer->stamp.position_ns);
    tell_of_disk(writer, news);
}

struct history_writer *history_writer_open(struct history *history, struct keep keep)
{
    struct history_writer *writer = xcalloc(1, sizeof *writer);
    char boot_id[sizeof writer->stamp.boot_id] = "";
    file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot_id, sizeof boot_id);
    text_clean(writer->stamp.boot_id, sizeof boot_id, boot_id, strcspn(boot_id, "\n"));
    store_open(&writer->store, history, keep);
    return writer;
}

bool history_writer_close(struct history_writer *writer, struct error *error)
{
    if (writer->round_count)
        write_round(writer);
    writer->round_count = 0;
    FOR_EACH (engine, writer->engines)
        engine->is_due = true;
    if (writer->store.is_open) {
        write_held(writer);
        end_file(writer);
    }
    store_close(&writer->store);
    bool is_whole = !writer->store.failure ||
                    fail(error, "cannot write the end of %s: %s", writer->store.history->name,
                         strerror(writer->store.failure));
    FOR_EACH (engine, writer->engines) {
        snapshot_free(&engine->written);
        snapshot_free(&engine->held);
    }
    FOR_EACH (snapshot, writer->round)
        snapshot_free(snapshot);
    LIST_FREE(writer->engines);
    LIST_FREE(writer->round);
    free(writer);
    return is_whole;
}
