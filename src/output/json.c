#include "output/json.h"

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

void json_add_row(struct json_object *object, const struct table_class *class, const void *row)
{
    for (const struct column *column = class->columns; column->key; column++) {
        if (!column_is_data(column))
            continue;
        json_add(object, column->key,
                 column->unit == UNIT_TEXT
                     ? json_from_text(column_text(column, row))
                     : json_from_number(column_number(column, row), column->unit));
    }
}

struct json_object *json_from_row(const struct table_class *class, const void *row)
{
    struct json_object *object = json_object_new_object();
    json_add_row(object, class, row);
    return object;
}

static void append(struct printbuf *out, const char *text)
{
    int length = (int)strlen(text);
    printbuf_memappend_fast(out, text, length);
}

/* `string` is any JSON string, through which json-c quotes the texts. */
static void append_value(struct printbuf *out, const struct column *column, const void *row,
                         struct json_object *string)
{
    if (column->unit != UNIT_TEXT) {
        struct cell cell = format_exact(column_number(column, row), column->unit);
        append(out, cell.text[0] ? cell.text : "null");
    } else if (column_is_known(column, row)) {
        json_object_set_string(string, column_text(column, row));
        append(out, json_object_to_json_string_ext(string, STYLE));
    } else {
        append(out, "null");
    }
}

static int write_prepared(struct json_object *array, struct printbuf *out, int level, int style)
{
    (void)level, (void)style;
    const struct printbuf *text = json_object_get_userdata(array);
    return printbuf_memappend(out, text->buf, text->bpos);
}

static void free_prepared(struct json_object *array, void *text)
{
    (void)array;
    printbuf_free(text);
}

/* Straight to text, since an object for each figure would be most of what ggmltop costs. */
struct json_object *json_from_table(const struct table *table)
{
    struct json_object *array = json_object_new_array(), *string = json_object_new_string("");
    struct printbuf *text = printbuf_new();
    append(text, "[");
    for (size_t i = 0; i < table->rows.count; i++) {
        const char *opening = i ? ",{\"" : "{\"";
        for (const struct column *column = table->class->columns; column->key; column++) {
            if (!column_is_data(column))
                continue;
            append(text, opening);
            append(text, column->key);
            append(text, "\":");
            append_value(text, column, table_row(table, i), string);
            opening = ",\"";
        }
        append(text, "}");
    }
    append(text, "]");
    json_object_put(string);
    json_object_set_serializer(array, write_prepared, text, free_prepared);
    return array;
}

void json_write_line(FILE *out, struct json_object *value)
{
    fprintf(out, "%s\n", json_object_to_json_string_ext(value, STYLE));
    json_object_put(value);
}
