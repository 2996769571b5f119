/* What positions mean: records in, tokens and requests out. */
#include <stdlib.h>
#include <string.h>

#include "hook/record_ring.h"

#include "engine_records.h"
#include "unit.h"

#define assert_tokens(reported, its_prefill, its_decode)                                           \
    do {                                                                                           \
        const struct tokens *counted = reported;                                                   \
        assert_int_equal(counted->prefill, its_prefill);                                           \
        assert_int_equal(counted->decode, its_decode);                                             \
    } while (0)

#define assert_request(index, prompt, cached, decode)                                              \
    do {                                                                                           \
        assert_true((index) < snapshot.requests.count);                                            \
        assert_int_equal(snapshot.requests.at[index].prompt_tokens, prompt);                       \
        assert_int_equal(snapshot.requests.at[index].cached_tokens, cached);                       \
        assert_int_equal(snapshot.requests.at[index].decode_tokens, decode);                       \
    } while (0)

TEST(a_request_is_a_prompt_and_what_follows_it)
{
    CALLS("100-299?", "300-319", "320", "321");
    now += 30 * MS;
    CALLS("322");
    assert_tokens(report(), 220, 3);
    const struct request *request = snapshot.requests.at;
    assert_request(0, 220, 100, 3);
    assert_int_equal(request->state, REQUEST_DECODE);
    assert_int_equal(request->first_token_ns, 20 * MS);
    assert_int_equal(request->decode_ns, 60 * MS);
    assert_int_equal(request->worst_gap_ns, 40 * MS);
    assert_int_equal(request->context_tokens, 323);
    assert_int_equal(request->pace[1] + request->pace[2] + request->pace[6], 3);
    assert_int_equal(report_later()->requests, 1);
    assert_int_equal(snapshot.requests.at[0].state, REQUEST_DONE);
    assert_int_equal(snapshot.tokens.first_tokens, 1);
}

TEST(a_long_prompt_shows_its_progress_and_outlasts_any_step)
{
    graph(SERVED, "0-511?", 5000);
    graph(SERVED, "512-1023?", 5000);
    assert_int_equal(report()->open_prefill, 1024);
    assert_int_equal(snapshot.tokens.prefill, 512);
    assert_int_equal(snapshot.tokens.prefill_ns, 5000 * NS_PER_MS);
    assert_request(0, 512, 0, 0);
    assert_int_equal(snapshot.requests.at[0].state, REQUEST_PREFILL);
}

TEST(one_prompt_token_beside_a_generated_one_is_prefill)
{
    CALLS("0:0-6");
    graph(SERVED, "0:7 1:0?", 1);
    CALLS("1:1-99", "0:8 1:100");
    assert_tokens(report(), 107, 3);
    assert_int_equal(snapshot.tokens.mixed_steps, 1);
    assert_request(1, 100, 0, 1);
}

TEST(sequences_at_neighbouring_or_equal_positions_are_told_apart)
{
    CALLS("0:0-9 1:0-10 2:0-10", "0:10 1:11 2:11", "0:11 2:12", "2:13");
    assert_tokens(report(), 32, 6);
    assert_int_equal(snapshot.tokens.drafted, 0);
    assert_request(0, 10, 0, 2);
    assert_request(1, 11, 0, 1);
    assert_request(2, 11, 0, 3);
    FOR_EACH (request, snapshot.requests)
        assert_false(request->estimated);
}

TEST(a_request_ends_when_its_sequence_is_taken_or_released)
{
    CALLS("0-9", "10", "0-19", "20");
    assert_int_equal(report()->requests, 1);
    RELEASE(0);
    assert_int_equal(report()->requests, 2);
    /* The next prompt is all of that and the last token, and comes before any report. */
    CALLS("21", "22");
    RELEASE(0);
    TRIM(0, 23);
    CALLS("23", "24");
    assert_tokens(report(), 32, 4);
    assert_request(2, 1, 21, 1);
    assert_request(3, 1, 23, 1);
}

TEST(a_request_from_before_we_came_may_be_missing_from_the_first_call)
{
    tracker.since_ns = now;
    CALLS("0:40", "0:41 1:24");
    RELEASE(2);
    CALLS("2:30");
    assert_tokens(report(), 1, 3);
    assert_request(1, UNKNOWN, UNKNOWN, 1);
    assert_request(2, 1, 30, 0);
}

