#include "tui/keys.h"

#include <curses.h>
#include <string.h>

#include "tui/chrome.h"
#include "tui/export.h"
#include "tui/texts.h"
#include "util/text.h"

enum { ESCAPE = 0x1b, DELETE = 0x7f };

#define CONTROL(letter) ((letter) - '@')
#define ACTION(name) static void name(struct ui *ui, int which __attribute__((unused)))

/* Keys come in pairs: forward, then back. */
static int direction(int which)
{
    return which % 2 ? -1 : 1;
}

static struct pane *focused(struct ui *ui)
{
    return &ui->panes[ui_focused(ui)];
}

void keys_move(struct ui *ui, long rows)
{
    if (ui_focused(ui))
        pane_move(focused(ui), rows);
    else
        ui->scroll = MIN(ui->scroll, ui->last_scroll) + rows;
}

ACTION(act_row)
{
    keys_move(ui, direction(which));
}

ACTION(act_page)
{
    int rows = ui_focused(ui) ? focused(ui)->rows.height : ui->page_rows;
    keys_move(ui, (long)direction(which) * MAX(rows, 1));
}

ACTION(act_end)
{
    keys_move(ui, direction(which) * (DOCUMENT_END / 2));
}

ACTION(act_panel)
{
    enum pane_id panes[PAGE_PANES];
    size_t count = ui_panes(ui, panes);
    enum pane_id from = ui_focused(ui);
    for (size_t i = 0; i < count; i++)
        if (panes[i] == from)
            ui->focus = panes[(i + (which < 2 ? 1 : count - 1)) % count];
}

ACTION(act_zoom)
{
    ui->zoomed = !ui->zoomed || ui->page != PAGE_MAIN;
    ui_open(ui, PAGE_MAIN);
    /* Its rows were all of the threads, or are now. */
    ui->panes[PANE_THREADS].most_rows = 0;
}

ACTION(act_baseline)
{
    struct baseline *baseline = &ui->baseline;
    if (!baseline->is_set && !ui_feed(ui)->series.count) {
        ui_tell(ui, "There are no figures to pin yet");
        return;
    }
    baseline->is_set ^= true;
    baseline->totals = ui->totals;
    if (baseline->is_set)
        feed_copy(&baseline->feed, ui_feed(ui));
    else
        feed_free(&baseline->feed);
}

ACTION(act_back)
{
    if (ui->page == PAGE_MAIN && ui->zoomed)
        act_zoom(ui, 0);
    else if (ui->page == PAGE_MAIN)
        ui->filter[0] = '\0';
    ui_open(ui, ui->back);
}

static void pick(struct ui *ui, uint64_t pid)
{
    ui->paused = false;
    FOR_EACH (feed, ui->engines.feeds) {
        const struct run *run = &feed->latest.run;
        if (run->pid != pid || strcmp(run->host, ui_live(ui)->latest.run.host) != 0)
            continue;
        if (ui_has_engines(ui))
            ui_choose(ui, run_engine_index(run));
        return;
    }
    ui_request(ui, CONTROL_PICK, (int64_t)pid);
}

static struct past_request past_request_of(const struct past_request_row *row)
{
    return (struct past_request){ row->row.request, row->origin };
}

ACTION(act_enter)
{
    const struct detail *detail = &pane_classes[ui_focused(ui)].detail;
    const void *row = detail->key ? pane_selection(focused(ui)) : NULL;
    if (!row)
        return;
    if (ui_focused(ui) == PANE_SLOWEST) {
        pane_move(focused(ui), 0);
        const struct past_request request = past_request_of(row);
        *LIST_ADD(ui->requests.moves) = ui_visit(ui, &request);
        return;
    }
    const struct column *column = table_column(focused(ui)->table.class, detail->key);
    double number = column_number(column, row);
    if (ui_focused(ui) == PANE_THREADS && isnan(number)) {
        act_zoom(ui, 0); /* which unfolds the idle ones */
        ui->focus = PANE_THREADS;
        return;
    }
    ui->subject.number = number >= 0 && number <= INT32_MAX ? (uint64_t)number : UNKNOWN;
    TEXT_SET(ui->subject.name, column->unit == UNIT_TEXT ? column_text(column, row) : "");
    const struct column *device = table_column(focused(ui)->table.class, "device");
    TEXT_SET(ui->subject.device, device ? column_text(device, row) : "");
    pane_move(focused(ui), 0);

    if (ui->page == PAGE_ENGINES) {
        pick(ui, ui->subject.number);
    } else {
        struct pane *opened = &ui->panes[pages[detail->page].panes[0]];
        pane_rewind(opened);
        opened->most_rows = 0;
    }
    enum page_id from = ui->page;
    ui_open(ui, detail->page);
    ui->back = detail->page == PAGE_MAIN ? PAGE_MAIN : from;
}

