/* Which of a table's columns fit a width, and how wide each is. */
#pragma once

#include "view/table.h"

enum { MAX_FITTED = 24 };

struct fitted {
    const struct column *column;
    int width;
    int bar; /* the width of the bar after it, or 0 */
};

struct fit {
    struct fitted at[MAX_FITTED];
    size_t count;
    int gap; /* cells after each column */
};

/* The `sorted` column never gives way. The first is at least `first_width` wide. */
struct fit columns_fit(const struct table *table, const struct column *sorted, int first_width,
                       int room);
