#include "tui/strip.h"

#include <time.h>

#include "tui/axis.h"
#include "tui/chrome.h"
#include "util/clock.h"
#include "util/text.h"

enum { MINUTE = 60, HOUR = 3600, DAY = 86400 };
enum { GUTTER = 8, LABEL_SPACING = 11 };

/* A zoomed strip that follows the end moves on by this part of its length at a time. */
enum { SHIFTS = 100 };

static const uint64_t zoom_seconds[] = { 0, DAY, HOUR, 600 };

static bool is_empty(const struct strip *strip)
{
    return !strip->stretches || !strip->stretches->count;
}

static struct position_span whole_of(const struct strip *strip)
{
    if (is_empty(strip))
        return (struct position_span){ strip->position_ns, strip->position_ns };
    const stretch_list *all = strip->stretches;
    uint64_t to_ns = MAX(all->at[all->count - 1].to_ns, strip->position_ns);
    return (struct position_span){ MIN(all->at[0].from_ns, to_ns), to_ns };
}

struct position_span strip_span(const struct strip *strip)
{
    uint64_t length = zoom_seconds[strip->zoom] * NS_PER_S;
    return length ? (struct position_span){ strip->from_ns, strip->from_ns + length }
                  : whole_of(strip);
}

static void centre(struct strip *strip)
{
    const struct position_span whole = whole_of(strip);
    uint64_t length = zoom_seconds[strip->zoom] * NS_PER_S;
    uint64_t end_ns = MIN(strip->position_ns + length / 2, whole.to_ns + length / SHIFTS);
    strip->from_ns = MAX(end_ns - MIN(end_ns, length), MIN(whole.from_ns, strip->position_ns));
}

void strip_set_position(struct strip *strip, uint64_t position_ns)
{
    strip->position_ns = position_ns;
    if (position_ns < strip_span(strip).from_ns || position_ns > strip_span(strip).to_ns)
        centre(strip);
}

bool strip_zoom(struct strip *strip, int direction)
{
    const struct position_span whole = whole_of(strip);
    for (int zoom = strip->zoom + direction; zoom >= 0 && zoom < (int)COUNT_OF(zoom_seconds);
         zoom += direction) {
        if (strip->is_complete && zoom &&
            zoom_seconds[zoom] * NS_PER_S >= whole.to_ns - whole.from_ns)
            continue;
        strip->zoom = zoom;
        centre(strip);
        return true;
    }
    return false;
}

/* The first that ends at the position or later, or else the last. There must be one. */
static const struct stretch *stretch_at(const struct strip *strip, uint64_t position_ns)
{
    size_t low = 0, high = strip->stretches->count - 1;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strip->stretches->at[middle].to_ns < position_ns)
            low = middle + 1;
        else
            high = middle;
    }
    return &strip->stretches->at[low];
}

uint64_t strip_wall_at(const struct strip *strip, uint64_t position_ns)
{
    const struct stretch *stretch = is_empty(strip) ? NULL : stretch_at(strip, position_ns);
    if (!stretch || stretch->wall_ns == UNKNOWN)
        return UNKNOWN;
    return stretch->wall_ns + position_ns - MIN(stretch->to_ns, stretch->wall_ns + position_ns);
}

bool strip_find_time(const struct strip *strip, uint64_t wall_ns, uint64_t *position_ns,
                     struct wall_span *nearest)
{
    *nearest = ALL_TIME;
    for (size_t i = is_empty(strip) ? 0 : strip->stretches->count; i--;) {
        const struct stretch *stretch = &strip->stretches->at[i];
        uint64_t length = stretch->to_ns - stretch->from_ns, last = stretch->wall_ns;
        uint64_t first = last - MIN(last, length);
        /* Times are told to the second, and the two clocks drift between stretches. */
        if (wall_ns <= last && wall_ns + NS_PER_S > first) {
            *position_ns = stretch->to_ns - MIN(last - wall_ns, length);
            return true;
        }
        if (last < wall_ns)
            nearest->from_ns = MAX(nearest->from_ns, last);
        else
            nearest->to_ns = MIN(nearest->to_ns, first);
    }
    return false;
}

