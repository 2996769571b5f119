#include "example.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/clock.h"
#include "util/text.h"
#include "view/format.h"
#include "view/tables.h"

static struct snapshot delta;
static struct table table;

static int set_up(void **state)
{
    (void)state;
    example_fill(&delta, 2);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    snapshot_free(&delta);
    table_free(&table);
    return 0;
}

static size_t fill(const struct table_class *class, struct scope scope)
{
    table_free(&table);
    table.class = class;
    scope.delta = &delta;
    table_fill(&table, &scope);
    return table.rows.count;
}

static const struct scope all, decode = { .one_phase = true, .phase = PHASE_DECODE };

static double number(size_t row, const char *key)
{
    assert_true(row < table.rows.count);
    return column_number(table_column(table.class, key), table_row(&table, row));
}

static struct cell shown(size_t row, const char *key)
{
    assert_true(row < table.rows.count);
    return format_cell(table.class, table_column(table.class, key), table_row(&table, row));
}

TEST(ops_are_shares_of_their_phase)
{
    assert_int_equal(fill(&ops_table, all), 4);
    assert_int_equal(fill(&ops_table, decode), 3);
    assert_string_equal(shown(0, "op").text, "MUL_MAT");
    assert_near(number(0, "share_pct"), 75);
    assert_near(number(0, "calls_per_s"), 6000);
    assert_near(number(0, "mean_us"), 100);
    assert_true(fabs(number(0, "p50_us") - 100) < 10);
    assert_near(number(0, "gflop_per_s"), 8);
    assert_near(number(0, "weight_gb_per_s"), 2);
    assert_true(isnan(number(2, "gflop_per_s")));

    delta.tensors.at[1].weight_bytes = UNKNOWN; /* as in attention */
    fill(&ops_table, decode);
    assert_near(number(0, "weight_gb_per_s"), 2);
}

TEST(only_sampled_phases_are_marked)
{
    fill(&ops_table, decode);
    assert_string_equal(shown(0, "calls").text, "~12000");
    fill(&ops_table, (struct scope){ .one_phase = true, .phase = PHASE_PREFILL });
    assert_string_equal(shown(0, "calls").text, "200");
}

TEST(a_phase_that_was_not_sampled_says_so)
{
    struct scope prefill = { &delta, .one_phase = true, .phase = PHASE_PREFILL };
    assert_null(table_why_empty(&ops_table, &prefill));
    delta.ops.count--;
    delta.steps.at[PHASE_PREFILL].unsampled = 2;
    assert_int_equal(fill(&ops_table, prefill), 0);
    assert_non_null(strstr(table_why_empty(&ops_table, &prefill), "not sampled"));
}

TEST(a_filter_keeps_the_shares_of_the_whole)
{
    assert_int_equal(fill(&ops_table, (struct scope){ .one_phase = true, .filter = "add, Norm" }),
                     2);
    assert_near(number(0, "share_pct"), 20);
    assert_true(filter_matches(NULL, "ADD") && filter_matches(" ,, ", "ADD"));
    assert_true(filter_matches("x,dd ,", "ADD"));
    assert_false(filter_matches("addd,", "ADD") || filter_matches("a", ""));
}

TEST(unknown_values_sort_last_either_way)
{
    fill(&ops_table, decode);
    for (int inverted = 0; inverted < 2; inverted++) {
        table_sort(&table, table_column(&ops_table, "gflop_per_s"), inverted);
        assert_string_equal(shown(0, "op").text, "MUL_MAT");
        assert_string_equal(shown(1, "op").text, "RMS_NORM+MUL"); /* ties go by share */
    }
    table_sort(&table, table_column(&ops_table, "op"), true);
    assert_string_equal(shown(0, "op").text, "RMS_NORM+MUL");
    assert_null(ops_sort_keys_check("p99_us"));
    assert_non_null(strstr(ops_sort_keys_check("latency"), "share_pct, calls"));
}

TEST(roles_and_layers_add_up)
{
    assert_int_equal(fill(&roles_table, all), 2);
    assert_string_equal(shown(0, "role").text, "ffn_up");
    assert_near(number(0, "share_pct"), 75);
    assert_near(number(0, "gflop_per_s"), 10); /* over the time of its multiplications alone */
    assert_int_equal(fill(&tensors_table, (struct scope){ .op = "MUL_MAT" }), 2);
    assert_int_equal(fill(&layers_table, all), 2);
    assert_string_equal(shown(1, "layer").text, "(no layer)");
    assert_near(number(1, "share_pct"), 25);
}

