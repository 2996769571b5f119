/* The last lines that a launched command wrote. Zeroed, it has none. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { LOG_LINES = 1000, LOG_LINE_SIZE = 200 };

struct log {
    char (*lines)[LOG_LINE_SIZE]; /* a ring */
    size_t ended;                 /* lines so far, before the one being written */
    size_t length;                /* of that one */
    enum { LOG_TEXT, LOG_RETURN, LOG_ESCAPE, LOG_SEQUENCE } state;
};

/* Takes any bytes. Colour codes are left out, and a carriage return starts the line again. */
void log_add(struct log *log, const char *bytes, size_t size);

size_t log_count(const struct log *log);

/* Counted from the oldest that is kept. It is not yet clean text. */
const char *log_line(const struct log *log, size_t index);

void log_free(struct log *log);
