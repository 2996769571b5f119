/* Holds a launched command each time that it maps code, until the probes are in that code. That is
 * what counts its very first token. A process of its own does it with ptrace, and lets go at
 * the first step, if we die, or if we keep it waiting. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct gate {
    int fd; /* readable when a process is held, or the gate has ended; -1 once it is closed */
    pid_t keeper;
};

/* Takes hold of a child that has not yet run its command. The gate ends when `first_step` is no
 * longer 0, and at once without ptrace. */
void gate_open(struct gate *gate, pid_t root, const volatile uint64_t *first_step);

/* The process that is held, or 0. It waits until gate_pass. Closes the gate if that has ended. */
pid_t gate_held(struct gate *gate);
void gate_pass(struct gate *gate);

void gate_close(struct gate *gate);