TEST(products_go_by_type_and_have_a_limit)
{
    struct snapshot prompt = { 0 };
    snapshot_clear(&prompt);
    prompt.machine.bandwidth = 10 * NS_PER_S;
    prompt.machine.int8_peak = 400 * NS_PER_S;
    prompt.machine.float_peak = 100 * NS_PER_S;
    prompt.machine.cache_bytes = 10;
    *LIST_ADD(prompt.steps) = (struct steps){ .phase = PHASE_PREFILL, .steps = 1 };
    static const struct {
        const char *type;
        uint64_t is_repacked, ns, flops, bytes;
    } products[] = {
        { "q4_0", true, 3000, 400000, 1000 },  { "q4_0", true, 1000, 400000, 1000 },
        { "bf16", false, 3000, 100000, 1000 }, { "q4_0", false, 2000, 100000, 15000 },
        { "q8_0", false, 1000, 800000, 1000 }, { "", UNKNOWN, 10000, 1000, UNKNOWN },
    };
    for (size_t i = 0; i < COUNT_OF(products); i++) {
        struct tensor *tensor = LIST_ADD(prompt.tensors);
        *tensor = (struct tensor){ PHASE_PREFILL,
                                   "MUL_MAT",
                                   .device = CPU_DEVICE,
                                   .is_repacked = products[i].is_repacked,
                                   .ns = products[i].ns,
                                   .flops = products[i].flops,
                                   .weight_bytes = products[i].bytes };
        TEXT_SET(tensor->weight_type, products[i].type);
    }
    table_free(&table);
    table.class = &types_table;
    table_fill(&table, &(struct scope){ .delta = &prompt });
    assert_int_equal(table.rows.count, 4);
    assert_near(number(0, "share_pct"), 20);
    assert_string_equal(shown(0, "repacked").text, "yes");
    assert_near(number(0, "of_limit_pct"), 50);
    assert_string_equal(shown(0, "bound").text, "arithmetic");
    assert_near(number(1, "of_limit_pct"), 100.0 / 3);
    assert_string_equal(shown(2, "repacked").text, "no");
    assert_near(number(2, "of_limit_pct"), 75);
    assert_string_equal(shown(2, "bound").text, "memory");
    assert_true(isnan(number(3, "of_limit_pct"))); /* twice the peak disproves it */

    prompt.machine.cache_bytes = 1 << 20;
    table_fill(&table, &(struct scope){ .delta = &prompt });
    assert_near(number(2, "of_limit_pct"), 12.5);
    prompt.machine.int8_peak = UNKNOWN;
    table_fill(&table, &(struct scope){ .delta = &prompt });
    assert_true(isnan(number(0, "of_limit_pct")));
    snapshot_free(&prompt);
}

TEST(thread_shares_stay_within_the_whole)
{
    assert_int_equal(fill(&threads_table, all), 3);
    assert_near(number(0, "cpu_pct"), 100);
    assert_near(number(0, "runnable_pct") + number(0, "blocked_pct"), 0);
    assert_near(number(1, "user_pct"), 45);
    assert_near(number(1, "system_pct"), 15);
    assert_near(number(1, "blocked_pct"), 30);
    assert_near(number(1, "spin_pct"), 25);
    assert_near(number(1, "ipc"), 3);
    assert_near(number(2, "user_pct"), 0);
    assert_true(isnan(number(2, "spin_pct")));
}

TEST(a_denied_file_costs_only_its_columns)
{
    delta.threads.at[0].run_ns = delta.threads.at[0].wait_ns = UNKNOWN;
    fill(&threads_table, (struct scope){ .tid = 100 });
    assert_near(number(0, "cpu_pct"), 60);
    assert_string_equal(shown(0, "runnable_pct").text, "-");
    assert_string_equal(shown(0, "blocked_pct").text, "-");
}

TEST(syscalls_count_their_threads)
{
    assert_int_equal(fill(&syscalls_table, all), 1);
    assert_near(number(0, "threads"), 2);
    assert_string_equal(shown(0, "blocked_s_per_s").text, "~1.30");
    assert_int_equal(fill(&thread_syscalls_table, (struct scope){ .tid = 100 }), 1);
    assert_near(number(0, "blocked_pct"), 30);
}

