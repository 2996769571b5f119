/* UTF-8 for ncurses and the screen, without locale files. */
#include <errno.h>
#include <langinfo.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "static/wrapped.h"
#include "util/list.h"
#include "util/text.h"

struct range {
    uint32_t first, last;
    int width;
};

/* The main blocks whose characters are not one column wide. */
static const struct range widths[] = {
    { 0x0000, 0x0000, 0 },   { 0x0001, 0x001f, -1 },  { 0x007f, 0x009f, -1 },
    { 0x0300, 0x036f, 0 },   { 0x1100, 0x115f, 2 },   { 0x1ab0, 0x1aff, 0 },
    { 0x1dc0, 0x1dff, 0 },   { 0x200b, 0x200f, 0 },   { 0x20d0, 0x20ff, 0 },
    { 0x2e80, 0xa4cf, 2 },   { 0xac00, 0xd7a3, 2 },   { 0xf900, 0xfaff, 2 },
    { 0xfe00, 0xfe0f, 0 },   { 0xfe20, 0xfe2f, 0 },   { 0xfe30, 0xfe6f, 2 },
    { 0xff00, 0xff60, 2 },   { 0xffe0, 0xffe6, 2 },   { 0x1f300, 0x1f64f, 2 },
    { 0x1f680, 0x1f6ff, 2 }, { 0x1f900, 0x1faff, 2 }, { 0x20000, 0x3fffd, 2 },
};

/* `adb shell` names no locale, and the terminal behind it is all but certain to be UTF-8. */
static bool is_utf8(void)
{
    static const char *const variables[] = { "LC_ALL", "LC_CTYPE", "LANG" };
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *locale = getenv(variables[i]);
        if (locale && *locale)
            return strcasestr(locale, "utf");
    }
    return true;
}

/* The library itself stays in the C locale, and so never looks for files of another libc's. */
WRAPPED(char *, setlocale, int category, const char *locale)
{
    (void)category;
    (void)locale;
    return is_utf8() ? "C.UTF-8" : "C";
}

WRAPPED(char *, nl_langinfo, nl_item item)
{
    return item == CODESET && is_utf8() ? "UTF-8" : __real_nl_langinfo(item);
}

WRAPPED(int, wcwidth, wchar_t character)
{
    for (size_t i = 0; i < COUNT_OF(widths) && widths[i].first <= (uint32_t)character; i++)
        if ((uint32_t)character <= widths[i].last)
            return widths[i].width;
    return (uint32_t)character < 0x80 || is_utf8() ? 1 : -1;
}

WRAPPED(int, iswprint, wint_t character)
{
    return character != 0 && __wrap_wcwidth((wchar_t)character) >= 0;
}

WRAPPED(size_t, wcrtomb, char *bytes, wchar_t character, mbstate_t *state)
{
    static const unsigned char first_bits[] = { 0, 0, 0xc0, 0xe0, 0xf0 };
    uint32_t rest = (uint32_t)character;
    if (!bytes || rest < 0x80 || rest > 0x10ffff || !is_utf8())
        return __real_wcrtomb(bytes, character, state);
    size_t size = rest < 0x800 ? 2 : rest < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, rest >>= 6)
        bytes[i] = (char)(0x80 | (rest & 0x3f));
    bytes[0] = (char)(first_bits[size] | rest);
    return size;
}

/* It keeps no state: ncurses offers an unfinished character again from its first byte. */
WRAPPED(size_t, mbrtowc, wchar_t *character, const char *bytes, size_t length, mbstate_t *state)
{
    if (!bytes || !length || !(*bytes & 0x80) || !is_utf8())
        return __real_mbrtowc(character, bytes, length, state);
    uint32_t decoded = 0;
    size_t size = text_decode(bytes, length, &decoded);
    if (size && character)
        *character = (wchar_t)decoded;
    if (size)
        return size;
    unsigned char first = (unsigned char)*bytes;
    size_t needed = first < 0xc2 || first > 0xf4 ? 0 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
    if (length < needed)
        return (size_t)-2;
    errno = EILSEQ;
    return (size_t)-1;
}

WRAPPED(int, mbtowc, wchar_t *character, const char *bytes, size_t length)
{
    if (!bytes)
        return 0;
    mbstate_t state = { 0 };
    size_t size = __wrap_mbrtowc(character, bytes, length, &state);
    return size > length ? -1 : (int)size;
}

WRAPPED(int, mblen, const char *bytes, size_t length)
{
    return __wrap_mbtowc(NULL, bytes, length);
}
