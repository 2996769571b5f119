#include "measure/estimate/hit_price.h"
#include "measure/probes/budget.h"
#include "util/clock.h"
#include "util/list.h"

#include "unit.h"

struct example {
    double percent, step_ns, trace_ns; /* trace_ns: what tracing adds to a step */
    double waste_ns, fixed_ns, monitor_share, duty;
};

struct outcome {
    double slowdown_pct, traced_pct, windows;
    double shortest_gap_ns, longest_gap_ns;
};

/* Ten minutes of an engine on a fake clock, with windows run as source/live/windows.c runs them. */
static struct outcome simulate(struct example example)
{
    struct budget budget;
    struct outcome outcome = { .shortest_gap_ns = 1e18 };
    double now = 0, busy = 0, spent = 0, steps = 0, traced = 0, opened = 0, allowance = 0,
           reviewed = 0;
    bool open = false;
    budget_start(&budget, example.percent, 42);
    for (; now < 600e9; steps++) {
        struct usage usage = { .wall = example.step_ns / example.duty,
                               .busy = example.step_ns,
                               .fixed = example.fixed_ns };
        usage.monitor = usage.wall * example.monitor_share;
        if (!open && budget_wait_ns(&budget, false) == 0) {
            if (outcome.windows++ > 10) {
                outcome.shortest_gap_ns = MIN(outcome.shortest_gap_ns, now - opened);
                outcome.longest_gap_ns = MAX(outcome.longest_gap_ns, now - opened);
            }
            open = true;
            opened = reviewed = now;
            allowance = budget_allowance_ns(&budget);
            usage.windows = example.waste_ns;
        }
        usage.windows += open * example.trace_ns;
        traced += open;
        budget_account(&budget, &usage);
        now += usage.wall;
        busy += usage.busy;
        spent += usage.windows + usage.fixed + usage.monitor * example.duty;
        if (open && (allowance -= example.trace_ns) <= 0) {
            open = false;
            budget_learn(&budget, example.trace_ns, example.waste_ns);
        } else if (open && now - reviewed > 250e6) {
            allowance = budget_allowance_ns(&budget);
            reviewed = now;
        }
    }
    outcome.slowdown_pct = 100 * spent / busy;
    outcome.traced_pct = 100 * traced / steps;
    return outcome;
}

static const struct example small = { 1, 2e6, 1e6, 1e6, 4e3, 0.002, 1 };

TEST(the_budget_holds_on_any_engine_and_is_put_to_use)
{
    uint64_t seed = 3;
    for (int round = 0; round < 40; round++) {
        struct example example = small;
        example.percent = 1 + 9 * (round % 2) * seeded_random(&seed);
        example.step_ns = 2e6 * (1 + 20 * seeded_random(&seed));
        example.waste_ns = round % 3 ? 1e6 : 40e6; /* the two kinds of link */
        example.duty = 0.2 + 0.8 * seeded_random(&seed);
        struct outcome outcome = simulate(example);
        assert_between(outcome.slowdown_pct, MIN(0.5 * example.percent, 1), example.percent);
        assert_true(outcome.traced_pct > 0);
    }
}

TEST(every_step_is_traced_when_that_fits)
{
    struct example example = small;
    example.step_ns = 400e6;
    struct outcome outcome = simulate(example);
    assert_between(outcome.traced_pct, 100, 100);
    assert_between(outcome.windows, 1, 1);
}

TEST(our_own_cpu_use_comes_out_of_the_budget)
{
    struct example heavy = small;
    heavy.monitor_share = 0.004;
    assert_between(simulate(heavy).traced_pct / simulate(small).traced_pct, 0.3, 0.6);
}

TEST(a_few_steps_are_traced_even_when_counting_takes_it_all)
{
    struct example example = small;
    example.fixed_ns = 0.02 * example.step_ns;
    struct outcome outcome = simulate(example);
    assert_true(outcome.windows > 100);
    assert_between(outcome.slowdown_pct, 2.2, 2.35);
}

TEST(windows_come_at_irregular_times)
{
    struct outcome outcome = simulate(small);
    assert_true(outcome.longest_gap_ns > 2 * outcome.shortest_gap_ns);
}

TEST(idleness_earns_nothing_but_may_borrow_one_window)
{
    struct budget budget;
    budget_start(&budget, 1, 1);
    budget_learn(&budget, 1e6, 1e6);
    budget_account(&budget, &(struct usage){ .wall = 1, .windows = budget.credit_ns });
    budget_account(&budget, &(struct usage){ .wall = 3600e9 });
    assert_true(budget_wait_ns(&budget, false) > 0);
    assert_int_equal(budget_wait_ns(&budget, true), 0);
    budget_account(&budget, &(struct usage){ .wall = 1, .windows = 4e6 });
    assert_true(budget_wait_ns(&budget, true) > 0);
}

static double learn(double true_ns, double op_ns)
{
    struct hit_price price = { .guess_ns = 1000 };
    uint64_t seed = 4;
    double estimate = 0;
    for (int i = 0; i < 100; i++) {
        double noise = 0.2 * op_ns * (seeded_random(&seed) - 0.5),
               preempted = i % 7 ? 0 : 50 * op_ns;
        estimate = hit_price_learn(&price, true_ns + noise + preempted, op_ns);
    }
    return estimate;
}

TEST(a_hits_price_is_measured_where_steps_are_steady_enough)
{
    assert_between(learn(1600, 1000), 1500, 1700);
    assert_between(learn(1600, 12000), 1000, 1300); /* not half way: long ops are slowed too */
    assert_between(learn(1600, 1000000), 950, 1100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_budget_holds_on_any_engine_and_is_put_to_use),
        cmocka_unit_test(every_step_is_traced_when_that_fits),
        cmocka_unit_test(our_own_cpu_use_comes_out_of_the_budget),
        cmocka_unit_test(a_few_steps_are_traced_even_when_counting_takes_it_all),
        cmocka_unit_test(windows_come_at_irregular_times),
        cmocka_unit_test(idleness_earns_nothing_but_may_borrow_one_window),
        cmocka_unit_test(a_hits_price_is_measured_where_steps_are_steady_enough),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
