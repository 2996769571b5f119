/* --diff: reads two recordings to their ends, and prints the comparison. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>

#include "app/in_use.h"
#include "app/modes.h"
#include "model/history.h"
#include "output/csv.h"
#include "output/destination.h"
#include "output/json.h"
#include "output/plain.h"
#include "output/report.h"
#include "output/stream.h"
#include "recording/reader.h"
#include "util/text.h"
#include "view/comparison.h"

static bool summarize_reader(struct run_summary *summary, struct reader *reader,
                             struct error *error)
{
    struct history history = { 0 };
    bool fits = true;
    for (; fits && (reader->state == READER_WAITING || reader->state == READER_READY);
         reader_advance(reader)) {
        if (reader->state == READER_WAITING)
            poll(&(struct pollfd){ .fd = reader->pipe, .events = POLLIN }, 1, -1);
        else if (history_add(&history, &reader->next))
            fits = run_summary_add(summary, &history.interval);
    }
    history_free(&history);
    if (!fits)
        return fail(error, "%s has more than %d ops", reader->name, MOST_COMPARED_OPS);
    if (reader->state == READER_FAILED)
        return fail(error, "%s", reader->note.text);
    if (reader->note.text[0])
        complain("%s", reader->note.text);
    return run_summary_has_steps(summary) ||
           fail(error, "%s has no steps to compare: the engine was idle, or not probed",
                reader->name);
}

static bool summarize(struct run_summary *summary, const char *path, struct error *error)
{
    struct reader reader;
    if (!reader_open(&reader, path, false, error))
        return false;
    bool summarized = summarize_reader(summary, &reader, error);
    reader_close(&reader);
    return summarized;
}

static void write_text(FILE *out, const struct table *tables)
{
    for (int i = 0; i < COMPARED_TABLES; i++) {
        if (i)
            fputc('\n', out);
        plain_write_table(out, &tables[i]);
    }
}

static void write_csv(FILE *out, const struct table *tables)
{
    struct csv csv = { 0 };
    csv_add_key(&csv, "panel");
    csv_add_key(&csv, "name");
    for (int i = COMPARED_TABLES; i--;)
        csv_add_columns(&csv, tables[i].class);
    csv_write_header(&csv, out);
    for (int i = 0; i < COMPARED_TABLES; i++)
        csv_write_rows(&csv, out, &tables[i], NULL);
    csv_free(&csv);
}

static void write_json(FILE *out, const struct table *tables)
{
    struct json_object *root = json_object_new_object();
    json_add(root, "version", json_from_number(JSON_VERSION, UNIT_ID));
    for (int i = 0; i < COMPARED_TABLES; i++)
        json_add(root, tables[i].class->key, json_from_table(&tables[i]));
    json_write_line(out, root);
}

static bool write_draft(const char *path, const struct draft *draft, struct error *error)
{
    struct destination output;
    struct error cause;
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is then an error like a full disk */
    bool written = open_guarded(&output, path, 0, &cause) &&
                   destination_write(&output, draft->bytes, draft->size, &cause);
    return (destination_close(&output, &cause) && written) || destination_fail(error, path, &cause);
}

static bool write_comparison(const struct options *options, const struct run_summary runs[2],
                             struct error *error)
{
    static void (*const writers[])(FILE *, const struct table *) = {
        [FORMAT_SCREEN] = write_text,
        [FORMAT_TEXT] = write_text,
        [FORMAT_CSV] = write_csv,
        [FORMAT_JSON] = write_json,
    };
    char paths[2][MESSAGE_SIZE];
    TEXT_SET(paths[0], options->diff[0]);
    TEXT_SET(paths[1], options->diff[1]);
    struct comparison comparison;
    comparison_fill(&comparison, (const char *[]){ paths[0], paths[1] }, runs, options->filter);
    if (options->filter && !comparison.tables[COMPARED_OPS].rows.count)
        complain("no op matches -f %s; leave it out to see their names", options->filter);
    struct draft draft;
    draft_open(&draft);
    writers[options->format](draft.out, comparison.tables);
    draft_close(&draft);
    comparison_free(&comparison);
    bool written = write_draft(options->output ? options->output : "-", &draft, error);
    free(draft.bytes);
    return written;
}

int diff_run(const struct options *options)
{
    struct run_summary runs[2] = { 0 };
    struct error error;
    bool done = summarize(&runs[0], options->diff[0], &error) &&
                summarize(&runs[1], options->diff[1], &error) &&
                write_comparison(options, runs, &error);
    if (!done)
        complain("%s", error.text);
    run_summary_free(&runs[0]);
    run_summary_free(&runs[1]);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
