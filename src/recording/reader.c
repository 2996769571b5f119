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
static ssize_t read_more(struct tape *tape, char *bytes)
{
    ssize_t size = tape->file < 0 ? 0 : pread(tape->file, bytes, READ_SIZE, tape->offset);
    if (size == 0 && tape->pipe >= 0) {
        if (poll(&(struct pollfd){ .fd = tape->pipe, .events = POLLIN }, 1, 0) <= 0) {
            errno = EAGAIN;
            return -1;
        }
        size = read(tape->pipe, bytes, READ_SIZE);
        if (size == 0)
            file_close(&tape->pipe);
        if (size > 0 && tape->file >= 0 && !file_write_all(tape->file, bytes, (size_t)size))
            return -1;
    }
    tape->offset += MAX(size, 0);
    return size;
}

static enum tape_state at_end(struct tape *tape, bool complete)
{
    if (!tape->snapshots) {
        fail(&tape->note, "%s %s", tape->name,
             tape->offset == tape->start ? "is empty"
             : complete                  ? "holds no snapshot"
                                         : "was cut short before its first snapshot");
        return TAPE_FAILED;
    }
    if (!complete)
        fail(&tape->note, "%s was cut short: it is read up to its last whole snapshot", tape->name);
    else if (decoder_unread(tape->decoder))
        fail(&tape->note, "%s has more bytes after its end, which are left out", tape->name);
    return TAPE_ENDED;
}

static enum tape_state read_next(struct tape *tape)
{
    /* A pipe that never runs dry, and never gives a snapshot, must not shut out the signals. */
    for (unsigned reads = 0; tape->pipe < 0 || reads < READS_A_TURN; reads++) {
        struct error error;
        switch (decoder_next(tape->decoder, &tape->next, &error)) {
        case DECODED_SNAPSHOT:
            tape->snapshots++;
            return TAPE_READY;
        case DECODED_END:
            return at_end(tape, true);
        case DECODED_FAILED:
            fail(&tape->note, "%s %s", tape->name, error.text);
            return TAPE_FAILED;
        case DECODED_NOTHING:
            break;
        }
        char bytes[READ_SIZE];
        ssize_t size = read_more(tape, bytes);
        if (size == 0)
            return at_end(tape, false);
        if (size < 0 && (errno == EAGAIN || errno == EINTR))
            break;
        if (size < 0) {
            fail(&tape->note, "cannot read %s: %s", tape->name, strerror(errno));
            return TAPE_FAILED;
        }
        decoder_feed(tape->decoder, bytes, (size_t)size);
    }
    return TAPE_WAITING;
}

void tape_advance(struct tape *tape)
{
    if (tape->state == TAPE_WAITING || tape->state == TAPE_READY)
        tape->state = read_next(tape);
}

void tape_rewind(struct tape *tape)
{
    decoder_close(tape->decoder);
    tape->decoder = decoder_open();
    tape->offset = tape->start;
    tape->snapshots = 0;
    tape->note = (struct error){ 0 };
    tape->state = read_next(tape);
}

static bool open_input(struct tape *tape, const char *path, bool rewindable, struct error *error)
{
    struct stat status;
    tape->pipe = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                        : open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (tape->pipe < 0 || fstat(tape->pipe, &status) != 0)
        return fail(error, "cannot open %s: %s", tape->name, strerror(errno));
    if (isatty(tape->pipe))
        return fail(error, "%s is a terminal: name a recording, or pipe one in", tape->name);
    if (S_ISREG(status.st_mode)) {
        tape->file = tape->pipe;
        tape->pipe = -1;
        tape->start = lseek(tape->file, 0, SEEK_CUR);
    } else if (rewindable && (tape->file = memfd_create("recording", MFD_CLOEXEC)) < 0) {
        return fail(error, "cannot keep a copy of %s: %s", tape->name, strerror(errno));
    }
    return true;
}

bool tape_open(struct tape *tape, const char *path, bool rewindable, struct error *error)
{
    *tape = (struct tape){ .file = -1, .pipe = -1 };
    tape->name = xstrdup(strcmp(path, "-") == 0 ? "standard input" : path);
    if (open_input(tape, path, rewindable, error)) {
        tape_rewind(tape);
        if (tape->state != TAPE_FAILED)
            return true;
        *error = tape->note;
    }
    tape_close(tape);
    return false;
}

void tape_close(struct tape *tape)
{
    file_close(&tape->pipe);
    file_close(&tape->file);
    decoder_close(tape->decoder);
    snapshot_free(&tape->next);
    free(tape->name);
}
