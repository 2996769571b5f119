/* What --load sends: the parents of recorded requests, the order and text of turns, and errors. */
#include <string.h>

#include "load/parents.h"
#include "load/protocol.h"
#include "unit.h"
#include "util/clock.h"

static struct traffic traffic;
static struct token_list words;

static int set_up(__attribute__((unused)) void **state)
{
    traffic = (struct traffic){ 0 };
    token_list_add_common_words(&words);
    return 0;
}

static int tear_down(__attribute__((unused)) void **state)
{
    LIST_FREE(traffic.requests);
    token_list_free(&words);
    return 0;
}

/* Times are in seconds. It takes 10 from its arrival. */
static struct seen_request seen(uint64_t at, uint32_t shared, uint32_t prompt, uint32_t answer,
                                uint32_t client)
{
    return (struct seen_request){ at * NS_PER_S, at * NS_PER_S, (at + 10) * NS_PER_S,
                                  prompt,        answer,        shared,
                                  client };
}

#define CHOOSE(...)                                                                                \
    parents_choose((struct seen_request[]){ __VA_ARGS__ },                                         \
                   sizeof((struct seen_request[]){ __VA_ARGS__ }) / sizeof(struct seen_request),   \
                   &traffic)

static void assert_parent(size_t index, uint32_t parent, uint32_t shared, bool follows)
{
    assert_int_equal(traffic.requests.at[index].parent, parent);
    assert_int_equal(traffic.requests.at[index].shared_tokens, shared);
    assert_int_equal(traffic.requests.at[index].follows, follows);
}

TEST(a_turn_follows_the_context_that_it_continues)
{
    assert_int_equal(CHOOSE(seen(1020, 119, 150, 9, 0), seen(1000, 0, 100, 20, 0),
                            seen(1001, 0, 200, 20, 0), seen(1021, 196, 260, 9, 0)),
                     0);
    assert_int_equal(traffic.requests.at[2].at_ns, 20 * NS_PER_S);
    assert_parent(2, 0, 119, true);
    assert_parent(3, 1, 196, true);
}

TEST(a_new_chat_takes_a_context_that_no_turn_needs_and_the_first_share_its_opening)
{
    CHOOSE(seen(0, 0, 100, 20, 0), seen(1, 0, 200, 20, 0), seen(20, 50, 120, 9, 0),
           seen(21, 219, 260, 9, 0));
    assert_parent(2, 0, 50, false);
    assert_parent(1, 0, 50, false);
}

TEST(a_client_s_own_context_comes_first)
{
    CHOOSE(seen(0, 0, 100, 20, 7), seen(15, 0, 100, 20, 8), seen(30, 50, 80, 9, 7));
    assert_parent(2, 0, 50, true);
    assert_parent(1, 0, 0, false); /* it would have had a hit */
}

TEST(nothing_is_shared_of_an_answer_yet_to_come_or_from_before_the_recording)
{
    assert_int_equal(
        CHOOSE(seen(0, 0, 100, 20, 0), seen(5, 110, 130, 9, 0), seen(30, 500, 600, 9, 0)), 610);
    assert_parent(1, 0, 0, false);
}

static size_t common_length(const struct token_list *one, const struct token_list *other)
{
    size_t length = 0;
    while (token_is_same(one, length, other, length))
        length++;
    return length;
}

TEST(a_recorded_request_waits_for_its_time_and_its_parent_and_shares_just_so_much)
{
    CHOOSE(seen(0, 0, 100, 20, 0), seen(20, 110, 150, 9, 0), seen(900, 0, 30, 1, 0));
    struct script *script =
        script_open((struct load_plan){ &traffic, .skips_idle = true }, &words, 0);
    struct turn first, second, third;
    struct token_list whole = { 0 };
    uint64_t due;
    assert_true(script_next(script, 0, &first, &due));
    assert_false(script_next(script, 50 * NS_PER_S, &second, &due));
    assert_int_equal(due, 900 * NS_PER_S);
    token_list_fill(first.text, 120, &words, 0, 1);
    token_list_copy(&whole, first.text, SIZE_MAX);
    script_end_turn(script, &first, 60 * NS_PER_S, false);
    assert_true(script_next(script, 60 * NS_PER_S, &second, &due));
    assert_int_equal(second.text->ends.count, 150);
    assert_int_equal(common_length(second.text, &whole), 110);
    script_end_turn(script, &second, 70 * NS_PER_S, false);
    assert_true(script_next(script, 70 * NS_PER_S, &third, &due));
    assert_false(script_is_over(script));
    script_end_turn(script, &third, 80 * NS_PER_S, false);
    assert_true(script_is_over(script));
    token_list_free(&whole);
    script_close(script);
}

