/* A request's whole wait: records and connections in, rows with their parts out. */
#include "measure/requests/accounts.h"

#include "bpf/account_requests.h"
#include "engine_records.h"
#include "unit.h"

static struct tally *tally;
static uint16_t port_of_socket[4 * SOCKETS];

static struct socket_record client_at(uint16_t port)
{
    return (struct socket_record){ { [10] = 0xff, 0xff, 10, 0, 0, (uint8_t)port }, port };
}

INLINE bool host_find_peer(const struct tally *of, struct short_record *record)
{
    (void)of;
    record->socket = client_at(port_of_socket[record->context]);
    return true;
}

INLINE void host_short_record(struct tally *of, struct short_record *record)
{
    struct record whole = { 0 };
    (void)of;
    record->thread = (uint32_t)record->context;
    memcpy(&whole, record, sizeof *record);
    requests_take(&tracker, &whole);
}

static int serve(void **state)
{
    begin(state);
    tracker.has_port = true;
    tracker.asked_slots = 2;
    tally = xcalloc(1, sizeof *tally);
    for (size_t i = 0; i < COUNT_OF(port_of_socket); i++)
        port_of_socket[i] = (uint16_t)i;
    return 0;
}

static int stop(void **state)
{
    free(tally);
    return end(state);
}

/* Client 7 is 10.0.0.7. */
#define ASK(client) account_socket(tally, RECORD_RECEIVED, client, 200, now)
#define ANSWER(client) account_socket(tally, RECORD_SENT, client, 200, now)
#define LEAVE(client) account_socket(tally, RECORD_CLOSED, client, 0, now)
#define NOTE(site) account_outside(tally, site, 0, now)

static void tokenize(uint32_t thread, uint32_t tokens)
{
    struct record record = record_of(0, RECORD_TEXT, tokens);
    record.thread = thread;
    requests_take(&tracker, &record);
}

static void finish(int sequence, uint64_t client)
{
    RELEASE(sequence);
    ANSWER(client);
}

static const struct tokens *look(void)
{
    exchanges_read_slots(&tracker.exchanges, tally->sockets);
    report();
    FOR_EACH (request, snapshot.requests)
        if (request->total_ns != UNKNOWN && request->queue_ns != UNKNOWN)
            assert_true(request_seen_ns(request) == (double)request->total_ns);
    return &snapshot.tokens;
}

static const struct tokens *look_later(void)
{
    exchanges_read_slots(&tracker.exchanges, tally->sockets);
    report_later();
    return look();
}

static const struct request *row_of(const char *client)
{
    const struct request *found = NULL;
    FOR_EACH (request, snapshot.requests)
        found = strcmp(request->client, client) == 0 ? request : found;
    assert_non_null(found);
    return found;
}

static const struct client *totals_of(const char *address)
{
    const struct client *found = NULL;
    FOR_EACH (client, snapshot.clients)
        found = strcmp(client->address, address) == 0 ? client : found;
    assert_non_null(found);
    return found;
}

#define assert_ms(ns, ms) assert_int_equal(ns, (uint64_t)(ms)*MS)

TEST(a_question_behind_a_prompt_has_its_row_at_once_and_keeps_it)
{
    ASK(1);
    now += 5 * MS;
    graph(SERVED, "0:0-511?", 1000);
    ASK(2);
    now += 2000 * MS;
    assert_int_equal(look()->waiting, 1);
    const struct request waiting = *row_of("10.0.0.2");
    assert_int_equal(waiting.state, REQUEST_WAITING);
    assert_int_equal(waiting.behind, row_of("10.0.0.1")->id);
    assert_ms(waiting.queue_ns, 2000);
    assert_ms(row_of("10.0.0.1")->prefill_ns, 3000);

    call_in(SERVED, "0:512-599", 1000);
    CALLS("0:600 1:0-8", "0:601 1:9");
    finish(0, 1);
    now += 3 * MS;
    finish(1, 2);
    assert_int_equal(look_later()->requests, 2);
    const struct request *done = row_of("10.0.0.2");
    assert_int_equal(done->id, waiting.id);
    assert_int_equal(done->outcome, OUTCOME_FINISHED);
    assert_ms(done->total_ns, 3023);
    assert_ms(done->ttft_ns, 3010);
    assert_ms(done->queue_ns, 3000);
    assert_ms(row_of("10.0.0.1")->front_ns, 5);
    assert_true(totals_of("10.0.0.1")->caused_ns >= 3000 * NS_PER_MS);
    assert_int_equal(totals_of("10.0.0.1")->caused_ns, totals_of("10.0.0.2")->waited_ns);
    assert_int_equal(snapshot.waits.count, 2);
}

