#include "tui/pane.h"

#include <string.h>

#include "tui/chart.h"
#include "tui/parts.h"
#include "util/text.h"
#include "view/tables.h"
#include "view/threads.h"

enum { MARGIN = 1, MOST_FOOTNOTE_ROWS = 3, LEGEND_FROM_ROWS = 4 };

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

void pane_order(struct pane *pane, bool folds_threads)
{
    table_sort(&pane->table, pane->sort, pane->inverted);
    if (folds_threads)
        threads_fold(&pane->table);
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

/* Not by a picture, nor by a figure that is held as text. */
static bool can_sort_by(const struct column *column)
{
    return column->unit != UNIT_HISTOGRAM && (column->unit != UNIT_TEXT || column_is_data(column));
}

void pane_sort_by(struct pane *pane, const struct column *column)
{
    if (!can_sort_by(column))
        return;
    pane->inverted = pane->sort == column && !pane->inverted;
    pane->sort = column;
    pane_rewind(pane);
}

void pane_change_sort(struct pane *pane, int step)
{
    const struct column *columns = pane->table.class->columns;
    long count = 0, at = pane->sort ? pane->sort - columns : 0;
    while (columns[count].key)
        count++;
    for (long tries = 0; tries < count; tries++) {
        at = (at + step + count) % count;
        if (table_shows(&pane->table, &columns[at]) && can_sort_by(&columns[at]))
            break;
    }
    pane->sort = NULL;
    pane_sort_by(pane, &columns[at]);
}

const struct column *pane_title_at(const struct pane *pane, int x, int y)
{
    int end = pane->titles.x + MARGIN;
    FOR_EACH (each, pane->fit) {
        end += fitted_span(each) + pane->fit.gap;
        if (x < end)
            return rect_holds(pane->titles, x, y) ? each->column : NULL;
    }
    return NULL;
}

static int text_width(const struct pane_look *look, int width)
{
    return width - 2 * (MARGIN + look->frame.is_boxed);
}

static int footnote_rows(const struct pane_look *look, int width)
{
    return MIN(paint_wrapped_rows(look->footnote.text, text_width(look, width)),
               MOST_FOOTNOTE_ROWS);
}

int pane_wanted_rows(const struct pane *pane, const struct pane_look *look, int width)
{
    int text_rows =
        pane->table.rows.count ? 0 : paint_wrapped_rows(look->empty.text, text_width(look, width));
    return 1 + MAX(MAX(pane->most_rows, text_rows), 1) + footnote_rows(look, width) +
           (look->has_legend && !look->frame.is_boxed);
}

static struct cell title_of(const struct pane *pane, const struct column *column,
                            const struct pane_look *look)
{
    struct cell title;
    if (column == pane->table.class->columns && look->qualifier)
        TEXT_FORMAT(title.text, "%s (%s)", column->title, look->qualifier);
    else
        TEXT_SET(title.text, column->title ? column->title : "");
    return title;
}

static bool goes_right(const struct fit *fit, const struct fitted *each)
{
    return each->column->unit != UNIT_TEXT && each != fit->at;
}

/* Over the end of the bar if it fits there, and otherwise over the last titles. */
static void draw_note(struct pen pen, const char *note, struct pen over_bar)
{
    int width = paint_width(note);
    int end = width + 1 < over_bar.end - over_bar.x ? over_bar.end : pen.end - 1;
    pen.x = MAX(end - width, pen.x);
    frame_label(&pen, STYLE_DIM, note);
}

static void draw_titles(const struct pane *pane, const struct pane_look *look)
{
    struct pen pen = pen_at(pane->titles, 0), whole = pen, over_bar = { 0 };
    bool stands_out = !look->frame.is_boxed && look->frame.is_focused;
    pen.x += MARGIN;
    FOR_EACH (each, pane->fit) {
        struct cell title = each->column->unit == UNIT_HISTOGRAM
                                ? chart_strip_scale(each->width)
                                : title_of(pane, each->column, look);
        bool is_sorted = each->column == pane->sort;
        struct pen cell = { pen.x, pen.y, MIN(pen.x + fitted_span(each) + 1, pen.end) };
        if (goes_right(&pane->fit, each))
            cell.x += MAX(each->width - paint_width(title.text), 0);
        if (is_sorted && paint_width(title.text) < cell.end - cell.x)
            TEXT_FORMAT(title.text, "%s%s", title.text,
                        paint_glyph(column_ascends(each->column) != pane->inverted ? GLYPH_UP
                                                                                   : GLYPH_DOWN));
        bool is_name = each == pane->fit.at && !look->frame.is_boxed;
        frame_label(&cell,
                    is_name || stands_out ? STYLE_STRONG
                    : is_sorted           ? STYLE_PLAIN
                                          : STYLE_DIM,
                    title.text);
        if (each->bar)
            over_bar = (struct pen){ cell.x + 1, pen.y, cell.end - 1 };
        pen.x += fitted_span(each) + pane->fit.gap;
    }
    if (look->note[0] && !look->frame.is_boxed)
        draw_note(whole, look->note, over_bar);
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

static void draw_cell(struct pen pen, enum style style, enum style picture, const struct pane *pane,
                      const struct fitted *each, int width, const void *row)
{
    const struct column *column = each->column;
    if (column->unit == UNIT_HISTOGRAM) {
        if (column_histogram(column, row))
            chart_strip(&pen, picture, column_histogram(column, row), width);
    } else if (column->flags & COLUMN_LEVELS) {
        draw_levels(pen, picture, column_text(column, row), width);
    } else {
        struct cell cell = format_cell(pane->table.class, column, row);
        /* Its first word says most, and a figure that is cut would mislead. */
        if (column->flags & (COLUMN_SPILLS | COLUMN_PARTS) && paint_width(cell.text) > width)
            cell.text[strcspn(cell.text, " ")] = '\0';
        pen_field(&pen, strcmp(cell.text, "-") == 0 ? STYLE_DIM : style,
                  column->unit == UNIT_TEXT ? cell.text : paint_micro(cell.text).text, width,
                  goes_right(&pane->fit, each));
    }
}

/* A state that is a phase has its colour, and a request that gets nothing stands out. */
static enum style style_of_cell(enum style style, const struct column *column, const void *row)
{
    if (style == STYLE_DIM || strcmp(column->title, "STATE") != 0)
        return style;
    const char *state = column_text(column, row);
    for (enum phase phase = 0; phase < PHASES; phase++)
        if (strcmp(state, phase_names[phase]) == 0)
            return style_of_phase(phase);
    if (strchr(state, '%'))
        return STYLE_PREFILL;
    return strcmp(column->key, "status") == 0 && strcmp(state, "done") != 0 ? STYLE_WARNING : style;
}

static enum style style_of_bars(const struct pane *pane, const struct pane_look *look,
                                const void *row)
{
    if (!look->bands)
        return look->bars;
    const char *op = column_text(pane->table.class->columns, row);
    return style_of_band(look->phase, series_band_of(look->bands, look->phase, op));
}

/* How far a cell reaches. */
static int spill(const struct fit *fit, const struct fitted *each, const void *row)
{
    int width = each->width;
    for (const struct fitted *next = each + 1;
         next < fit->at + fit->count && !column_is_known(next->column, row) &&
         width < paint_width(column_text(each->column, row));
         next++)
        width += fit->gap + fitted_span(next);
    return width;
}

/* Returns the parts that its bar has, as parts_draw_bar does. */
static unsigned draw_row(const struct pane *pane, struct pen pen, const struct pane_look *look,
                         size_t index)
{
    const void *row = table_row(&pane->table, index), *before = table_find(&pane->before, row);
    bool is_selected = look->shows_cursor && index == pane->selected;
    bool is_dim =
        look->dimmed || (!is_selected && table_row_has(pane->table.class, row, "is_minor"));
    enum style style = is_dim ? STYLE_DIM : is_selected ? STYLE_STRONG : STYLE_PLAIN;
    enum style picture = look->dimmed ? STYLE_DIM : style_of_bars(pane, look, row);
    pen_repeat(&pen, STYLE_STRONG, is_selected ? paint_glyph(GLYPH_CURSOR) : " ", MARGIN);
    unsigned parts = 0;
    int spilt_to = 0;
    FOR_EACH (each, pane->fit) {
        const struct column *column = each->column;
        int width = each->width;
        struct pen at = pen;
        if (column->flags & COLUMN_PARTS) {
            if (each->bar && column_is_known(column, row))
                parts = parts_draw_bar(&at, row, each->bar - 1, look->dimmed);
            at.x = pen.x + each->bar;
        }
        if (column->flags & COLUMN_SPILLS)
            width = spill(&pane->fit, each, row);
        if (pen.x >= spilt_to)
            draw_cell(at, style_of_cell(style, column, row), picture, pane, each, width, row);
        spilt_to = MAX(spilt_to, pen.x + width);
        struct pen after = { pen.x + each->width + 1, pen.y, pen.end };
        if (each->change && before)
            pen_text(&after, STYLE_CHANGE,
                     format_change(column_number(column, row), column_number(column, before),
                                   column->unit)
                         .text);
        after.x = pen.x + each->width + each->change + 1;
        if (each->bar && column_is_known(column, row) && !(column->flags & COLUMN_PARTS))
            pen_bar(&after, picture, column_number(column, row) / full_scale(&pane->table, column),
                    each->bar - 1);
        pen.x += fitted_span(each) + pane->fit.gap;
    }
    return parts;
}

static void draw_legend(struct pen pen, const struct pane_look *look, unsigned parts)
{
    parts_draw_legend(&pen, parts, look->dimmed);
    pen.end -= MARGIN;
    if (!look->frame.is_boxed)
        pen_headline(&pen, STYLE_PLAIN, &look->frame.figures, true);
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
    struct frame frame = look->frame;
    if (!frame.is_boxed)
        frame.title.count = frame.figures.count = 0;
    struct rect inside = frame_draw(rect, &frame);
    pane->rect = rect;
    pane->titles =
        frame.is_boxed ? rect_take(&inside, 1) : (struct rect){ rect.x, rect.y, rect.width, 1 };
    pane->fit = columns_fit(
        &pane->table,
        (struct fit_wish){
            .room = inside.width - MARGIN,
            .first_width = paint_width(title_of(pane, pane->table.class->columns, look).text),
            .sorted = pane->sort,
            .has_changes = pane->before.rows.count,
            .dense = look->dense,
        });
    draw_titles(pane, look);

    struct rect footnote =
        rect_take_last(&inside, MIN(inside.height - 2, footnote_rows(look, rect.width)));
    paint_paragraph(rect_inset(footnote, MARGIN), STYLE_PLAIN, look->footnote.text);
    bool has_spare =
        inside.height >= LEGEND_FROM_ROWS || (size_t)inside.height > pane->table.rows.count;
    struct pen legend = frame.is_boxed
                            ? pen_at(rect_inset(rect, 1), rect.height - 1)
                            : pen_at(rect_take_last(&inside, look->has_legend && has_spare), 0);
    pane->rows = inside;
    if (!pane->table.rows.count)
        paint_paragraph(rect_inset(inside, MARGIN), STYLE_PLAIN, look->empty.text);
    scroll_to_selection(pane, (size_t)MAX(inside.height, 1));
    size_t end = MIN(pane->first_shown + (size_t)inside.height, pane->table.rows.count);
    unsigned parts = 0;
    for (size_t i = pane->first_shown; i < end; i++)
        parts |= draw_row(pane, pen_at(inside, (int)(i - pane->first_shown)), look, i);
    if (look->has_legend)
        draw_legend(legend, look, parts);

    /* The margin tells that there are more rows below. */
    struct pen last = pen_at(inside, inside.height - 1);
    if (end < pane->table.rows.count && !(look->shows_cursor && pane->selected == end - 1))
        pen_repeat(&last, STYLE_DIM, paint_glyph(GLYPH_MORE), MARGIN);
}
