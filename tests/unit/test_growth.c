/* memory-growth, on a made-up server that takes a second for each step of the test. */
#include "unit.h"
#undef fail /* ours words an error */

#include <string.h>

#include "findings/findings.h"
#include "troubles.h"
#include "util/clock.h"
#include "util/text.h"

#define MB UINT64_C(1000000)
#define MIB (UINT64_C(1) << 20)

static struct findings findings;
static struct server {
    uint64_t limit, cache_ram, cache, other, compute, touched, state, kv, mapped;
    bool has_parts, has_probes, is_loading, is_account_old, is_old_build;
    const char *engine;
} server;

static void start(uint64_t limit, bool has_parts)
{
    findings_free(&findings);
    server = (struct server){ .limit = limit,
                              .cache_ram = 8192 * MIB,
                              .other = 200 * MB,
                              .has_parts = has_parts,
                              .has_probes = has_parts,
                              .engine = "llama.cpp" };
}

static void add_row(struct snapshot *interval, enum memory_part part, uint64_t bytes)
{
    *LIST_ADD(interval->allocations) =
        (struct allocation){ CPU_DEVICE, part, .bytes = bytes, .resident_bytes = bytes };
}

/* Returns the text of the first finding, or nothing. */
static const char *second(void)
{
    struct snapshot interval = { 0 };
    uint64_t held = server.cache + server.other + server.touched + server.state + server.kv;
    interval_healthy(&interval, NS_PER_S);
    interval.allocations.count = interval.pools.count = 0;
    if (server.is_loading)
        interval_idle(&interval);
    if (!server.has_probes)
        interval_without_probes(&interval);
    TEXT_SET(interval.run.engine, server.engine);
    interval.setup.cache_ram_bytes = server.cache_ram;
    interval.setup.checkpoints = server.is_old_build ? UNKNOWN : 32;
    interval.machine.cgroup_free_bytes = server.limit - MIN(held, server.limit);
    interval.machine.anonymous_bytes = held;
    interval.machine.writable_bytes = held - server.touched + server.compute;
    add_row(&interval, MEMORY_OTHER, server.has_parts ? server.other : held);
    if (server.has_parts) {
        add_row(&interval, MEMORY_STATE, server.state);
        add_row(&interval, MEMORY_KV_CACHE, server.kv);
        add_row(&interval, MEMORY_COMPUTE, server.compute);
        add_row(&interval, MEMORY_PROMPT_CACHE, server.is_account_old ? 0 : server.cache);
    } else {
        TEXT_SET(interval.run.memory_why, "no right to read it");
    }
    *LIST_ADD(interval.pools) =
        (struct pool){ CPU_DEVICE, "cgroup", server.limit,
                       server.limit - MIN(held + server.mapped, server.limit) };
    findings_update(&findings, &interval);
    snapshot_free(&interval);
    return findings.now.count ? findings.now.at[0].text : "";
}

/* Adds `bytes` to a part every `gap` seconds, `times` times or until there is a finding. */
static const char *grow(uint64_t *part, uint64_t bytes, int gap, int times)
{
    const char *text = second();
    for (int i = 0; i < times * gap && !text[0]; i++) {
        *part += i % gap ? 0 : bytes;
        text = second();
    }
    return text;
}

static void assert_has(const char *text, const char *words)
{
    if (!strstr(text, words))
        assert_string_equal(text, words);
}

TEST(a_cache_that_must_outgrow_its_room_is_named_with_the_time_and_a_size)
{
    start(420 * MB, true);
    assert_string_equal(grow(&server.cache, 10 * MB, 2, 5),
                        "Memory growth: the prompt cache grows by 300 MB a minute, and meets the "
                        "cgroup's limit of 420 MB in ~40 s: use --cache-ram 96.");
    assert_true(findings.now.at[0].is_urgent);
    for (int i = 0; i < 20; i++)
        assert_has(second(), "--cache-ram 96.");
    for (int i = 0; i < 15; i++)
        second();
    assert_string_equal(second(), "");

    start(4200 * MB, true);
    server.engine = "ollama";
    assert_has(grow(&server.cache, 50 * MB, 900, 4),
               "200 MB an hour, and meets the cgroup's limit "
               "of 4.2 GB in ~19 h: use LLAMA_ARG_CACHE_RAM=1792.");
    assert_false(findings.now.at[0].is_urgent);
}

TEST(a_cache_that_stops_in_time_is_left_alone)
{
    for (int has_parts = 0; has_parts < 2; has_parts++) {
        start(420 * MB, has_parts);
        server.cache_ram = 150 * MB;
        grow(&server.cache, 10 * MB, 1, 15);
        for (int i = 0; i < 20; i++) {
            server.cache = i % 2 ? 160 * MB : 120 * MB;
            second();
        }
        assert_int_equal(findings.ever.count, 0);
        assert_has(grow(&server.other, 5 * MB, 1, 8),
                   has_parts ? "its other memory grows" : "its memory grows");
    }
}

