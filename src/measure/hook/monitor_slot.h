/* Holds a monitor slot in a hook's shared memory, which keeps the hook awake. The kernel frees the
 * slot however we end: it is a robust futex, of a thread that does nothing else. */
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>

struct slot_holder {
    uint32_t *word; /* null: no slot is held */
    pthread_t thread;
    sem_t holding, leaving;
    /* Not a pthread mutex, whose links would be in memory that the engine can write. */
    struct robust_list_head head;
    struct robust_list entry;
};

bool monitor_slot_hold(struct slot_holder *holder, uint32_t *word);
void monitor_slot_release(struct slot_holder *holder);
