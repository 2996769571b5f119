#include "output/json.h"

#include <math.h>
#include <printbuf.h>
#include <string.h>

#include "view/format.h"

enum { STYLE = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE };

struct json_object *json_from_number(double value, enum unit unit)
{
    struct cell cell = format_exact(value, unit);
    if (!cell.text[0])
        return NULL;
    return unit == UNIT_FLAG ? json_object_new_boolean(value > 0)
                             : json_object_new_double_s(value, cell.text);
}

struct json_object *json_from_text(const char *text)
{
    return text && text[0] ? json_object_new_string(text) : NULL;
}

void json_add(struct json_object *object, const char *key, struct json_object *value)
{
    json_object_object_add_ex(object, key, value,
                              JSON_C_OBJECT_ADD_KEY_IS_NEW | JSON_C_OBJECT_KEY_IS_CONSTANT);
}

struct json_object *json_add_row(struct json_object *object, const struct table_class *class,
                                 const void *row)
{
    for (const struct column *column = class->columns; column->key; column++) {
        if (!column_is_data(column))
            continue;
        json_add(object, column->key,
                 column->unit == UNIT_TEXT
                     ? json_from_text(column_text(column, row))
                     : json_from_number(column_number(column, row), column->unit));
    }
    return object;
}

/* One column's `"key":value`, kept because the next row often has the same. */
struct member {
    const struct column *column;
    struct printbuf *text;
};

static void append(struct printbuf *out, const char *text)
{
    printbuf_memappend(out, text, (int)strlen(text));
}

static bool is_same(const struct column *column, const void *row, const void *other)
{
    if (column->unit == UNIT_TEXT)
        return strcmp(column_text(column, row), column_text(column, other)) == 0;
    double x = column_number(column, row), y = column_number(column, other);
    return x == y ? signbit(x) == signbit(y) : isnan(x) && isnan(y);
}

static void set_member(struct member *member, const void *row)
{
    const struct column *column = member->column;
    printbuf_reset(member->text);
    append(member->text, "\"");
    append(member->text, column->key);
    append(member->text, "\":");
    if (column->unit == UNIT_TEXT) {
        struct json_object *string = json_from_text(column_text(column, row));
        append(member->text, json_object_to_json_string_ext(string, STYLE));
        json_object_put(string);
    } else {
        struct cell cell = format_exact(column_number(column, row), column->unit);
        append(member->text, cell.text[0] ? cell.text : "null");
    }
    append(member->text, ",");
}

static void append_rows(struct printbuf *out, const struct table *table)
{
    LIST_OF(struct member) members = { 0 };
    for (const struct column *column = table->class->columns; column->key; column++)
        if (column_is_data(column))
            *LIST_ADD(members) = (struct member){ column, printbuf_new() };
    for (size_t i = 0; i < table->rows.count; i++) {
        const void *row = table_row(table, i), *above = i ? table_row(table, i - 1) : NULL;
        append(out, above ? ",{" : "{");
        FOR_EACH (member, members) {
            if (!above || !is_same(member->column, row, above))
                set_member(member, row);
            printbuf_memappend(out, member->text->buf, member->text->bpos);
        }
        out->buf[out->bpos - 1] = '}'; /* in place of the last comma */
    }
    FOR_EACH (member, members)
        printbuf_free(member->text);
    LIST_FREE(members);
}

/* Straight to text, since an object for each figure would be most of what ggmltop costs. */
struct json_object *json_from_table(const struct table *table)
{
    struct json_object *array = json_object_new_array();
    struct printbuf *text = printbuf_new();
    append(text, "[");
    append_rows(text, table);
    append(text, "]");
    json_object_set_serializer(array, json_object_userdata_to_json_string, xstrdup(text->buf),
                               json_object_free_userdata);
    printbuf_free(text);
    return array;
}

void json_write(FILE *out, struct json_object *value)
{
    fputs(json_object_to_json_string_ext(value, STYLE), out);
    json_object_put(value);
}

void json_write_line(FILE *out, struct json_object *value)
{
    json_write(out, value);
    fputc('\n', out);
}