TEST(an_answer_that_gets_no_tokens_shows_it_while_that_lasts)
{
    ASK(1);
    CALLS("0:0-9", "0:10", "0:11");
    ASK(2);
    graph(SERVED, "0:12 1:0-510?", 5000);
    look();
    const struct request *held = row_of("10.0.0.1");
    assert_ms(held->worst_gap_ns, 5000);
    assert_ms(held->decode_ns, 5020);
    assert_ms(held->shared_ns, 4990);
    assert_int_equal(held->behind, row_of("10.0.0.2")->id);
}

TEST(the_client_that_gets_the_answer_is_the_one_that_was_served)
{
    ASK(1);
    now += 4 * MS;
    ASK(2);
    CALLS("0-9", "10");
    finish(0, 2);
    CALLS("0-19", "20");
    now += 100 * MS;
    look();
    assert_int_equal(row_of("10.0.0.2")->prompt_tokens, 10);
    assert_int_equal(row_of("10.0.0.2")->state, REQUEST_DONE);
    assert_int_equal(row_of("10.0.0.1")->prompt_tokens, 20);
    assert_int_equal(snapshot.requests.count, 2);
}

/* Two streams begin in one step. The later ends first, and a long step follows. */
static void end_one_of_two_streams(bool is_marked, bool is_closed)
{
    ASK(1);
    now += 40 * MS;
    ASK(2);
    ANSWER(1);
    ANSWER(2);
    CALLS("0:0-9 1:0-19", "0:10 1:20", "0:11 1:21");
    ANSWER(1);
    finish(1, 2);
    if (is_marked)
        account_socket(tally, RECORD_SENT, 2, strlen("0\r\n\r\n"), now);
    if (is_closed)
        LEAVE(2);
    now += 100 * MS;
    look();
    CALLS("0:12");
    finish(0, 1);
    look_later();
    assert_int_equal(row_of("10.0.0.1")->prompt_tokens, 10);
    assert_int_equal(row_of("10.0.0.1")->outcome, OUTCOME_FINISHED);
    assert_int_equal(snapshot.waits.cancelled, 0);
}

TEST(a_stream_that_waits_for_a_step_is_not_the_one_that_has_ended)
{
    for (int signs = 0; signs < 4; signs++) {
        end_one_of_two_streams(signs & 1, signs & 2);
        stop(state);
        serve(state);
    }
}

TEST(health_checks_are_no_requests_and_a_pause_is_no_queue)
{
    for (int i = 0; i < 3; i++) {
        ASK(9);
        ANSWER(9);
        ASK(1);
        now += MS;
        CALLS("0-9");
        finish(0, 1);
        now += 50 * MS;
    }
    assert_int_equal(look_later()->requests, 3);
    assert_int_equal(snapshot.requests.count, 3);
    assert_int_equal(snapshot.waits.queue_ns, 0);
    assert_ms(snapshot.waits.total_ns, 33);
    assert_ms(row_of("10.0.0.1")->pause_ns, 50);
}

TEST(a_cancelled_request_ends_when_its_client_leaves_but_costs_until_it_is_stopped)
{
    ASK(1);
    CALLS("0:0-9", "0:10");
    LEAVE(1);
    CALLS("0:11");
    ASK(2);
    call_in(SERVED, "0:12 1:0-499", 1000);
    finish(1, 2);
    CALLS("0:13");
    finish(0, 1);
    look_later();
    const struct request *left = row_of("10.0.0.1");
    assert_int_equal(left->outcome, OUTCOME_CANCELLED);
    assert_ms(left->prefill_ns, 10);
    assert_ms(left->answer_ns, 10);
    assert_ms(left->total_ns, 20);
    assert_int_equal(left->behind, UNKNOWN);
    assert_ms(snapshot.waits.wasted_ns, 50);
    assert_int_equal(row_of("10.0.0.2")->outcome, OUTCOME_FINISHED);
}

