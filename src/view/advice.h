/* What the findings end with: their settings as lines to paste, and the line that would try them.
 */
#pragma once

#include "view/tables.h"

/* Quoting can make a line longer than it was recorded. One that does not fit is left out. */
enum { ADVICE_SIZE = 2 * INVOCATION_SIZE };

struct advice_row {
    const char *kind;
    char heading[128]; /* for people; empty if the row above has the same */
    char text[ADVICE_SIZE];
};

extern const struct table_class advice_table;

/* A line that is being cut into rows which a shell joins again. */
struct shell_rows {
    const char *rest;
    bool is_quoted;
};

/* The next, of at most `width` bytes if that is 8 or more. */
struct cell advice_wrap(struct shell_rows *rows, int width);
