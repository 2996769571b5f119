#include <stdlib.h>
#include <string.h>

#include "measure/requests/step_groups.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/comparison.h"

#include "unit.h"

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
    comparison_free(&comparison);
    comparison_fill(&comparison, (const char *[]){ "a", "b" }, &runs[0], &runs[1], filter);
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

static void serve(int run, uint64_t ttft_ms)
{
    struct snapshot interval = INTERVAL(50, { "MUL_MAT", 900 });
    struct request *request = LIST_ADD(interval.requests);
    *request = (struct request){ .id = 1,
                                 .ended = 1,
                                 .ttft_ns = ttft_ms * NS_PER_MS,
                                 .total_ns = (ttft_ms + 2000) * NS_PER_MS,
                                 .decode_tokens = 50,
                                 .decode_ns = 2 * NS_PER_S };
    waits_add(&interval.waits, request);
    add(run, interval);
}

TEST(what_clients_got_is_shown_and_leaves_the_verdict_alone)
{
    add(0, INTERVAL(50, { "MUL_MAT", 900 }));
    for (int i = 0; i < 30; i++)
        serve(1, i == 3 ? 36300 : 1000);
    compare(NULL);
    assert_true(isnan(number(COMPARED_SERVICE, 0, "old_ttft_ms")));
    assert_true(isnan(number(COMPARED_RUNS, 0, "requests")));
    serve(0, 100);
    compare(NULL);
    assert_near(COMPARED_RUNS, 1, "requests", 30);
    assert_near(COMPARED_SERVICE, 0, "old_ttft_ms", 100);
    assert_between(number(COMPARED_SERVICE, 1, "new_ttft_ms"), 900, 1100);
    assert_text(COMPARED_SERVICE, 2, "percentile", "worst");
    assert_near(COMPARED_SERVICE, 2, "new_ttft_ms", 36300);
    assert_near(COMPARED_SERVICE, 2, "new_total_ms", 38300);
    assert_near(COMPARED_SERVICE, 2, "new_user_per_s", 25);
    assert_text(COMPARED_TOKENS, 0, "verdict", "noise");
}

/* From here to end_interval, steps take the way of a live run's: into groups, and a delta. */
static struct step_groups groups[2];
static struct snapshot totals[2];
static struct tokens counted[2];
static uint64_t steps_of[2], between_ns[2];

static void take_call(int run, struct call_tokens call, uint64_t depth, double ms)
{
    uint64_t ns = (uint64_t)(ms * NS_PER_MS);
    call.placed = call.prefill + call.sequences;
    call.positions = call.placed * depth;
    step_groups_add(&groups[run], &call, ns);
    counted[run].between_ns += call.prefill ? 0 : between_ns[run];
    steps_of[run] += !call.prefill;
    counted[run].decode += call.decode;
    counted[run].drafted += call.drafted;
    counted[run].prefill += call.prefill;
    counted[run].decode_ns += call.decode ? ns : 0;
    counted[run].prefill_ns += call.prefill ? ns : 0;
}

static void decode(int run, int steps, uint64_t sequences, uint64_t depth, double ms)
{
    while (steps--)
        take_call(run, (struct call_tokens){ .decode = sequences, .sequences = sequences }, depth,
                  ms);
}

static void prefill(int run, int steps, uint64_t tokens, double ms)
{
    while (steps--)
        take_call(run, (struct call_tokens){ .prefill = tokens }, 0, ms);
}

static void end_interval(int run)
{
    struct snapshot now = { .tokens = counted[run] }, interval = { 0 };
    *LIST_ADD(now.steps) = (struct steps){ .steps = steps_of[run] };
    step_groups_report(&groups[run], &now);
    snapshot_sort(&now);
    snapshot_subtract(&interval, &now, &totals[run]);
    snapshot_free(&totals[run]);
    totals[run] = now;
    add(run, interval);
}

static void end_both(void)
{
    end_interval(0);
    end_interval(1);
}

static void assert_judged(size_t row, double change_pct, const char *verdict,
                          const char *matched_by)
{
    compare(NULL);
    assert_near(COMPARED_TOKENS, row, "step_change_pct", change_pct);
    assert_text(COMPARED_TOKENS, row, "verdict", verdict);
    assert_text(COMPARED_TOKENS, row, "matched_by", matched_by);
}

