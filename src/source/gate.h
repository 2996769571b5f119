/* Holds a launched command each time that it maps code, until the probes are in that code. That is
 * what counts its very first token. It is done with ptrace, which lets go if we die. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct gate {
    int fd; /* readable when a process is held, or the gate has ended; -1 once it is closed */
    int far_end;
    pid_t root;
    const volatile uint64_t *first_step; /* the gate ends by itself when this is not 0 */
    atomic_bool closing;
    pthread_t thread;
};

/* Takes hold of a child that has not yet run its command. Without ptrace, the gate stays closed. */
void gate_open(struct gate *gate, pid_t root, const volatile uint64_t *first_step);

/* The process that is held, or 0. It waits until gate_pass. Closes the gate if that has ended. */
pid_t gate_held(struct gate *gate);
void gate_pass(struct gate *gate);

void gate_close(struct gate *gate);
