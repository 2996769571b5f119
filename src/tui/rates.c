/* The tokens panel. */
#include <string.h>

#include "tui/chrome.h"
#include "tui/graph.h"
#include "tui/pictures.h"
#include "util/clock.h"
#include "util/text.h"

enum { LABEL_WIDTH = 8, RATE_WIDTH = 6, MARGINS = 4 };

const char *rates_why_none(const struct ui *ui)
{
    struct tokens_row row = ui_tokens(ui);
    const char *why = ui_feed(ui)->run.tokens_why;
    return why[0] && isnan(row.decode) && isnan(row.graphs) ? why : NULL;
}

int rates_wanted_rows(const struct ui *ui, int width)
{
    const char *why = rates_why_none(ui);
    return why ? MAX(1 + paint_wrapped_rows(why, width - MARGINS), TOKENS_ROWS) : ANY_ROWS;
}

static void add_state(struct headline *line, const struct ui *ui, const struct tokens_row *row)
{
    const struct feed *feed = ui_feed(ui);
    uint64_t idle_ns = feed_idle_ns(feed);
    if (ui->totals)
        headline_add(line, 0, TONE_PLAIN, "totals of %s",
                     chrome_span(feed->total.run.elapsed_ns).text);
    else if (idle_ns && figure(row->figures.open_step_ns) > 0 && feed->run.state != RUN_EXITED)
        headline_add(line, 0, TONE_PLAIN, "in one step for %s",
                     format_short(figure(row->figures.open_step_ns) / NS_PER_MS, UNIT_MILLIS).text);
    else if (idle_ns == UNKNOWN && feed->series.count && !isnan(row->steps))
        headline_add(line, 0, TONE_PLAIN, "no steps yet");
    else if (idle_ns && idle_ns != UNKNOWN)
        headline_add(line, 0, TONE_PLAIN, "idle for %s", chrome_span(idle_ns).text);
}

struct figures {
    struct tokens_row now, before;
};

static struct cell change_of(const struct figures *figures, const char *key)
{
    const struct column *column = table_column(&tokens_table, key);
    return format_change(column_number(column, &figures->now),
                         column_number(column, &figures->before), column->unit);
}

/* `add` gives a phrase for each of the keys that has a figure, and this puts its change after it.
 */
static void add_phrases(struct headline *line, const struct figures *figures, int rank,
                        void (*add)(struct headline *, const struct tokens_row *), const char *key,
                        const char *next_key)
{
    struct phrase *phrase = &line->at[line->count];
    add(line, &figures->now);
    for (; key && phrase < line->at + line->count; key = next_key, next_key = NULL) {
        if (!column_is_known(table_column(&tokens_table, key), &figures->now))
            continue;
        if (change_of(figures, key).text[0])
            TEXT_FORMAT(phrase->text, "%s %s", phrase->text, change_of(figures, key).text);
        phrase++->rank += rank;
    }
}

static void add_title(struct frame *frame, const struct ui *ui, const struct figures *of)
{
    struct headline *line = &frame->figures;
    headline_add(&frame->title, 0, TONE_STRONG, tokens_are_graphs(&of->now) ? "GRAPHS" : "TOKENS");
    add_state(&frame->title, ui, &of->now);
    add_phrases(line, of, 0, headline_add_waiting, "waiting", NULL);
    add_phrases(line, of, 0, headline_add_cache, "cached_pct", NULL);
    add_phrases(line, of, 0, headline_add_drafts, "accepted_pct", NULL);
    add_phrases(line, of, 0, headline_add_serving, "sequences_per_step", "outside_pct");
}

static struct headline aside_of(const struct figures *of, enum phase phase)
{
    struct headline line = { 0 };
    if (phase == PHASE_DECODE)
        add_phrases(&line, of, 0, headline_add_limit, "of_limit_pct", NULL);
    if (phase == PHASE_PREFILL) {
        add_phrases(&line, of, 1, headline_add_prefill_limit, "prefill_of_limit_pct", NULL);
        add_phrases(&line, of, 0, headline_add_first_token, "first_token_ms", NULL);
    }
    if ((phase == PHASE_PREFILL) == (of->now.step_phase == phase_names[PHASE_PREFILL]))
        add_phrases(&line, of, 1, headline_add_steps, "step_p50_ms", "step_p99_ms");
    if (phase == PHASE_DECODE)
        add_phrases(&line, of, 3, headline_add_gaps, "gap_p50_ms", "gap_p99_ms");
    if (phase == PHASE_PREFILL)
        add_phrases(&line, of, 1, headline_add_queue, "queue_ms", NULL);
    return line;
}

