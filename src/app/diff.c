/* --diff: reads two recordings to their ends, and prints the comparison. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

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

/* An engine, with those that ran the same model on the same device after it. */
struct engine_summary {
    struct run_summary summary;
    struct run first; /* of the first interval with a step */
    bool is_running, is_paired;
};

typedef LIST_OF(struct engine_summary) summary_list;

struct place_reading {
    struct history history;
    size_t summary; /* from 1; 0 until the engine's first step */
    double idle_ns; /* before that */
};

static bool is_same_model(const struct run *one, const struct run *other, bool on_same_host)
{
    /* Older recordings call a model by its file. */
    return (strcmp(one->model, other->model) == 0 ||
            (one->model[0] && strcmp(one->model, other->model_file) == 0) ||
            (other->model[0] && strcmp(other->model, one->model_file) == 0)) &&
           (!on_same_host || strcmp(one->host, other->host) == 0);
}

static size_t summary_for(summary_list *summaries, const struct run *run)
{
    FOR_EACH (engine, *summaries)
        if (!engine->is_running && is_same_model(&engine->first, run, true))
            return (size_t)(engine - summaries->at) + 1;
    LIST_ADD(*summaries)->first = *run;
    return summaries->count;
}

static bool take_snapshot(summary_list *summaries, struct place_reading *place,
                          const struct snapshot *snapshot)
{
    const struct snapshot *interval = &place->history.interval;
    if (!history_add(&place->history, snapshot)) {
        if (place->summary)
            summaries->at[place->summary - 1].is_running = false;
        place->summary = 0;
        place->idle_ns = 0;
        return true;
    }
    if (!place->summary && !interval->steps.count && !interval->ops.count &&
        !(figure(interval->tokens.decode) > 0 || figure(interval->tokens.prefill) > 0)) {
        place->idle_ns += figure(interval->run.elapsed_ns);
        return true;
    }
    if (!place->summary)
        place->summary = summary_for(summaries, &interval->run);
    struct engine_summary *engine = &summaries->at[place->summary - 1];
    engine->is_running = interval->run.state != RUN_EXITED;
    engine->summary.elapsed_ns += place->idle_ns;
    place->idle_ns = 0;
    if (!engine->is_running)
        place->summary = 0;
    return run_summary_add(&engine->summary, interval);
}

static void drop_idle(summary_list *summaries)
{
    size_t kept = 0;
    FOR_EACH (engine, *summaries) {
        if (run_summary_has_steps(&engine->summary))
            summaries->at[kept++] = *engine;
        else
            run_summary_free(&engine->summary);
    }
    summaries->count = kept;
}

static bool summarize_reader(summary_list *summaries, struct reader *reader, struct error *error)
{
    LIST_OF(struct place_reading) places = { 0 };
    bool fits = true;
    for (; fits && summaries->count <= MOST_PLACES &&
           (reader->state == READER_WAITING || reader->state == READER_READY);
         reader_advance(reader)) {
        if (reader->state == READER_WAITING) {
            poll(&(struct pollfd){ .fd = reader->pipe, .events = POLLIN }, 1, -1);
            continue;
        }
        while (places.count <= run_place(&reader->next.run))
            LIST_ADD(places);
        fits = take_snapshot(summaries, &places.at[run_place(&reader->next.run)], &reader->next);
    }
    FOR_EACH (place, places)
        history_free(&place->history);
    LIST_FREE(places);
    if (!fits)
        return fail(error, "%s has more than %d ops", reader->name, MOST_COMPARED_OPS);
    if (summaries->count > MOST_PLACES)
        return fail(error, "%s has more than %d models", reader->name, MOST_PLACES);
    if (reader->state == READER_FAILED)
        return fail(error, "%s", reader->note.text);
    if (reader->note.text[0])
        complain("%s", reader->note.text);
    drop_idle(summaries);
    return summaries->count ||
           fail(error, "%s has no steps to compare: the engine was idle, or not probed",
                reader->name);
}

static bool summarize(summary_list *summaries, const char *path, struct error *error)
{
    struct reader reader;
    if (!reader_open(&reader, path, false, error))
        return false;
    bool summarized = summarize_reader(summaries, &reader, error);
    reader_close(&reader);
    return summarized;
}

struct pair {
    struct run_summary runs[2];
};

typedef LIST_OF(struct pair) pair_list;

/* Two lone engines are compared whatever they ran. Others go by their models, and of those first
 * the ones on the same device. */
