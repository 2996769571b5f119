/* --diff: compares two recordings or spans, and with --max-slowdown passes or fails the new one. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "app/in_use.h"
#include "app/modes.h"
#include "app/run_list.h"
#include "app/span.h"
#include "output/csv.h"
#include "output/html_comparison.h"
#include "output/json.h"
#include "output/panels.h"
#include "output/plain.h"
#include "output/report.h"
#include "output/stream.h"
#include "util/text.h"
#include "view/comparison.h"
#include "view/differences.h"
#include "view/format.h"

struct diff {
    const struct options *options;
    struct past sides[2];
    bool is_span[2]; /* the operand is; if both are, they share a history */
    char names[2][MESSAGE_SIZE];
    run_list runs[2];
    LIST_OF(struct comparison) comparisons; /* one for each model in common */
};

/* Empty if it is the only pair. */
static struct cell name_of(const struct diff *diff, const struct comparison *comparison,
                           const char *ending)
{
    const struct run *run = &comparison->runs[0]->run;
    struct cell name = { "" };
    if (diff->comparisons.count > 1)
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
    struct csv csv = { .fixed_key = "model" };
    csv_add_key(&csv, "panel");
    csv_add_key(&csv, "name");
    for (int i = 0; i < COMPARED_TABLES; i++)
        if (is_chosen(diff, &diff->comparisons.at->tables[i]))
            csv_add_columns(&csv, diff->comparisons.at->tables[i].class);
    if (diff->comparisons.count > 1)
        csv_add_key(&csv, "model");
    csv_write_header(&csv, out);
    FOR_EACH (comparison, diff->comparisons) {
        const struct cell name = name_of(diff, comparison, "");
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
    return write_guarded(path, &stream, error);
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

/* The loss of speed if the new run were slower by so many times the noise. */
static double loss_pct(const struct change_row *row, double noises)
{
    return 100 - 100 * (100 + row->step_change_pct) / fmax(100 + noises * row->noise_pct, 1);
}

/* Says why it fails, or why its passing proves little. */
static bool phase_fails(const struct change_row *row, const char *name, double limit_pct)
{
    double slower_pct = -row->step_change_pct;
    /* A few long stalls make the noise large, so a loss that is well past the limit fails too. */
    bool fails = row->verdict && slower_pct > limit_pct &&
                 (strcmp(row->verdict, "slower") == 0 || loss_pct(row, -0.5) > limit_pct);
    double worst_pct = loss_pct(row, 1);
    if (!row->verdict)
        complain("%s%s is not judged: only one run has steps of it", name, row->phase);
    else if (fails)
        complain("%s%s is %.1f%% slower, and --max-slowdown allows %g%%", name, row->phase,
                 slower_pct, limit_pct);
    else if (worst_pct > limit_pct)
        complain("%s%s passes, but the noise is too large to tell: it may be %.1f%% slower, and "
                 "--max-slowdown allows %g%%; record for longer, or on a quieter machine",
                 name, row->phase, worst_pct, limit_pct);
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

static bool is_compared(const struct diff *diff, const struct model_run *run)
{
    FOR_EACH (comparison, diff->comparisons)
        if (comparison->runs[0] == &run->summary || comparison->runs[1] == &run->summary)
            return true;
    return false;
}

/* Two lone engines are compared whatever they ran. Others go by their models. */
static void compare_models(struct diff *diff, bool on_same_host)
{
    bool are_alone = diff->runs[0].count == 1 && diff->runs[1].count == 1;
    FOR_EACH (old, diff->runs[0])
        FOR_EACH (new, diff->runs[1])
            if ((are_alone || is_same_model(&old->summary.run, &new->summary.run, on_same_host)) &&
                !is_compared(diff, old) && !is_compared(diff, new))
                comparison_fill(LIST_ADD(diff->comparisons),
                                (const char *[]){ diff->names[0], diff->names[1] }, &old->summary,
                                &new->summary, diff->options->filter);
}

/* An operand that names no file may be a span. */
static int open_side(struct diff *diff, int side)
{
    const struct options *options = diff->options;
    const char *operand = options->diff[side];
    struct error why_not = { "" };
    bool is_span = !is_dash(operand) && access(operand, F_OK) != 0 && errno == ENOENT &&
                   span_is_named_by(operand, &why_not);
    const char *path = !is_span          ? operand
                       : options->replay ? options->replay
                                         : history_of_service();
    struct history *history = NULL;
    if (side && is_span && diff->is_span[0])
        history = diff->sides[0].history;
    else if (!(history = span_open_history(path, is_span || has_span(options))) &&
             why_not.text[0] && !is_span)
        complain("nor is it a span: %s", why_not.text);
    diff->is_span[side] = is_span;
    int status = !history
                     ? EXIT_FAILURE
                     : span_choose(history, is_span ? operand : NULL,
                                   side ? options->new_span : options->span, &diff->sides[side]);
    char span[MESSAGE_SIZE];
    span_name(diff->sides[side].span, span);
    TEXT_FORMAT(diff->names[side], "%.200s%s%s", is_span ? "" : operand,
                !is_span && span[0] ? " " : "", span);
    return status;
}

static int compare(struct diff *diff)
{
    struct error error = { "the two recordings have no model in common" };
    for (int i = 0; i < 2; i++) {
        int status = open_side(diff, i);
        if (status != EXIT_SUCCESS)
            return status;
    }
    if (diff->options->replay && !diff->is_span[0] && !diff->is_span[1]) {
        complain("--replay goes with --diff only if OLD or NEW is a day or FROM..TO");
        return EXIT_USAGE;
    }
    for (int i = 0; i < 2; i++) {
        const struct options side = { .replay = diff->sides[i].history->name,
                                      .past = diff->sides[i],
                                      .format = FORMAT_NONE };
        if (!run_list_collect(&diff->runs[i], &side,
                              is_dash(diff->names[i]) ? "standard input" : diff->names[i]))
            return EXIT_FAILURE;
    }
    compare_models(diff, true);
    compare_models(diff, false);
    for (int i = 0; i < 2; i++) {
        FOR_EACH (each, diff->runs[i]) {
            const struct run *run = &each->summary.run;
            if (!is_compared(diff, each))
                complain("%s%s%s is only in %s, and is left out", run_title(run),
                         run->host[0] ? " on " : "", run->host, diff->names[i]);
        }
    }
    if (!diff->comparisons.count || !write_files(diff, &error)) {
        complain("%s", error.text);
        return EXIT_FAILURE;
    }
    warn(diff);
    return isnan(diff->options->max_slowdown_pct) ? EXIT_SUCCESS : gate(diff);
}

int diff_run(const struct options *options)
{
    struct diff diff = { .options = options };
    int status = compare(&diff);
    FOR_EACH (comparison, diff.comparisons)
        comparison_free(comparison);
    LIST_FREE(diff.comparisons);
    run_list_free(&diff.runs[0]);
    run_list_free(&diff.runs[1]);
    if (diff.sides[1].history != diff.sides[0].history)
        history_close(diff.sides[1].history);
    history_close(diff.sides[0].history);
    return status;
}
