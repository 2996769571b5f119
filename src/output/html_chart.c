#include "output/html_chart.h"

#include <time.h>

#include "output/html_table.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/tokens.h"

enum {
    GRID = 1000, /* the width and height of the shapes' own coordinates */
    MOST_TIME_TICKS = 5,
    DAY_S = 86400,
    MOST_LAYER_TICKS = 8,
    MOST_LAYERS = 512,
};

/* A limit further above the speed than this would flatten the graph. */
#define LIMIT_IN_VIEW 3

struct chart {
    const char *title, *colour; /* the second is a class of the style sheet */
    enum series series;
    int height; /* in CSS pixels */
};

struct plot {
    const struct html *html;
    const struct report_engine *engine;
    double top; /* the value at the upper edge */
};

/* The least of 1, 2 and 5 times a power of ten that is no smaller. */
static double round_step(double least)
{
    double power = pow(10, floor(log10(least)));
    return power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

static int to_grid(double part, double whole)
{
    return (int)lround(fmin(fmax(GRID * ratio(part, whole), 0), GRID));
}

static double span_ns(const struct report_engine *engine)
{
    return engine->points.count ? engine->points.at[engine->points.count - 1].end_ns : 0;
}

/* The left edge of a point, or with `points.count`, the right edge of the last. */
static int edge_of(const struct report_engine *engine, size_t point)
{
    return point ? to_grid(engine->points.at[point - 1].end_ns, span_ns(engine)) : 0;
}

/* Returns the value at the upper edge, which is a round one at or above `most`. */
static double open_chart(const struct html *html, const char *label, int height, double most,
                         const char *unit)
{
    int most_lines = height < 100 ? 2 : 5;
    most = fmin(fmax(most, 1e-6), 1e20);
    double step = round_step(most / most_lines);
    int lines = (int)ceil(most / step);
    html_put(html, "<svg role=img aria-label=\"%s\" ", label);
    fprintf(html->out, "height=%d>", height);
    for (int line = 0; line <= lines; line++) {
        const struct cell y = html_share(lines - line, lines);
        bool is_large = step >= 1000;
        char value[32];
        TEXT_FORMAT(value, "%g%s%s", line * step / (is_large ? 1000 : 1),
                    is_large && line ? "k" : "", unit);
        html_put(html, "<line x2=100%% y1=%s y2=%s /><text class=y x=-7 y=%s dy=4>%s</text>",
                 y.text, y.text, y.text, value);
    }
    return lines * step;
}

static void open_shapes(const struct html *html)
{
    fprintf(html->out, "<svg viewBox=\"0 0 %d %d\" preserveAspectRatio=none>", GRID, GRID);
}

static void write_tick(const struct html *html, double part, double whole, const char *label)
{
    html_put(html, "<text class=x x=%s y=100%% dy=16>%s</text>", html_share(part, whole).text,
             label);
}

/* What the clock on the wall showed at the start of a point, by its end: the two clocks part when
 * the wall's is set, and while a machine is suspended. */
static double clock_s_at(const struct point *point, double start_s, bool is_local)
{
    double wall_s = (point->end_wall_ns - point->end_ns) / NS_PER_S + start_s;
    return is_local && wall_s >= 0 ? wall_s + (double)clock_local_offset((time_t)wall_s) : wall_s;
}

static void write_time_tick(const struct html *html, double at_s, double seconds, double clock_s,
                            double step_s)
{
    bool is_date = step_s >= 60 && fmod(clock_s, DAY_S) == 0;
    struct tm time;
    char label[32];
    if (clock_s >= 0 && gmtime_r(&(time_t){ (time_t)clock_s }, &time) &&
        strftime(label, sizeof label,
                 is_date        ? "%F"
                 : step_s >= 60 ? "%R"
                                : "%T",
                 &time))
        write_tick(html, at_s, seconds, label);
}

static void write_time_axis(const struct html *html, const struct report_engine *engine,
                            bool is_local)
{
    static const double steps_s[] = { 1,   2,   5,    10,   15,   30,    60,    120,  300,
                                      600, 900, 1800, 3600, 7200, 10800, 21600, 43200 };
    double seconds = span_ns(engine) / NS_PER_S, least_s = seconds / MOST_TIME_TICKS;
    double step_s = DAY_S * round_step(fmax(least_s / DAY_S, 1));
    for (size_t i = COUNT_OF(steps_s); i-- && steps_s[i] >= least_s;)
        step_s = steps_s[i];
    /* A tick at each round time, unless a clock that was set brings it too near the last. */
    double start_s = 0;
    FOR_EACH (point, engine->points) {
        while (start_s < point->end_ns / NS_PER_S) {
            double clock_s = clock_s_at(point, start_s, is_local);
            double round_s = ceil(clock_s / step_s) * step_s,
                   at_s = start_s + fmax(round_s - clock_s, 0);
            bool is_inside = at_s < point->end_ns / NS_PER_S;
            if (is_inside)
                write_time_tick(html, at_s, seconds, round_s, step_s);
            start_s = is_inside ? at_s + 0.7 * step_s : point->end_ns / NS_PER_S;
        }
    }
}

static void write_marks(const struct html *html, const struct report_engine *engine, uint32_t lanes)
{
    html_put(html, "<path class=up d=\"");
    for (size_t first = 0, end = 0; first < engine->points.count; first = ++end) {
        while (end < engine->points.count && (engine->points.at[end].lanes_up & lanes))
            end++;
        if (end > first)
            fprintf(html->out, "M%d 0v%dH%dV0z", edge_of(engine, first), GRID,
                    edge_of(engine, end));
    }
    html_put(html, "\"/>");
}

static const struct level *level_at(const struct plot *plot, size_t point, enum series series)
{
    return &plot->engine->points.at[point].levels[series];
}

static void write_vertex(const struct plot *plot, char command, int x, double value)
{
    fprintf(plot->html->out, "%c%d %d", command, x, GRID - to_grid(value, plot->top));
}

/* From edge to edge through the points' middles, so that a lone point has its width. */
static void write_stretch(const struct plot *plot, enum series series, size_t first, size_t end)
{
    const struct report_engine *engine = plot->engine;
    write_vertex(plot, 'M', edge_of(engine, first), level_mean(level_at(plot, first, series)));
    for (size_t i = first; i < end; i++)
        write_vertex(plot, ' ', (edge_of(engine, i) + edge_of(engine, i + 1)) / 2,
                     level_mean(level_at(plot, i, series)));
    write_vertex(plot, ' ', edge_of(engine, end), level_mean(level_at(plot, end - 1, series)));
}

/* The line breaks where there was no such work: that is no speed of zero. */
static void write_path(const struct plot *plot, enum series series, const char *kind, bool is_area)
{
    size_t count = plot->engine->points.count;
    html_put(plot->html, "<path class=%s d=\"", kind);
    for (size_t first = 0, end = 0; first < count; first = ++end) {
        while (end < count && level_at(plot, end, series)->weight > 0)
            end++;
        if (end > first)
            write_stretch(plot, series, first, end);
        if (end > first && is_area)
            fprintf(plot->html->out, "V%dH%dz", GRID, edge_of(plot->engine, first));
    }
    html_put(plot->html, "\"/>");
}

/* So that one bad second still shows in ten hours. */
static void write_ranges(const struct plot *plot, enum series series)
{
    html_put(plot->html, "<path class=range d=\"");
    for (size_t i = 0; i < plot->engine->points.count; i++) {
        const struct level *level = level_at(plot, i, series);
        if (level->most > level->least) {
            write_vertex(plot, 'M', edge_of(plot->engine, i), level->most);
            fprintf(plot->html->out, "H%dV%dH%dz", edge_of(plot->engine, i + 1),
                    GRID - to_grid(level->least, plot->top), edge_of(plot->engine, i));
        }
    }
    html_put(plot->html, "\"/>");
}

static double highest(const struct report_engine *engine, enum series series)
{
    double most = 0;
    FOR_EACH (point, engine->points)
        most = fmax(most, level_mean(&point->levels[series]));
    return most;
}

/* Shaded where a finding was up. Decode has its limit beside it. */
static void write_series(const struct html *html, const struct report_engine *engine,
                         const struct chart *chart, bool is_local_time)
{
    double most = highest(engine, chart->series);
    double limit = chart->series == SERIES_DECODE ? highest(engine, SERIES_LIMIT) : 0;
    bool has_limit = limit > 0 && limit <= LIMIT_IN_VIEW * most;
    /* A recording with no account of waits has estimates of the queue. */
    bool is_estimate = chart->series == SERIES_WAITING && engine->total.waits.count == UNKNOWN;
    html_put(html, "<figure class=\"chart %s\"><figcaption><b>%s%s</b>", chart->colour,
             chart->title, is_estimate ? " (~)" : "");
    if (engine->width_ns > 0)
        html_put(html, "<span class=range>lowest to highest</span>");
    if (has_limit)
        html_put(html, "<span class=limit>memory limit</span>");
    html_put(html, "</figcaption>");
    const struct plot plot = { html, engine,
                               open_chart(html, chart->title, chart->height,
                                          has_limit ? fmax(most, limit) : most, "") };
    open_shapes(html);
    write_marks(html, engine, UINT32_MAX);
    if (engine->width_ns > 0)
        write_ranges(&plot, chart->series);
    else
        write_path(&plot, chart->series, "area", true);
    if (has_limit)
        write_path(&plot, SERIES_LIMIT, "limit", false);
    write_path(&plot, chart->series, "line", false);
    html_put(html, "</svg>");
    write_time_axis(html, engine, is_local_time);
    html_put(html, "</svg></figure>\n");
}

void chart_write_speeds(const struct html *html, const struct report_engine *engine,
                        bool is_local_time)
{
    static const struct chart charts[] = {
        { "Generation, tokens/s", "decode", SERIES_DECODE, 150 },
        { "Prompts, tokens/s", "prefill", SERIES_PREFILL, 70 },
        { "Graphs/s", "graph", SERIES_GRAPHS, 150 },
        { "Clients waiting", "draft", SERIES_WAITING, 50 },
    };
    const struct tokens_row tokens = tokens_summarise(&engine->total);
    bool has_any = false;
    for (const struct chart *chart = charts; chart < charts + COUNT_OF(charts); chart++) {
        if (!(highest(engine, chart->series) > 0) ||
            (chart->series == SERIES_GRAPHS && !tokens_are_graphs(&tokens)))
            continue;
        if (!has_any)
            html_put(html, "<h2>Speed over time</h2>\n<p class=note>Times are %s.</p>\n",
                     is_local_time ? "local" : "in UTC");
        has_any = true;
        write_series(html, engine, chart, is_local_time);
    }
    for (size_t lane = 0; has_any && lane < MAX_FINDINGS && engine->finding_ids[lane]; lane++) {
        html_put(html, "<figure class=lane><figcaption><b>%s</b> active</figcaption>",
                 engine->finding_ids[lane]);
        open_shapes(html);
        write_marks(html, engine, 1u << lane);
        html_put(html, "</svg></figure>\n");
    }
}

void chart_write_layers(const struct html *html, const struct table *layers)
{
    double shares[MOST_LAYERS] = { 0 }, most = 0;
    int count = 0;
    for (size_t row = 0; row < layers->rows.count; row++) {
        double layer = html_number(layers, row, "layer");
        if (!(layer >= 0 && layer < MOST_LAYERS))
            continue;
        most = fmax(most, shares[(int)layer] += fmax(html_number(layers, row, "share_pct"), 0));
        count = MAX(count, (int)layer + 1);
    }
    if (!(most > 0))
        return;
    html_put(html, "<figure class=\"chart %s\">", html_text(layers, 0, "phase"));
    double top = open_chart(html, "Each layer's share of the time", 90, most, "%");
    fprintf(html->out, "<svg viewBox=\"0 0 %d %d\" preserveAspectRatio=none>", count, GRID);
    html_put(html, "<path class=columns d=\"");
    for (int layer = 0; layer < count; layer++)
        fprintf(html->out, "M%d.5 %dv-%d", layer, GRID, to_grid(shares[layer], top));
    html_put(html, "\"/></svg>");
    int step = (int)round_step(fmax((double)count / MOST_LAYER_TICKS, 1));
    for (int layer = 0; layer < count; layer += step)
        write_tick(html, layer + 0.5, count, format_short(layer, UNIT_ID).text);
    html_put(html, "</svg></figure>\n");
}
