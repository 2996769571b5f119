#include "util/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "util/text.h"

bool fail(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_vformat(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    return false;
}

void complain(const char *format, ...)
{
    char line[TEXT_FORMAT_MAX];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "ggmltop: %s\n", line);
}
