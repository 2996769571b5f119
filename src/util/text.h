/* Untrusted bytes become text here: valid UTF-8 with nothing that a terminal would obey. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "util/error.h"

enum { TEXT_FORMAT_MAX = 1024 };

/* Copies up to `length` bytes or a NUL, with '?' for each control character or broken byte.
 * Cuts between characters, ends the result, and pads it with NULs. `from` may be `to`. */
void text_clean(char *to, size_t size, const char *from, size_t length);

/* snprintf, then text_clean. */
PRINTF_LIKE(3) void text_format(char *to, size_t size, const char *format, ...);
void text_vformat(char *to, size_t size, const char *format, va_list arguments);

#define TEXT_SET(array, from) text_clean(array, sizeof(array), from, SIZE_MAX)
#define TEXT_FORMAT(array, ...) text_format(array, sizeof(array), __VA_ARGS__)

/* Reads one UTF-8 character and returns its length, or 0 if the bytes are none. */
size_t text_decode(const char *bytes, size_t length, uint32_t *character);

bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);

/* What follows the last slash. */
const char *text_base_name(const char *path);
