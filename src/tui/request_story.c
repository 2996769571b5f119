/* One request from its arrival to its end: in words, and as its parts along an axis of time. */
#include "tui/chart.h"
#include "tui/parts.h"
#include "tui/pictures.h"
#include "util/clock.h"
#include "util/text.h"

enum { NAME_WIDTH = 8, FIGURE_WIDTH = 7, NOTE_WIDTH = 30, NOTES_FROM_WIDTH = 100, AXIS_ROWS = 2 };

struct words {
    char text[TEXT_FORMAT_MAX];
};

PRINTF_LIKE(2) static void say(struct words *words, const char *format, ...)
{
    struct cell more;
    va_list arguments;
    va_start(arguments, format);
    text_vformat(more.text, sizeof more.text, format, arguments);
    va_end(arguments);
    TEXT_FORMAT(words->text, "%s%s", words->text, more.text);
}

static struct cell span_of(double ns)
{
    return paint_micro(format_short(ns / NS_PER_MS, UNIT_MILLIS).text);
}

/* From its first step, if its arrival was not seen. */
static double first_token_ns(const struct request *request)
{
    return figure(request->total_ns == UNKNOWN ? request->first_token_ns : request->ttft_ns);
}

static void say_client(struct words *words, const struct request *request)
{
    if (request->client[0])
        say(words, " from %s", request->client);
    if (request->client_process[0])
        say(words, " (%s)", request->client_process);
}

static void say_arrival(struct words *words, const struct request_row *row,
                        const struct snapshot *total)
{
    const struct request *request = &row->request;
    if (row->at[0]) {
        say(words, "%s at %s.%03u", row->unseen ? "Began" : "Arrived", row->at,
            (unsigned)(request->wall_ns % NS_PER_S / NS_PER_MS));
        say_client(words, request);
        if (figure(request->pause_ns) > 0)
            say(words, ", %s after its last answer", span_of(figure(request->pause_ns)).text);
        say(words, ". ");
    }
    if (request->behind == UNKNOWN)
        return;
    say(words, "Waited %s, longest behind request %.0f",
        span_of(or_zero(request->queue_ns) + or_zero(request->shared_ns)).text,
        figure(request->behind));
    FOR_EACH (other, total->requests) {
        if (other->id != request->behind)
            continue;
        say_client(words, other);
        if (other->prompt_tokens != UNKNOWN)
            say(words, ", with %.0f prompt tokens%s", figure(other->prompt_tokens),
                other->state == REQUEST_PREFILL ? " so far" : "");
    }
    say(words, ". ");
}

static void say_course(struct words *words, const struct request_row *row)
{
    const struct request *request = &row->request;
    if (request->state == REQUEST_PREFILL && row->progress_pct < 100) {
        say(words, "Its own prompt is at %.0f%% of %.0f tokens", floor(row->progress_pct),
            figure(request->sent_tokens) - or_zero(request->truncated_tokens));
        if (request->eta_ns != UNKNOWN)
            say(words, ", with ~%s left", span_of(figure(request->eta_ns)).text);
        say(words, ". ");
    }
    if (!isnan(first_token_ns(request)))
        say(words, "First token %s after its %s. ", span_of(first_token_ns(request)).text,
            row->unseen ? "first step" : "arrival");
    if (request->outcome == OUTCOME_FINISHED && !row->unseen)
        say(words, "Finished after %s. ", span_of(figure(request->total_ns)).text);
    if (figure(request->unread_ns) > 0)
        say(words, "Its answer waited %s for its client to read it. ",
            span_of(figure(request->unread_ns)).text);
}

static void say_trouble(struct words *words, const struct request_row *row)
{
    const struct request *request = &row->request;
    if (row->estimated)
        say(words, "These are estimates: it was seen in part, or maybe confused with another. ");
    if (row->dropped > 0)
        say(words, "Truncated: the model never saw %.0f of its %s prompt tokens. ", row->dropped,
            format_short(figure(request->sent_tokens), UNIT_ID).text);
    if (request->outcome != OUTCOME_CANCELLED && request->outcome != OUTCOME_LOST)
        return;
    say(words,
        request->outcome == OUTCOME_LOST ? "Lost with the engine" : "Cancelled by its client");
    if (!row->unseen)
        say(words, " after %s", span_of(figure(request->total_ns)).text);
    if (figure(request->model_ns) > 0)
        say(words, ", which wasted %s of the model's time",
            span_of(figure(request->model_ns)).text);
    say(words, ".");
}