static void pair_up(pair_list *pairs, summary_list summaries[2], bool on_same_host)
{
    bool are_alone = summaries[0].count == 1 && summaries[1].count == 1;
    FOR_EACH (old, summaries[0]) {
        FOR_EACH (new, summaries[1]) {
            if (old->is_paired || new->is_paired ||
                !(are_alone || is_same_model(&old->first, &new->first, on_same_host)))
                continue;
            old->is_paired = new->is_paired = true;
            *LIST_ADD(*pairs) = (struct pair){ { old->summary, new->summary } };
        }
    }
}

static void tell_unpaired(const summary_list *summaries, const char *path)
{
    FOR_EACH (engine, *summaries) {
        const struct run *run = &engine->first;
        if (!engine->is_paired)
            complain("%s%s%s is only in %s, and is left out",
                     run->model[0] ? run->model : run->name, run->host[0] ? " on " : "", run->host,
                     path);
    }
}

/* Which of the comparisons is being written. */
struct turn {
    bool is_first;
    const char *model; /* null if it is the only one */
};

static void write_text(FILE *out, const struct table *tables, struct turn turn)
{
    for (int i = 0; i < COMPARED_TABLES; i++) {
        if (i || !turn.is_first)
            fputc('\n', out);
        plain_write_table(out, &tables[i]);
    }
}

static void write_csv(FILE *out, const struct table *tables, struct turn turn)
{
    struct csv csv = { .fixed_key = "model", .fixed_text = turn.model };
    csv_add_key(&csv, "panel");
    csv_add_key(&csv, "name");
    for (int i = COMPARED_TABLES; i--;)
        csv_add_columns(&csv, tables[i].class);
    if (turn.is_first)
        csv_write_header(&csv, out);
    for (int i = 0; i < COMPARED_TABLES; i++)
        csv_write_rows(&csv, out, &tables[i], NULL);
    csv_free(&csv);
}

static void write_json(FILE *out, const struct table *tables, struct turn turn)
{
    (void)turn;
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

static bool write_comparisons(const struct options *options, const pair_list *pairs,
                              struct error *error)
{
    static void (*const writers[])(FILE *, const struct table *, struct turn) = {
        [FORMAT_SCREEN] = write_text, [FORMAT_TEXT] = write_text, [FORMAT_CSV] = write_csv,
        [FORMAT_JSON] = write_json,   [FORMAT_NONE] = write_text,
    };
    char paths[2][MESSAGE_SIZE];
    TEXT_SET(paths[0], options->diff[0]);
    TEXT_SET(paths[1], options->diff[1]);
    struct draft draft;
    bool has_ops = false;
    draft_open(&draft);
    FOR_EACH (pair, *pairs) {
        struct comparison comparison;
        comparison_fill(&comparison, (const char *[]){ paths[0], paths[1] }, pair->runs,
                        options->filter);
        has_ops |= comparison.tables[COMPARED_OPS].rows.count > 0;
        const struct run *run = &pair->runs[0].run;
        char model[MESSAGE_SIZE];
        TEXT_FORMAT(model, "%s%s%s", run->model, run->host[0] ? " on " : "", run->host);
        const struct turn turn = { pair == pairs->at, pairs->count > 1 ? model : NULL };
        writers[options->format](draft.out, comparison.tables, turn);
        comparison_free(&comparison);
    }
    draft_close(&draft);
    if (options->filter && !has_ops)
        complain("no op matches -f %s; leave it out to see their names", options->filter);
    bool written = write_draft(options->output ? options->output : "-", &draft, error);
    free(draft.bytes);
    return written;
}

static bool compare(const struct options *options, summary_list summaries[2], struct error *error)
{
    pair_list pairs = { 0 };
    pair_up(&pairs, summaries, true);
    pair_up(&pairs, summaries, false);
    for (int i = 0; i < 2; i++)
        tell_unpaired(&summaries[i], options->diff[i]);
    bool done = pairs.count ? write_comparisons(options, &pairs, error)
                            : fail(error, "the two recordings have no model in common");
    LIST_FREE(pairs);
    return done;
}

int diff_run(const struct options *options)
{
    summary_list summaries[2] = { 0 };
    struct error error;
    bool done = summarize(&summaries[0], options->diff[0], &error) &&
                summarize(&summaries[1], options->diff[1], &error) &&
                compare(options, summaries, &error);
    if (!done)
        complain("%s", error.text);
    for (int i = 0; i < 2; i++) {
        FOR_EACH (engine, summaries[i])
            run_summary_free(&engine->summary);
        LIST_FREE(summaries[i]);
    }
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
