#include "tui/log.h"

#include <stdlib.h>

#include "util/list.h"

enum { ESCAPE = 0x1b, LONGEST_CHARACTER = 4 };

static void end_line(struct log *log)
{
    log->lines[++log->ended % LOG_LINES][0] = '\0';
    log->length = 0;
}

static void append(struct log *log, char byte)
{
    /* A long line goes on in the next, between two characters if it has any. */
    bool starts_character = (byte & 0xc0) != 0x80;
    if (log->length + (starts_character ? LONGEST_CHARACTER : 1) >= LOG_LINE_SIZE)
        end_line(log);
    char *line = log->lines[log->ended % LOG_LINES];
    line[log->length++] = (char)(byte == '\t' ? ' ' : byte ? byte : '?');
    line[log->length] = '\0';
}

static void add_byte(struct log *log, char byte)
{
    if (byte == '\n') {
        end_line(log);
        log->state = LOG_TEXT;
    } else if (log->state == LOG_ESCAPE) {
        log->state = byte == '[' ? LOG_SEQUENCE : LOG_TEXT;
    } else if (log->state == LOG_SEQUENCE) {
        log->state = byte >= ' ' && byte < '@' ? LOG_SEQUENCE : LOG_TEXT;
    } else if (byte == '\r') {
        log->state = LOG_RETURN;
    } else {
        if (log->state == LOG_RETURN)
            log->length = 0;
        log->state = byte == ESCAPE ? LOG_ESCAPE : LOG_TEXT;
        if (byte != ESCAPE)
            append(log, byte);
    }
}

void log_add(struct log *log, const char *bytes, size_t size)
{
    if (size && !log->lines)
        log->lines = xcalloc(LOG_LINES, sizeof *log->lines);
    for (size_t i = 0; i < size; i++)
        add_byte(log, bytes[i]);
}

static size_t oldest(const struct log *log)
{
    return log->ended - MIN(log->ended, LOG_LINES - 1);
}

size_t log_count(const struct log *log)
{
    return log->ended - oldest(log) + (log->length > 0);
}

const char *log_line(const struct log *log, size_t index)
{
    return log->lines[(oldest(log) + index) % LOG_LINES];
}

void log_free(struct log *log)
{
    free(log->lines);
    *log = (struct log){ 0 };
}
