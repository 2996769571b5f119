/* Which of a table's columns fit a width, and how wide each is. */
#pragma once

#include "view/table.h"

enum { MAX_FITTED = 24 };

struct fitted {
    const struct column *column;
    int width;
    int change, bar; /* the widths of what comes after it, each with a space before; or 0 */
};

int fitted_span(const struct fitted *fitted);

struct fit {
    struct fitted at[MAX_FITTED];
    size_t count;
    int gap; /* cells after each column */
};

struct fit_wish {
    int room;
    int first_width;             /* the least for the first column */
    const struct column *sorted; /* never gives way */
    bool has_changes;            /* against a baseline, after each figure */
    bool dense;                  /* more columns rather than longer bars */
};

struct fit columns_fit(const struct table *table, struct fit_wish wish);
