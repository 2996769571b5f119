#include "example.h"

#include <json_pointer.h>
#include <json_tokener.h>
#include <stdlib.h>
#include <string.h>

#include "model/lifetime.h"
#include "output/report.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/tokens.h"

static struct snapshot delta;
static char *output;

static void write_csv(FILE *out, const struct report *report)
{
    struct csv csv = report_csv_columns(report);
    csv_write_header(&csv, out);
    report_write_csv(out, &csv, report);
    csv_free(&csv);
}

static void print(void (*write)(FILE *, const struct report *), const char *sort)
{
    static const struct finding_list findings = {
        { { .id = "cpu-quota", .text = "Use -t 4.", .cost_pct = 38 } }, 1
    };
    size_t size;
    free(output);
    FILE *out = open_memstream(&output, &size);
    assert_non_null(out);
    write(out,
          &(struct report){ .scope = { .delta = &delta, .findings = &findings }, .sort = sort });
    assert_int_equal(fclose(out), 0);
}

static struct json_object *parse(void)
{
    struct json_tokener *tokener = json_tokener_new();
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
    struct json_object *object = json_tokener_parse_ex(tokener, output, (int)strlen(output));
    json_tokener_free(tokener);
    assert_non_null(object);
    assert_string_equal(strchr(output, '\n'), "\n");
    return object;
}

TEST(json_has_the_promised_keys)
{
    static const char *const expected[][2] = {
        { "/version", "1" },
        { "/time", "\"2026-01-31T14:02:11.004Z\"" },
        { "/interval_s", "1.0" },
        { "/target/pid", "100" },
        { "/target/name", "\"engine\"" },
        { "/target/model_bytes", "null" },
        { "/target/kv_bytes_per_token", "32768" },
        { "/target/context_that_fits", "40960" },
        { "/memory/2/name", "\"kv_cache\"" },
        { "/memory/2/used_pct", "25.0" },
        { "/memory/2/estimated", "false" },
        { "/memory/2/used_estimated", "true" },
        { "/memory/6/device", "\"CUDA0\"" },
        { "/memory/6/resident_bytes", "null" },
        { "/memory_limits/0/used_bytes", "2147483648" },
        { "/memory_limits/1/free_bytes", "null" },
        { "/why/memory", "null" },
        { "/source", "\"bpf\"" },
        { "/tokens/decode", "40" },
        { "/tokens/prefill_per_s", "640.0" },
        { "/target/slots", "2" },
        { "/target/build", "null" },
        { "/tokens/cached_pct", "75.0" },
        { "/tokens/accepted_pct", "25.0" },
        { "/tokens/queue_ms", "950.0" },
        { "/requests/0/decode_per_s", "45.0" },
        { "/requests/0/context_size", "2048" },
        { "/requests/0/outcome", "\"finished\"" },
        { "/requests/0/client_process", "\"curl\"" },
        { "/requests/0/arrived", "\"2026-01-31T14:02:07.734Z\"" },
        { "/requests/0/total_ms", "3270.0" },
        { "/requests/0/decode_ms", "2200.0" },
        { "/requests/0/largest_part", "\"decode\"" },
        { "/requests/0/behind", "16" },
        { "/requests/1/arrived", "null" },
        { "/tokens/ttft_worst_ms", "1064.0" },
        { "/tokens/user_p50_per_s", "45.0" },
        { "/clients/0/client", "\"127.0.0.1\"" },
        { "/clients/0/share_pct", "75.0" },
        { "/clients/1/caused_ms", "950.0" },
        { "/requests/1/prompt_tokens", "null" },
        { "/requests/1/estimated", "true" },
        { "/ops/0/op", "\"ADD\"" },
        { "/ops/0/phase", "\"decode\"" },
        { "/ops/0/total_us", "40000.0" },
        { "/ops/0/estimated", "true" },
        { "/threads/1/cpu_pct", "60.0" },
        { "/syscalls/0/blocked_ms", "1300.0" },
        { "/functions/0/library", "\"libggml-cpu.so\"" },
        { "/events/0/count", "310" },
        { "/findings/0/id", "\"cpu-quota\"" },
        { "/overhead/estimate_pct", "0.2" },
        { "/lost", "0" },
        { "/layers/1/layer", "null" },
        { "/why/ops", "null" },
    };
    example_fill(&delta, 1);
    print(report_write_json, "total_us");
    assert_non_null(strstr(output, "\"ops\":[{\"op\":\"MUL_MAT\",\"phase\":\"decode\""));
    print(report_write_json, "op");
    struct json_object *object = parse(), *value;
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        assert_int_equal(json_pointer_get(object, expected[i][0], &value), 0);
        assert_string_equal(json_object_to_json_string(value), expected[i][1]);
    }
    json_object_put(object);
}

/* Every line has as many fields as the header, and none begins a formula. */
static void check_csv(void)
{
    size_t fields = 1, header_fields = 0;
    bool quoted = false;
    for (const char *at = output; *at; at++) {
        quoted ^= *at == '"';
        fields += *at == ',' && !quoted;
        if (!quoted && *at == ',')
            assert_null(strchr("=+@", at[1 + (at[1] == '"')]));
        if (*at == '\n') {
            header_fields = header_fields ? header_fields : fields;
            assert_int_equal(fields, header_fields);
            fields = 1;
        }
    }
}