TEST(a_warm_up_is_no_request_but_one_of_its_size_is)
{
    CALLS("0-1");
    assert_int_equal(report()->prefill, 0);
    CLEAR();
    CALLS("0-1");
    TRIM(0, 1);
    CLEAR();
    assert_tokens(report_later(), 0, 0);
    assert_int_equal(snapshot.tokens.prefill_ns, 0);
    assert_int_equal(snapshot.requests.count, 0);
    change(SERVED, RECORD_FREE, 0, 0, 0);
    CALLS("0-1");
    assert_tokens(report_later(), 2, 0);
    assert_request(0, 2, 0, 0);
}

TEST(a_trim_tells_the_fate_of_the_last_draft)
{
    CALLS("0-6", "7-10!");
    change(DRAFT, RECORD_TRIM, 0, 8, -1);
    TRIM(0, 10);
    assert_tokens(report(), 7, 3);
    assert_int_equal(snapshot.tokens.accepted, 2);
}

TEST(a_replay_after_a_rollback_is_neither_a_prompt_nor_a_draft)
{
    CALLS("0-31", "32-36!");
    TRIM(0, 32);
    CALLS("32-34!");
    TRIM(0, 35);
    CALLS("35");
    assert_tokens(report(), 32, 4);
    assert_int_equal(snapshot.tokens.drafted, 4);
    assert_int_equal(snapshot.tokens.accepted, 1);
    assert_int_equal(snapshot.requests.count, 1);
}

TEST(a_drafting_head_is_a_draft_from_its_first_graph)
{
    graph_type = GRAPH_OF_DRAFTING_HEAD;
    call_in(DRAFT, "30", 1);
    assert_tokens(report(), 0, 0);
    assert_int_equal(snapshot.requests.count, 0);
}

TEST(an_encoder_reads_whole_texts_and_a_decoder_may_follow)
{
    graph_type = GRAPH_OF_ENCODER;
    CALLS("0:0-4! 1:0", "0:0-29!");
    graph_type = 0;
    CALLS("0", "1");
    assert_tokens(report(), 36, 2);
    assert_int_equal(snapshot.requests.count, 3);
    assert_request(2, 30, 0, 2);
}

TEST(without_a_ubatch_one_sequence_is_followed_and_all_is_marked)
{
    graph_type = NO_UBATCH;
    CALLS("0-63", "0-9", "0", "0", "0-19", "0-2!");
    assert_tokens(report(), 94, 5);
    assert_request(0, 74, UNKNOWN, 2);
    assert_true(snapshot.requests.at[0].estimated);
    assert_int_equal(snapshot.tokens.inferred_steps, 6);
    assert_int_equal(snapshot.tokens.cached, UNKNOWN);
}

TEST(only_kept_drafts_are_decode_tokens)
{
    CALLS("0-6", "7-10!", "8-11!", "11-14!", "15", "16");
    assert_tokens(report(), 7, 10);
    assert_int_equal(snapshot.tokens.drafted, 9);
    assert_int_equal(snapshot.tokens.accepted, 5);
    assert_int_equal(snapshot.requests.count, 1);
}

TEST(a_draft_that_is_cut_into_graphs_is_one_draft)
{
    CALLS("0:0-6 1:0-8");
    graph(SERVED, "0:7 1:9", 1);
    CALLS("0:8-10!", "0:9 1:10");
    assert_tokens(report(), 16, 5);
    assert_int_equal(snapshot.tokens.drafted, 3);
}

TEST(a_draft_models_tokens_are_not_counted_and_its_time_is_the_served_ones)
{
    CALLS("0-39");
    call_in(DRAFT, "0-40", 2);
    assert_tokens(report(), 40, 0);
    call_in(DRAFT, "41", 1);
    call_in(DRAFT, "42", 1);
    CALLS("40-43!");
    assert_tokens(report(), 40, 1);
    assert_int_equal(snapshot.tokens.decode_ns, 12 * MS);
    assert_int_equal(snapshot.tokens.prefill_ns, 12 * MS);
    assert_int_equal(snapshot.requests.count, 1);
    assert_true(tracker.is_draft[1] && !tracker.is_draft[0]);
}