TEST(a_stream_that_is_left_between_two_steps_is_cancelled_too)
{
    ASK(1);
    CALLS("0-9");
    ANSWER(1);
    CALLS("10");
    now += MS;
    LEAVE(1);
    RELEASE(0);
    look_later();
    assert_int_equal(row_of("10.0.0.1")->outcome, OUTCOME_CANCELLED);
}

TEST(one_that_leaves_the_queue_has_one_row_whether_or_not_it_is_begun)
{
    for (int is_begun = 0; is_begun < 2; is_begun++) {
        ASK(1);
        graph(SERVED, "0-99?", 10);
        ASK(2);
        now += 300 * MS;
        LEAVE(2);
        now += 5 * NS_PER_S;
        assert_int_equal(look()->waiting, 0);
        CALLS("100-109");
        finish(0, 1);
        if (is_begun) {
            CALLS("0-19", "20");
            RELEASE(0);
        }
        look_later();
        assert_int_equal(snapshot.requests.count, 2 + 2 * is_begun);
        assert_int_equal(row_of("10.0.0.2")->outcome, OUTCOME_CANCELLED);
        assert_ms(row_of("10.0.0.2")->queue_ns, 300);
        assert_ms(row_of("10.0.0.2")->total_ns, 300);
    }
}

TEST(those_that_run_or_wait_are_lost_with_the_engine)
{
    ASK(1);
    RELEASE(0);
    CALLS("0-9");
    ANSWER(1);
    graph(SERVED, "10", 0);
    ASK(2);
    now += 200 * MS;
    snapshot_clear(&snapshot);
    requests_report(&tracker, now, true, &snapshot);
    assert_int_equal(row_of("10.0.0.1")->outcome, OUTCOME_LOST);
    assert_int_equal(row_of("10.0.0.2")->outcome, OUTCOME_LOST);
    assert_ms(row_of("10.0.0.1")->total_ns, 210);
}

TEST(a_load_a_copy_and_an_image_are_parts_of_their_own)
{
    ASK(1);
    NOTE(SITE_LOAD);
    now += 1000 * MS;
    look();
    assert_ms(row_of("10.0.0.1")->load_ns, 1000);
    CALLS("0-1");
    CLEAR();
    now += 7 * MS;
    NOTE(SITE_COPY);
    now += 300 * MS;
    NOTE(SITE_COPIED);
    call_in(ENCODER, "", 2000);
    CALLS("0-99", "100");
    finish(0, 1);
    look_later();
    const struct request *request = row_of("10.0.0.1");
    const uint64_t ms[TIME_PARTS] = { 1010, 7, 0, 0, 2000, 10, 10, 300 };
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        assert_ms(request_part(request, part), ms[part]);
}

TEST(a_text_too_long_for_the_context_is_known_to_have_been_cut)
{
    slots[0].survey = (struct survey){ SERVED, .members[MEMBER_SLOT_SIZE] = 512 };
    tracker.has_front = tracker.is_ollama = true;
    ASK(1);
    tokenize(99, 1504);
    CALLS("0-257");
    finish(0, 1);
    look_later();
    ASK(2);
    tokenize(99, 300);
    tokenize(99, 2);
    CALLS("0-149?");
    look();
    assert_int_equal(row_of("10.0.0.1")->truncated_tokens, 1246);
    assert_int_equal(row_of("10.0.0.2")->truncated_tokens, 0);
    assert_true(request_progress_pct(row_of("10.0.0.2")) == 50);
}

TEST(the_texts_of_one_exchange_do_not_queue_behind_each_other)
{
    ASK(1);
    for (int i = 0; i < 8; i++) {
        call_in(SERVED, "0-9!", 100);
        RELEASE(0);
        look();
    }
    ANSWER(1);
    assert_int_equal(look_later()->requests, 8);
    FOR_EACH (request, snapshot.requests) {
        assert_ms(request->total_ns, 800);
        assert_ms(request->prefill_ns, 800);
    }
}

