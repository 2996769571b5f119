#include "tui/graph.h"

#include <string.h>

#include "tui/axis.h"
#include "util/clock.h"
#include "util/text.h"

enum { TICK_SPACING = 16, LIMIT_IN_VIEW = 3 /* times the peak */ };

struct rect graph_plot(struct rect rect)
{
    return (struct rect){ rect.x + SCALE_WIDTH, rect.y,
                          CLAMP(rect.width - SCALE_WIDTH, 0, WIDEST_AXIS), rect.height };
}

struct window graph_window(struct rect rect, const struct series *series)
{
    int dots = DOTS_ACROSS * graph_plot(rect).width;
    return (struct window){ series, (int)MIN(series->count, (uint64_t)MIN(dots, SERIES_POINTS)),
                            dots };
}

const struct point *window_point(struct window window, int dot)
{
    uint64_t first = window.series->count - (uint64_t)window.points;
    return &window.series
                ->ring[(first + (uint64_t)(dot * window.points / window.dots)) % SERIES_POINTS];
}

double graph_top(double peak)
{
    static const double steps[] = { 1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8 };
    if (!(peak > 0) || !isfinite(peak))
        return NAN;
    double decade = pow(10, floor(log10(peak)));
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        if (steps[i] * decade >= peak)
            return steps[i] * decade;
    return 10 * decade;
}

void graph_draw_scale(struct rect rect, double top, const char *suffix)
{
    for (int row = 0; row < rect.height; row++) {
        double value = row == 0                                    ? top
                       : row == rect.height - 1                    ? 0 * top
                       : row == rect.height / 2 && rect.height > 4 ? top / 2
                                                                   : NAN;
        char label[32] = "";
        if (value >= 1e4)
            TEXT_FORMAT(label, "%.3g%s", value / (value < 1e6 ? 1e3 : 1e6),
                        value < 1e6 ? "k" : "M");
        else if (value >= 0)
            TEXT_FORMAT(label, "%.4g%s", value, suffix);
        bool drops_zero = strlen(label) >= SCALE_WIDTH && label[0] == '0';
        struct pen pen = pen_at(rect, row);
        pen_field(&pen, STYLE_DIM, label + drops_zero, SCALE_WIDTH - 1, true);
        pen_repeat(&pen, STYLE_FRAME, paint_glyph(label[0] ? GLYPH_SIDE_TICK : GLYPH_EDGE), 1);
    }
}

static double peak_of(struct window window, int measure)
{
    double peak = 0;
    for (int dot = 0; window.points && dot < window.dots; dot++)
        peak = fmax(peak, window_point(window, dot)->values[measure]);
    return peak;
}

/* How many dots high. More than 0 always shows, and what is off the scale does not. */
static int height_of(double value, double top, int rows)
{
    return value > 0 && value <= top ? (int)MAX(lround(value / top * rows * DOTS_UP), 1) : 0;
}

/* A cell's dots of a column that is filled from `low` to `high`, counted from the cell's bottom. */
static unsigned dots_between(int low, int high)
{
    return (1U << CLAMP(high, 0, DOTS_UP)) - (1U << CLAMP(low, 0, DOTS_UP));
}

static void draw_cells(struct rect plot, int x, const struct graph *graph, struct window window,
                       double top)
{
    int values[DOTS_ACROSS], limits[DOTS_ACROSS];
    int baseline = x % 2 ? 0 : height_of(graph->baseline, top, plot.height);
    for (int half = 0; half < DOTS_ACROSS; half++) {
        const float *of = window_point(window, DOTS_ACROSS * x + half)->values;
        values[half] = height_of(of[graph->measure], top, plot.height);
        limits[half] = graph->has_limit ? height_of(of[MEASURE_LIMIT], top, plot.height) : 0;
    }
    for (int row = 0; row < plot.height; row++) {
        struct pen pen = pen_at(plot, row);
        pen.x += x;
        int below = (plot.height - 1 - row) * DOTS_UP;
        unsigned level = dots_between(baseline - below - 1, baseline - below);
        if (level && (plot.height > 2 || MAX(values[0], values[1]) <= below))
            pen_dots(&pen, STYLE_CHANGE, level, level);
        else if (MAX(values[0], values[1]) > below)
            pen_dots(&pen, graph->style, dots_between(0, values[0] - below),
                     dots_between(0, values[1] - below));
        else
            pen_dots(&pen, STYLE_MEMORY, dots_between(limits[0] - below - 1, limits[0] - below),
                     dots_between(limits[1] - below - 1, limits[1] - below));
    }
}

