#include "example.h"

#include <stdlib.h>
#include <string.h>

#include "output/http.h"
#include "output/prometheus.h"
#include "output/stream.h"
#include "util/clock.h"
#include "util/text.h"

enum { ENGINES = 4 };

static struct metric_store store;
static struct lifetime lifetimes[ENGINES];
static struct findings findings;
static struct snapshot next;
static char *page;

static int start_again(void **state)
{
    (void)state;
    metric_store_free(&store);
    store = (struct metric_store){ .by_model = true };
    findings.now.count = 0;
    for (size_t i = 0; i < ENGINES; i++)
        lifetime_free(&lifetimes[i]);
    return 0;
}

/* Fills `next` for a process that has generated 40 tokens in each of so many seconds. */
static void prepare(uint64_t pid, const char *model, uint64_t seconds, enum run_state state)
{
    example_fill(&next, seconds);
    next.run.pid = next.run.generation = pid;
    next.run.state = state;
    TEXT_SET(next.run.model, model);
    FOR_EACH (thread, next.threads)
        thread->tid += pid;
}

static void consume(void *context, const struct lifetime *lifetime)
{
    if (lifetime->event != LIFETIME_END)
        metric_store_take(context, lifetime, &findings);
}

static void take(uint64_t engine)
{
    next.run.engine_index = engine;
    snapshot_sort(&next);
    lifetime_add(&lifetimes[engine], &next, (struct lifetime_consumer){ consume, &store });
    struct memory_stream draft;
    memory_stream_open(&draft);
    prometheus_print(draft.out, &store);
    memory_stream_close(&draft);
    free(page);
    page = draft.bytes;
}

static void run_engine(uint64_t engine, uint64_t pid, const char *model, uint64_t seconds,
                       enum run_state end)
{
    prepare(pid, model, 0, RUN_RUNNING);
    take(engine);
    prepare(pid, model, seconds, end);
    take(engine);
}

static size_t times(const char *text)
{
    size_t count = 0;
    for (const char *at = page; *at; at++)
        count += *at == *text && strncmp(at, text, strlen(text)) == 0;
    return count;
}

#define assert_series(text) assert_int_equal(times("\nggmltop_" text "\n"), 1)

TEST(counters_run_on_when_a_model_is_loaded_again)
{
    run_engine(0, 100, "a", 2, RUN_EXITED);
    assert_series("up{model=\"a\"} 0");
    assert_series("tokens_total{model=\"a\",phase=\"decode\"} 80");
    assert_int_equal(times("ggmltop_engine_pid") + times("ggmltop_running_requests"), 0);

    /* Until it has been probed, its tokens are unknown, and it has no ops. */
    snapshot_clear(&next);
    next.run = (struct run){ .pid = 200, .generation = 200, .state = RUN_RUNNING, .model = "a" };
    take(1);
    assert_series("up{model=\"a\"} 1");
    assert_int_equal(times("ggmltop_tokens_total"), 0);
    prepare(200, "a", 3, RUN_RUNNING);
    take(1);
    assert_series("tokens_total{model=\"a\",phase=\"decode\"} 200");
    assert_series("op_duration_seconds_count{model=\"a\",phase=\"decode\",op=\"MUL_MAT\"} 30000");
    assert_series("op_duration_seconds_sum{model=\"a\",phase=\"prefill\",op=\"MUL_MAT\"} "
                  "0.500000000");
    assert_series("engines_total{model=\"a\"} 2");
    assert_series("engine_pid{model=\"a\"} 200");
    assert_int_equal(times("pid=\"") + times("tid=\""), 0);
}

TEST(memory_has_one_series_for_each_part_and_none_for_the_unknown)
{
    run_engine(0, 100, "a", 1, RUN_RUNNING);
    assert_series("memory_part_bytes{model=\"a\",device=\"CPU\",part=\"weights\"} 1048576000");
    assert_series("memory_part_bytes{model=\"a\",device=\"CUDA0\",part=\"weights\"} 6442450944");
    assert_series(
        "memory_part_resident_bytes{model=\"a\",device=\"CPU\",part=\"weights\"} 943718400");
    assert_series("memory_used_bytes{model=\"a\",device=\"CPU\"} 2147483648");
    assert_series(
        "kv_cache_used_tokens{model=\"a\",device=\"CPU\",cache=\"0\",kind=\"full\"} 2048");
    assert_series("context_that_fits_tokens{model=\"a\"} 40960");
    assert_int_equal(times("\nggmltop_memory_part_bytes"), 6);
    assert_int_equal(times("\nggmltop_memory_part_resident_bytes"), 4);
    assert_int_equal(times("\nggmltop_memory_limit_bytes"), 2);
    assert_int_equal(times("\nggmltop_memory_free_bytes"), 1);

    /* A process's page is the record of its run. */
    start_again(NULL);
    store.by_model = false;
    run_engine(0, 100, "a", 1, RUN_RUNNING);
    next.run.state = RUN_EXITED;
    next.allocations.count = next.pools.count = 0;
    take(0);
    assert_series("memory_used_bytes{pid=\"100\",device=\"CPU\"} 2147483648");
}

