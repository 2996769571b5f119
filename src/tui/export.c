#include "tui/export.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "output/destination.h"
#include "output/report.h"
#include "output/stream.h"
#include "util/text.h"

/* The files of one key press, which share their time. */
struct export
{
    time_t time;
    int files;
    bool has_failed;
    struct error message;
};

/* Frees the table. */
static void save(struct export *export, struct table table, const struct run *run)
{
    struct memory_stream page;
    char suffix[48];
    memory_stream_open(&page);
    report_write_csv_panel(page.out, &table, run);
    memory_stream_close(&page);
    TEXT_FORMAT(suffix, "-%s.csv", table.class->key);
    if (!export->has_failed)
        export->has_failed =
            !destination_save_dated(export->time, suffix, page.bytes, page.size, &export->message);
    export->files++;
    free(page.bytes);
    table_free(&table);
}

static void save_summary(struct export *export, const struct ui *ui,
                         const struct table_class *class)
{
    struct snapshot delta = *ui_delta(ui);
    delta.run.state = ui_feed(ui)->run.state;
    struct table table = { .class = class };
    table_fill(&table, &(struct scope){ .delta = &delta, .findings = ui_findings(ui) });
    if (class == &tokens_table)
        *(struct tokens_row *)table_row(&table, 0) = ui_tokens(ui);
    if (table.rows.count)
        save(export, table, &delta.run);
}

/* In the screen's order, with no rows folded. An idle engine's rows carry the time at which they
 * were measured. */
static void save_pane(struct export *export, const struct ui *ui, enum pane_id id)
{
    const struct pane *pane = &ui->panes[id];
    struct table table = { .class = pane->table.class };
    ui_fill_table(ui, id, &table);
    table_sort(&table, pane->sort, pane->inverted);
    save(export, table,
         id == PANE_ENGINES ? &ui_live(ui)->latest.run : &ui_scope(ui, id, NULL).delta->run);
}

void export_snapshot(struct ui *ui, int which __attribute__((unused)))
{
    struct export export = { .time = time(NULL) };
    enum pane_id panes[PAGE_PANES];
    for (size_t i = 0; ui->page != PAGE_ENGINES && summary_tables[i]; i++)
        save_summary(&export, ui, summary_tables[i]);
    if (ui->page == PAGE_MAIN)
        save_summary(&export, ui, &findings_table);
    if (pages[ui->page].summary)
        save_pane(&export, ui, pages[ui->page].summary);
    for (size_t i = 0, count = ui_panes(ui, panes); i < count; i++) {
        if (!pane_classes[panes[i]].picture || panes[i] == PANE_MEMORY_BARS)
            save_pane(&export, ui, panes[i]);
        if (panes[i] == PANE_MEMORY_BARS && ui->page == PAGE_MAIN)
            save_pane(&export, ui, PANE_MEMORY);
    }
    if (export.has_failed || export.files == 1)
        ui_tell(ui, "%s", export.message.text);
    else
        ui_tell(ui, "%.*s*.csv, %d files", (int)strlen("Wrote ggmltop-YYYYMMDD-HHMMSS-"),
                export.message.text, export.files);
}

void export_panel(struct ui *ui, int which __attribute__((unused)))
{
    struct export export = { .time = time(NULL), .message = { "This page has no table to save" } };
    if (ui_focused(ui))
        save_pane(&export, ui, ui_focused(ui));
    ui_tell(ui, "%s", export.message.text);
}