TEST(only_a_turn_that_had_no_pause_is_sent_before_its_time)
{
    CHOOSE(seen(0, 0, 100, 20, 0), seen(9, 0, 30, 1, 1), seen(10, 119, 150, 9, 0),
           seen(21, 158, 200, 9, 0));
    struct script *script = script_open((struct load_plan){ .traffic = &traffic }, &words, 0);
    struct turn turn;
    uint64_t due;
    for (size_t lane = 0; lane <= 2; lane += 2) {
        assert_true(script_next(script, lane, &turn, &due));
        assert_int_equal(turn.lane, lane);
        script_end_turn(script, &turn, lane + 1, false);
    }
    assert_false(script_next(script, 4, &turn, &due));
    script_close(script);
}

/* The second user's sizes, hashed, while the first asks as often or only once. */
static uint64_t sizes_of_second(uint64_t seed, uint64_t room, bool is_first_stuck)
{
    traffic.users = 2;
    struct script *script =
        script_open((struct load_plan){ &traffic, seed, .chat_tokens = room }, &words, 0);
    uint64_t hash = 0, due, now = 0;
    for (struct turn turn = { 0 }; turn.id != (UINT64_C(1) << 32 | 40);) {
        assert_true(script_next(script, ++now, &turn, &due));
        assert_between(turn.text->ends.count + turn.answer_tokens, 3, (double)room);
        if (turn.lane)
            hash = (hash * 1009 + turn.text->ends.count) * 1009 + turn.answer_tokens;
        if (turn.lane || !is_first_stuck)
            script_end_turn(script, &turn, now, false);
    }
    script_close(script);
    return hash;
}

TEST(a_user_s_sizes_go_by_the_seed_alone_and_fit_the_context)
{
    for (uint64_t room = 20; room < 2000; room *= 3) {
        assert_int_equal(sizes_of_second(1, room, true), sizes_of_second(1, room, false));
        assert_int_not_equal(sizes_of_second(1, room, true), sizes_of_second(2, room, true));
    }
}

static void assert_explained(const char *answer, const char *reason)
{
    struct error error;
    json_object *json = json_tokener_parse(answer);
    protocol_explain(&error, 500, json, "sk-12345678", &words);
    assert_string_equal(strstr(error.text, "500") + 3, reason);
    json_object_put(json);
}

TEST(an_error_quotes_no_key_and_no_text)
{
    assert_explained("{\"error\":{\"message\":\"it can't parse: the answer\"}}",
                     ": it can't parse");
    assert_explained("{\"error\":\"'bert' does not generate\"}", ": ... does not generate");
    assert_explained("{\"detail\":\"wrong key 345678 given\"}", ": wrong key");
    assert_explained("{\"error\":\"too long, was for on are as with they\"}", ": too long,");
    assert_explained("<html>", "");
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_turn_follows_the_context_that_it_continues),
        CASE(a_new_chat_takes_a_context_that_no_turn_needs_and_the_first_share_its_opening),
        CASE(a_client_s_own_context_comes_first),
        CASE(nothing_is_shared_of_an_answer_yet_to_come_or_from_before_the_recording),
        CASE(a_recorded_request_waits_for_its_time_and_its_parent_and_shares_just_so_much),
        CASE(only_a_turn_that_had_no_pause_is_sent_before_its_time),
        CASE(a_user_s_sizes_go_by_the_seed_alone_and_fit_the_context),
        CASE(an_error_quotes_no_key_and_no_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