TEST(a_draft_model_is_known_also_when_we_come_late)
{
    tracker.since_ns = now;
    call_in(DRAFT, "71", 1);
    call_in(DRAFT, "72", 1);
    CALLS("70-73!");
    call_in(DRAFT, "71", 1);
    CALLS("71-72!");
    assert_tokens(report(), 0, 2);
    assert_int_equal(snapshot.requests.count, 1);
    assert_request(0, UNKNOWN, UNKNOWN, 2);
    assert_true(snapshot.requests.at[0].estimated && tracker.is_draft[1]);
}

TEST(two_models_that_take_turns_are_both_served)
{
    call_in(DRAFT, "0-19!", 1);
    CALLS("0-39", "40");
    call_in(DRAFT, "0-19!", 1);
    CALLS("41");
    assert_tokens(report(), 80, 2);
    assert_false(tracker.is_draft[1]);
}

TEST(texts_to_embed_are_prompts)
{
    graph(SERVED, "0:0 1:0", 1);
    CALLS("0:1-29!", "0:0-29! 1:0-29!");
    assert_int_equal(report_later()->requests, 4);
    assert_int_equal(snapshot.tokens.prefill, 90);
    CALLS("0:0-31! 1:0-31! 2:0-63!", "2:64-80!");
    assert_int_equal(report_later()->requests, 7);
    assert_int_equal(snapshot.tokens.prefill, 90 + 145);
}

TEST(texts_to_embed_may_share_a_cached_start)
{
    CALLS("0-59!", "20-59!", "20-69!", "20-49!");
    assert_tokens(report_later(), 180, 0);
    assert_int_equal(snapshot.tokens.requests, 4);
}

TEST(several_completions_of_one_prompt_generate_from_its_end)
{
    CALLS("1:0-39", "0:40 1:40 2:40", "0:41 1:41 2:41");
    assert_tokens(report(), 40, 6);
    assert_int_equal(snapshot.tokens.cached, 0);
    assert_int_equal(snapshot.tokens.first_tokens, 1);
}

TEST(images_hold_another_client_up_and_take_none_of_its_tokens)
{
    CALLS("0-501", "502 1:0-9?");
    for (int i = 0; i < 2; i++) {
        call_in(ENCODER, "", 500);
        CALLS(i ? "1:12? 1:12? 1:12? 1:12?" : "1:10? 1:10? 1:10? 1:10?");
    }
    CALLS("503 1:14-20");
    assert_tokens(report(), 527, 2);
    assert_request(0, 502, 0, 2);
    assert_request(1, 25, 0, 0);
    assert_true(snapshot.requests.at[0].worst_gap_ns > NS_PER_S);
}

TEST(a_prompt_that_goes_on_after_it_seemed_over_is_marked)
{
    CALLS("0-511?");
    report_later();
    CALLS("512-599");
    assert_tokens(report(), 600, 0);
    assert_true(snapshot.requests.at[1].estimated);
}

TEST(each_prompt_has_its_own_first_token)
{
    for (int i = 0; i < 20; i++)
        CALLS("0-199");
    CALLS("200-299", "300");
    assert_int_equal(report_later()->first_tokens, 21);
    assert_int_equal(snapshot.tokens.first_token_ns, 21 * 10 * MS);
}

TEST(a_prompt_in_full_batches_is_one_prompt)
{
    CALLS("0-511", "512-1023", "1024-1030", "1031");
    assert_int_equal(report()->first_tokens, 1);
    assert_int_equal(snapshot.tokens.first_token_ns, 30 * MS);
}

TEST(a_prompt_that_is_all_in_the_cache_has_a_first_token)
{
    CALLS("0-199", "200", "201", "199", "200");
    assert_tokens(report(), 201, 3);
    assert_request(1, 1, 199, 1);
    assert_int_equal(snapshot.tokens.first_tokens, 2);
}

TEST(an_image_is_part_of_its_prompt)
{
    CALLS("0-9?");
    call_in(ENCODER, "", 3000);
    CALLS("10? 10? 10? 10?", "12-19", "20");
    assert_tokens(report(), 22, 1);
    assert_int_equal(snapshot.requests.at[0].first_token_ns, 3030 * NS_PER_MS);
    assert_int_equal(snapshot.requests.at[0].context_tokens, 23);
    CALLS("21-25");
    report();
    assert_request(1, 5, 23, 0);
}