static const char *const rate_keys[PHASES] = {
    [PHASE_DECODE] = "decode_per_s",
    [PHASE_PREFILL] = "prefill_per_s",
    [PHASE_GRAPH] = "graphs_per_s",
};

/* A line of figures, and their past under it. */
static void draw_rate(const struct ui *ui, struct rect rect, enum phase phase,
                      const struct figures *figures)
{
    const struct feed *feed = ui_feed(ui);
    const struct phase_feed *of = &feed->phases[phase];
    const struct column *column = table_column(&tokens_table, rate_keys[phase]);
    bool is_old = !ui->totals && (!of->seen || feed_age_ns(feed, of->step_at_ns));
    double rate = column_number(column, &figures->now);
    struct cell value, change = change_of(figures, rate_keys[phase]);
    TEXT_FORMAT(value.text, "%s%s", figures->now.estimated && !isnan(rate) ? "~" : "",
                format_short(rate, UNIT_NUMBER).text);
    struct pen pen = pen_at(rect_take(&rect, 1), 0);
    pen_field(&pen, style_of_phase(phase), phase == PHASE_GRAPH ? "graphs" : phase_names[phase],
              LABEL_WIDTH - 1, false);
    pen_field(&pen, is_old ? STYLE_DIM : STYLE_STRONG, value.text, RATE_WIDTH, true);
    pen_text(&pen, is_old ? STYLE_DIM : STYLE_PLAIN, phase == PHASE_GRAPH ? " /s " : " tok/s ");
    pen_text(&pen, STYLE_CHANGE, change.text);
    pen.x += change.text[0] ? 2 : 1;
    struct headline aside = aside_of(figures, phase);
    pen_headline(&pen, is_old ? STYLE_DIM : STYLE_PLAIN, &aside, false);
    graph_draw(rect, &(struct graph){ &feed->series, phase, style_of_phase(phase),
                                      .has_limit = phase == PHASE_DECODE,
                                      .baseline = column_number(column, &figures->before) });
}

/* The rates share one time axis, which is under the lower graph. */
static void draw_rates(const struct ui *ui, struct rect inside, const struct figures *figures)
{
    int spare = inside.height - 2, axis_rows = spare >= 2;
    int prefill_rows = spare >= 4 ? MAX((spare - 1) * 3 / 10, 1) : 0;
    struct rect last_line = rect_take_last(&inside, !prefill_rows && spare >= 0);
    graph_draw_time(rect_take_last(&inside, axis_rows), &ui_feed(ui)->series);
    draw_rate(ui, prefill_rows ? rect_take_last(&inside, 1 + prefill_rows) : last_line,
              PHASE_PREFILL, figures);
    draw_rate(ui, inside, PHASE_DECODE, figures);
}

static void draw_large(struct rect rect, const struct figures *figures)
{
    enum phase phase = tokens_are_graphs(&figures->now) ? PHASE_GRAPH : PHASE_DECODE;
    double rate = column_number(table_column(&tokens_table, rate_keys[phase]), &figures->now);
    struct cell number = format_short(rate, UNIT_NUMBER);
    rect_take(&rect, 1);
    struct pen pen = pen_at(rect, LARGE_ROWS - 1);
    pen_text(&pen, STYLE_STRONG, figures->now.estimated ? "~" : "");
    pen.x =
        rect.x + SCALE_WIDTH + paint_large(graph_plot(rect), style_of_phase(phase), number.text);
    pen_text(&pen, STYLE_STRONG, number.text + strspn(number.text, "0123456789."));
    pen_text(&pen, STYLE_STRONG, phase == PHASE_GRAPH ? " graphs/s  " : " tok/s  ");
    pen_text(&pen, STYLE_CHANGE, change_of(figures, rate_keys[phase]).text);
}

void rates_draw(const struct panel *panel, struct rect rect)
{
    const struct ui *ui = panel->ui;
    const struct figures figures = { ui_tokens(ui), ui_tokens_before(ui) };
    struct frame frame = panel->look.frame;
    add_title(&frame, ui, &figures);
    struct rect inside =
        rect_inset(rect.height >= TOKENS_ROWS ? frame_draw(rect, &frame) : rect, 1);
    if (ui->zoomed && inside.height >= 3 * (LARGE_ROWS + 1) && !rates_why_none(ui))
        draw_large(rect_take(&inside, LARGE_ROWS + 2), &figures);
    if (rates_why_none(ui)) {
        paint_paragraph(inside, STYLE_PLAIN, rates_why_none(ui));
    } else if (tokens_are_graphs(&figures.now)) {
        graph_draw_time(rect_take_last(&inside, inside.height > 2), &ui_feed(ui)->series);
        draw_rate(ui, inside, PHASE_GRAPH, &figures);
    } else {
        draw_rates(ui, inside, &figures);
    }
}
