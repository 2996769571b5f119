#include "app/report_file.h"

#include <stdlib.h>
#include <time.h>

#include "app/in_use.h"
#include "output/html_report.h"
#include "output/stream.h"

struct report_file {
    const struct options *options;
    struct destination file; /* closed without --report */
    struct report_data data;
};

struct report_file *report_file_open(const struct options *options, struct error *error)
{
    struct report_file *report = xcalloc(1, sizeof *report);
    struct error cause;
    report->options = options;
    if (!options->report || open_guarded(&report->file, options->report, 0, &cause))
        return report;
    destination_fail(error, options->report, &cause);
    free(report);
    return NULL;
}

void report_file_take(struct report_file *report, const struct lifetime *lifetime,
                      const struct findings *findings)
{
    if (report->file.name || report->options->format == FORMAT_SCREEN)
        report_data_take(&report->data, lifetime, findings);
}

void report_file_take_total(struct report_file *report, const struct lifetime *lifetime)
{
    report_data_take_total(&report->data, lifetime);
}

void report_file_rewind(struct report_file *report)
{
    report_data_free(&report->data);
}

static void write_page(struct memory_stream *page, const struct report_file *report)
{
    memory_stream_open(page);
    html_write_report(page->out, &report->data, report->options->filter, report->options->sort,
                      has_span(report->options));
    memory_stream_close(page);
}

void report_file_save_copy(const struct report_file *report, struct error *message)
{
    if (!report->data.engines.count) {
        fail(message, "nothing has been measured yet, so there is no report");
        return;
    }
    struct memory_stream page;
    write_page(&page, report);
    destination_save_dated(time(NULL), ".html", page.bytes, page.size, message);
    free(page.bytes);
}

bool report_file_close(struct report_file *report, bool went_well)
{
    struct destination *file = &report->file;
    struct error cause, error;
    bool written = true;
    if (file->name && report->data.engines.count) {
        struct memory_stream page;
        write_page(&page, report);
        written = destination_write(file, page.bytes, page.size, &cause);
        free(page.bytes);
    } else if (file->name && went_well) {
        complain("nothing was measured, so %s is %s", file->name,
                 file->holds_old ? "as it was" : "not written");
    }
    if (!(written &= destination_close(file, &cause))) {
        destination_fail(&error, report->options->report, &cause);
        complain("%s", error.text);
    }
    report_data_free(&report->data);
    free(report);
    return written;
}
