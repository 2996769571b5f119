#include "tui/export.h"

#include <stdlib.h>

#include "output/destination.h"
#include "output/report.h"
#include "output/stream.h"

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

/* In the screen's order, with none folded. The caller frees it. */
static struct table whole_table(const struct ui *ui, enum pane_id id)
{
    const struct pane *pane = &ui->panes[id];
    struct table table = { .class = pane->table.class };
    ui_fill_table(ui, id, &table);
    table_sort(&table, pane->sort, pane->inverted);
    return table;
}

/* An idle engine's rows carry the time at which they were measured. */
static void write_pane(FILE *out, const struct csv *csv, const struct ui *ui, enum pane_id id)
{
    struct table table = whole_table(ui, id);
    const struct run *run = &ui_scope(ui, id, NULL).delta->run;
    if (csv)
        report_write_csv_table(out, csv, &table, run);
    else
        report_write_csv_panel(out, &table, run);
    table_free(&table);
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
        if (!pane_is_picture(panes[i]))
            write_pane(out, &csv, ui, panes[i]);
    csv_free(&csv);
}

static void write_focused(FILE *out, const struct ui *ui)
{
    if (ui->page == PAGE_ENGINES)
        write_page(out, ui);
    else
        write_pane(out, NULL, ui, ui_focused(ui));
}

static void save(struct ui *ui, void (*write)(FILE *out, const struct ui *ui))
{
    struct memory_stream page;
    struct error message;
    memory_stream_open(&page);
    write(page.out, ui);
    memory_stream_close(&page);
    destination_save_dated(".csv", page.bytes, page.size, &message);
    free(page.bytes);
    ui_tell(ui, "%s", message.text);
}

void export_snapshot(struct ui *ui)
{
    save(ui, write_page);
}

void export_panel(struct ui *ui)
{
    save(ui, write_focused);
}
