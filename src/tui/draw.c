#include "tui/draw.h"

#include <string.h>

#include "model/rates.h"
#include "tui/chart.h"
#include "tui/chrome.h"
#include "tui/rates.h"
#include "tui/request_charts.h"
#include "tui/texts.h"
#include "util/text.h"

enum { FINDING_INDENT = 3, MOST_FINDING_ROWS = 4, SUMMARY_ROWS = 2, TALLEST_HISTOGRAM = 24 };

/* What an empty pane says when the source has no reason to give. */
static const char *const nothing[PANES] = {
    [PANE_SPLIT] = "No GPU has had ops of this phase.",
    [PANE_THREADS] = "No threads.",
    [PANE_SYSCALLS] = "No thread was seen blocked.",
    [PANE_REQUESTS] = "No requests yet.",
    [PANE_ONE_REQUEST] = "This request ended too long ago.",
    [PANE_ONE_THREAD] = "This thread has ended.",
    [PANE_THREAD_SYSCALLS] = "Not seen blocked.",
    [PANE_FUNCTIONS] = "No samples yet. They come while this view is open and the engine runs.",
    [PANE_DEVICE] = "No readings.",
    [PANE_EVENTS] = "No events.",
    [PANE_ROUTERS] = "No experts seen. Only a mixture-of-experts model has them.",
    [PANE_EXPERTS] = "No tokens were looked at in this layer.",
    [PANE_ENGINES] = "No inference process found.",
};

static const char *why_empty(const struct ui *ui, enum pane_id id, const struct scope *scope)
{
    const struct table_class *class = ui->panes[id].table.class;
    const char *why = table_why_empty(class, scope);
    if (why)
        return why;
    if (id != PANE_ENGINES && !ui_feed(ui)->has_engine)
        return id == ui->grouping
                   ? "Start llama.cpp, ik_llama.cpp, ollama or any program that uses ggml."
                   : "";
    if (id != PANE_ENGINES && !ui_feed(ui)->points)
        return "Measuring.";
    if (id == PANE_FUNCTIONS && !ui->settings.can.sample)
        return "No samples here. To record them, use --functions.";
    if (class == &requests_table && scope->delta->tokens.requests == UNKNOWN)
        return scope->delta->run.tokens_why[0] ? scope->delta->run.tokens_why
                                               : "Requests were not measured.";
    if (!table_has_phases(class) || id == PANE_SPLIT)
        return nothing[id];
    if (!(rate_op_ns(scope->delta, scope->phase) > 0))
        return "No steps of this phase yet.";
    return scope->filter && scope->filter[0] && id != PANE_LAYERS ? "Nothing matches the filter."
                                                                  : "not sampled yet";
}

static enum style bar_style(const struct table_class *class, enum phase phase)
{
    if (table_has_phases(class))
        return STYLE_DECODE + phase;
    return class == &syscalls_table || class == &thread_syscalls_table ? STYLE_BLOCKED : STYLE_BUSY;
}

struct panel {
    struct pane *pane;
    struct pane_look look;
};

static void add_note(struct pane_look *look, const struct ui *ui, enum pane_id id, uint64_t age_ns)
{
    const struct feed *feed = ui_feed(ui);
    bool has_phases = table_has_phases(ui->panes[id].table.class);
    bool is_total = ui->totals || id == PANE_ROUTERS || id == PANE_EXPERTS;
    if (!ui->panes[id].table.rows.count || id == PANE_ENGINES || id == PANE_REQUESTS)
        return;
    if (age_ns && has_phases)
        TEXT_FORMAT(look->note, "(%s%s ago)",
                    feed->phases[ui_phase(ui)].unsampled ? "not sampled since " : "",
                    chrome_span(age_ns).text);
    else if (is_total && ui->page != PAGE_MAIN && id == ui_focused(ui))
        TEXT_FORMAT(look->note, "(totals of %s)", chrome_span(feed->total.run.elapsed_ns).text);
}

static struct panel panel_of(struct ui *ui, enum pane_id id, bool *advised)
{
    uint64_t age_ns;
    struct scope scope = ui_scope(ui, id, &age_ns);
    const struct table_class *class = ui->panes[id].table.class;
    struct pane_look look = {
        .qualifier = table_has_phases(class) ? phase_names[scope.phase] : NULL,
        .empty = chrome_advise_once(ui->panes[id].table.rows.count ? "" : why_empty(ui, id, &scope),
                                    advised),
        .bars = bar_style(class, scope.phase),
        .focused = id == ui_focused(ui),
        .dimmed = age_ns > 0,
        .dense = id == pages[ui->page].summary,
    };
    add_note(&look, ui, id, age_ns);
    if (id == ui->grouping && ui->panes[id].table.rows.count) {
        struct scope whole = ui_scope(ui, PANE_SPLIT, NULL);
        TEXT_SET(look.footnote.text, ui_feed(ui)->run.gpu_ops_why);
        if (!look.footnote.text[0] && id != PANE_SPLIT)
            split_describe(&whole, look.footnote.text, sizeof look.footnote.text);
    }
    return (struct panel){ &ui->panes[id], look };
}

static void draw_finding(struct rect rect, const char *text)
{
    struct pen pen = pen_at(rect, 0);
    pen_text(&pen, STYLE_WARNING, " !");
    rect.x += FINDING_INDENT;
    rect.width -= FINDING_INDENT;
    paint_paragraph(rect, STYLE_WARNING, text);
}

