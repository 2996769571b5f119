#include "tui/mouse.h"

#include <curses.h>

#include "tui/keys.h"

enum { WHEEL_ROWS = 3 };

static enum pane_id pane_at(const struct ui *ui, int x, int y)
{
    for (enum pane_id id = PANE_OPS; id < PANES; id++)
        if (rect_holds(ui->panes[id].rect, x, y) && id != pages[ui->page].summary)
            return id;
    return NO_PANE;
}

static void choose_engine(struct ui *ui, size_t row)
{
    for (size_t place = 0; place < ui->engines.feeds.count; place++)
        if (engine_list_has_row(&ui->engines, place) && !row--)
            ui_choose(ui, place);
}

static void click_pane(struct ui *ui, enum pane_id id, int x, int y)
{
    struct pane *pane = &ui->panes[id];
    bool had_focus = id == ui_focused(ui), is_on_row = rect_holds(pane->rows, x, y);
    size_t row = pane->first_shown + (size_t)(y - pane->rows.y);
    const struct column *title = pane_title_at(pane, x, y);
    if (id == PANE_WATCHED) {
        if (is_on_row)
            choose_engine(ui, row);
        return;
    }
    ui->focus = id;
    if (title)
        pane_sort_by(pane, title);
    else if (is_on_row && had_focus && row == pane->selected)
        keys_press(ui, KEY_ENTER);
    else if (is_on_row && row < pane->table.rows.count)
        pane_move(pane, (long)row - (long)pane->selected);
}

void mouse_click(struct ui *ui, int x, int y)
{
    ui->message[0] = '\0';
    ui->typing = TYPING_NOTHING;
    ui_fill(ui);
    if (pane_at(ui, x, y))
        click_pane(ui, pane_at(ui, x, y), x, y);
    if (rect_holds(ui->strip.plot, x, y))
        ui_move(ui, MOVE_TO_POSITION, 0)->position_ns = strip_position_at(&ui->strip, x);
    FOR_EACH (hint, ui->hints)
        if (rect_holds(hint->rect, x, y))
            keys_press(ui, hint->code);
}

void mouse_scroll(struct ui *ui, int x, int y, bool down)
{
    enum pane_id id = pane_at(ui, x, y);
    ui_fill(ui);
    if (id && id != PANE_WATCHED)
        ui->focus = id;
    for (int row = 0; row < WHEEL_ROWS; row++)
        keys_move(ui, down ? 1 : -1);
}

bool mouse_take(struct ui *ui, int code)
{
    MEVENT event;
    if (code != KEY_MOUSE || getmouse(&event) != OK)
        return code == KEY_MOUSE;
    if (event.bstate & BUTTON1_PRESSED)
        mouse_click(ui, event.x, event.y);
    else if (event.bstate & (BUTTON4_PRESSED | BUTTON5_PRESSED))
        mouse_scroll(ui, event.x, event.y, event.bstate & BUTTON5_PRESSED);
    return true;
}