static int clean_up(void **state)
{
    (void)state;
    comparison_free(&comparison);
    for (int i = 0; i < 2; i++) {
        run_summary_free(&runs[i]);
        step_groups_free(&groups[i]);
        snapshot_free(&totals[i]);
        steps_of[i] = between_ns[i] = 0;
    }
    memset(totals, 0, sizeof totals);
    memset(counted, 0, sizeof counted);
    memset(runs, 0, sizeof runs);
    return 0;
}

TEST(ops_are_ordered_by_their_change_and_explain_all_of_it)
{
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
    assert_near(COMPARED_OPS, 3, "variation_us", 2 * sqrt(2 * 50 * 50 / 9.0 + 5 * 5 + 4.8 * 4.8));
    assert_true(isnan(number(COMPARED_OPS, 1, "change_pct")));

    /* A sample may be off by a point of all ops, which is 20 us here. */
    runs[0].phases[PHASE_DECODE].estimated = true;
    compare(NULL);
    assert_between(number(COMPARED_OPS, 2, "variation_us"), 20, 21);
}

TEST(one_interval_gives_a_verdict_for_the_phase_but_none_for_its_ops)
{
    add(0, INTERVAL(10, { "ADD", 50 }, { "MUL_MAT", 900 }));
    add(1, INTERVAL(10, { "ADD", 50 }, { "MUL_MAT", 400 }));
    compare("mul");
    assert_int_equal(comparison.tables[COMPARED_OPS].rows.count, 1);
    assert_near(COMPARED_OPS, 0, "explains_pct", 100);
    assert_text(COMPARED_OPS, 0, "verdict", "");
    assert_text(COMPARED_TOKENS, 0, "verdict", "faster");
}

