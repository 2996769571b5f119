#include "tui/keys.h"

#include <curses.h>
#include <string.h>

#include "tui/actions.h"

enum { ESCAPE = 0x1b, DELETE = 0x7f };

#define CONTROL(letter) ((letter) - '@')

bool key_can_seek(const struct ui *ui)
{
    return ui->settings.can.seek;
}

static bool on_main(const struct ui *ui)
{
    return ui->page == PAGE_MAIN;
}

static bool off_main(const struct ui *ui)
{
    return ui->page != PAGE_MAIN || ui->zoomed;
}

static bool has_panes(const struct ui *ui)
{
    return !pages[ui->page].write;
}

static bool has_several_panes(const struct ui *ui)
{
    enum pane_id panes[PAGE_PANES];
    return ui_panes(ui, panes) > 1;
}

static bool is_text(const struct ui *ui)
{
    return !has_panes(ui);
}

static bool has_log(const struct ui *ui)
{
    return on_main(ui) && ui->settings.can.log;
}

static bool takes_input(const struct ui *ui)
{
    return (on_main(ui) || ui->page == PAGE_LOG) && ui->settings.can.type && !ui->ended;
}

static bool has_experts(const struct ui *ui)
{
    return on_main(ui) && ui_feed(ui)->total.routers.count;
}

static bool has_requests(const struct ui *ui)
{
    return on_main(ui) && ui_feed(ui)->total.requests.count;
}

static bool has_chosen_engine(const struct ui *ui)
{
    return on_main(ui) && ui->engines.is_chosen;
}

static bool has_more_findings(const struct ui *ui)
{
    return on_main(ui) && ui_feed(ui)->findings.ever.count;
}

