#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Starts a thread with a small stack that takes no signals. With a null `thread` it is detached. */
bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/* The calling thread does not measure, so its time is no cost of measuring. For one thread only. */
void thread_set_aside(void);

/* The CPU time of all the others. Only one thread may call it. */
uint64_t thread_measuring_cpu_ns(void);