TEST(engines_are_kept_apart_under_one_heading)
{
    run_engine(0, 100, "a", 1, RUN_RUNNING);
    run_engine(1, 200, "b\"\\", 2, RUN_RUNNING);
    findings.now = (struct finding_list){ { { .id = "stalled" } }, 1 };
    run_engine(2, 300, "a", 3, RUN_RUNNING);
    assert_non_null(strstr(page, "# TYPE ggmltop_token_seconds_total counter\n"));
    assert_int_equal(times("# TYPE ggmltop_tokens_total"), 1);
    assert_series("tokens_total{model=\"a\",phase=\"decode\"} 40");
    assert_series("tokens_total{model=\"b\\\"\\\\\",phase=\"decode\"} 80");
    assert_series("tokens_total{model=\"a\",copy=\"2\",phase=\"decode\"} 120");
    assert_series("finding{model=\"a\",copy=\"2\",id=\"stalled\"} 1");
    assert_int_equal(times("\nggmltop_finding"), 1);

    prepare(100, "a", 0, RUN_RUNNING);
    TEXT_SET(next.run.host, "pi");
    next.run.load_ns = 1500 * NS_PER_MS;
    take(3);
    assert_series("load_seconds{model=\"a\",host=\"pi\"} 1.500000000");
    assert_series("up{model=\"a\"} 1");
}

TEST(tokens_go_to_the_model_that_an_engine_has_or_had_last)
{
    run_engine(0, 100, "", 0, RUN_RUNNING);
    prepare(100, "a", 1, RUN_RUNNING);
    take(0);
    prepare(100, "b", 3, RUN_RUNNING);
    take(0);
    prepare(100, "", 4, RUN_EXITED);
    take(0);
    assert_series("tokens_total{model=\"a\",phase=\"decode\"} 40");
    assert_series("tokens_total{model=\"b\",phase=\"decode\"} 120");
    assert_int_equal(times("\nggmltop_up{"), 2);
}

TEST(no_series_piles_up)
{
    char name[32];
    run_engine(1, 1, "stays", 1, RUN_RUNNING);
    for (unsigned i = 0; i < 2 * MOST_IDLE_SETS; i++) {
        TEXT_FORMAT(name, "m%u", i);
        run_engine(0, 100 + i, name, 1, RUN_EXITED);
    }
    assert_int_equal(times("\nggmltop_up{"), MOST_IDLE_SETS + 1);
    assert_series("up{model=\"m16\"} 0");
    assert_series("up{model=\"stays\"} 1");

    start_again(NULL);
    run_engine(0, 1, "a", 0, RUN_RUNNING);
    size_t free_names = MOST_THREAD_NAMES - times("\nggmltop_thread_run_seconds_total{");
    for (unsigned i = 0; i < free_names + 50; i++) {
        next.threads.count = 0;
        struct thread *thread = LIST_ADD(next.threads);
        *thread = (struct thread){ .tid = 9000 + i, .run_ns = NS_PER_S };
        TEXT_FORMAT(thread->name, "worker-%u", i);
        take(0);
    }
    assert_int_equal(times("\nggmltop_thread_run_seconds_total{"), MOST_THREAD_NAMES + 1);
    assert_series("thread_run_seconds_total{model=\"a\",thread=\"worker-0\"} 1.000000000");
    assert_series("thread_run_seconds_total{model=\"a\",thread=\"(other threads of this model)\"} "
                  "50.000000000");
}

