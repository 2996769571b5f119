#include "recording/reader.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/file.h"

enum { READ_SIZE = 32768, READS_A_TURN = FRAME_MAX / READ_SIZE + 2 };

#define LONGEST_GAP_NS (86400 * NS_PER_S)

static bool has_pipe(const struct reader *reader)
{
    return reader->input.pipe && *reader->input.pipe >= 0;
}

/* As read(). Standard input is shared with other programs, so it is not made non-blocking. */
static ssize_t read_more(struct reader *reader, char *bytes)
{
    int file = reader->input.file;
    ssize_t size = file < 0 ? 0 : pread(file, bytes, READ_SIZE, reader->offset);
    if (size == 0 && has_pipe(reader)) {
        int *pipe = reader->input.pipe;
        if (poll(&(struct pollfd){ .fd = *pipe, .events = POLLIN }, 1, 0) <= 0) {
            errno = EAGAIN;
            return -1;
        }
        size = read(*pipe, bytes, READ_SIZE);
        if (size == 0)
            file_close(pipe);
        if (size > 0 && file >= 0 && !file_write_all(file, bytes, (size_t)size))
            return -1;
    }
    reader->offset += MAX(size, 0);
    return size;
}

static enum reader_state at_end(struct reader *reader)
{
    if (!reader->snapshots) {
        fail(&reader->note, "%s %s", reader->name,
             reader->offset == reader->input.start ? "is empty"
             : reader->is_complete                 ? "holds no snapshot"
                                                   : "was cut short before its first snapshot");
        return READER_FAILED;
    }
    if (!reader->is_complete)
        fail(&reader->note, "%s was cut short: it is read up to its last whole snapshot",
             reader->name);
    else if (decoder_unread(reader->decoder))
        fail(&reader->note, "%s has more bytes after its end, which are left out", reader->name);
    return READER_ENDED;
}

/* The position at which a clock shows `read_ns`. */
static uint64_t follow_clock(struct position_clock *clock, uint64_t read_ns, uint64_t longest_ns,
                             uint64_t first_ns)
{
    uint64_t gap_ns = MIN(read_ns - MIN(read_ns, clock->read_ns), longest_ns);
    uint64_t position_ns = clock->is_set ? clock->position_ns + gap_ns : first_ns;
    *clock = (struct position_clock){ true, read_ns, MIN(position_ns, LAST_POSITION_NS) };
    return clock->position_ns;
}

/* What does not come from a history goes by its engines' clocks. Each device has one of its own,
 * and word of its link is by ours. */
static void give_position(struct reader *reader)
{
    const struct run *run = &reader->next.run;
    struct stamp *stamp = &reader->next.stamp;
    struct position_clock *clock = &reader->clocks[run_engine_index(run)];
    uint64_t position_ns = reader->position_ns;
    if (figure(stamp->file) > 0)
        position_ns =
            follow_clock(&reader->stamps, stamp->position_ns, LAST_POSITION_NS, stamp->position_ns);
    else if (run->link[0])
        clock->is_set = false;
    else
        position_ns = follow_clock(clock, run->elapsed_ns, LONGEST_GAP_NS, position_ns);
    if (!reader->is_in_round)
        reader->position_ns = MAX(position_ns, reader->position_ns + (reader->snapshots > 0));
    reader->is_in_round = run->is_partial == 1;
    stamp->position_ns = reader->position_ns;
}

static enum reader_state read_next(struct reader *reader)
{
    /* A pipe that never runs dry, and never gives a snapshot, must not shut out the signals. */
    for (unsigned reads = 0; !has_pipe(reader) || reads < READS_A_TURN; reads++) {
        struct error error;
        switch (decoder_next(reader->decoder, &reader->next, &error)) {
        case DECODED_SNAPSHOT:
            give_position(reader);
            reader->snapshots++;
            return READER_READY;
        case DECODED_END:
            reader->is_complete = true;
            return at_end(reader);
        case DECODED_FAILED:
            fail(&reader->note, "%s %s", reader->name, error.text);
            return READER_FAILED;
        case DECODED_NOTHING:
            break;
        }
        char bytes[READ_SIZE];
        ssize_t size = read_more(reader, bytes);
        if (size == 0)
            return reader->grows ? READER_WAITING : at_end(reader);
        if (size < 0 && (errno == EAGAIN || errno == EINTR))
            break;
        if (size < 0) {
            fail(&reader->note, "cannot read %s: %s", reader->name, strerror(errno));
            return READER_FAILED;
        }
        decoder_feed(reader->decoder, bytes, (size_t)size);
    }
    return READER_WAITING;
}

void reader_advance(struct reader *reader)
{
    if (reader->state == READER_READY) {
        size_t index = run_engine_index(&reader->next.run);
        while (reader->latest.count <= index)
            LIST_ADD(reader->latest)->stamp.position_ns = UNKNOWN;
        snapshot_swap(&reader->next, &reader->latest.at[index]);
    }
    if (reader->state == READER_WAITING || reader->state == READER_READY)
        reader->state = read_next(reader);
}

const struct snapshot *reader_latest(const struct reader *reader, size_t engine_index)
{
    const struct snapshot *latest =
        engine_index < reader->latest.count ? &reader->latest.at[engine_index] : NULL;
    return latest && latest->stamp.position_ns != UNKNOWN ? latest : NULL;
}

off_t reader_whole_size(const struct reader *reader)
{
    return reader->offset - (off_t)decoder_unread(reader->decoder);
}

void reader_open(struct reader *reader, struct reader_input input)
{
    reader_close(reader);
    reader->name = xstrdup(input.name);
    reader->input = input;
    reader->offset = input.start;
    reader->decoder = decoder_open();
}

void reader_close(struct reader *reader)
{
    if (!reader->decoder)
        return;
    file_close(&reader->input.file);
    decoder_close(reader->decoder);
    snapshot_free(&reader->next);
    FOR_EACH (latest, reader->latest)
        snapshot_free(latest);
    LIST_FREE(reader->latest);
    free(reader->name);
    *reader = (struct reader){ 0 };
}
