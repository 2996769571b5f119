/* Reports as text, CSV or JSON, to standard output or a file. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "app/in_use.h"
#include "app/modes.h"
#include "app/session.h"
#include "output/destination.h"
#include "output/plain.h"
#include "output/report.h"
#include "output/stream.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"
#include "view/end.h"
#include "view/ops.h"
#include "view/slowest.h"

enum { READER_TIMEOUT_MS = 500 }; /* once we have been asked to end */

struct batch {
    const struct options *options;
    struct session session;
    struct destination output;       /* closed once a write has failed */
    struct csv csv;                  /* has no columns until the header is written */
    LIST_OF(struct run) told;        /* by engine index: the reasons that standard error has had */
    LIST_OF(struct slowest) slowest; /* likewise, for --total */
    /* With --total: a process with no ggml may be a wrapper, which needs no report if it leads to
     * an engine. */
    struct snapshot other_total;
    struct finding_list other_findings;
    bool told_of_filter, had_engine;

    bool waiting, done, failed, has_lost_reader;
};

static const char *output_path(const struct options *options)
{
    return options->output ? options->output : "-";
}

static struct run *told_of(struct batch *batch, const struct run *run)
{
    while (batch->told.count <= run_engine_index(run))
        LIST_ADD(batch->told);
    return &batch->told.at[run_engine_index(run)];
}

static void tell_write_error(struct batch *batch, const struct error *cause)
{
    struct error error;
    destination_fail(&error, output_path(batch->options), cause);
    complain("%s", error.text);
    batch->failed = true;
}

/* The session holds our signals back, so a write that blocked could never be interrupted. */
static bool write_to_reader(struct batch *batch, const char *bytes, size_t size)
{
    struct pollfd fds[] = { { batch->output.fd, POLLOUT, 0 },
                            { batch->session.signals, POLLIN, 0 },
                            { batch->session.stops, POLLIN, 0 } };
    for (size_t done = 0; done < size;) {
        bool is_ending = batch->session.stopping || fds[1].revents;
        if (poll(fds, is_ending ? 1 : 3, is_ending ? READER_TIMEOUT_MS : -1) == 0) {
            errno = EPIPE;
            return false;
        }
        if (!is_ending && fds[2].revents)
            session_suspend(&batch->session);
        size_t part = fds[0].revents ? MIN(size - done, PIPE_BUF) : 0;
        if (!file_write_all(batch->output.fd, bytes + done, part))
            return false;
        done += part;
    }
    return true;
}

static void send_bytes(struct batch *batch, const char *bytes, size_t size)
{
    const struct options *options = batch->options;
    struct error cause;
    if (batch->output.is_file) {
        if (destination_write(&batch->output, bytes, size, &cause))
            return;
    } else if (write_to_reader(batch, bytes, size)) {
        return;
    } else if (errno == EPIPE) {
        /* A reader that has had enough, as head does, is no failure. */
        batch->done = batch->has_lost_reader = true;
        return;
    } else {
        fail(&cause, "%s", strerror(errno));
    }
    tell_write_error(batch, &cause);
    destination_close(&batch->output, &cause);
    /* The command and the other files do not suffer for it. */
    batch->done = !options->measure.command && !options->record && !options->timeline &&
                  !options->prometheus && !options->report && !options->listen.text[0] &&
                  !options->history;
}

/* Whole, so that a file never ends in half a report. */
static void send_stream(struct batch *batch, struct memory_stream *stream)
{
    memory_stream_close(stream);
    if (batch->output.name && !batch->has_lost_reader)
        send_bytes(batch, stream->bytes, stream->size);
    free(stream->bytes);
}

/* CSV has no place for them. */
static void tell_reasons(struct batch *batch, const struct run *run)
{
    struct reason reasons[REASONS], told[REASONS];
    run_reasons(run, reasons);
    struct run *before = told_of(batch, run);
    char whose[sizeof run->host + 32] = "";
    if (batch->session.engines.count > 1)
        TEXT_FORMAT(whose, "%s%sprocess %d: ", run->host, run->host[0] ? ": " : "", (int)run->pid);
    run_reasons(before, told);
    for (size_t i = 0; i < REASONS; i++)
        if (reason_is_new(reasons, i) && strcmp(reasons[i].text, told[i].text) != 0)
            complain("%s%s: %s", whose, reasons[i].key, reasons[i].text);
    *before = *run;
}

