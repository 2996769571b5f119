#include "output/plain.h"

#include "view/format.h"

struct placed {
    const struct column *column;
    int width;
};

/* Characters rather than cells, which would make the output depend on the locale. */
static int length_of(const char *text)
{
    int length = 0;
    for (; *text; text++)
        length += (*text & 0xc0) != 0x80;
    return length;
}

static bool is_picture(const struct column *column)
{
    return column->unit == UNIT_HISTOGRAM || (column->flags & COLUMN_LEVELS);
}

static int widest(const struct table *table, const struct column *column)
{
    int width = MAX(column->width, length_of(column->title));
    for (size_t i = 0; i < table->rows.count; i++) {
        int length = length_of(format_cell(table->class, column, table_row(table, i)).text);
        width = MAX(width, length);
    }
    return width;
}

static void write_cell(FILE *out, const struct placed *placed, const char *text, bool is_last)
{
    int padding = placed->width - length_of(text);
    if (placed->column->unit == UNIT_TEXT)
        fprintf(out, "%s%*s", text, is_last ? 0 : padding, "");
    else
        fprintf(out, "%*s%s", padding, "", text);
    fputs(is_last ? "\n" : "  ", out);
}

void plain_write_table(FILE *out, const struct table *table)
{
    LIST_OF(struct placed) shown = { 0 };
    for (const struct column *column = table->class->columns; column->key; column++)
        if (!is_picture(column) && table_shows(table, column))
            *LIST_ADD(shown) = (struct placed){ column, widest(table, column) };

    FOR_EACH (placed, shown)
        write_cell(out, placed, placed->column->title, placed == &shown.at[shown.count - 1]);
    for (size_t i = 0; i < table->rows.count; i++) {
        FOR_EACH (placed, shown) {
            struct cell cell = format_cell(table->class, placed->column, table_row(table, i));
            write_cell(out, placed, cell.text, placed == &shown.at[shown.count - 1]);
        }
    }
    LIST_FREE(shown);
}
