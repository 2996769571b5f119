/* Deltas with round figures, for the tests of what people see. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail /* ours words an error */

#include "model/snapshot.h"

#define TEST(name) static void name(void **state __attribute__((unused)))
#define assert_near(value, expected) assert_true(fabs((value) - (expected)) < 1e-6)

/* The totals of an engine that has done the same thing in each of so many seconds. */
void example_fill(struct snapshot *snapshot, uint64_t seconds);

/* Replaces about one figure in `one_in` with a small, a huge or an unknown one, and texts with
 * awkward ones, as a damaged recording might. */
void example_scramble(struct snapshot *snapshot, unsigned *seed, unsigned one_in);

/* Of which nothing else is known yet. */
struct request *example_add_request(struct snapshot *to, uint64_t id, enum request_state state);

/* Gives it a client, its parts in milliseconds, and so its total and its time of day. */
void example_account(struct request *request, const char *client, const uint64_t ms[TIME_PARTS]);
