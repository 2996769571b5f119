#include "tui/chrome.h"

#include <string.h>

#include "tui/keys.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/end.h"

enum { CLOCK_FROM_WIDTH = 60, NAME_FROM_WIDTH = 50, MESSAGE_ROWS = 4, LAST_KEY_RANK = 13 };

struct cell chrome_span(uint64_t ns)
{
    struct cell cell;
    double seconds = (double)ns / NS_PER_S;
    if (seconds < 119.5)
        TEXT_FORMAT(cell.text, "%.*f s", ns && seconds < 0.95, seconds);
    else if (seconds < 120 * 60)
        TEXT_FORMAT(cell.text, "%.0f min", seconds / 60);
    else if (seconds < 72 * 3600)
        TEXT_FORMAT(cell.text, "%.0f h", seconds / 3600);
    else
        TEXT_FORMAT(cell.text, "%.0f days", seconds / 86400);
    return cell;
}

static struct cell moment_beside(uint64_t wall_ns, uint64_t other_ns)
{
    const struct cell date = format_date(wall_ns, true), other = format_date(other_ns, true);
    bool is_same_day = strncmp(date.text, other.text, strlen("YYYY-MM-DD")) == 0;
    return is_same_day ? format_clock(wall_ns, true) : date;
}

struct cell chrome_moment(uint64_t wall_ns)
{
    return moment_beside(wall_ns, clock_read(CLOCK_REALTIME));
}

struct cell chrome_period(uint64_t from_ns, uint64_t to_ns)
{
    struct cell cell;
    TEXT_FORMAT(cell.text, "%s to %s", chrome_moment(from_ns).text,
                moment_beside(to_ns, from_ns).text);
    return cell;
}

struct cell chrome_advise_once(const char *why, bool *advised)
{
    struct cell cell;
    TEXT_SET(cell.text, why ? why : "");
    char *advice = strstr(cell.text, "sudo");
    if (advice && *advised) {
        while (advice > cell.text && !strchr(":;", *advice))
            advice--;
        if (advice > cell.text)
            *advice = '\0';
    }
    *advised |= advice != NULL;
    return cell;
}

/* The op panel says it already, when the cause is the same. The note is the first to give way on a
 * small screen, so it leaves any advice to the panels. */
static struct cell source_note(const struct ui *ui)
{
    const struct run *run = &ui_feed(ui)->run;
    if (run->end == END_OUT_OF_MEMORY)
        return end_account(&ui_feed(ui)->total);
    if (ui_can_inject(ui))
        return (
            struct cell){ "Press H to put ggmltop's hook into this engine, for tokens and ops" };
    bool advised = strstr(run->tokens_why, "sudo") || strstr(run->ops_why, "sudo") ||
                   strstr(run->threads_why, "sudo") || strstr(run->syscalls_why, "sudo");
    return chrome_advise_once(strcmp(run->source_why, run->ops_why) != 0 ? run->source_why : "",
                              &advised);
}

int chrome_header_rows(const struct ui *ui, int width)
{
    return 2 + paint_wrapped_rows(source_note(ui).text, width - 1);
}

/* Takes its room off the pen's end. */
static void draw_at_end(struct pen *pen, enum style style, const char *text)
{
    int width = paint_width(text);
    if (width && width <= pen->end - pen->x) {
        pen_text(&(struct pen){ pen->end - width, pen->y, pen->end }, style, text);
        pen->end -= width + 1;
    }
}

static void draw_time(struct pen *pen, enum style style, const char *prefix, uint64_t wall_ns)
{
    char text[48];
    TEXT_FORMAT(text, "%s%s", prefix, chrome_moment(wall_ns).text);
    if (wall_ns != UNKNOWN)
        draw_at_end(pen, style, text);
}

static void draw_end(struct pen *pen, const struct run *run, bool waits)
{
    struct cell badge;
    TEXT_FORMAT(badge.text, " %s, waiting for another ", end_phrase(run).text);
    if (!waits || paint_width(badge.text) > pen->end - pen->x)
        TEXT_FORMAT(badge.text, " %s ", end_phrase(run).text);
    draw_at_end(pen, STYLE_BADGE, badge.text);
}

static void draw_badges(const struct ui *ui, struct pen *pen)
{
    const struct feed *feed = ui_feed(ui);
    bool is_waiting = feed->latest.run.state == RUN_WAITING;
    if (ui->paused && !ui->settings.can.seek)
        draw_at_end(pen, STYLE_BADGE, " paused ");
    char link[sizeof feed->run.link + 2];
    TEXT_FORMAT(link, " %s ", feed->latest.run.link);
    if (feed->latest.run.link[0])
        draw_at_end(pen, STYLE_BADGE, link);
    else if (feed->run.state == RUN_STOPPED && !is_waiting)
        draw_at_end(pen, STYLE_BADGE, " stopped ");
    else if (feed->has_engine && (feed->run.state == RUN_EXITED || is_waiting))
        draw_end(pen, &feed->run, is_waiting && !ui->ended);
    else if (ui->ended && !ui->settings.can.seek)
        draw_at_end(pen, STYLE_BADGE, " ended ");
    draw_at_end(pen, STYLE_STRONG, ui->status);
    if (ui->baseline.is_set)
        draw_time(pen, STYLE_CHANGE, "vs ", ui->baseline.feed.latest.run.wall_ns);
}

static struct pen inset(struct rect rect, int row)
{
    struct pen pen = pen_at(rect, row);
    return rect.width > 20 ? (struct pen){ pen.x + 1, pen.y, pen.end - 1 } : pen;
}

