#include "tui/columns.h"

#include <string.h>

#include "tui/paint.h"

enum {
    BAR_RANK = 1,
    LAST_USUAL_RANK = 5,   /* columns of a higher rank come only after names and bars have room */
    LAST_CRAMPED_RANK = 6, /* and these only after the columns have been set apart */
    LAST_RANK = 10,
    SHORTEST_BAR = 6,
    GOOD_BAR = 13,
    PARTS_SHARE = 8, /* a good bar of parts has one cell in so many */
    LONGEST_BAR = 82,
    LONGEST_HISTOGRAM = 30,
};

int fitted_span(const struct fitted *fitted)
{
    return fitted->width + fitted->change + fitted->bar;
}

static int content_width(const struct table *table, const struct column *column)
{
    int width = 0;
    double largest = 0;
    for (size_t i = 0; i < table->rows.count; i++) {
        if (column->unit == UNIT_TEXT) {
            int cells = paint_width(column_text(column, table_row(table, i)));
            width = MAX(width, cells);
        } else {
            largest = fmax(largest, column_number(column, table_row(table, i)));
        }
    }
    return column->unit == UNIT_TEXT ? width : (int)strlen(format_short(largest, UNIT_ID).text);
}

static int least_width(const struct table *table, const struct column *column)
{
    /* A bar's title may run on over the bar. */
    int width = MAX(column->width, column->flags & COLUMN_BAR ? 0 : (int)strlen(column->title));
    int digits = column->unit == UNIT_ID ? content_width(table, column) : 0;
    return MAX(width, digits);
}

struct fitting {
    const struct table *table;
    const struct column *sorted;
    struct fit fit; /* every candidate; one that is not in yet has no width */
    int first_width, left;
    bool has_changes;
};

static int rank_of(const struct fitting *fitting, const struct column *column)
{
    return column == fitting->sorted ? 0 : column->rank;
}

/* The columns of one rank come in together, or not at all. */
static bool admit_rank(struct fitting *fitting, int rank)
{
    struct fit tried = fitting->fit;
    int cost = 0;
    FOR_EACH (each, tried) {
        if (rank_of(fitting, each->column) == rank) {
            int least = least_width(fitting->table, each->column);
            each->width = MAX(least, each == tried.at ? fitting->first_width : 0);
            bool is_figure = each->column->unit > UNIT_ID && each->column->unit != UNIT_HISTOGRAM;
            each->change = fitting->has_changes && is_figure ? 1 + CHANGE_WIDTH : 0;
            cost += each->width + each->change + tried.gap;
        }
        if (rank == BAR_RANK && each->width && (each->column->flags & COLUMN_BAR)) {
            each->bar = SHORTEST_BAR;
            cost += each->bar;
        }
    }
    if (rank > 0 && cost > fitting->left)
        return false;
    fitting->fit = tried;
    fitting->left -= cost;
    return true;
}

static void grow(struct fitting *fitting, int *width, int wanted)
{
    int more = *width ? CLAMP(wanted - *width, 0, MAX(fitting->left, 0)) : 0;
    *width += more;
    fitting->left -= more;
}

/* On the narrowest screens the names make room for the figures. */
static void shrink_texts(struct fitting *fitting)
{
    FOR_EACH (each, fitting->fit) {
        if (each->column->unit != UNIT_TEXT && each->column->unit != UNIT_ID)
            continue;
        int least = each->column->unit == UNIT_ID ? content_width(fitting->table, each->column) : 4;
        int less = CLAMP(-fitting->left, 0, MAX(each->width - least, 0));
        each->width -= less;
        fitting->left += less;
    }
}

static int admit_ranks(struct fitting *fitting, int rank, int last)
{
    while (rank <= last && admit_rank(fitting, rank))
        rank++;
    return rank;
}

static void widen_gaps(struct fitting *fitting)
{
    int admitted = 0;
    FOR_EACH (each, fitting->fit)
        admitted += each->width > 0;
    if (fitting->left >= admitted) {
        fitting->left -= admitted;
        fitting->fit.gap++;
    }
}

static void use_spare_room(struct fitting *fitting)
{
    struct fit *fit = &fitting->fit;
    FOR_EACH (each, *fit)
        if (each->column->unit == UNIT_HISTOGRAM)
            grow(fitting, &each->width, MIN(each->width + fitting->left / 2, LONGEST_HISTOGRAM));
    FOR_EACH (each, *fit)
        grow(fitting, &each->bar, LONGEST_BAR);
}

struct fit columns_fit(const struct table *table, struct fit_wish wish)
{
    struct fitting fitting = { table,     wish.sorted,     { .gap = 1 }, wish.first_width,
                               wish.room, wish.has_changes };
    struct fit *fit = &fitting.fit;
    for (const struct column *column = table->class->columns; column->key; column++)
        if (fit->count < MAX_FITTED && table_shows(table, column))
            fit->at[fit->count++].column = column;

    int rank = admit_ranks(&fitting, 0, LAST_USUAL_RANK);
    shrink_texts(&fitting);
    FOR_EACH (each, *fit) /* before any name, as it has a figure in it */
        if (each->column->flags & COLUMN_PARTS)
            grow(&fitting, &each->width, content_width(table, each->column));
    FOR_EACH (each, *fit)
        if (each->column->unit == UNIT_TEXT && !(each->column->flags & COLUMN_SPILLS))
            grow(&fitting, &each->width, content_width(table, each->column));
    FOR_EACH (each, *fit)
        grow(&fitting, &each->bar,
             each->column->flags & COLUMN_PARTS ? (wish.room + 1) / PARTS_SHARE
             : wish.dense                       ? SHORTEST_BAR
                                                : GOOD_BAR);
    rank = admit_ranks(&fitting, rank, LAST_CRAMPED_RANK);
    widen_gaps(&fitting);
    admit_ranks(&fitting, rank, LAST_RANK);

    size_t kept = 0;
    for (size_t i = 0; i < fit->count; i++)
        if (fit->at[i].width)
            fit->at[kept++] = fit->at[i];
    fit->count = kept;
    use_spare_room(&fitting);
    return *fit;
}
