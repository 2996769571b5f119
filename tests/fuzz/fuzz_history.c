/* A history of one file whose index is made of the input, read as the screen reads it.
 *
 * The input edits the figures of a true index, which is then sealed. With 'B' first, it is the
 * bodies of the index's frames instead. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "app/overview.h"
#include "history/index.h"
#include "recording/encoder.h"
#include "source/replay.h"
#include "util/clock.h"
#include "util/file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { SNAPSHOTS = 6 };

static struct error error;

static void add_snapshots(struct bytes *file, struct index *index)
{
    struct encoder *encoder = encoder_open(file);
    struct snapshot earlier = { 0 }, later = { .run = { .state = RUN_RUNNING, .model = "m" } };
    for (uint64_t i = 1; i <= SNAPSHOTS; i++) {
        later.run.elapsed_ns = later.run.wall_ns = later.stamp.position_ns = i * NS_PER_S;
        later.stamp.file = 1;
        *LIST_ADD(later.requests) = (struct request){ .id = i, .ended = 1, .total_ns = i };
        encoder_add(encoder, &later, file, &error);
        index_add(index, i > 1 ? &earlier : NULL, &later, FILE_STRETCHES);
        snapshot_copy(&earlier, &later);
    }
    encoder_close(encoder, NULL);
    snapshot_free(&earlier);
    snapshot_free(&later);
}

/* Four bytes an edit: a list, a figure in it, and a value as a byte and a shift. */
static void edit(struct index *index, const uint8_t *at)
{
    const struct {
        void *start;
        size_t size;
    } lists[] = {
        { &index->extent, sizeof index->extent },
        { index->stretches.at, index->stretches.count * sizeof(struct stretch) },
        { index->marks.at, index->marks.count * sizeof(struct mark) },
        { index->slowest.at, sizeof(struct past_request) },
    };
    size_t list = at[0] % COUNT_OF(lists);
    ((uint64_t *)lists[list].start)[at[1] % (lists[list].size / sizeof(uint64_t))] =
        at[3] < 192 ? (uint64_t)at[2] << at[3] % 64 : UNKNOWN - at[2];
}

static void read_bodies(const uint8_t *data, size_t size)
{
    static const enum frame_kind kinds[] = { FRAME_LOAD, FRAME_SLOWEST, FRAME_EXTENT };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct bytes file = { 0 };
        struct index index = { 0 };
        int fd = memfd_create("history", MFD_CLOEXEC);
        frame_write(&file, kinds[i], &(struct bytes){ .at = (uint8_t *)data, .count = size });
        frame_write(&file, FRAME_END, &(struct bytes){ 0 });
        file_write_all(fd, file.at, file.count);
        index_read_load(&index, fd, &index.extent);
        index_read_slowest(&index, fd, &index.extent);
        index_read_extent(&index.extent, fd, (off_t)file.count);
        close(fd);
        index_free(&index);
        bytes_free(&file);
    }
}

static void browse(struct history *history, struct wall_span span)
{
    struct overview *overview = overview_open(history, span);
    struct mark mark;
    overview_seek_slowest(overview, 0, UINT64_MAX, 2);
    while (overview_work(overview))
        overview_next_warning(overview, &error);
    uint64_t at_ns = 0;
    FOR_EACH (stretch, *overview_stretches(overview)) {
        if (stretch->from_ns < at_ns || stretch->to_ns < stretch->from_ns)
            __builtin_trap();
        at_ns = stretch->to_ns;
    }
    overview_find_mark(overview, ~0U, at_ns, -1, &mark);
    overview_close(overview);

    struct source *source =
        replay_open(history, (struct replay_settings){ span, true, true }, &error);
    struct snapshot snapshot = { 0 };
    for (int turn = 0; source && turn < 8 * SNAPSHOTS; turn++) {
        if (turn % (2 * SNAPSHOTS) == SNAPSHOTS)
            source->class->control(source, (struct control){ CONTROL_SEEK, -2 });
        source->class->poll(source, &snapshot, &error);
    }
    if (source)
        source->class->close(source);
    snapshot_free(&snapshot);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size && data[0] == 'B') {
        read_bodies(data + 1, size - 1);
        return 0;
    }
    struct bytes bytes = { 0 };
    struct index index = { 0 };
    add_snapshots(&bytes, &index);
    for (size_t at = 0; at + 4 <= size; at += 4)
        edit(&index, data + at);
    index_write(&index, 0, &bytes);

    struct history *history = history_in_memory();
    struct history_file *file = LIST_ADD(history->files);
    *file = (struct history_file){ .number = 1, .fd = memfd_create("history", MFD_CLOEXEC) };
    file_write_all(file->fd, bytes.at, bytes.count);
    file->has_index = index_read_extent(&file->extent, file->fd, (off_t)bytes.count);
    browse(history, ALL_TIME);
    browse(history, (struct wall_span){ 2 * NS_PER_S, 4 * NS_PER_S });
    history_close(history);
    index_free(&index);
    bytes_free(&bytes);
    return 0;
}