/* The position at the left edge of a column. */
static uint64_t edge_of(const struct strip *strip, int column)
{
    const struct position_span span = strip_span(strip);
    uint64_t length = span.to_ns - span.from_ns, width = (uint64_t)strip->plot.width;
    return span.from_ns + length / width * (uint64_t)column +
           length % width * (uint64_t)column / width;
}

static int column_of(const struct strip *strip, uint64_t position_ns)
{
    const struct position_span span = strip_span(strip);
    double column = (double)(position_ns - MIN(position_ns, span.from_ns)) * strip->plot.width /
                    (double)(span.to_ns - span.from_ns);
    return (int)fmin(column, strip->plot.width - 1);
}

uint64_t strip_position_at(const struct strip *strip, int x)
{
    uint64_t from_ns = edge_of(strip, x - strip->plot.x);
    uint64_t middle_ns = from_ns + (edge_of(strip, x - strip->plot.x + 1) - from_ns) / 2;
    return is_empty(strip) ? middle_ns : MAX(middle_ns, stretch_at(strip, middle_ns)->from_ns);
}

struct column_sum {
    double recorded_ns, busy_ns;
    uint64_t marks;
};

static bool has(const struct column_sum *sum, enum mark_kind kind)
{
    return sum->marks >> kind & 1;
}

static void sum_up(const struct strip *strip, struct column_sum sums[])
{
    const struct position_span span = strip_span(strip);
    FOR_EACH (stretch, *strip->stretches) {
        if (stretch->to_ns < span.from_ns || stretch->from_ns > span.to_ns)
            continue;
        int first = column_of(strip, stretch->from_ns);
        int last = column_of(strip, stretch->to_ns - (stretch->to_ns > stretch->from_ns));
        double load =
            or_zero(stretch->busy_ns) / fmax((double)(stretch->to_ns - stretch->from_ns), 1);
        for (int x = first; x <= last; x++) {
            double ns = fmax((double)MIN(stretch->to_ns, edge_of(strip, x + 1)) -
                                 (double)MAX(stretch->from_ns, edge_of(strip, x)),
                             1);
            sums[x].recorded_ns += ns;
            sums[x].busy_ns += load * ns;
            sums[x].marks |= stretch->marks & 1 << MARK_FINDING;
        }
        if (stretch->from_ns >= span.from_ns)
            sums[first].marks |= stretch->marks & 1 << MARK_START;
        if (stretch->to_ns <= span.to_ns)
            sums[last].marks |= stretch->marks & 1 << MARK_END;
    }
}

/* A full cell is an engine that is never idle, or else the busiest column of several engines. */
static void draw_load(struct pen pen, const struct column_sum sums[], int here)
{
    int width = pen.end - pen.x;
    double top = 1;
    for (int x = 0; x < width; x++)
        top = fmax(top, sums[x].busy_ns / sums[x].recorded_ns);
    for (int x = 0; x < width; x++) {
        if (sums[x].busy_ns > 0)
            pen_level(&pen, x == here ? STYLE_STRONG : STYLE_BUSY,
                      sums[x].busy_ns / sums[x].recorded_ns / top, 0, 1);
        else
            pen_repeat(&pen, STYLE_TRACK, sums[x].recorded_ns > 0 ? paint_glyph(GLYPH_DOT) : " ",
                       1);
    }
}

static void draw_marks(struct axis *axis, const struct column_sum sums[], int width)
{
    for (int x = 0; x < width; x++) {
        const struct column_sum *sum = &sums[x];
        bool is_up = has(sum, MARK_FINDING);
        struct pen pen = { axis->pen.x + x, axis->pen.y, axis->pen.end };
        if (has(sum, MARK_START) || has(sum, MARK_END))
            axis_write(axis, x, STYLE_STRONG,
                       paint_glyph(!has(sum, MARK_END)     ? GLYPH_START
                                   : !has(sum, MARK_START) ? GLYPH_EXIT
                                                           : GLYPH_RESTART));
        else if (is_up && x && !has(sum - 1, MARK_FINDING))
            axis_write(axis, x, STYLE_WARNING, "!");
        else if (sum->recorded_ns > 0 && !axis->taken[x])
            pen_text(&pen, is_up ? STYLE_BLOCKED : STYLE_FRAME,
                     paint_glyph(is_up ? GLYPH_HEAVY_RULE : GLYPH_RULE));
    }
}