TEST(csv_is_one_table_without_formulas)
{
    example_fill(&delta, 1);
    print(write_csv, NULL);
    check_csv();
    assert_true(text_starts_with(output, "time,pid,panel,name,"));
    assert_non_null(strstr(output, "\n2026-01-31T14:02:11.004Z,100,op,MUL_MAT,"));
    assert_non_null(strstr(output, ",thread,'=1+1,"));
    assert_non_null(strstr(output, ",thread,\"x,\"\"y\"\"\","));
    assert_non_null(strstr(output, ",layer,(no layer),"));
}

TEST(a_request_is_done_in_one_report)
{
    struct snapshot totals = { 0 }, earlier = { 0 };
    for (uint64_t second = 0; second < 4; second++) {
        example_fill(&totals, second);
        totals.requests.at[0].ended = second >= 2;
        totals.requests.at[0].state = second >= 2 ? REQUEST_DONE : REQUEST_DECODE;
        snapshot_subtract(&delta, &totals, &earlier);
        snapshot_copy(&earlier, &totals);
        print(report_write_json, NULL);
        assert_int_equal(!!strstr(output, "{\"id\":17,\"state\":\"decode\""), second < 2);
        assert_int_equal(!!strstr(output, "{\"id\":17,\"state\":\"done\""), second == 2);
    }
    snapshot_free(&earlier);
    snapshot_free(&totals);
}

TEST(text_marks_a_doubtful_request_and_a_queue_that_was_not_observed)
{
    example_fill(&delta, 1);
    print(report_write_text, NULL);
    assert_non_null(strstr(output, "  waiting 3  queue 950ms\n"));
    assert_non_null(
        strstr(output, "17  curl       14:02:07    3.27s  decode        done         1.06s"));
    assert_non_null(strstr(output, "  45.0    1180      20      99    950ms    102ms"));
    assert_non_null(strstr(output, " ~20.0       -       -     ~10        -        -"));

    /* As in a recording of an earlier release. */
    delta.waits.count = delta.requests.at[0].total_ns = delta.requests.at[0].prefill_ns = UNKNOWN;
    print(report_write_text, NULL);
    assert_non_null(strstr(output, "  waiting ~3  queue ~950ms\n"));
    assert_non_null(strstr(output, "  99   ~950ms    102ms"));
    assert_null(strstr(output, "TIME WENT TO"));
}

TEST(percentiles_are_of_the_slow_end_and_the_worst_is_exact)
{
    snapshot_clear(&delta);
    assert_true(isnan(service_summarise(&delta).ttft_ms.worst));
    delta.waits = (struct waits){ 0 };
    for (uint64_t n = 1; n <= 100; n++) {
        struct request *request = example_add_request(&delta, n, REQUEST_DONE);
        example_account(request, "::1", (uint64_t[TIME_PARTS]){ [TIME_QUEUE] = 3000 * n });
        request->ended = 1;
        request->ttft_ns = n * NS_PER_S;
        request->decode_tokens = 10;
        request->decode_ns = 10 * n * NS_PER_MS;
        waits_add(&delta.waits, request);
    }
    struct service service = service_summarise(&delta);
    assert_in_range(service.ttft_ms.p50, 45000, 55000);
    assert_in_range(service.total_ms.p95, 257000, 300000);
    assert_in_range(service.user_per_s.p50, 18, 22);
    assert_in_range(service.user_per_s.p95, 10, 11);
    assert_int_equal(service.total_ms.worst, 300000);

    delta.requests.count = 50; /* the slowest have no rows any more */
    assert_in_range(service_summarise(&delta).total_ms.worst, 270000, 330000);
}

TEST(text_says_why_a_panel_is_empty)
{
    example_fill(&delta, 1);
    delta.ops.count--;
    delta.steps.at[PHASE_PREFILL].unsampled = 1;
    delta.tokens.inferred_steps = 1;
    print(report_write_text, NULL);
    assert_non_null(strstr(output, "\nOps (prefill): not sampled"));
    assert_non_null(strstr(output, "\ndecode  ~50.0 tok/s"));

    snapshot_clear(&delta);
    TEXT_SET(delta.run.tokens_why, "no probes");
    TEXT_SET(delta.run.ops_why, "run it with sudo");
    print(report_write_text, NULL);
    assert_non_null(strstr(output, "\ntokens: no probes\n"));
    assert_non_null(strstr(output, "\nOps: run it with sudo\n"));
    assert_null(strstr(output, "Layers"));
}

TEST(any_snapshot_gives_valid_output)
{
    unsigned seed = 1;
    for (int round = 0; round < 200; round++) {
        example_fill(&delta, 1);
        example_scramble(&delta, &seed, 2 + round % 8);
        print(report_write_json, NULL);
        json_object_put(parse());
        print(write_csv, NULL);
        check_csv();
        print(report_write_text, NULL);
        assert_null(strstr(output, "nan"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_has_the_promised_keys),
        cmocka_unit_test(csv_is_one_table_without_formulas),
        cmocka_unit_test(a_request_is_done_in_one_report),
        cmocka_unit_test(text_marks_a_doubtful_request_and_a_queue_that_was_not_observed),
        cmocka_unit_test(percentiles_are_of_the_slow_end_and_the_worst_is_exact),
        cmocka_unit_test(text_says_why_a_panel_is_empty),
        cmocka_unit_test(any_snapshot_gives_valid_output),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    snapshot_free(&delta);
    free(output);
    return failures;
}
