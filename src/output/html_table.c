#include "output/html_table.h"

#include <math.h>
#include <string.h>

#include "model/histogram.h"
#include "util/clock.h"
#include "view/requests.h"

enum {
    BIN_BUCKETS = BUCKETS_PER_OCTAVE / 2,
    BINS = 48, /* from 128 ns to 2 s; the first and the last take what lies beyond */
    BIN_HEIGHT = 16,
    LONGEST_UNWRAPPED = 40,
    FEWEST_FOLDED = 3,
};

double html_number(const struct table *table, size_t row, const char *key)
{
    const struct column *column = table_column(table->class, key);
    return column ? column_number(column, table_row(table, row)) : NAN;
}

const char *html_text(const struct table *table, size_t row, const char *key)
{
    const struct column *column = table_column(table->class, key);
    return column && column->unit == UNIT_TEXT ? column_text(column, table_row(table, row)) : "";
}

static struct cell cell_of(const struct table *table, size_t row, const struct column *column)
{
    struct cell cell = format_cell(table->class, column, table_row(table, row));
    bool is_text = column->unit == UNIT_TEXT && column_is_known(column, table_row(table, row));
    return is_text ? cell : html_spaced(cell);
}

struct cell html_cell(const struct table *table, size_t row, const char *key)
{
    const struct column *column = table_column(table->class, key);
    return column ? cell_of(table, row, column) : html_figure(NAN, UNIT_NUMBER);
}

/* Each height is at most BIN_HEIGHT. */
static void write_columns(const struct html *html, const char *kind, const int *heights,
                          size_t count)
{
    html_put(html, "<td><svg class=%s preserveAspectRatio=none ", kind);
    fprintf(html->out, "viewBox=\"0 0 %zu %d\"><path d=\"", count, BIN_HEIGHT);
    for (size_t i = 0; i < count; i++)
        if (heights[i])
            fprintf(html->out, "M%zu.5 %dv-%d", i, BIN_HEIGHT, heights[i]);
    html_put(html, "\"/></svg>");
}

static int bin_of(unsigned bucket)
{
    return CLAMP(((int)bucket - BUCKETS_PER_OCTAVE) / BIN_BUCKETS, 0, BINS - 1);
}

static void write_histogram(const struct html *html, const struct histogram *histogram)
{
    double counts[BINS] = { 0 }, most = 1;
    for (unsigned bucket = 0; histogram && bucket < BUCKETS; bucket++)
        most = fmax(most, counts[bin_of(bucket)] += (double)histogram->counts[bucket]);
    int heights[BINS];
    for (size_t i = 0; i < BINS; i++)
        heights[i] = (int)ceil(BIN_HEIGHT * (counts[i] / most));
    write_columns(html, "histogram", heights, BINS);
}

static void write_histogram_scale(const struct html *html)
{
    html_put(html, "<svg class=scale>");
    for (uint64_t ns = NS_PER_US; ns <= NS_PER_S; ns *= 1000)
        html_put(html, "<text x=%s y=11>1 %s</text>",
                 html_share(bin_of(bucket_of(ns)) + 0.5, BINS).text,
                 ns == NS_PER_US   ? "µs"
                 : ns == NS_PER_MS ? "ms"
                                   : "s");
    html_put(html, "</svg>");
}

static void write_levels(const struct html *html, const char *digits)
{
    int heights[MESSAGE_SIZE];
    size_t count = strnlen(digits, COUNT_OF(heights));
    for (size_t i = 0; i < count; i++)
        heights[i] = CLAMP(digits[i] - '0', 0, 8) * BIN_HEIGHT / 8;
    write_columns(html, "levels", heights, count);
}

void html_write_part(const struct html *html, const char *name, double size, double whole,
                     const char *figure)
{
    if (size > whole / 1000)
        html_put(html, "<i class=in-%s style=width:%s title=\"%s %s\"></i>", name,
                 html_share(size, whole).text, name, figure);
}

void html_write_parts(const struct html *html, const uint64_t parts_ns[TIME_PARTS])
{
    double whole_ns = 0;
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        whole_ns += or_zero(parts_ns[part]);
    html_put(html, "<span class=wait>");
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        html_write_part(html, time_part_names[part], figure(parts_ns[part]), whole_ns,
                        html_duration(figure(parts_ns[part]) / NS_PER_S).text);
    html_put(html, "</span>");
}

