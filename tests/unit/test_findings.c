#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "findings/findings.h"
#include "troubles.h"
#include "util/clock.h"
#include "util/text.h"

#include <cmocka.h>

static struct findings findings;
static struct snapshot interval;
static uint64_t interval_ns, wall_ns;
static trouble *always; /* what holds throughout a test, or null */

static const struct cause {
    const char *id;
    trouble *stage;
    bool needs_probes;
    const char *words;
} causes[] = {
    { "cpu-quota", interval_quota, false,
      "throttled 50% of the time. The limit is 2 cores, the engine runs 4 threads: use -t 2." },
    { "oversubscribed", interval_oversubscribed, false, "8 on 4 cores" },
    { "contention", interval_contention, false,
      "40% of the time: stop or renice them, or use -t 2." },
    { "no-simd", interval_no_simd, false, "AVX2" },
    { "paging", interval_paging, false,
      "500 MB/s from disk. The model is 4.0 GB, the limit 3.0 GB" },
    { "memory-growth", interval_memory_growth, false,
      "6.0 GB a minute, and meets the machine's limit of 32.0 GB in ~10 s" },
    { "outside-model", interval_outside_model, true, "60% of the time, 30.0 ms a step" },
    { "long-context", interval_long_context, true, "at 8000 tokens attention takes 70%" },
    { "prefill-stall", interval_prefill_stall, true,
      "had no token for 2.0 s, behind the prompt of request" },
    { "cpu-fallback", interval_cpu_fallback, true,
      "50% of each step runs on the CPU, not on Vulkan" },
    { "little-cores", interval_little_cores, false, "40% of the speed: use taskset f0 and -t 4." },
    { "thermal", interval_thermal, false, "at 92 C the clock is down to 1.50 GHz from 3.00" },
    { "stalled", interval_stalled, true, "4 s instead of 24." },
    { "few-threads", interval_few_threads, true,
      "2 more cores are idle: use -t 4. (at most 2.0 times as fast)" },
    { "debug-build", interval_debug_build, false, "Release." },
    { "gpu-unused", interval_gpu_unused, true, "NVIDIA GPU: take a build with CUDA" },
    { "slow-attention", interval_slow_attention, true, "f16 and q4_0 it takes 60% of a prompt" },
    { "slow-kernels", interval_slow_kernels, true,
      "bf16 weights have no fast kernel in this build, and do 100 GFLOP/s, 10% of the limit for 8 "
      "bits: use a Q4_0 file, which is less precise, or a build with -DGGML_LLAMAFILE=ON." },
    { "small-batch", interval_small_batch, true, "2 tokens at a time: use -b 512 -ub 512." },
    { "bad-draft", interval_bad_draft, true, "0% of drafted tokens are kept" },
    { "queueing", interval_queueing, true,
      "3 clients wait 900 ms for 1 slot: use -np 4 -c 16384. (at most 4.0 times as fast)" },
    { "prompt-reprocessed", interval_prompt_reprocessed, true,
      "1180 tokens were read again, as it first differed at token 12:" },
    { "context-shift", interval_context_shift, true,
      "256 tokens, and half was dropped: use -c 4096" },
    { "reloading", interval_reloading, false,
      "was 2048 and is 4096, so use one num_ctx throughout, the larger." },
    { "slow-front", interval_slow_front, true, "spent 90 ms of 150 ms before it reached" },
    { "slow-encoding", interval_slow_encoding, true, "spent 2.6 s of 5.7 s in the encoder" },
    { "long-prompt", interval_long_prompt, true,
      "has spent 4.0 s on 4000 tokens, is 25% through and has ~18 s left" },
    { "client-bound", interval_client_bound, true,
      "14 ms come one by one, and the engine idles for 50 ms" },
    { "truncated", interval_truncated, true, "1246 of the 1504 tokens" },
    { "cancelled", interval_cancelled, true, "after 2.0 s, and 4.2 s of the model's time" },
};

static void start(uint64_t ms, trouble *throughout)
{
    findings_free(&findings);
    interval_ns = ms * NS_PER_MS;
    always = throughout;
    wall_ns = 0;
}

static const char *ids(const struct finding_list *list)
{
    static char text[256];
    char *end = text;
    *end = '\0';
    for (size_t i = 0; i < list->count; i++)
        end = stpcpy(stpcpy(end, i ? " " : ""), list->at[i].id);
    return text;
}

/* Returns the ids that are up at its end. */
static const char *play(uint64_t seconds, trouble *stage)
{
    for (uint64_t ns = 0; ns < seconds * NS_PER_S; ns += interval_ns) {
        interval_healthy(&interval, interval_ns);
        if (stage)
            stage(&interval);
        if (always)
            always(&interval);
        interval.run.wall_ns = wall_ns += interval_ns;
        findings_update(&findings, &interval);
    }
    return ids(&findings.now);
}

static void assert_words(const char *words)
{
    if (!strstr(findings.now.at[0].text, words))
        fail_msg("'%s' lacks '%s'", findings.now.at[0].text, words);
}

static void assert_silent(trouble *stage)
{
    start(1000, NULL);
    play(3, NULL);
    play(60, stage);
    assert_string_equal(ids(&findings.ever), "");
}

static void each_cause_is_named_alone_in_time_and_clears(void **state)
{
    (void)state;
    assert_int_equal(COUNT_OF(causes), MAX_FINDINGS);
    static const uint64_t lengths_ms[] = { 50, 250, 1000, 2000 };
    for (size_t i = 0; i < COUNT_OF(lengths_ms); i++) {
        for (const struct cause *cause = causes; cause < causes + COUNT_OF(causes); cause++) {
            start(lengths_ms[i], NULL);
            assert_string_equal(play(4, NULL), "");
            assert_string_equal(play(4, cause->stage), cause->id);
            assert_words(cause->words);
            assert_null(strstr(findings.now.at[0].text, "10.0.0.7"));
            assert_true(strlen(findings.now.at[0].explanation) > 100);
            /* What happens now and then is kept for longer. */
            bool is_event =
                cause->stage == interval_prompt_reprocessed ||
                cause->stage == interval_context_shift || cause->stage == interval_small_batch ||
                cause->stage == interval_truncated || cause->stage == interval_cancelled;
            assert_string_equal(play(4, NULL), is_event ? cause->id : "");
            assert_string_equal(play(14, NULL), "");
            assert_string_equal(ids(&findings.ever), cause->id);
        }
    }
}

static void one_long_interval_is_enough(void **state)
{
    (void)state;
    start(10000, NULL);
    assert_string_equal(play(10, interval_contention), "contention");
    assert_string_equal(play(10, NULL), "");
}

static void procfs_alone_names_what_it_can_see(void **state)
{
    (void)state;
    for (const struct cause *cause = causes; cause < causes + COUNT_OF(causes); cause++) {
        start(1000, interval_without_probes);
        assert_string_equal(play(3, NULL), "");
        assert_string_equal(play(4, cause->stage), cause->needs_probes ? "" : cause->id);
    }
}

static void healthy_idle_and_loading_engines_raise_nothing(void **state)
{
    (void)state;
    trouble *const stages[] = { NULL, interval_idle, interval_loading };
    for (size_t i = 0; i < 2 * COUNT_OF(stages); i++) {
        start(1000, i % 2 ? interval_without_probes : NULL);
        play(30, stages[i / 2]);
        assert_string_equal(ids(&findings.ever), "");
    }
}

static void a_variant_that_ggml_only_tries_at_its_start_raises_nothing(void **state)
{
    (void)state;
    start(100, NULL);
    for (int report = 0; report < 30; report++) {
        interval_healthy(&interval, interval_ns);
        interval_idle(&interval);
        TEXT_SET(interval.run.model, "named-by-its-arguments.gguf");
        if (report < 3)
            interval_no_simd(&interval);
        findings_update(&findings, &interval);
    }
    assert_string_equal(ids(&findings.ever), "");
}