TEST(tokens_and_server_figures)
{
    fill(&tokens_table, all);
    assert_near(number(0, "decode_per_s"), 50);
    assert_near(number(0, "prefill_per_s"), 640);
    assert_near(number(0, "first_token_ms"), 110);
    assert_near(number(0, "sequences_per_step"), 2);
    assert_near(number(0, "outside_pct"), 20);
    assert_true(fabs(number(0, "step_p99_ms") - 20) < 2);
    snapshot_clear(&delta);
    fill(&tokens_table, all);
    for (const struct column *column = tokens_table.columns; column->key; column++)
        assert_true(column->unit == UNIT_FLAG || !column_is_known(column, table_row(&table, 0)));
}

TEST(experts_readings_and_functions)
{
    fill(&routers_table, all);
    assert_string_equal(shown(0, "spread").text, "0470");
    assert_near(number(0, "top_expert"), 2);
    assert_int_equal(fill(&experts_table, all), 2);
    assert_near(number(0, "chosen_pct"), 50);
    fill(&device_table, all);
    assert_string_equal(shown(0, "shown").text, "61.5 C");
    assert_near(number(1, "value"), 25);
    fill(&functions_table, all);
    assert_string_equal(shown(0, "share_pct").text, "~75.0%");
}

TEST(figures_are_short_at_every_edge)
{
    static const struct {
        double value;
        enum unit unit;
        const char *short_text, *exact;
    } cases[] = {
        { 999.7, UNIT_MICROS, "1.00ms", "999.7" },
        { 0.05, UNIT_MICROS, "50.0ns", "0.05" },
        { 9.996, UNIT_MILLIS, "10.0ms", "9.996" },
        { 2e6, UNIT_MILLIS, "2000s", "2000000.0" },
        { 99.96, UNIT_PERCENT, "100%", "99.96" },
        { 0, UNIT_PERCENT, "0.0%", "0.0" },
        { 123456, UNIT_COUNT, "123k", "123456" },
        { 4194304, UNIT_ID, "4194304", "4194304" },
        { 1536, UNIT_BYTES, "1.50KiB", "1536" },
        { -12.34, UNIT_NUMBER, "-12.3", "-12.34" },
        { NAN, UNIT_NUMBER, "-", "" },
        { INFINITY, UNIT_COUNT, "-", "" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_string_equal(format_short(cases[i].value, cases[i].unit).text, cases[i].short_text);
        assert_string_equal(format_exact(cases[i].value, cases[i].unit).text, cases[i].exact);
    }
}

TEST(exact_figures_round_as_printf_does)
{
    unsigned short seed[3] = { 1 };
    for (int i = 0; i < 100000; i++) {
        double value = pow(10, erand48(seed) * 24 - 8);
        if (i % 2) /* half of them near a tie */
            value = (floor(value) + 0.5) / (i % 3 == 0 ? 1 : i % 3 == 1 ? 1e3 : 1e6);
        char expected[64];
        snprintf(expected, sizeof expected, "%.0f", value);
        assert_string_equal(format_exact(value, UNIT_COUNT).text, expected);
        size_t length = snprintf(expected, sizeof expected, "%.*f", value < 1 ? 6 : 3, value);
        while (expected[length - 1] == '0' && expected[length - 2] != '.')
            expected[--length] = '\0';
        assert_string_equal(format_exact(value, UNIT_NUMBER).text, expected);
    }
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(ops_are_shares_of_their_phase),        CASE(only_sampled_phases_are_marked),
        CASE(a_phase_that_was_not_sampled_says_so), CASE(a_filter_keeps_the_shares_of_the_whole),
        CASE(unknown_values_sort_last_either_way),  CASE(roles_and_layers_add_up),
        CASE(thread_shares_stay_within_the_whole),  CASE(a_denied_file_costs_only_its_columns),
        CASE(syscalls_count_their_threads),         CASE(tokens_and_server_figures),
        CASE(experts_readings_and_functions),       CASE(figures_are_short_at_every_edge),
        CASE(exact_figures_round_as_printf_does),   CASE(products_go_by_type_and_have_a_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