static void write_csv(struct batch *batch, FILE *out, const struct report *report)
{
    if (!batch->csv.keys.count) {
        batch->csv = report_csv_columns(report);
        csv_write_header(&batch->csv, out);
    }
    report_write_csv(out, &batch->csv, report);
    tell_reasons(batch, &report->scope.delta->run);
}

static void write_report(struct batch *batch, const struct snapshot *delta,
                         const struct finding_list *findings,
                         const struct finding_list *past_findings)
{
    const struct options *options = batch->options;
    struct report report = {
        .scope = { .delta = delta,
                   .findings = findings,
                   .past_findings = past_findings,
                   .filter = options->filter,
                   .is_local_time = has_span(options) },
        .sort = options->sort,
        .panels = options->panels,
    };
    /* Text says it in the table's place. */
    const char *hint = options->format == FORMAT_TEXT || batch->told_of_filter
                           ? NULL
                           : ops_filter_check(&report.scope);
    if (hint)
        complain("-f %s: %s", options->filter, hint);
    batch->told_of_filter |= hint != NULL;
    struct memory_stream stream;
    memory_stream_open(&stream);
    if (options->format == FORMAT_JSON)
        report_write_json(stream.out, &report);
    else if (options->format == FORMAT_CSV)
        write_csv(batch, stream.out, &report);
    else
        report_write_text(stream.out, &report);
    send_stream(batch, &stream);
}

static void write_targets(struct batch *batch, const struct snapshot *snapshot)
{
    struct memory_stream stream;
    memory_stream_open(&stream);
    struct table table = { .class = &targets_table };
    table_fill(&table, &(struct scope){ .delta = snapshot });
    if (batch->options->format == FORMAT_JSON)
        report_write_json_targets(stream.out, &table, &snapshot->run);
    else if (batch->options->format == FORMAT_CSV)
        csv_write_table(stream.out, &table);
    else if (table.rows.count)
        plain_write_table(stream.out, &table);
    else
        complain("no inference process found%s", geteuid() ? "; sudo shows other users' too" : "");
    table_free(&table);
    send_stream(batch, &stream);
    batch->done = true;
}

static void take_total(struct batch *batch, const struct snapshot *total,
                       const struct finding_list *findings)
{
    batch->had_engine |= total->run.engine[0];
    if (total->run.engine[0]) {
        write_report(batch, total, findings, NULL);
    } else {
        snapshot_copy(&batch->other_total, total);
        batch->other_findings = *findings;
    }
}

static void take_for_total(struct batch *batch, const struct lifetime *lifetime,
                           const struct finding_list *findings)
{
    size_t index = run_engine_index(&lifetime->latest.run);
    while (batch->slowest.count <= index)
        LIST_ADD(batch->slowest);
    struct slowest *slowest = &batch->slowest.at[index];
    if (lifetime->event == LIFETIME_BEGIN) {
        *slowest = (struct slowest){ 0 };
    } else if (lifetime->event == LIFETIME_INTERVAL) {
        slowest_take(slowest, &lifetime->interval);
    } else if (lifetime->event == LIFETIME_END && lifetime->intervals) {
        struct snapshot total = { 0 };
        lifetime_total(lifetime, &total);
        slowest_restore(slowest, &total);
        take_total(batch, &total, findings);
        snapshot_free(&total);
    }
}

/* With no reports, a service's log is the only place to learn why a model's figures are missing or
 * short. */
static void tell_of_missing_tokens(struct batch *batch, const struct run *run)
{
    struct run *told = told_of(batch, run);
    const char *why =
        run->tokens_why[0] || run->is_late != true ? run->tokens_why : run->source_why;
    if (!run->engine[0] || !why[0] ||
        (strcmp(run->tokens_why, told->tokens_why) == 0 && run->pid == told->pid))
        return;
    complain("%s%s%s tokens from %s (%s%spid %d): %s", run->host, run->host[0] ? ": " : "",
             run->tokens_why[0] ? "no" : "not all", run->name, run->model,
             run->model[0] ? ", " : "", (int)run->pid, why);
    *told = *run;
}