static void an_idle_engine_in_a_bad_place_raises_only_what_is_a_state(void **state)
{
    (void)state;
    for (int probes = 0; probes < 2; probes++) {
        for (const struct cause *cause = causes; cause < causes + COUNT_OF(causes); cause++) {
            bool is_state = cause->stage == interval_no_simd ||
                            cause->stage == interval_reloading ||
                            cause->stage == interval_debug_build;
            start(1000, NULL);
            for (int second = 0; second < 10; second++) {
                interval_healthy(&interval, interval_ns);
                cause->stage(&interval);
                interval_idle(&interval);
                interval.machine.major_faults = interval.requests.count = 0;
                interval.machine.anonymous_bytes = 1000000000;
                if (!probes)
                    interval_without_probes(&interval);
                findings_update(&findings, &interval);
            }
            assert_string_equal(ids(&findings.ever), is_state ? cause->id : "");
        }
    }
}

static void a_blip_raises_nothing_and_a_lull_clears_nothing(void **state)
{
    (void)state;
    start(1000, NULL);
    for (int round = 0; round < 5; round++) {
        play(2, interval_contention);
        play(1, NULL);
    }
    assert_string_equal(ids(&findings.ever), "");
    play(3, interval_contention);
    for (int round = 0; round < 5; round++) {
        assert_string_equal(play(2, NULL), "contention");
        assert_string_equal(play(1, interval_contention), "contention");
    }
    assert_string_equal(play(3, interval_idle), "");
}

static void slight_contention(struct snapshot *slight)
{
    interval_threads(slight, 4, 0.915, 0.085);
}

static void it_takes_more_to_raise_than_to_keep(void **state)
{
    (void)state;
    start(1000, NULL);
    assert_string_equal(play(20, slight_contention), "");
    play(3, interval_contention);
    assert_string_equal(play(20, slight_contention), "contention");
}

static void short_requests_add_up(void **state)
{
    (void)state;
    start(1000, NULL);
    for (int request = 0; request < 3; request++) {
        play(1, interval_idle);
        play(1, interval_quota);
    }
    assert_string_equal(ids(&findings.now), "cpu-quota");
}

static void untraced(struct snapshot *quiet)
{
    interval_long_context(quiet);
    quiet->ops.count = 0;
}

static void deep_request_with_an_old_sample(struct snapshot *quiet)
{
    interval_long_context(quiet);
    quiet->steps.at[0].traced = 0;
}

static void untraced_and_deeper(struct snapshot *quiet)
{
    deep_request_with_an_old_sample(quiet);
    quiet->tokens.depth *= 2;
}

static void one_traced_step_speaks_for_others_at_its_depth_only(void **state)
{
    (void)state;
    start(1000, NULL);
    play(1, interval_long_context);
    assert_string_equal(play(2, deep_request_with_an_old_sample), "long-context");
    start(1000, NULL);
    play(1, interval_long_context);
    assert_string_equal(play(5, untraced_and_deeper), "");
}

static void seconds_with_no_traced_step_do_not_count_against_a_finding(void **state)
{
    (void)state;
    start(1000, NULL);
    play(1, interval_long_context);
    play(2, untraced);
    assert_string_equal(play(1, interval_long_context), "long-context");
    assert_string_equal(play(10, untraced), "long-context");
    assert_string_equal(play(10, untraced), "");
}

static double waiting;

static void two_causes(struct snapshot *both)
{
    interval_long_context(both); /* 70% */
    interval_threads(both, 4, 1 - waiting, waiting);
}

static void the_most_costly_comes_first_but_close_ones_keep_their_order(void **state)
{
    (void)state;
    start(1000, NULL);
    waiting = 0.3;
    assert_string_equal(play(3, two_causes), "long-context contention");
    waiting = 0.72;
    assert_string_equal(play(3, two_causes), "long-context contention");
    waiting = 0.78;
    assert_string_equal(play(1, two_causes), "contention long-context");
}

static void gaps_on_shared_cores(struct snapshot *both)
{
    interval_outside_model(both); /* 60% */
    interval_threads(both, 4, 1 - waiting, waiting);
}

static void a_wait_for_a_core_is_no_work_outside_the_model(void **state)
{
    (void)state;
    start(1000, NULL);
    waiting = 0.55;
    assert_string_equal(play(5, gaps_on_shared_cores), "contention");
    waiting = 0.3;
    assert_string_equal(play(5, gaps_on_shared_cores), "outside-model contention");
}

static void one_that_has_cleared_stays_below_with_its_times(void **state)
{
    (void)state;
    start(1000, NULL);
    play(10, interval_outside_model);
    play(8, interval_contention);
    assert_string_equal(ids(&findings.ever), "contention outside-model");
    const struct finding *cleared = &findings.ever.at[1];
    assert_false(cleared->is_up);
    assert_int_equal(cleared->raised_wall_ns, 3 * NS_PER_S);
    assert_int_equal(cleared->cleared_wall_ns, 13 * NS_PER_S);
    assert_int_equal(cleared->up_ns, 10 * NS_PER_S);
    play(5, interval_outside_model);
    assert_string_equal(ids(&findings.ever), "outside-model contention");
    assert_int_equal(findings.now.at[0].raised_wall_ns, 21 * NS_PER_S);
    assert_int_equal(findings.now.at[0].up_ns, 13 * NS_PER_S);
}

static void another_engine_starts_afresh(void **state)
{
    (void)state;
    start(1000, NULL);
    assert_string_equal(play(3, interval_quota), "cpu-quota");
    interval_healthy(&interval, 0);
    findings_update(&findings, &interval);
    assert_string_equal(ids(&findings.now), "cpu-quota");
    interval.run.generation++;
    findings_update(&findings, &interval);
    assert_int_equal(findings.now.count + findings.ever.count, 0);
}

static void roomy_quota(struct snapshot *staged)
{
    interval_quota(staged);
    interval_threads(staged, 4, 0.98, 0.01);
    staged->machine.throttled_ns = interval_share(staged, 0.02);
}

static void gpu_has_every_layer(struct snapshot *staged)
{
    staged->ops.count = 0;
    interval_op(staged, "GET_ROWS", 0.2);
    interval_op(staged, "[CUDA]", 0.7);
}

static void blas_has_some_ops(struct snapshot *staged)
{
    interval_op(staged, "[BLAS]", 0.5);
}

static void reads_other_files(struct snapshot *staged)
{
    staged->machine.disk_bytes = 200000000;
    staged->machine.lifetime_disk_bytes *= 10;
}

static void hot_at_full_speed(struct snapshot *staged)
{
    staged->machine.temperature_mc = 95000;
    staged->machine.clock_khz = 2300000; /* the tokens have not slowed */
}

static void cool_and_saving_power(struct snapshot *staged)
{
    interval_thermal(staged);
    staged->machine.clock_cap_khz = staged->machine.clock_khz;
    staged->machine.temperature_mc = 45000;
}

static void many_little_cores_pay(struct snapshot *staged)
{
    interval_little_cores(staged);
    interval_threads(staged, 8, 0.98, 0.01);
    staged->machine.big_cores = 0xc0;
    staged->machine.little_cores = 0x3f;
}

static void only_a_listener_on_a_little_core(struct snapshot *staged)
{
    interval_little_cores(staged);
    staged->machine.big_cores = 0x0f;
    staged->machine.little_cores = 0xf0;
}

static void benchmark_with_a_long_prompt(struct snapshot *staged)
{
    interval_long_prompt(staged);
    struct request *request = staged->requests.at;
    staged->tokens.open_step_ns = request->prefill_ns = 60 * NS_PER_S;
    request->arrived_ns = request->total_ns = UNKNOWN;
    request->load_ns = request->front_ns = request->queue_ns = UNKNOWN;
}

static void stopped_in_a_step(struct snapshot *staged)
{
    interval_stalled(staged);
    staged->run.state = RUN_STOPPED;
}

