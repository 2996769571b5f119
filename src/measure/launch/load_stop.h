/* Holds a launched command each time that it maps code, until the probes are in that code. That is
 * what counts its very first token. A process of its own does it with ptrace, and lets go of
 * each engine at its first step, and of all if we die, if we keep it waiting, or once it has
 * stopped the command too often. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

enum { MOST_RELEASED = 64 };

struct load_stop {
    /* Readable when a process is held, now and then while one is stopped at its system calls, and
     * when the keeper has gone; -1 once it has ended. */
    int fd;
    pid_t keeper;
    volatile pid_t *released; /* shared with the keeper */
    unsigned releases;
};

/* Takes hold of a child that has not yet run its command. Without ptrace it ends at once. */
void load_stop_open(struct load_stop *load_stop, pid_t root);

/* The process that is held, or 0. It waits until load_stop_pass. */
pid_t load_stop_held(struct load_stop *load_stop);
void load_stop_pass(struct load_stop *load_stop);

/* Lets go of one process, at each of its threads' next stop. */
void load_stop_release(struct load_stop *load_stop, pid_t pid);

/* Lets go of the command. It does not wait: load_stop_held or load_stop_close reaps the keeper. */
void load_stop_end(struct load_stop *load_stop);
void load_stop_close(struct load_stop *load_stop);
