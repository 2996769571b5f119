/* Errors are one line that names the cause and, where there is one, the remedy. */
#pragma once

#include <stdbool.h>

enum { EXIT_USAGE = 2, MESSAGE_SIZE = 256 };

#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

struct error {
    char text[MESSAGE_SIZE];
};

/* Words the error, cleaned for a terminal, and returns false: `return fail(error, ...)`. */
PRINTF_LIKE(2) bool fail(struct error *error, const char *format, ...);

/* Prints "ggmltop: ..." on standard error, as one clean line. */
PRINTF_LIKE(1) void complain(const char *format, ...);
