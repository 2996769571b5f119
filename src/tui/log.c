#include "tui/log.h"

#include <stdlib.h>

#include "util/list.h"
#include "util/text.h"

enum { ESCAPE = 0x1b, LONGEST_CHARACTER = 4 };

static void end_line(struct log *log, bool goes_on)
{
    log->goes_on[log->ended % LOG_LINES] = goes_on;
    log->lines[++log->ended % LOG_LINES][0] = '\0';
    log->length = 0;
}

static void append(struct log *log, char byte)
{
    /* A long line goes on in the next, between two characters if it has any. */
    bool starts_character = (byte & 0xc0) != 0x80;
    if (log->length + (starts_character ? LONGEST_CHARACTER : 1) >= LOG_LINE_SIZE)
        end_line(log, true);
    char *line = log->lines[log->ended % LOG_LINES];
    line[log->length++] = (char)(byte == '\t' ? ' ' : byte ? byte : '?');
    line[log->length] = '\0';
}

static void rub_out(struct log *log)
{
    char *line = log->lines[log->ended % LOG_LINES];
    while (log->length && (line[--log->length] & 0xc0) == 0x80)
        continue;
    line[log->length] = '\0';
}

static void add_byte(struct log *log, char byte)
{
    if (byte == '\n') {
        end_line(log, false);
        log->state = LOG_TEXT;
    } else if (log->state == LOG_ESCAPE) {
        log->state = byte == '[' ? LOG_SEQUENCE : LOG_TEXT;
    } else if (log->state == LOG_SEQUENCE) {
        log->state = byte >= ' ' && byte < '@' ? LOG_SEQUENCE : LOG_TEXT;
    } else if (byte == '\r') {
        log->state = LOG_RETURN;
    } else if (byte == '\b') {
        rub_out(log);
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

static void print_clean(const char *line, FILE *out)
{
    char clean[LOG_LINE_SIZE];
    TEXT_SET(clean, line);
    fputs(clean, out);
}

void log_print_lines(struct log *log, FILE *out)
{
    for (log->printed = MAX(log->printed, oldest(log)); log->printed < log->ended; log->printed++) {
        print_clean(log->lines[log->printed % LOG_LINES], out);
        if (!log->goes_on[log->printed % LOG_LINES])
            fputc('\n', out);
    }
}

void log_print_rest(const struct log *log, FILE *out)
{
    if (log->length)
        print_clean(log->lines[log->ended % LOG_LINES], out);
}

void log_free(struct log *log)
{
    free(log->lines);
    *log = (struct log){ 0 };
}
