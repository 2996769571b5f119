/* What the keys do, in one table that the dispatch, the help and the footer all read. */
#pragma once

#include "tui/ui.h"

enum { KEY_CODES = 4 };

/* When the footer offers a key. */
/* clang-format off */
enum occasion {
    ALWAYS, ON_MAIN, OFF_MAIN, ON_TEXT, HAS_PANES, HAS_SEVERAL_PANES, HAS_ROWS, HAS_DETAIL,
    HAS_FINDINGS, HAS_REQUESTS, HAS_EXPERTS, HAS_LOG, HAS_ENGINES, HAS_CHOSEN_ENGINE,
    TAKES_INPUT, CAN_SEEK, CAN_INJECT, HAS_STRIP, HAS_ARRIVAL, IS_PAST, OCCASIONS,
};
/* clang-format on */

struct key {
    const char *names;    /* for people; the footer shows the first word */
    int codes[KEY_CODES]; /* `act` is told which of them was pressed */
    const char *label;    /* in the footer, or null */
    int rank;             /* there, the highest gives way first */
    enum occasion when;
    const char *help;

    /* It has one of these. */
    void (*act)(struct ui *ui, int which);
    enum page_id page;
    enum request_flag request;
};

extern const struct key keys[]; /* ends with null names */

struct occasions {
    bool holds[OCCASIONS];
};

struct occasions keys_occasions(const struct ui *ui);

/* Takes a character or a curses KEY_ code. */
void keys_press(struct ui *ui, int code);

/* As the arrow keys do. */
void keys_move(struct ui *ui, long rows);