TEST(a_request_is_counted_once_and_only_in_what_is_known_of_it)
{
    const struct request ended = { .id = 1001,
                                   .state = REQUEST_DONE,
                                   .ended = 1,
                                   .client = "10.9.8.7",
                                   .total_ns = 3 * NS_PER_S,
                                   .ttft_ns = NS_PER_S,
                                   .truncated_tokens = 1246,
                                   .queue_ns = 900 * NS_PER_MS,
                                   .first_token_ns = 100 * NS_PER_MS,
                                   .decode_tokens = 50,
                                   .decode_ns = 2 * NS_PER_S,
                                   .outcome = OUTCOME_CANCELLED,
                                   .model_ns = 1500 * NS_PER_MS };
    run_engine(0, 100, "a", 0, RUN_RUNNING);
    next.requests.count = 0;
    next.waits = (struct waits){ 0 };
    waits_add(&next.waits, &ended);
    *LIST_ADD(next.clients) = (struct client){ .address = "10.9.8.7", .requests = 1 };
    *LIST_ADD(next.requests) = ended;
    struct request *joined = LIST_ADD(next.requests);
    *joined = ended;
    joined->id++;
    joined->queue_ns = joined->total_ns = joined->ttft_ns = joined->outcome = UNKNOWN;
    *LIST_ADD(next.requests) =
        (struct request){ .id = 1003, .state = REQUEST_DECODE, .context_tokens = 77 };
    *LIST_ADD(next.requests) =
        (struct request){ .id = 1004, .state = REQUEST_WAITING, .context_tokens = UNKNOWN };
    take(0);
    take(0);
    assert_series("time_to_first_token_seconds_bucket{model=\"a\",le=\"0.75\"} 0");
    assert_series("time_to_first_token_seconds_bucket{model=\"a\",le=\"1\"} 1");
    assert_series("time_to_first_token_seconds_count{model=\"a\"} 1");
    assert_series("queue_duration_seconds_sum{model=\"a\"} 0.900000000");
    assert_series("request_duration_seconds_sum{model=\"a\"} 3.000000000");
    assert_series("request_duration_seconds_bucket{model=\"a\",le=\"5.12\"} 1");
    assert_series("time_per_output_token_seconds_sum{model=\"a\"} 0.080000000");
    assert_series("time_per_output_token_seconds_bucket{model=\"a\",le=\"10\"} 2");
    assert_series("running_requests{model=\"a\"} 1");
    assert_series("context_used_tokens{model=\"a\"} 77");
    assert_series("request_part_seconds_total{model=\"a\",part=\"queue\"} 0.900000000");
    assert_series("request_outcomes_total{model=\"a\",outcome=\"cancelled\"} 1");
    assert_series("request_outcomes_total{model=\"a\",outcome=\"finished\"} 0");
    assert_series("wasted_seconds_total{model=\"a\"} 1.500000000");
    assert_series("truncated_tokens_total{model=\"a\"} 1246");
    assert_int_equal(times("10.9.8.7"), 0);
}

TEST(by_process_an_ended_engine_stays_until_another_comes)
{
    store.by_model = false;
    run_engine(0, 100, "a", 1, RUN_EXITED);
    assert_series("up{pid=\"100\"} 0");
    assert_series("tokens_total{pid=\"100\",phase=\"decode\"} 40");
    run_engine(0, 200, "a", 2, RUN_RUNNING);
    assert_series("tokens_total{pid=\"200\",phase=\"decode\"} 80");
    assert_int_equal(times("pid=\"100\""), 0);
    run_engine(1, 300, "a", 3, RUN_EXITED);
    prepare(300, "", 0, RUN_WAITING);
    next.run.is_partial = 1;
    take(1);
    assert_series("tokens_total{pid=\"300\",phase=\"decode\"} 120");
    assert_series("up{pid=\"200\"} 1");
    prepare(200, "", 0, RUN_WAITING);
    next.run.is_partial = 0;
    take(0);
    assert_series("up{pid=\"\"} 0");
    assert_int_equal(times("\nggmltop_"), 2);
}

TEST(addresses)
{
    static const char *const good[][2] = {
        { "9789", "127.0.0.1:9789" },
        { "localhost:1", "127.0.0.1:1" },
        { "0.0.0.0:65535", "0.0.0.0:65535" },
        { "[::1]:80", "[::1]:80" },
    };
    static const char *const bad[] = { "",
                                       "0",
                                       "65536",
                                       "-1",
                                       "+80",
                                       " 80",
                                       "80x",
                                       ":80",
                                       "::1:80",
                                       "[::1]",
                                       "[]:80",
                                       "[:80",
                                       "127.0.0.1",
                                       "127.0.0.1:",
                                       "127.1:80",
                                       "example.org:80",
                                       "localhost:1:80",
                                       "18446744073709551696",
                                       "[1111:1111:1111:1111:1111:1111:1111:1111:1111:1111]:80" };
    struct http_address address;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(http_address_parse(&address, good[i][0]));
        assert_string_equal(address.text, good[i][1]);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(http_address_parse(&address, bad[i]));
}

int main(void)
{
#define FRESH(test) cmocka_unit_test_setup(test, start_again)
    const struct CMUnitTest tests[] = {
        FRESH(counters_run_on_when_a_model_is_loaded_again),
        FRESH(memory_has_one_series_for_each_part_and_none_for_the_unknown),
        FRESH(engines_are_kept_apart_under_one_heading),
        FRESH(tokens_go_to_the_model_that_an_engine_has_or_had_last),
        FRESH(no_series_piles_up),
        FRESH(a_request_is_counted_once_and_only_in_what_is_known_of_it),
        FRESH(by_process_an_ended_engine_stays_until_another_comes),
        cmocka_unit_test(addresses),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    start_again(NULL);
    snapshot_free(&next);
    free(page);
    return failures;
}