static void draw_past(struct pen *pen, uint64_t wall_ns)
{
    struct cell badge = { " PAST " };
    uint64_t now_ns = clock_read(CLOCK_REALTIME);
    if (wall_ns < now_ns)
        TEXT_FORMAT(badge.text, " PAST: %s ago ", chrome_span(now_ns - wall_ns).text);
    pen_text(pen, STYLE_BADGE, badge.text);
    pen->x += 2;
}

void chrome_draw_header(const struct ui *ui, struct rect rect)
{
    const struct feed *feed = ui_feed(ui);
    struct pen first = inset(rect, 0), second = inset(rect, 1);
    if (ui->is_past)
        draw_past(&first, feed->latest.run.wall_ns);
    else if (rect.width >= NAME_FROM_WIDTH)
        pen_text(&first, style_of_phase(PHASE_DECODE), "ggmltop  ");
    if (rect.width >= CLOCK_FROM_WIDTH)
        draw_time(&first, STYLE_PLAIN, " ", feed->latest.run.wall_ns);
    else if (ui->settings.can.seek && !ui_shows_now(ui))
        draw_time(&second, STYLE_PLAIN, " ", feed->latest.run.wall_ns);
    draw_badges(ui, rect.height > 1 ? &second : &first);

    struct headline who = { 0 }, setup = { 0 }, how = { 0 };
    if (feed->has_engine) {
        headline_add_target(&who, &feed->run);
        headline_add_setup(&setup, &feed->total.setup);
        headline_add_engine(&how, &feed->run);
        headline_add_cost(&how, ui_delta(ui));
    } else {
        headline_add_name(&who, 0, TONE_STRONG, feed->run.host);
        headline_add_name(&who, 0, TONE_STRONG, "waiting for an inference process");
    }
    pen_headline(&first, STYLE_PLAIN, &who, false);
    /* Apart, so that no name is cut to make room for them. */
    pen_headline(&first, STYLE_PLAIN, &setup, false);
    pen_headline(&second, STYLE_PLAIN, &how, false);
    paint_paragraph((struct rect){ rect.x + 1, rect.y + 2, rect.width - 1, rect.height - 2 },
                    ui_can_inject(ui) ? STYLE_STRONG : STYLE_DIM, source_note(ui).text);
}

/* A click on it presses `code`, unless that is 0. */
static void add_hint(struct ui *ui, struct pen *pen, const char *names, const char *label, int code)
{
    int x = pen->x;
    char name[16];
    text_clean(name, sizeof name, names, strcspn(names, " "));
    pen_text(pen, STYLE_STRONG, name);
    pen->x++;
    pen_text(pen, STYLE_DIM, label);
    *LIST_ADD(ui->hints) = (struct hint){ { x, pen->y, pen->x - x, 1 }, code };
    pen->x += 2;
}

/* All of a rank, or none. */
static void draw_hints(struct ui *ui, struct pen pen)
{
    if (ui->page == PAGE_ENGINES)
        add_hint(ui, &pen, "Enter", "Watch", '\r');
    const struct occasions now = keys_occasions(ui);
    int widths[LAST_KEY_RANK + 2] = { 0 }, rank = 0;
    for (const struct key *key = keys; key->names; key++)
        if (key->label && now.holds[key->when])
            widths[key->rank] += (int)(strcspn(key->names, " ") + strlen(key->label)) + 3;
    for (int used = widths[0] - 2; rank < LAST_KEY_RANK; rank++)
        if ((used += widths[rank + 1]) > pen.end - pen.x)
            break;
    for (const struct key *key = keys; key->names; key++)
        if (key->rank <= rank && key->label && now.holds[key->when])
            add_hint(ui, &pen, key->names, key->label, key->codes[0]);
}

static void draw_input(const struct ui *ui, struct pen *pen, const char *label, const char *tail)
{
    pen_text(pen, STYLE_PLAIN, label);
    while (*tail && paint_width(tail) >= pen->end - pen->x)
        tail++;
    pen_text(pen, STYLE_STRONG, tail);
    pen_repeat(pen, ui->typing ? STYLE_CURSOR : STYLE_PLAIN, " ", 1);
    pen->x++;
}

static void draw_message(struct rect above, const char *message)
{
    int rows = MIN(paint_wrapped_rows(message, above.width - 2), MIN(MESSAGE_ROWS, above.height));
    struct rect rect = { 0, above.height - rows, above.width, rows };
    for (int row = 0; row < rows; row++)
        pen_repeat(&(struct pen){ 0, rect.y + row, rect.width }, STYLE_BADGE, " ", rect.width);
    paint_paragraph((struct rect){ 1, rect.y, rect.width - 2, rows }, STYLE_BADGE, message);
}

void chrome_draw_footer(struct ui *ui, struct rect rect)
{
    ui->hints.count = 0;
    struct pen pen = pen_at(rect, 0);
    pen.x += rect.width > 20;
    if (ui->typing == TYPING_TIME)
        draw_input(ui, &pen, "Go to: ", ui->typed_time);
    else if (ui->typing || (ui->filter[0] && ui->page == PAGE_MAIN))
        draw_input(ui, &pen, "Filter: ", ui->filter);
    if (!ui->typing) {
        draw_hints(ui, pen);
    } else if (ui->typing == TYPING_TIME) {
        draw_at_end(&pen, STYLE_DIM, "14:05, yesterday 14:05, 2026-12-28 14:05, 2h ago ");
    } else if (pen.end - pen.x > 22) {
        add_hint(ui, &pen, "Enter", "Keep", 0);
        add_hint(ui, &pen, "Esc", "Clear", 0);
    }
    draw_message((struct rect){ 0, 0, rect.width, rect.y },
                 ui->message[0] ? ui->message : ui->failure);
}
