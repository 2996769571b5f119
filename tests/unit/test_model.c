#include <stdio.h>
#include <string.h>

#include "measure/estimate/node_names.h"
#include "model/lifetime.h"
#include "model/rates.h"
#include "sensors/syscalls.h"
#include "target/maps.h"
#include "util/clock.h"
#include "util/text.h"

#include "unit.h"

TEST(every_latency_falls_in_the_bucket_that_holds_it)
{
    uint64_t seed = 1;
    for (int i = 0; i < 20000; i++) {
        uint64_t ns = (uint64_t)pow(2, 36 * seeded_random(&seed));
        assert_in_range(ns, bucket_start_ns(bucket_of(ns)), bucket_start_ns(bucket_of(ns) + 1) - 1);
    }
    assert_int_equal(bucket_of(UINT64_MAX), BUCKETS - 1);
}

TEST(quantiles_are_within_a_tenth_from_a_microsecond_to_ten_seconds)
{
    uint64_t seed = 2;
    for (int round = 0; round < 2000; round++) {
        struct histogram histogram = { 0 };
        double samples[100], ns = 1e3 * pow(1e7 / 3, seeded_random(&seed));
        for (int i = 0; i < 100; i++) {
            samples[i] = ns *= 1 + (round % 2) * 0.02 * seeded_random(&seed);
            histogram.counts[bucket_of((uint64_t)ns)]++;
        }
        assert_between(histogram_quantile_ns(&histogram, 0.5) / samples[49], 0.9, 1.1);
        assert_between(histogram_quantile_ns(&histogram, 0.99) / samples[98], 0.9, 1.1);
    }
    assert_true(isnan(histogram_quantile_ns(&(struct histogram){ 0 }, 0.5)));
}

static void fill(struct snapshot *snapshot, uint64_t generation, uint64_t decode)
{
    snapshot_clear(snapshot);
    snapshot->run.state = RUN_RUNNING;
    snapshot->run.generation = generation;
    snapshot->tokens.decode = decode;
}

TEST(a_delta_matches_rows_by_key_and_keeps_what_is_unknown)
{
    struct snapshot before = { 0 }, after = { 0 }, delta = { 0 };
    fill(&before, 1, 10);
    fill(&after, 1, 25);
    *LIST_ADD(before.threads) = (struct thread){ .tid = 7, .start_ticks = 1, .run_ns = 900 };
    *LIST_ADD(before.threads) = (struct thread){ .tid = 9, .start_ticks = 1, .run_ns = 100 };
    *LIST_ADD(after.threads) =
        (struct thread){ .tid = 9, .start_ticks = 1, .run_ns = 130, .core = 3 };
    *LIST_ADD(after.threads) =
        (struct thread){ .tid = 7, .start_ticks = 2, .run_ns = 50, .wait_ns = UNKNOWN };
    snapshot_sort(&after);
    snapshot_subtract(&delta, &after, &before);
    assert_int_equal(delta.tokens.decode, 15);
    assert_int_equal(delta.tokens.prefill, UNKNOWN);
    assert_true(isnan(rate_decode_per_s(&delta)));
    assert_int_equal(delta.threads.at[0].run_ns, 50); /* a reused id starts from zero */
    assert_int_equal(delta.threads.at[0].wait_ns, UNKNOWN);
    assert_int_equal(delta.threads.at[1].run_ns, 30);
    assert_int_equal(delta.threads.at[1].core, 3);
    snapshot_free(&before);
    snapshot_free(&after);
    snapshot_free(&delta);
}

static void log_event(void *log, const struct lifetime *lifetime)
{
    static const char *const names[] = { "vacant", "begin", "interval", "end" };
    struct snapshot total = { 0 };
    lifetime_total(lifetime, &total);
    sprintf(strchr(log, '\0'), "%s %d/%d, ", names[lifetime->event],
            (int)lifetime->interval.tokens.decode, (int)total.tokens.decode);
    snapshot_free(&total);
}

TEST(each_engine_begins_and_ends_once_and_has_totals_of_its_own)
{
    struct lifetime lifetime = { 0 };
    struct snapshot snapshot = { 0 };
    char log[256] = "";
    const struct lifetime_consumer consumer = { log_event, log };
    const uint64_t series[][3] = {
        { 1, 5, RUN_RUNNING },   { 1, 9, RUN_RUNNING },  { 2, 100, RUN_RUNNING },
        { 2, 101, RUN_STOPPED }, { 2, 103, RUN_EXITED }, { 3, 0, RUN_WAITING },
        { 4, 7, RUN_RUNNING },
    };
    for (size_t i = 0; i < COUNT_OF(series); i++) {
        fill(&snapshot, series[i][0], series[i][1]);
        snapshot.run.state = series[i][2];
        lifetime_add(&lifetime, &snapshot, consumer);
    }
    lifetime_end(&lifetime, consumer);
    lifetime_end(&lifetime, consumer);
    assert_string_equal(log,
                        "begin 0/0, interval 4/4, end 4/4, begin 0/0, interval 1/1, interval 2/3, "
                        "end 2/3, vacant 0/0, begin 0/0, end 0/0, ");
    lifetime_free(&lifetime);
    snapshot_free(&snapshot);
}