static bool has_rows(const struct ui *ui)
{
    return ui_focused(ui) && !pane_classes[ui_focused(ui)].picture;
}

ACTION(act_sort)
{
    if (has_rows(ui))
        pane_change_sort(focused(ui), which == 2 ? -1 : 1);
}

ACTION(act_invert)
{
    if (has_rows(ui)) {
        focused(ui)->inverted ^= true;
        pane_rewind(focused(ui));
    }
}

ACTION(act_filter)
{
    ui_open(ui, PAGE_MAIN);
    ui->typing = TYPING_FILTER;
    if (ui->grouping == PANE_LAYERS || ui->grouping == PANE_SPLIT)
        ui->grouping = PANE_OPS;
}

ACTION(act_group)
{
    ui_open(ui, PAGE_MAIN);
    ui->focus = NO_PANE;
    enum pane_id last = PANE_TYPES;
    FOR_EACH (op, ui_feed(ui)->total.ops)
        last = op_is_off_cpu(op) ? PANE_SPLIT : last;
    ui->grouping = ui->grouping >= last ? PANE_OPS : ui->grouping + 1;
}

ACTION(act_phase)
{
    enum phase next = ui->pinned ? ui->phase + 1 : PHASE_DECODE;
    while (next > PHASE_PREFILL && next < PHASES && !ui_feed(ui)->phases[next].seen)
        next++;
    ui->pinned = next < PHASES;
    ui->phase = ui->pinned ? next : PHASE_DECODE;
    if (ui->pinned)
        ui_tell(ui, "Phase: %s only", phase_names[ui->phase]);
    else
        ui_tell(ui, "Phase: following the engine");
}

ACTION(act_totals)
{
    ui->totals ^= true;
}

ACTION(act_reset)
{
    ui->requests.flags |= WANTS_RESET;
    ui_tell(ui, "The totals start again from now");
}

ACTION(act_pause)
{
    if (ui->settings.can.seek || ui->requests.moves.count)
        ui_move(ui, MOVE_PAUSE, 0);
    else if ((ui->paused = !ui->paused))
        feed_copy(&ui->frozen, ui_live(ui));
    else
        feed_free(&ui->frozen);
}

/* A screen that was paused while it measures has stayed behind. */
static void move_from_shown(struct ui *ui, enum move_kind kind, int64_t value)
{
    if (ui_feed(ui) == &ui->frozen && !ui->requests.moves.count)
        ui_move(ui, MOVE_TO_WALL, 0)->wall_ns =
            ui->frozen.latest.run.wall_ns + ui->frozen.interval.run.elapsed_ns / 2;
    ui_move(ui, kind, value);
}

ACTION(act_step)
{
    move_from_shown(ui, MOVE_STEP, direction(which));
}

ACTION(act_seek)
{
    move_from_shown(ui, MOVE_SEEK, (int64_t)direction(which) * (which < 2 ? -10 : -300));
}

ACTION(act_speed)
{
    ui_move(ui, MOVE_SPEED, direction(which));
}

ACTION(act_ask_time)
{
    ui->typing = TYPING_TIME;
    ui->typed_time[0] = '\0';
}

ACTION(act_finding)
{
    move_from_shown(ui, MOVE_TO_FINDING, direction(which));
}

ACTION(act_slow)
{
    move_from_shown(ui, MOVE_TO_SLOW, direction(which));
}

