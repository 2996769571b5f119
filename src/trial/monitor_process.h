/* What runs in the process of a struct monitor, and what it says. It hears a struct control. */
#pragma once

#include "trial/monitor.h"

enum { MESSAGE_BYTES = 16384 };

struct monitor_message {
    enum {
        MESSAGE_STARTED,   /* value: the command's pid */
        MESSAGE_RECORDING, /* a piece of it */
        MESSAGE_DONE,      /* with a control. value: clock_held_ns */
        MESSAGE_ENDED,     /* value: the exit status; the bytes are a text that may say why */
    } kind;
    uint64_t value;
    char bytes[MESSAGE_BYTES]; /* as many as the packet has */
};

/* Runs until the command ends or the socket is closed. */
_Noreturn void monitor_process_run(int socket, struct measure_settings measure,
                                   const struct command *command);
