/* A process that starts one command and watches it. It is a process of its own so that its clock
 * can stand still with the command, and so that it can end the command if we are killed. */
#pragma once

#include "model/command.h"
#include "model/control.h"
#include "recording/decoder.h"
#include "source/settings.h"

struct monitor {
    pid_t pid, command;
    int fd;           /* readable when monitor_read has something to do */
    uint64_t held_ns; /* its clock_held_ns, as of the last control */
    struct decoder *decoder;
    bool has_ended;         /* the command has, or could not be started */
    int status;             /* then, its exit status */
    char why[MESSAGE_SIZE]; /* and our error or, if it did no work, its own; or empty */
};

/* A failure shows as an end. `measure` has all but the command and its output. */
void monitor_open(struct monitor *monitor, const struct measure_settings *measure,
                  const struct command *command);

/* Gives the next snapshot that has come, without waiting. */
bool monitor_read(struct monitor *monitor, struct snapshot *snapshot);

/* Returns once it is done, and any snapshots that follow from it can be read. */
void monitor_control(struct monitor *monitor, struct control control);

/* Returns once the command has ended, with all that it has started. */
void monitor_close(struct monitor *monitor);