ACTION(act_now)
{
    ui->requests.moves.count = 0;
    if (ui_feed(ui) == &ui->frozen)
        act_pause(ui, 0);
    if (ui->page == PAGE_REQUEST)
        ui_open(ui, PAGE_MAIN);
    ui_move(ui, MOVE_TO_END, 0);
}

/* The story's request, or the selected one. Failing that, the one that was last gone to. */
ACTION(act_arrival)
{
    enum pane_id id = ui->page == PAGE_REQUEST ? PANE_ONE_REQUEST : ui_focused(ui);
    const void *row = pane_selection(&ui->panes[id]);
    struct past_request past = ui->visited;
    if (row && id == PANE_SLOWEST)
        past = past_request_of(row);
    else if (row && pane_classes[id].table == &requests_table)
        past = (struct past_request){
            *(const struct request *)row,
            { .position_ns = UNKNOWN, .engine_index = ui->engines.shown },
        };
    else if (!past.request.ended) {
        ui_tell(ui, "Select a request first: R lists the latest, and S the slowest");
        return;
    }
    if (past.request.wall_ns == UNKNOWN) {
        ui_tell(ui, "It is not known when this request began");
        return;
    }
    struct move *move = ui_move(ui, MOVE_TO_WALL, 0);
    move->position_ns = past.origin.position_ns;
    move->wall_ns = past.request.wall_ns;
    move->has_engine = true;
    move->engine_index = past.origin.engine_index;
    ui_move(ui, MOVE_STEP, 1); /* to the first snapshot that has it */
    ui_open(ui, PAGE_MAIN);
    ui_tell(ui, "Request %.0f %s at %s", figure(past.request.id),
            past.request.total_ns == UNKNOWN ? "began" : "arrived",
            chrome_moment(past.request.wall_ns).text);
}

ACTION(act_span)
{
    if (!ui_has_strip(ui))
        ui->wants_strip = true;
    else if (strip_zoom(&ui->strip, direction(which)))
        return;
    else if (direction(which) > 0)
        ui_tell(ui, "The strip has no shorter span");
    else if (ui->wants_strip && !ui->settings.can.seek)
        ui->wants_strip = false;
    else
        ui_tell(ui, "The strip shows all that was recorded");
}

/* Says why not, if that is for the time that is shown or for the service's history. */
static bool may_measure(struct ui *ui, const char *what)
{
    if (ui->settings.follows)
        ui_tell(ui, "This screen reads the service's history, so it cannot %s: use sudo ggmltop",
                what);
    else if (ui->is_past)
        ui_tell(ui, "This is the past. To %s, press 0 for now", what);
    return !ui->settings.follows && !ui->is_past;
}

ACTION(act_timeline)
{
    if (may_measure(ui, "save a timeline"))
        ui->requests.flags |= WANTS_TIMELINE;
}

/* Behind the past of a screen that measures, the report is still that of the present run. */
ACTION(act_report)
{
    if (ui->settings.follows || may_measure(ui, "save this run's report"))
        ui->requests.flags |= WANTS_REPORT;
}

/* A page's own key also closes it. */
static void toggle(struct ui *ui, enum page_id page)
{
    ui_open(ui, ui->page == page ? PAGE_MAIN : page);
}

ACTION(act_log)
{
    if (ui->settings.can.log)
        toggle(ui, PAGE_LOG);
    else
        ui_tell(ui, "Only a command that ggmltop starts has a log: ggmltop -- COMMAND");
}

ACTION(act_input)
{
    if (!ui->settings.can.type)
        ui_tell(ui, "Only a command that ggmltop starts on this machine can be typed to");
    else if (ui->ended)
        ui_tell(ui, "The command has ended");
    else
        ui->requests.flags |= WANTS_INPUT;
}

ACTION(act_next_engine)
{
    const struct engine_list *engines = &ui->engines;
    size_t place = engines->shown, count = engines->feeds.count;
    if (!ui_has_engines(ui)) {
        ui_tell(ui, "Only one engine is watched: --all watches every one");
        return;
    }
    do
        place = (place + (direction(which) > 0 ? 1 : count - 1)) % count;
    while (!engine_list_has_row(engines, place));
    /* A page about one row has no meaning for another engine. */
    if (pages[ui->page].summary || ui->page == PAGE_SYSCALL || ui->page == PAGE_EXPERTS)
        ui_open(ui, PAGE_MAIN);
    ui_choose(ui, place);
}

