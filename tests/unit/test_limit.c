/* The limit, a token's time, and a model that is loaded again. */
#include "model/limit.h"
#include "source/reloads.h"
#include "troubles.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/tables.h"

#include "unit.h"

static struct snapshot delta;

static void start(double of_limit)
{
    interval_healthy(&delta, NS_PER_S);
    interval_reading(&delta, of_limit);
}

TEST(an_engine_is_never_shown_beyond_a_measured_limit)
{
    start(0.5);
    assert_between(limit_of(&delta).per_s, 82, 83);
    assert_string_equal(limit_verdict(&delta).text, "");
    start(1.1);
    assert_between(limit_of(&delta).reached_pct, 100, 100);
    assert_true(text_starts_with(limit_verdict(&delta).text, "As fast as the memory allows"));
    start(1.5);
    assert_int_equal(limit_of(&delta).kind, LIMIT_DISPROVED);
    assert_true(isnan(limit_of(&delta).per_s));
    delta.machine.given_bandwidth = delta.machine.bandwidth;
    assert_between(limit_of(&delta).reached_pct, 149, 151);
}

TEST(each_memory_delivers_its_own_part)
{
    start(0.5);
    interval_op(&delta, "[CUDA]", 0.5);
    assert_int_equal(limit_of(&delta).kind, LIMIT_UNKNOWN_GPU);
    *LIST_ADD(delta.gpus) = (struct gpu){ .bandwidth = 5 * delta.machine.bandwidth };
    assert_between(limit_of(&delta).reached_pct, 9.9, 10.1);
    *LIST_ADD(delta.tensors) =
        (struct tensor){ .device = CPU_DEVICE, .weight_bytes = delta.tokens.weight_bytes / 2 };
    assert_between(limit_of(&delta).reached_pct, 29.9, 30.1);
    delta.machine.bandwidth = UNKNOWN;
    assert_int_equal(limit_of(&delta).kind, LIMIT_UNMEASURED);
}

TEST(the_parts_of_a_token_add_up_whatever_the_estimates_are)
{
    uint64_t seed = 3;
    struct table table = { .class = &token_time_table };
    const struct column *time = table_column(table.class, "mean_us");
    for (int round = 0; round < 2000; round++) {
        start(1.3 * seeded_random(&seed));
        interval_threads(&delta, 4, seeded_random(&seed), seeded_random(&seed));
        interval_op(&delta, round % 2 ? "SOFT_MAX" : IDLE_OP, seeded_random(&seed));
        delta.steps.at[0].ns = interval_share(&delta, 0.97 * seeded_random(&seed));
        *LIST_ADD(delta.profiles) =
            (struct thread_profile){ .samples = round % 3 * 100,
                                     .spinning = (uint64_t)(100 * seeded_random(&seed)) };
        table_fill(&table, &(struct scope){ .delta = &delta });
        double us = 0;
        for (size_t i = 0; i < table.rows.count; i++) {
            assert_false(column_number(time, table_row(&table, i)) < 0);
            us += fmax(column_number(time, table_row(&table, i)), 0);
        }
        assert_between(us, 24950, 25001);
    }
    table_free(&table);
}

static struct reloads reloads;

/* Each is a new process, ten seconds after the last. */
static struct reload load(pid_t front, const char *engine, const char *model, size_t requests)
{
    static uint64_t pid;
    interval_healthy(&delta, NS_PER_S);
    delta.run.pid = ++pid;
    delta.run.elapsed_ns = 10 * NS_PER_S * pid;
    TEXT_SET(delta.run.engine, engine);
    TEXT_SET(delta.run.model, model);
    TEXT_SET(delta.run.model_file, model);
    while (requests--)
        interval_request(&delta);
    reloads_see(&reloads, front, &delta);
    return delta.reload;
}

TEST(a_reload_is_of_one_fronts_model_that_served_little)
{
    assert_int_equal(load(1, "ollama", "a", 1).count, UNKNOWN);
    assert_int_equal(load(1, "ollama", "a", 1).was_displaced, false);
    assert_int_equal(load(2, "ollama", "a", 1).count, UNKNOWN);
    assert_int_equal(load(1, "ollama", "b", 1).count, UNKNOWN);
    const struct reload third = load(1, "ollama", "a", 50);
    assert_int_equal(third.count, 2);
    assert_int_equal(third.was_displaced, true);
    assert_int_equal(load(1, "ollama", "a", 1).count, UNKNOWN);
    load(3, "llama.cpp", "bench.gguf", 1);
    assert_int_equal(load(3, "llama.cpp", "bench.gguf", 1).count, UNKNOWN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_engine_is_never_shown_beyond_a_measured_limit),
        cmocka_unit_test(each_memory_delivers_its_own_part),
        cmocka_unit_test(the_parts_of_a_token_add_up_whatever_the_estimates_are),
        cmocka_unit_test(a_reload_is_of_one_fronts_model_that_served_little),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    snapshot_free(&delta);
    return failures;
}
