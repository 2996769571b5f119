#include "example.h"

#include <stdlib.h>
#include <string.h>

#include "model/rates.h"
#include "output/html.h"
#include "output/html_report.h"
#include "output/stream.h"
#include "util/clock.h"
#include "util/text.h"

static struct {
    struct snapshot totals;
    struct lifetime lifetime;
    struct findings findings;
    struct report_data data;
    struct memory_stream page;
    bool is_local_time;
} run;

static int forget(void **state)
{
    (void)state;
    snapshot_free(&run.totals);
    lifetime_free(&run.lifetime);
    report_data_free(&run.data);
    free(run.page.bytes);
    memset(&run, 0, sizeof run);
    return 0;
}

static void consume(void *data, const struct lifetime *lifetime)
{
    report_data_take(data, lifetime, &run.findings);
}

static void take(void)
{
    lifetime_add(&run.lifetime, &run.totals, (struct lifetime_consumer){ consume, &run.data });
}

static const char *page(void)
{
    free(run.page.bytes);
    report_data_take_total(&run.data, &run.lifetime);
    memory_stream_open(&run.page);
    html_write_report(run.page.out, &run.data, NULL, NULL, run.is_local_time);
    memory_stream_close(&run.page);
    return run.page.bytes;
}

static void set_finding(bool is_up)
{
    run.findings.ever.at[0] = (struct finding){
        .id = "cpu-quota", .explanation = "", .text = "Use -t 4.", .is_up = is_up
    };
    run.findings.now.at[0] = run.findings.ever.at[0];
    run.findings.ever.count = 1;
    run.findings.now.count = is_up;
}

TEST(the_memory_is_the_last_account_that_had_the_model)
{
    for (uint64_t second = 0; second < 5; second++) {
        example_fill(&run.totals, second);
        if (second == 2)
            run.totals.pools.at[0].free_bytes /= 2;
        if (second >= 3) {
            run.totals.allocations.count = 2; /* only the weights are left */
            run.totals.setup.context_that_fits = UNKNOWN;
        }
        run.totals.run.state = second == 4 ? RUN_EXITED : RUN_RUNNING;
        take();
        assert_int_equal(run.lifetime.interval.allocations.count, second == 3 ? 2 : 8);
    }
    const char *text = page();
    assert_non_null(strstr(text, "of the cgroup's"));
    assert_non_null(strstr(text, "<i class=in-elsewhere style=width:37.5"));
    assert_non_null(strstr(text, "<i class=in-weights style=width:75"));
    assert_non_null(strstr(text, "<b>prompt_cache ~300"));
    assert_non_null(strstr(text, "~40960 tokens"));
}

TEST(one_bad_second_in_ten_hours_keeps_its_place)
{
    enum { SECONDS = 36000, BAD = 27010 };
    for (uint64_t second = 0; second <= SECONDS; second++) {
        example_fill(&run.totals, second);
        run.totals.tokens.decode -= second >= BAD ? 36 : 0;
        if (second >= BAD)
            set_finding(second == BAD);
        take();
    }
    const struct report_engine *engine = run.data.engines.at;
    assert_in_range(engine->points.count, REPORT_POINTS / 2, REPORT_POINTS);
    struct level whole = { 0 };
    double start_s = 0;
    FOR_EACH (point, engine->points) {
        const struct level *level = &point->levels[SERIES_DECODE];
        bool is_bad = start_s < BAD && point->end_ns / NS_PER_S >= BAD;
        assert_near(level->least, is_bad ? 5 : 50);
        assert_near(level->most, 50);
        assert_int_equal(point->lanes_up & 1, is_bad);
        whole.sum += level->sum;
        whole.weight += level->weight;
        start_s = point->end_ns / NS_PER_S;
    }
    assert_near(start_s, SECONDS);
    assert_near(level_mean(&whole), rate_decode_per_s(&run.totals));
    assert_non_null(strstr(page(), "<div class=\"finding cleared\">"));
    assert_non_null(strstr(page(), "<p>Use -t 4.</p>"));
    assert_non_null(strstr(page(), "<path class=up d=\"M747 0v1000H754V0z\"/>"));
}

TEST(idle_time_is_a_gap_and_no_speed_of_zero)
{
    static const uint64_t worked[] = { 0, 1, 1, 1, 2 };
    for (size_t second = 0; second < COUNT_OF(worked); second++) {
        example_fill(&run.totals, worked[second]);
        run.totals.run.elapsed_ns = second * NS_PER_S;
        take();
    }
    assert_non_null(strstr(page(), "<path class=line d=\"M0 0 125 0 250 0M750 0 875 0 1000 0\"/>"));
}