TEST(a_wait_that_was_not_seen_is_unknown)
{
    CALLS("0-9", "10");
    RELEASE(0);
    look_later();
    const struct request *request = snapshot.requests.at;
    assert_int_equal(request->state, REQUEST_DONE);
    assert_true(request->total_ns == UNKNOWN && request->queue_ns == UNKNOWN &&
                request->ttft_ns == UNKNOWN && request->outcome == UNKNOWN);
    assert_ms(request->answer_ns, 10);
    assert_int_equal(snapshot.waits.count, 0);
}

TEST(a_socket_that_loses_its_slot_keeps_its_last_send)
{
    uint64_t rival = SOCKETS;
    while (socket_index(rival) != socket_index(1))
        rival++;
    ASK(1);
    CALLS("0-9");
    ANSWER(1);
    CALLS("10");
    now += 20 * MS;
    finish(0, 1);
    ASK(rival);
    ANSWER(rival);
    look_later();
    assert_ms(row_of("10.0.0.1")->total_ns, 40);
}

TEST(a_socket_that_is_used_again_at_once_keeps_its_last_send)
{
    ASK(1);
    CALLS("0-9");
    ANSWER(1);
    CALLS("10");
    finish(0, 1);
    port_of_socket[1] = 2;
    ASK(1);
    ANSWER(1);
    look_later();
    assert_ms(row_of("10.0.0.1")->total_ns, 20);
}

TEST(the_wait_for_a_runner_to_be_started_is_not_all_its_load)
{
    ASK(1);
    now += 60 * NS_PER_S;
    requests_begin_load(&tracker, now);
    now += 3 * NS_PER_S;
    CALLS("0-9");
    look();
    assert_ms(row_of("10.0.0.1")->load_ns, 4000);
    assert_ms(row_of("10.0.0.1")->other_ns, 59000);
}

TEST(a_wait_in_which_records_were_lost_has_no_parts)
{
    ASK(1);
    now += NS_PER_S;
    requests_reconcile(&tracker,
                       &(struct totals){ .records = tracker.records + 9, .last_end_ns = now });
    look();
    assert_ms(row_of("10.0.0.1")->total_ns, 1000);
    assert_int_equal(row_of("10.0.0.1")->front_ns, UNKNOWN);
}

static void see(struct connection connection)
{
    exchanges_see_open(&tracker.exchanges,
                       &(connection_list){ .at = &connection, .count = connection.client.port > 0 },
                       true, now);
    look();
}

TEST(the_first_look_finds_those_that_came_before_the_records)
{
    ASK(2);
    ANSWER(2);
    see((struct connection){ client_at(1), 1, 0, now - NS_PER_S, .sent_ns = now - NS_PER_S });
    assert_ms(row_of("10.0.0.1")->total_ns, 1000);
}

TEST(one_that_has_left_counts_once_however_long_its_socket_lingers)
{
    const struct connection left = { client_at(1), 1, 0, now, .closed_ns = now + 300 * MS };
    for (int i = 0; i < 5; i++) {
        now += NS_PER_S;
        see(left);
    }
    assert_int_equal(snapshot.waits.cancelled, 1);
}

/* The engine's own thread has no core from its last token until after the client has gone. */
static const struct request *leave_after_a_token(uint64_t last_bytes)
{
    ASK(1);
    CALLS("0-9");
    ANSWER(1);
    CALLS("10", "11");
    now += MS;
    ANSWER(1);
    account_socket(tally, RECORD_SENT, 1, last_bytes, now);
    now += MS;
    LEAVE(1);
    now += MS;
    RELEASE(0);
    look_later();
    return row_of("10.0.0.1");
}

TEST(a_hang_up_in_a_stream_cancels_it_even_if_no_token_follows)
{
    assert_int_equal(leave_after_a_token(200)->outcome, OUTCOME_CANCELLED);
    assert_int_equal(leave_after_a_token(strlen("0\r\n\r\n"))->outcome, OUTCOME_FINISHED);
    assert_int_equal(leave_after_a_token(strlen("e\r\ndata: [DONE]\n\n\r\n"))->outcome,
                     OUTCOME_FINISHED);
}