TEST(generation_runs_on_through_a_context_shift)
{
    CALLS("0-253", "254", "255");
    change(SERVED, RECORD_TRIM, 0, 4, 132);
    CALLS("128", "129");
    assert_tokens(report(), 254, 4);
    assert_int_equal(snapshot.requests.count, 1);
    assert_int_equal(snapshot.requests.at[0].context_tokens, 130);
    assert_int_equal(snapshot.tokens.shifts, 1);
}

TEST(a_cancelled_prompt_ends_with_no_first_token_but_one_that_waits_does_not)
{
    CALLS("0:0-9", "0:10 1:0-99?");
    call_in(SERVED, "0:11 2:0-99?", 900);
    call_in(SERVED, "0:12 2:100-199", 900);
    assert_int_equal(report()->requests, 0);
    CALLS("0:13 2:200", "0:14 2:201");
    assert_int_equal(report()->requests, 1);
    assert_int_equal(snapshot.requests.at[1].state, REQUEST_DONE);
    assert_int_equal(snapshot.requests.at[1].first_token_ns, UNKNOWN);
}

TEST(generation_that_goes_on_after_a_pause_is_still_decode)
{
    CALLS("0-9", "10");
    report_later();
    CALLS("11");
    assert_tokens(report(), 10, 2);
}

TEST(records_that_were_lost_are_made_up_for_and_marked)
{
    CALLS("0", "1");
    struct totals totals = { .records = tracker.records + 16 };
    totals.bins[0].plain = (struct step_sums){ .count = 10, .tokens = 10, .ns = 100 * MS };
    requests_reconcile(&tracker, &totals);
    CALLS("10");
    assert_tokens(report(), 0, 11);
    assert_int_equal(snapshot.tokens.decode_ns, 110 * MS);
    assert_int_equal(snapshot.tokens.inferred_steps, 8);
    assert_int_equal(tracker.lost, 16);
}

TEST(memory_is_bounded_whatever_the_records_hold)
{
    uint64_t seed = 1;
    for (int i = 0; i < 30000; i++) {
        struct record record = { .size = sizeof record };
        uint8_t *bytes = (uint8_t *)&record;
        for (size_t at = 0; at < 200; at++)
            bytes[at] = seeded_random(&seed) < 0.2
                            ? (uint8_t)(seeded_random(&seed) * (i % 3 ? 4 : 256))
                            : 0;
        record.size = sizeof record;
        if (i % 5) {
            record.context %= 3;
            record.call_start_ns = 1 + (uint64_t)i / 3;
            record.graph.first = 0;
            record.graph.has |= FROM_UBATCH | HAS_POSITIONS | HAS_OUTPUTS | HAS_SEQUENCES | IS_LAST;
            record.tokens = record.graph.count = 2;
        }
        requests_take(&tracker, &record);
    }
    for (int i = 0; i < 10000; i++)
        CALLS("0-9");
    report();
    assert_true(tracker.log.last_serial > 11000);
    assert_true(snapshot.requests.count < 4096 + 32 * 1024);
    assert_true(tracker.log.ended.count <= 256);
}

/* Returns the request, which has had its first token. */
static const struct request *prompt(const char *positions, const char *next, struct text words)
{
    text_now = words;
    CALLS(positions, next);
    report_later();
    text_now = (struct text){ 0 };
    return &snapshot.requests.at[snapshot.requests.count - 1];
}

#define assert_again(read, tokens, position)                                                       \
    do {                                                                                           \
        const struct request *judged = read;                                                       \
        assert_int_equal(judged->reprocessed, tokens);                                             \
        assert_int_equal(judged->same_until, position);                                            \
    } while (0)

TEST(a_prompt_that_is_read_again_is_known_wherever_its_text_has_moved)
{
    assert_again(prompt("0-999", "1000", (struct text){ 0 }), 0, 0);
    assert_again(prompt("0-999", "1000", (struct text){ .seed = 5000 }), 0, 0);
    assert_again(prompt("0-999", "1000", (struct text){ 0, 0, 1, 1 }), 999, 0);
    /* A longer date, after 20 tokens that the engine has kept. */
    assert_again(prompt("20-1002", "1003", (struct text){ 0, 20, 8, 5 }), 975, 20);
    /* The first messages are dropped, and a new one is added. */
    assert_again(prompt("30-799", "800", (struct text){ 0, 30, 0, 300 }), 670, 30);
    assert_int_equal(snapshot.tokens.reprocessed, 999 + 975 + 670);
}