TEST(an_idle_night_of_long_intervals_stays_idle)
{
    enum { BUSY = 3000, NIGHT = 36000 };
    for (uint64_t second = 0; second <= 2 * BUSY + NIGHT;) {
        bool is_night = second >= BUSY && second < BUSY + NIGHT;
        example_fill(&run.totals, second < BUSY ? second : is_night ? BUSY : second - NIGHT);
        run.totals.run.elapsed_ns = second * NS_PER_S;
        take();
        second += is_night ? 60 : 1;
    }
    double start_ns = 0, shown_busy_s = 0;
    FOR_EACH (point, run.data.engines.at->points) {
        if (point->levels[SERIES_DECODE].weight > 0)
            shown_busy_s += (point->end_ns - start_ns) / NS_PER_S;
        start_ns = point->end_ns;
    }
    assert_in_range(shown_busy_s, 2 * BUSY,
                    2 * BUSY + 2 * (2 * BUSY + NIGHT) / (REPORT_POINTS / 2));
}

TEST(of_many_engines_the_busiest_are_kept)
{
    enum { ENGINES = 100, BUSY = 7 };
    for (uint64_t generation = 0; generation < ENGINES; generation++) {
        for (uint64_t second = 0; second < 2; second++) {
            example_fill(&run.totals, second * (generation == BUSY ? 9 : 1));
            run.totals.run.generation = generation;
            TEXT_SET(run.totals.run.engine, "ollama");
            TEXT_FORMAT(run.totals.run.model, "model %u", (unsigned)generation);
            take();
        }
    }
    assert_int_equal(run.data.engines.count, REPORT_ENGINES);
    assert_int_equal(run.data.left_out, ENGINES - REPORT_ENGINES);
    assert_non_null(strstr(page(), "<article id=engine-1>\n<h1>model 7</h1>"));
    assert_non_null(strstr(page(), "<h1>model 99</h1>"));
    assert_non_null(strstr(page(), "Another 68 "));
}

TEST(what_was_not_measured_is_no_clean_bill)
{
    for (uint64_t second = 0; second < 2; second++) {
        snapshot_clear(&run.totals);
        run.totals.run.state = RUN_RUNNING;
        run.totals.run.elapsed_ns = second * NS_PER_S;
        TEXT_SET(run.totals.run.tokens_why, "no probes");
        TEXT_SET(run.totals.run.ops_why, "run it with sudo");
        take();
    }
    assert_non_null(strstr(page(), "could not be measured: no probes."));
    assert_non_null(strstr(page(), "run it with sudo"));
    assert_null(strstr(page(), "No cause"));
    assert_null(strstr(page(), "data-key=decode_per_s>"));
}

/* A snapshot has only the request that ended last. */
static void serve(uint64_t id, const char *client, uint64_t queue_ms, uint64_t answer_ms)
{
    const struct waits before = run.totals.waits;
    example_fill(&run.totals, id);
    run.totals.requests.count = 0;
    run.totals.waits = before;
    struct request *request = example_add_request(&run.totals, id, REQUEST_DONE);
    example_account(request, client,
                    (uint64_t[TIME_PARTS]){ [TIME_QUEUE] = queue_ms, [TIME_DECODE] = answer_ms });
    request->ended = 1;
    request->ttft_ns = request->queue_ns;
    request->decode_ns = request->answer_ns;
    request->decode_tokens = id == 9 ? 1 : 1000;
    waits_add(&run.totals.waits, request);
    take();
}

TEST(the_slowest_requests_outlast_their_rows_and_the_worst_figures_are_exact)
{
    for (uint64_t id = 1; id < 500; id++)
        serve(id, "127.0.0.1", id == 5 ? 1234 : 10, id == 7 ? 30000 : id < 10 ? 400 : 2000 + id);
    const char *row = strstr(strstr(page(), "data-table=slowest"), "<tbody><tr><td class=l>7<");
    assert_non_null(row);
    for (unsigned id = 499; id > 500 - SLOWEST_REQUESTS; id--) {
        char start[32];
        TEXT_FORMAT(start, "<tr><td class=l>%u<", id);
        row = strstr(row + 1, "\n") + 1;
        assert_memory_equal(strstr(row, "<tr>"), start, strlen(start));
    }
    assert_true(text_starts_with(strstr(row, "\n"), "\n</table>"));
    assert_non_null(strstr(page(), "<i class=in-decode style=width:99.97% title=\"decode 30.0"));
    assert_non_null(strstr(page(), "1.23\u00a0s at worst"));
    assert_non_null(strstr(page(), "2.50 at worst"));
    assert_non_null(strstr(page(), "30.0\u00a0s at worst"));
}

