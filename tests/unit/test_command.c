/* Commands: how they are changed, masked and quoted, and what is kept of an engine's own. */
#include <stdlib.h>
#include <string.h>

#include "model/command.h"
#include "target/engine_settings.h"
#include "unit.h"
#include "util/text.h"
#include "view/advice.h"

#define SECRET "s3cr3t"

/* Frees the command. */
static void assert_shown(struct command *command, const char *expected)
{
    word_list shown = { 0 };
    command_mask(command, &shown);
    char *line = words_quote(&shown);
    assert_string_equal(line, expected);
    free(line);
    words_free(&shown);
    command_free(command);
}

static void check_change(const char *line, const char *change, const char *expected)
{
    struct command command;
    command_parse(&command, line);
    command_apply(&command, change);
    assert_shown(&command, expected);
}

TEST(a_change_takes_the_place_of_what_decides_the_same)
{
    check_change("llama-server --threads 8 -c 512 -t 4", "-t 2", "llama-server -c 512 -t 2");
    check_change("llama-server -t 8 -c 512", "-np 2 -t 2", "llama-server -t 2 -c 512 -np 2");
    check_change("llama-server -nr -fa", "--repack -fa off", "llama-server --repack -fa off");
    check_change("llama-cli -p -t -t 1", "-t 2", "llama-cli -p <your-text> -t 2");
    check_change("taskset -c 0 llama-cli -c 9", "-c 5", "taskset -c 0 llama-cli -c 5");
    check_change("llama-cli --lora a", "--lora b --lora c", "llama-cli --lora b --lora c");
    check_change("env A=1 B=2 prog --size=3", "A=4 --size 5", "env B=2 A=4 prog --size 5");
    assert_false(change_is_whole("-a 'b"));
}

TEST(a_setting_is_found_and_removed_in_all_its_forms)
{
    struct command command;
    command_parse(&command, "env LLAMA_ARG_N_GPU_LAYERS=9 LLAMA_ARG_PORT=1 LLAMA_ARG_HOST=h "
                            "llama-server -ngl 3 -cmoe --port 2 --swa-full -ot a=CPU");
    assert_string_equal(command_value(&command, PORT), "2");
    assert_string_equal(command_value(&command, HOST), "h");
    assert_string_equal(command_value(&command, SWA_FULL), "--swa-full");
    assert_null(command_value(&command, THREADS));
    assert_true(command_remove(&command, GPU_SHARE));
    assert_false(command_remove(&command, GPU_SHARE));
    assert_true(command_remove(&command, PORT));
    assert_shown(&command, "env LLAMA_ARG_HOST=h llama-server --swa-full");
}

static size_t pick(uint64_t *seed, size_t count)
{
    return (size_t)(seeded_random(seed) * (double)count);
}

/* A | parts the strings. */
static struct invocation invocation_of(const char *words, const char *variables, const char *folder)
{
    char *texts[] = { xstrdup(words), xstrdup(variables) };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        for (char *at = texts[i]; (at = strchr(at, '|')); at++)
            *at = '\0';
    struct invocation invocation;
    engine_invocation_parse(texts[0], strlen(words) + 1, texts[1], strlen(variables) + 1, folder,
                            strstr(variables, "ollama_media"), &invocation);
    free(texts[0]);
    free(texts[1]);
    return invocation;
}

TEST(a_planted_secret_never_comes_out)
{
    static const char *const programs[] = { "llama-server", "/bin/llama-cli", "llama-bench",
                                            "python3|-m|llama_cpp.server", "llama|serve" };
    static const char *const plain[] = { "-t|2", "--jinja", "-m|/a.gguf", "-fa", "--odd|3", "-nr" };
    static const char *const planted[] = {
        "--api-key|" SECRET,    "--api_key=" SECRET, "--hf-token|" SECRET,
        "-hft|" SECRET,         "-p|say " SECRET,    "--prompt|-" SECRET " it",
        "--unheard-of|" SECRET, "--odd=" SECRET,     "-mu|https://a:" SECRET "@b/c.gguf",
        "--new|- " SECRET "=1", "-c|8|" SECRET,      "--chat-template-kwargs|{" SECRET "}",
    };
    uint64_t seed = 24;
    for (int round = 0; round < 3000; round++) {
        char words[TEXT_FORMAT_MAX];
        TEXT_SET(words, programs[pick(&seed, COUNT_OF(programs))]);
        for (size_t count = 1 + pick(&seed, 8); count; count--)
            TEXT_FORMAT(words, "%s|%s", words,
                        pick(&seed, 2) ? plain[pick(&seed, COUNT_OF(plain))]
                                       : planted[pick(&seed, COUNT_OF(planted))]);
        const struct invocation kept = invocation_of(
            words, "LLAMA_API_KEY=" SECRET "|HF_TOKEN=" SECRET "|LLAMA_ARG_NEW=" SECRET, "/");
        if (!kept.is_whole || memmem(&kept, sizeof kept, SECRET, strlen(SECRET)))
            fail_msg("%s gives %s", words, kept.line);
    }
}