static void model_faster_than_any_sampler(struct snapshot *staged)
{
    interval_outside_model(staged);
    staged->steps.at[0].steps = staged->tokens.decode = 4000;
}

static void unknown_build(struct snapshot *staged)
{
    TEXT_SET(staged->run.simd, "");
}

static void old_cpu(struct snapshot *staged)
{
    TEXT_SET(staged->run.simd, "none");
    TEXT_SET(staged->machine.simd, "none");
}

static void few_threads_at_the_limit(struct snapshot *staged)
{
    interval_few_threads(staged);
    interval_reading(staged, 0.85);
}

static void only_siblings_are_idle(struct snapshot *staged)
{
    interval_few_threads(staged);
    staged->machine.usable_cores = 2;
}

static void few_threads_within_a_quota(struct snapshot *staged)
{
    interval_few_threads(staged);
    staged->machine.quota_permille = 2000;
}

static void few_threads_beside_a_gpu(struct snapshot *staged)
{
    interval_few_threads(staged);
    interval_gpu_unused(staged);
    gpu_has_every_layer(staged);
}

static void good_draft(struct snapshot *staged)
{
    staged->tokens.drafted = 4 * staged->tokens.decode;
    staged->tokens.accepted = 2 * staged->tokens.decode;
    staged->tokens.decode += staged->tokens.accepted;
}

static void clients_wait_for_a_step_and_not_a_slot(struct snapshot *staged)
{
    interval_queueing(staged);
    staged->setup.slots = 4;
}

static void long_prompt_quotes_a_little(struct snapshot *staged)
{
    interval_prompt_reprocessed(staged);
    staged->requests.at[0].reprocessed = 300;
}

static void quantised_cache_while_decoding(struct snapshot *staged)
{
    TEXT_SET(staged->setup.kv_type, "q8_0");
}

static void short_request_with_an_old_sample(struct snapshot *staged)
{
    interval_long_context(staged);
    staged->tokens.depth = 71 * staged->tokens.decode;
}

static void deep_and_still_instant(struct snapshot *staged)
{
    interval_long_context(staged);
    staged->steps.at[0].steps = staged->tokens.decode *= 50;
    staged->tokens.depth *= 50;
}

static void add_steps_at(struct snapshot *staged, uint64_t depth, uint64_t step_ms)
{
    struct step_group *group = LIST_ADD(staged->step_groups);
    *group = (struct step_group){ PHASE_DECODE, 1, depth, .steps = depth + 1 };
    group->latency.counts[bucket_of(step_ms * NS_PER_MS)] = group->steps;
}

static void deep_and_hardly_slower(struct snapshot *staged)
{
    interval_long_context(staged);
    add_steps_at(staged, 0, 20);
    add_steps_at(staged, 6144, 24);
}

static void add_http_threads(struct snapshot *staged, double waiting_share)
{
    for (uint64_t i = 0; i < 64; i++)
        *LIST_ADD(staged->threads) =
            (struct thread){ .tid = 200 + i,
                             .run_ns = interval_share(staged, 0.002),
                             .wait_ns = interval_share(staged, waiting_share) };
}

static void only_http_threads_wait(struct snapshot *staged)
{
    interval_threads(staged, 1, 0.86, 0.14);
    add_http_threads(staged, 0.6);
}

static void chat_user_thinks(struct snapshot *staged)
{
    interval_client_bound(staged);
    FOR_EACH (request, staged->requests)
        request->pause_ns = 3 * NS_PER_S;
}

static void client_keeps_the_engine_busy(struct snapshot *staged)
{
    interval_client_bound(staged);
    FOR_EACH (request, staged->requests)
        request_spend(request, TIME_DECODE, 100);
}

static void front_is_a_small_part(struct snapshot *staged)
{
    interval_slow_front(staged);
    FOR_EACH (request, staged->requests)
        request_spend(request, TIME_DECODE, 1000);
}

static void a_few_of_many_have_a_slow_front(struct snapshot *staged)
{
    interval_slow_front(staged);
    for (int i = 0; i < 200; i++)
        request_spend(interval_client(staged, REQUEST_DONE), TIME_DECODE, 5);
}

static void download_that_is_no_request(struct snapshot *staged)
{
    request_spend(interval_client(staged, REQUEST_WAITING), TIME_FRONT, 9000);
}

static void one_answer_is_stopped(struct snapshot *staged)
{
    interval_cancelled(staged);
    staged->requests.count = 1;
}

static void short_prompt_on_a_slow_machine(struct snapshot *staged)
{
    interval_prefill_stall(staged);
    request_spend(&staged->requests.at[0], TIME_PREFILL, 2000);
    staged->requests.at[0].prompt_tokens = staged->tokens.open_prefill = 60;
}

static void prompt_in_small_batches_leaves_short_gaps(struct snapshot *staged)
{
    interval_prefill_stall(staged);
    staged->requests.at[1].worst_gap_ns = 100 * NS_PER_MS;
}

static void answer_after_a_wake(struct snapshot *staged)
{
    struct request *request = interval_client(staged, REQUEST_DONE);
    request_spend(request, TIME_LOAD, 1400);
    request_spend(request, TIME_DECODE, 300);
}

static void first_load(struct snapshot *staged)
{
    TEXT_SET(staged->run.engine, "ollama");
    answer_after_a_wake(staged);
    request_spend(staged->requests.at, TIME_FRONT, 1200);
}

static void retry_waits_for_its_first_attempt(struct snapshot *staged)
{
    interval_queueing(staged);
    staged->requests.at[0].outcome = OUTCOME_CANCELLED;
}

static void old_recording_of_a_queue(struct snapshot *staged)
{
    interval_request(staged)->queue_ns = 3 * NS_PER_S;
    staged->setup.slots = 1;
    staged->tokens.waiting = 3;
}

static void old_recording_of_a_queue_that_never_was(struct snapshot *staged)
{
    old_recording_of_a_queue(staged);
    staged->tokens.waiting = 0;
}

static void look_alikes_raise_nothing(void **state)
{
    (void)state;
    trouble *const stages[] = {
        roomy_quota,
        gpu_has_every_layer,
        blas_has_some_ops,
        reads_other_files,
        hot_at_full_speed,
        cool_and_saving_power,
        many_little_cores_pay,
        only_a_listener_on_a_little_core,
        benchmark_with_a_long_prompt,
        stopped_in_a_step,
        model_faster_than_any_sampler,
        unknown_build,
        old_cpu,
        few_threads_at_the_limit,
        only_siblings_are_idle,
        few_threads_within_a_quota,
        few_threads_beside_a_gpu,
        good_draft,
        clients_wait_for_a_step_and_not_a_slot,
        long_prompt_quotes_a_little,
        quantised_cache_while_decoding,
        short_request_with_an_old_sample,
        deep_request_with_an_old_sample,
        deep_and_still_instant,
        deep_and_hardly_slower,
        only_http_threads_wait,
        chat_user_thinks,
        client_keeps_the_engine_busy,
        front_is_a_small_part,
        a_few_of_many_have_a_slow_front,
        download_that_is_no_request,
        one_answer_is_stopped,
        short_prompt_on_a_slow_machine,
        prompt_in_small_batches_leaves_short_gaps,
        first_load,
        retry_waits_for_its_first_attempt,
        old_recording_of_a_queue_that_never_was,
    };
    for (size_t i = 0; i < COUNT_OF(stages); i++)
        assert_silent(stages[i]);
}

static void phone_without_dotprod(struct snapshot *staged)
{
    TEXT_SET(staged->run.simd, "neon arm_fma");
    TEXT_SET(staged->machine.simd, "neon fp16_va dotprod");
}

static void phone_capped_at_its_trip_point(struct snapshot *staged)
{
    staged->machine.temperature_mc = 44000;
    staged->machine.trip_mc = 45000;
    staged->machine.clock_khz = staged->machine.clock_cap_khz = 1800000;
}

