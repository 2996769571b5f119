#include "output/csv.h"

#include <stdlib.h>
#include <string.h>

#include "view/format.h"

void csv_add_key(struct csv *csv, const char *key)
{
    FOR_EACH (known, csv->keys)
        if (strcmp(*known, key) == 0)
            return;
    *LIST_ADD(csv->keys) = key;
}

void csv_add_columns(struct csv *csv, const struct table_class *class)
{
    for (const struct column *column = class->columns; column->key; column++)
        if (column_is_data(column))
            csv_add_key(csv, column->key);
}

void csv_free(struct csv *csv)
{
    LIST_FREE(csv->keys);
}

void csv_write_header(const struct csv *csv, FILE *out)
{
    FOR_EACH (key, csv->keys)
        fprintf(out, "%s%s", key == csv->keys.at ? "" : ",", *key);
    fputc('\n', out);
}

void csv_write_text(FILE *out, const char *text)
{
    /* Some spreadsheets skip spaces before a formula, and some split fields at a semicolon. */
    char first = text[strspn(text, " ")];
    bool is_quoted = strpbrk(text, ",;\"\r\n") != NULL;
    if (is_quoted)
        fputc('"', out);
    if (first && strchr("=+-@", first))
        fputc('\'', out);
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', out);
        fputc(*text, out);
    }
    if (is_quoted)
        fputc('"', out);
}

static void write_value(FILE *out, const struct column *column, const void *row)
{
    if (column->unit == UNIT_TEXT)
        csv_write_text(out, column_text(column, row));
    else
        fputs(format_exact(column_number(column, row), column->unit).text, out);
}

static const struct column *source_of(const struct table_class *class, const char *key)
{
    if (strcmp(key, "name") == 0 && class->name_key)
        return table_column(class, class->name_key);
    const struct column *column = table_column(class, key);
    return column && column_is_data(column) ? column : NULL;
}

void csv_write_rows(const struct csv *csv, FILE *out, const struct table *table,
                    const char *const *leading)
{
    struct {
        const struct column *column;
        const char *text; /* for when there is no column, or it has no value */
    } *fields = xcalloc(csv->keys.count, sizeof *fields);
    for (size_t i = 0; i < csv->keys.count; i++) {
        if (leading && *leading)
            fields[i].text = *leading++;
        else if (strcmp(csv->keys.at[i], "panel") == 0)
            fields[i].text = table->class->panel;
        else
            fields[i].column = source_of(table->class, csv->keys.at[i]);
        if (!fields[i].text && strcmp(csv->keys.at[i], "name") == 0)
            fields[i].text = table->class->nameless;
        if (csv->fixed_key && strcmp(csv->keys.at[i], csv->fixed_key) == 0)
            fields[i].text = csv->fixed_text;
    }
    for (size_t row = 0; row < table->rows.count; row++) {
        for (size_t i = 0; i < csv->keys.count; i++) {
            if (fields[i].column && column_is_known(fields[i].column, table_row(table, row)))
                write_value(out, fields[i].column, table_row(table, row));
            else if (fields[i].text)
                csv_write_text(out, fields[i].text);
            fputc(i + 1 < csv->keys.count ? ',' : '\n', out);
        }
    }
    free(fields);
}

void csv_write_table(FILE *out, const struct table *table)
{
    struct csv csv = { 0 };
    csv_add_columns(&csv, table->class);
    csv_write_header(&csv, out);
    csv_write_rows(&csv, out, table, NULL);
    csv_free(&csv);
}