TEST(a_secret_is_overwritten_in_a_message)
{
    struct command command;
    char message[] = "bad key " SECRET " on 2 threads";
    command_parse(&command, "llama-server -t 2 --api-key " SECRET);
    command_mask_in(&command, message);
    assert_string_equal(message, "bad key ****** on 2 threads");
    assert_shown(&command, "llama-server -t 2 --api-key <your-api-key>");
}

/* As a shell joins them. */
static char *wrapped_and_joined(const char *line, int width)
{
    char *joined = xcalloc(8, strlen(line) + 1), *end = joined;
    for (struct shell_rows rows = { .rest = line }; *rows.rest;) {
        const struct cell row = advice_wrap(&rows, width);
        assert_between(strlen(row.text), 1, width);
        end = stpcpy(end, row.text);
        if (*rows.rest) {
            assert_int_equal(*--end, '\\');
            *end = '\0';
        }
    }
    return joined;
}

TEST(quoted_words_come_back_the_same_however_they_are_wrapped)
{
    static const char *const pieces[] = {
        "a", "-", "'", "\"", "\\", " ", "$(x)", "=", ";", "é", "*"
    };
    uint64_t seed = 24;
    for (int round = 0; round < 2000; round++) {
        struct command command = { 0 }, again;
        words_add(&command.words, "prog");
        for (size_t count = pick(&seed, 6); count; count--) {
            char word[64] = "";
            for (size_t length = pick(&seed, 12); length; length--)
                TEXT_FORMAT(word, "%s%s", word, pieces[pick(&seed, COUNT_OF(pieces))]);
            words_add(&command.words, word);
        }
        char *line = words_quote(&command.words);
        char *joined = wrapped_and_joined(line, 8 + (int)pick(&seed, 80));
        command_parse(&again, joined);
        if (!command_is_same(&command, &again))
            fail_msg("%s became %s", line, joined);
        free(line);
        free(joined);
        command_free(&command);
        command_free(&again);
    }
}

static void check_kept(const char *words, const char *variables, const char *line,
                       const char *folder, bool is_whole)
{
    const struct invocation kept = invocation_of(words, variables, "/srv");
    assert_string_equal(kept.line, line);
    assert_string_equal(kept.folder, folder);
    assert_int_equal(kept.is_whole, is_whole);
}

TEST(an_engine_s_command_is_kept_only_as_far_as_it_is_true)
{
    check_kept("llama-server|-m|/my models/a|--pooling|mean", "HOME=/h|LLAMA_ARG_THREADS=2",
               "env LLAMA_ARG_THREADS=2 llama-server -m '/my models/a' --pooling mean", "", true);
    check_kept("./llama-server", "", "./llama-server", "/srv", true);
    check_kept("llama-cli|-m|a.gguf", "", "llama-cli -m a.gguf", "/srv", true);
    check_kept("llama-cli|-m|/a\033.gguf", "", "", "", false);
    check_kept("./chat|hello", "", "", "", false);
    check_kept("llama-server|-t|1", "LLAMA_SERVER_ROUTER_PORT=1", "llama-server -t 1", "", false);
    check_kept("com.docker.llama-server", "", "com.docker.llama-server", "", false);
    check_kept("llama-server|-t|1", "LLAMA_MEDIA_MARKER=ollama_media|OLLAMA_MODELS=/m",
               "env OLLAMA_MODELS=/m ollama serve", "", true);
    assert_false(invocation_of("./llama-server", "", "").is_whole);

    char words[2 * INVOCATION_SIZE] = "llama-server";
    for (char *end = words + strlen(words); end < words + INVOCATION_SIZE;)
        end = stpcpy(end, "|-t|1");
    check_kept(words, "", "", "", false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_change_takes_the_place_of_what_decides_the_same),
        cmocka_unit_test(a_setting_is_found_and_removed_in_all_its_forms),
        cmocka_unit_test(a_planted_secret_never_comes_out),
        cmocka_unit_test(a_secret_is_overwritten_in_a_message),
        cmocka_unit_test(quoted_words_come_back_the_same_however_they_are_wrapped),
        cmocka_unit_test(an_engine_s_command_is_kept_only_as_far_as_it_is_true),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
