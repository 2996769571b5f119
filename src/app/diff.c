/* --diff: writes the comparison of two recordings, and with --max-slowdown passes or fails it. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "app/in_use.h"
#include "app/modes.h"
#include "app/run_pairs.h"
#include "output/csv.h"
#include "output/destination.h"
#include "output/html_comparison.h"
#include "output/json.h"
#include "output/panels.h"
#include "output/plain.h"
#include "output/report.h"
#include "output/stream.h"
#include "util/text.h"
#include "view/comparison.h"
#include "view/differences.h"

enum { EXIT_SLOWER = 3 };

struct diff {
    const struct options *options;
    char paths[2][MESSAGE_SIZE];
    run_pairs pairs;
    LIST_OF(struct comparison) comparisons; /* one for each pair */
};

struct pair_name {
    char text[MESSAGE_SIZE];
};

/* Empty if it is the only pair. */
static struct pair_name name_of(const struct diff *diff, const struct comparison *comparison,
                                const char *ending)
{
    const struct run *run = &diff->pairs.at[comparison - diff->comparisons.at].runs[0].run;
    struct pair_name name = { "" };
    if (diff->pairs.count > 1)
        TEXT_FORMAT(name.text, "%s%s%s%s", run->model, run->host[0] ? " on " : "", run->host,
                    ending);
    return name;
}

static bool is_chosen(const struct diff *diff, const struct table *table)
{
    return panels_have(diff->options->panels, table->class);
}

/* People get the warnings as messages. */
static void write_text(FILE *out, const struct diff *diff)
{
    const char *gap = "";
    FOR_EACH (comparison, diff->comparisons) {
        for (int i = 0; i < COMPARED_TABLES; i++) {
            const struct table *table = &comparison->tables[i];
            if (i == COMPARED_WARNINGS || !table->rows.count || !is_chosen(diff, table))
                continue;
            fputs(gap, out);
            plain_write_table(out, table);
            gap = "\n";
        }
    }
}

static void write_csv(FILE *out, const struct diff *diff)
{
    /* These keep their places, and later columns come after them. */
    static const char *const released[] = {
        "op",         "phase",        "old_us",       "new_us",    "change_us",
        "change_pct", "explains_pct", "variation_us", "verdict",   "estimated",
        "old_tokens", "new_tokens",   "old_per_s",    "new_per_s", "per_s_change_pct",
        "run",        "file",         "model",        "version",   "threads",
        "source",     "duration_s",   "host",
    };
    struct csv csv = { .fixed_key = "model" };
    csv_add_key(&csv, "panel");
    csv_add_key(&csv, "name");
    for (size_t i = 0; !diff->options->panels && i < COUNT_OF(released); i++)
        csv_add_key(&csv, released[i]);
    for (int i = 0; i < COMPARED_TABLES; i++)
        if (is_chosen(diff, &diff->comparisons.at->tables[i]))
            csv_add_columns(&csv, diff->comparisons.at->tables[i].class);
    if (diff->pairs.count > 1)
        csv_add_key(&csv, "model");
    csv_write_header(&csv, out);
    FOR_EACH (comparison, diff->comparisons) {
        const struct pair_name name = name_of(diff, comparison, "");
        csv.fixed_text = name.text;
        for (int i = 0; i < COMPARED_TABLES; i++)
            if (is_chosen(diff, &comparison->tables[i]))
                csv_write_rows(&csv, out, &comparison->tables[i], NULL);
    }
    csv_free(&csv);
}

static void write_json(FILE *out, const struct diff *diff)
{
    FOR_EACH (comparison, diff->comparisons) {
        struct json_object *root = json_object_new_object();
        json_add(root, "version", json_from_number(JSON_VERSION, UNIT_ID));
        for (int i = 0; i < COMPARED_TABLES; i++) {
            const struct table *table = &comparison->tables[i];
            if (is_chosen(diff, table))
                json_add(root, table->class->key, json_from_table(table));
        }
        json_write_line(out, root);
    }
}

static void write_page(FILE *out, const struct diff *diff)
{
    html_write_comparisons(out, diff->comparisons.at, diff->comparisons.count);
}

typedef void diff_writer(FILE *out, const struct diff *diff);