ACTION(act_busiest)
{
    ui->engines.is_chosen = false;
    ui_tell(ui, "Engine: following the busiest");
}

ACTION(act_engines)
{
    if (!(ui->settings.follows && ui_has_engines(ui)) && !may_measure(ui, "watch another engine"))
        return;
    if ((!ui->settings.can.pick || ui->ended) && ui_has_engines(ui))
        ui_tell(ui, "n shows the next engine");
    else if (!ui->settings.can.pick || ui->ended)
        ui_tell(ui, "To choose another engine, run ggmltop again with no arguments");
    else
        toggle(ui, PAGE_ENGINES);
}

ACTION(act_inject)
{
    if (!may_measure(ui, "put the hook in"))
        return;
    if (!ui_can_inject(ui)) {
        ui_tell(ui, "The hook is not needed here, or cannot be put in: --source inject says why");
        return;
    }
    ui_request(ui, CONTROL_INJECT, (int64_t)ui_live(ui)->latest.run.pid);
    ui->paused = false;
}

ACTION(act_redraw)
{
    ui->redraw = true;
}

/* clang-format off */
const struct key keys[] = {
    { "h ? F1", { 'h', '?', KEY_F(1) }, "Help", 0, ALWAYS, .page = PAGE_HELP,
      .help = "this help; scroll down for what each figure and column means" },
    { "Esc", { ESCAPE }, "Back", 0, OFF_MAIN, .act = act_back,
      .help = "go back; on the first screen, clear the filter" },
    { "s > <", { 's', '>', '<' }, "Sort", 2, HAS_ROWS, .act = act_sort,
      .help = "sort the panel in focus by the next column, or the one before" },
    { "I", { 'I' }, NULL, 0, ALWAYS, .act = act_invert, .help = "invert the order" },
    { "/ F4", { '/', KEY_F(4) }, "Filter", 3, ON_MAIN, .act = act_filter,
      .help = "filter the ops as you type; Enter keeps the filter, Esc clears it" },
    { "w", { 'w' }, "Snapshot", 4, HAS_PANES, .act = export_snapshot,
      .help = "write each table to ggmltop-YYYYMMDD-HHMMSS-TABLE.csv" },
    { "W", { 'W' }, NULL, 0, ALWAYS, .act = export_panel,
      .help = "write only the panel in focus to such a file" },
    { "o", { 'o' }, "Report", 9, ON_MAIN, .act = act_report,
      .help = "write a report to hand over, ggmltop-YYYYMMDD-HHMMSS.html" },
    { "Tab Right Left", { '\t', KEY_RIGHT, KEY_LEFT, KEY_BTAB }, "Panel", 6, HAS_SEVERAL_PANES,
      .act = act_panel, .help = "move to the next panel, or the one before" },
    { "j k Down Up", { 'j', 'k', KEY_DOWN, KEY_UP }, "Down", 5, ON_TEXT, .act = act_row,
      .help = "move by a row" },
    { "PgDn PgUp", { KEY_NPAGE, KEY_PPAGE }, "Page", 5, ON_TEXT, .act = act_page,
      .help = "move by a page" },
    { "End Home", { KEY_END, KEY_HOME }, NULL, 0, ALWAYS, .act = act_end,
      .help = "move to the last row, or the first" },
    { "Enter", { '\r', '\n', KEY_ENTER }, "Detail", 5, HAS_DETAIL, .act = act_enter,
      .help = "open the row: an op's histogram and tensors, a thread's syscalls, a request's story" },
    { "z", { 'z' }, "Zoom", 7, ON_MAIN, .act = act_zoom,
      .help = "enlarge the panel in focus; Tab then goes through all, those that had no room too" },
    { "B", { 'B' }, "Baseline", 8, HAS_PANES, .act = act_baseline,
      .help = "pin these figures, after which each shows its change; again to let go" },
    { "g", { 'g' }, "Group", 10, ON_MAIN, .act = act_group,
      .help = "group the op panel by op, layer, role, weight type or device" },
    { "p", { 'p' }, "Phase", 11, ON_MAIN, .act = act_phase,
      .help = "phase: follow the engine, decode, prefill, draft" },
    { "t", { 't' }, "Totals", 11, HAS_PANES, .act = act_totals,
      .help = "this interval, or the totals" },
    { "r", { 'r' }, NULL, 0, ALWAYS, .act = act_reset, .help = "reset the totals" },
    { "Space", { ' ' }, "Pause", 9, HAS_PANES, .act = act_pause,
      .help = "pause the screen while measuring goes on" },
    { "[ ] { }", { '[', ']', '{', '}' }, "Rewind", 8, HAS_PANES, .act = act_seek,
      .help = "ten seconds back or forward; five minutes back or forward. Measuring goes on" },
    { ". ,", { '.', ',' }, "Step", 11, CAN_SEEK, .act = act_step,
      .help = "one snapshot forward, or back" },
    { "+ -", { '+', '-', '=' }, "Faster", 11, CAN_SEEK, .act = act_speed,
      .help = "play the past at twice the speed, or half" },
    { "G", { 'G' }, "Go to", 1, HAS_STRIP, .act = act_ask_time,
      .help = "go to a time, such as 14:05, yesterday 14:05 or 2h ago" },
    { "0 $", { '0', '$' }, "Now", 0, IS_PAST, .act = act_now,
      .help = "return to now, or go to the end of a recording" },
    { "x X", { 'x', 'X' }, "Finding", 5, HAS_STRIP, .act = act_finding,
      .help = "go to the next finding that came up, or the one before" },
    { "y Y", { 'y', 'Y' }, "Slow", 5, HAS_STRIP, .act = act_slow,
      .help = "go to the next slow request of the strip's span, or the one before" },
    { "S", { 'S' }, "Slowest", 4, HAS_STRIP, .page = PAGE_SLOWEST,
      .help = "the slowest requests of the strip's span; Enter goes to one" },
    { "A", { 'A' }, "Arrival", 1, HAS_ARRIVAL, .act = act_arrival,
      .help = "go to the moment at which the request arrived" },
    { "v V", { 'v', 'V' }, "Span", 7, HAS_STRIP, .act = act_span,
      .help = "zoom the strip in or out: everything, a day, an hour, ten minutes" },
    { "f", { 'f' }, "Findings", 6, HAS_FINDINGS, .page = PAGE_FINDINGS,
      .help = "all findings, a command with their advice, and what cannot be measured here" },
    { "a", { 'a' }, "Time", 10, ON_MAIN, .page = PAGE_TOKEN_TIME,
      .help = "account for a token's time: reading at the limit, compute, attention and waits" },
    { "R", { 'R' }, "Requests", 5, HAS_REQUESTS, .page = PAGE_REQUESTS,
      .help = "each request and each client, with histograms of first token and of token gaps" },
    { "m", { 'm' }, "Memory", 8, ON_MAIN, .page = PAGE_MEMORY,
      .help = "account for the memory: its parts, the limits, and the context that would fit" },
    { "F", { 'F' }, "Functions", 12, ON_MAIN, .page = PAGE_FUNCTIONS,
      .help = "hot functions, sampled while this view is open" },
    { "d", { 'd' }, "Device", 13, ON_MAIN, .page = PAGE_DEVICE,
      .help = "the device: memory, clocks, temperature, GPU and kernel events" },
    { "e", { 'e' }, "Experts", 8, HAS_EXPERTS, .page = PAGE_ROUTERS,
      .help = "how often each expert of a mixture-of-experts model is chosen" },
    { "l", { 'l' }, "Log", 8, HAS_LOG, .act = act_log,
      .help = "the output of the command that we started" },
    { "i", { 'i' }, "Input", 1, TAKES_INPUT, .act = act_input,
      .help = "type to that command, in its own terminal; Ctrl-] comes back" },
    { "n N", { 'n', 'N' }, "Engine", 1, HAS_ENGINES, .act = act_next_engine,
      .help = "with several engines: show the next one, or the one before" },
    { "b", { 'b' }, "Busiest", 4, HAS_CHOSEN_ENGINE, .act = act_busiest,
      .help = "follow the busiest engine again" },
    { "L", { 'L' }, NULL, 0, ALWAYS, .act = act_engines, .help = "choose another engine" },
    { "H", { 'H' }, "Hook", 1, CAN_INJECT, .act = act_inject,
      .help = "without root: put ggmltop's hook into the running engine, for tokens and ops" },
    { "T", { 'T' }, NULL, 0, ALWAYS, .act = act_timeline,
      .help = "save a timeline of the next few steps" },
    { "Ctrl-L", { CONTROL('L') }, NULL, 0, ALWAYS, .act = act_redraw, .help = "redraw" },
    { "q F10", { 'q', KEY_F(10) }, "Quit", 0, ALWAYS, .request = WANTS_QUIT, .help = "quit" },
    { 0 },
};
/* clang-format on */

