/* A description of the terminal for systems that have none. */
#include <curses.h>
#include <stdlib.h>
#include <string.h>

#include "static/wrapped.h"
#include "util/text.h"

/* Compiled entries in the form that $TERMINFO takes, which mk/static.am has infocmp write. */
extern const char terminfo_xterm[], terminfo_screen[];

WRAPPED(SCREEN *, newterm, const char *type, FILE *out, FILE *in)
{
    SCREEN *screen = __real_newterm(type, out, in);
    const char *name = type ? type : getenv("TERM");
    if (screen || (name && strcmp(name, "dumb") == 0))
        return screen;
    /* Nearly every terminal obeys the few sequences of GNU screen's entry. */
    bool is_xterm = name && text_starts_with(name, "xterm");
    setenv("TERMINFO", is_xterm ? terminfo_xterm : terminfo_screen, true);
    return __real_newterm(is_xterm ? "xterm-256color" : "screen-256color", out, in);
}