static bool write_file(const char *path, diff_writer *writer, const struct diff *diff,
                       struct error *error)
{
    struct memory_stream stream;
    memory_stream_open(&stream);
    writer(stream.out, diff);
    memory_stream_close(&stream);
    struct destination output;
    struct error cause;
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is then an error like a full disk */
    bool written = open_guarded(&output, path, 0, &cause) &&
                   destination_write(&output, stream.bytes, stream.size, &cause);
    free(stream.bytes);
    return (destination_close(&output, &cause) && written) || destination_fail(error, path, &cause);
}

static bool write_files(const struct diff *diff, struct error *error)
{
    static diff_writer *const writers[] = {
        [FORMAT_SCREEN] = write_text, [FORMAT_TEXT] = write_text, [FORMAT_CSV] = write_csv,
        [FORMAT_JSON] = write_json,   [FORMAT_NONE] = NULL,
    };
    const struct options *options = diff->options;
    diff_writer *writer = writers[options->format];
    return (!writer || write_file(options->output ? options->output : "-", writer, diff, error)) &&
           (!options->report || write_file(options->report, write_page, diff, error));
}

static void warn(const struct diff *diff)
{
    bool has_ops = false;
    FOR_EACH (comparison, diff->comparisons) {
        const struct table *warnings = &comparison->tables[COMPARED_WARNINGS];
        for (size_t i = 0; i < warnings->rows.count; i++)
            complain("%swarning: %s", name_of(diff, comparison, ": ").text,
                     ((const struct warning_row *)table_row(warnings, i))->text);
        has_ops |= comparison->tables[COMPARED_OPS].rows.count > 0;
    }
    if (diff->options->filter && !has_ops)
        complain("no op matches -f %s; leave it out to see their names", diff->options->filter);
}

/* Says why it fails, or why its passing proves little. */
static bool phase_fails(const struct change_row *row, const char *name, double limit_pct)
{
    double slower_pct = -row->step_change_pct;
    bool fails = row->verdict && slower_pct > limit_pct && strcmp(row->verdict, "slower") == 0;
    if (!row->verdict)
        complain("%s%s is not judged: only one run has steps of it", name, row->phase);
    else if (fails)
        complain("%s%s is %.1f%% slower, and --max-slowdown allows %g%%", name, row->phase,
                 slower_pct, limit_pct);
    else if (slower_pct > limit_pct)
        complain("%s%s seems %.1f%% slower, but passes, as the noise is %.1f%%: record for longer, "
                 "or on a quieter machine",
                 name, row->phase, slower_pct, row->noise_pct);
    return fails;
}

/* A gate that has judged nothing must not look as if it had passed. */
static int gate(const struct diff *diff)
{
    bool has_judged = false, fails = false;
    FOR_EACH (comparison, diff->comparisons) {
        const struct table *phases = &comparison->tables[COMPARED_TOKENS];
        for (size_t i = 0; i < phases->rows.count; i++) {
            const struct change_row *row = table_row(phases, i);
            has_judged |= row->verdict != NULL;
            fails |= phase_fails(row, name_of(diff, comparison, ": ").text,
                                 diff->options->max_slowdown_pct);
        }
    }
    if (!has_judged)
        complain("--max-slowdown has nothing to judge: the runs have no phase in common");
    return fails ? EXIT_SLOWER : has_judged ? EXIT_SUCCESS : EXIT_FAILURE;
}

int diff_run(const struct options *options)
{
    struct diff diff = { .options = options };
    struct error error;
    TEXT_SET(diff.paths[0], options->diff[0]);
    TEXT_SET(diff.paths[1], options->diff[1]);
    bool done = run_pairs_read(&diff.pairs, options->diff, &error);
    FOR_EACH (pair, diff.pairs)
        comparison_fill(LIST_ADD(diff.comparisons),
                        (const char *[]){ diff.paths[0], diff.paths[1] }, pair->runs,
                        options->filter);
    done = done && write_files(&diff, &error);
    int status = done ? EXIT_SUCCESS : EXIT_FAILURE;
    if (done)
        warn(&diff);
    else
        complain("%s", error.text);
    if (done && !isnan(options->max_slowdown_pct))
        status = gate(&diff);
    FOR_EACH (comparison, diff.comparisons)
        comparison_free(comparison);
    LIST_FREE(diff.comparisons);
    run_pairs_free(&diff.pairs);
    return status;
}
