/* The limit, a token's time, and a model that is loaded again. */
#include <stdio.h>
#include <string.h>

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
    assert_between(limit_of(&delta, PHASE_DECODE).per_s, 82, 83);
    assert_string_equal(limit_verdict(&delta).text, "");
    start(1.1);
    assert_between(limit_of(&delta, PHASE_DECODE).reached_pct, 100, 100);
    assert_true(text_starts_with(limit_verdict(&delta).text, "As fast as the memory allows"));
    start(1.5);
    assert_int_equal(limit_of(&delta, PHASE_DECODE).kind, LIMIT_DISPROVED);
    assert_true(isnan(limit_of(&delta, PHASE_DECODE).per_s));
    delta.machine.given_bandwidth = delta.machine.bandwidth;
    assert_between(limit_of(&delta, PHASE_DECODE).reached_pct, 149, 151);
}

TEST(steps_whose_bytes_are_not_known_leave_the_limit_as_it_is)
{
    start(0.5);
    const struct limit whole = limit_of(&delta, PHASE_DECODE);
    delta.tokens.unsized_steps = delta.tokens.decode_steps /= 2;
    delta.tokens.weight_bytes /= 2;
    assert_between(limit_of(&delta, PHASE_DECODE).per_s / whole.per_s, 0.999, 1.001);
    assert_between(limit_of(&delta, PHASE_DECODE).reached_pct, 49.9, 50.1);
}

static void assert_limit(enum phase phase, const char *bound, double pct)
{
    assert_string_equal(limit_of(&delta, phase).bound, bound);
    assert_between(limit_of(&delta, phase).reached_pct, pct - 0.1, pct + 0.1);
}

TEST(the_longer_of_reading_and_arithmetic_binds)
{
    start(0.5);
    interval_computing(&delta, 0.2);
    assert_limit(PHASE_DECODE, "memory", 50);
    interval_computing(&delta, 0.9);
    assert_limit(PHASE_DECODE, "arithmetic", 90);
    assert_true(text_starts_with(limit_verdict(&delta).text, "As fast as the cores'"));
    interval_computing(&delta, 1.1);
    assert_limit(PHASE_DECODE, "arithmetic", 100);
    interval_computing(&delta, 1.5);
    assert_int_equal(limit_of(&delta, PHASE_DECODE).kind, LIMIT_DISPROVED);
    TEXT_SET(delta.run.simd, "avx512 amx_int8");
    assert_limit(PHASE_DECODE, "memory", 50);
}

TEST(more_clients_are_advised_only_while_the_cores_have_room)
{
    start(0.9);
    interval_computing(&delta, 0.2);
    assert_non_null(strstr(limit_verdict(&delta).text, "more clients"));
    interval_computing(&delta, 0.7);
    assert_true(text_starts_with(limit_verdict(&delta).text, "As fast as the memory"));
    assert_null(strstr(limit_verdict(&delta).text, "more clients"));
}

TEST(a_cached_model_has_only_the_arithmetic_and_a_gpu_only_the_memory)
{
    start(0.5);
    interval_computing(&delta, 0.2);
    delta.machine.cache_bytes = delta.tokens.weight_bytes;
    assert_limit(PHASE_DECODE, "arithmetic", 20);
    assert_true(isnan(limit_of(&delta, PHASE_DECODE).bandwidth));
    interval_op(&delta, "[CUDA]", 0.5);
    *LIST_ADD(delta.gpus) = (struct gpu){ .bandwidth = 5 * delta.machine.bandwidth };
    assert_limit(PHASE_DECODE, "memory", 10);
}

TEST(a_mixed_step_has_a_bound_of_its_own_and_counts_for_both_phases)
{
    struct tokens *tokens = &delta.tokens;
    start(0.3);
    interval_computing(&delta, 0.1);
    tokens->sized_mixed_steps = tokens->prefill_graphs = 1;
    tokens->mixed_bytes = tokens->prefill_bytes = tokens->weight_bytes / tokens->decode_steps;
    tokens->mixed_int8_kops = tokens->prefill_int8_kops = tokens->decode_int8_kops * 8;
    tokens->prefill = tokens->sized_prefill = 500;
    tokens->prefill_ns = tokens->decode_ns / 2;
    assert_limit(PHASE_DECODE, "arithmetic", 30 + 40);
    assert_limit(PHASE_PREFILL, "arithmetic", 80);
    tokens->prefill *= 2; /* the other half came before the survey */
    tokens->prefill_ns *= 2;
    assert_limit(PHASE_PREFILL, "arithmetic", 80);
    delta.machine.int8_peak = UNKNOWN;
    assert_true(isnan(limit_of(&delta, PHASE_PREFILL).per_s));
}

TEST(the_sum_can_be_followed_with_several_tokens_to_a_step)
{
    start(0.5);
    interval_computing(&delta, 0.2);
    delta.tokens.decode *= 3;
    const struct limit_sum sum = limit_sum(&delta, PHASE_DECODE);
    double mb, rate, ms, tokens, steps, step_ms, per_s;
    /* NOLINTBEGIN(cert-err34-c) */
    assert_int_equal(
        sscanf(strchr(sum.lines[0].text, '~'), "~%lf MB / %lf GB/s = %lfms", &mb, &rate, &ms), 3);
    assert_int_equal(sscanf(strstr(sum.lines[2].text, "allows"),
                            "allows %lf tokens / (%lf x %lfms) = ~%lf", &tokens, &steps, &step_ms,
                            &per_s),
                     4);
    /* NOLINTEND(cert-err34-c) */
    assert_between(mb / rate / ms, 0.99, 1.01);
    assert_between(step_ms, ms, ms);
    assert_between(1000 * tokens / steps / step_ms / per_s, 0.99, 1.01);
    assert_between(per_s / limit_of(&delta, PHASE_DECODE).per_s, 0.99, 1.01);
}