TEST(the_time_for_which_a_server_is_stopped_is_no_work_in_front)
{
    ASK(1);
    now += 2000 * MS;
    requests_see_stopped(&tracker, now);
    now += 5 * MS;
    CALLS("0-9");
    finish(0, 1);
    look_later();
    assert_ms(row_of("10.0.0.1")->other_ns, 2000);
    assert_ms(row_of("10.0.0.1")->front_ns, 5);
}

TEST(a_stall_before_the_first_end_does_not_end_a_request_that_has_no_answer)
{
    ASK(1);
    CALLS("0-9", "10");
    now += 2000 * MS;
    assert_int_equal(look()->requests, 0);
    CALLS("11", "12");
    finish(0, 1);
    assert_int_equal(look_later()->requests, 1);
    assert_int_equal(row_of("10.0.0.1")->decode_tokens, 3);
}

/* Streams two tokens. The look that follows is dated before their records were read. */
static void answer_during_a_look(struct connection connection, bool is_listed)
{
    uint64_t began_ns = now;
    ASK(1);
    CALLS("0-9");
    ANSWER(1);
    exchanges_read_slots(&tracker.exchanges, tally->sockets);
    uint64_t polled_ns = now;
    connection.received_ns = began_ns;
    exchanges_see_open(&tracker.exchanges,
                       &(connection_list){ .at = &connection, .count = is_listed }, true,
                       polled_ns);
    CALLS("10", "11");
    finish(0, 1);
}

TEST(a_look_that_overtakes_the_records_cancels_nothing)
{
    answer_during_a_look((struct connection){ client_at(1), 1, 900, .closed_ns = now + 27 * MS },
                         true);
    LEAVE(1);
    look_later();
    assert_int_equal(row_of("10.0.0.1")->outcome, OUTCOME_FINISHED);
    assert_ms(row_of("10.0.0.1")->total_ns, 30);
}

TEST(nor_does_it_lose_the_end_of_an_answer)
{
    answer_during_a_look((struct connection){ 0 }, false);
    look_later();
    assert_int_equal(row_of("10.0.0.1")->outcome, OUTCOME_FINISHED);
}

TEST(a_hang_up_that_the_kernel_dates_a_tick_early_cancels_nothing)
{
    uint64_t began_ns = now;
    ASK(1);
    CALLS("0-9", "10");
    finish(0, 1);
    now += 200 * MS;
    see((struct connection){ client_at(1), 1, 900, began_ns, .closed_ns = began_ns + 17 * MS });
    assert_int_equal(row_of("10.0.0.1")->outcome, OUTCOME_FINISHED);
    assert_ms(row_of("10.0.0.1")->total_ns, 20);
}

TEST(looks_alone_follow_a_connection_that_is_used_again)
{
    struct connection one = { client_at(1), 1, 0, now, .sent_ns = now };
    now += 8 * MS;
    CALLS("0-9");
    see(one);
    CALLS("10");
    RELEASE(0);
    /* It asks again in the tick in which its answer ends. */
    one = (struct connection){ client_at(1), 2, 900, now, .sent_ns = now };
    now += 200 * MS;
    see(one);
    assert_int_equal(snapshot.requests.at[0].outcome, OUTCOME_FINISHED);
    assert_ms(snapshot.requests.at[0].total_ns, 28);
    assert_int_equal(snapshot.tokens.waiting, 1);
    CALLS("0-19");
    RELEASE(0);
    see((struct connection){ 0 });
    look_later();
    assert_ms(snapshot.requests.at[1].total_ns, 210);
    assert_int_equal(snapshot.requests.at[1].outcome, UNKNOWN);
}

TEST(a_poll_that_was_answered_at_once_is_not_taken_for_an_unseen_request)
{
    const struct connection poller = { client_at(9), 1, 200, now, .sent_ns = now };
    now += 100 * MS;
    CALLS("0-9");
    see(poller);
    RELEASE(0);
    now += NS_PER_S;
    see(poller);
    assert_int_equal(snapshot.requests.at[0].state, REQUEST_DONE);
    assert_int_equal(snapshot.requests.at[0].total_ns, UNKNOWN);
}

