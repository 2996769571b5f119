#include "util/text.h"

#include <stdio.h>
#include <string.h>

/* mbrtowc would follow the locale, but files and JSON are UTF-8 under every locale. */
size_t text_decode(const char *bytes, size_t length, uint32_t *character)
{
    static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };
    const unsigned char *at = (const unsigned char *)bytes;
    if (!length || (at[0] & 0xc0) == 0x80 || at[0] > 0xf4)
        return 0;
    size_t size = at[0] < 0x80 ? 1 : at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    uint32_t value = size == 1 ? at[0] : at[0] & (0x7fu >> size);
    for (size_t i = 1; i < size; i++) {
        if (i >= length || (at[i] & 0xc0) != 0x80)
            return 0;
        value = value << 6 | (at[i] & 0x3f);
    }
    if (value < smallest[size] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return 0;
    *character = value;
    return size;
}

/* C0 and C1 controls, line separators, and the marks that reverse the direction of text. */
static bool is_control(uint32_t c)
{
    return c < 0x20 || (c >= 0x7f && c < 0xa0) || (c >= 0x2028 && c <= 0x202e) ||
           (c >= 0x2066 && c <= 0x2069);
}

void text_clean(char *to, size_t size, const char *from, size_t length)
{
    size_t used = 0;
    for (size_t at = 0; at < length && from[at];) {
        uint32_t character = 0;
        size_t width = text_decode(from + at, length - at, &character);
        bool keep = width && !is_control(character);
        size_t written = keep ? width : 1;
        if (used + written >= size)
            break;
        memmove(to + used, keep ? from + at : "?", written);
        used += written;
        at += width ? width : 1;
    }
    memset(to + used, 0, size - used);
}

void text_vformat(char *to, size_t size, const char *format, va_list arguments)
{
    char raw[TEXT_FORMAT_MAX];
    vsnprintf(raw, sizeof raw, format, arguments);
    text_clean(to, size, raw, sizeof raw);
}

void text_format(char *to, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_vformat(to, size, format, arguments);
    va_end(arguments);
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && strcmp(text + length - tail, suffix) == 0;
}

const char *text_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}
