#include "tui/chart.h"

#include "util/clock.h"
#include "util/text.h"

enum { LABEL_SPACING = 10, MARGIN = 7, FEWEST_BUCKETS = 2 * BUCKETS_PER_OCTAVE };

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

void chart_axis(struct rect rect, const double starts_ns[], int bins, int bin_width)
{
    struct pen rule = pen_at(rect, 0);
    int spacing = (LABEL_SPACING + bin_width - 1) / bin_width;
    for (int bin = 0; bin < bins; bin += spacing) {
        struct cell label = paint_micro(format_short(starts_ns[bin] / NS_PER_US, UNIT_MICROS).text);
        struct pen below = pen_at(rect, 1);
        below.x = rule.x;
        if (paint_width(label.text) <= below.end - below.x)
            pen_text(&below, STYLE_DIM, label.text);
        pen_repeat(&rule, STYLE_FRAME, paint_glyph(GLYPH_TICK), 1);
        pen_repeat(&rule, STYLE_FRAME, paint_glyph(GLYPH_RULE),
                   MIN(spacing, bins - bin) * bin_width - 1);
    }
}

void chart_histogram(struct rect rect, enum style style, const struct histogram *histogram)
{
    int first = 0, last = BUCKETS - 1, rows = rect.height - AXIS_ROWS;
    struct rect plot = { rect.x + MARGIN, rect.y, rect.width - MARGIN - 1, rows };
    if (rows < 1 || plot.width < 1 || !histogram_count(histogram))
        return;
    while (!histogram->counts[first])
        first++;
    while (!histogram->counts[last])
        last--;
    /* Whole octaves keep the axis still from one interval to the next. */
    first = MIN(first - first % BUCKETS_PER_OCTAVE, BUCKETS - FEWEST_BUCKETS);
    last = MAX(last | (BUCKETS_PER_OCTAVE - 1), first + FEWEST_BUCKETS - 1);

    int per_bin = (last - first) / plot.width + 1, count = (last - first) / per_bin + 1;
    int bin_width = plot.width / count;
    struct bins bins = gather(histogram, first, first + count * per_bin - 1, count);
    for (int row = 0; row < rows; row++) {
        struct pen pen = pen_at(plot, row);
        for (int cell = 0; cell < count * bin_width; cell++)
            pen_level(&pen, style, bins.calls[cell / bin_width] / bins.most, row, rows);
    }
    struct pen top = pen_at(rect, 0);
    pen_field(&top, STYLE_DIM, format_short(100 * bins.most / bins.all, UNIT_PERCENT).text,
              MARGIN - 1, true);
    double starts_ns[BUCKETS] = { 0 };
    for (int bin = 0; bin < count; bin++)
        starts_ns[bin] = (double)bucket_start_ns((unsigned)(first + bin * per_bin));
    chart_axis((struct rect){ plot.x, plot.y + rows, plot.width, AXIS_ROWS }, starts_ns, count,
               bin_width);
}
