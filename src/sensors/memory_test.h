/* Times plain reads of memory, and then the cores' arithmetic. It is a process of its own, so that
 * if memory runs out after all, it is what the kernel ends. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "sensors/topology.h"

enum test_outcome { TEST_RUNNING, TEST_DONE, TEST_MACHINE_BUSY, TEST_NO_ROOM };

/* Each is for a second, and 0 if it is unknown. */
struct speeds {
    uint64_t bandwidth;
    struct peak {
        uint64_t operations;
        char instructions[16];
    } int8, floats;
    uint64_t cores;
};

/* Zeroed, none is running. */
struct memory_test {
    pid_t pid;
    struct test_result *result; /* shared with it */
};

/* It takes under half a second, and gives up as soon as anything else wants the CPUs. */
void memory_test_start(struct memory_test *test, const struct topology *topology);

/* Sets `speeds` if it is done. Any outcome but the first ends the test. */
enum test_outcome memory_test_collect(struct memory_test *test, bool waits, struct speeds *speeds);

void memory_test_stop(struct memory_test *test);