static void write_request_parts(const struct html *html, const struct request_row *row,
                                const char *text)
{
    uint64_t parts_ns[TIME_PARTS];
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        parts_ns[part] = row->largest_part ? request_part(&row->request, part) : UNKNOWN;
    html_put(html, "<td class=l>");
    html_write_parts(html, parts_ns);
    html_put(html, "%s", text);
}

struct shown {
    const struct column *column;
    double full; /* what a whole bar stands for */
};

/* In a comparison, the old and the new time have bars on one scale. */
static double full_bar(const struct table *table, const struct column *column)
{
    if (strcmp(column->key, "old_us") == 0 || strcmp(column->key, "new_us") == 0)
        return fmax(table_largest(table, "old_us"), table_largest(table, "new_us"));
    if (!(column->flags & COLUMN_BAR))
        return 0;
    return column->unit == UNIT_PERCENT ? 100 : table_largest(table, column->key);
}

static bool is_left(const struct table *table, const struct shown *shown)
{
    const struct column *column = shown->column;
    return column->unit == UNIT_TEXT || column->unit == UNIT_HISTOGRAM || shown->full > 0 ||
           column == table_column(table->class, table->class->name_key);
}

static void write_cell(const struct html *html, const struct table *table, size_t row,
                       const struct shown *shown)
{
    const struct column *column = shown->column;
    const void *values = table_row(table, row);
    if (column->unit == UNIT_HISTOGRAM) {
        write_histogram(html, column_histogram(column, values));
        return;
    }
    const struct cell cell = cell_of(table, row, column);
    if (column->flags & COLUMN_LEVELS)
        write_levels(html, column_text(column, values));
    else if (column->flags & COLUMN_PARTS)
        write_request_parts(html, values, cell.text);
    else if (shown->full > 0)
        html_put(html, "<td class=\"bar %s\"><span>%s</span><i style=--w:%s></i>", column->key,
                 cell.text, html_share(column_number(column, values), shown->full).text);
    else if (strcmp(column->key, "verdict") == 0 && column_is_known(column, values))
        html_put(html, "<td class=l><b class=\"tag %s\">%s</b>", cell.text, cell.text);
    else if (strlen(cell.text) > LONGEST_UNWRAPPED)
        html_put(html, "<td class=long>%s", cell.text);
    else
        html_put(html, is_left(table, shown) ? "<td class=l>%s" : "<td>%s", cell.text);
}

static void write_title(const struct html *html, const struct table *table,
                        const struct shown *shown)
{
    const struct column *column = shown->column;
    html_put(html, is_left(table, shown) ? "<th class=l title=\"%s\">" : "<th title=\"%s\">",
             column->help ? column->help : "");
    if (column->unit == UNIT_HISTOGRAM)
        write_histogram_scale(html);
    else
        html_put(html, "%s", column->title);
}

void html_write_table(const struct html *html, const struct table *table, size_t open_rows)
{
    LIST_OF(struct shown) columns = { 0 };
    for (const struct column *column = table->class->columns; column->key; column++)
        if (table_shows(table, column))
            *LIST_ADD(columns) = (struct shown){ column, full_bar(table, column) };
    size_t rows = MIN(table->rows.count, html->most_rows);
    if (rows < open_rows + FEWEST_FOLDED)
        open_rows = rows;

    html_put(html, "<div class=table data-table=%s><div class=scroll><table>\n<thead><tr>",
             table->class->key);
    FOR_EACH (shown, columns)
        write_title(html, table, shown);
    for (size_t row = 0; row < rows; row++) {
        html_put(html, row == open_rows ? "\n<tbody class=more><tr>"
                       : row == 0       ? "\n<tbody><tr>"
                                        : "\n<tr>");
        FOR_EACH (shown, columns)
            write_cell(html, table, row, shown);
    }
    html_put(html, "\n</table></div>");
    if (rows > open_rows)
        fprintf(html->out, "<details><summary>%zu more rows</summary></details>", rows - open_rows);
    if (table->rows.count > rows)
        fprintf(html->out, "<p class=note>The last %zu of %zu rows are left out.</p>",
                table->rows.count - rows, table->rows.count);
    html_put(html, "</div>\n");
    LIST_FREE(columns);
}
