#include "tui/actions.h"

#include <string.h>

#include "tui/export.h"
#include "tui/texts.h"
#include "util/text.h"

#define ACTION(name) void name(struct ui *ui, int which __attribute__((unused)))

/* Keys come in pairs: forward, then back. */
static int direction(int which)
{
    return which % 2 ? -1 : 1;
}

static struct pane *focused(struct ui *ui)
{
    return ui_focused(ui) ? &ui->panes[ui_focused(ui)] : NULL;
}

static void move_by(struct ui *ui, long rows)
{
    if (ui_focused(ui))
        pane_move(&ui->panes[ui_focused(ui)], rows);
    else
        ui->scroll = MIN(ui->scroll, ui->last_scroll) + rows;
}

ACTION(act_row)
{
    move_by(ui, direction(which));
}

ACTION(act_page)
{
    int rows = ui_focused(ui) ? ui->panes[ui_focused(ui)].rows.height : ui->page_rows;
    move_by(ui, (long)direction(which) * MAX(rows, 1));
}

ACTION(act_end)
{
    move_by(ui, direction(which) * (DOCUMENT_END / 2));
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

bool act_has_detail(const struct ui *ui)
{
    return pane_classes[ui_focused(ui)].detail.key && ui->page != PAGE_ENGINES;
}

static void pick(struct ui *ui, uint64_t pid)
{
    ui->paused = false;
    FOR_EACH (feed, ui->engines.feeds) {
        const struct run *run = &feed->latest.run;
        if (run->pid != pid || strcmp(run->host, ui_live(ui)->latest.run.host) != 0)
            continue;
        if (engine_list_count(&ui->engines) > 1)
            ui_choose(ui, run_engine_index(run));
        return;
    }
    ui_request(ui, CONTROL_PICK, (int64_t)pid);
}

ACTION(act_enter)
{
    const struct detail *detail = &pane_classes[ui_focused(ui)].detail;
    const void *row = detail->key ? pane_selection(focused(ui)) : NULL;
    if (!row)
        return;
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

bool act_has_rows(const struct ui *ui)
{
    return ui_focused(ui) && !pane_classes[ui_focused(ui)].picture;
}

ACTION(act_sort)
{
    if (act_has_rows(ui))
        pane_change_sort(focused(ui), which == 2 ? -1 : 1);
}

ACTION(act_invert)
{
    if (act_has_rows(ui)) {
        focused(ui)->inverted ^= true;
        pane_rewind(focused(ui));
    }
}

ACTION(act_filter)
{
    ui_open(ui, PAGE_MAIN);
    ui->typing = true;
    if (ui->grouping == PANE_LAYERS || ui->grouping == PANE_SPLIT)
        ui->grouping = PANE_OPS;
}

ACTION(act_group)
{
    ui_open(ui, PAGE_MAIN);
    ui->focus = NO_PANE;
    enum pane_id last = PANE_ROLES;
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
    ui->requests.reset = true;
    ui_tell(ui, "The totals start again from now");
}

ACTION(act_pause)
{
    ui->paused ^= true;
    if (ui->settings.can.seek)
        ui_request(ui, CONTROL_PAUSE, ui->paused);
    else if (ui->paused)
        feed_copy(&ui->frozen, ui_live(ui));
    else
        feed_free(&ui->frozen);
}

static void ask_to_move(struct ui *ui, enum control_kind kind, int64_t value)
{
    if (ui->settings.can.seek)
        ui_request(ui, kind, value);
    else
        ui_tell(ui, "That key is for a replay: see --record and --replay");
}

ACTION(act_step)
{
    if (ui->settings.can.seek && !ui->paused)
        act_pause(ui, 0);
    ask_to_move(ui, CONTROL_STEP, direction(which));
}

ACTION(act_seek)
{
    ask_to_move(ui, CONTROL_SEEK, (int64_t)direction(which) * (which < 2 ? 10 : 300));
}

ACTION(act_speed)
{
    ask_to_move(ui, CONTROL_SPEED, direction(which));
}

/* A page's own key also closes it. */
static void toggle(struct ui *ui, enum page_id page)
{
    ui_open(ui, ui->page == page ? PAGE_MAIN : page);
}

ACTION(act_help)
{
    toggle(ui, PAGE_HELP);
}

ACTION(act_findings)
{
    toggle(ui, PAGE_FINDINGS);
}

ACTION(act_requests)
{
    toggle(ui, PAGE_REQUESTS);
}

ACTION(act_token_time)
{
    toggle(ui, PAGE_TOKEN_TIME);
}

ACTION(act_functions)
{
    toggle(ui, PAGE_FUNCTIONS);
}

ACTION(act_device)
{
    toggle(ui, PAGE_DEVICE);
}

ACTION(act_experts)
{
    toggle(ui, PAGE_ROUTERS);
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
        ui->requests.input = true;
}

bool act_has_engines(const struct ui *ui)
{
    return engine_list_count(&ui->engines) > 1;
}

ACTION(act_next_engine)
{
    const struct engine_list *engines = &ui->engines;
    size_t place = engines->shown, count = engines->feeds.count;
    if (!act_has_engines(ui)) {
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
    if ((!ui->settings.can.pick || ui->ended) && act_has_engines(ui))
        ui_tell(ui, "n shows the next engine");
    else if (!ui->settings.can.pick || ui->ended)
        ui_tell(ui, "To choose another engine, run ggmltop again with no arguments");
    else
        toggle(ui, PAGE_ENGINES);
}

bool act_can_inject(const struct ui *ui)
{
    const struct run *run = &ui_live(ui)->latest.run;
    return ui->settings.can.pick && !ui->ended && run->state == RUN_RUNNING &&
           run->pid == ui_feed(ui)->run.pid && text_ends_with(run->source_why, INJECT_OFFER);
}

ACTION(act_inject)
{
    if (!act_can_inject(ui)) {
        ui_tell(ui, "The hook is not needed here, or cannot be put in: --source inject says why");
        return;
    }
    ui_request(ui, CONTROL_INJECT, (int64_t)ui_live(ui)->latest.run.pid);
    ui->paused = false;
}

ACTION(act_snapshot)
{
    export_snapshot(ui);
}

ACTION(act_save_panel)
{
    if (ui_focused(ui))
        export_panel(ui);
    else
        ui_tell(ui, "This page has no table to save");
}

ACTION(act_report)
{
    ui->requests.report = true;
}

ACTION(act_timeline)
{
    ui->requests.timeline = true;
}

ACTION(act_redraw)
{
    ui->redraw = true;
}

ACTION(act_quit)
{
    ui->requests.quit = true;
}
