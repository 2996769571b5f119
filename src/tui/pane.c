#include "tui/pane.h"

#include <string.h>

#include "tui/chart.h"
#include "tui/columns.h"
#include "util/text.h"
#include "view/tables.h"

enum { MARGIN = 1, MOST_FOOTNOTE_ROWS = 3 };

void pane_init(struct pane *pane, const struct table_class *class)
{
    *pane = (struct pane){ .table.class = class, .sort = table_column(class, class->sort_key) };
}

static struct cell identity(const struct pane *pane, size_t index)
{
    const struct table_class *class = pane->table.class;
    const struct column *device = table_column(class, "device");
    const void *row = table_row(&pane->table, index);
    struct cell name = format_cell(class, class->columns, row);
    if (device)
        TEXT_FORMAT(name.text, "%s %s", name.text, column_text(device, row));
    return name;
}

static bool is_followed(const struct pane *pane, size_t index)
{
    return strcmp(identity(pane, index).text, pane->followed.text) == 0;
}

void pane_fill(struct pane *pane, const struct scope *scope)
{
    table_fill(&pane->table, scope);
    table_sort(&pane->table, pane->sort, pane->inverted);
    size_t count = pane->table.rows.count;
    pane->most_rows = MAX(pane->most_rows, (int)count);
    pane->selected = count ? MIN(pane->selected, count - 1) : 0;
    for (size_t i = 0; i < count && pane->followed.text[0]; i++) {
        if (is_followed(pane, (pane->selected + i) % count)) {
            pane->selected = (pane->selected + i) % count;
            break;
        }
    }
}

const void *pane_selection(const struct pane *pane)
{
    return pane->selected < pane->table.rows.count ? table_row(&pane->table, pane->selected) : NULL;
}

void pane_move(struct pane *pane, long rows)
{
    long count = (long)pane->table.rows.count;
    if (!count)
        return;
    pane->selected = (size_t)CLAMP((long)pane->selected + rows, 0, count - 1);
    pane->followed = identity(pane, pane->selected);
}

void pane_rewind(struct pane *pane)
{
    pane->selected = pane->first_shown = 0;
    pane->followed.text[0] = '\0';
}

void pane_change_sort(struct pane *pane, int step)
{
    const struct column *columns = pane->table.class->columns;
    long count = 0, at = pane->sort ? pane->sort - columns : 0;
    while (columns[count].key)
        count++;
    for (long tries = 0; tries < count; tries++) {
        at = (at + step + count) % count;
        if (table_shows(&pane->table, &columns[at]) && column_is_data(&columns[at]))
            break;
    }
    pane->sort = &columns[at];
    pane->inverted = false;
    pane_rewind(pane);
}

static int footnote_rows(const struct pane_look *look, int width)
{
    return MIN(paint_wrapped_rows(look->footnote.text, width - MARGIN), MOST_FOOTNOTE_ROWS);
}

int pane_wanted_rows(const struct pane *pane, const struct pane_look *look, int width)
{
    int text_rows =
        pane->table.rows.count ? 0 : paint_wrapped_rows(look->empty.text, width - MARGIN);
    return 1 + MAX(MAX(pane->most_rows, text_rows), 1) + footnote_rows(look, width);
}

static struct cell title_of(const struct pane *pane, const struct column *column,
                            const struct pane_look *look)
{
    struct cell title;
    if (column == pane->table.class->columns && look->qualifier)
        TEXT_FORMAT(title.text, "%s (%s)", column->title, look->qualifier);
    else
        TEXT_SET(title.text, column->title);
    return title;
}

static bool goes_right(const struct fit *fit, const struct fitted *each)
{
    return each->column->unit != UNIT_TEXT && each != fit->at;
}

static int span_of(const struct fitted *each)
{
    return each->width + (each->bar ? each->bar + 1 : 0);
}

/* Over the end of the bar if it fits there, and otherwise over the last titles. */
static void draw_note(struct pen pen, enum style style, const char *note, struct pen over_bar)
{
    int width = paint_width(note);
    if (width > over_bar.end - over_bar.x) {
        over_bar = (struct pen){ MAX(pen.end - width - 2, pen.x), pen.y, pen.end };
        pen_fill(over_bar, style);
        over_bar.end--;
    }
    pen_field(&over_bar, style, note, over_bar.end - over_bar.x, true);
}

static void draw_titles(const struct pane *pane, struct pen pen, const struct fit *fit,
                        const struct pane_look *look)
{
    enum style style = look->focused ? STYLE_FOCUS : STYLE_TITLE;
    struct pen whole = pen, over_bar = { 0 };
    pen_fill(pen, style);
    pen.x += MARGIN;
    FOR_EACH (each, *fit) {
        struct cell title = title_of(pane, each->column, look);
        struct pen cell = { pen.x, pen.y, MIN(pen.x + span_of(each) + 1, pen.end) };
        if (goes_right(fit, each) && each->column->unit != UNIT_HISTOGRAM)
            cell.x += MAX(each->width - paint_width(title.text), 0);
        if (each->column->unit == UNIT_HISTOGRAM)
            chart_strip_scale(&cell, style, each->width);
        else
            pen_text(&cell, style, title.text);
        bool ascends = column_ascends(each->column) != pane->inverted;
        if (each->column == pane->sort)
            pen_repeat(&cell, style, paint_glyph(ascends ? GLYPH_UP : GLYPH_DOWN), 1);
        if (each->bar)
            over_bar = (struct pen){ cell.x + 1, pen.y, cell.end - 1 };
        pen.x += span_of(each) + fit->gap;
    }
    if (look->note[0])
        draw_note(whole, style, look->note, over_bar);
}