TEST(a_prompt_is_no_repeat_for_what_it_quotes_or_what_each_slot_must_read)
{
    CALLS("0:0-9 1:0-9");
    prompt("0:0-599", "0:600", (struct text){ 0 });
    assert_again(prompt("0:700-1299", "0:1300", (struct text){ 0, 0, 700, 0 }), 0, 700);
    assert_again(prompt("1:0-599", "1:600", (struct text){ 0 }), 0, 600);
    assert_again(prompt("1:0-599", "1:600", (struct text){ 0 }), 600, 600);
}

TEST(only_a_run_of_small_pieces_is_a_small_batch)
{
    CALLS("0-511?", "512-530?", "531-534", "535");
    assert_int_equal(report_later()->small_batches, 0);
    CALLS("0-1", "2-3", "4-5", "6-7", "8-9", "10-11");
    assert_int_equal(report()->small_batch_tokens, 4);
}

TEST(a_step_reads_the_weights_once_with_the_chosen_experts_and_the_filled_cells)
{
    slots[0].survey =
        (struct survey){ SERVED,
                         1000,
                         8000,
                         2000,
                         .state_bytes = 7,
                         .caches = { { 10, 4096, .streams = 1 }, { 1, 768, 1, .slides = true } },
                         .members[MEMBER_WINDOW] = 128 };
    CALLS("0:0-98 1:0-198", "0:99");
    assert_int_equal(report()->weight_bytes, 1000 + 2000);
    assert_int_equal(snapshot.tokens.cache_bytes, 1000 + 100 + 7);
    CALLS("0:100 1:199");
    assert_int_equal(report()->weight_bytes, 3000 + 1000 + 3500);
    assert_int_equal(snapshot.tokens.cache_bytes, 1107 + (1010 + 101 + 7) + (2000 + 128 + 7));
}

TEST(a_mixed_step_computes_for_each_token_each_output_and_each_cell)
{
    slots[0].survey = (struct survey){ SERVED,
                                       1000,
                                       .caches = { { 0, 768, 1, true, { .floats = 500 } } },
                                       .token_products.int8 = 5000,
                                       .output_products.int8 = 50000,
                                       .output_bytes = 300,
                                       .members[MEMBER_WINDOW] = 4 };
    CALLS("0:0-4?", "0:5-9");
    assert_int_equal(report()->prefill_bytes, 700 + 1000);
    assert_int_equal(snapshot.tokens.prefill_int8_kops, 10 * 10 + 100);
    assert_int_equal(snapshot.tokens.prefill_float_kops, 1 + 2 + 3 + 7 * 4);
    CALLS("0:10 1:0-2");
    assert_int_equal(report()->mixed_int8_kops, 4 * 10 + 2 * 100);
    assert_int_equal(snapshot.tokens.mixed_float_kops, 4 + 1 + 2 + 3);
    assert_int_equal(snapshot.tokens.prefill_float_kops, 34 + 10);
    assert_int_equal(snapshot.tokens.decode_steps, 0);
    CALLS("0:11 1:3");
    assert_int_equal(report()->decode_int8_kops, 2 * 10 + 2 * 100);
    assert_int_equal(snapshot.tokens.decode_float_kops, 4 + 4);
}

TEST(a_step_before_the_survey_is_counted_as_unsized)
{
    slots[0].survey = (struct survey){ 0 };
    CALLS("0:0-98", "0:99", "0:100");
    slots[0].survey = (struct survey){ .context = SERVED, .weight_bytes = 1000 };
    CALLS("0:101");
    assert_int_equal(report()->weight_bytes, 1000);
    assert_int_equal(snapshot.tokens.decode_steps, 1);
    assert_int_equal(snapshot.tokens.unsized_steps, 2);
}

