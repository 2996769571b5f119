#include "app/moves.h"

#include "tui/chrome.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/when.h"

enum { SLOW_PERCENT = 5 };

static bool find_wall(struct move *move, struct overview *overview __attribute__((unused)),
                      struct ui *ui)
{
    uint64_t near_ns = move->position_ns == UNKNOWN ? ui->strip.position_ns : move->position_ns;
    uint64_t wall_ns = strip_wall_at(&ui->strip, near_ns), sum_ns = near_ns + move->wall_ns;
    move->position_ns = wall_ns == UNKNOWN ? near_ns : sum_ns - MIN(wall_ns, sum_ns);
    return true;
}

static void tell_missing(struct ui *ui, uint64_t wall_ns, struct wall_span nearest)
{
    const stretch_list *all = ui->strip.stretches;
    if (nearest.from_ns && nearest.to_ns != UINT64_MAX)
        ui_tell(ui, "Nothing was recorded from %s",
                chrome_period(nearest.from_ns, nearest.to_ns).text);
    else
        ui_tell(ui, "%s was not recorded: there is %s", chrome_moment(wall_ns).text,
                chrome_period(strip_wall_at(&ui->strip, all->at[0].from_ns),
                              all->at[all->count - 1].wall_ns)
                    .text);
}

static bool find_typed(struct move *move, struct overview *overview __attribute__((unused)),
                       struct ui *ui)
{
    const stretch_list *all = ui->strip.stretches;
    const struct when_context context = { .now_ns = clock_read(CLOCK_REALTIME),
                                          .end_ns = all->at[all->count - 1].wall_ns };
    struct when when;
    struct error error;
    if (!when_read(move->text, context, &when, &error)) {
        ui_tell(ui, "%s", error.text);
        return false;
    }
    struct wall_span nearest;
    struct when that_day;
    struct cell text = format_date(strip_wall_at(&ui->strip, ui->strip.position_ns), true);
    TEXT_FORMAT(text.text, "%.10s %s", text.text, move->text);
    /* A time with no day is of the day on the screen, if that has it. */
    if (when.is_clock && when_read(text.text, context, &that_day, &error) &&
        strip_find_time(&ui->strip, that_day.ns, &move->position_ns, &nearest))
        when = that_day;
    bool is_found = strip_find_time(&ui->strip, when.ns, &move->position_ns, &nearest);
    /* A day is its first moment that was recorded. */
    if (!is_found && nearest.to_ns < when.end_ns)
        is_found = strip_find_time(&ui->strip, nearest.to_ns, &move->position_ns, &nearest);
    if (!is_found)
        tell_missing(ui, when.ns, nearest);
    /* The header's clock reads the same all that second. */
    move->position_ns += NS_PER_S - 1 - when.ns % NS_PER_S;
    return is_found;
}

static bool find_finding(struct move *move, struct overview *overview, struct ui *ui)
{
    struct mark mark;
    if (!overview_find_mark(overview, 1 << MARK_FINDING, ui->strip.position_ns, (int)move->value,
                            &mark)) {
        ui_tell(ui, "No finding came up %s this", move->value > 0 ? "after" : "before");
        return false;
    }
    *move = (struct move){ .position_ns = mark.position_ns,
                           .has_engine = true,
                           .engine_index = mark.engine_index };
    if (ui->page != PAGE_FINDINGS)
        ui_open(ui, PAGE_MAIN);
    ui_tell(ui, "%s came up at %s", mark.name, chrome_moment(mark.wall_ns).text);
    return true;
}

/* So many of the strip's slowest count as slow. */
static size_t count_slow(const struct strip *strip)
{
    const struct position_span span = strip_span(strip);
    double requests = 0;
    FOR_EACH (stretch, *strip->stretches)
        if (stretch->to_ns >= span.from_ns && stretch->from_ns <= span.to_ns)
            requests += or_zero(stretch->requests);
    return (size_t)fmin(ceil(requests * SLOW_PERCENT / 100), (double)strip->slowest->count);
}

/* In the order of their ends. Several may end in one interval. */
static int compare(const struct past_request *a, const struct past_request *b)
{
    const uint64_t keys[][2] = { { a->origin.position_ns, b->origin.position_ns },
                                 { a->origin.engine_index, b->origin.engine_index },
                                 { a->request.id, b->request.id } };
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

static bool find_slow(struct move *move, struct overview *overview __attribute__((unused)),
                      struct ui *ui)
{
    int direction = (int)move->value;
    struct past_request here = ui->visited;
    if (!here.request.ended || here.origin.position_ns != ui->strip.position_ns)
        here = (struct past_request){ .origin = { .position_ns = ui->strip.position_ns,
                                                  .engine_index = direction > 0 ? 0 : UNKNOWN } };
    const struct past_request *slow = ui->strip.slowest->at, *next = NULL;
    for (size_t i = 0, count = count_slow(&ui->strip); i < count; i++)
        if (compare(&slow[i], &here) == direction &&
            (!next || compare(next, &slow[i]) == direction))
            next = &slow[i];
    if (!next) {
        ui_tell(ui, "No slow request of the strip's span ended %s this",
                direction > 0 ? "after" : "before");
        return false;
    }
    *move = ui_visit(ui, next);
    ui_tell(ui, "Request %.0f took %s: number %td of the slowest in the strip's span",
            figure(next->request.id),
            format_short((double)request_length_ns(&next->request) / NS_PER_MS, UNIT_MILLIS).text,
            next - slow + 1);
    return true;
}

static bool (*const searches[MOVE_KINDS])(struct move *, struct overview *, struct ui *) = {
    [MOVE_TO_WALL] = find_wall,
    [MOVE_TO_TYPED] = find_typed,
    [MOVE_TO_FINDING] = find_finding,
    [MOVE_TO_SLOW] = find_slow,
};

bool move_needs_search(const struct move *move)
{
    return searches[move->kind];
}

bool move_search(struct move *move, struct overview *overview, struct ui *ui)
{
    if (!ui->strip.stretches->count) {
        ui_tell(ui, "Nothing has been recorded yet");
        return false;
    }
    bool is_found = searches[move->kind](move, overview, ui);
    move->kind = MOVE_TO_POSITION;
    return is_found;
}
