/* Pictures of where op time goes. */
#include "tui/graph.h"
#include "tui/pictures.h"
#include "util/text.h"

enum { KEY_WIDTH = 20, SHARE_WIDTH = 6, MOST_LAYERS = 512, LABEL_SPACING = 5 };

static double number(const struct table *table, size_t row, const char *key)
{
    return column_number(table_column(table->class, key), table_row(table, row));
}

/* Returns the inside, or nothing if there are no rows to draw and it has said why. */
static struct rect open_chart(const struct panel *panel, struct rect rect, struct frame *frame)
{
    headline_add(&frame->title, 1, TONE_PLAIN, "%s", panel->look.qualifier);
    struct rect inside = rect_inset(frame_draw(rect, frame), 1);
    if (panel->pane->table.rows.count)
        return inside;
    paint_paragraph(inside, STYLE_PLAIN, panel->look.empty.text);
    return (struct rect){ 0 };
}

static double band_share_pct(const struct table *ops, const struct pane_look *look, int band)
{
    double sum = ops->rows.count ? 0 : NAN;
    for (size_t i = 0; i < ops->rows.count; i++) {
        const char *op = column_text(ops->class->columns, table_row(ops, i));
        sum +=
            series_band_of(look->bands, look->phase, op) == band ? number(ops, i, "share_pct") : 0;
    }
    return sum;
}

static const char *mark_of(const struct table *table)
{
    for (size_t i = 0; i < table->rows.count; i++)
        if (number(table, i, "waited") > 0)
            return "~";
    return "";
}

static void draw_key(struct pen pen, const struct panel *panel, int band)
{
    const struct pane_look *look = &panel->look;
    const char *name =
        band < BANDS - 1 ? series_band_name(look->bands, look->phase, band) : "others";
    double share_pct = band_share_pct(&panel->pane->table, look, band);
    struct cell change =
        format_change(share_pct, band_share_pct(&panel->pane->before, look, band), UNIT_PERCENT);
    int room = pen.end - pen.x - 2 - SHARE_WIDTH - (change.text[0] ? 1 + CHANGE_WIDTH : 0);
    struct cell share;
    TEXT_FORMAT(share.text, "%s%s", mark_of(&panel->pane->table),
                format_short(share_pct, UNIT_PERCENT).text);
    if (room < 1)
        return;
    pen_bands(&pen, look->phase, band, 8, band);
    pen.x++;
    pen_field(&pen, STYLE_DIM, name, MIN(room, MAX(paint_width(name), KEY_WIDTH - 6)), false);
    pen_field(&pen, look->dimmed ? STYLE_DIM : STYLE_PLAIN, share.text, SHARE_WIDTH, true);
    pen.x++;
    pen_text(&pen, STYLE_CHANGE, change.text);
}

static void draw_stack(struct rect plot, int x, const struct pane_look *look,
                       const struct point *point)
{
    int tops[BANDS] = { [BANDS - 1] = 8 * plot.height };
    for (int band = 0, sum = 0; band < BANDS - 1; band++) {
        sum += point->shares[look->phase][look->bands->bands[look->phase][band]];
        tops[band] = (int)lround(8 * plot.height * MIN((double)sum / WHOLE_SHARE, 1));
    }
    for (int row = 0; row < plot.height; row++) {
        /* A cell has two colours: of the band at its bottom, and of the one at its top. */
        int bottom = 8 * (plot.height - 1 - row), band = 0, above = 0;
        while (tops[band] <= bottom)
            band++;
        while (tops[above] < bottom + 8)
            above++;
        struct pen pen = pen_at(plot, row);
        pen.x += x;
        pen_bands(&pen, look->phase, band, tops[band] - bottom, above);
    }
}

