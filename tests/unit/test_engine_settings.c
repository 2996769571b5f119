#include "unit.h"
#undef fail /* ours words an error */

#include <inttypes.h>
#include <string.h>

#include "model/schema.h"
#include "target/engine_settings.h"
#include "util/text.h"

enum { TEXT_SIZE = 256 };

static size_t split(char to[TEXT_SIZE], const char *spaced)
{
    size_t size = strlen(spaced) + 1;
    for (size_t i = 0; i < size; i++)
        to[i] = (char)(spaced[i] == ' ' ? '\0' : spaced[i]);
    return size;
}

static void add_number(char text[TEXT_SIZE], const char *name, uint64_t number)
{
    if (number != UNKNOWN)
        text_format(text, TEXT_SIZE, "%s %s=%" PRIu64, text, name, number);
}

static void add_word(char text[TEXT_SIZE], const char *name, const char *word)
{
    if (word[0])
        text_format(text, TEXT_SIZE, "%s %s=%s", text, name, word);
}

/* `expected` lists all that is known. */
static void check(const char *command, const char *variables, const char *expected)
{
    char arguments[TEXT_SIZE], environment[TEXT_SIZE], known[TEXT_SIZE] = "";
    struct engine_settings settings;
    engine_settings_parse(arguments, split(arguments, command), environment,
                          split(environment, variables), &settings);
    add_number(known, "build", settings.build);
    add_number(known, "b", settings.batch);
    add_number(known, "ub", settings.micro_batch);
    add_number(known, "c", settings.context);
    add_number(known, "np", settings.slots);
    add_number(known, "t", settings.threads);
    add_word(known, "fa", settings.flash_attention);
    add_word(known, "k", settings.cache_k);
    add_word(known, "v", settings.cache_v);
    add_word(known, "tentative", settings.is_tentative ? "yes" : "");
    assert_string_equal(known + !!known[0], expected);
}

TEST(llama_cpp_old_and_new)
{
    check("/bin/llama-server -b 64 -ub 32 -c 4096 -np 4 -t 2 -fa auto -ctk q8_0 -ctv f16", "",
          "b=64 ub=32 c=4096 np=4 t=2 fa=auto k=q8_0 v=f16");
    check("llama-cli --ctx_size 512 --flash-attn off --threads-batch 9", "", "c=512 fa=off");
    check("llama-cli -fa -c 512", "", "c=512 fa=on");
    check("llama-cli -c 512 -c 1024 -fa", "", "c=1024 fa=on");
    check("llama-server -no-fa", "", "fa=off");
}

TEST(a_flag_overrules_its_variable)
{
    check("llama-server -c 512 -t -1",
          "LLAMA_ARG_CTX_SIZE=9 LLAMA_ARG_THREADS=3 LLAMA_ARG_BATCH=8 LLAMA_ARG_FLASH_ATTN=1",
          "b=8 c=512 fa=on");
    check("llama-server", "LLAMA_ARG_THREADS_HTTP=3 LLAMA_ARG_THREADS OLLAMA_NUM_PARALLEL=2", "");
}

TEST(no_default_is_assumed)
{
    check("", "", "");
    check("llama-server -m model.gguf", "", "");
    check("llama-server -c 0 -np -1 -b 12k -ub 99999999999999999999999 -t", "", "");
    check("./chat -c 5 -t 30", "LLAMA_ARG_BATCH=8", "");
}

TEST(a_list_is_no_setting)
{
    check("llama-bench -b 1,2 -ub 8-64 -t 1 -t 2 -fa 0,1 -ctk f16,q8_0 -ctv q4_0", "", "v=q4_0");
    check("llama-bench -p 512 -t 2 -fa 0", "LLAMA_ARG_BATCH=8", "t=2 fa=off");
}

TEST(prompts_and_keys_stay_out)
{
    check("llama-cli -c 512 -p -c -b 8", "", "b=8 c=512");
    check("llama-cli -p -fa --api-key -c 1234", "", "");
    check("llama-cli -c 512 --unheard-of -c -b 8 --other --threads=7", "", "b=8 c=512");
    check("llama-cli -ctk secret -fa secret", "LLAMA_ARG_CACHE_TYPE_V=secret", "");
    check("llama-simple -m model.gguf what does -c 5 do", "", "");
}

TEST(ollama_s_runners)
{
    const char *variables = "OLLAMA_FLASH_ATTENTION=true OLLAMA_KV_CACHE_TYPE=Q4_0 "
                            "OLLAMA_CONTEXT_LENGTH=1000 OLLAMA_NUM_PARALLEL=3";
    check("ollama runner --ctx-size 8192 --batch-size 512 --threads 4 --flash-attn "
          "--kv-cache-type q8_0 --parallel 2",
          variables, "b=512 c=8192 np=2 t=4 fa=on k=q8_0 v=q8_0");
    check("ollama runner --ollama-engine --ctx-size 2048", variables, "c=2048");
    check("ollama runner --ollama-engine --port 1", variables,
          "c=3000 np=3 fa=on k=q4_0 v=q4_0 tentative=yes");
    check("ollama runner --port 1", "LLAMA_ARG_BATCH=8", "");
}

TEST(llama_cpp_python_s_server)
{
    check("python3 -m llama_cpp.server --n_ctx=2048 --n_batch 64 --n_ubatch 32 --flash_attn True "
          "--type_k 8 --type_v 1",
          "N_THREADS=2", "b=64 ub=32 c=2048 t=2 fa=on k=q8_0 v=f16");
    check("python3 -m llama_cpp.server --n_ctx 2048 --config_file models.json", "", "");
    check("python3 chat.py --n_ctx 2048", "", "");
}

TEST(a_string_that_is_cut_short_is_not_read)
{
    static const char arguments[] = "llama-cli\0-c\0"
                                    "4096";
    struct engine_settings settings;
    engine_settings_parse(arguments, sizeof arguments - 2, "", 0, &settings);
    assert_true(settings.context == UNKNOWN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(llama_cpp_old_and_new),
        cmocka_unit_test(a_flag_overrules_its_variable),
        cmocka_unit_test(no_default_is_assumed),
        cmocka_unit_test(a_list_is_no_setting),
        cmocka_unit_test(prompts_and_keys_stay_out),
        cmocka_unit_test(ollama_s_runners),
        cmocka_unit_test(llama_cpp_python_s_server),
        cmocka_unit_test(a_string_that_is_cut_short_is_not_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
