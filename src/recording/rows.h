/* Rows outside any snapshot. They carry their fields' names, so any release reads any other's. */
#pragma once

#include "model/schema.h"
#include "recording/numbers.h"

/* Each row is the struct of `part`, `offset` bytes into an item of `item_size`. */
struct row_form {
    const struct part *part;
    size_t offset, item_size;
};

void put_rows(struct number_writer *writer, struct row_form form, const void *items, size_t count);

/* Fills `count` items. A field that was not stored is unknown. */
void get_rows(struct number_reader *reader, struct row_form form, void *items, size_t count);
