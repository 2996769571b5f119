#include "tui/draw.h"

#include <curses.h>
#include <string.h>

#include "tui/chart.h"
#include "tui/chrome.h"
#include "tui/pictures.h"
#include "tui/texts.h"

enum { FINDING_INDENT = 3, SUMMARY_ROWS = 2, BOX_ROWS = 2, TALLEST_HISTOGRAM = 24 };

/* The requests above the panels get one row in so many. */
enum { ROWS_FOR_A_REQUEST = 7 };

enum { STRIP_FROM_HEIGHT = 16, WHOLE_STRIP_FROM_HEIGHT = 24 };

/* The finding with most to win, or else the calm news that there is nothing to win. */
static struct cell verdict_of(const struct ui *ui)
{
    struct cell words = { "" };
    if (ui_findings(ui)->count)
        memcpy(words.text, ui_findings(ui)->at[0].text, sizeof words.text);
    else if (ui_feed(ui)->series.count)
        words = limit_verdict(ui_scope(ui, PANE_TOKEN_TIME, NULL).delta);
    return words;
}

static void draw_verdict(const struct ui *ui, struct rect rect, const char *words)
{
    struct pen pen = pen_at(rect, 0);
    enum style style = ui_findings(ui)->count ? STYLE_WARNING : STYLE_PLAIN;
    pen_text(&pen, style, ui_findings(ui)->count ? " !" : " =");
    rect.x += FINDING_INDENT;
    rect.width -= FINDING_INDENT;
    paint_paragraph(rect, style, words);
}

/* On a short screen the times share a row with the marks. */
static int strip_rows(struct rect screen)
{
    return screen.height < STRIP_FROM_HEIGHT
               ? 0
               : STRIP_ROWS - (screen.height < WHOLE_STRIP_FROM_HEIGHT);
}

static struct rect draw_dashboard(struct ui *ui, struct rect screen)
{
    const struct cell verdict = verdict_of(ui);
    int engines = ui->panes[PANE_WATCHED].most_rows;
    int wanted[AREAS] = {
        [AREA_HEADER] = chrome_header_rows(ui, screen.width),
        [AREA_STRIP] = ui_has_strip(ui) ? strip_rows(screen) : 0,
        [AREA_ENGINES] = engines > 1 ? 1 + engines : 0,
        [AREA_FINDING] = paint_wrapped_rows(verdict.text, screen.width - FINDING_INDENT),
        [AREA_FOOTER] = 1,
    };
    enum pane_id ids[PAGE_PANES];
    struct panel panels[PAGE_PANES], watched;
    size_t count = ui_panes(ui, ids);
    bool advised = rates_why_none(ui) && strstr(rates_why_none(ui), "sudo");
    for (size_t i = 0; i < count; i++) {
        enum area area = ui_area(ui, ids[i]);
        panel_prepare(&panels[i], ui, ids[i], &advised);
        wanted[area] = panel_wanted_rows(&panels[i], layout_width(area, screen));
    }

    wanted[AREA_SERVED] = MIN(wanted[AREA_SERVED], 2 + screen.height / ROWS_FOR_A_REQUEST);

    struct rect areas[AREAS];
    layout_dashboard(areas, screen, wanted, ui_area(ui, ui_focused(ui)));
    chrome_draw_header(ui, areas[AREA_HEADER]);
    strip_draw(&ui->strip, areas[AREA_STRIP]);
    if (engines > 1) {
        panel_prepare(&watched, ui, PANE_WATCHED, &advised);
        panel_draw(&watched, areas[AREA_ENGINES]);
    }
    draw_verdict(ui, areas[AREA_FINDING], verdict.text);
    for (size_t i = 0; i < count; i++)
        panel_draw(&panels[i], areas[ui_area(ui, ids[i])]);
    return areas[AREA_FOOTER];
}

