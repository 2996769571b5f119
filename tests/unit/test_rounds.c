/* The verdict of a round, what --tune proposes, and the clock that is held. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "trial/proposals.h"
#include "troubles.h"
#include "util/clock.h"
#include "util/text.h"

#include "unit.h"

static void answer(struct round_work *work, uint64_t id, double ms, uint32_t tokens, bool is_whole)
{
    uint64_t sent_ns = NS_PER_S, ns = (uint64_t)(ms * NS_PER_MS);
    *LIST_ADD(work->answers) = (struct answer){ .id = id,
                                                .sent_ns = sent_ns,
                                                .first_ns = tokens ? sent_ns : 0,
                                                .ended_ns = is_whole ? sent_ns + ns : 0,
                                                .latest_ns = sent_ns + ns,
                                                .tokens = tokens };
    work->ended_ns = MAX(work->ended_ns, sent_ns + ns);
}

static struct change compare(struct round_work *old, struct round_work *new, unsigned users)
{
    const struct change change = change_in_waits(old, new, users, 40);
    round_work_free(old);
    round_work_free(new);
    return change;
}

TEST(only_the_same_requests_are_compared_and_not_the_first_rush)
{
    struct round_work old = { 0 }, new = { 0 };
    for (uint64_t id = 0; id < 12; id++)
        answer(&old, id, id < 3 ? 10 : 100.0 * (double)id, 50, true);
    for (uint64_t id = 20; id-- > 0;)
        answer(&new, id, 50.0 * (double)id, 50, true);
    const struct change change = compare(&old, &new, 3);
    assert_between(change_pct(change), 99.9, 100.1);
    assert_string_equal(change_verdict(change), "faster");
    assert_false(change.is_bound);
}

TEST(a_shorter_answer_is_not_a_faster_one)
{
    struct round_work old = { 0 }, new = { 0 };
    answer(&old, 1, 1000, 101, true);
    answer(&new, 1, 500, 51, true);
    assert_between(change_pct(compare(&old, &new, 1)), -0.1, 0.1);
}

TEST(a_server_that_has_finished_nothing_gives_only_a_bound)
{
    struct round_work old = { 0 }, new = { 0 };
    answer(&old, 1, 4000, 0, false);
    answer(&new, 1, 400, 50, true);
    struct change change = compare(&old, &new, 1);
    assert_true(change.is_bound);
    assert_between(change_pct(change), 899, 901);
    assert_string_equal(change_phrase(change).text, "at least 10.0 times as fast");
    assert_null(change_verdict(change_chained(change, (struct change){ log(0.01), 1e-4, false })));

    /* It was cut off sooner than the other took, which says nothing. */
    answer(&old, 1, 100, 0, false);
    answer(&new, 1, 400, 50, true);
    assert_null(change_verdict(compare(&old, &new, 1)));
}

TEST(requests_that_were_left_in_the_queue_count)
{
    struct round_work old = { 0 }, new = { 0 };
    for (uint64_t id = 0; id < 4; id++) {
        answer(&old, id, id ? 4000 : 1000, id ? 0 : 50, !id);
        answer(&new, id, 2000, 50, true);
    }
    const struct change change = compare(&old, &new, 4);
    assert_string_equal(change_verdict(change), "faster");
    assert_true(change.is_bound);
}

TEST(no_time_to_first_token_is_given_that_those_still_waiting_have_passed)
{
    struct trials trials = { .is_server = true, .result.trials.class = &trials_table };
    struct trial trial = { 0 };
    for (uint64_t i = 0; i < 4; i++)
        *LIST_ADD(trial.answers) = (struct answer){ .sent_ns = NS_PER_S,
                                                    .first_ns = i ? 2 * NS_PER_S : 0,
                                                    .latest_ns = 6 * NS_PER_S };
    const struct trial_row *row = trial_add_row(&trials, &trial, "", NULL, NO_CHANGE_KNOWN);
    assert_between(row->ttft_p50_ms, 1000, 1000);
    assert_true(isnan(row->ttft_p95_ms));
    assert_string_equal(row->reason, "1 still had no token at the end, after up to 5.00s");
    trials_result_free(&trials.result);
    trial_free(&trial);
}

