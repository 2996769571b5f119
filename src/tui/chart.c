#include "tui/chart.h"

#include "tui/graph.h"
#include "util/clock.h"
#include "util/text.h"

enum { LABEL_SPACING = 10, MARGIN = 7, AXIS_ROWS = 2, FEWEST_BUCKETS = 2 * BUCKETS_PER_OCTAVE };

/* The buckets from `first` to `last`, gathered into `count` bins. */
struct bins {
    double calls[BUCKETS], most, all;
};

static struct bins gather(const struct histogram *histogram, int first, int last, int count)
{
    struct bins bins = { 0 };
    for (int bucket = 0; bucket < BUCKETS; bucket++) {
        int bin = (CLAMP(bucket, first, last) - first) * count / (last - first + 1);
        bins.calls[bin] += (double)histogram->counts[bucket];
        bins.all += (double)histogram->counts[bucket];
        bins.most = MAX(bins.most, bins.calls[bin]);
    }
    return bins;
}

void chart_strip(struct pen *pen, enum style style, const struct histogram *histogram, int width)
{
    width = CLAMP(width, 1, BUCKETS);
    struct bins bins =
        gather(histogram, (int)bucket_of(NS_PER_US), (int)bucket_of(100 * NS_PER_MS), width);
    /* Full blocks would run into the row above. */
    for (int bin = 0; bin < width; bin++)
        pen_level(pen, style, 7.0 / 8 * ratio(bins.calls[bin], bins.most), 0, 1);
}

struct cell chart_strip_scale(int width)
{
    struct cell scale = paint_micro("1us ");
    for (int dots = width - (int)sizeof "1us  100ms" + 1; dots > 0; dots--)
        TEXT_FORMAT(scale.text, "%s%s", scale.text, paint_glyph(GLYPH_DOT));
    TEXT_FORMAT(scale.text, "%s 100ms", scale.text);
    return scale;
}

static void draw_tick(struct rect axis, int x, double ns)
{
    struct cell label = paint_micro(format_short(ns / NS_PER_US, UNIT_MICROS).text);
    struct pen rule = pen_at(axis, 0), below = pen_at(axis, 1);
    rule.x = below.x += x;
    pen_repeat(&rule, STYLE_FRAME, paint_glyph(GLYPH_TICK), 1);
    if (paint_width(label.text) <= below.end - below.x)
        pen_text(&below, STYLE_DIM, label.text);
}

static void draw_rule(struct rect axis)
{
    struct pen rule = pen_at(axis, 0);
    pen_repeat(&rule, STYLE_FRAME, paint_glyph(GLYPH_RULE), axis.width);
}

void chart_time_axis(struct rect rect, double all_ns)
{
    if (rect.width < 1 || !(all_ns > 0))
        return;
    double step_ns = graph_top(all_ns * LABEL_SPACING / rect.width);
    draw_rule(rect);
    for (int tick = 0; tick < rect.width && tick * step_ns < all_ns; tick++)
        draw_tick(rect, (int)lround(rect.width * tick * step_ns / all_ns), tick * step_ns);
}

static void draw_axis(struct rect rect, const double starts_ns[], int bars)
{
    int spacing = (LABEL_SPACING * bars + rect.width - 1) / rect.width;
    draw_rule(rect);
    for (int bar = 0; bar < bars; bar += spacing)
        draw_tick(rect, (bar * rect.width + bars - 1) / bars, starts_ns[bar]);
}

static struct rect chart_plot(struct rect rect)
{
    return (struct rect){ rect.x + MARGIN, rect.y, rect.width - MARGIN - 1,
                          rect.height - AXIS_ROWS };
}

void chart_bars(struct rect rect, enum style style, const struct bars *bars)
{
    const struct rect plot = chart_plot(rect);
    if (plot.width < bars->count || plot.height < 1)
        return;
    for (int row = 0; row < plot.height; row++) {
        struct pen pen = pen_at(plot, row);
        for (int x = 0; x < plot.width; x++)
            pen_level(&pen, style, ratio(bars->values[x * bars->count / plot.width], bars->most),
                      row, plot.height);
    }
    struct pen top = pen_at(rect, 0);
    pen_field(&top, STYLE_DIM, bars->most_label, MARGIN - 1, true);
    draw_axis((struct rect){ plot.x, plot.y + plot.height, plot.width, AXIS_ROWS }, bars->starts_ns,
              bars->count);
}

void chart_histogram(struct rect rect, enum style style, const struct histogram *histogram,
                     double unit_ns)
{
    int first = 0, last = BUCKETS - 1;
    const struct rect plot = chart_plot(rect);
    if (plot.width < 1 || !histogram_count(histogram))
        return;
    while (!histogram->counts[first])
        first++;
    while (!histogram->counts[last])
        last--;
    /* Whole octaves keep the axis still from one interval to the next. */
    first = MIN(first - first % BUCKETS_PER_OCTAVE, BUCKETS - FEWEST_BUCKETS);
    last = MAX(last | (BUCKETS_PER_OCTAVE - 1), first + FEWEST_BUCKETS - 1);

    int per_bin = (last - first) / plot.width + 1, count = (last - first) / per_bin + 1;
    struct bins bins = gather(histogram, first, first + count * per_bin - 1, count);
    double starts_ns[BUCKETS] = { 0 };
    for (int bin = 0; bin < count; bin++)
        starts_ns[bin] = unit_ns * (double)bucket_start_ns((unsigned)(first + bin * per_bin));
    const struct cell label = format_short(100 * bins.most / bins.all, UNIT_PERCENT);
    chart_bars(rect, style, &(struct bars){ count, bins.calls, starts_ns, bins.most, label.text });
}
