/* Times plain reads of memory. It is a process of its own, so that if memory runs out after all, it
 * is what the kernel ends. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "sensors/topology.h"

enum test_outcome { TEST_RUNNING, TEST_DONE, TEST_MACHINE_BUSY, TEST_NO_ROOM };

/* Zeroed, none is running. */
struct memory_test {
    pid_t pid;
    struct test_result *result; /* shared with it */
};

/* It takes under half a second, and gives up as soon as anything else wants the CPUs. */
void memory_test_start(struct memory_test *test, const struct topology *topology);

/* Sets `bandwidth`, in bytes a second, if it is done. Any outcome but the first ends the test. */
enum test_outcome memory_test_collect(struct memory_test *test, bool waits, uint64_t *bandwidth);

void memory_test_stop(struct memory_test *test);