static void gpu_lacks_an_op(struct snapshot *staged)
{
    gpu_has_every_layer(staged);
    interval_op(staged, "SSM_SCAN", 0.3);
}

static void attention_without_flash(struct snapshot *staged)
{
    staged->tokens.depth *= 80;
    *LIST_ADD(staged->tensors) = (struct tensor){ .op = "MUL_MAT", .role = "attn_scores", .ns = 6 };
    *LIST_ADD(staged->tensors) =
        (struct tensor){ .op = "MUL_MAT", .role = "ffn_up", .weight_type = "q4_0", .ns = 4 };
}

static void mixed_step_has_ended(struct snapshot *staged)
{
    interval_prefill_stall(staged);
    staged->requests.at[0].state = REQUEST_DECODE;
    staged->requests.at[0].prompt_tokens = 5000;
}

static void mixed_step_has_just_begun(struct snapshot *staged)
{
    interval_prefill_stall(staged);
    struct request *chat = &staged->requests.at[1];
    staged->tokens.open_step_ns = chat->shared_ns = chat->worst_gap_ns = 600 * NS_PER_MS;
}

static void chat_began_before_we_came(struct snapshot *staged)
{
    interval_prefill_stall(staged);
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        request_set_part(&staged->requests.at[1], part, UNKNOWN);
    staged->requests.at[1].decode_ns = 7 * NS_PER_S;
}

static void client_reads_slowly(struct snapshot *staged)
{
    struct request *request = interval_client(staged, REQUEST_DONE);
    request_spend(request, TIME_DECODE, 1000);
    request_spend(request, TIME_OTHER, 3000);
    request->unread_ns = request->other_ns;
}

static void router_s_model_wakes(struct snapshot *staged)
{
    TEXT_SET(staged->run.model, "alias");
    struct request *earlier = interval_client(staged, REQUEST_DONE);
    earlier->ended = 0;
    earlier->latest_ns = NS_PER_S;
    answer_after_a_wake(staged);
}

static void queue_is_larger_than_the_prompt(struct snapshot *staged)
{
    interval_long_prompt(staged);
    request_spend(staged->requests.at, TIME_QUEUE, 5000);
    staged->setup.slots = 1;
}

static void prompt_is_larger_than_the_queue(struct snapshot *staged)
{
    queue_is_larger_than_the_prompt(staged);
    request_spend(staged->requests.at, TIME_PREFILL, 2000);
}

static void long_prompt_is_read_again(struct snapshot *staged)
{
    interval_long_prompt(staged);
    staged->requests.at[0].reprocessed = 1000;
    staged->requests.at[0].same_until = 0;
}

static void half_a_core(struct snapshot *staged)
{
    interval_quota(staged);
    interval_threads(staged, 1, 0.5, 0);
    staged->machine.quota_permille = 500;
}

static void one_of_many_cores_is_taken(struct snapshot *staged)
{
    interval_threads(staged, 16, 0.95, 0.05);
    staged->machine.usable_cpus = 16;
}

static void spinning_for_ever(struct snapshot *staged)
{
    interval_stalled(staged);
    interval_threads(staged, 3, 1, 0);
}

static void waiting_for_a_device(struct snapshot *staged)
{
    interval_stalled(staged);
    *LIST_ADD(staged->syscalls) = (struct syscall){ ALL_THREADS, "accept", 9 * NS_PER_S };
    *LIST_ADD(staged->syscalls) = (struct syscall){ ALL_THREADS, "futex", 3 * NS_PER_S };
    *LIST_ADD(staged->syscalls) = (struct syscall){ ALL_THREADS, "ioctl", NS_PER_S };
}

static void gpu_is_full(struct snapshot *staged)
{
    interval_cpu_fallback(staged);
    *LIST_ADD(staged->gpus) = (struct gpu){ .used_bytes = 7600000000, .total_bytes = 8000000000 };
}

static void gpu_has_room(struct snapshot *staged)
{
    gpu_is_full(staged);
    staged->gpus.at[0].used_bytes /= 2;
    TEXT_SET(staged->run.engine, "ollama");
}

static void gpu_takes_no_mixed_cache(struct snapshot *staged)
{
    gpu_has_every_layer(staged);
    interval_op(staged, "FLASH_ATTN_EXT", 0.8);
    TEXT_SET(staged->setup.kv_type, "q8_0");
    TEXT_SET(staged->setup.v_type, "q4_0");
    *LIST_ADD(staged->gpus) = (struct gpu){ .used_bytes = 4000000000, .total_bytes = 8000000000 };
}

static void deep_and_slower(struct snapshot *staged)
{
    interval_long_context(staged);
    add_steps_at(staged, 0, 10);
    add_steps_at(staged, 6144, 25);
}

static void two_spin_on_one_core(struct snapshot *staged)
{
    interval_threads(staged, 2, 0.5, 0.5);
    staged->threads.at[0].core = 1;
    staged->machine.usable_cpus = 2;
    staged->machine.rival_pid = 77;
    TEXT_SET(staged->machine.rival, "{x} stress");
    staged->steps.at[0].steps = staged->tokens.decode = 1;
}

static void small_batch_in_python(struct snapshot *staged)
{
    interval_small_batch(staged);
    TEXT_SET(staged->run.name, "python3");
}

static void prompt_was_evicted(struct snapshot *staged)
{
    interval_prompt_reprocessed(staged);
    staged->requests.at[0].same_until = 1191;
}

static void models_take_turns(struct snapshot *staged)
{
    interval_reloading(staged);
    staged->reload.context = 4096;
    staged->reload.was_displaced = true;
}

static void variants_get_their_own_words(void **state)
{
    (void)state;
    static const struct cause variants[] = {
        { "no-simd", phone_without_dotprod, .words = "DOTPROD" },
        { "thermal", phone_capped_at_its_trip_point,
          .words = "44 C the clock is down to 1.80 GHz" },
        { "cpu-fallback", gpu_lacks_an_op,
          .words = "30% of each step runs on the CPU, mostly SSM" },
        { "long-context", attention_without_flash, .words = "70% of each token" },
        { "prefill-stall", mixed_step_has_ended, .words = "use -b 256 for shorter gaps" },
        { "prefill-stall", mixed_step_has_just_begun, .words = "use -b 128 for shorter gaps" },
        { "prefill-stall", chat_began_before_we_came, .words = "no token for 2.0 s" },
        { "client-bound", client_reads_slowly, .words = "3.0 s of 4.0 s with its answer ready" },
        { "reloading", answer_after_a_wake,
          .words = "1.4 s of 1.7 s while the model was loaded again: raise --sleep-idle-seconds." },
        { "reloading", router_s_model_wakes, .words = "raise --sleep-idle-seconds" },
        { "queueing", old_recording_of_a_queue, .words = "3 clients wait 3.0 s for 1 slot" },
        { "queueing", queue_is_larger_than_the_prompt,
          .words = "has spent 5.0 s waiting for 1 slot" },
        { "long-prompt", prompt_is_larger_than_the_queue, .words = "has spent 6.0 s on" },
        { "prompt-reprocessed", long_prompt_is_read_again, .words = "1000 tokens were read again" },
        { "cpu-quota", half_a_core, .words = "The limit is 0.5 cores: raise it." },
        { "contention", one_of_many_cores_is_taken,
          .words =
              "0.8 of its cores, which holds up every op: stop or renice them, or use -t 15." },
        { "stalled", spinning_for_ever, .words = "busy on 3.0 cores" },
        { "stalled", waiting_for_a_device, .words = "blocked in ioctl" },
        { "cpu-fallback", gpu_is_full,
          .words = "Vulkan is full: free some of its memory, or use a smaller quantisation." },
        { "cpu-fallback", gpu_has_room, .words = "load it again without num_gpu." },
        { "slow-attention", gpu_takes_no_mixed_cache, .words = "use -ctk q8_0 -ctv q8_0." },
        { "long-context", deep_and_slower,
          .words = "2.4 times as long as at the start: shorten the prompt or the history. (at most "
                   "2.5" },
        { "contention", two_spin_on_one_core,
          .words =
              "{x} stress (pid 77) takes a core, so two threads share core 1, and 41 tok/s fell "
              "to 1.0: stop or renice it, or use -t 1. (at most 40 times as fast)" },
        { "small-batch", small_batch_in_python, .words = "use n_batch=512" },
        { "prompt-reprocessed", prompt_was_evicted,
          .words = "same up to token 1191: raise --cache" },
        { "reloading", models_take_turns, .words = "raise OLLAMA_MAX_LOADED_MODELS" },
    };
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        start(1000, NULL);
        play(2, NULL);
        assert_string_equal(play(4, variants[i].stage), variants[i].id);
        assert_words(variants[i].words);
    }
}