TEST(with_no_limit_in_bytes_the_cache_stops_at_the_context_s_size)
{
    for (uint64_t kv = 100 * MB; kv <= 150 * MB; kv += 50 * MB) {
        start(450 * MB, true);
        server.cache_ram = UNKNOWN;
        server.kv = kv;
        assert_int_equal(strstr(grow(&server.cache, 10 * MB, 1, 9), "--cache-ram") != NULL,
                         kv > 125 * MB);
    }
}

TEST(checkpoints_count_beside_the_cache)
{
    start(2300 * MB, true);
    server.cache_ram = 100 * MIB;
    server.state = 100 * MB;
    assert_has(grow(&server.cache, 100 * MB, 1, 5), "use --cache-ram 100 and -ctxcp 5.");
}

TEST(without_the_parts_the_cache_is_only_probable_and_only_where_there_is_one)
{
    start(420 * MB, false);
    const char *text = grow(&server.cache, 10 * MB, 1, 6);
    assert_has(text, "probably the prompt cache, grows by 600 MB a minute");
    assert_has(text, "in ~18 s: use --cache-ram 96.");

    start(420 * MB, true);
    server.is_account_old = true;
    assert_has(grow(&server.cache, 10 * MB, 1, 6), "probably the prompt cache");

    start(420 * MB, true);
    server.has_probes = false;
    assert_has(grow(&server.other, 10 * MB, 1, 6), "probably the prompt cache");

    const uint64_t no_cache[] = { 0, UNKNOWN };
    for (size_t i = 0; i < COUNT_OF(no_cache); i++) {
        start(420 * MB, false);
        server.cache_ram = no_cache[i];
        assert_has(grow(&server.other, 10 * MB, 1, 6), "in ~18 s: restart it before then");
    }
    start(420 * MB, true);
    assert_has(grow(&server.other, 10 * MB, 1, 6), "its other memory grows");
}

TEST(loading_first_touches_and_a_warm_up_are_no_growth)
{
    for (int has_parts = 0; has_parts < 2; has_parts++) {
        start(420 * MB, has_parts);
        server.compute = 150 * MB;
        grow(&server.touched, 10 * MB, 1, 15);
        grow(&server.other, 1 * MB, 1, 6);
        assert_int_equal(findings.ever.count, 0);
    }
    start(900 * MB, true);
    server.is_loading = true;
    assert_string_equal(grow(&server.other, 50 * MB, 1, 10), "");

    /* With no probes: a vocabulary, and then buffers that take a while to fill. */
    start(900 * MB, false);
    server.is_loading = true;
    grow(&server.other, 30 * MB, 1, 3);
    for (int buffer = 0; buffer < 4; buffer++) {
        server.compute += 120 * MB;
        grow(&server.touched, 60 * MB, 1, 2);
    }
    assert_int_equal(findings.ever.count, 0);
    findings_free(&findings);
}

TEST(a_model_that_never_fitted_is_judged_by_the_time_to_the_kill)
{
    start(4200 * MB, true);
    server.mapped = 9000 * MB;
    assert_string_equal(grow(&server.other, 2 * MB, 1, 10), "");
    assert_has(grow(&server.cache, 100 * MB, 1, 5), "of 4.2 GB in ~");
}

TEST(threads_that_come_and_go_are_no_load)
{
    start(420 * MB, false);
    for (int i = 0; i < 12 && !findings.now.count; i++) {
        server.compute = i % 2 ? 0 : 128 * MB;
        server.cache += 10 * MB;
        second();
    }
    assert_has(second(), "probably the prompt cache");
}

TEST(a_build_that_lacks_the_flags_is_not_told_to_use_them)
{
    start(420 * MB, true);
    server.is_old_build = true;
    server.cache_ram = UNKNOWN;
    assert_has(grow(&server.cache, 10 * MB, 1, 9), "restart it before then");
    findings_free(&findings);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cache_that_must_outgrow_its_room_is_named_with_the_time_and_a_size),
        cmocka_unit_test(a_cache_that_stops_in_time_is_left_alone),
        cmocka_unit_test(with_no_limit_in_bytes_the_cache_stops_at_the_context_s_size),
        cmocka_unit_test(checkpoints_count_beside_the_cache),
        cmocka_unit_test(without_the_parts_the_cache_is_only_probable_and_only_where_there_is_one),
        cmocka_unit_test(loading_first_touches_and_a_warm_up_are_no_growth),
        cmocka_unit_test(a_model_that_never_fitted_is_judged_by_the_time_to_the_kill),
        cmocka_unit_test(threads_that_come_and_go_are_no_load),
        cmocka_unit_test(a_build_that_lacks_the_flags_is_not_told_to_use_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
