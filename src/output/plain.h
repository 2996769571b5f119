/* A table as aligned text. */
#pragma once

#include <stdio.h>

#include "view/table.h"

/* A line of titles and a line for each row, of the columns that have a title. */
void plain_write_table(FILE *out, const struct table *table);
