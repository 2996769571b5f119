/* Loops that do nothing but multiply and add, one for each kind of vector instruction. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { MOST_PRODUCT_LOOPS = 10 };

struct product_loop {
    const char *name;
    bool is_float;
    unsigned operations; /* of one run, which takes some microseconds */
    void (*run)(void);
};

/* Those that this CPU can run. Returns how many. */
size_t product_loops(struct product_loop loops[MOST_PRODUCT_LOOPS]);