struct occasions keys_occasions(const struct ui *ui)
{
    enum pane_id panes[PAGE_PANES];
    const struct feed *feed = ui_feed(ui);
    bool on_main = ui->page == PAGE_MAIN;
    return (struct occasions){ {
        [ALWAYS] = true,
        [ON_MAIN] = on_main,
        [OFF_MAIN] = !on_main || ui->zoomed,
        [ON_TEXT] = pages[ui->page].write,
        [HAS_PANES] = !pages[ui->page].write,
        [HAS_SEVERAL_PANES] = ui_panes(ui, panes) > 1,
        [HAS_ROWS] = has_rows(ui),
        [HAS_DETAIL] = pane_classes[ui_focused(ui)].detail.key && ui->page != PAGE_ENGINES,
        [HAS_FINDINGS] = on_main && feed->findings.ever.count,
        [HAS_REQUESTS] = on_main && feed->total.requests.count,
        [HAS_EXPERTS] = on_main && feed->total.routers.count,
        [HAS_LOG] = on_main && ui->settings.can.log,
        [HAS_ENGINES] = ui_has_engines(ui),
        [HAS_CHOSEN_ENGINE] = on_main && ui->engines.is_chosen,
        [TAKES_INPUT] = (on_main || ui->page == PAGE_LOG) && ui->settings.can.type && !ui->ended,
        [CAN_SEEK] = ui->settings.can.seek,
        [CAN_INJECT] = ui_can_inject(ui),
        [HAS_STRIP] = ui_has_strip(ui) && (on_main || ui->page == PAGE_REQUEST),
        [HAS_ARRIVAL] = ui->page == PAGE_REQUEST,
        [IS_PAST] = ui->is_past,
    } };
}