TEST(a_slow_reader_waits_until_it_has_its_answer)
{
    struct connection reader = { client_at(1), 1, 90000, now, .backlog_bytes = 50000 };
    ASK(1);
    CALLS("0-9");
    finish(0, 1);
    for (int i = 0; i < 3; i++) {
        reader.sent_ns = now += NS_PER_S;
        reader.sent_ns -= 500 * MS;
        see(reader);
        assert_int_not_equal(row_of("10.0.0.1")->state, REQUEST_DONE);
    }
    reader.backlog_bytes = 0;
    reader.sent_ns = now + 200 * MS;
    now += NS_PER_S;
    see(reader);
    assert_ms(row_of("10.0.0.1")->unread_ns, 3200);
    assert_ms(row_of("10.0.0.1")->total_ns, 3210);
}

TEST(a_client_of_another_model_is_not_this_ones)
{
    tracker.has_front = tracker.has_other_models = true;
    ASK(2);
    for (int i = 0; i < 3; i++) {
        tracker.others_worked_ns = now += NS_PER_S;
        assert_int_equal(look()->waiting, 0);
    }
    ASK(1);
    CALLS("0-9");
    tracker.others_worked_ns = now;
    look();
    assert_ms(row_of("10.0.0.1")->total_ns, 10);
    assert_int_equal(snapshot.requests.count, 1);
}

TEST(a_prompts_time_left_allows_for_its_depth)
{
    const struct survey survey = { .weight_bytes = 100000000,
                                   .caches = { { 20000, 8192, .streams = 1 } } };
    /* A token at depth 4,096 takes from half as much again to nine times as long as the first. */
    for (int halves = 1; halves <= 16; halves *= 2) {
        struct progress progress = { 0 };
        struct prompt_growth untimed = { 0 }, timed = { 0 };
        double left_ns = 0;
        for (uint64_t depth = 0; depth < 8192; depth += 512) {
            double token_ns = 1e6 * (1 + halves / 2.0 * (double)(depth + 256) / 4096);
            if (depth < 2048)
                progress_add(&progress, &survey, depth + 256, 512, token_ns);
            else
                left_ns += 512 * token_ns;
            if (!depth)
                progress_add_ops(&timed, &survey, 256, (uint64_t)(token_ns - 1e6), 1000000);
        }
        assert_between(progress_left_ns(&progress, &survey, &untimed, 2048, 8192) / left_ns, 0.75,
                       1.25);
        assert_between(progress_left_ns(&progress, &survey, &timed, 2048, 8192) / left_ns, 0.99,
                       1.01);
    }
}

TEST(whatever_happens_the_parts_add_up_and_each_request_ends_once)
{
    static const char *const calls[] = { "0:0-9", "0:10", "0:11 1:0-49", "1:50", "1:0-99?", "" };
    uint64_t seed = 21, ended = 0;
    LIST_OF(bool) has_ended = { 0 };
    for (int i = 0; i < 20000; i++) {
        uint64_t client = 1 + (uint64_t)(seeded_random(&seed) * 6);
        const char *call = calls[client - 1];
        now += (uint64_t)(pow(seeded_random(&seed), 8) * 400 * MS);
        switch ((int)(seeded_random(&seed) * 9)) {
        case 0:
            ASK(client);
            break;
        case 1:
            ANSWER(client);
            break;
        case 2:
            LEAVE(client);
            break;
        case 3:
            RELEASE((int)client % 2);
            break;
        case 4:
            NOTE(SITE_LOAD + (uint32_t)client % 3);
            break;
        case 5:
            tokenize((uint32_t)client, 50);
            break;
        case 6:
        case 7:
            call_in(*call ? SERVED : ENCODER, call, client);
            break;
        default:
            look();
            FOR_EACH (request, snapshot.requests) {
                while (has_ended.count <= request->id)
                    LIST_ADD(has_ended);
                assert_true(request == snapshot.requests.at || request[-1].id != request->id);
                assert_true(request->ended || !has_ended.at[request->id]);
                assert_true(request->total_ns == UNKNOWN || request->total_ns < now);
                ended += request->ended && !has_ended.at[request->id];
                has_ended.at[request->id] = request->ended;
            }
            assert_int_equal(ended, snapshot.tokens.requests);
        }
    }
    assert_true(ended > 1000);
    LIST_FREE(has_ended);
}

