/* --slowest: one table of a span's slowest requests, over all of its engines and restarts. */
#include <stdlib.h>

#include "app/in_use.h"
#include "app/modes.h"
#include "app/overview.h"
#include "output/csv.h"
#include "output/json.h"
#include "output/plain.h"
#include "output/report.h"
#include "view/requests.h"

/* A row at a time, since json-c's objects for 10,000 would take 70 MB. */
static void write_json(FILE *out, const struct table *table)
{
    fprintf(out, "{\"version\":%d,\"%s\":[", JSON_VERSION, table->class->key);
    for (size_t i = 0; i < table->rows.count; i++) {
        fputs(i ? "," : "", out);
        json_write(out, json_add_row(json_object_new_object(), table->class, table_row(table, i)));
    }
    fputs("]}\n", out);
}

int slowest_run(const struct options *options)
{
    const struct past *past = &options->past;
    struct error error;
    /* This waits for a pipe's end, and refuses what is no recording. */
    if (!history_times(past->history, &(struct wall_span){ 0 }, &error)) {
        complain("%s", error.text);
        return EXIT_FAILURE;
    }
    if (past->note[0])
        complain("%s", past->note);
    struct overview *overview = overview_open(past->history, past->span);
    overview_seek_slowest(overview, 0, UINT64_MAX, options->slowest);
    for (bool has_more = true; has_more;) {
        has_more = overview_work(overview);
        while (overview_next_warning(overview, &error))
            complain("%s", error.text);
    }
    struct table table = { .class = &past_requests_table };
    past_requests_fill(&table, overview_slowest(overview));
    overview_close(overview);
    if (!table.rows.count)
        complain("%s has no request that ended%s", past->history->name,
                 has_span(options) ? " in that span" : "");

    struct memory_stream stream;
    memory_stream_open(&stream);
    if (options->format == FORMAT_JSON)
        write_json(stream.out, &table);
    else if (options->format == FORMAT_CSV)
        csv_write_table(stream.out, &table);
    else if (table.rows.count)
        plain_write_table(stream.out, &table);
    table_free(&table);
    if (write_guarded(options->output ? options->output : "-", &stream, &error))
        return EXIT_SUCCESS;
    complain("%s", error.text);
    return EXIT_FAILURE;
}
