#include "output/json.h"

#include "view/format.h"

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

struct json_object *json_from_table(const struct table *table)
{
    struct json_object *array = json_object_new_array();
    for (size_t i = 0; i < table->rows.count; i++)
        json_object_array_add(array, json_from_row(table->class, table_row(table, i)));
    return array;
}

void json_write_line(FILE *out, struct json_object *value)
{
    int style = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;
    fprintf(out, "%s\n", json_object_to_json_string_ext(value, style));
    json_object_put(value);
}
