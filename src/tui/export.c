#include "tui/export.h"

#include <stdlib.h>
#include <time.h>

#include "output/destination.h"
#include "output/report.h"
#include "output/stream.h"
#include "util/text.h"

enum { NAME_SIZE = 64 };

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

void export_snapshot(struct ui *ui)
{
    char name[NAME_SIZE] = "ggmltop.csv";
    struct tm parts;
    if (localtime_r(&(time_t){ time(NULL) }, &parts))
        strftime(name, sizeof name, "ggmltop-%Y%m%d-%H%M%S.csv", &parts);
    struct draft page;
    draft_open(&page);
    write_page(page.out, ui);
    draft_close(&page);

    struct destination file;
    struct error cause;
    bool written = destination_open(&file, name, DESTINATION_UNUSED_NAME, &cause);
    if (written) {
        TEXT_SET(name, file.name);
        written = destination_write(&file, page.bytes, page.size, &cause);
    }
    free(page.bytes);
    if (destination_close(&file, &cause) && written)
        ui_tell(ui, "Wrote %s", name);
    else
        ui_tell(ui, "Cannot write %s: %s", name, cause.text);
}
