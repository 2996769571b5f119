/* The last lines that a launched command wrote. Zeroed, it has none. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

enum { LOG_LINES = 1000, LOG_LINE_SIZE = 200 };

struct log {
    char (*lines)[LOG_LINE_SIZE]; /* a ring */
    bool goes_on[LOG_LINES];      /* in the next, being too long for one */
    size_t printed;               /* lines that the terminal has had */
    size_t ended;                 /* lines so far, before the one being written */
    size_t length;                /* of that one */
    enum { LOG_TEXT, LOG_RETURN, LOG_ESCAPE, LOG_SEQUENCE } state;
};

/* Takes any bytes. Colour codes are left out, a carriage return starts the line again, and a
 * backspace takes a character away. */
void log_add(struct log *log, const char *bytes, size_t size);

size_t log_count(const struct log *log);

/* Counted from the oldest that is kept. It is not yet clean text. */
const char *log_line(const struct log *log, size_t index);

/* As clean text: the whole lines that have not been printed yet, and the one being written. */
void log_print_lines(struct log *log, FILE *out);
void log_print_rest(const struct log *log, FILE *out);

void log_free(struct log *log);
