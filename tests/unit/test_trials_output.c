/* The result of trials in each format. With a folder as its argument, it leaves its pages there. */
#include <json_tokener.h>
#include <stdlib.h>
#include <string.h>

#include "output/stream.h"
#include "output/trials.h"
#include "unit.h"
#include "util/text.h"

#define LONG_WORDS "-t 2 -np 3 -c 6144 -fa on --cache-ram 512 -b 2048 -ub 512"
#define assert_has(text, part) assert_non_null(strstr(text, part))

static struct trials_result result;
static struct memory_stream written;
static const char *folder;

static int forget(__attribute__((unused)) void **state)
{
    trials_result_free(&result);
    free(written.bytes);
    written.bytes = NULL;
    return 0;
}

static const char *write_with(void (*writer)(FILE *, const struct trials_result *),
                              const char *name)
{
    free(written.bytes);
    memory_stream_open(&written);
    writer(written.out, &result);
    memory_stream_close(&written);
    char path[1024];
    TEXT_FORMAT(path, "%s/%s", folder ? folder : "", name);
    FILE *file = folder ? fopen(path, "we") : NULL;
    if (file) {
        fputs(written.bytes, file);
        fclose(file);
    }
    return written.bytes;
}

static void begin(const char *option)
{
    static const char *const given[] = { "llama-server", "-m", "my model.gguf", "--api-key",
                                         "<your-api-key>" };
    result = (struct trials_result){ .option = option,
                                     .model = "SmolLM2 135M",
                                     .trials.class = &trials_table,
                                     .loads = 6,
                                     .seconds = 67 };
    for (size_t i = 0; i < COUNT_OF(given); i++) {
        words_add(&result.given, given[i]);
        words_add(&result.best, given[i]);
    }
}

static struct trial_row *add(const char *words, const char *note, double users, double per_s,
                             const char *verdict, double change_pct, const char *reason)
{
    struct trial_row *row = table_add(&result.trials);
    TEXT_SET(row->words, words);
    TEXT_SET(row->note, note);
    TEXT_SET(row->reason, reason);
    row->users = users;
    row->requests = round(per_s / 4);
    row->decode_per_s = row->graphs_per_s = per_s;
    row->prefill_per_s = 3 * per_s;
    row->user_per_s = per_s / users;
    row->user_p5_per_s = 0.8 * row->user_per_s;
    row->ttft_p95_ms = 30000 * users / per_s;
    row->ttft_p50_ms = row->ttft_p95_ms / 2;
    row->verdict = verdict;
    row->change_pct = change_pct;
    row->noise_pct = isnan(change_pct) ? NAN : 6;
    return row;
}

static void tune(void)
{
    begin("--tune");
    add("", "as given", 3, 100, NULL, NAN, "");
    add("-t 2", "defaults", 3, 180, "faster", 80, "decode took 44% less, mostly in MUL_MAT");
    add("-fa off", "", 3, 103, "noise", 3, "");
    add("-t 8", "", 3, NAN, "slower", -90, "")->is_bound = true;
    add("-c 999999", "", 3, NAN, "failed", NAN, "it ran out of memory");
    add(LONG_WORDS, "confirmation", 3, 212, "faster", 112, "the queue's share fell from 61% to 4%");
    words_add(&result.best, "-t");
    words_add(&result.best, "2");
    words_add(&result.sentences, "With " LONG_WORDS ", the clients are served 112% faster, as a "
                                 "fresh trial has confirmed.");
    words_add(&result.sentences, "Made-up text says nothing about drafts.");
}

static void assert_fits(const char *text)
{
    for (const char *line = text; *line; line = strchr(line, '\n') + 1)
        assert_in_range(strcspn(line, "\n"), 0, 80);
}

TEST(text_fits_and_ends_with_the_command)
{
    tune();
    const char *text = write_with(trials_write_text, "tune.txt");
    assert_fits(text);
    assert_has(text, "\nconfirmation: " LONG_WORDS "\n");
    assert_has(text, "<-90.0%");
    assert_has(text, "failed\n    it ran out of memory\n");
    assert_null(strstr(text, "GRAPHS"));
    assert_null(strchr(text, '#'));
    assert_true(
        text_ends_with(text, "\nllama-server -m 'my model.gguf' --api-key <your-api-key> -t 2\n"));
}

TEST(several_numbers_of_users_get_charts_and_no_command)
{
    begin("--load");
    add("", "as given", 4, 200, NULL, NAN, "");
    add("", "as given", 1, 100, NULL, NAN, "");
    add("", "as given", 16, NAN, "failed", NAN, "it ran out of memory");
    const char *text = write_with(trials_write_text, "load.txt");
    assert_fits(text);
    assert_has(text, "each user\n"
                     "   1 user   ####################################    100\n"
                     "   4 users  ##################                     50.0\n"
                     "  16 users                                            -\n");
    assert_null(strstr(text, "llama-server"));
    assert_null(strstr(text, "TRIAL"));
    text = write_with(trials_write_page, "load.html");
    assert_has(text, "<span>4 users</span><i style=--w:50.00%></i><b>50.0</b>");
    assert_has(text, "it ran out of memory");
}

TEST(scripts_get_every_figure_and_the_words)
{
    tune();
    words_add(&result.best, "");
    const char *text = write_with(trials_write_json, "tune.json");
    assert_ptr_equal(strchr(text, '\n'), text + written.size - 1);
    assert_true(text_starts_with(text, "{\"version\":1,\"trials\":[{\"words\":\"\","));
    assert_has(text, "\"<your-api-key>\",\"-t\",\"2\",\"\"]");
    assert_has(text,
               "\"change_pct\":-90.0,\"noise_pct\":6.0,\"verdict\":\"slower\",\"is_bound\":true");
    struct json_object *parsed = json_tokener_parse(text);
    assert_int_equal(json_object_array_length(json_object_object_get(parsed, "trials")), 6);
    json_object_put(parsed);
    assert_true(text_starts_with(write_with(trials_write_csv, "tune.csv"), "words,note,users,"));
}

TEST(on_the_page_text_stays_text_and_a_long_command_stays_whole)
{
    tune();
    write_with(trials_write_page, "tune.html");
    add("<script>", "<script>", 1, 50, "noise", 0, "<script>");
    words_add(&result.sentences, "<script>\033[2J");
    TEXT_SET(result.model, "<script>");
    char word[4001] = "";
    for (size_t i = 0; i + 1 < sizeof word; i += 2)
        memcpy(word + i, "é", 3);
    words_add(&result.best, word);
    const char *body = strstr(write_with(trials_write_page, "mixed.html"), "<main>");
    assert_null(strstr(body, "<script"));
    assert_null(strstr(body, "nan"));
    assert_has(body, word);
    assert_null(strchr(write_with(trials_write_text, "mixed.txt"), '\033'));
}

int main(int argc, char **argv)
{
    folder = argc > 1 ? argv[1] : NULL;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(text_fits_and_ends_with_the_command, forget),
        cmocka_unit_test_teardown(several_numbers_of_users_get_charts_and_no_command, forget),
        cmocka_unit_test_teardown(scripts_get_every_figure_and_the_words, forget),
        cmocka_unit_test_teardown(on_the_page_text_stays_text_and_a_long_command_stays_whole,
                                  forget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
