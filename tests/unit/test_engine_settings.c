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
    add_number(known, "cram", settings.cache_ram_mib);
    add_number(known, "ctxcp", settings.checkpoints);
    add_word(known, "fa", settings.flash_attention);
    add_word(known, "k", settings.cache_k);
    add_word(known, "v", settings.cache_v);
    add_word(known, "repack", settings.no_repack ? "off" : "");
    add_word(known, "tentative", settings.is_tentative ? "yes" : "");
    assert_string_equal(known + !!known[0], expected);
}

TEST(repacking_can_be_turned_off_in_several_ways)
{
    check("llama-server --no-repack -c 512", "", "c=512 repack=off");
    check("llama-cli -nr", "", "repack=off");
    check("llama-server", "LLAMA_ARG_REPACK=false", "repack=off");
    check("llama-server", "LLAMA_ARG_NO_REPACK=1", "repack=off");
    check("llama-bench --repack 0", "", "repack=off");
    check("llama-bench --repack 1", "", "");
    check("llama-server --repack -c 512", "", "c=512");
    check("llama-cli -p --no-repack", "", "");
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

TEST(only_the_server_has_a_prompt_cache_and_0_turns_it_off)
{
    check("llama-server -cram 0 --swa-checkpoints 4", "LLAMA_ARG_CACHE_RAM=9", "cram=0 ctxcp=4");
    check("llama serve", "LLAMA_ARG_CACHE_RAM=512 LLAMA_ARG_CTX_CHECKPOINTS=0", "cram=512 ctxcp=0");
    check("llama-server --cache-ram -1", "LLAMA_ARG_CACHE_RAM=512", "");
    check("llama-perplexity", "LLAMA_ARG_CACHE_RAM=512", "");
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

TEST(docker_model_runner_and_llamafile)
{
    check("/app/bin/com.docker.llama-server -ngl 999 --ctx-size 4096 --threads 4 -c 8192", "",
          "c=8192 t=4");
    check("./Qwen3-4B.Q4_K_M.llamafile --server -c 512 -np 2", "", "c=512 np=2");
    check("/usr/bin/ape ./gemma.llamafile -c 512", "", "c=512");
    check("/home/a/.ape-1.10 /opt/llamafile-0.10 -t 3", "", "t=3");
    check("/usr/bin/ape ./redbean.com -c 512", "", "");
}

static struct engine_settings parsed(const char *command)
{
    char arguments[TEXT_SIZE];
    struct engine_settings settings;
    engine_settings_parse(arguments, split(arguments, command), "", 0, &settings);
    return settings;
}

TEST(only_llama_cpp_s_own_programs_fit_their_layers)
{
    assert_true(parsed("llama-server -ngl 10").can_fit);
    assert_false(parsed("llama-server -ngl 10 -ts 3,1").can_fit);
    assert_false(parsed("llama-server -sm row").can_fit);
    assert_true(parsed("llama-bench -sm row").splits_rows);
    assert_false(parsed("llama-server -sm layer").splits_rows);
    assert_false(parsed("llama-bench -ngl 10").can_fit);
    assert_false(parsed("com.docker.llama-server -ngl 999").can_fit);
    assert_false(parsed("./chat").can_fit);
}

static char gguf[1024];
static size_t gguf_size;

static void put(uint64_t number, size_t size)
{
    memcpy(gguf + gguf_size, &number, size);
    gguf_size += size;
}

static void put_string(const char *text)
{
    put(strlen(text), 8);
    gguf_size = (size_t)(stpcpy(gguf + gguf_size, text) - gguf);
}

static void put_number(const char *key, uint32_t number)
{
    put_string(key);
    put(4, 4);
    put(number, 4);
}

static void put_array(const char *key, uint32_t type, uint64_t count)
{
    put_string(key);
    put(9, 4);
    put(type, 4);
    put(count, 8);
}

TEST(a_model_s_header_is_read_as_far_as_it_goes)
{
    struct model_header header;
    gguf_size = (size_t)(stpcpy(gguf, "GGUF") - gguf);
    put(3, 4);
    put(0, 8);
    put(UINT64_MAX, 8);
    put_array("general.tags", 8, 1);
    put_string("chat");
    put_string("general.architecture");
    put(8, 4);
    put_string("lfm2");
    put_number("lfm2.block_count", 2);
    put_number("lfm2.context_length", 32768);
    put_number("lfm2.vision.context_length", 27);
    put_number("lfm2.embedding_length", 1024);
    put_number("lfm2.attention.head_count", 16);
    put_number("lfm2.attention.key_length", 128);
    put_array("lfm2.attention.head_count_kv", 5, 2);
    put(8, 4);
    put(0, 4);
    size_t without_pooling = gguf_size;
    put_number("lfm2.pooling_type", 1);
    size_t with_pooling = gguf_size;
    put_array("tokenizer.ggml.tokens", 8, UINT64_MAX);
    put(UINT64_MAX, 8);
    for (size_t size = 0; size <= gguf_size; size++) {
        model_header_parse(gguf, size, &header);
        assert_int_equal(header.has_pooling, size >= with_pooling);
        if (size < without_pooling)
            continue;
        assert_string_equal(header.architecture, "lfm2");
        assert_int_equal(header.trained_context, 32768);
    }
    gguf[0] = 'g';
    model_header_parse(gguf, gguf_size, &header);
    assert_true(header.trained_context == UNKNOWN && !header.architecture[0]);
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
        cmocka_unit_test(repacking_can_be_turned_off_in_several_ways),
        cmocka_unit_test(only_the_server_has_a_prompt_cache_and_0_turns_it_off),
        cmocka_unit_test(a_flag_overrules_its_variable),
        cmocka_unit_test(no_default_is_assumed),
        cmocka_unit_test(a_list_is_no_setting),
        cmocka_unit_test(prompts_and_keys_stay_out),
        cmocka_unit_test(ollama_s_runners),
        cmocka_unit_test(llama_cpp_python_s_server),
        cmocka_unit_test(docker_model_runner_and_llamafile),
        cmocka_unit_test(only_llama_cpp_s_own_programs_fit_their_layers),
        cmocka_unit_test(a_model_s_header_is_read_as_far_as_it_goes),
        cmocka_unit_test(a_string_that_is_cut_short_is_not_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