/* Ten requests, and a thousand tokens. */
static struct trial served(double queue_ms, double answer_ms, double token_ms)
{
    struct trial trial = { 0 };
    trial.summary.waits = (struct waits){ .count = 10,
                                          .queue_ns = (uint64_t)(10 * queue_ms * NS_PER_MS),
                                          .answer_ns = (uint64_t)(10 * answer_ms * NS_PER_MS) };
    trial.summary.waits.total_ns = trial.summary.waits.queue_ns + trial.summary.waits.answer_ns;
    trial.summary.phases[PHASE_DECODE].tokens = 1000;
    trial.summary.phases[PHASE_DECODE].ns = 1000 * token_ms * NS_PER_MS;
    return trial;
}

TEST(a_reason_accounts_for_much_of_the_change)
{
    struct trials trials = { .is_server = true, .result.trials.class = &trials_table };
    const struct trial given = served(5.04, 600, 4);
    const struct {
        struct trial trial;
        double speed;
        const char *reason;
    } cases[] = {
        { served(5.03, 560, 3.7), 1.07, "decode went from 600ms to 560ms a request" },
        { served(5.03, 610, 3.7), 1.07, "decode went from 4.00ms to 3.70ms a token" },
        { served(5.03, 610, 3.99), 1.07, "" },
        { served(605, 610, 4), 0.5, "queue went from 5.04ms to 605ms a request" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct change change = { log(cases[i].speed), 1e-5, false };
        assert_string_equal(trial_add_row(&trials, &cases[i].trial, "", &given, change)->reason,
                            cases[i].reason);
    }
    trials_result_free(&trials.result);
}

TEST(rounds_that_disagree_give_no_verdict)
{
    const struct change alike[] = { { -0.1, 4e-4, false },
                                    NO_CHANGE_KNOWN,
                                    { -0.11, 4e-4, false } };
    const struct change apart[] = { { -0.3, 4e-4, false }, { 0.09, 4e-4, false } };
    assert_string_equal(change_verdict(change_joined(alike, 3)), "slower");
    assert_string_equal(change_verdict(change_joined(apart, 2)), "noise");
    assert_null(change_verdict(change_joined(alike, 0)));
}

TEST(the_figures_agree_with_the_verdict)
{
    uint64_t seed = 1;
    for (int i = 0; i < 1000; i++) {
        const struct change change = { seeded_random(&seed) - 0.5, seeded_random(&seed) / 50,
                                       false };
        assert_int_equal(change_sign(change) != 0,
                         fabs(change_pct(change)) > change_noise_pct(change));
    }
}

static struct trial trial_of(const char *flags_given, uint64_t slots, uint64_t context,
                             uint64_t free_bytes)
{
    struct trial trial = { .context = context / slots };
    command_init(&trial.command, (char *[]){ "llama-server", "-m", "model.gguf", NULL });
    command_apply(&trial.command, flags_given);
    interval_healthy(&trial.total, NS_PER_S);
    trial.total.allocations.count = trial.total.pools.count = 0;
    interval_cache(&trial.total, CPU_DEVICE, free_bytes);
    trial.total.setup.slots = slots;
    trial.total.setup.context = context;
    trial.total.setup.build = 11669;
    return trial;
}

static void assert_defaults(struct trial trial, const char *words)
{
    struct command command = { 0 };
    propose_defaults(&trial, &command);
    assert_string_equal(proposal_words(&command).text, words);
    command_free(&command);
    trial_free(&trial);
}

TEST(the_defaults_keep_each_requests_context_and_what_memory_needs)
{
    const char *poor = "-t 8 -np 1 -c 4096 -b 16 -fa off --cache-ram 0 -ctk q8_0";
    assert_defaults(trial_of(poor, 1, 4096, 64000000000), "-c 16384 -ctk q8_0");
    assert_defaults(trial_of(poor, 1, 4096, 100000000), "-np 1 -c 4096 --cache-ram 0 -ctk q8_0");
    assert_defaults(trial_of("-ub 2048 --mmproj x -fa on -ctv q8_0", 4, 4096, 64000000000),
                    "-ub 2048 -fa on -ctv q8_0");
}

TEST(no_proposal_lowers_context_or_precision_or_touches_drafts)
{
    static trouble *const troubles[] = { interval_queueing, interval_bad_draft,
                                         interval_oversubscribed, interval_slow_attention };
    size_t made = 0;
    for (size_t i = 0; i < COUNT_OF(troubles); i++) {
        struct trial given = trial_of("-np 2 -c 8192 -md draft.gguf -b 16", 2, 8192, 64000000000);
        struct findings findings = { 0 };
        struct snapshot interval = { 0 };
        for (int second = 0; second < 5; second++) {
            interval_healthy(&interval, NS_PER_S);
            troubles[i](&interval);
            findings_update(&findings, &interval);
        }
        given.findings = findings.ever;
        struct tuning_state tuning = { &given, &given, .users = 6 };
        struct command command = { 0 };
        for (; propose_next(&tuning, &command); made++) {
            const char *slots = command_value(&command, PARALLEL),
                       *type = command_value(&command, CACHE_K);
            assert_true(strtod(command_value(&command, CONTEXT), NULL) /
                            (slots ? strtod(slots, NULL) : 4) >=
                        4096);
            assert_true(!type || strcmp(type, "f16") == 0);
            assert_string_equal(command_value(&command, DRAFTS), "draft.gguf");
        }
        command_free(&command);
        findings_free(&findings);
        snapshot_free(&interval);
        trial_free(&given);
    }
    assert_true(made >= 2 * COUNT_OF(troubles));
}

TEST(more_slots_are_proposed_only_if_they_fit)
{
    for (int has_room = 0; has_room <= 1; has_room++) {
        struct trial given = trial_of("-np 1 -c 4096", 1, 4096, has_room ? 64000000000 : 100000000);
        struct tuning_state tuning = { &given, &given, .users = 3 };
        struct command command = { 0 };
        bool has_more = false;
        while (propose_next(&tuning, &command))
            has_more |= strcmp(proposal_words(&command).text, "-np 3 -c 12288") == 0;
        assert_int_equal(has_more, has_room);
        assert_int_equal(proposal_fits_beside(&given, &given.command), has_room);
        command_free(&command);
        trial_free(&given);
    }
}

TEST(a_held_clock_stands_still_and_dates_the_past_without_the_hold)
{
    uint64_t before = clock_now(), real_before = clock_read(CLOCK_MONOTONIC);
    clock_hold(true);
    uint64_t held = clock_now();
    usleep(20000);
    assert_int_equal(clock_now(), held);
    clock_hold(false);
    assert_true(clock_held_ns() >= 20 * NS_PER_MS);
    assert_true(clock_now() >= held &&
                clock_now() + clock_held_ns() <= clock_read(CLOCK_MONOTONIC) + NS_PER_MS);
    /* Only a delay between two readings can make it later, and never by more than it took. */
    uint64_t asked = clock_read(CLOCK_MONOTONIC), then = clock_ago(asked - real_before);
    assert_true(then >= before && then <= real_before + (clock_read(CLOCK_MONOTONIC) - asked));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_same_requests_are_compared_and_not_the_first_rush),
        cmocka_unit_test(a_shorter_answer_is_not_a_faster_one),
        cmocka_unit_test(a_server_that_has_finished_nothing_gives_only_a_bound),
        cmocka_unit_test(requests_that_were_left_in_the_queue_count),
        cmocka_unit_test(no_time_to_first_token_is_given_that_those_still_waiting_have_passed),
        cmocka_unit_test(a_reason_accounts_for_much_of_the_change),
        cmocka_unit_test(rounds_that_disagree_give_no_verdict),
        cmocka_unit_test(the_figures_agree_with_the_verdict),
        cmocka_unit_test(the_defaults_keep_each_requests_context_and_what_memory_needs),
        cmocka_unit_test(no_proposal_lowers_context_or_precision_or_touches_drafts),
        cmocka_unit_test(more_slots_are_proposed_only_if_they_fit),
        cmocka_unit_test(a_held_clock_stands_still_and_dates_the_past_without_the_hold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
