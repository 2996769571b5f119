#include "tui/export.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "output/report.h"
#include "util/file.h"
#include "util/text.h"

enum { MOST_IN_A_SECOND = 1000, NAME_SIZE = 64 };

static void write_summary(FILE *out, const struct csv *csv, const struct ui *ui,
                          const struct table_class *class)
{
    struct snapshot delta = *ui_delta(ui);
    delta.run.state = ui_feed(ui)->run.state;
    struct table table = { .class = class };
    table_fill(&table, &(struct scope){ .delta = &delta, .findings = ui_findings(ui) });
    if (class == &tokens_table)
        *(struct tokens_row *)table_row(&table, 0) = ui_tokens(ui);
    report_write_csv_table(out, csv, &table, &delta.run);
    table_free(&table);
}

/* An idle engine's rows carry the time at which they were measured. */
static void write_pane(FILE *out, const struct csv *csv, const struct ui *ui, enum pane_id id)
{
    report_write_csv_table(out, csv, &ui->panes[id].table, &ui_scope(ui, id, NULL).delta->run);
}

static void write_page(FILE *out, const struct ui *ui)
{
    if (ui->page == PAGE_ENGINES) {
        csv_write_table(out, &ui->panes[PANE_ENGINES].table);
        return;
    }
    struct csv csv = report_csv_columns();
    csv_write_header(&csv, out);
    for (size_t i = 0; summary_tables[i]; i++)
        write_summary(out, &csv, ui, summary_tables[i]);
    write_summary(out, &csv, ui, &findings_table);
    if (pages[ui->page].summary)
        write_pane(out, &csv, ui, pages[ui->page].summary);
    enum pane_id panes[PAGE_PANES];
    for (size_t i = 0, count = ui_panes(ui, panes); i < count; i++)
        write_pane(out, &csv, ui, panes[i]);
    csv_free(&csv);
}

static int create_new(char name[NAME_SIZE])
{
    char stem[NAME_SIZE] = "ggmltop";
    time_t now = time(NULL);
    struct tm parts;
    if (localtime_r(&now, &parts))
        strftime(stem, sizeof stem, "ggmltop-%Y%m%d-%H%M%S", &parts);
    text_format(name, NAME_SIZE, "%s.csv", stem);
    for (int copy = 2;; copy++) {
        int fd = file_create(name, O_EXCL);
        if (fd >= 0 || errno != EEXIST || copy > MOST_IN_A_SECOND)
            return fd;
        text_format(name, NAME_SIZE, "%s-%d.csv", stem, copy);
    }
}

/* Returns 0 or the cause of the failure, which leaves no file. */
static int save(char name[NAME_SIZE], const char *bytes, size_t size)
{
    int fd = create_new(name);
    if (fd < 0)
        return errno;
    int cause = file_write_all(fd, bytes, size) ? 0 : errno;
    if (close(fd) != 0 && !cause)
        cause = errno;
    if (cause)
        unlink(name);
    return cause;
}

void export_snapshot(struct ui *ui)
{
    char name[NAME_SIZE] = "the snapshot", *bytes = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&bytes, &size);
    if (out)
        write_page(out, ui);
    int cause = out && fclose(out) == 0 ? save(name, bytes, size) : ENOMEM;
    free(bytes);
    if (cause)
        ui_tell(ui, "Cannot write %s: %s", name, strerror(cause));
    else
        ui_tell(ui, "Wrote %s", name);
}
