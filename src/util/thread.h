#pragma once

#include <pthread.h>
#include <stdbool.h>

/* Starts a thread with a small stack that takes no signals. With a null `thread` it is detached. */
bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument);