TEST(a_reader_of_the_hooks_ring_gets_whole_records_or_none)
{
    struct record_ring *ring = xcalloc(1, sizeof *ring);
    union padded_record copy;
    uint64_t next = 0, seed = 2, written = 0, last = 0, skipped = 0;
    for (int round = 0; round < 200; round++) {
        for (int count = (int)(seeded_random(&seed) * (round % 10 ? 50 : 5000)); count--;) {
            uint32_t tokens = (uint32_t)(seeded_random(&seed) * (RECORD_TOKENS + 1));
            struct record record = { .now_ns = ++written, .tokens = 4 * tokens };
            record.size = (uint16_t)(RECORD_HEAD_SIZE + tokens * 4 * sizeof(uint32_t));
            for (uint32_t i = 0; i < record.tokens; i++)
                record.graph.words[i] = (uint32_t)written;
            record_ring_write(ring, &record, record.size);
        }
        while (record_ring_read(ring, &next, &copy)) {
            assert_true(copy.record.now_ns > last);
            skipped += copy.record.now_ns - last - 1;
            last = copy.record.now_ns;
            for (uint32_t i = 0; i < copy.record.tokens; i++)
                assert_int_equal(copy.record.graph.words[i], last);
        }
        assert_int_equal(last, written);
    }
    assert_true(skipped > 0);
    free(ring);
}

#define TRACKED(test) cmocka_unit_test_setup_teardown(test, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRACKED(a_request_is_a_prompt_and_what_follows_it),
        TRACKED(a_long_prompt_shows_its_progress_and_outlasts_any_step),
        TRACKED(one_prompt_token_beside_a_generated_one_is_prefill),
        TRACKED(sequences_at_neighbouring_or_equal_positions_are_told_apart),
        TRACKED(a_request_ends_when_its_sequence_is_taken_or_released),
        TRACKED(a_request_from_before_we_came_may_be_missing_from_the_first_call),
        TRACKED(a_warm_up_is_no_request_but_one_of_its_size_is),
        TRACKED(a_trim_tells_the_fate_of_the_last_draft),
        TRACKED(a_replay_after_a_rollback_is_neither_a_prompt_nor_a_draft),
        TRACKED(a_drafting_head_is_a_draft_from_its_first_graph),
        TRACKED(an_encoder_reads_whole_texts_and_a_decoder_may_follow),
        TRACKED(without_a_ubatch_one_sequence_is_followed_and_all_is_marked),
        TRACKED(only_kept_drafts_are_decode_tokens),
        TRACKED(a_draft_that_is_cut_into_graphs_is_one_draft),
        TRACKED(a_draft_models_tokens_are_not_counted_and_its_time_is_the_served_ones),
        TRACKED(a_draft_model_is_known_also_when_we_come_late),
        TRACKED(two_models_that_take_turns_are_both_served),
        TRACKED(texts_to_embed_are_prompts),
        TRACKED(texts_to_embed_may_share_a_cached_start),
        TRACKED(several_completions_of_one_prompt_generate_from_its_end),
        TRACKED(images_hold_another_client_up_and_take_none_of_its_tokens),
        TRACKED(a_prompt_that_goes_on_after_it_seemed_over_is_marked),
        TRACKED(each_prompt_has_its_own_first_token),
        TRACKED(a_prompt_in_full_batches_is_one_prompt),
        TRACKED(a_prompt_that_is_all_in_the_cache_has_a_first_token),
        TRACKED(an_image_is_part_of_its_prompt),
        TRACKED(generation_runs_on_through_a_context_shift),
        TRACKED(a_cancelled_prompt_ends_with_no_first_token_but_one_that_waits_does_not),
        TRACKED(generation_that_goes_on_after_a_pause_is_still_decode),
        TRACKED(records_that_were_lost_are_made_up_for_and_marked),
        TRACKED(memory_is_bounded_whatever_the_records_hold),
        TRACKED(a_reader_of_the_hooks_ring_gets_whole_records_or_none),
        cmocka_unit_test_setup_teardown(
            a_prompt_that_is_read_again_is_known_wherever_its_text_has_moved, begin, end),
        cmocka_unit_test_setup_teardown(
            a_prompt_is_no_repeat_for_what_it_quotes_or_what_each_slot_must_read, begin, end),
        cmocka_unit_test_setup_teardown(only_a_run_of_small_pieces_is_a_small_batch, begin, end),
        cmocka_unit_test_setup_teardown(
            a_step_reads_the_weights_once_with_the_chosen_experts_and_the_filled_cells, begin, end),
        cmocka_unit_test_setup_teardown(
            a_mixed_step_computes_for_each_token_each_output_and_each_cell, begin, end),
        cmocka_unit_test_setup_teardown(a_step_before_the_survey_is_counted_as_unsized, begin, end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
