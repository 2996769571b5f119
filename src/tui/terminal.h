/* The terminal: taking it, reading keys from it, and giving it back on every way out. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

enum { NO_KEY = -1 };

/* Gets ready to draw on standard output, and leaves the terminal as it is until the first frame.
 * False if it cannot move the cursor. */
bool terminal_open(struct error *error);
void terminal_close(void);

/* Where keys come from, or -1 if there is no keyboard. */
int terminal_keyboard(void);

/* A character, a curses KEY_ code, or NO_KEY. It does not wait. */
int terminal_read_key(void);