/* What fills a bar: the whole of a share, or else the table's largest value. */
static double full_scale(const struct table *table, const struct column *column)
{
    double largest = 1;
    for (size_t i = 0; column->unit != UNIT_PERCENT && i < table->rows.count; i++)
        largest = fmax(largest, column_number(column, table_row(table, i)));
    return column->unit == UNIT_PERCENT ? 100 : largest;
}

static void draw_levels(struct pen pen, enum style style, const char *levels, int width)
{
    int length = (int)strlen(levels);
    for (int i = 0; i < MIN(length, width); i++) {
        /* With too little room, a cell shows the highest of the levels that it stands for. */
        char highest = '0';
        for (int at = i * length / MIN(length, width); at < (i + 1) * length / MIN(length, width);
             at++)
            highest = MAX(highest, levels[at]);
        pen_level(&pen, style, (highest - '0') / 8.0, 0, 1);
    }
}

static void draw_cell(struct pen pen, enum style style, const struct pane *pane,
                      const struct fit *fit, const struct fitted *each, const void *row)
{
    const struct column *column = each->column;
    enum style picture = style == STYLE_DIM ? STYLE_DIM : STYLE_HISTOGRAM;
    if (column->unit == UNIT_HISTOGRAM) {
        if (column_histogram(column, row))
            chart_strip(&pen, picture, column_histogram(column, row), each->width);
    } else if (column->flags & COLUMN_LEVELS) {
        draw_levels(pen, picture, column_text(column, row), each->width);
    } else {
        struct cell cell = format_cell(pane->table.class, column, row);
        pen_field(&pen, style, column->unit == UNIT_TEXT ? cell.text : paint_micro(cell.text).text,
                  each->width, goes_right(fit, each));
    }
}

static void draw_row(const struct pane *pane, struct pen pen, const struct fit *fit,
                     const struct pane_look *look, size_t index)
{
    const void *row = table_row(&pane->table, index);
    bool is_selected = (look->focused || look->shows_cursor) && index == pane->selected;
    enum style style = look->dimmed ? STYLE_DIM : is_selected ? STYLE_SELECTED : STYLE_PLAIN;
    pen_repeat(&pen, STYLE_SELECTED, is_selected ? paint_glyph(GLYPH_CURSOR) : " ", MARGIN);
    FOR_EACH (each, *fit) {
        draw_cell(pen, style, pane, fit, each, row);
        struct pen bar = { pen.x + each->width + 1, pen.y, pen.end };
        if (each->bar)
            pen_bar(&bar, look->dimmed ? STYLE_DIM : look->bars,
                    column_number(each->column, row) / full_scale(&pane->table, each->column),
                    each->bar);
        pen.x += span_of(each) + fit->gap;
    }
}

static void scroll_to_selection(struct pane *pane, size_t rows)
{
    size_t count = pane->table.rows.count, lowest = pane->selected + 1;
    pane->first_shown = MIN(pane->first_shown, count - MIN(count, rows));
    pane->first_shown = CLAMP(pane->first_shown, lowest - MIN(lowest, rows), pane->selected);
}

void pane_draw(struct pane *pane, struct rect rect, const struct pane_look *look)
{
    if (rect.height < 1)
        return;
    int first_width = paint_width(title_of(pane, pane->table.class->columns, look).text);
    struct fit fit = columns_fit(&pane->table, (struct fit_wish){ rect.width - MARGIN, first_width,
                                                                  pane->sort, look->dense });
    draw_titles(pane, pen_at(rect, 0), &fit, look);

    int below = CLAMP(rect.height - 3, 0, footnote_rows(look, rect.width));
    pane->page_rows = rect.height - 1 - below;
    int shown = (int)MIN(pane->table.rows.count, (size_t)pane->page_rows);
    paint_paragraph(
        (struct rect){ rect.x + MARGIN, rect.y + 1 + shown, rect.width - MARGIN, below }, STYLE_KEY,
        look->footnote.text);
    struct rect body = { rect.x + MARGIN, rect.y + 1, rect.width - MARGIN, pane->page_rows };
    if (!pane->table.rows.count)
        paint_paragraph(body, STYLE_PLAIN, look->empty.text);
    scroll_to_selection(pane, (size_t)MAX(body.height, 1));
    size_t end = MIN(pane->first_shown + (size_t)body.height, pane->table.rows.count);
    for (size_t i = pane->first_shown; i < end; i++)
        draw_row(pane, pen_at(rect, 1 + (int)(i - pane->first_shown)), &fit, look, i);

    /* The margin tells that there are more rows below. */
    struct pen last = pen_at(rect, body.height);
    if (body.height && end < pane->table.rows.count &&
        !((look->focused || look->shows_cursor) && pane->selected == end - 1))
        pen_repeat(&last, STYLE_DIM, paint_glyph(GLYPH_MORE), MARGIN);
}