static enum area area_of(enum pane_id id)
{
    static const enum area areas[PANES] = {
        [PANE_OPS] = AREA_OPS,           [PANE_LAYERS] = AREA_OPS,        [PANE_ROLES] = AREA_OPS,
        [PANE_THREADS] = AREA_THREADS,   [PANE_SYSCALLS] = AREA_SYSCALLS, [PANE_GPUS] = AREA_GPUS,
        [PANE_REQUESTS] = AREA_REQUESTS, [PANE_SPLIT] = AREA_OPS,
    };
    return areas[id];
}

static struct rect draw_dashboard(struct ui *ui, struct rect screen)
{
    const struct finding_list *findings = ui_findings(ui);
    const char *finding = findings->count ? findings->at[0].text : "";
    int finding_rows = paint_wrapped_rows(finding, screen.width - FINDING_INDENT);
    struct pane *engines = &ui->panes[PANE_WATCHED];
    int wanted[AREAS] = {
        [AREA_ENGINES] = engines->most_rows > 1 ? 1 + engines->most_rows : 0,
        [AREA_HEADER] = chrome_header_rows(ui, screen.width),
        [AREA_TOKENS] = rates_wanted_rows(ui, screen.width),
        [AREA_FINDING] = MIN(finding_rows, MOST_FINDING_ROWS),
        [AREA_FOOTER] = 1,
    };
    enum pane_id ids[PAGE_PANES];
    struct panel panels[PAGE_PANES];
    size_t count = ui_panes(ui, ids);
    bool advised = rates_why_none(ui) && strstr(rates_why_none(ui), "sudo");
    for (size_t i = 0; i < count; i++) {
        panels[i] = panel_of(ui, ids[i], &advised);
        wanted[area_of(ids[i])] = pane_wanted_rows(panels[i].pane, &panels[i].look,
                                                   layout_width(area_of(ids[i]), screen.width));
    }

    struct rect areas[AREAS];
    layout_dashboard(areas, screen.width, screen.height, wanted, area_of(ui_focused(ui)));
    chrome_draw_header(ui, areas[AREA_HEADER]);
    pane_draw(engines, areas[AREA_ENGINES], &(struct pane_look){ .shows_cursor = true });
    rates_draw(ui, areas[AREA_TOKENS]);
    draw_finding(areas[AREA_FINDING], finding);
    for (size_t i = 0; i < count; i++)
        pane_draw(panels[i].pane, areas[area_of(ids[i])], &panels[i].look);
    return areas[AREA_FOOTER];
}

static struct rect take_rows(struct rect *from, int rows)
{
    struct rect taken = { from->x, from->y, from->width, MIN(rows, from->height) };
    from->y += taken.height;
    from->height -= taken.height;
    return taken;
}

/* The row that was opened, and an op's histogram or a request's pace. */
static void draw_summary(struct ui *ui, struct rect *body, bool *advised)
{
    struct panel panel = panel_of(ui, pages[ui->page].summary, advised);
    pane_draw(panel.pane, take_rows(body, SUMMARY_ROWS), &panel.look);
    const struct column *latency = table_column(panel.pane->table.class, "latency");
    const void *row = pane_selection(panel.pane);
    take_rows(body, body->height >= 12);
    if (row && ui->page == PAGE_REQUEST)
        request_draw_detail(*body, row);
    if (!latency)
        return;
    int spare = body->height - 1 - ui->panes[PANE_TENSORS].most_rows;
    int rows = CLAMP(spare, body->height * 2 / 5, MIN(body->height * 2 / 3, TALLEST_HISTOGRAM));
    struct rect chart = take_rows(body, rows);
    if (row)
        chart_histogram(chart, panel.look.dimmed ? STYLE_DIM : STYLE_HISTOGRAM,
                        column_histogram(latency, row));
}

static void draw_panes(struct ui *ui, struct rect body)
{
    bool advised = false;
    if (pages[ui->page].summary)
        draw_summary(ui, &body, &advised);
    if (ui->page == PAGE_REQUESTS)
        take_rows(&body, request_draw_histograms(body, &ui_feed(ui)->total));
    enum pane_id ids[PAGE_PANES];
    struct panel panels[PAGE_PANES];
    struct rect rects[PAGE_PANES];
    int wanted[PAGE_PANES] = { 0 }, count = (int)ui_panes(ui, ids);
    for (int i = 0; i < count; i++) {
        panels[i] = panel_of(ui, ids[i], &advised);
        wanted[i] = pane_wanted_rows(panels[i].pane, &panels[i].look, body.width);
    }
    layout_stack(rects, body, wanted, count);
    for (int i = 0; i < count; i++)
        pane_draw(panels[i].pane, rects[i], &panels[i].look);
}

static struct rect draw_page(struct ui *ui, struct rect screen)
{
    struct rect header, footer, body = layout_page(&header, &footer, screen.width, screen.height);
    chrome_draw_header(ui, header);
    if (pages[ui->page].write)
        texts_draw(ui, body);
    else
        draw_panes(ui, body);
    return footer;
}

void draw_frame(struct ui *ui)
{
    struct rect screen = paint_begin();
    ui->is_tall = screen.height >= REQUESTS_FROM_HEIGHT;
    ui_fill(ui);
    struct rect footer = ui->page == PAGE_MAIN ? draw_dashboard(ui, screen) : draw_page(ui, screen);
    chrome_draw_footer(ui, footer);
    paint_end(ui->redraw);
    ui->redraw = false;
}
