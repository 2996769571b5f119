/* An engine's first moments, as a series of sightings. */
#include "unit.h"

#include "measure/arrival.h"
#include "model/schema.h"
#include "util/clock.h"

#define BORN_NS (100 * NS_PER_S)

static struct arrival arrival;
static struct sighting now;

static void find_after(uint64_t ms, bool is_mapped)
{
    now = (struct sighting){ .now_ns = BORN_NS + ms * NS_PER_MS,
                             .has_ggml = true,
                             .has_model = true,
                             .is_model_mapped = is_mapped,
                             .is_probed = true };
    arrival_start(&arrival, BORN_NS);
    arrival_see(&arrival, &now);
}

static void pass(uint64_t ms, double cpu_share)
{
    for (uint64_t passed = 0; passed < ms; passed += 25) {
        now.now_ns += 25 * NS_PER_MS;
        now.cpu_ns += (uint64_t)(cpu_share * 25 * NS_PER_MS);
        arrival_see(&arrival, &now);
    }
}

static void step(void)
{
    now.has_steps = true;
    arrival_see(&arrival, &now);
    arrival_see_step(&arrival, now.now_ns);
}

TEST(loading_ends_at_the_first_step)
{
    find_after(50, false);
    pass(400, 1);
    assert_true(arrival_is_loading(&arrival));
    assert_int_equal(arrival_load_ns(&arrival), UNKNOWN);
    step();
    pass(1000, 1);
    step();
    assert_false(arrival_is_loading(&arrival) || arrival_is_late(&arrival));
    assert_int_equal(arrival_load_ns(&arrival), 450 * NS_PER_MS);
}

TEST(the_wait_for_a_client_is_no_loading_and_that_for_a_disk_is)
{
    find_after(50, false);
    now.waits_for_disk = true;
    pass(3000, 0.01);
    now.waits_for_disk = false;
    pass(60000, 0.001);
    step();
    assert_int_equal(arrival_load_ns(&arrival), 3050 * NS_PER_MS);
}

TEST(nor_is_the_rest_before_there_is_a_model)
{
    find_after(50, false);
    now.has_model = false;
    pass(5000, 0);
    now.has_model = true;
    pass(200, 1);
    step();
    assert_int_equal(arrival_load_ns(&arrival), 200 * NS_PER_MS);
}

TEST(any_doubt_about_the_first_steps_is_told)
{
    find_after(50, true);
    assert_true(arrival_is_late(&arrival));
    find_after(2000, false);
    assert_true(arrival_is_late(&arrival));
    find_after(50, false);
    pass(25, 1);
    step();
    assert_true(arrival_is_late(&arrival));
    assert_int_equal(arrival_load_ns(&arrival), UNKNOWN);
}

TEST(a_hold_or_a_later_mapping_leaves_no_doubt)
{
    find_after(2000, false);
    now.is_model_mapped = true;
    step();
    assert_false(arrival_is_late(&arrival));
    find_after(50, true);
    now.is_held = true;
    pass(25, 1);
    step();
    assert_false(arrival_is_late(&arrival));
}

TEST(nothing_is_claimed_of_an_engine_that_was_there_before)
{
    find_after(50, true);
    arrival_start(&arrival, 0);
    pass(100, 1);
    step();
    assert_false(arrival_is_late(&arrival));
    assert_int_equal(arrival_load_ns(&arrival), UNKNOWN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loading_ends_at_the_first_step),
        cmocka_unit_test(the_wait_for_a_client_is_no_loading_and_that_for_a_disk_is),
        cmocka_unit_test(nor_is_the_rest_before_there_is_a_model),
        cmocka_unit_test(any_doubt_about_the_first_steps_is_told),
        cmocka_unit_test(a_hold_or_a_later_mapping_leaves_no_doubt),
        cmocka_unit_test(nothing_is_claimed_of_an_engine_that_was_there_before),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
