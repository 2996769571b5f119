/* The panel of the cores that the engine uses. */
#include "tui/graph.h"
#include "tui/pictures.h"
#include "util/text.h"
#include "view/cores.h"

enum {
    LABEL_WIDTH = 4,
    FIGURE_WIDTH = 6,
    GAP = 2,
    NARROWEST_METER = 17,
    GOOD_METER = 22,
    GRAPH_ROWS = 3
};

/* A label, a bar, a figure and its change. */
static void draw_core(struct pen pen, const struct pane *pane, size_t index)
{
    const struct core_row *row = table_row(&pane->table, index);
    const struct core_row *before = table_find(&pane->before, row);
    const struct cell change =
        format_change(row->cpu_pct, before ? before->cpu_pct : NAN, UNIT_PERCENT);
    struct cell share = { "-" };
    pen_field(&pen, STYLE_DIM, format_short(row->core, UNIT_ID).text, LABEL_WIDTH - 1, true);
    pen.x++;
    if (!isnan(row->cpu_pct)) {
        TEXT_FORMAT(share.text, "~%.0f%%", row->cpu_pct);
        pen_bar(&pen, STYLE_BUSY, row->cpu_pct / 100,
                pen.end - pen.x - FIGURE_WIDTH - (change.text[0] ? 1 + CHANGE_WIDTH : 0));
    }
    pen_field(&pen, STYLE_PLAIN, share.text, FIGURE_WIDTH, true);
    pen.x++;
    pen_text(&pen, STYLE_CHANGE, change.text);
}

/* With no room for a meter each, a core is one upright bar. */
static void draw_crowd(struct rect rect, const struct table *cores)
{
    graph_draw_scale(rect, 100, "%");
    struct rect plot = graph_plot(rect);
    int count = (int)cores->rows.count, width = MIN(count, plot.width);
    for (int x = 0; x < width; x++) {
        double cpu_pct = 0;
        for (int core = x * count / width; core < (x + 1) * count / width; core++)
            cpu_pct =
                fmax(cpu_pct, ((const struct core_row *)table_row(cores, (size_t)core))->cpu_pct);
        for (int row = 0; row < plot.height; row++) {
            struct pen pen = pen_at(plot, row);
            pen.x += x;
            pen_level(&pen, STYLE_BUSY, cpu_pct / 100, row, plot.height);
        }
    }
}

static void draw_cores(struct rect *inside, const struct pane *pane)
{
    int count = (int)pane->table.rows.count,
        extra = GAP + (pane->before.rows.count ? 1 + CHANGE_WIDTH : 0);
    int most_across = MAX((inside->width + GAP) / (NARROWEST_METER + extra - GAP), 1);
    int across = CLAMP((inside->width + GAP) / (GOOD_METER + extra - GAP), 1, count);
    if (count > across * inside->height)
        across = most_across;
    if (count > across * inside->height) {
        draw_crowd(rect_take(inside, inside->height), &pane->table);
        return;
    }
    struct rect grid = rect_take_last(inside, (count + across - 1) / across);
    for (int i = 0; i < count; i++) {
        struct pen pen = pen_at(grid, i / across);
        int from = i % across * (grid.width + 1) / across,
            to = (i % across + 1) * (grid.width + 1) / across;
        draw_core((struct pen){ pen.x + from, pen.y, pen.x + to - 1 }, pane, (size_t)i);
    }
}

static void add_figure(struct headline *line, int rank, double value, double before,
                       const char *unit)
{
    struct cell change = format_change(value, before, UNIT_NUMBER);
    if (!isnan(value))
        headline_add(line, rank, TONE_PLAIN, "%s %s%s%s", format_short(value, UNIT_NUMBER).text,
                     unit, change.text[0] ? " " : "", change.text);
}

void meters_draw(const struct panel *panel, struct rect rect)
{
    const struct snapshot *now = ui_delta(panel->ui), *before = ui_delta_before(panel->ui);
    struct frame frame = panel->look.frame;
    add_figure(&frame.figures, 0, cores_used(now), cores_used(before), "in use");
    add_figure(&frame.figures, 2, figure(now->machine.clock_khz) / 1e6,
               figure(before->machine.clock_khz) / 1e6, "GHz");
    add_figure(&frame.figures, 1, figure(now->machine.temperature_mc) / 1e3,
               figure(before->machine.temperature_mc) / 1e3, "C");
    struct rect inside = rect_inset(frame_draw(rect, &frame), 1);
    if (panel->pane->table.rows.count && inside.height)
        draw_cores(&inside, panel->pane);
    const struct series *series = &ui_feed(panel->ui)->series;
    graph_draw_time(rect_take_last(&inside, inside.height >= GRAPH_ROWS), series);
    graph_draw(inside, &(struct graph){ series, MEASURE_CORES, STYLE_BUSY,
                                        .baseline = cores_used(before), .least_top = 1 });
}
