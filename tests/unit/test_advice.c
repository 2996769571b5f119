/* From the findings to the lines that take their advice. */
#include <string.h>

#include "findings/remedy.h"
#include "troubles.h"
#include "unit.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/advice.h"

static struct findings findings;
static struct snapshot interval;

static void play(trouble *stage)
{
    findings_free(&findings);
    for (uint64_t second = 1; second <= 8; second++) {
        interval_healthy(&interval, NS_PER_S);
        if (stage)
            stage(&interval);
        interval.run.wall_ns = second * NS_PER_S;
        findings_update(&findings, &interval);
    }
}

static void add(struct remedy remedy)
{
    findings.now.at[findings.now.count++] = (struct finding){ .remedy = remedy, .is_up = true };
}

/* `expected` has the rows' texts, parted by |. */
static void check(const char *line, const char *expected)
{
    char all[TEXT_FORMAT_MAX] = "";
    struct table table = { .class = &advice_table };
    TEXT_SET(interval.invocation.line, line);
    interval.invocation.is_whole = !strstr(line, "docker");
    table_fill(&table, &(struct scope){ .delta = &interval, .findings = &findings.now });
    for (size_t i = 0; i < table.rows.count; i++)
        TEXT_FORMAT(all, "%s%s%s", all, i ? "|" : "",
                    ((struct advice_row *)table_row(&table, i))->text);
    table_free(&table);
    assert_string_equal(all, expected);
}

TEST(a_remedy_has_the_flags_that_its_words_name)
{
    static trouble *const stages[] = {
        interval_quota,       interval_oversubscribed, interval_contention,
        interval_few_threads, interval_little_cores,   interval_small_batch,
        interval_queueing,    interval_context_shift,  interval_slow_attention,
    };
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        char change[MESSAGE_SIZE];
        struct command command;
        play(stages[i]);
        const struct remedy remedy = remedy_of_all(&findings.now, &interval);
        command_parse(&command, "llama-server");
        if (!remedy_apply(&remedy, &command, change) || !strstr(findings.now.at[0].text, change))
            fail_msg("'%s' is not in '%s'", change, findings.now.at[0].text);
        command_free(&command);
    }
}

TEST(a_history_keeps_the_remedy_and_the_clients)
{
    play(interval_queueing);
    findings_record(&findings, &interval);
    findings_free(&findings);
    findings_update(&findings, &interval);
    check("llama-server -np 1", "llama-server -np 4 -c 16384|"
                                "ggmltop --load 4 --try '-np 4 -c 16384' -- llama-server -np 1");
}

TEST(remedies_are_joined_as_far_as_memory_holds_them)
{
    play(NULL);
    add((struct remedy){ .threads = 4 });
    add((struct remedy){ .slots = 2, .context = 8192 });
    add((struct remedy){ .context = 8192 });
    add((struct remedy){ .threads = 2 });
    struct remedy all = remedy_of_all(&findings.now, &interval);
    assert_int_equal(all.threads, 2);
    assert_int_equal(all.slots, 2);
    assert_int_equal(all.context, 16384);

    findings.now.at[3].is_up = false;
    FOR_EACH (pool, interval.pools)
        pool->free_bytes = 1;
    all = remedy_of_all(&findings.now, &interval);
    assert_int_equal(all.threads, 4);
    assert_int_equal(all.slots, 2);
    assert_int_equal(all.context, 8192);
}

TEST(flags_that_would_undo_it_are_taken_out)
{
    play(NULL);
    add((struct remedy){ .threads = 2, .repack = true, .has_repack_flag = true });
    check("env LLAMA_ARG_REPACK=0 llama-cli -tb 8 -nr",
          "llama-cli -t 2|"
          "env LLAMA_ARG_REPACK=0 ggmltop --try '-t 2 -tb 2 --repack' -- llama-cli -tb 8 -nr");
    findings.now.at[0].remedy = (struct remedy){ .fit = true, .context = 4096 };
    check("llama-cli -ngl 3 -dev none",
          "llama-cli -c 4096 --fit on|ggmltop --tune -- llama-cli -ngl 3 -dev none");
    findings.now.at[0].remedy = (struct remedy){ .threads = 4, .cores = 0xf0 };
    check("llama-bench", "taskset f0 llama-bench -t 4|ggmltop --tune -- llama-bench");
    findings.now.at[0].remedy = (struct remedy){ .no_drafts = true };
    TEXT_SET(interval.invocation.folder, "/my models");
    check("llama-server -md d.gguf", "cd '/my models' && llama-server");
}

TEST(each_engine_gets_only_what_it_takes)
{
    play(NULL);
    check("llama-server", "");
    add((struct remedy){ .threads = 2, .slots = 3, .context = 12288, .clients = 3 });
    check("./chat", "");
    check("com.docker.llama-server", "-t 2 -np 3 -c 12288");
    check("python3 -m llama_cpp.server",
          "python3 -m llama_cpp.server --n_threads 2 --n_threads_batch 2|ggmltop --load 3 --try "
          "'--n_threads 2 --n_threads_batch 2' -- python3 -m llama_cpp.server");
    TEXT_SET(interval.run.engine, "ollama");
    add((struct remedy){ .context = 8192 });
    check("", "OLLAMA_NUM_PARALLEL=3|PARAMETER num_thread 2|PARAMETER num_ctx 8192|"
              "ggmltop --load 3 --try OLLAMA_NUM_PARALLEL=3 -- ollama serve");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_remedy_has_the_flags_that_its_words_name),
        cmocka_unit_test(a_history_keeps_the_remedy_and_the_clients),
        cmocka_unit_test(remedies_are_joined_as_far_as_memory_holds_them),
        cmocka_unit_test(flags_that_would_undo_it_are_taken_out),
        cmocka_unit_test(each_engine_gets_only_what_it_takes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
