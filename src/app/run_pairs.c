#include "app/run_pairs.h"

#include <poll.h>
#include <string.h>

#include "model/history.h"
#include "recording/reader.h"

/* An engine, with those that ran the same model on the same device after it. */
struct engine_summary {
    struct run_summary summary;
    struct run first; /* of the first interval with a step */
    bool is_running, is_paired;
};

typedef LIST_OF(struct engine_summary) summary_list;

struct engine_reading {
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

static bool take_snapshot(summary_list *summaries, struct engine_reading *entry,
                          const struct snapshot *snapshot)
{
    const struct snapshot *interval = &entry->history.interval;
    if (!history_add(&entry->history, snapshot)) {
        if (entry->summary)
            summaries->at[entry->summary - 1].is_running = false;
        entry->summary = 0;
        entry->idle_ns = 0;
        return true;
    }
    if (!entry->summary && !interval->steps.count && !interval->ops.count &&
        !(figure(interval->tokens.decode) > 0 || figure(interval->tokens.prefill) > 0)) {
        entry->idle_ns += figure(interval->run.elapsed_ns);
        return true;
    }
    if (!entry->summary)
        entry->summary = summary_for(summaries, &interval->run);
    struct engine_summary *engine = &summaries->at[entry->summary - 1];
    engine->is_running = interval->run.state != RUN_EXITED;
    engine->summary.elapsed_ns += entry->idle_ns;
    entry->idle_ns = 0;
    if (!engine->is_running)
        entry->summary = 0;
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
    LIST_OF(struct engine_reading) entries = { 0 };
    bool fits = true;
    for (; fits && summaries->count <= MOST_ENGINE_INDEXES &&
           (reader->state == READER_WAITING || reader->state == READER_READY);
         reader_advance(reader)) {
        if (reader->state == READER_WAITING) {
            poll(&(struct pollfd){ .fd = reader->pipe, .events = POLLIN }, 1, -1);
            continue;
        }
        while (entries.count <= run_engine_index(&reader->next.run))
            LIST_ADD(entries);
        fits = take_snapshot(summaries, &entries.at[run_engine_index(&reader->next.run)],
                             &reader->next);
    }
    FOR_EACH (entry, entries)
        history_free(&entry->history);
    LIST_FREE(entries);
    if (!fits)
        return fail(error, "%s has more than %d ops", reader->name, MOST_COMPARED_OPS);
    if (summaries->count > MOST_ENGINE_INDEXES)
        return fail(error, "%s has more than %d models", reader->name, MOST_ENGINE_INDEXES);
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

/* Two lone engines are compared whatever they ran. Others go by their models, and of those first
 * the ones on the same device. */
static void pair_up(run_pairs *pairs, summary_list summaries[2], bool on_same_host)
{
    bool are_alone = summaries[0].count == 1 && summaries[1].count == 1;
    FOR_EACH (old, summaries[0]) {
        FOR_EACH (new, summaries[1]) {
            if (old->is_paired || new->is_paired ||
                !(are_alone || is_same_model(&old->first, &new->first, on_same_host)))
                continue;
            old->is_paired = new->is_paired = true;
            *LIST_ADD(*pairs) = (struct run_pair){ { old->summary, new->summary } };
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

bool run_pairs_read(run_pairs *pairs, const char *const paths[2], struct error *error)
{
    summary_list summaries[2] = { 0 };
    bool are_read =
        summarize(&summaries[0], paths[0], error) && summarize(&summaries[1], paths[1], error);
    if (are_read) {
        pair_up(pairs, summaries, true);
        pair_up(pairs, summaries, false);
    }
    for (int i = 0; i < 2; i++) {
        if (are_read)
            tell_unpaired(&summaries[i], paths[i]);
        FOR_EACH (engine, summaries[i])
            if (!engine->is_paired)
                run_summary_free(&engine->summary);
        LIST_FREE(summaries[i]);
    }
    return are_read && (pairs->count || fail(error, "the two recordings have no model in common"));
}

void run_pairs_free(run_pairs *pairs)
{
    FOR_EACH (pair, *pairs) {
        run_summary_free(&pair->runs[0]);
        run_summary_free(&pair->runs[1]);
    }
    LIST_FREE(*pairs);
}