static void in_ollama(struct snapshot *staged)
{
    TEXT_SET(staged->run.engine, "ollama");
}

static void with_no_memory_left(struct snapshot *staged)
{
    staged->pools.at[0].free_bytes = 50000000;
}

struct kernel_case {
    const char *type, *simd;
    bool no_repack, is_repacked;
    uint64_t build, gflop_per_s;
    trouble *also;
    const char *words; /* null: it is sound */
};

static const struct kernel_case *kernel_case;

static void with_kernels(struct snapshot *staged)
{
    interval_slow_kernels(staged);
    struct tensor *tensor = &staged->tensors.at[0];
    TEXT_SET(staged->setup.weight_type, kernel_case->type);
    TEXT_SET(tensor->weight_type, kernel_case->type);
    TEXT_SET(staged->run.simd, kernel_case->simd);
    TEXT_SET(staged->machine.simd, kernel_case->simd);
    staged->setup.no_repack = kernel_case->no_repack;
    staged->setup.build = kernel_case->build;
    tensor->is_repacked = kernel_case->is_repacked;
    tensor->flops = kernel_case->gflop_per_s * tensor->ns;
    if (kernel_case->also)
        kernel_case->also(staged);
}

static void without_a_peak(struct snapshot *staged)
{
    staged->machine.int8_peak = staged->machine.float_peak = staged->machine.peak_cores = UNKNOWN;
}

static void with_a_tiny_model(struct snapshot *staged)
{
    staged->run.model_bytes = 8 << 20;
}

static void with_embeddings(struct snapshot *staged)
{
    staged->setup.has_pooling = true;
}

static void in_a_quantised_file(struct snapshot *staged)
{
    TEXT_SET(staged->setup.weight_type, "mxfp4");
}

static void with_one_thread(struct snapshot *staged)
{
    interval_threads(staged, 1, 0.98, 0.01);
    staged->machine.usable_cpus = staged->machine.usable_cores = 1;
}

static void on_shared_cores(struct snapshot *staged)
{
    interval_threads(staged, 4, 0.25, 0.75);
}

static void in_an_old_recording(struct snapshot *staged)
{
    staged->tensors.at[0].is_repacked = staged->setup.no_repack = UNKNOWN;
}

static void slow_kernels_need_a_cause_with_a_remedy(void **state)
{
    (void)state;
    const char *x86 = "avx avx2", *wide = "avx avx2 avx512", *arm = "neon dotprod";
    const struct kernel_case cases[] = {
        { "q4_0", x86, true, false, 11669, 300, NULL,
          "q4_0 weights are not repacked, and do 300 GFLOP/s, 30% of the limit for 8 bits: leave "
          "out --no-repack." },
        { "q4_0", x86, true, false, 11669, 300, with_no_memory_left, "may not fit in memory." },
        { "q4_0", x86, true, false, 11669, 300, without_a_peak, "300 GFLOP/s: leave out" },
        { "q4_0", x86, true, false, 11669, 600, NULL, NULL },
        { "q4_0", x86, true, true, 11669, 300, NULL, NULL },
        { "q4_0", x86, true, false, 11669, 300, in_ollama, NULL },
        { "q4_0", x86, false, false, 11669, 20, NULL, NULL },
        { "q4_0", "avx", true, false, 11669, 20, NULL, NULL },
        { "q4_K", x86, true, false, 11669, 300, NULL, NULL },
        { "q4_K", x86, true, false, 7327, 300, NULL, "q4_K weights are not repacked" },
        { "q4_K", wide, true, false, 11669, 300, NULL, NULL },
        { "q8_0", wide, false, false, 11669, 20, NULL, NULL },
        { "q8_0", wide, true, false, 11669, 20, NULL, NULL },
        { "q8_0", arm, true, false, 7327, 20, NULL, NULL },
        { "q8_0", arm, true, false, 11669, 20, NULL, "q8_0 weights are not repacked" },
        { "f16", arm, false, false, 11669, 100, NULL, "use a Q4_0 file, which is less precise." },
        { "bf16", "neon dotprod llamafile", false, false, 11669, 100, NULL, "bf16 weights have" },
        { "f16", "neon dotprod llamafile", false, false, 11669, 100, NULL, NULL },
        { "bf16", "avx avx2 llamafile", false, false, 11669, 100, NULL, NULL },
        { "f16", x86, false, false, 11669, 100, in_ollama,
          "use the model's q4_0 tag, which is less precise." },
        { "f16", x86, false, false, 11669, 300, NULL, NULL },
        { "f16", x86, false, true, 11669, 100, NULL, NULL },
        { "f16", x86, true, false, 11669, 100, NULL, NULL },
        { "f16", x86, false, false, 11669, 100, with_a_tiny_model, NULL },
        { "f16", x86, false, false, 11669, 100, with_embeddings, NULL },
        { "f16", x86, false, false, 11669, 100, in_a_quantised_file, NULL },
        { "f16", x86, false, false, 11669, 100, with_one_thread, NULL },
        { "f16", x86, false, false, 11669, 100, on_shared_cores, NULL },
        { "f16", x86, false, false, 11669, 100, in_an_old_recording, NULL },
    };
    for (kernel_case = cases; kernel_case < cases + COUNT_OF(cases); kernel_case++) {
        start(1000, NULL);
        if (!strstr(play(5, with_kernels), "slow-kernels") != !kernel_case->words)
            fail_msg("case %td raised '%s'", kernel_case - cases, ids(&findings.now));
        if (kernel_case->words)
            assert_words(kernel_case->words);
    }
}

static void in_docker(struct snapshot *staged)
{
    TEXT_SET(staged->run.name, "com.docker.llam");
    staged->setup.build = 11669;
}

static void in_new_llama(struct snapshot *staged)
{
    staged->setup.build = 11669;
    staged->setup.can_fit = true;
}

static void in_old_llama(struct snapshot *staged)
{
    staged->setup.build = 5649;
}

static void in_ollama_with_a_hybrid(struct snapshot *staged)
{
    in_ollama(staged);
    TEXT_SET(staged->setup.architecture, "qwen35moe");
}

static void in_ollama_with_an_embedder(struct snapshot *staged)
{
    in_ollama(staged);
    staged->setup.has_pooling = true;
}

static void with_room_for_one_more_cache(struct snapshot *staged)
{
    staged->pools.at[0].free_bytes = 800000000;
}

static void with_an_unknown_model(struct snapshot *staged)
{
    staged->allocations.count = 0;
}

static void with_large_states(struct snapshot *staged)
{
    *LIST_ADD(staged->allocations) =
        (struct allocation){ CPU_DEVICE, MEMORY_STATE, .bytes = 2000000000,
                             .resident_bytes = 2000000000 };
}

static void with_one_card_of_two_full(struct snapshot *staged)
{
    gpu_has_every_layer(staged);
    interval_cache(staged, "CUDA0", 400000000);
    interval_cache(staged, "CUDA1", 80000000000);
}

static void trained_for_256(struct snapshot *staged)
{
    staged->setup.trained_context = 256;
}

