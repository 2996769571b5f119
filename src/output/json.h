/* Tables as json-c objects. A null pointer is JSON's null. */
#pragma once

#include <json_object.h>
#include <stdio.h>

#include "view/table.h"

struct json_object *json_from_number(double value, enum unit unit); /* null if unknown */
struct json_object *json_from_text(const char *text);               /* null if empty */
struct json_object *json_from_table(const struct table *table);     /* an array of rows */

/* Takes `value` over. `key` must be new to the object, and outlast it. */
void json_add(struct json_object *object, const char *key, struct json_object *value);

/* Adds each of the row's columns, and returns the object. */
struct json_object *json_add_row(struct json_object *object, const struct table_class *class,
                                 const void *row);

/* These write `value` on one line, and free it. The second ends the line. */
void json_write(FILE *out, struct json_object *value);
void json_write_line(FILE *out, struct json_object *value);
