/* Lends our terminal to a launched command: its output is shown as it is, and every key but Ctrl-]
 * goes to it. Nothing may be drawn meanwhile. */
#pragma once

#include <termios.h>

#include "tui/log.h"

struct passthrough {
    bool is_open;
    int command; /* its terminal */
    struct termios modes;
};

/* Starts with the lines of the log that the terminal has not shown yet. */
void passthrough_open(struct passthrough *passthrough, int command, struct log *log);

/* Passes on the keys that are waiting, and the window's size. False at Ctrl-]. */
bool passthrough_relay(const struct passthrough *passthrough);

void passthrough_close(struct passthrough *passthrough, struct log *log);