void op_charts_draw_shares(const struct panel *panel, struct rect rect)
{
    const struct pane_look *look = &panel->look;
    struct frame frame = look->frame;
    struct rect inside = open_chart(panel, rect, &frame);
    int across = inside.width >= BANDS * (KEY_WIDTH + 4) ? BANDS : BANDS / 2;
    struct rect legend = rect_take(&inside, BANDS / across);
    for (int band = 0, place = 0; band < BANDS; band++) {
        if (band < BANDS - 1 && !series_band_name(look->bands, look->phase, band)[0])
            continue;
        struct pen pen = pen_at(legend, place / across);
        int width = (pen.end - pen.x + 1) / across;
        pen.x += place++ % across * width;
        draw_key((struct pen){ pen.x, pen.y, pen.x + width - 1 }, panel, band);
    }
    graph_draw_time(rect_take_last(&inside, inside.height > 2), look->bands);
    graph_draw_scale(inside, 100, "%");
    struct rect plot = graph_plot(inside);
    struct window window = graph_window(inside, look->bands);
    for (int x = 0; window.points && x < plot.width; x++) {
        const struct point *point = window_point(window, DOTS_ACROSS * x + 1);
        if (!point->has_ops[look->phase])
            point = window_point(window, DOTS_ACROSS * x);
        if (point->has_ops[look->phase])
            draw_stack(plot, x, look, point);
    }
}

/* Each layer's share, on all devices together. */
struct layer_strip {
    double shares_pct[MOST_LAYERS], outside_pct;
    int count, costliest;
};

static void gather(struct layer_strip *strip, const struct table *layers)
{
    *strip = (struct layer_strip){ .outside_pct = layers->rows.count ? 0 : NAN };
    for (size_t i = 0; i < layers->rows.count; i++) {
        double layer = number(layers, i, "layer"), share_pct = number(layers, i, "share_pct");
        if (!(layer < MOST_LAYERS)) {
            strip->outside_pct += share_pct;
            continue;
        }
        strip->shares_pct[(int)layer] += share_pct;
        strip->count = MAX(strip->count, (int)layer + 1);
        if (strip->shares_pct[(int)layer] > strip->shares_pct[strip->costliest])
            strip->costliest = (int)layer;
    }
}

static void draw_strip(struct rect inside, enum style style, const struct layer_strip *strip)
{
    struct rect axis = graph_plot(rect_take_last(&inside, inside.height > 1));
    struct rect plot = graph_plot(inside);
    if (!plot.width || !strip->count)
        return;
    double top = graph_top(strip->shares_pct[strip->costliest]);
    graph_draw_scale(inside, top, "%");
    bool has_gaps = plot.width >= 3 * strip->count;
    for (int x = 0, free_from = 0; x < plot.width; x++) {
        /* With more layers than cells, a cell shows the costliest of its own. */
        int layer = x * strip->count / plot.width, next = (x + 1) * strip->count / plot.width;
        double share_pct = strip->shares_pct[layer];
        for (int other = layer; other < next && strip->count > plot.width; other++)
            share_pct = fmax(share_pct, strip->shares_pct[other]);
        for (int row = 0; row < plot.height && !(has_gaps && next > layer); row++) {
            struct pen pen = pen_at(plot, row);
            pen.x += x;
            pen_level(&pen, style, share_pct / top, row, plot.height);
        }
        struct pen pen = pen_at(axis, 0);
        struct cell label = format_short(layer, UNIT_ID);
        bool begins = !x || (x - 1) * strip->count / plot.width < layer;
        pen.x += x;
        if (begins && x >= free_from && paint_width(label.text) <= pen.end - pen.x &&
            (has_gaps || strip->count > plot.width || layer % LABEL_SPACING == 0)) {
            pen_text(&pen, STYLE_DIM, label.text);
            free_from = x + LABEL_SPACING;
        }
    }
}

void op_charts_draw_layers(const struct panel *panel, struct rect rect)
{
    struct layer_strip strip, before;
    gather(&strip, &panel->pane->table);
    gather(&before, &panel->pane->before);
    struct frame frame = panel->look.frame;
    const char *mark = mark_of(&panel->pane->table);
    double most_pct = strip.shares_pct[strip.costliest];
    struct cell change = format_change(
        most_pct, strip.costliest < before.count ? before.shares_pct[strip.costliest] : NAN,
        UNIT_PERCENT);
    if (strip.count) {
        headline_add(&frame.figures, 1, TONE_PLAIN, "top #%d %s%s%s%s", strip.costliest, mark,
                     format_short(most_pct, UNIT_PERCENT).text, change.text[0] ? " " : "",
                     change.text);
        headline_add(&frame.figures, 2, TONE_PLAIN, "embed, output %s%s", mark,
                     format_short(strip.outside_pct, UNIT_PERCENT).text);
    }
    draw_strip(open_chart(panel, rect, &frame), panel->look.dimmed ? STYLE_DIM : panel->look.bars,
               &strip);
}
