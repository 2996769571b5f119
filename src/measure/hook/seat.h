/* Holds a seat in a hook's shared memory, which keeps the hook awake. The kernel frees the seat
 * however we end: it is a robust futex, of a thread that does nothing else. */
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>

struct seat_holder {
    uint32_t *word; /* null: no seat is held */
    pthread_t thread;
    sem_t seated, leaving;
    /* Not a pthread mutex, whose links would be in memory that the engine can write. */
    struct robust_list_head head;
    struct robust_list entry;
};

bool seat_take(struct seat_holder *holder, uint32_t *word);
void seat_leave(struct seat_holder *holder);