TEST(text_is_cleaned_of_controls_and_broken_characters)
{
    static const char *const cases[][2] = {
        { "a\033[2J\n", "a?[2J?" },
        { "caf\xc3\xa9", "caf\xc3\xa9" },
        { "cut\xe2\x82", "cut??" },
        { "\xc2\x9b"
          "2J",
          "?2J" },
        { "\xc0\xaf\xed\xa0\x80", "?????" },
        { "123456\xc3\xa9", "123456" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[8];
        TEXT_SET(text, cases[i][0]);
        assert_string_equal(text, cases[i][1]);
    }
}

TEST(a_thread_name_cannot_shift_the_fields_of_its_stat_line)
{
    struct proc_stat stat;
    assert_true(proc_stat_parse("7 (a) R 1 (b) S 4 7 7 0 -1 0 90 0 2 0 11 12 0 0 20 0 3 0 555 8192 "
                                "40 1 4096 8192 9000 0 0 0 0 0 0 0 0 0 17 5 0 0\n",
                                &stat));
    assert_string_equal(stat.name, "a) R 1 (b");
    assert_int_equal(stat.state, 'S');
    assert_int_equal(stat.parent, 4);
    assert_int_equal(stat.user_ticks, 11);
    assert_int_equal(stat.start_ticks, 555);
    assert_int_equal(stat.core, 5);
    assert_false(proc_stat_parse("7 (cut) S 4 7", &stat));
}

TEST(other_procfs_lines_are_read)
{
    char line[] = "7f00-7f80 r-xp 00001000 fe:01 42     /a b/libggml-cpu.so (deleted)\n";
    char anonymous[] = "7f00-7f80 r-xp 00000000 00:00 0      [vdso]\n";
    struct mapping mapping;
    assert_true(mapping_parse(line, &mapping));
    assert_string_equal(mapping.path, "/a b/libggml-cpu.so");
    assert_true(mapping.executable);
    assert_int_equal(mapping.offset, 0x1000);
    assert_false(mapping_parse(anonymous, &mapping));
    assert_int_equal(proc_labelled("Name:\tTgid: 9\nTgid:\t12\n", "Tgid:"), 12);
    assert_int_equal(syscall_parse("202 0x1 0x2\n"), 202);
    assert_int_equal(syscall_parse("-1 0x7ffd 0x55\n"), SYSCALL_NONE);
    assert_int_equal(syscall_parse("running\n"), SYSCALL_RUNNING);
}

TEST(names_tell_a_nodes_layer_and_role)
{
    static const struct {
        struct node node;
        uint64_t layer;
        const char *role;
    } cases[] = {
        { { .name = "node_9", .weight = "blk.12.ffn_up.weight" }, 12, "ffn_up" },
        { { .name = "result_output", .weight = "token_embd.weight" }, NO_LAYER, "output" },
        { { .name = "Qcur-3 (reshaped)" }, 3, "attn_q" },
        { { .name = "Kcur_normed-3" }, 3, "attn_k_normed" },
        { { .name = "kq-2" }, 2, "attn_scores" },
        { { .name = "l_out-2" }, 2, "ffn_residual" },
        { { .name = "l_outer-2" }, 2, "l_outer" },
        { { .name = "cache_k_l7 (view)" }, 7, "attn_k_store" },
        { { .name = "result_norm" }, NO_LAYER, "output_norm" },
        { { .name = "node_41" }, LAYER_OF_PREVIOUS, "mul_mat" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char role[48];
        node_role(&cases[i].node, "MUL_MAT", role, sizeof role);
        assert_string_equal(role, cases[i].role);
        assert_int_equal(node_layer(&cases[i].node), cases[i].layer);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_latency_falls_in_the_bucket_that_holds_it),
        cmocka_unit_test(quantiles_are_within_a_tenth_from_a_microsecond_to_ten_seconds),
        cmocka_unit_test(a_delta_matches_rows_by_key_and_keeps_what_is_unknown),
        cmocka_unit_test(each_engine_begins_and_ends_once_and_has_totals_of_its_own),
        cmocka_unit_test(text_is_cleaned_of_controls_and_broken_characters),
        cmocka_unit_test(a_thread_name_cannot_shift_the_fields_of_its_stat_line),
        cmocka_unit_test(other_procfs_lines_are_read),
        cmocka_unit_test(names_tell_a_nodes_layer_and_role),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
