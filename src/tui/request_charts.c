/* Pictures of requests. */
#include "tui/chart.h"
#include "tui/pictures.h"
#include "util/clock.h"
#include "util/text.h"

enum {
    SHORTEST_CHART = 5, /* with its title and its axis */
    TALLEST_HISTOGRAM = 14,
    SIDE_BY_SIDE_WIDTH = 70,
};

static void add_quantile(struct frame *frame, const char *name, double ms)
{
    headline_add(&frame->figures, (int)frame->figures.count, TONE_PLAIN, "%s %s", name,
                 format_short(ms, UNIT_MILLIS).text);
}

static void draw_histogram(struct rect rect, struct frame frame, const char *name, enum phase phase,
                           const struct histogram *latency)
{
    frame.title.count = frame.figures.count = 0;
    headline_add(&frame.title, 0, TONE_STRONG, "%s", name);
    add_quantile(&frame, "p50", histogram_quantile_ns(latency, 0.5) / NS_PER_MS);
    add_quantile(&frame, "p99", histogram_quantile_ns(latency, 0.99) / NS_PER_MS);
    chart_histogram(frame_draw(rect, &frame), style_of_phase(phase), latency, 1);
}

static void draw_ttft(struct rect rect, struct frame frame, const struct snapshot *total)
{
    const struct percentiles ms = service_summarise(total).ttft_ms;
    headline_add(&frame.title, 0, TONE_STRONG, "TTFT");
    add_quantile(&frame, "p50", ms.p50);
    add_quantile(&frame, "p95", ms.p95);
    chart_histogram(frame_draw(rect, &frame), STYLE_PREFILL, &total->waits.ttft, NS_PER_US);
}

void request_draw_gaps(const struct panel *panel, struct rect rect)
{
    draw_histogram(rect, panel->look.frame, "TOKEN GAP", PHASE_DECODE,
                   &ui_feed(panel->ui)->total.tokens.gap_latency);
}

int request_draw_histograms(struct rect room, bool is_boxed, const struct snapshot *total)
{
    bool is_wide = room.width >= SIDE_BY_SIDE_WIDTH;
    int rows = MIN(room.height / (is_wide ? 3 : 4), TALLEST_HISTOGRAM);
    if (rows < SHORTEST_CHART || total->tokens.requests == UNKNOWN)
        return 0;
    struct rect first = { room.x, room.y, is_wide ? room.width / 2 : room.width, rows };
    struct rect gaps = { room.x, room.y + rows, room.width, rows };
    if (is_wide)
        gaps = (struct rect){ first.width, room.y, room.width - first.width, rows };
    const struct frame frame = { .is_boxed = is_boxed };
    if (histogram_count(&total->waits.ttft))
        draw_ttft(first, frame, total);
    else
        draw_histogram(first, frame, "FIRST TOKEN", PHASE_PREFILL,
                       &total->tokens.first_token_latency);
    draw_histogram(gaps, frame, "TOKEN GAP", PHASE_DECODE, &total->tokens.gap_latency);
    return gaps.y + rows - room.y;
}

/* Tokens a second in each slot, and returns how many there are. The last is only begun, and would
 * give a wild rate alone, so it joins the one before. */
static int pace_rates(const struct request *request, double rates[PACE_SLOTS])
{
    double slot_ns = figure(request->pace_ns), all_ns = figure(request->decode_ns);
    if (!(slot_ns > 0 && all_ns > 0))
        return 0;
    int count = (int)CLAMP(floor(all_ns / slot_ns), 1, PACE_SLOTS - 1);
    for (int i = 0; i < count - 1; i++)
        rates[i] = figure(request->pace[i]) * NS_PER_S / slot_ns;
    double tail = figure(request->pace[count - 1]);
    tail += all_ns >= slot_ns ? figure(request->pace[count]) : 0;
    rates[count - 1] = tail * NS_PER_S / (all_ns - (count - 1) * slot_ns);
    return count;
}

static void draw_pace(struct rect rect, const struct request *request)
{
    double rates[PACE_SLOTS], starts_ns[PACE_SLOTS], peak = 0;
    int count = pace_rates(request, rates);
    if (!count)
        return;
    for (int i = 0; i < count; i++) {
        peak = fmax(peak, rates[i]);
        starts_ns[i] = i * figure(request->pace_ns);
    }
    const struct cell label = format_short(peak, UNIT_NUMBER);
    chart_bars(rect, style_of_phase(PHASE_DECODE),
               &(struct bars){ count, rates, starts_ns, peak, label.text });
}

static void add_figure(struct headline *line, const char *label, const struct request_row *row,
                       const char *key)
{
    const struct column *column = table_column(&requests_table, key);
    if (column_is_known(column, row) &&
        (column_number(column, row) > 0 || column->unit == UNIT_COUNT))
        headline_add(line, (int)line->count, TONE_PLAIN, "%s %s", label,
                     format_cell(&requests_table, column, row).text);
}

void request_draw_detail(struct rect rect, bool is_boxed, const struct request_row *row,
                         const struct snapshot *total)
{
    struct headline lines[3] = { 0 };
    add_figure(&lines[0], "cached", row, "cached_tokens");
    add_figure(&lines[0], "prompt", row, "prompt_tokens");
    add_figure(&lines[0], "tokens", row, "decode_tokens");
    struct headline *second = &lines[rect.width < SIDE_BY_SIDE_WIDTH];
    if (!isnan(row->context_pct))
        headline_add(second, 0, TONE_PLAIN, "context %s%.0f of %.0f", row->estimated ? "~" : "",
                     figure(row->request.context_tokens), figure(row->request.context_size));
    add_figure(second, "worst gap", row, "worst_gap_ms");
    if (!row->largest_part)
        add_figure(&lines[2], "queue", row, "queue_ms");
    add_figure(&lines[2], "drafted", row, "drafts");
    add_figure(&lines[2], "kept", row, "accepted_pct");
    request_draw_words(&rect, row, total);
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        struct pen pen = pen_at(rect_inset(rect_take(&rect, lines[i].count > 0), 1), 0);
        pen_headline(&pen, STYLE_PLAIN, &lines[i], false);
    }
    request_draw_parts(&rect, is_boxed, row);
    if (rect.height < SHORTEST_CHART - 1 + is_boxed || !(figure(row->request.decode_tokens) > 0))
        return;
    struct frame frame = { .is_boxed = is_boxed };
    headline_add(&frame.title, 0, TONE_STRONG, "TOK/s SINCE ITS FIRST TOKEN");
    draw_pace(frame_draw(rect, &frame), &row->request);
}
