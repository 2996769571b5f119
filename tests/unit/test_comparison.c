#include "util/clock.h"
#include "util/text.h"
#include "view/comparison.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static struct run_summary runs[2];
static struct comparison comparison;

struct cost_of {
    const char *op;
    uint64_t us; /* a token */
};

/* Each token also takes 100 us outside its ops. `costs` ends with a null. */
static struct snapshot interval_of(uint64_t tokens, const struct cost_of *costs)
{
    struct snapshot interval = { .tokens = { tokens, .decode_ns = tokens * 100 * NS_PER_US } };
    for (; costs->op; costs++) {
        struct op *op = LIST_ADD(interval.ops);
        TEXT_SET(op->name, costs->op);
        interval.tokens.decode_ns += op->ns = tokens * costs->us * NS_PER_US;
    }
    *LIST_ADD(interval.steps) =
        (struct steps){ .steps = tokens, .traced = tokens, .ns = interval.tokens.decode_ns };
    return interval;
}

#define INTERVAL(tokens, ...) interval_of(tokens, (struct cost_of[]){ __VA_ARGS__, { 0 } })

static void add(int run, struct snapshot interval)
{
    assert_true(run_summary_add(&runs[run], &interval));
    snapshot_free(&interval);
}

static void compare(const char *filter)
{
    comparison_fill(&comparison, (const char *[]){ "a", "b" }, runs, filter);
}

static double number(int table, size_t row, const char *key)
{
    const struct table *rows = &comparison.tables[table];
    assert_true(row < rows->rows.count);
    return column_number(table_column(rows->class, key), table_row(rows, row));
}

static void assert_near(int table, size_t row, const char *key, double wanted)
{
    double got = number(table, row, key);
    if (!(fabs(got - wanted) < 0.01))
        fail_msg("%s of row %zu is %f, not %f", key, row, got, wanted);
}

static void assert_text(int table, size_t row, const char *key, const char *wanted)
{
    const struct table *rows = &comparison.tables[table];
    assert_true(row < rows->rows.count);
    assert_string_equal(column_text(table_column(rows->class, key), table_row(rows, row)), wanted);
}

static int clean_up(void **state)
{
    (void)state;
    comparison_free(&comparison);
    run_summary_free(&runs[0]);
    run_summary_free(&runs[1]);
    memset(runs, 0, sizeof runs);
    return 0;
}

static void ops_are_ordered_by_their_change_and_explain_all_of_it(void **state)
{
    (void)state;
    for (uint64_t i = 0; i < 10; i++) {
        uint64_t jitter = i % 2 * 100;
        add(0, INTERVAL(20, { "ADD", 200 + jitter }, { "MUL_MAT", 1600 }, { "SOFT_MAX", 50 }));
        add(1, INTERVAL(50, { "ADD", 190 + jitter }, { "FLASH", 110 }, { "MUL_MAT", 550 }));
    }
    compare(NULL);
    assert_near(COMPARED_TOKENS, 0, "old_per_s", 500);
    assert_near(COMPARED_TOKENS, 0, "new_per_s", 1000);
    assert_near(COMPARED_TOKENS, 0, "per_s_change_pct", 100);
    assert_text(COMPARED_TOKENS, 0, "verdict", "faster");
    const struct {
        const char *op, *verdict;
        double change_us;
    } wanted[] = {
        { "MUL_MAT", "faster", -1050 },  { "FLASH", "slower", 110 },
        { "SOFT_MAX", "faster", -50 },   { "ADD", "noise", -10 },
        { "(outside ops)", "noise", 0 },
    };
    assert_int_equal(comparison.tables[COMPARED_OPS].rows.count, COUNT_OF(wanted));
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        assert_text(COMPARED_OPS, i, "op", wanted[i].op);
        assert_text(COMPARED_OPS, i, "verdict", wanted[i].verdict);
        assert_near(COMPARED_OPS, i, "change_us", wanted[i].change_us);
        assert_near(COMPARED_OPS, i, "explains_pct", wanted[i].change_us / -10);
    }
    assert_near(COMPARED_OPS, 3, "variation_us", 2 * sqrt(2 * 50 * 50 * 10.0 / 9 * 0.6));
    assert_true(isnan(number(COMPARED_OPS, 1, "change_pct")));
}

static void one_interval_is_too_few_for_a_verdict(void **state)
{
    (void)state;
    add(0, INTERVAL(10, { "ADD", 50 }, { "MUL_MAT", 900 }));
    add(1, INTERVAL(10, { "ADD", 50 }, { "MUL_MAT", 400 }));
    compare("mul");
    assert_int_equal(comparison.tables[COMPARED_OPS].rows.count, 1);
    assert_near(COMPARED_OPS, 0, "explains_pct", 100);
    assert_text(COMPARED_OPS, 0, "verdict", "");
    assert_text(COMPARED_TOKENS, 0, "verdict", "");
}