static void draw_words(struct rect *room, enum style style, const struct words *words)
{
    struct rect rect = rect_take(room, paint_wrapped_rows(words->text, room->width - 2));
    paint_paragraph(rect_inset(rect, 1), style, words->text);
}

void request_draw_words(struct rect *room, const struct request_row *row,
                        const struct snapshot *total)
{
    struct words story = { "" }, trouble = { "" };
    say_arrival(&story, row, total);
    say_course(&story, row);
    say_trouble(&trouble, row);
    draw_words(room, STYLE_PLAIN, &story);
    draw_words(room, STYLE_WARNING, &trouble);
}

/* Others' prompts come both before and after its first token. Its TTFT tells how much of each. */
static double shared_later_ns(const struct request *request)
{
    double ns = -first_token_ns(request);
    for (enum time_part part = 0; part <= TIME_PREFILL; part++)
        ns += or_zero(request_part(request, part));
    return ns > 0 ? MIN(ns, or_zero(request->shared_ns)) : 0;
}

/* At least one cell, so that no part is missed. */
static void draw_stretch(struct pen plot, enum time_part part, double from, double share)
{
    int width = plot.end - plot.x, first = MIN((int)lround(width * from), width - 1);
    plot.x += first;
    if (share > 0 && width > 0)
        parts_draw_cells(&plot, part, MAX((int)lround(width * (from + share)) - first, 1), false);
}

void request_draw_parts(struct rect *room, bool is_boxed, const struct request_row *row)
{
    const struct request *request = &row->request;
    if (!row->largest_part)
        return;
    int rows = 0;
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        rows += figure(request_part(request, part)) > 0;
    struct frame frame = { .is_boxed = is_boxed };
    headline_add(&frame.title, 0, TONE_STRONG, "TIME SINCE ITS %s",
                 row->unseen ? "FIRST STEP" : "ARRIVAL");
    struct rect inside =
        rect_inset(frame_draw(rect_take(room, 1 + rows + AXIS_ROWS + is_boxed), &frame), 1);
    bool has_notes = inside.width >= NOTES_FROM_WIDTH;
    int left = NAME_WIDTH + 2 * FIGURE_WIDTH + 1 + has_notes * NOTE_WIDTH;

    double all_ns = request_seen_ns(request), later = shared_later_ns(request) / all_ns, from = 0;
    double first_token = -later;
    for (enum time_part part = 0; part <= TIME_PREFILL; part++)
        first_token += or_zero(request_part(request, part)) / all_ns;
    for (enum time_part part = 0; part < TIME_PARTS; part++) {
        double ns = or_zero(request_part(request, part)), share = ns / all_ns;
        from += part == TIME_DECODE ? later : 0;
        if (!(ns > 0))
            continue;
        struct pen pen = pen_at(rect_take(&inside, 1), 0), plot = { pen.x + left, pen.y, pen.end };
        enum style style = part == request_largest_part(request) ? STYLE_STRONG : STYLE_PLAIN;
        pen_field(&pen, style, time_part_names[part], NAME_WIDTH, false);
        if (has_notes)
            pen_field(&pen, STYLE_DIM, parts_meaning(part), NOTE_WIDTH, false);
        pen_field(&pen, style, span_of(ns).text, FIGURE_WIDTH, true);
        pen_field(&pen, style, format_short(100 * share, UNIT_PERCENT).text, FIGURE_WIDTH, true);
        if (part == TIME_SHARED) {
            draw_stretch(plot, part, first_token, later);
            share -= later;
        }
        draw_stretch(plot, part, from, share);
        from += share;
    }
    chart_time_axis((struct rect){ inside.x + left, inside.y, inside.width - left, inside.height },
                    all_ns);
}
