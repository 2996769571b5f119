/* Holds a launched command each time that it maps code, until the probes are in that code. That is
 * what counts its very first token. A process of its own does it with ptrace, and lets go at
 * the first step, if we die, if we keep it waiting, or once it has stopped the command too often.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct load_stop {
    int fd; /* readable when a process is held, or the keeper has gone; -1 once it has ended */
    pid_t keeper;
};

/* Takes hold of a child that has not yet run its command. The load stop ends when `first_step` is
 * no longer 0, and at once without ptrace. */
void load_stop_open(struct load_stop *load_stop, pid_t root, const volatile uint64_t *first_step);

/* The process that is held, or 0. It waits until load_stop_pass. */
pid_t load_stop_held(struct load_stop *load_stop);
void load_stop_pass(struct load_stop *load_stop);

/* Lets go of the command. It does not wait: load_stop_held or load_stop_close reaps the keeper. */
void load_stop_end(struct load_stop *load_stop);
void load_stop_close(struct load_stop *load_stop);
