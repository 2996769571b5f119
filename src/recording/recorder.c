#include "recording/recorder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "recording/encoder.h"
#include "util/file.h"

struct recorder {
    int fd;
    bool broken; /* something is missing, so nothing more may follow */
    struct encoder *encoder;
    struct bytes out;
};

static bool flush(struct recorder *recorder, struct error *error)
{
    size_t size = recorder->out.count;
    recorder->out.count = 0;
    return file_write_all(recorder->fd, recorder->out.at, size) ||
           fail(error, "cannot write the recording: %s", strerror(errno));
}

struct recorder *recorder_open(int fd, struct error *error)
{
    struct recorder *recorder = xcalloc(1, sizeof *recorder);
    recorder->fd = fd;
    recorder->encoder = encoder_open(&recorder->out);
    if (flush(recorder, error))
        return recorder;
    recorder->broken = true;
    recorder_close(recorder);
    return NULL;
}

bool recorder_write(struct recorder *recorder, const struct snapshot *snapshot, struct error *error)
{
    if (recorder->broken)
        return fail(error, "the recording has already stopped");
    recorder->broken =
        !encoder_add(recorder->encoder, snapshot, &recorder->out, error) || !flush(recorder, error);
    return !recorder->broken;
}

void recorder_close(struct recorder *recorder)
{
    if (!recorder)
        return;
    encoder_close(recorder->encoder, &recorder->out);
    /* Should the last frame be lost, every snapshot still replays, with a warning. */
    if (!recorder->broken)
        flush(recorder, &(struct error){ 0 });
    close(recorder->fd);
    bytes_free(&recorder->out);
    free(recorder);
}
