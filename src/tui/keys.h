/* The one table of keys, which the dispatch, the help and the footer all read. */
#pragma once

#include "tui/ui.h"

enum { KEY_CODES = 4 };

struct key {
    const char *names;    /* for people; the footer shows the first word */
    int codes[KEY_CODES]; /* `act` is told which of them was pressed */
    void (*act)(struct ui *ui, int which);
    const char *label;                    /* in the footer, or null */
    int rank;                             /* there, the highest gives way first */
    bool (*applies)(const struct ui *ui); /* whether the footer offers it; null for always */
    const char *help;
};

extern const struct key keys[]; /* ends with null names */

bool key_can_seek(const struct ui *ui);

/* Takes a character or a curses KEY_ code. */
void keys_press(struct ui *ui, int code);