/* False for a key that has nothing to do with typing. */
static bool type(struct ui *ui, int code)
{
    char *text = ui->typing == TYPING_FILTER ? ui->filter : ui->typed_time;
    size_t length = strlen(text);
    bool is_enter = code == '\r' || code == '\n' || code == KEY_ENTER;
    if (code == ESCAPE || code == CONTROL('U'))
        length = 0;
    else if (code == KEY_BACKSPACE || code == DELETE || code == '\b')
        length -= length > 0;
    else if (code >= ' ' && code <= '~' && length + 1 < FILTER_SIZE)
        text[length++] = (char)code;
    else if (!is_enter)
        return code >= ' ' && code <= '~';
    text[length] = '\0';
    if (is_enter && ui->typing == TYPING_TIME && length)
        memcpy(ui_move(ui, MOVE_TO_TYPED, 0)->text, text, length);
    if (is_enter || code == ESCAPE)
        ui->typing = TYPING_NOTHING;
    return true;
}

void keys_press(struct ui *ui, int code)
{
    if (code == KEY_RESIZE || code == 0)
        return;
    ui->message[0] = '\0';
    if (ui->typing && type(ui, code))
        return;
    ui_fill(ui);
    for (const struct key *key = keys; key->names; key++) {
        for (int which = 0; which < KEY_CODES; which++) {
            if (key->codes[which] != code)
                continue;
            if (key->act)
                key->act(ui, which);
            if (key->page)
                toggle(ui, key->page);
            ui->requests.flags |= key->request;
        }
    }
    if (ui->typing == TYPING_FILTER && ui->page != PAGE_MAIN)
        ui->typing = TYPING_NOTHING;
}