/* Likewise for why an engine has gone. */
static void tell_of_end(const struct snapshot *last)
{
    const struct run *run = &last->run;
    if (run->model[0] && end_name(run) && run->exit_status != 0)
        complain("%s%s%s (%s, pid %d) %s%s%s", run->host, run->host[0] ? ": " : "", run->name,
                 run->model, (int)run->pid, end_phrase(run).text,
                 run->end == END_OUT_OF_MEMORY ? ". " : "", end_account(last).text);
}

static void take_lifetime(void *context, const struct lifetime *lifetime)
{
    struct batch *batch = context;
    const struct options *options = batch->options;
    const struct findings *findings = &batch->session.engine->findings;
    bool is_service = options->listen.text[0] || (options->history && !options->replay);
    if (options->total)
        take_for_total(batch, lifetime, &findings->ever);
    if (options->total || lifetime->event != LIFETIME_INTERVAL)
        return;
    if (options->format != FORMAT_NONE)
        write_report(batch, &lifetime->interval, &findings->now, &findings->ever);
    else if (is_service && lifetime->latest.run.state == RUN_EXITED)
        tell_of_end(&lifetime->interval);
    else if (is_service)
        tell_of_missing_tokens(batch, &lifetime->latest.run);
}

static void take_baseline(struct batch *batch)
{
    const struct snapshot *latest = &batch->session.engine->lifetime.latest;
    if (batch->options->list_targets) {
        write_targets(batch, latest);
        return;
    }
    /* A replay waits for nothing. */
    bool waiting = !latest->run.link[0] && !batch->options->replay;
    FOR_EACH (engine, batch->session.engines)
        waiting &= !run_is_present(&engine->lifetime.latest.run);
    /* A command whose engine has gone is most likely about to end. */
    if (waiting && !batch->waiting && !(batch->options->measure.command && batch->session.reports))
        complain("waiting for an inference process%s%s", latest->run.source_why[0] ? ": " : "",
                 latest->run.source_why);
    batch->waiting = waiting;
}

static void take_event(struct batch *batch)
{
    /* With no events asked for, it is ready only when a pipe's reader or the terminal has gone. */
    struct pollfd output = { .fd = batch->output.name ? batch->output.fd : -1 };
    switch (session_wait(&batch->session, &output, NEVER)) {
    case SESSION_BASELINE:
        take_baseline(batch);
        break;
    case SESSION_MESSAGE:
        complain("%s", batch->session.message);
        break;
    case SESSION_READY:
        batch->done = batch->has_lost_reader = output.revents != 0;
        break;
    case SESSION_END:
    case SESSION_QUIT:
        batch->done = true;
        break;
    default:
        break;
    }
}

static int run(struct batch *batch)
{
    if (!session_open(&batch->session, batch->options, NULL))
        return EXIT_FAILURE;
    batch->session.consumer = (struct lifetime_consumer){ take_lifetime, batch };
    if (batch->options->listen.text[0])
        complain("serving http://%s/metrics", batch->options->listen.text);
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is then an error like a full disk */
    while (!batch->done)
        take_event(batch);
    session_finish(&batch->session);
    if (batch->other_total.run.pid && !batch->had_engine)
        write_report(batch, &batch->other_total, &batch->other_findings, NULL);
    snapshot_free(&batch->other_total);
    LIST_FREE(batch->told);
    LIST_FREE(batch->slowest);
    csv_free(&batch->csv);
    return session_close(&batch->session);
}

int batch_run(const struct options *options)
{
    struct batch batch = { .options = options };
    struct error cause;
    if (options->format == FORMAT_NONE)
        return run(&batch);
    if (!open_guarded(&batch.output, output_path(options), 0, &cause)) {
        tell_write_error(&batch, &cause);
        return EXIT_FAILURE;
    }
    int status = run(&batch);
    if (status == EXIT_SUCCESS) {
        batch.output.is_new = false; /* it stays, though there was nothing to report */
        if (batch.output.holds_old)
            complain("nothing was measured, so %s is as it was", batch.output.name);
    }
    if (!destination_close(&batch.output, &cause))
        tell_write_error(&batch, &cause);
    return status == EXIT_SUCCESS && batch.failed ? EXIT_FAILURE : status;
}
