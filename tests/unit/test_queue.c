/* Whose clients wait at a front that serves several models. Times are in milliseconds. */
#include "measure/requests/queue.h"
#include "util/clock.h"

#include "unit.h"

#define MS(ms) ((100000 + (uint64_t)(ms)) * NS_PER_MS)

static struct queue queue;

/* Answers go out whole at `answered`, or piece by piece from `streamed` on. */
struct peer {
    int came, left, answered, streamed;
};

static int end(void **state)
{
    (void)state;
    queue_free(&queue);
    queue = (struct queue){ 0 };
    return 0;
}

static void look(const struct peer *clients, int from, int until, bool others_work)
{
    for (int now = from; now <= until; now += 200) {
        connection_list seen = { 0 };
        for (const struct peer *client = clients; client->left; client++) {
            int sent = client->streamed && client->streamed <= now   ? now
                       : client->answered && client->answered <= now ? client->answered
                                                                     : 0;
            if (client->came <= now && now < client->left)
                *LIST_ADD(seen) = (struct connection){
                    (uint64_t)(client - clients) + 1, 300, sent ? 100 + (uint64_t)sent : 0,
                    MS(now) - MS(client->came), MS(now) - MS(sent ? sent : client->came - 1)
                };
        }
        queue.others_worked_ns = others_work ? MS(now) : queue.others_worked_ns;
        queue_look(&queue, &seen, MS(now));
        LIST_FREE(seen);
    }
}

static uint64_t wait_ms(uint64_t id, int began, int latest, enum request_state state)
{
    const struct request request = {
        .id = id, .state = state, .began_ns = MS(began), .latest_ns = MS(latest)
    };
    queue.open_ids.count = 0;
    uint64_t ns = queue_match(&queue, &request, false, 0);
    queue.matched_id = id;
    return ns == UNKNOWN ? UNKNOWN : ns / NS_PER_MS;
}

TEST(clients_that_wait_while_the_others_are_idle_are_this_models)
{
    const struct peer clients[] = { { .came = 100, .left = 9000 },
                                      { .came = 300, .left = 9000 },
                                      { .came = 3100, .left = 9000 },
                                      { .came = 3500, .left = 9000 },
                                      { 0 } };
    look(clients, 0, 600, true);
    assert_int_equal(queue_waiting(&queue), UNKNOWN);
    look(clients, 800, 3000, false);
    assert_int_equal(queue_waiting(&queue), 2);
    /* The third wakes another model, and the fourth may be for either. */
    look(clients, 3200, 3400, true);
    assert_int_equal(queue_waiting(&queue), 2);
    look(clients, 3600, 6000, true);
    assert_int_equal(queue_waiting(&queue), UNKNOWN);
}

TEST(clients_that_wait_while_this_model_is_idle_are_anothers)
{
    const struct peer clients[] = { { .came = 100, .left = 9000 },
                                      { .came = 300, .left = 9000 },
                                      { .came = 2950, .left = 9000 },
                                      { 0 } };
    queue.idle_from_ns = MS(0);
    queue.idle_until_ns = MS(2960);
    look(clients, 3000, 3400, true);
    assert_int_equal(wait_ms(1, 2960, 3390, REQUEST_DECODE), 10);
    assert_int_equal(queue_waiting(&queue), 0);
}

TEST(among_busy_models_a_request_is_the_clients_whose_answer_ends_with_it)
{
    const struct peer clients[] = { { .came = 100, .left = 9000 },
                                      { .came = 300, .left = 2110 },
                                      { .came = 500, .left = 9000, .answered = 3110 },
                                      { .came = 700, .left = 4110, .streamed = 3200 },
                                      { .came = 900, .left = 4150, .streamed = 2500 },
                                      { 0 } };
    look(clients, 0, 2000, true);
    assert_int_equal(wait_ms(1, 1000, 1990, REQUEST_DECODE), UNKNOWN);
    assert_true(queue_is_unmatched(&queue, 1));
    look(clients, 2200, 2600, true);
    assert_int_equal(wait_ms(1, 1000, 2100, REQUEST_DECODE), 700);
    look(clients, 2800, 3400, true);
    assert_int_equal(wait_ms(2, 2120, 3100, REQUEST_DONE), 1620);
    look(clients, 3600, 4200, true);
    assert_int_equal(wait_ms(3, 3120, 4100, REQUEST_DONE), 2420);
}

TEST(a_wait_is_unknown_if_two_answers_end_together_or_its_client_was_never_seen)
{
    const struct peer clients[] = { { .came = 100, .left = 2110 },
                                      { .came = 500, .left = 2150 },
                                      { .came = 700, .left = 3150 },
                                      { 0 } };
    look(clients, 0, 2600, true);
    assert_int_equal(wait_ms(1, 1000, 2100, REQUEST_DONE), UNKNOWN);
    assert_false(queue_is_unmatched(&queue, 1));
    look(clients, 2800, 3200, true);
    assert_int_equal(wait_ms(2, 3050, 3140, REQUEST_DONE), UNKNOWN);
}

TEST(a_health_check_that_has_left_is_not_taken_for_a_prompts_client)
{
    const struct peer clients[] = { { .came = 190, .left = 210 },
                                      { .came = 900, .left = 9000 },
                                      { 0 } };
    const struct request request = { .id = 1, .state = REQUEST_PREFILL, .began_ns = MS(910) };
    look(clients, 200, 200, false);
    look(clients, 1000, 1000, false);
    assert_int_equal(queue_match(&queue, &request, true, MS(910)), 10 * NS_PER_MS);
    assert_int_equal(queue_waiting(&queue), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(clients_that_wait_while_the_others_are_idle_are_this_models, end),
        cmocka_unit_test_teardown(clients_that_wait_while_this_model_is_idle_are_anothers, end),
        cmocka_unit_test_teardown(
            among_busy_models_a_request_is_the_clients_whose_answer_ends_with_it, end),
        cmocka_unit_test_teardown(
            a_wait_is_unknown_if_two_answers_end_together_or_its_client_was_never_seen, end),
        cmocka_unit_test_teardown(a_health_check_that_has_left_is_not_taken_for_a_prompts_client,
                                  end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
