#include "recording/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/file.h"

enum { READ_SIZE = 32768, READS_A_TURN = FRAME_MAX / READ_SIZE + 2 };

/* As read(). Standard input is shared with other programs, so it is not made non-blocking. */
static ssize_t read_more(struct reader *reader, char *bytes)
{
    ssize_t size = reader->file < 0 ? 0 : pread(reader->file, bytes, READ_SIZE, reader->offset);
    if (size == 0 && reader->pipe >= 0) {
        if (poll(&(struct pollfd){ .fd = reader->pipe, .events = POLLIN }, 1, 0) <= 0) {
            errno = EAGAIN;
            return -1;
        }
        size = read(reader->pipe, bytes, READ_SIZE);
        if (size == 0)
            file_close(&reader->pipe);
        if (size > 0 && reader->file >= 0 && !file_write_all(reader->file, bytes, (size_t)size))
            return -1;
    }
    reader->offset += MAX(size, 0);
    return size;
}

static enum reader_state at_end(struct reader *reader, bool complete)
{
    if (!reader->snapshots) {
        fail(&reader->note, "%s %s", reader->name,
             reader->offset == reader->start ? "is empty"
             : complete                      ? "holds no snapshot"
                                             : "was cut short before its first snapshot");
        return READER_FAILED;
    }
    if (!complete)
        fail(&reader->note, "%s was cut short: it is read up to its last whole snapshot",
             reader->name);
    else if (decoder_unread(reader->decoder))
        fail(&reader->note, "%s has more bytes after its end, which are left out", reader->name);
    return READER_ENDED;
}

static enum reader_state read_next(struct reader *reader)
{
    /* A pipe that never runs dry, and never gives a snapshot, must not shut out the signals. */
    for (unsigned reads = 0; reader->pipe < 0 || reads < READS_A_TURN; reads++) {
        struct error error;
        switch (decoder_next(reader->decoder, &reader->next, &error)) {
        case DECODED_SNAPSHOT:
            reader->snapshots++;
            return READER_READY;
        case DECODED_END:
            return at_end(reader, true);
        case DECODED_FAILED:
            fail(&reader->note, "%s %s", reader->name, error.text);
            return READER_FAILED;
        case DECODED_NOTHING:
            break;
        }
        char bytes[READ_SIZE];
        ssize_t size = read_more(reader, bytes);
        if (size == 0)
            return at_end(reader, false);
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
    if (reader->state == READER_WAITING || reader->state == READER_READY)
        reader->state = read_next(reader);
}

void reader_rewind(struct reader *reader)
{
    decoder_close(reader->decoder);
    reader->decoder = decoder_open();
    reader->offset = reader->start;
    reader->snapshots = 0;
    reader->note = (struct error){ 0 };
    reader->state = read_next(reader);
}

static bool open_input(struct reader *reader, const char *path, bool rewindable,
                       struct error *error)
{
    struct stat status;
    reader->pipe = strcmp(path, "-") == 0
                       ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                       : open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (reader->pipe < 0 || fstat(reader->pipe, &status) != 0)
        return fail(error, "cannot open %s: %s", reader->name, strerror(errno));
    if (isatty(reader->pipe))
        return fail(error, "%s is a terminal: name a recording, or pipe one in", reader->name);
    if (S_ISREG(status.st_mode)) {
        reader->file = reader->pipe;
        reader->pipe = -1;
        reader->start = lseek(reader->file, 0, SEEK_CUR);
    } else if (rewindable && (reader->file = memfd_create("recording", MFD_CLOEXEC)) < 0) {
        return fail(error, "cannot keep a copy of %s: %s", reader->name, strerror(errno));
    }
    return true;
}

bool reader_open(struct reader *reader, const char *path, bool rewindable, struct error *error)
{
    *reader = (struct reader){ .file = -1, .pipe = -1 };
    reader->name = xstrdup(strcmp(path, "-") == 0 ? "standard input" : path);
    if (open_input(reader, path, rewindable, error)) {
        reader_rewind(reader);
        if (reader->state != READER_FAILED)
            return true;
        *error = reader->note;
    }
    reader_close(reader);
    return false;
}

void reader_close(struct reader *reader)
{
    file_close(&reader->pipe);
    file_close(&reader->file);
    decoder_close(reader->decoder);
    snapshot_free(&reader->next);
    free(reader->name);
}