TEST(steps_that_no_op_figure_stands_for_do_not_make_ops_look_cheap)
{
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

TEST(a_decode_token_pays_for_the_prompt_that_shares_its_step)
{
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

TEST(a_step_that_outlasts_an_interval_keeps_all_its_ops)
{
    add(0, INTERVAL(1, { "MUL_MAT", 900 }));
    struct snapshot first = INTERVAL(0, { "MUL_MAT", 0 }), last = INTERVAL(1, { "MUL_MAT", 900 });
    last.ops.at[0].ns -= first.ops.at[0].ns = 600 * NS_PER_US;
    add(1, first);
    add(1, last);
    add(1, INTERVAL(1, { "MUL_MAT", 900 }));
    compare("MUL_MAT");
    assert_near(COMPARED_OPS, 0, "new_us", 900);
}

TEST(a_draft_models_time_is_not_blamed_on_the_served_models_ops)
{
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
    compare("matmul");
    assert_near(COMPARED_OPS, 0, "new_us", 900);
}

TEST(more_clients_and_deeper_contexts_are_no_change_of_speed)
{
    for (int second = 0; second < 5; second++) {
        decode(0, 90, 1, 30, 8);
        decode(0, 5, 4, 30, 16);
        decode(1, 10, 1, 30, 8);
        decode(1, 40, 4, 30, 16);
        decode(1, 10, 4, 900, 25);
        end_both();
    }
    assert_judged(0, 0, "noise", "size, depth");
    assert_true(number(COMPARED_TOKENS, 0, "per_s_change_pct") > 40);
    assert_between(number(COMPARED_TOKENS, 0, "matched_pct"), 80, 82);
}

TEST(a_slowdown_is_seen_behind_a_load_that_raises_the_rate)
{
    for (int second = 0; second < 5; second++) {
        decode(0, 90, 1, 30, 8);
        decode(0, 5, 4, 30, 16);
        decode(1, 10, 1, 30, 10);
        decode(1, 40, 4, 30, 20);
        end_both();
    }
    assert_judged(0, -20, "slower", "size, depth");
    assert_true(number(COMPARED_TOKENS, 0, "per_s_change_pct") > 0);
}

TEST(a_warm_up_does_not_count_and_one_bad_second_is_noise)
{
    prefill(0, 2, 128, 250);
    prefill(1, 1, 128, 900);
    prefill(1, 1, 128, 250);
    for (int second = 0; second < 5; second++) {
        decode(0, 50, 1, 30, 8);
        decode(1, 50, 1, 30, second == 2 ? 16 : 8);
        end_both();
    }
    assert_judged(0, -100 / 6.0, "noise", "size, depth");
    assert_judged(1, 0, "noise", "size, depth");
}

/* Seeded runs of 3 to 10 s, in which every step varies by a fifth. */
TEST(whatever_shape_a_loss_of_a_quarter_has_it_is_slower_by_what_was_lost)
{
    srandom(20);
    for (int round = 0; round < 200; round++) {
        int period = 2 + (int)(random() % 19), slow = 1 + (int)(random() % (period - 1));
        double loss = 0.25 + (double)(random() % 40) / 100,
               extra_ms = 8 * loss / (1 - loss) * period / slow, ms[2] = { 0 };
        decode(0, 1, 1, 30, 8);
        decode(1, 1, 1, 30, 8);
        for (int step = 0, steps = 120 * (3 + (int)(random() % 8)); step < steps; step++) {
            for (int run = 0; run < 2; run++) {
                double step_ms =
                    6.4 + (double)(random() % 320) / 100 + (run && step % period < slow) * extra_ms;
                decode(run, 1, 1, 30, step_ms);
                ms[run] += step_ms;
            }
            if (step % 120 == 119)
                end_both();
        }
        assert_judged(0, 100 * (ms[0] / ms[1] - 1), "slower", "size, depth");
        assert_true(number(COMPARED_TOKENS, 0, "new_p99_ms") > 0.9 * (8 + extra_ms));
        assert_between(number(COMPARED_TOKENS, 0, "old_p99_ms"), 8.5, 10.5);
        clean_up(NULL);
    }
}

TEST(time_between_the_steps_counts_as_it_does_for_a_client)
{
    between_ns[1] = 8 * NS_PER_MS;
    for (int second = 0; second < 5; second++) {
        decode(0, 50, 1, 30, 8);
        decode(1, 50, 1, 30, 8);
        end_both();
    }
    assert_judged(0, -50, "slower", "size, depth");
    assert_near(COMPARED_TOKENS, 0, "new_like_per_s", 62.5);
    assert_near(COMPARED_TOKENS, 0, "change_us", 8000);
}

TEST(an_op_that_explains_a_real_loss_is_no_noise)
{
    for (uint64_t i = 0; i < 6; i++) {
        add(0, INTERVAL(100, { "MUL_MAT", 900 }));
        add(1, INTERVAL(100, { "MUL_MAT", i % 2 ? 1100 : 1700 }));
    }
    compare(NULL);
    assert_text(COMPARED_TOKENS, 0, "verdict", "slower");
    assert_text(COMPARED_OPS, 0, "verdict", "slower");
    assert_near(COMPARED_OPS, 0, "explains_pct", 100);
}

TEST(a_prompt_in_the_same_step_does_not_slow_decode)
{
    for (int second = 0; second < 5; second++) {
        decode(0, 50, 1, 30, 8);
        decode(1, 50, 1, 30, 8);
        take_call(1, (struct call_tokens){ .decode = 1, .prefill = 200, .sequences = 2 }, 30, 500);
        end_both();
    }
    assert_judged(0, 0, "noise", "size, depth");
    assert_text(COMPARED_TOKENS, 1, "verdict", "");
}

TEST(batches_that_meet_only_in_a_stray_step_are_compared_whole)
{
    prefill(0, 513, 2, 12);
    prefill(1, 2, 2, 12);
    prefill(1, 4, 512, 1024);
    end_both();
    compare(NULL);
    assert_between(number(COMPARED_TOKENS, 0, "step_change_pct"), 199, 200);
    assert_text(COMPARED_TOKENS, 0, "verdict", "faster");
    assert_text(COMPARED_TOKENS, 0, "matched_by", "nothing");
}

TEST(the_effect_of_more_slots_is_not_matched_away)
{
    for (int second = 0; second < 5; second++) {
        decode(0, 100, 1, 30, 8);
        decode(1, 40, 1, 30, 8);
        decode(1, 40, 4, 30, 12);
        end_both();
    }
    assert_judged(0, 0, "noise", "size, depth");
    runs[1].setup.slots = 4;
    compare(NULL);
    assert_text(COMPARED_TOKENS, 0, "verdict", "faster");
}

TEST(a_draft_is_judged_by_the_tokens_that_are_kept_and_all_its_time)
{
    for (int second = 0; second < 5; second++) {
        decode(0, 100, 1, 30, 10);
        for (uint64_t round = 0; round < 21; round++) {
            step_groups_add_draft(&groups[1], 6 * NS_PER_MS);
            take_call(1,
                      (struct call_tokens){ .decode = second || round ? 4 : 1,
                                            .drafted = 8,
                                            .sequences = 1,
                                            .checks_draft = true },
                      30, 14);
        }
        end_both();
    }
    assert_judged(0, 100, "faster", "size, depth");
    assert_text(COMPARED_SETTINGS, 0, "setting", "drafting");
}

TEST(with_no_groups_one_preempted_step_counts_but_is_noise)
{
    for (int run = 0; run < 2; run++) {
        struct snapshot interval = INTERVAL(100, { "MUL_MAT", 8280 });
        uint64_t lost_ns = run ? 500 * NS_PER_MS : 0;
        interval.steps.at[0].latency.counts[bucket_of(8380 * NS_PER_US)] = 99;
        interval.steps.at[0].latency.counts[bucket_of(8380 * NS_PER_US + lost_ns)]++;
        interval.steps.at[0].ns = interval.tokens.decode_ns += lost_ns;
        add(run, interval);
    }
    compare(NULL);
    assert_true(number(COMPARED_TOKENS, 0, "per_s_change_pct") < -35);
    assert_judged(0, number(COMPARED_TOKENS, 0, "per_s_change_pct"), "noise", "nothing");
}

TEST(only_settings_that_differ_are_listed_and_only_known_ones_warn)
{
    for (int run = 0; run < 2; run++) {
        add(run, INTERVAL(10, { "MUL_MAT", 900 }));
        runs[run].run.compute_threads = 4;
        runs[run].setup.batch = run ? 2 : UNKNOWN;
        runs[run].machine.memory_bytes = (16ULL << 30) + (uint64_t)run * 4096;
    }
    TEXT_SET(runs[1].machine.cpu, "Cortex-A76");
    compare(NULL);
    assert_int_equal(comparison.tables[COMPARED_SETTINGS].rows.count, 1);
    assert_text(COMPARED_SETTINGS, 0, "setting", "batch");
    assert_text(COMPARED_SETTINGS, 0, "old", "");
    assert_text(COMPARED_SETTINGS, 0, "new", "2");
    assert_int_equal(comparison.tables[COMPARED_WARNINGS].rows.count, 0);

    TEXT_SET(runs[0].machine.cpu, "Cortex-A72");
    runs[0].machine.usable_cpus = 4;
    runs[0].run.model_bytes = 1 << 30;
    compare(NULL);
    assert_int_equal(comparison.tables[COMPARED_WARNINGS].rows.count, 2);
    assert_text(COMPARED_WARNINGS, 0, "id", "models-differ");
    assert_text(COMPARED_WARNINGS, 1, "text",
                "the machines differ: cpu was Cortex-A72, and is Cortex-A76");
}

#define CLEANED(name) cmocka_unit_test_teardown(name, clean_up)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CLEANED(ops_are_ordered_by_their_change_and_explain_all_of_it),
        CLEANED(what_clients_got_is_shown_and_leaves_the_verdict_alone),
        CLEANED(one_interval_gives_a_verdict_for_the_phase_but_none_for_its_ops),
        CLEANED(steps_that_no_op_figure_stands_for_do_not_make_ops_look_cheap),
        CLEANED(a_decode_token_pays_for_the_prompt_that_shares_its_step),
        CLEANED(a_step_that_outlasts_an_interval_keeps_all_its_ops),
        CLEANED(a_draft_models_time_is_not_blamed_on_the_served_models_ops),
        CLEANED(more_clients_and_deeper_contexts_are_no_change_of_speed),
        CLEANED(a_slowdown_is_seen_behind_a_load_that_raises_the_rate),
        CLEANED(a_warm_up_does_not_count_and_one_bad_second_is_noise),
        CLEANED(whatever_shape_a_loss_of_a_quarter_has_it_is_slower_by_what_was_lost),
        CLEANED(time_between_the_steps_counts_as_it_does_for_a_client),
        CLEANED(an_op_that_explains_a_real_loss_is_no_noise),
        CLEANED(a_prompt_in_the_same_step_does_not_slow_decode),
        CLEANED(batches_that_meet_only_in_a_stray_step_are_compared_whole),
        CLEANED(the_effect_of_more_slots_is_not_matched_away),
        CLEANED(a_draft_is_judged_by_the_tokens_that_are_kept_and_all_its_time),
        CLEANED(with_no_groups_one_preempted_step_counts_but_is_noise),
        CLEANED(only_settings_that_differ_are_listed_and_only_known_ones_warn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
