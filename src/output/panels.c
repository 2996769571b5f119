#include "output/panels.h"

#include <ctype.h>
#include <string.h>

#include "view/comparison.h"
#include "view/tables.h"

static const char separators[] = ", ";

/* In any letter case, and with - for _. */
static bool is_spelt(const char *key, const char *name, size_t length)
{
    size_t same = 0;
    while (same < length && key[same] &&
           key[same] == (name[same] == '-' ? '_' : tolower((unsigned char)name[same])))
        same++;
    return same == length && !key[same];
}

static bool chooses(const char *name, size_t length, const struct table_class *class)
{
    return is_spelt(class->key, name, length) || is_spelt(class->panel, name, length) ||
           is_spelt("all", name, length);
}

static bool chooses_any(const char *name, size_t length, const struct table_class *const *classes)
{
    while (*classes && !chooses(name, length, *classes))
        classes++;
    return *classes;
}

bool panels_check(const char *panels, bool of_diff, struct error *error)
{
    panels += strspn(panels, separators);
    do {
        size_t length = strcspn(panels, separators);
        if (of_diff ? !chooses_any(panels, length, compared_tables)
                    : !chooses_any(panels, length, summary_tables) &&
                          !chooses_any(panels, length, detail_tables))
            return fail(error, "--panel takes no '%.*s', only all, or %s", (int)MIN(length, 40),
                        panels,
                        of_diff ? "with --diff settings, warnings, runs, tokens, service and ops"
                                : "tables such as tokens, findings, requests, ops, layers or "
                                  "threads; man ggmltop lists all");
        panels += length + strspn(panels + length, separators);
    } while (*panels);
    return true;
}

bool panels_have(const char *panels, const struct table_class *class)
{
    while (panels && *(panels += strspn(panels, separators))) {
        size_t length = strcspn(panels, separators);
        if (chooses(panels, length, class))
            return true;
        panels += length;
    }
    return !panels;
}