static void queue_for_two_caches(struct snapshot *staged)
{
    interval_queueing(staged);
    interval_request(staged);
    staged->setup.slots = 2;
    staged->requests.at[0].context_size = staged->requests.at[4].context_size = 2048;
}

static void queue_for_a_shared_cache(struct snapshot *staged)
{
    queue_for_two_caches(staged);
    staged->requests.at[0].context_size = staged->requests.at[4].context_size = 4096;
}

static void fit_has_left_its_margin(struct snapshot *staged)
{
    gpu_is_full(staged);
    staged->gpus.at[0].used_bytes = 6800000000;
}

static void gpu_is_left_out(struct snapshot *staged)
{
    interval_gpu_unused(staged);
    staged->run.has_gpu_code = true;
}

static void window_has_slid(struct snapshot *staged)
{
    prompt_was_evicted(staged);
    staged->setup.sliding_cells = 1536;
    *LIST_ADD(staged->allocations) =
        (struct allocation){ CPU_DEVICE, MEMORY_KV_CACHE, 1, "sliding", 100000000,
                             100000000,  .cells = 1536 };
}

static void state_has_moved_on(struct snapshot *staged)
{
    prompt_was_evicted(staged);
    staged->setup.state_bytes = 20000000;
}

static void state_was_evicted(struct snapshot *staged)
{
    state_has_moved_on(staged);
    struct request *earlier = interval_request(staged);
    earlier->id = 1;
    earlier->prompt_tokens = 1191;
}

static void other_model_is_busy(struct snapshot *staged)
{
    interval_contention(staged);
    staged->machine.rival_pid = 77;
    TEXT_SET(staged->machine.rival, "ollama");
    TEXT_SET(staged->machine.rival_model, "gemma3:4b");
}

static void one_job_moves_between_threads(struct snapshot *staged)
{
    interval_threads(staged, 3, 0.16, 0.16);
    staged->run.compute_threads = staged->machine.usable_cpus = 1;
}

/* Its steps are ten times as long, but for their 64 sequences. */
static void many_clients_take_a_quarter(struct snapshot *staged)
{
    interval_threads(staged, 1, 0.75, 0.25);
    add_http_threads(staged, 0.2);
    staged->steps.at[0].steps = 4;
    staged->tokens.decode = 256;
}

static void question_behind_a_prompt(struct snapshot *staged)
{
    interval_prefill_stall(staged);
    staged->requests.count = 1;
    struct request *question = interval_client(staged, REQUEST_WAITING);
    request_spend(question, TIME_QUEUE, 2500);
    question->behind = staged->requests.at[0].id;
    staged->tokens.waiting = 1;
}

static void with_a_prompt_from_before_we_came(struct snapshot *staged)
{
    FOR_EACH (request, staged->requests)
        if (request->state == REQUEST_PREFILL)
            request->prompt_tokens = request->prefill_ns = UNKNOWN;
}

static void with_one_slot(struct snapshot *staged)
{
    staged->setup.slots = 1;
}

static void with_unknown_slots(struct snapshot *staged)
{
    staged->setup.slots = UNKNOWN;
}

static void at_half_of_the_peak(struct snapshot *staged)
{
    interval_reading(staged, 0.3);
    interval_computing(staged, 0.5);
}

static void near_the_peak(struct snapshot *staged)
{
    interval_reading(staged, 0.3);
    interval_computing(staged, 0.85);
}

static void with_a_small_batch(struct snapshot *staged)
{
    staged->setup.batch = 128;
}

/* Two slots, of which the prompt had one while the question waited. Both have ended. */
static void question_was_behind_a_prompt(struct snapshot *staged)
{
    question_behind_a_prompt(staged);
    staged->setup.slots = 2;
    staged->tokens.waiting = 0;
    staged->requests.at[0].latest_ns = staged->requests.at[1].began_ns = 103 * NS_PER_S;
    FOR_EACH (request, staged->requests) {
        request->state = REQUEST_DONE;
        request->ended = 1;
    }
    request_spend(&staged->requests.at[1], TIME_DECODE, 10000);
}

static void with_the_other_slot_taken(struct snapshot *staged)
{
    interval_client(staged, REQUEST_DONE)->latest_ns = 103 * NS_PER_S;
}

static void with_the_other_slot_taken_later(struct snapshot *staged)
{
    interval_client(staged, REQUEST_DECODE)->began_ns = 104 * NS_PER_S;
}

/* Each ending is the whole of the text's, so a gain that is not listed was not promised. */
static void advice_keeps_the_context_fits_in_memory_and_is_in_the_engine_s_words(void **state)
{
    (void)state;
    static const struct {
        trouble *stage, *place;
        const char *ending;
    } cases[] = {
        { queue_for_two_caches, NULL, "use -np 5 -c 10240. (at most 2.5 times as fast)" },
        { queue_for_a_shared_cache, NULL, "use -np 5 -c 10240 -kvu. (at most 2.5 times as fast)" },
        { queue_for_a_shared_cache, in_old_llama,
          "use -np 5 -c 10240. (at most 2.5 times as fast)" },
        { interval_queueing, with_room_for_one_more_cache,
          "use -np 2 -c 8192. (at most 2.0 times as fast)" },
        { interval_queueing, at_half_of_the_peak, "(at most 2.0 times as fast)" },
        { interval_queueing, near_the_peak, "at their limit, so answers will be slower." },
        { interval_few_threads, near_the_peak, "use -t 4. (at most 2.0 times as fast)" },
        { interval_queueing, with_large_states, "use -np 3 -c 12288. (at most 3.0 times as fast)" },
        { interval_queueing, with_no_memory_left,
          "in proportion) would help, but may not fit in memory." },
        { interval_queueing, with_an_unknown_model, "may not fit in memory." },
        { interval_queueing, with_one_card_of_two_full, "may not fit in memory." },
        { interval_queueing, in_ollama, "use OLLAMA_NUM_PARALLEL=4. (at most 4.0 times as fast)" },
        { interval_queueing, in_ollama_with_a_hybrid,
          "one slot, whatever is set. llama-server can give it more." },
        { interval_queueing, in_ollama_with_an_embedder, "llama-server can give it more." },
        { interval_queueing, in_docker,
          "-c 16384. See docker model configure. (at most 4.0 times as fast)" },
        { interval_cpu_fallback, in_new_llama,
          "use --fit on -c 4096 in place of any -ngl, -cmoe, -ncmoe or -ot. (at most 2.0 times as "
          "fast)" },
        { interval_cpu_fallback, in_old_llama,
          "raise -ngl only as far as the GPU's memory allows. (at most 2.0 times as fast)" },
        { fit_has_left_its_margin, in_new_llama,
          "or use a smaller quantisation. (at most 2.0 times as fast)" },
        { gpu_is_left_out, in_new_llama, "-ncmoe or -ot, with no -dev none." },
        { gpu_is_left_out, in_ollama, "without num_gpu, and see why in ollama's log." },
        { interval_slow_attention, with_no_memory_left,
          "f16 would help, but may not fit in memory. (at most 2.5 times as fast)" },
        { interval_small_batch, with_no_memory_left, "-ub 512 if memory allows." },
        { interval_context_shift, with_no_memory_left,
          "a larger -c may not fit in memory, so end it sooner with -n." },
        { interval_context_shift, trained_for_256,
          "trained for no more, so end it sooner with -n." },
        { interval_context_shift, in_ollama,
          "use num_ctx 2048, or end it sooner with num_predict." },
        { interval_bad_draft, in_ollama, "use draft_num_predict 0. (at most 9.0 times as fast)" },
        { window_has_slid, in_new_llama,
          "a sliding window cannot go back to token 1191: leave the history as it was, or use "
          "--swa-full, or keep closer checkpoints (-cms, -ctxcp)." },
        { window_has_slid, with_no_memory_left, "as it was." },
        { window_has_slid, in_ollama, "as it was." },
        { window_has_slid, in_docker, "--swa-full. See docker model configure." },
        { state_has_moved_on, in_new_llama,
          "a recurrent state cannot go back to token 1191: leave the history as it was, or keep "
          "closer checkpoints (-cms, -ctxcp)." },
        { state_was_evicted, NULL, "keep cache_prompt on." },
        { prompt_was_evicted, in_ollama_with_a_hybrid, "nothing else between turns." },
        { other_model_is_busy, in_ollama,
          "the model gemma3:4b takes its cores 40% of the time: ask one model at a time, or use "
          "num_thread 2." },
        { one_job_moves_between_threads, NULL, "50% of the time: stop or renice them." },
        { many_clients_take_a_quarter, NULL,
          "22% of the time: stop or renice them. (at most 1.3 times as fast)" },
        { interval_prefill_stall, NULL, "A new request still waits for the whole prompt." },
        { question_behind_a_prompt, NULL, "give long prompts a server of their own." },
        { question_behind_a_prompt, with_a_prompt_from_before_we_came, "a server of their own." },
        { question_behind_a_prompt, with_unknown_slots, "a server of their own." },
        { question_behind_a_prompt, with_one_slot,
          "use -np 2 -c 8192. (at most 2.0 times as fast)" },
        { question_was_behind_a_prompt, with_the_other_slot_taken_later, "a server of their own." },
        { question_was_behind_a_prompt, with_the_other_slot_taken,
          "use -np 3 -c 6144. (at most 1.3 times as fast)" },
        { interval_queueing, with_unknown_slots,
          "use -np 4 -c 16384. (at most 4.0 times as fast)" },
        { interval_prefill_stall, with_a_small_batch, "a server of their own." },
        { interval_slow_front, in_ollama, "or use llama-server. (at most 2.5 times as fast)" },
        { interval_truncated, NULL, "use num_ctx 4096, or send less." },
        { interval_truncated, with_no_memory_left,
          "a larger num_ctx may not fit in memory, so send less." },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        start(1000, cases[i].place);
        play(2, NULL);
        play(4, cases[i].stage);
        const char *text = findings.now.at[0].text;
        if (findings.now.count != 1 || !text_ends_with(text, cases[i].ending))
            fail_msg("case %zu, %s: '%s' lacks '%s'", i, ids(&findings.now), text, cases[i].ending);
    }
}