/* Just before the column, since 1970 by the local clock, in which days and hours are round numbers.
 */
static time_t local_seconds(const struct strip *strip, int column)
{
    time_t seconds = (time_t)((strip_wall_at(strip, edge_of(strip, column)) - 1) / NS_PER_S);
    return seconds + clock_local_offset(seconds);
}

/* A label starts at its time. Those of midnight name the day. */
static void write_ticks(const struct strip *strip, struct axis *axis, time_t step,
                        const struct column_sum *under)
{
    for (int x = 0; x < strip->plot.width; x++) {
        time_t tick = local_seconds(strip, x + 1) / step * step;
        if (tick <= local_seconds(strip, x))
            continue;
        struct tm time;
        char label[32];
        gmtime_r(&tick, &time);
        if (tick % DAY == 0)
            strftime(label, sizeof label, step > DAY ? "%b %-d " : "%a %-d ", &time);
        else
            strftime(label, sizeof label, step < MINUTE ? "%T " : "%R ", &time);
        TEXT_FORMAT(label, "%s%s", paint_glyph(GLYPH_TIME), label);
        enum style style = tick % DAY ? STYLE_DIM : STYLE_PLAIN;
        axis_write(axis, x, under && has(&under[x], MARK_FINDING) ? STYLE_BLOCKED : style, label);
    }
}

/* `under` has the columns whose marks the labels cover, or is null. */
static void write_times(const struct strip *strip, struct axis *axis,
                        const struct column_sum *under)
{
    static const int steps[] = { 1,        2,        5,         10,  15,      30,      MINUTE,
                                 120,      300,      600,       900, 1800,    HOUR,    2 * HOUR,
                                 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 7 * DAY, 28 * DAY };
    double seconds = (double)(edge_of(strip, 1) - edge_of(strip, 0)) / NS_PER_S;
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        /* "14:05" and "Mon 28" are shorter than "14:05:30". */
        if (steps[i] >= seconds * (LABEL_SPACING - 2 * (steps[i] >= MINUTE))) {
            write_ticks(strip, axis, MAX(steps[i], DAY), under);
            write_ticks(strip, axis, steps[i], under);
            return;
        }
    }
}

void strip_draw(struct strip *strip, struct rect rect)
{
    int width = MIN(rect.width - GUTTER - 1, WIDEST_AXIS);
    strip->plot = (struct rect){ rect.x + GUTTER, rect.y, width, width > 0 ? rect.height : 0 };
    if (strip->plot.height < 1)
        return;
    const struct position_span span = strip_span(strip);
    struct rect gutter = { rect.x + 1, rect.y, GUTTER - 1, rect.height };
    paint_paragraph(rect_take(&gutter, 1), STYLE_DIM, "busy");
    paint_paragraph(gutter, STYLE_DIM,
                    strip->is_complete ? chrome_span(span.to_ns - span.from_ns).text : "reading");
    if (is_empty(strip))
        return;

    struct column_sum sums[WIDEST_AXIS] = { 0 };
    struct axis marks = { .pen = pen_at(strip->plot, 1) },
                times = { .pen = pen_at(strip->plot, 2) };
    int here = column_of(strip, strip->position_ns);
    sum_up(strip, sums);
    draw_load(pen_at(strip->plot, 0), sums, here);
    struct axis *last = rect.height < STRIP_ROWS ? &marks : &times;
    axis_write(last, here, STYLE_BADGE, paint_glyph(GLYPH_UP));
    draw_marks(&marks, sums, width);
    if (strip_wall_at(strip, span.from_ns) != UNKNOWN)
        write_times(strip, last, last == &marks ? sums : NULL);
}
