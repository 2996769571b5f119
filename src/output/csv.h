/* Tables as CSV. Several may share one header, each leaving the others' columns empty. */
#pragma once

#include <stdio.h>

#include "view/table.h"

/* Zeroed, it has no columns. */
struct csv {
    LIST_OF(const char *) keys;
    const char *fixed_key, *fixed_text; /* fills that column for tables that lack it; or null */
};

/* These two skip a key that is there already. A column "panel" holds each table's panel, and a
 * column "name" the value that names each row. */
void csv_add_key(struct csv *csv, const char *key);
void csv_add_columns(struct csv *csv, const struct table_class *class);

void csv_write_header(const struct csv *csv, FILE *out);

/* `leading` fills the first columns of every row. It ends with a null, and may be null. */
void csv_write_rows(const struct csv *csv, FILE *out, const struct table *table,
                    const char *const *leading);

void csv_free(struct csv *csv);

/* One table under a header of its own. */
void csv_write_table(FILE *out, const struct table *table);

/* One field of text, quoted if need be, and never a formula. */
void csv_write_text(FILE *out, const char *text);
