#include "app/saving.h"

#include <pthread.h>
#include <stdlib.h>

#include "app/in_use.h"
#include "output/destination.h"
#include "output/prometheus.h"
#include "recording/encoder.h"

struct saving {
    const struct options *options;
    bool has_snapshot, has_report;
    struct destination recording; /* closed once something is missing, as nothing may follow */
    struct encoder *encoder;
    struct bytes unwritten;
    struct history *history;
    struct history_writer *history_writer;
    struct snapshot judged;
    bool prometheus_fails;
    bool prometheus_waits; /* for the end: a file replays faster than a page can be replaced */
    struct http_server *server;
    struct metric_store store;
    pthread_mutex_t store_lock; /* held to change it, and by the server to read it */
};

/* A command's first snapshot is taken before it is known that the command can be run. */
static bool has_started(const struct saving *saving)
{
    return saving->has_report || !saving->options->measure.command;
}

static bool flush_recording(struct saving *saving, struct error *error)
{
    struct destination *recording = &saving->recording;
    /* An old recording gives way only to one that has a report. */
    if (recording->holds_old ? !saving->has_report : recording->is_file && !has_started(saving))
        return true;
    struct error cause;
    size_t size = saving->unwritten.count;
    saving->unwritten.count = 0;
    return destination_write(recording, saving->unwritten.at, size, &cause) ||
           destination_fail(error, recording->name, &cause);
}

static bool open_recording(struct saving *saving, const char *path, struct error *error)
{
    struct error cause;
    if (!open_guarded(&saving->recording, path, 0, &cause))
        return destination_fail(error, path, &cause);
    saving->encoder = encoder_open(&saving->unwritten);
    return saving->recording.is_file || flush_recording(saving, error);
}

static bool record(struct saving *saving, const struct snapshot *snapshot, struct error *error)
{
    if (!saving->recording.name ||
        (encoder_add(saving->encoder, snapshot, &saving->unwritten, error) &&
         flush_recording(saving, error)))
        return true;
    destination_close(&saving->recording, &(struct error){ 0 });
    return false;
}

/* A replay would count as the newest part of a history, and so age what is there. */
static bool open_history(struct saving *saving, struct error *error)
{
    const struct options *options = saving->options;
    if (!(saving->history = history_open_to_write(options->history, error)))
        return false;
    if (options->replay && history_has(saving->history, ALL_TIME))
        return fail(error, "%s has a history already: give a replay a folder of its own",
                    options->history);
    saving->history_writer = history_writer_open(saving->history, options->keep);
    return true;
}

static void print_page(FILE *out, void *context)
{
    struct saving *saving = context;
    pthread_mutex_lock(&saving->store_lock);
    prometheus_print(out, &saving->store);
    pthread_mutex_unlock(&saving->store_lock);
}

struct saving *saving_open(const struct options *options, struct error *error)
{
    struct saving *saving = xcalloc(1, sizeof *saving);
    saving->options = options;
    saving->prometheus_waits = options->prometheus && options->past.history &&
                               options->past.history->pipe < 0 && options->format != FORMAT_SCREEN;
    saving->store.by_model = options->listen.text[0] || options->measure.all;
    pthread_mutex_init(&saving->store_lock, NULL);
    if ((!options->history || open_history(saving, error)) &&
        (!options->record || open_recording(saving, options->record, error)) &&
        (!options->prometheus || prometheus_write(options->prometheus, &saving->store, error)) &&
        (!options->listen.text[0] ||
         (saving->server = http_open(&options->listen, print_page, saving, error))))
        return saving;
    saving_close(saving);
    return NULL;
}

bool saving_take(struct saving *saving, const struct lifetime *lifetime,
                 const struct findings *findings, struct error *error)
{
    const char *page = saving->options->prometheus;
    saving->has_snapshot = true;
    saving->has_report |= lifetime->event == LIFETIME_INTERVAL;
    if (saving->history) {
        snapshot_copy(&saving->judged, &lifetime->latest);
        findings_record(findings, &saving->judged);
        history_writer_add(saving->history_writer, &saving->judged, error);
    }
    bool recorded = record(saving, &lifetime->latest, error);
    if (page || saving->server) {
        pthread_mutex_lock(&saving->store_lock);
        metric_store_take(&saving->store, lifetime, findings);
        pthread_mutex_unlock(&saving->store_lock);
    }
    /* Once an interval, however many engines there are. */
    if (!page || saving->prometheus_waits || !has_started(saving) ||
        lifetime->latest.run.is_partial == 1)
        return recorded;
    struct error failure;
    bool written = prometheus_write(page, &saving->store, &failure);
    if (!written && recorded && !saving->prometheus_fails)
        *error = failure;
    /* If both fail at once, the page's turn to be told comes with the next snapshot. */
    saving->prometheus_fails = !written && (recorded || saving->prometheus_fails);
    return recorded && written;
}

bool saving_close(struct saving *saving)
{
    struct destination *recording = &saving->recording;
    struct error error;
    bool is_whole = !saving->history_writer || history_writer_close(saving->history_writer, &error);
    if (!is_whole)
        complain("%s", error.text);
    if (saving->prometheus_waits && saving->has_snapshot &&
        !prometheus_write(saving->options->prometheus, &saving->store, &error)) {
        complain("%s", error.text);
        is_whole = false;
    }
    history_close(saving->history);
    snapshot_free(&saving->judged);
    if (saving->server)
        http_close(saving->server);
    metric_store_free(&saving->store);
    if (saving->encoder)
        encoder_close(saving->encoder, &saving->unwritten);
    /* Should the last frame be lost, every snapshot still replays, with a warning. */
    if (recording->name && (saving->has_snapshot || !recording->is_file))
        flush_recording(saving, &(struct error){ 0 });
    if (recording->holds_old && saving->has_snapshot && has_started(saving))
        complain("nothing was measured, so %s is as it was", recording->name);
    destination_close(recording, &(struct error){ 0 });
    bytes_free(&saving->unwritten);
    free(saving);
    return is_whole;
}
