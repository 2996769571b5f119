#include "output/panels.h"

#include <ctype.h>
#include <string.h>

static bool is_named(const char *word, size_t length, const char *name)
{
    size_t same = 0;
    while (same < length &&
           name[same] == (word[same] == '-' ? '_' : tolower((unsigned char)word[same])))
        same++;
    return same == length && !name[same];
}

bool panels_have(const char *panels, const struct table_class *class)
{
    static const char separators[] = ", ";
    while (panels && *(panels += strspn(panels, separators))) {
        size_t length = strcspn(panels, separators);
        if (is_named(panels, length, class->key) || is_named(panels, length, class->panel) ||
            is_named(panels, length, "all"))
            return true;
        panels += length;
    }
    return !panels;
}