static uint64_t first_prompt_again;

static void two_long_prompts(struct snapshot *staged)
{
    interval_prompt_reprocessed(staged);
    interval_prompt_reprocessed(staged);
    staged->requests.at[0].id = 1;
    staged->requests.at[0].reprocessed = first_prompt_again;
    staged->requests.at[1].id = 2;
    staged->requests.at[1].reprocessed = 0;
}

static void first_seen_with_a_lower_id(struct snapshot *staged)
{
    two_long_prompts(staged);
    staged->requests.at[0].id = 0;
}

static void each_prompt_is_judged_once_whichever_ends_first(void **state)
{
    (void)state;
    start(1000, NULL);
    first_prompt_again = UNKNOWN;
    assert_string_equal(play(2, two_long_prompts), "");
    first_prompt_again = 1180;
    assert_string_equal(play(1, two_long_prompts), "prompt-reprocessed");
    assert_string_equal(play(20, two_long_prompts), "");
    assert_string_equal(play(1, first_seen_with_a_lower_id), "prompt-reprocessed");
}

static void starved_mixed_step(struct snapshot *staged)
{
    mixed_step_has_just_begun(staged);
    interval_contention(staged);
}

static void starved_step(struct snapshot *staged)
{
    interval_stalled(staged);
    interval_threads(staged, 2, 0.01, 0.99);
}

static void a_step_that_waits_for_a_core_is_no_stall(void **state)
{
    (void)state;
    start(1000, NULL);
    assert_string_equal(play(4, starved_mixed_step), "contention");
    play(4, NULL);
    assert_string_equal(play(4, starved_step), "contention");
}

static void slow_model(struct snapshot *staged)
{
    interval_idle(staged);
    interval_threads(staged, 4, 1, 0);
    *LIST_ADD(staged->steps) =
        (struct steps){ .phase = PHASE_PREFILL, .steps = 1, .ns = 50 * NS_PER_S };
    staged->tokens.prefill = 500;
    staged->tokens.prefill_ns = 50 * NS_PER_S;
}

static void short_prompt_under_way(struct snapshot *staged)
{
    spinning_for_ever(staged);
    staged->tokens.open_decode = 0;
    staged->tokens.open_prefill = 2;
}

static void a_stall_is_judged_by_what_came_before(void **state)
{
    (void)state;
    start(1000, NULL);
    assert_string_equal(play(5, spinning_for_ever), "");
    assert_string_equal(play(1, interval_stalled), "stalled");
    start(1000, NULL);
    play(1, slow_model);
    assert_string_equal(play(5, short_prompt_under_way), "");
}

/* Each of these takes so much of the engine's time, and the rest is as fast as before. */
static double lost;

static void loses_between_steps(struct snapshot *staged)
{
    staged->steps.at[0].ns = staged->tokens.decode_ns = interval_share(staged, 1 - lost);
    staged->tokens.between_ns = interval_share(staged, lost);
}

static void loses_to_a_quota(struct snapshot *staged)
{
    interval_quota(staged);
    interval_threads(staged, 4, 1 - lost, lost);
    staged->machine.throttled_ns = interval_share(staged, 4 * lost);
}

static void loses_its_one_core(struct snapshot *staged)
{
    interval_threads(staged, 1, 1 - lost, lost);
}

/* The steps are twice as slow again for some other reason, which the finding must not claim. */
static void loses_its_one_core_and_more(struct snapshot *staged)
{
    loses_its_one_core(staged);
    staged->steps.at[0].steps = staged->tokens.decode = (uint64_t)(20 * (1 - lost));
}

static void loses_to_attention(struct snapshot *staged)
{
    interval_long_context(staged);
    staged->ops.at[0].ns = interval_share(staged, 1 - lost);
    staged->ops.at[1].ns = interval_share(staged, lost);
}

static void loses_to_a_slow_cache(struct snapshot *staged)
{
    interval_slow_attention(staged);
    staged->ops.at[2].ns = interval_share(staged, lost);
    staged->ops.at[3].ns = interval_share(staged, 1 - lost);
}

static void loses_to_the_cpu(struct snapshot *staged)
{
    staged->ops.count = 0;
    interval_op(staged, "MUL_MAT", lost);
    interval_op(staged, "[CUDA]", 1 - lost);
}

static void loses_its_clock(struct snapshot *staged)
{
    interval_thermal(staged);
    staged->machine.clock_khz = (uint64_t)(3e6 * (1 - lost));
}

static void loses_to_a_prompt(struct snapshot *staged)
{
    interval_prompt_reprocessed(staged);
    staged->requests.at[0].ended = 1;
    staged->requests.at[0].first_token_ns = interval_share(staged, lost);
    staged->requests.at[0].decode_ns = interval_share(staged, 1 - lost);
}

static void loses_in_front(struct snapshot *staged)
{
    struct request *request = interval_client(staged, REQUEST_DONE);
    request_spend(request, TIME_FRONT, (uint64_t)(10000 * lost));
    request_spend(request, TIME_DECODE, (uint64_t)(10000 * (1 - lost)));
}

static void every_gain_is_the_time_that_was_really_lost(void **state)
{
    (void)state;
    trouble *const stages[] = { loses_between_steps, loses_to_a_quota,
                                loses_its_one_core,  loses_its_one_core_and_more,
                                loses_to_attention,  loses_to_a_slow_cache,
                                loses_to_the_cpu,    loses_its_clock,
                                loses_to_a_prompt,   loses_in_front };
    srandom(20);
    for (size_t round = 0; round < 100 * COUNT_OF(stages); round++) {
        lost = 0.5 + (double)(random() % 4500) / 1e4;
        start(1000, NULL);
        play(2, NULL);
        play(4, stages[round % COUNT_OF(stages)]);
        double gain_pct = findings.now.at[0].gain_pct, true_pct = 100 * lost / (1 - lost);
        if (findings.now.count != 1 || !(fabs(gain_pct / true_pct - 1) < 0.02))
            fail_msg("%s: %.0f%% where %.0f%% was lost", ids(&findings.now), gain_pct, true_pct);
    }
}

