#include "tui/rates.h"

#include "tui/chrome.h"
#include "util/clock.h"
#include "util/text.h"

enum {
    LABEL_WIDTH = 8,
    RATE_WIDTH = 6,
    UNIT_WIDTH = 8,
    WIDE = 70,
    WIDE_ASIDE = 29,
    ASIDE_ROWS = 2
};

const char *rates_why_none(const struct ui *ui)
{
    struct tokens_row row = ui_tokens(ui);
    const char *why = ui_feed(ui)->run.tokens_why;
    return why[0] && isnan(row.decode) && isnan(row.graphs) ? why : NULL;
}

int rates_wanted_rows(const struct ui *ui, int width)
{
    const char *why = rates_why_none(ui);
    int rows = why ? 1 + paint_wrapped_rows(why, width - 1) : 0;
    return MAX(rows, TOKENS_ROWS);
}

static void add_state(struct headline *line, const struct ui *ui, const struct tokens_row *row)
{
    const struct feed *feed = ui_feed(ui);
    uint64_t idle_ns = feed_idle_ns(feed);
    if (ui->totals)
        headline_add(line, 0, TONE_PLAIN, "totals of %s",
                     chrome_span(feed->total.run.elapsed_ns).text);
    else if (idle_ns && row->open_step_ms > 0 && feed->run.state != RUN_EXITED)
        headline_add(line, 0, TONE_PLAIN, "in one step for %s",
                     format_short(row->open_step_ms, UNIT_MILLIS).text);
    else if (idle_ns == UNKNOWN && feed->points && !isnan(row->steps))
        headline_add(line, 0, TONE_PLAIN, "no steps yet");
    else if (idle_ns && idle_ns != UNKNOWN)
        headline_add(line, 0, TONE_PLAIN, "idle for %s", chrome_span(idle_ns).text);
}

static void draw_title(const struct ui *ui, struct pen pen, const struct tokens_row *row)
{
    struct headline name = { 0 }, figures = { 0 };
    headline_add(&name, 0, TONE_PLAIN, "%s", tokens_are_graphs(row) ? "GRAPHS" : "TOKENS");
    add_state(&name, ui, row);
    if (pen.end - pen.x < WIDE)
        headline_add_steps(&figures, row);
    headline_add_waiting(&figures, row);
    headline_add_cache(&figures, row);
    headline_add_drafts(&figures, row);
    headline_add_serving(&figures, row);
    pen_fill(pen, STYLE_TITLE);
    pen.x++;
    pen.end--;
    pen_headline(&pen, STYLE_TITLE, &name, false);
    pen_headline(&pen, STYLE_TITLE, &figures, true);
}

/* The newest point is on the right. Returns the highest rate in view. */
static double draw_history(const struct feed *feed, enum phase phase, struct rect rect)
{
    double peak = 0;
    for (int back = 0; back < rect.width; back++)
        peak = fmax(peak, feed_rate(feed, phase, (uint64_t)back));
    /* Room at the top keeps the two graphs apart. */
    double full = peak * 8 * rect.height / (8 * rect.height - 1);
    for (int row = 0; row < rect.height; row++) {
        struct pen pen = pen_at(rect, row);
        for (int back = rect.width - 1; back >= 0; back--) {
            double rate = feed_rate(feed, phase, (uint64_t)back);
            if (rate > 0)
                pen_level(&pen, STYLE_DECODE + phase, rate / full, row, rect.height);
            else
                pen_repeat(&pen, STYLE_DIM, row + 1 == rect.height ? paint_glyph(GLYPH_DOT) : " ",
                           1);
        }
    }
    return peak;
}

static void draw_figure(struct pen *pen, enum style style, const char *label, const char *value,
                        const char *unit)
{
    pen->x++;
    pen_field(pen, style == STYLE_STRONG ? STYLE_PLAIN : style, label, LABEL_WIDTH - 1, false);
    pen_field(pen, style, value, RATE_WIDTH + 1, true);
    pen_field(pen, style == STYLE_STRONG ? STYLE_PLAIN : style, unit, UNIT_WIDTH, false);
}

static void draw_rate(const struct ui *ui, struct rect rect, enum phase phase, double rate,
                      bool is_estimate, const struct headline aside[ASIDE_ROWS])
{
    const struct feed *feed = ui_feed(ui);
    const struct phase_feed *of = &feed->phases[phase];
    bool is_old = !ui->totals && (!of->seen || feed_age_ns(feed, of->step_at_ns));
    const char *unit = phase == PHASE_GRAPH ? " /s" : " tok/s";
    struct cell value;
    TEXT_FORMAT(value.text, "%s%s", is_estimate && !isnan(rate) ? "~" : "",
                format_short(rate, UNIT_NUMBER).text);
    struct pen pen = pen_at(rect, 0);
    draw_figure(&pen, is_old ? STYLE_DIM : STYLE_STRONG,
                phase == PHASE_GRAPH ? "graphs" : phase_names[phase], value.text, unit);

    int graph_end = rect.x + rect.width - (rect.width >= WIDE ? WIDE_ASIDE : 0) - 1;
    double peak =
        draw_history(feed, phase, (struct rect){ pen.x, rect.y, graph_end - pen.x, rect.height });
    for (int row = 0; row < ASIDE_ROWS; row++) {
        pen = pen_at(rect, row);
        pen.x = graph_end + 2;
        pen_headline(&pen, is_old ? STYLE_DIM : STYLE_PLAIN, &aside[row], false);
    }

    struct pen below = pen_at(rect, 1);
    if (peak > 0)
        draw_figure(&below, STYLE_DIM, "peak", format_short(peak, UNIT_NUMBER).text, "");
}

void rates_draw(const struct ui *ui, struct rect rect)
{
    struct tokens_row row = ui_tokens(ui);
    if (rect.height >= TOKENS_ROWS) {
        draw_title(ui, pen_at(rect, 0), &row);
        rect.y++;
        rect.height--;
    }
    struct headline steps[ASIDE_ROWS] = { 0 }, prompts[ASIDE_ROWS] = { 0 };
    bool only_prefill = row.step_phase == phase_names[PHASE_PREFILL];
    headline_add_first_token(prompts, &row);
    headline_add_steps(only_prefill ? prompts : steps, &row);
    headline_add_gaps(&steps[1], &row);
    headline_add_queue(&prompts[1], &row);

    if (rates_why_none(ui)) {
        paint_paragraph((struct rect){ rect.x + 1, rect.y, rect.width - 1, rect.height },
                        STYLE_PLAIN, rates_why_none(ui));
    } else if (tokens_are_graphs(&row)) {
        draw_rate(ui, rect, PHASE_GRAPH, row.graphs_per_s, false, steps);
    } else {
        struct rect upper = { rect.x, rect.y, rect.width, (rect.height + 1) / 2 };
        struct rect lower = { rect.x, rect.y + upper.height, rect.width, rect.height / 2 };
        draw_rate(ui, upper, PHASE_DECODE, row.decode_per_s, row.estimated, steps);
        draw_rate(ui, lower, PHASE_PREFILL, row.prefill_per_s, row.estimated, prompts);
    }
}
