/* cmocka, with the headers that it needs first. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

#define assert_between(value, low, high)                                                           \
    do {                                                                                           \
        double actual = (double)(value);                                                           \
        if (!(actual >= (low) && actual <= (high)))                                                \
            fail_msg("%s is %g, not %g to %g", #value, actual, (double)(low), (double)(high));     \
    } while (0)

/* From 0 to 1. */
static inline double seeded_random(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005 + 1442695040888963407;
    return (double)(*seed >> 11) / 0x1p53;
}
