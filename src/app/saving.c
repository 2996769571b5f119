#include "app/saving.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "output/prometheus.h"
#include "recording/recorder.h"
#include "util/file.h"

struct saving {
    struct recorder *recorder;
    const char *prometheus;
    bool prometheus_fails;
};

static bool open_recorder(struct saving *saving, const char *path, struct error *error)
{
    int fd = strcmp(path, "-") == 0 ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                                    : file_create(path, O_TRUNC);
    if (fd < 0)
        return fail(error, "cannot write %s: %s", path, strerror(errno));
    return (saving->recorder = recorder_open(fd, error));
}

struct saving *saving_open(const struct options *options, struct error *error)
{
    static const struct history no_history;
    static const struct findings no_findings;
    struct saving *saving = xcalloc(1, sizeof *saving);
    saving->prometheus = options->prometheus;
    if ((!options->record || open_recorder(saving, options->record, error)) &&
        (!options->prometheus ||
         prometheus_write(options->prometheus, &no_history, &no_findings, error)))
        return saving;
    saving_close(saving);
    return NULL;
}

bool saving_take(struct saving *saving, const struct history *history,
                 const struct findings *findings, struct error *error)
{
    bool recorded = !saving->recorder || recorder_write(saving->recorder, &history->latest, error);
    if (!recorded) {
        recorder_close(saving->recorder);
        saving->recorder = NULL;
    }
    struct error cause;
    bool written =
        !saving->prometheus || prometheus_write(saving->prometheus, history, findings, &cause);
    if (!written && !saving->prometheus_fails)
        *error = cause;
    saving->prometheus_fails = !written;
    return recorded && written;
}

void saving_close(struct saving *saving)
{
    if (saving->recorder)
        recorder_close(saving->recorder);
    free(saving);
}