void graph_draw(struct rect rect, const struct graph *graph)
{
    struct rect plot = graph_plot(rect);
    struct window window = graph_window(rect, graph->series);
    double peak = fmax(fmax(peak_of(window, graph->measure), graph->baseline), graph->least_top);
    double limit = graph->has_limit && rect.height > 2 ? peak_of(window, MEASURE_LIMIT) : 0;
    double top = graph_top(limit > peak && limit < LIMIT_IN_VIEW * peak ? limit : peak);
    graph_draw_scale(rect, top, "");
    for (int x = 0; window.points && x < plot.width; x++)
        draw_cells(plot, x, graph, window, top);
}

static struct cell ago(double seconds)
{
    struct cell cell;
    double unit = seconds < 120 ? 1 : seconds < 7200 ? 60 : 3600;
    TEXT_FORMAT(cell.text, " %.*f%s ",
                seconds / unit < 9.95 && fmod(round(10 * seconds / unit), 10) > 0, seconds / unit,
                unit < 60     ? "s"
                : unit < 3600 ? "min"
                              : "h");
    return cell;
}

/* The time before now, at the left edge of a cell. */
static double seconds_at(struct window window, int x)
{
    const struct point *point = window_point(window, DOTS_ACROSS * x);
    double part = (double)(DOTS_ACROSS * x * window.points % window.dots) / window.dots;
    double at_ns = (double)point->from_ns + part * (double)(point->to_ns - point->from_ns);
    return ((double)window_point(window, window.dots - 1)->to_ns - at_ns) / NS_PER_S;
}

static void write_times(struct axis *axis, struct window window, int width)
{
    static const double steps[] = { 0.1, 0.2, 0.5, 1,   2,   5,    10,  15,
                                    30,  60,  120, 300, 600, 1800, 3600 };
    double step = 0, least = seconds_at(window, 0) * TICK_SPACING / width;
    for (size_t i = 0; i < COUNT_OF(steps) && step < least; i++)
        step = steps[i];
    for (int x = width - 1, tick = 1; x >= 0 && step >= least && step > 0; x--) {
        if (seconds_at(window, x) < tick * step)
            continue;
        struct cell label = ago(tick++ * step);
        if (x > TICK_SPACING / 2)
            axis_write(axis, x - paint_width(label.text) / 2, STYLE_DIM, label.text);
    }
}

/* At the end of the interval in which it happened. Without `names`, only the marks. */
static void write_findings(struct axis *axis, struct window window, bool names)
{
    for (int dot = window.dots - 1; dot >= 0; dot--) {
        const struct point *point = window_point(window, dot);
        if (dot + 1 < window.dots && point == window_point(window, dot + 1))
            continue;
        int x = dot / DOTS_ACROSS;
        if (point->raised && names)
            axis_write(axis, x + 1, STYLE_BLOCKED, point->raised);
        else if (point->raised)
            axis_write(axis, x, STYLE_BLOCKED, paint_glyph(GLYPH_UP));
        else if (point->cleared && !names)
            axis_write(axis, x, STYLE_PLAIN, paint_glyph(GLYPH_DOWN));
    }
}

void graph_draw_time(struct rect rect, const struct series *series)
{
    struct rect plot = graph_plot(rect);
    struct window window = graph_window(rect, series);
    struct axis axis = { .pen = pen_at(plot, 0) };
    struct pen pen = axis.pen;
    if (rect.height < 1 || !plot.width)
        return;
    pen.x--;
    pen_repeat(&pen, STYLE_FRAME, paint_glyph(GLYPH_ORIGIN), 1);
    for (int x = 0; x < plot.width; x++) {
        const struct point *point = window.points ? window_point(window, DOTS_ACROSS * x) : NULL;
        bool was_up = point && (point->raised ? false : point->has_finding || point->cleared);
        pen_repeat(&pen, was_up ? STYLE_BLOCKED : STYLE_FRAME,
                   paint_glyph(was_up ? GLYPH_HEAVY_RULE : GLYPH_RULE), 1);
    }
    if (!window.points)
        return;
    struct cell first;
    TEXT_FORMAT(first.text, "%sago ", ago(seconds_at(window, 0)).text);
    write_findings(&axis, window, false);
    axis_write(&axis, 0, STYLE_DIM, first.text);
    axis_write(&axis, plot.width - (int)strlen(" now"), STYLE_DIM, " now");
    write_findings(&axis, window, true);
    write_times(&axis, window, plot.width);
}