static void draw_zoomed(struct ui *ui, struct rect body)
{
    const struct cell verdict = verdict_of(ui);
    int rows = paint_wrapped_rows(verdict.text, body.width - FINDING_INDENT);
    draw_verdict(ui, rect_take(&body, MIN(rows, body.height / 4)), verdict.text);
    struct panel panel;
    panel_prepare(&panel, ui, ui_focused(ui), &(bool){ false });
    panel_draw(&panel, body);
}

/* The row that was opened, and an op's histogram or a request's story. */
static void draw_summary(struct ui *ui, struct rect *body, bool *advised)
{
    struct panel panel;
    panel_prepare(&panel, ui, pages[ui->page].summary, advised);
    bool is_boxed = panel.look.frame.is_boxed;
    panel_draw(&panel, rect_take(body, SUMMARY_ROWS + is_boxed * BOX_ROWS));
    const struct column *latency = table_column(panel.pane->table.class, "latency");
    const void *row = pane_selection(panel.pane);
    rect_take(body, body->height >= 12 && !is_boxed && ui->page != PAGE_REQUEST);
    if (row && ui->page == PAGE_REQUEST)
        request_draw_detail(*body, is_boxed, row, &ui_feed(ui)->total);
    if (!latency)
        return;
    int spare = body->height - 1 - is_boxed * BOX_ROWS - ui->panes[PANE_TENSORS].most_rows;
    int rows = CLAMP(spare, body->height * 2 / 5, MIN(body->height * 2 / 3, TALLEST_HISTOGRAM));
    struct rect chart = rect_take(body, rows);
    if (row)
        chart_histogram(chart, panel.look.dimmed ? STYLE_DIM : panel.look.bars,
                        column_histogram(latency, row), 1);
}

static void draw_panes(struct ui *ui, struct rect body)
{
    bool advised = false, is_boxed = layout_is_boxed(ui->screen);
    if (pages[ui->page].summary)
        draw_summary(ui, &body, &advised);
    if (ui->page == PAGE_REQUESTS)
        rect_take(&body, request_draw_histograms(body, is_boxed, &ui_feed(ui)->total));
    enum pane_id ids[PAGE_PANES];
    struct panel panels[PAGE_PANES];
    struct rect rects[PAGE_PANES];
    int wanted[PAGE_PANES] = { 0 }, count = (int)ui_panes(ui, ids);
    for (int i = 0; i < count; i++) {
        panel_prepare(&panels[i], ui, ids[i], &advised);
        bool has_titles = !pane_classes[ids[i]].picture;
        wanted[i] = panel_wanted_rows(&panels[i], body.width) + is_boxed * (1 + has_titles);
    }
    layout_stack(rects, body, wanted, count);
    for (int i = 0; i < count; i++)
        panel_draw(&panels[i], rects[i]);
}

static struct rect draw_page(struct ui *ui, struct rect screen)
{
    struct rect body = screen;
    chrome_draw_header(ui, rect_take(&body, screen.height >= 10 ? 2 : screen.height >= 5));
    struct rect footer = rect_take_last(&body, screen.height >= 4);
    bool has_strip = ui_has_strip(ui) && ui->page != PAGE_HELP && ui->page != PAGE_LOG;
    strip_draw(&ui->strip, rect_take(&body, has_strip ? strip_rows(screen) : 0));
    if (pages[ui->page].write)
        texts_draw(ui, body);
    else if (ui->page == PAGE_MAIN)
        draw_zoomed(ui, body);
    else
        draw_panes(ui, body);
    return footer;
}

void draw_frame(struct ui *ui)
{
    erase();
    ui->screen = (struct rect){ 0, 0, COLS, LINES };
    ui_fill(ui);
    for (enum pane_id id = 0; id < PANES; id++)
        ui->panes[id].rect.height = 0;
    bool is_dashboard = ui->page == PAGE_MAIN && !ui->zoomed;
    chrome_draw_footer(ui, (is_dashboard ? draw_dashboard : draw_page)(ui, ui->screen));
    if (ui->redraw)
        clearok(curscr, TRUE);
    refresh();
    ui->redraw = false;
}
