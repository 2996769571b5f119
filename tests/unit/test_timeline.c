#include "app/timeline_capture.h"
#include "busy_engine.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <json_object.h>
#include <json_util.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

static struct options options;
static struct timeline_capture *capture;
static struct error error;
static uint64_t now_ns, to_drop;
static char folder[64];

static int enter_folder(void **state)
{
    (void)state;
    strcpy(folder, "/tmp/ggmltop-capture.XXXXXX");
    now_ns = NS_PER_S;
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static int remove_folder(void **state)
{
    (void)state;
    return chdir("/") || nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void start(const char *path, enum timeline_format format, double trigger_ms)
{
    options =
        (struct options){ .timeline = path, .timeline_format = format, .trigger_ms = trigger_ms };
    capture = capture_open(&options, &error);
}

static void give(struct slice slice, const char *op_name)
{
    struct slice_sink *sink = capture_sink(capture);
    struct op_identity op = { "", CPU_DEVICE };
    TEXT_SET(op.name, op_name ? op_name : "");
    sink->take(sink, &slice, op_name ? &op : NULL, 40, to_drop);
    to_drop = 0;
}

static void give_op(const char *name, const char *tensor, uint64_t ms)
{
    struct slice op = { now_ns, now_ns + ms * NS_PER_MS, .tid = 41, .kind = SLICE_OP, .op = 29 };
    op.tensor = (struct slice_tensor){ 0xa0, { 1536, 1, 1, 1 } };
    op.sources[0] = (struct slice_tensor){ 0xb0, { 576, 1536, 8, 1 } };
    TEXT_SET(op.name, tensor);
    now_ns = op.end_ns;
    give(op, name);
}

static void give_step(uint64_t matrix_ms, uint64_t rope_ms, uint64_t outside_ms)
{
    uint64_t start_ns = now_ns;
    give_op("MUL_MAT", "=up,\"0\"", matrix_ms);
    give_op("ROPE", "Qcur-0", 1);
    give_op("ROPE", "Qcur-1", rope_ms);
    give((struct slice){ start_ns, now_ns, .tid = 41, .kind = SLICE_GRAPH }, NULL);
    now_ns += outside_ms * NS_PER_MS;
    give((struct slice){ start_ns, now_ns, .tid = 41, .kind = SLICE_STEP, .decode = 2 }, NULL);
}

static void assert_told(const char *wanted)
{
    char message[MESSAGE_SIZE] = "";
    while (capture_next_message(capture, message) && !strstr(message, wanted))
        continue;
    if (!strstr(message, wanted))
        assert_string_equal(message, wanted);
}

/* How often the file holds the text. */
static size_t count_in(const char *path, const char *wanted)
{
    static char text[65536];
    assert_in_range(file_read(AT_FDCWD, path, text, sizeof text), 1, sizeof text - 2);
    size_t count = 0;
    for (const char *at = text; (at = strstr(at, wanted)); at++)
        count++;
    return count;
}

static size_t files_like(const char *pattern)
{
    glob_t found = { 0 };
    glob(pattern, 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void a_trace_has_each_slice_and_each_drop(void **state)
{
    (void)state;
    start("t.json", TIMELINE_PERFETTO, 0);
    assert_told("sets the overhead budget aside");
    give_step(18, 1, 0);
    to_drop = 7;
    give_step(18, 1, 0);
    give_step(18, 1, 0);
    assert_told("dropped");
    assert_true(capture_close(capture));
    assert_int_equal(files_like("*"), 1);
    assert_int_equal(count_in("t.json", "\"ph\":\"X\""), 15);
    assert_int_equal(count_in("t.json", "{\"tensor\":\"=up,\\\"0\\\"\",\"shape\":\"1536x1\","
                                        "\"src0\":\"576x1536x8\"}"),
                     3);
    assert_int_equal(count_in("t.json", "{\"decode\":100.0,\"prefill\":0.0}"), 3);
    assert_int_equal(count_in("t.json", "\"ts\":1020000.000,\"s\":\"p\",\"args\":{\"slices\":7}"),
                     1);
    assert_int_equal(count_in("t.json", "{\"dropped\":7}"), 1);
}

static void assert_edge(const char *name, char type, unsigned ms, unsigned id)
{
    char edge[MESSAGE_SIZE];
    TEXT_FORMAT(edge,
                "{\"name\":\"%s\",\"cat\":\"request\",\"ph\":\"%c\",\"pid\":40,\"tid\":40,"
                "\"ts\":%u000.000,\"id2\":{\"local\":\"0x%u\"}",
                name, type, ms, id);
    assert_int_equal(count_in("t.json", edge), 1);
}

static void a_request_begins_at_its_arrival_and_names_no_client(void **state)
{
    (void)state;
    const struct part *part = snapshot_parts;
    while (strcmp(part->name, "requests") != 0)
        part++;
    struct snapshot interval = { .run = { .state = RUN_RUNNING, .pid = 40 } };
    for (uint64_t id = 1; id <= 3; id++) {
        struct request *request = LIST_ADD(interval.requests);
        part_blank(part, request);
        request->id = id;
        request->ended = id != 2;
        request->state = request->ended ? REQUEST_DONE : REQUEST_WAITING;
        TEXT_SET(request->client, "10.9.8.7");
    }
    struct request *served = &interval.requests.at[0], *waiting = served + 1, *unseen = served + 2;
    served->arrived_ns = waiting->arrived_ns = 100 * NS_PER_MS;
    served->total_ns = waiting->total_ns = 1000 * NS_PER_MS;
    served->queue_ns = 600 * NS_PER_MS;
    served->began_ns = unseen->began_ns = 700 * NS_PER_MS;
    served->first_token_ns = 50 * NS_PER_MS;
    served->ttft_ns = 650 * NS_PER_MS;
    served->latest_ns = unseen->latest_ns = 1090 * NS_PER_MS;
    served->outcome = OUTCOME_CANCELLED;
    unseen->decode_tokens = 5;

    start("t.json", TIMELINE_PERFETTO, 0);
    give_step(18, 1, 0);
    capture_take_interval(capture, &interval);
    snapshot_free(&interval);
    assert_true(capture_close(capture));
    assert_edge("request 1", 'b', 100, 1);
    assert_edge("wait", 'e', 700, 1);
    assert_edge("prompt", 'e', 750, 1);
    assert_edge("generation", 'e', 1090, 1);
    assert_edge("request 1", 'e', 1100, 1);
    assert_edge("wait", 'e', 1100, 2);
    assert_edge("request 3", 'b', 700, 3);
    assert_edge("generation", 'b', 700, 3);
    assert_int_equal(count_in("t.json", "\"ph\":\"b\""), 4 + 2 + 2);
    assert_int_equal(count_in("t.json", "{\"total_ms\":1000.0,\"ttft_ms\":650.0,\"queue_ms\":600.0,"
                                        "\"outcome\":\"cancelled\","),
                     1);
    assert_int_equal(count_in("t.json", "10.9.8.7"), 0);
}

static void csv_rows_are_profinfers(void **state)
{
    (void)state;
    start("t.csv", TIMELINE_CSV, 0);
    to_drop = 7;
    give_step(18, 1, 0);
    capture_sink(capture)->take(capture_sink(capture), NULL, NULL, 40, 9);
    assert_true(capture_close(capture));
    assert_int_equal(count_in("t.csv", "\n"), 13);
    assert_int_equal(count_in("t.csv",
                              "\nggml_compute_forward (end),40,41,0,1018000000,25,29,"
                              "\"'=up,\"\"0\"\"\",0|0|0|0|0|0|0|0|0|0|0|0|0|0|0|0,"
                              "0xa0,0xb0,0x0,0x0,1536,1,1,1,576,1536,8,1,0,0,0,0,0,0,0,0\n"),
                     1);
    assert_int_equal(count_in("t.csv", "\ndropped,40,41,-1,1000000000,0,"), 1);
    assert_int_equal(count_in("t.csv", "\ndropped,40,41,-1,1020000000,0,"), 1);
    assert_int_equal(count_in("t.csv", ",0x0,9,0,"), 1);
    assert_int_equal(count_in("t.csv", ",0x0,7,0,"), 1);
}

static double member(struct json_object *object, const char *key)
{
    return json_object_get_double(json_object_object_get(object, key));
}

/* Returns the number of slices. Rounding is left out of it by the 100 ns grid of their times. */
static size_t assert_nested(struct json_object *events, unsigned tid)
{
    long ends[64] = { 0 }, clock = 0;
    size_t depth = 0, count = 0;
    for (size_t i = 0; i < json_object_array_length(events); i++) {
        struct json_object *event = json_object_array_get_idx(events, i);
        if (member(event, "tid") != tid || !json_object_object_get(event, "dur"))
            continue;
        long start = lround(member(event, "ts") * 10);
        long end = start + lround(member(event, "dur") * 10);
        while (depth && ends[depth - 1] <= start)
            depth--;
        assert_true(start >= clock && (!depth || end <= ends[depth - 1]));
        assert_true(depth < COUNT_OF(ends));
        clock = start;
        ends[depth++] = end;
        count++;
    }
    return count;
}

static void whatever_slices_come_they_nest_or_count_as_dropped(void **state)
{
    (void)state;
    enum { SLICES = 6000, THREADS = 3 };
    uint64_t seed = 5;
    start("t.json", TIMELINE_PERFETTO, 0);
    for (unsigned i = 0; i < SLICES; i++) {
        struct slice slice;
        for (size_t at = 0; at < sizeof slice; at++)
            ((uint8_t *)&slice)[at] = (uint8_t)next_random(&seed);
        slice.start_ns = 100 * (20 * i + 10 + next_random(&seed) % 200);
        slice.end_ns = slice.start_ns + 100 * (next_random(&seed) % 100) - 500;
        slice.tid %= THREADS;
        slice.phase %= PHASES + 1;
        slice.kind = slice.kind % 8 < 4 ? slice.kind % 8 : SLICE_OP;
        give(slice, slice.kind == SLICE_OP ? "ADD" : NULL);
    }
    assert_true(capture_close(capture));
    struct json_object *trace = json_object_from_file("t.json");
    assert_non_null(trace);
    size_t kept = 0;
    for (unsigned tid = 0; tid < THREADS; tid++)
        kept += assert_nested(json_object_object_get(trace, "traceEvents"), tid);
    assert_in_range(kept, SLICES / 2, SLICES - 1);
    assert_int_equal(kept + member(json_object_object_get(trace, "otherData"), "dropped"), SLICES);
    json_object_put(trace);
}

static void a_trigger_blames_the_op_that_grew_and_not_the_largest(void **state)
{
    (void)state;
    start("slow.json", TIMELINE_PERFETTO, 100);
    for (int i = 0; i < 50; i++)
        give_step(80, 1, 0);
    give_step(80, 41, 0);
    assert_told("a step took 122.0 ms, 40.0 ms more than usual in ROPE (Qcur-1): saved slow.json");
    assert_int_equal(count_in("slow.json", "\"cat\":\"step\""), 5);
    assert_int_equal(count_in("slow.json", "\"dur\":121999."), 2);
    give_step(80, 1, 30);
    assert_told("30.0 ms more than usual outside any op: saved slow-2.json");
    for (int i = 0; i < 20; i++)
        give_step(200, 1, 0);
    assert_told("the trigger is off");
    assert_false(capture_wanted(capture));
    assert_true(capture_close(capture));
    assert_int_equal(files_like("*"), 10);
}

static void a_step_as_slow_as_the_one_before_blames_its_longest_op(void **state)
{
    (void)state;
    start("slow.json", TIMELINE_PERFETTO, 100);
    give_step(200, 19, 0);
    assert_told("220.0 ms, 200.0 ms of it in MUL_MAT (=up,\"0\"): saved slow.json");
    give_step(200, 19, 0);
    assert_told("220.0 ms, 200.0 ms of it in MUL_MAT (=up,\"0\"): saved slow-2.json");
    give_step(198, 24, 0);
    assert_told("223.0 ms, 198.0 ms of it in MUL_MAT");
    give_step(200, 119, 0);
    assert_told("320.0 ms, 100.0 ms more than usual in ROPE");
    assert_true(capture_close(capture));
}

static void put_file(const char *path)
{
    int fd = file_create(path, O_EXCL);
    assert_true(file_write_all(fd, "precious", 8));
    close(fd);
}

static void other_files_are_left_alone(void **state)
{
    (void)state;
    put_file("old.json");
    put_file("slow-2.json");
    start("old.json", TIMELINE_PERFETTO, 0);
    assert_true(capture_close(capture));
    start("never.json", TIMELINE_PERFETTO, 100);
    give_step(1, 1, 0);
    assert_true(capture_close(capture));
    assert_int_equal(files_like("*"), 2);

    start("slow.json", TIMELINE_PERFETTO, 100);
    give_step(200, 1, 0);
    assert_told("200.0 ms of it in MUL_MAT");
    give_step(200, 1, 0);
    assert_told("saved slow-3.json");
    assert_true(capture_close(capture));
    assert_int_equal(count_in("old.json", "precious") + count_in("slow-2.json", "precious"), 2);

    start(".", TIMELINE_OVNI, 0);
    assert_null(capture);
    assert_non_null(strstr(error.text, "not empty"));
}

static void a_path_that_cannot_be_written_fails(void **state)
{
    (void)state;
    for (enum timeline_format format = TIMELINE_PERFETTO; format <= TIMELINE_OVNI; format++) {
        start("no/such", format, 0);
        assert_null(capture);
        assert_string_equal(error.text,
                            "cannot write the timeline no/such: No such file or directory");
    }
    assert_int_equal(symlink("/dev/full", "full"), 0);
    start("full", TIMELINE_PERFETTO, 0);
    give_step(1, 1, 0);
    assert_false(capture_close(capture));
}

static void the_key_saves_the_next_whole_steps(void **state)
{
    (void)state;
    start(NULL, TIMELINE_PERFETTO, 0);
    for (size_t presses = 1; presses <= 2; presses++) {
        assert_false(capture_wanted(capture));
        capture_save_next_steps(capture, 40);
        while (capture_wanted(capture))
            give_step(1, 1, 0);
        assert_told("saved ggmltop-");
        assert_int_equal(files_like("ggmltop-*-timeline*.json"), presses);
    }
    assert_true(capture_close(capture));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, enter_folder, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_trace_has_each_slice_and_each_drop),
        TEST(a_request_begins_at_its_arrival_and_names_no_client),
        TEST(csv_rows_are_profinfers),
        TEST(whatever_slices_come_they_nest_or_count_as_dropped),
        TEST(a_trigger_blames_the_op_that_grew_and_not_the_largest),
        TEST(a_step_as_slow_as_the_one_before_blames_its_longest_op),
        TEST(other_files_are_left_alone),
        TEST(a_path_that_cannot_be_written_fails),
        TEST(the_key_saves_the_next_whole_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