static void steps_that_no_op_figure_stands_for_do_not_make_ops_look_cheap(void **state)
{
    (void)state;
    add(0, INTERVAL(10, { "MUL_MAT", 900 }));
    struct snapshot half = INTERVAL(10, { "MUL_MAT", 900 }), none = INTERVAL(8, { "MUL_MAT", 900 });
    half.ops.at[0].ns /= 2;
    half.steps.at[0].unsampled = half.steps.at[0].traced = 5;
    none.ops.at[0].ns = none.steps.at[0].traced = 0;
    none.steps.at[0].unsampled = 8;
    add(1, half);
    add(1, none);
    compare("MUL_MAT");
    assert_near(COMPARED_OPS, 0, "new_us", 900);
    assert_near(COMPARED_OPS, 0, "estimated", true);
}

static void a_decode_token_pays_for_the_prompt_that_shares_its_step(void **state)
{
    (void)state;
    add(0, INTERVAL(10, { "MUL_MAT", 900 }));
    struct snapshot mixed = INTERVAL(9, { "MUL_MAT", 900 });
    uint64_t ns = 11 * NS_PER_MS;
    *LIST_ADD(mixed.steps) = (struct steps){ PHASE_PREFILL, .steps = 1, .ns = ns, .traced = 1 };
    *LIST_ADD(mixed.ops) = (struct op){ PHASE_PREFILL, "MUL_MAT", .ns = ns - 100 * NS_PER_US };
    mixed.tokens.decode++;
    mixed.tokens.prefill = 100;
    mixed.tokens.decode_ns += mixed.tokens.prefill_ns = mixed.tokens.mixed_ns = ns;
    add(1, mixed);
    compare(NULL);
    assert_near(COMPARED_TOKENS, 0, "new_us", 2000);
    assert_near(COMPARED_OPS, 0, "new_us", 1900);
    assert_near(COMPARED_OPS, 1, "change_us", 0);
    assert_near(COMPARED_TOKENS, 1, "new_us", 110);
    assert_true(isnan(number(COMPARED_TOKENS, 1, "old_per_s")));
    assert_int_equal(comparison.tables[COMPARED_OPS].rows.count, 2);
}

static void a_step_that_outlasts_an_interval_keeps_all_its_ops(void **state)
{
    (void)state;
    add(0, INTERVAL(1, { "MUL_MAT", 900 }));
    struct snapshot first = INTERVAL(0, { "MUL_MAT", 0 }), last = INTERVAL(1, { "MUL_MAT", 900 });
    last.ops.at[0].ns -= first.ops.at[0].ns = 600 * NS_PER_US;
    add(1, first);
    add(1, last);
    add(1, INTERVAL(1, { "MUL_MAT", 900 }));
    compare("MUL_MAT");
    assert_near(COMPARED_OPS, 0, "new_us", 900);
}

static void a_draft_models_time_is_not_blamed_on_the_served_models_ops(void **state)
{
    (void)state;
    add(0, INTERVAL(10, { "MUL_MAT", 900 }));
    struct snapshot drafting = INTERVAL(10, { "MUL_MAT", 900 });
    *LIST_ADD(drafting.steps) = (struct steps){ PHASE_DRAFT, 30, 5 * NS_PER_MS, .traced = 30 };
    *LIST_ADD(drafting.ops) = (struct op){ PHASE_DRAFT, "MUL_MAT", .ns = 4 * NS_PER_MS };
    drafting.tokens.decode_ns += 5 * NS_PER_MS;
    add(1, drafting);
    compare(NULL);
    assert_int_equal(comparison.tables[COMPARED_TOKENS].rows.count, 1);
    assert_text(COMPARED_OPS, 0, "op", "(draft model)");
    assert_near(COMPARED_OPS, 0, "change_us", 500);
    comparison_free(&comparison);
    compare("matmul");
    assert_near(COMPARED_OPS, 0, "new_us", 900);
}

#define TEST(name) cmocka_unit_test_teardown(name, clean_up)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(ops_are_ordered_by_their_change_and_explain_all_of_it),
        TEST(a_draft_models_time_is_not_blamed_on_the_served_models_ops),
        TEST(one_interval_is_too_few_for_a_verdict),
        TEST(steps_that_no_op_figure_stands_for_do_not_make_ops_look_cheap),
        TEST(a_step_that_outlasts_an_interval_keeps_all_its_ops),
        TEST(a_decode_token_pays_for_the_prompt_that_shares_its_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