TEST(memory_is_bounded_whatever_is_said_of_sockets)
{
    uint64_t seed = 2;
    for (int i = 0; i < 12000; i++) {
        struct record record = record_of(0, RECORD_LOAD + (uint32_t)(seeded_random(&seed) * 8), 0);
        for (size_t at = 0; at < RECORD_HEAD_SIZE; at++)
            if (at != offsetof(struct record, kind) && seeded_random(&seed) < 0.1)
                ((uint8_t *)&record)[at] = (uint8_t)(seeded_random(&seed) * 256);
        requests_take(&tracker, &record);
        if (i % 10 == 0)
            CALLS("0-9");
        if (i % 1000 == 0)
            report();
    }
    assert_between(tracker.exchanges.all.count, 1, 2 * MOST_CONNECTIONS);
    assert_between(snapshot.clients.count, 1, 257);
}

#define SERVING(test) cmocka_unit_test_setup_teardown(test, serve, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVING(a_question_behind_a_prompt_has_its_row_at_once_and_keeps_it),
        SERVING(an_answer_that_gets_no_tokens_shows_it_while_that_lasts),
        SERVING(the_client_that_gets_the_answer_is_the_one_that_was_served),
        SERVING(a_stream_that_waits_for_a_step_is_not_the_one_that_has_ended),
        SERVING(health_checks_are_no_requests_and_a_pause_is_no_queue),
        SERVING(a_cancelled_request_ends_when_its_client_leaves_but_costs_until_it_is_stopped),
        SERVING(a_stream_that_is_left_between_two_steps_is_cancelled_too),
        SERVING(one_that_leaves_the_queue_has_one_row_whether_or_not_it_is_begun),
        SERVING(those_that_run_or_wait_are_lost_with_the_engine),
        SERVING(a_load_a_copy_and_an_image_are_parts_of_their_own),
        SERVING(a_text_too_long_for_the_context_is_known_to_have_been_cut),
        SERVING(the_texts_of_one_exchange_do_not_queue_behind_each_other),
        SERVING(a_wait_that_was_not_seen_is_unknown),
        SERVING(a_socket_that_loses_its_slot_keeps_its_last_send),
        SERVING(a_socket_that_is_used_again_at_once_keeps_its_last_send),
        SERVING(the_wait_for_a_runner_to_be_started_is_not_all_its_load),
        SERVING(a_wait_in_which_records_were_lost_has_no_parts),
        SERVING(the_first_look_finds_those_that_came_before_the_records),
        SERVING(one_that_has_left_counts_once_however_long_its_socket_lingers),
        SERVING(a_hang_up_in_a_stream_cancels_it_even_if_no_token_follows),
        SERVING(the_time_for_which_a_server_is_stopped_is_no_work_in_front),
        SERVING(a_stall_before_the_first_end_does_not_end_a_request_that_has_no_answer),
        SERVING(a_look_that_overtakes_the_records_cancels_nothing),
        SERVING(nor_does_it_lose_the_end_of_an_answer),
        SERVING(a_hang_up_that_the_kernel_dates_a_tick_early_cancels_nothing),
        SERVING(looks_alone_follow_a_connection_that_is_used_again),
        SERVING(a_poll_that_was_answered_at_once_is_not_taken_for_an_unseen_request),
        SERVING(a_slow_reader_waits_until_it_has_its_answer),
        SERVING(a_client_of_another_model_is_not_this_ones),
        SERVING(a_prompts_time_left_allows_for_its_depth),
        SERVING(whatever_happens_the_parts_add_up_and_each_request_ends_once),
        SERVING(memory_is_bounded_whatever_is_said_of_sockets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