static void a_cause_whose_size_the_run_does_not_show_promises_nothing(void **state)
{
    (void)state;
    trouble *const stages[] = { interval_no_simd,       interval_debug_build,
                                interval_gpu_unused,    interval_small_batch,
                                interval_little_cores,  interval_oversubscribed,
                                interval_paging,        interval_reloading,
                                interval_prefill_stall, interval_client_bound,
                                interval_long_prompt,   interval_slow_encoding,
                                answer_after_a_wake };
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        start(1000, NULL);
        play(2, NULL);
        play(4, stages[i]);
        assert_int_equal(findings.now.count, 1);
        assert_true(isnan(findings.now.at[0].gain_pct) && findings.now.at[0].cost_pct > 0);
        assert_null(strstr(findings.now.at[0].text, "as fast"));
    }
}

static void with_images_in_one_batch(struct snapshot *staged)
{
    TEXT_SET(staged->setup.architecture, "gemma3");
}

static void no_batch_is_advised_that_an_image_would_not_fit(void **state)
{
    (void)state;
    start(1000, with_images_in_one_batch);
    play(2, NULL);
    assert_string_equal(play(4, interval_prefill_stall), "prefill-stall");
    assert_null(strstr(findings.now.at[0].text, "-b"));
}

static trouble *event;
static uint64_t event_ns;

/* The engine idles, and its list keeps the requests of the event. */
static void after_an_event(struct snapshot *staged)
{
    event(staged);
    interval_idle(staged);
    FOR_EACH (request, staged->requests) {
        request->ended = wall_ns == event_ns;
        request->wall_ns = event_ns - request->total_ns;
    }
}

static void one_event_is_named_at_once_and_stays_long_enough_to_be_read(void **state)
{
    (void)state;
    static const struct cause events[] = {
        { .id = "reloading", answer_after_a_wake },
        { .id = "slow-encoding", interval_slow_encoding },
        { .id = "truncated", interval_truncated },
        { .id = "cancelled", interval_cancelled },
    };
    for (size_t i = 0; i < 2 * COUNT_OF(events); i++) {
        start(i % 2 ? 100 : 1000, NULL);
        play(10, interval_idle);
        event = events[i / 2].stage;
        event_ns = wall_ns;
        assert_string_equal(play(1, after_an_event), events[i / 2].id);
        assert_string_equal(play(14, after_an_event), events[i / 2].id);
        assert_string_equal(play(10, after_an_event), "");
    }
}

/* One short request has ended in each of the seconds so far. */
static void slow_fronts_a_second_apart(struct snapshot *staged)
{
    for (uint64_t ns = 0; ns <= wall_ns; ns += NS_PER_S) {
        struct request *request = interval_client(staged, REQUEST_DONE);
        request_spend(request, TIME_FRONT, 200);
        request->ended = ns == wall_ns;
        request->wall_ns = ns;
    }
}

static void the_waits_of_a_few_seconds_add_up(void **state)
{
    (void)state;
    start(1000, interval_idle);
    assert_string_equal(play(2, slow_fronts_a_second_apart), "");
    assert_string_equal(play(1, slow_fronts_a_second_apart), "slow-front");
}

static void some_contention(struct snapshot *staged)
{
    interval_threads(staged, 4, 0.85, 0.15);
}

static void a_long_prompt_comes_after_what_may_have_made_it_slow(void **state)
{
    (void)state;
    start(1000, interval_long_prompt);
    assert_string_equal(play(4, some_contention), "contention long-prompt");
    start(1000, interval_long_prompt);
    assert_string_equal(play(4, interval_contention), "contention");
}

static void spoil(const struct part *part, void *row)
{
    for (const struct field *field = part->fields; field->name; field++)
        if (!field->is_text && random() % 8 == 0 && strcmp(field->name, "generation") != 0)
            *(uint64_t *)((char *)row + field->offset) = random() % 2 ? UNKNOWN : 0;
}

/* Any figure may be missing, on some kernel or in some recording. */
static void missing_figures_never_reach_the_text(void **state)
{
    (void)state;
    srandom(7);
    size_t seen = 0;
    start(3000, NULL);
    for (int round = 0; round < 20000; round++) {
        interval_healthy(&interval, interval_ns);
        causes[random() % COUNT_OF(causes)].stage(&interval);
        for (const struct part *part = snapshot_parts; part->name; part++) {
            struct list *list = snapshot_part(&interval, part);
            for (size_t i = 0; i < (part->is_list ? list->count : 1); i++)
                spoil(part, part->is_list ? (char *)list->at + i * part->row_size : (char *)list);
        }
        findings_update(&findings, &interval);
        for (size_t i = 0; i < findings.now.count; i++, seen++) {
            const struct finding *finding = &findings.now.at[i];
            if (strstr(finding->text, "nan") || strstr(finding->text, "inf") ||
                strstr(finding->text, "-t 0") || strchr(finding->text, '{') ||
                strstr(finding->text, "1844674"))
                fail_msg("%s", finding->text);
            assert_false(finding->cost_pct < 0 || finding->cost_pct > 100);
            assert_false(finding->gain_pct < 0 || isinf(finding->gain_pct));
        }
    }
    assert_true(seen > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_cause_is_named_alone_in_time_and_clears),
        cmocka_unit_test(one_long_interval_is_enough),
        cmocka_unit_test(procfs_alone_names_what_it_can_see),
        cmocka_unit_test(healthy_idle_and_loading_engines_raise_nothing),
        cmocka_unit_test(a_variant_that_ggml_only_tries_at_its_start_raises_nothing),
        cmocka_unit_test(an_idle_engine_in_a_bad_place_raises_only_what_is_a_state),
        cmocka_unit_test(a_blip_raises_nothing_and_a_lull_clears_nothing),
        cmocka_unit_test(it_takes_more_to_raise_than_to_keep),
        cmocka_unit_test(short_requests_add_up),
        cmocka_unit_test(one_traced_step_speaks_for_others_at_its_depth_only),
        cmocka_unit_test(seconds_with_no_traced_step_do_not_count_against_a_finding),
        cmocka_unit_test(the_most_costly_comes_first_but_close_ones_keep_their_order),
        cmocka_unit_test(a_wait_for_a_core_is_no_work_outside_the_model),
        cmocka_unit_test(one_that_has_cleared_stays_below_with_its_times),
        cmocka_unit_test(another_engine_starts_afresh),
        cmocka_unit_test(look_alikes_raise_nothing),
        cmocka_unit_test(variants_get_their_own_words),
        cmocka_unit_test(slow_kernels_need_a_cause_with_a_remedy),
        cmocka_unit_test(advice_keeps_the_context_fits_in_memory_and_is_in_the_engine_s_words),
        cmocka_unit_test(each_prompt_is_judged_once_whichever_ends_first),
        cmocka_unit_test(a_stall_is_judged_by_what_came_before),
        cmocka_unit_test(a_step_that_waits_for_a_core_is_no_stall),
        cmocka_unit_test(every_gain_is_the_time_that_was_really_lost),
        cmocka_unit_test(a_cause_whose_size_the_run_does_not_show_promises_nothing),
        cmocka_unit_test(no_batch_is_advised_that_an_image_would_not_fit),
        cmocka_unit_test(one_event_is_named_at_once_and_stays_long_enough_to_be_read),
        cmocka_unit_test(the_waits_of_a_few_seconds_add_up),
        cmocka_unit_test(a_long_prompt_comes_after_what_may_have_made_it_slow),
        cmocka_unit_test(missing_figures_never_reach_the_text),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    snapshot_free(&interval);
    findings_free(&findings);
    return failures;
}