/* clang-format off */
const struct key keys[] = {
    { "h ? F1", { 'h', '?', KEY_F(1) }, act_help, "Help", 0, NULL,
      "this help; scroll down for what each figure and column means" },
    { "Esc", { ESCAPE }, act_back, "Back", 0, off_main,
      "go back; on the first screen, clear the filter" },
    { "s > <", { 's', '>', '<' }, act_sort, "Sort", 2, act_has_rows,
      "sort the panel in focus by the next column, or the one before" },
    { "I", { 'I' }, act_invert, NULL, 0, NULL, "invert the order" },
    { "/ F4", { '/', KEY_F(4) }, act_filter, "Filter", 3, on_main,
      "filter the ops as you type; Enter keeps the filter, Esc clears it" },
    { "w", { 'w' }, act_snapshot, "Snapshot", 4, has_panes,
      "write each table to ggmltop-YYYYMMDD-HHMMSS-TABLE.csv" },
    { "W", { 'W' }, act_save_panel, NULL, 0, NULL,
      "write only the panel in focus to such a file" },
    { "o", { 'o' }, act_report, "Report", 9, on_main,
      "write a report to hand over, ggmltop-YYYYMMDD-HHMMSS.html" },
    { "Tab Right Left", { '\t', KEY_RIGHT, KEY_LEFT, KEY_BTAB }, act_panel, "Panel", 6,
      has_several_panes, "move to the next panel, or the one before" },
    { "j k Down Up", { 'j', 'k', KEY_DOWN, KEY_UP }, act_row, "Down", 5, is_text, "move by a row" },
    { "PgDn PgUp", { KEY_NPAGE, KEY_PPAGE }, act_page, "Page", 5, is_text, "move by a page" },
    { "End Home", { KEY_END, KEY_HOME }, act_end, NULL, 0, NULL, "move to the last row, or the first" },
    { "Enter", { '\r', '\n', KEY_ENTER }, act_enter, "Detail", 5, act_has_detail,
      "open the row: an op's histogram and tensors, a thread's syscalls, a request's pace" },
    { "z", { 'z' }, act_zoom, "Zoom", 7, on_main,
      "enlarge the panel in focus; Tab then goes through all, those that had no room too" },
    { "B", { 'B' }, act_baseline, "Baseline", 8, has_panes,
      "pin these figures, after which each shows its change; again to let go" },
    { "g", { 'g' }, act_group, "Group", 10, on_main, "group the op panel by op, layer, role or device" },
    { "p", { 'p' }, act_phase, "Phase", 11, on_main, "phase: follow the engine, decode, prefill, draft" },
    { "t", { 't' }, act_totals, "Totals", 11, has_panes, "this interval, or the totals" },
    { "r", { 'r' }, act_reset, NULL, 0, NULL, "reset the totals" },
    { "Space", { ' ' }, act_pause, "Pause", 9, has_panes, "pause the screen while measuring goes on" },
    { ". ,", { '.', ',' }, act_step, "Step", 11, key_can_seek,
      "replay: one snapshot forward, or back" },
    { "] [ } {", { ']', '[', '}', '{' }, act_seek, "Seek", 11, key_can_seek,
      "replay: ten seconds forward or back; five minutes forward or back" },
    { "+ -", { '+', '-', '=' }, act_speed, "Faster", 11, key_can_seek,
      "replay: twice the speed, or half" },
    { "f", { 'f' }, act_findings, "Findings", 6, has_more_findings,
      "all findings, explained, and what cannot be measured here" },
    { "a", { 'a' }, act_token_time, "Time", 10, on_main,
      "account for a token's time: reading at the limit, compute, attention and waits" },
    { "R", { 'R' }, act_requests, "Requests", 5, has_requests,
      "each request, and histograms of first token and of the gaps between tokens" },
    { "F", { 'F' }, act_functions, "Functions", 12, on_main,
      "hot functions, sampled while this view is open" },
    { "d", { 'd' }, act_device, "Device", 13, on_main,
      "the device: memory, clocks, temperature, GPU and kernel events" },
    { "e", { 'e' }, act_experts, "Experts", 8, has_experts,
      "how often each expert of a mixture-of-experts model is chosen" },
    { "l", { 'l' }, act_log, "Log", 8, has_log, "the output of the command that we started" },
    { "i", { 'i' }, act_input, "Input", 1, takes_input,
      "type to that command, in its own terminal; Ctrl-] comes back" },
    { "n N", { 'n', 'N' }, act_next_engine, "Engine", 1, act_has_engines,
      "with several engines: show the next one, or the one before" },
    { "b", { 'b' }, act_busiest, "Busiest", 4, has_chosen_engine, "follow the busiest engine again" },
    { "L", { 'L' }, act_engines, NULL, 0, NULL, "choose another engine" },
    { "H", { 'H' }, act_inject, "Hook", 1, act_can_inject,
      "without root: put ggmltop's hook into the running engine, for tokens and ops" },
    { "T", { 'T' }, act_timeline, NULL, 0, NULL, "save a timeline of the next few steps" },
    { "Ctrl-L", { CONTROL('L') }, act_redraw, NULL, 0, NULL, "redraw" },
    { "q F10", { 'q', KEY_F(10) }, act_quit, "Quit", 0, NULL, "quit" },
    { 0 },
};
/* clang-format on */

/* False for a key that has nothing to do with typing. */
static bool type_filter(struct ui *ui, int code)
{
    size_t length = strlen(ui->filter);
    if (code == ESCAPE || code == CONTROL('U'))
        length = 0;
    else if (code == KEY_BACKSPACE || code == DELETE || code == '\b')
        length -= length > 0;
    else if (code >= ' ' && code <= '~' && length + 1 < sizeof ui->filter)
        ui->filter[length++] = (char)code;
    else if (code == '\r' || code == '\n' || code == KEY_ENTER)
        ui->typing = false;
    else
        return code >= ' ' && code <= '~';
    ui->filter[length] = '\0';
    ui->typing &= code != ESCAPE;
    return true;
}

void keys_press(struct ui *ui, int code)
{
    if (code == KEY_RESIZE || code == 0)
        return;
    ui->message[0] = '\0';
    if (ui->typing && type_filter(ui, code))
        return;
    ui_fill(ui);
    for (const struct key *key = keys; key->names; key++)
        for (int which = 0; which < KEY_CODES; which++)
            if (key->codes[which] == code)
                key->act(ui, which);
    ui->typing &= on_main(ui);
}
