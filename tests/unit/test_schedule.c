/* The schedule of the probes, driven by an engine on a fake clock. */
#include "measure/probes/probe_schedule.h"
#include "util/clock.h"
#include "util/list.h"

#include "unit.h"

enum { OPS = 500, HIT_NS = 2000 };

struct example {
    double percent, step_ns, duty;
    double linking_ns, counting_ns, monitor_share; /* of a window, of a step, and of a core */
    unsigned draft_steps;                          /* before each of the served model's */
};

struct engine_run {
    struct example example;
    struct schedule schedule;
    struct totals totals;
    struct situation situation;
    struct plan plan;
    uint64_t next_ns, opened_ns, steps;
    double busy_ns, windows, shortest_gap_ns, longest_gap_ns;
};

static const struct example small = { 1, 2e6, 1, 1e6, 4e3, 0.002, 0 };

static void decide(struct engine_run *run)
{
    bool was_open = run->plan.is_in[GROUP_OPS];
    uint64_t now = run->situation.now_ns;
    do {
        bool may_begin = run->totals.traced_ops < run->plan.trace_below || run->plan.pending_bins;
        run->plan = schedule_decide(&run->schedule, &run->totals, &run->situation);
        /* In every test: the engine runs on while we decide, and no step of its is to be cut. */
        assert_true(run->plan.is_in[GROUP_OPS] || !may_begin || run->situation.resting ||
                    run->totals.traces_begun > run->totals.traces_ended);
    } while (!run->plan.wait_ns);
    run->next_ns = run->plan.wait_ns == NEVER ? NEVER : now + run->plan.wait_ns;
    if (was_open || !run->plan.is_in[GROUP_OPS])
        return;
    run->situation.windows_ns += run->example.linking_ns;
    if (run->windows++ > 10) {
        run->shortest_gap_ns = MIN(run->shortest_gap_ns, (double)(now - run->opened_ns));
        run->longest_gap_ns = MAX(run->longest_gap_ns, (double)(now - run->opened_ns));
    }
    run->opened_ns = now;
}

static void start(struct engine_run *run, struct example example)
{
    *run = (struct engine_run){
        .example = example,
        .situation = { .now_ns = NS_PER_S, .hit_ns = HIT_NS, .has_ops = true, .has_steps = true },
        .shortest_gap_ns = 1e18,
    };
    schedule_start(&run->schedule, example.percent, 42);
    decide(run);
}

/* What bpf/account.h does with a plan, and when it wakes the monitor. */
static void take_step(struct engine_run *run, unsigned bin)
{
    const struct example *example = &run->example;
    struct totals *totals = &run->totals;
    bool traced = totals->traced_ops < run->plan.trace_below || run->plan.pending_bins;
    struct step_sums *sums = traced ? &totals->bins[bin].traced : &totals->bins[bin].plain;
    bool is_new = !totals->bins[bin].traced.count && !totals->bins[bin].plain.count;
    sums->count++;
    sums->ns += (uint64_t)example->step_ns;
    run->steps++;
    run->busy_ns += example->step_ns;
    run->situation.now_ns += (uint64_t)(example->step_ns / example->duty);
    run->situation.counting_ns += example->counting_ns;
    run->situation.monitor_ns += example->step_ns / example->duty * example->monitor_share;
    run->situation.windows_ns += run->plan.is_in[GROUP_OPS] * OPS * HIT_NS;
    totals->hits[SITE_OP] += run->plan.is_in[GROUP_OPS] * OPS;
    totals->hits[SITE_CALL_END] = run->steps;
    run->situation.reads_ubatches = true;
    totals->last_end_ns = run->situation.now_ns;
    totals->traced_ops += traced * OPS;
    totals->traces_begun = totals->traces_ended += traced;
    run->plan.pending_bins &= traced ? ~(1u << bin) : ~0u;
    if ((traced ? totals->traced_ops >= run->plan.trace_below : is_new) ||
        run->situation.now_ns >= run->next_ns)
        decide(run);
}

static void work(struct engine_run *run, uint64_t seconds)
{
    for (uint64_t until = run->situation.now_ns + seconds * NS_PER_S;
         run->situation.now_ns < until;)
        take_step(run, BIN_OF(run->steps % (run->example.draft_steps + 1) != 0, PHASE_DECODE));
}

static void stay_idle(struct engine_run *run, uint64_t seconds)
{
    for (uint64_t until = run->situation.now_ns + seconds * NS_PER_S; run->next_ns < until;
         decide(run))
        run->situation.now_ns = run->next_ns;
}

static struct engine_run ten_minutes(struct example example)
{
    struct engine_run run;
    start(&run, example);
    work(&run, 600);
    return run;
}

static double slowdown_pct(const struct engine_run *run)
{
    const struct situation *spent = &run->situation;
    return 100 * (spent->counting_ns + spent->windows_ns + spent->monitor_ns * run->example.duty) /
           run->busy_ns;
}

TEST(the_budget_holds_on_any_engine_and_is_put_to_use)
{
    uint64_t seed = 3;
    for (int round = 0; round < 40; round++) {
        struct example example = small;
        example.percent = 1 + 9 * (round % 2) * seeded_random(&seed);
        example.step_ns = 2e6 * (1 + 20 * seeded_random(&seed));
        example.linking_ns = round % 3 ? 1e6 : 40e6; /* the two kinds of link */
        example.duty = 0.2 + 0.8 * seeded_random(&seed);
        example.draft_steps = round % 5;
        struct engine_run run = ten_minutes(example);
        assert_between(slowdown_pct(&run), MIN(0.5 * example.percent, 1), example.percent);
    }
}