TEST(a_remote_client_has_one_number_and_no_address)
{
    serve(1, "127.0.0.1", 10, 10);
    serve(2, "192.0.2.7", 10, 400);
    serve(3, "2001:db8:aaaa:bbbb::c0de", 10, 300);
    serve(4, "127.0.0.3", 10, 200);
    static const char *const in_order[] = { "data-table=slowest", ">client 1<",
                                            ">client 2<",         ">127.0.0.3<",
                                            "data-table=clients", ">client 1<" };
    const char *at = page();
    for (size_t i = 0; i < COUNT_OF(in_order); i++)
        assert_non_null(at = strstr(at, in_order[i]));
    assert_null(strstr(page(), "192.0.2"));
    assert_null(strstr(page(), "c0de"));
}

TEST(the_charts_go_by_the_time_of_day_also_after_a_suspend)
{
    for (uint64_t second = 0; second <= 200; second++) {
        example_fill(&run.totals, second);
        run.totals.run.wall_ns += (second + (second > 120 ? 3600 : 0)) * NS_PER_S; /* 14:02:11 */
        take();
    }
    assert_non_null(strstr(page(), "x=24.50% y=100% dy=16>14:03<"));
    assert_non_null(strstr(page(), "x=84.50% y=100% dy=16>15:05<"));
}

TEST(a_local_axis_has_round_times_also_after_the_clock_was_set)
{
    setenv("TZ", "IST-5:30", 1);
    tzset();
    run.is_local_time = true;
    for (uint64_t minute = 0; minute <= 600; minute += 5) {
        example_fill(&run.totals, 60 * minute);
        run.totals.run.wall_ns += 60 * (minute - (minute > 400 ? 47 : 0)) * NS_PER_S; /* 19:32:11 */
        take();
    }
    assert_non_null(strstr(page(), "x=4.64% y=100% dy=16>20:00<"));
    assert_non_null(strstr(page(), "x=44.64% y=100% dy=16>2026-02-01<"));
    assert_non_null(strstr(page(), "x=92.47% y=100% dy=16>04:00<"));
}

/* Every text of every row, in a way that would end an element or an attribute. */
static void plant_markup(struct snapshot *snapshot)
{
    for (const struct part *part = snapshot_parts; part->name; part++) {
        struct list rows = { snapshot_part(snapshot, part), 1, 1 };
        if (part->is_list)
            rows = *(struct list *)rows.at;
        for (size_t i = 0; i < rows.count; i++)
            for (const struct field *field = part->fields; field->name; field++)
                if (field->is_text)
                    text_clean((char *)rows.at + i * part->row_size + field->offset, field->size,
                               "<Z\"Z'Z&Z%s", SIZE_MAX);
    }
}

TEST(any_snapshot_gives_a_page_in_which_text_stays_text)
{
    unsigned seed = 1;
    for (int round = 0; round < 200; round++) {
        for (uint64_t second = 0; second < 3; second++) {
            example_fill(&run.totals, second);
            plant_markup(&run.totals);
            if (round)
                example_scramble(&run.totals, &seed, 2 + round % 16);
            take();
        }
        const char *body = strstr(page(), "<body>");
        for (const char *at = body; (at = strchr(at + 1, 'Z'));)
            assert_null(strchr("<\"'&", at[-1]));
        assert_true(round || strstr(body, "&#60;Z&#34;Z&#39;Z&#38;Z%s"));
        assert_null(strstr(body, "nan"));
        assert_null(strstr(body, "inf%"));
        forget(NULL);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(the_memory_is_the_last_account_that_had_the_model, forget),
        cmocka_unit_test_teardown(one_bad_second_in_ten_hours_keeps_its_place, forget),
        cmocka_unit_test_teardown(idle_time_is_a_gap_and_no_speed_of_zero, forget),
        cmocka_unit_test_teardown(an_idle_night_of_long_intervals_stays_idle, forget),
        cmocka_unit_test_teardown(of_many_engines_the_busiest_are_kept, forget),
        cmocka_unit_test_teardown(what_was_not_measured_is_no_clean_bill, forget),
        cmocka_unit_test_teardown(
            the_slowest_requests_outlast_their_rows_and_the_worst_figures_are_exact, forget),
        cmocka_unit_test_teardown(a_remote_client_has_one_number_and_no_address, forget),
        cmocka_unit_test_teardown(the_charts_go_by_the_time_of_day_also_after_a_suspend, forget),
        cmocka_unit_test_teardown(a_local_axis_has_round_times_also_after_the_clock_was_set,
                                  forget),
        cmocka_unit_test_teardown(any_snapshot_gives_a_page_in_which_text_stays_text, forget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
