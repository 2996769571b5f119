/* A terminal for a launched command, while the screen has ours. A keeper process holds it open and
 * takes all that is written, so the command neither stalls nor is hung up on whatever becomes of
 * us. The keeper ends once nothing has the terminal open. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "util/error.h"

struct command_terminal {
    int master, slave;        /* writing to the first is typing; it does not block */
    struct output_ring *ring; /* null: there is no terminal */
    uint64_t read;
};

bool command_terminal_open(struct command_terminal *terminal, struct error *error);

/* In a new child, which becomes the keeper. Returns in another child of the same parent, which has
 * the terminal as its own. If that `is_tied`, its group is hung up on once the keeper is gone, even
 * if it is stopped. */
void command_terminal_enter(const struct command_terminal *terminal, bool is_tied);

/* New output, less what has been overwritten since the last call. */
size_t command_terminal_read(struct command_terminal *terminal, char *bytes, size_t size);

void command_terminal_close(struct command_terminal *terminal);
