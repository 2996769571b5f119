#include "view/table.h"
#include "model/snapshot.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool holds_double(const struct column *column)
{
    return !column->is_figure && column->unit != UNIT_TEXT && column->unit != UNIT_FLAG &&
           column->unit != UNIT_HISTOGRAM;
}

static const void *member(const struct column *column, const void *row)
{
    return (const char *)row + column->offset;
}

uint64_t column_figure(const struct column *column, const void *row)
{
    return *(const uint64_t *)member(column, row);
}

double column_number(const struct column *column, const void *row)
{
    if (column->is_figure)
        return figure(column_figure(column, row)) / (column->unit == UNIT_MILLIS   ? 1e6
                                                     : column->unit == UNIT_MICROS ? 1e3
                                                                                   : 1);
    if (column->unit == UNIT_FLAG)
        return *(const bool *)member(column, row);
    return holds_double(column) ? *(const double *)member(column, row) : NAN;
}

const char *column_text(const struct column *column, const void *row)
{
    const void *at = member(column, row);
    const char *text = column->is_pointer ? *(const char *const *)at : at;
    return text ? text : "";
}

const struct histogram *column_histogram(const struct column *column, const void *row)
{
    return *(const struct histogram *const *)member(column, row);
}

bool column_is_known(const struct column *column, const void *row)
{
    if (column->unit == UNIT_HISTOGRAM)
        return column_histogram(column, row) != NULL;
    if (column->unit == UNIT_TEXT)
        return column_text(column, row)[0] != '\0';
    return isfinite(column_number(column, row));
}

bool column_is_data(const struct column *column)
{
    return !(column->flags & COLUMN_SHOWN) && column->unit != UNIT_HISTOGRAM;
}

bool column_ascends(const struct column *column)
{
    return column->unit == UNIT_TEXT || column->unit == UNIT_ID;
}

void *table_add(struct table *table)
{
    char *row = list_add(&table->rows, table->class->row_size);
    for (const struct column *column = table->class->columns; column->key; column++)
        if (holds_double(column))
            *(double *)(row + column->offset) = NAN;
    return row;
}

void *table_row(const struct table *table, size_t index)
{
    return (char *)table->rows.at + index * table->class->row_size;
}

void table_free(struct table *table)
{
    list_free(&table->rows);
}

const struct column *table_column(const struct table_class *class, const char *key)
{
    for (const struct column *column = class->columns; column->key; column++)
        if (key && strcmp(column->key, key) == 0)
            return column;
    return NULL;
}

bool table_shows(const struct table *table, const struct column *column)
{
    if (!column->title)
        return false;
    for (size_t i = 0; i < table->rows.count; i++)
        if (column->flags & COLUMN_SEEN
                ? !table_row_has(table->class, table_row(table, i), "unseen")
                : column_is_known(column, table_row(table, i)) &&
                      !(column->flags & COLUMN_DEVICE &&
                        strcmp(column_text(column, table_row(table, i)), CPU_DEVICE) == 0))
            return true;
    return !(column->flags & (COLUMN_OPTIONAL | COLUMN_DEVICE | COLUMN_SEEN));
}

double table_largest(const struct table *table, const char *key)
{
    const struct column *column = table_column(table->class, key);
    double most = 0;
    for (size_t i = 0; column && i < table->rows.count; i++)
        most = fmax(most, column_number(column, table_row(table, i)));
    return most;
}

bool table_row_has(const struct table_class *class, const void *row, const char *flag)
{
    const struct column *column = table_column(class, flag);
    return column && column_number(column, row) > 0;
}

static int compare_by(const struct column *column, bool inverted, const void *left,
                      const void *right)
{
    bool left_known = column_is_known(column, left), right_known = column_is_known(column, right);
    if (!left_known || !right_known)
        return right_known - left_known;
    double x = column_number(column, left), y = column_number(column, right);
    int order = column->unit == UNIT_TEXT
                    ? strcmp(column_text(column, left), column_text(column, right))
                    : (x > y) - (x < y);
    return column_ascends(column) != inverted ? order : -order;
}

struct ordering {
    const struct table_class *class;
    const struct column *column, *usual;
    bool inverted;
};

/* The other columns settle ties, so that the order never depends on the C library's qsort. */
static int compare_rows(const void *left, const void *right, void *context)
{
    const struct ordering *ordering = context;
    int order = compare_by(ordering->column, ordering->inverted, left, right);
    if (!order && ordering->usual)
        order = compare_by(ordering->usual, false, left, right);
    for (const struct column *next = ordering->class->columns; !order && next->key; next++)
        order = compare_by(next, false, left, right);
    return order;
}

void table_sort(struct table *table, const struct column *column, bool inverted)
{
    struct ordering ordering = { table->class, column,
                                 table_column(table->class, table->class->sort_key), inverted };
    if (column && table->rows.count > 1)
        qsort_r(table->rows.at, table->rows.count, table->class->row_size, compare_rows, &ordering);
}

const void *table_find(const struct table *table, const void *like)
{
    static const char *const keys[] = { "name",         "device", "op",      "weight_type",
                                        "weight_shape", "index",  "repacked" };
    const struct column *naming[1 + COUNT_OF(keys)] = { table->class->columns };
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        naming[1 + i] = table_column(table->class, keys[i]);
    for (size_t row = 0; row < table->rows.count; row++) {
        bool is_same = true;
        for (size_t i = 0; i < COUNT_OF(naming) && is_same; i++)
            is_same = !naming[i] || compare_by(naming[i], false, table_row(table, row), like) == 0;
        if (is_same)
            return table_row(table, row);
    }
    return NULL;
}

/* The locale's idea of letter case stays out of it: in Turkish, i is not a small I. */
static char lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

static bool contains(const char *text, const char *part, size_t length)
{
    for (; *text; text++) {
        size_t same = 0;
        while (same < length && lower(text[same]) == lower(part[same]))
            same++;
        if (same == length)
            return true;
    }
    return false;
}

bool filter_matches(const char *filter, const char *text)
{
    static const char separators[] = ", ";
    bool has_parts = false;
    while (filter && *(filter += strspn(filter, separators))) {
        size_t length = strcspn(filter, ","), trimmed = length;
        while (filter[trimmed - 1] == ' ')
            trimmed--;
        if (contains(text, filter, trimmed))
            return true;
        has_parts = true;
        filter += length;
    }
    return !has_parts;
}