TEST(every_step_is_traced_when_that_fits)
{
    struct example example = small;
    example.step_ns = 400e6;
    struct engine_run run;
    start(&run, example);
    work(&run, 3); /* the first window has only the credit that a schedule starts with */
    struct engine_run begun = run;
    work(&run, 600);
    assert_int_equal(run.totals.traces_ended - begun.totals.traces_ended, run.steps - begun.steps);
    assert_between(run.windows, begun.windows, begun.windows);
}

TEST(our_own_cpu_use_comes_out_of_the_budget)
{
    struct example heavy = small;
    heavy.monitor_share = 0.004;
    assert_between((double)ten_minutes(heavy).totals.traces_ended /
                       (double)ten_minutes(small).totals.traces_ended,
                   0.3, 0.6);
}

TEST(a_few_steps_are_traced_even_when_counting_takes_it_all)
{
    struct example example = small;
    example.counting_ns = 0.02 * example.step_ns;
    struct engine_run run = ten_minutes(example);
    assert_true(run.windows > 100);
    assert_between(slowdown_pct(&run), 2.2, 2.35);
}

TEST(windows_come_at_irregular_times)
{
    struct engine_run run = ten_minutes(small);
    assert_true(run.longest_gap_ns > 1.9 * run.shortest_gap_ns);
}

TEST(each_window_sees_a_draft_and_the_model_that_it_serves)
{
    struct example example = small;
    example.draft_steps = 8;
    struct engine_run run = ten_minutes(example);
    assert_true(run.windows > 50);
    assert_true((double)run.totals.bins[BIN_OF(0, PHASE_DECODE)].traced.count >= run.windows - 1);
}

TEST(new_work_is_sampled_at_once_whatever_the_debt)
{
    struct engine_run run;
    start(&run, small);
    work(&run, 5);
    run.situation.windows_ns += 1e9;
    work(&run, 1);
    for (int i = 0; i < 3; i++)
        take_step(&run, BIN_OF(1, PHASE_DECODE));
    assert_int_equal(run.totals.bins[BIN_OF(1, PHASE_DECODE)].plain.count, 1);
}

TEST(no_window_opens_until_the_last_one_s_sample_is_taken)
{
    struct engine_run run;
    start(&run, small);
    run.situation.awaits_sample = true;
    work(&run, 3);
    assert_int_equal(run.windows, 1);
    run.situation.awaits_sample = false;
    work(&run, 1);
    assert_true(run.windows > 1);
}

TEST(the_first_window_outlasts_a_warm_up_and_a_prompt)
{
    struct example example = small;
    example.percent = 0.1;
    struct engine_run run;
    start(&run, example);
    for (int i = 0; i < 2; i++) {
        take_step(&run, BIN_OF(0, i ? PHASE_PREFILL : PHASE_DECODE));
        take_step(&run, BIN_OF(0, i ? PHASE_DECODE : PHASE_PREFILL));
    }
    assert_int_equal(run.totals.traces_ended, 4);
    assert_false(run.plan.is_in[GROUP_OPS]);
}

TEST(an_idle_engine_waits_with_the_probes_in_unless_deep_in_debt)
{
    for (int in_debt = 0; in_debt < 2; in_debt++) {
        struct engine_run run;
        start(&run, small);
        work(&run, 5);
        run.situation.windows_ns += in_debt * 100e6;
        work(&run, 1);
        stay_idle(&run, 3600);
        assert_int_equal(run.plan.is_in[GROUP_OPS], !in_debt);
    }
}

TEST(only_the_probes_on_steps_stay_while_we_rest)
{
    struct engine_run run;
    start(&run, small);
    work(&run, 5);
    stay_idle(&run, 5);
    run.situation.resting = true;
    decide(&run);
    for (int group = 0; group < GROUPS; group++)
        assert_int_equal(run.plan.is_in[group], group == GROUP_STEPS);
    run.situation.reads_ubatches = false;
    decide(&run);
    for (int group = 0; group < GROUPS; group++)
        assert_int_equal(run.plan.is_in[group], group >= GROUP_SCHEDULER);
    run.situation.reads_ubatches = true;
    run.totals.last_begin_ns++;
    run.totals.unread_graphs++;
    decide(&run);
    for (int group = 0; group < GROUPS; group++)
        assert_int_equal(run.plan.is_in[group], group >= GROUP_SCHEDULER);
    run.totals.loose_graphs = 1;
    decide(&run);
    for (int group = 0; group < GROUPS; group++)
        assert_int_equal(run.plan.is_in[group], group != GROUP_OPS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_budget_holds_on_any_engine_and_is_put_to_use),
        cmocka_unit_test(every_step_is_traced_when_that_fits),
        cmocka_unit_test(our_own_cpu_use_comes_out_of_the_budget),
        cmocka_unit_test(a_few_steps_are_traced_even_when_counting_takes_it_all),
        cmocka_unit_test(windows_come_at_irregular_times),
        cmocka_unit_test(each_window_sees_a_draft_and_the_model_that_it_serves),
        cmocka_unit_test(new_work_is_sampled_at_once_whatever_the_debt),
        cmocka_unit_test(no_window_opens_until_the_last_one_s_sample_is_taken),
        cmocka_unit_test(the_first_window_outlasts_a_warm_up_and_a_prompt),
        cmocka_unit_test(an_idle_engine_waits_with_the_probes_in_unless_deep_in_debt),
        cmocka_unit_test(only_the_probes_on_steps_stay_while_we_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