TEST(each_memory_delivers_its_own_part)
{
    start(0.5);
    interval_op(&delta, "[CUDA]", 0.5);
    assert_int_equal(limit_of(&delta, PHASE_DECODE).kind, LIMIT_UNKNOWN_GPU);
    *LIST_ADD(delta.gpus) = (struct gpu){ .bandwidth = 5 * delta.machine.bandwidth };
    assert_between(limit_of(&delta, PHASE_DECODE).reached_pct, 9.9, 10.1);
    *LIST_ADD(delta.tensors) =
        (struct tensor){ .device = CPU_DEVICE, .weight_bytes = delta.tokens.weight_bytes / 2 };
    assert_between(limit_of(&delta, PHASE_DECODE).reached_pct, 29.9, 30.1);
    delta.machine.bandwidth = UNKNOWN;
    assert_int_equal(limit_of(&delta, PHASE_DECODE).kind, LIMIT_UNMEASURED);
}

static uint64_t giga(double number)
{
    return isnan(number) ? UNKNOWN : (uint64_t)(number * 1e9);
}

TEST(several_gpus_deliver_in_turn_or_at_once)
{
    static const struct {
        const char *device; /* of the ops, if there are any */
        struct {
            double bandwidth, own, busy;
        } gpus[2];
        double expected;
    } cases[] = {
        { "CUDA by rows", { { 900, 10, 1 }, { 300, 10, 1 } }, 600 },
        { "CUDA", { { 900, 10, 1 }, { 300, 10, 1 } }, 450 },
        { "CUDA", { { 900, 15, 1 }, { 300, 5, 1 } }, 600 },
        { "Meta", { { 900, 10, 1 }, { 900, 10, 1 } }, 1800 },
        { "Meta", { { 900, 10, 1 }, { 300, 10, 1 } }, 600 },
        { "Meta", { { 900, 15, 1 }, { 300, 5, 1 } }, 1200 },
        /* One is not used: it has only a context, or nothing of the engine's, or no work. */
        { "CUDA", { { 900, 0.4, 1 }, { 300, 10, 1 } }, 300 },
        { "CUDA", { { 900, NAN, 1 }, { 300, 10, 1 } }, 300 },
        { "CUDA", { { 900, NAN, 0 }, { 300, NAN, 1 } }, 300 },
        { "Vulkan", { { NAN, 0.05, NAN }, { 300, 10, 1 } }, 300 },
        /* The one with the model is used, though it seems to rest and the other does not. */
        { "CUDA", { { 900, 10, 0 }, { 300, NAN, 1 } }, 900 },
        { "CUDA", { { 900, 10, 0 }, { 300, 0.4, 1 } }, 900 },
        /* The parts are not known. */
        { "CUDA", { { 900, NAN, 1 }, { 900, NAN, 1 } }, 900 },
        { "CUDA", { { 900, NAN, 1 }, { 300, NAN, 1 } }, NAN },
        { "Meta", { { 900, NAN, 1 }, { 900, NAN, 1 } }, NAN },
        /* Nor a bandwidth, or how they share the work. */
        { "Vulkan", { { NAN, 10, 1 }, { 300, 10, 1 } }, NAN },
        { "RPC", { { 900, 10, 1 }, { 900, 10, 1 } }, NAN },
        { NULL, { { 900, 10, 1 }, { 900, 10, 1 } }, NAN },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        start(0.5);
        delta.setup.splits_rows = cases[i].device && text_ends_with(cases[i].device, "by rows");
        delta.ops.count = !!cases[i].device;
        TEXT_SET(delta.ops.at->device, cases[i].device ? cases[i].device : "");
        for (size_t card = 0; card < 2; card++)
            *LIST_ADD(delta.gpus) = (struct gpu){
                .bandwidth = giga(cases[i].gpus[card].bandwidth),
                .peak_own_bytes = giga(cases[i].gpus[card].own),
                .busy_ns = giga(cases[i].gpus[card].busy),
                .busy_span_ns = NS_PER_S,
            };
        const struct limit limit = limit_of(&delta, PHASE_DECODE);
        if (isnan(cases[i].expected))
            assert_int_equal(limit.kind, LIMIT_UNKNOWN_GPU);
        else
            assert_between(limit.bandwidth / 1e9, cases[i].expected - 1, cases[i].expected + 1);
    }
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
        cmocka_unit_test(steps_whose_bytes_are_not_known_leave_the_limit_as_it_is),
        cmocka_unit_test(the_longer_of_reading_and_arithmetic_binds),
        cmocka_unit_test(more_clients_are_advised_only_while_the_cores_have_room),
        cmocka_unit_test(a_cached_model_has_only_the_arithmetic_and_a_gpu_only_the_memory),
        cmocka_unit_test(a_mixed_step_has_a_bound_of_its_own_and_counts_for_both_phases),
        cmocka_unit_test(the_sum_can_be_followed_with_several_tokens_to_a_step),
        cmocka_unit_test(each_memory_delivers_its_own_part),
        cmocka_unit_test(several_gpus_deliver_in_turn_or_at_once),
        cmocka_unit_test(the_parts_of_a_token_add_up_whatever_the_estimates_are),
        cmocka_unit_test(a_reload_is_of_one_fronts_model_that_served_little),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    snapshot_free(&delta);
    return failures;
}
