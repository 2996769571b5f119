/* What the mouse does. It goes by where things were last drawn. */
#pragma once

#include "tui/ui.h"

/* False if the code, from curses, is a key's. */
bool mouse_take(struct ui *ui, int code);

void mouse_click(struct ui *ui, int x, int y);
void mouse_scroll(struct ui *ui, int x, int y, bool down);
