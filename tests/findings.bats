#!/usr/bin/env bats
# Stages each cause of slowness, checks that it is named within five reports, and takes the advice.
# Those that check that nothing is mistaken for contention need a machine where nothing else runs.
# shellcheck disable=SC2016,SC2030,SC2031,SC2034 # jq reads some variables, and helpers others

load helpers
load watching
load findings

setup_file() {
    need_vulkan
}

teardown() {
    end_spawned
    [[ -z ${CGROUP:-} ]] || eventually rmdir "$CGROUP"
    rm -f "$BUILD/models/uncached-$$.gguf"
}

# bats test_tags=clock
@test "healthy generation raises nothing" {
    generate "$(model 135m)" -t 2
    watch
    local with_probes=$REPORTS
    watch --source procfs
    await_reports "${HEALTHY_SECONDS:-20}"
    raised_only
    REPORTS=$with_probes
    raised_only
    latest '.tokens.decode > 0'
}

@test "no-simd: conda-forge's build, which has no AVX" {
    skip_without_conda
    LLAMA_BUILD=9222 generate "$(model tiny)" -t 1
    watch
    decodes
    named no-simd 'No SIMD.*GGML_NATIVE'
    raised_only no-simd contention
}

# bats test_tags=clock
@test "cpu-quota: half a core, seen by every source" {
    make_cgroup cpu
    generate "$(model tiny)" -t 2
    watch --source procfs
    local without_probes=$REPORTS
    watch
    decodes
    set_limit cpu.cfs_quota_us cpu.max 50000
    named cpu-quota 'throttled (6|7|8)[0-9]% .* 0\.5 cores, the engine runs 2 threads: use -t 1'
    REPORTS=$without_probes soon 'any(.findings[]; .id == "cpu-quota")'
    set_limit cpu.cfs_quota_us cpu.max max
    clears cpu-quota
    raised_only cpu-quota
    REPORTS=$without_probes raised_only cpu-quota
}

# bats test_tags=clock
@test "oversubscribed: two threads on one core" {
    UNDER=(taskset -c "$CORE_A")
    generate "$(model tiny)" -t 2
    watch
    named oversubscribed '2 on 1 core.*use -t 1'
    raised_only oversubscribed
    end_spawned
    generate "$(model tiny)" -t 1
    watch
    stays_healthy
}

# bats test_tags=clock
@test "contention: busy loops beside it" {
    generate "$(model tiny)" -t 2
    watch
    decodes
    local core loops=()
    for core in "$CORE_A" "$CORE_B"; do
        spawn taskset -c "$core" sh -c 'while :; do :; done'
        loops+=("$SPAWNED")
    done
    named contention 'sh \(pid [0-9]+\) takes'
    kill "${loops[@]}"
    clears contention
    raised_only contention
}

# bats test_tags=clock
@test "contention: two threads that spin on one core, with the real loss and who has the other" {
    generate "$(model thin)" -t 2
    watch
    decodes
    await_reports $(($(report_count) + 2))
    cp "$(command -v sh)" "$BATS_TEST_TMPDIR/hog"
    spawn taskset -c "$CORE_A" "$BATS_TEST_TMPDIR/hog" -c 'while :; do :; done'
    local hog=$SPAWNED
    # One of them keeps to the second core, and the other finds the first taken.
    taskset -cp "$CORE_B" "$ENGINE" >/dev/null
    renice -n -20 -p "$hog" >/dev/null
    soon 'any(.findings[]; .id == "contention" and .gain_pct > 200 and (.text | test($words)))' \
        --arg words "hog \\(pid $hog\\).*share core $CORE_B, and [0-9.]+ tok/s fell to"
    kill "$hog"
    clears contention
    latest '.cleared_findings[] | select(.id == "contention") | .up_ms > 900 and .cleared > .raised'
}

# bats test_tags=clock
@test "paging: a memory limit below the model's size, but not the first reading of the model" {
    local copy=$BUILD/models/uncached-$$.gguf used
    dd if="$(model 135m)" of="$copy" bs=4M conv=fsync status=none
    dd if="$copy" iflag=nocache count=0 status=none
    make_cgroup memory
    generate "$copy" -t 1 --repack 0 # or the weights are copied, and the file is not read again
    watch --source procfs
    local without_probes=$REPORTS
    watch
    decodes
    raised_only few-threads contention
    used=$(cgroup_usage)
    set_limit memory.limit_in_bytes memory.max $((used - 40000000))
    named paging 'reading [0-9.]+ .B/s from disk'
    REPORTS=$without_probes soon 'any(.findings[]; .id == "paging")'
    set_limit memory.limit_in_bytes memory.max max
    clears paging
    raised_only paging few-threads contention
}

# bats test_tags=clock
@test "outside-model: a heavy grammar, on a server that raised nothing while idle" {
    start_server "$(model tiny)"
    ENGINE=$SERVER
    watch
    await_reports 4
    raised_only
    # Every token is checked against each of many alternatives that stay open. A grammar that
    # could end would fail the request, which bans the token that ends it.
    local grammar
    grammar="root ::= ($(seq -f '[a-z]+ "%g"' -s ' | ' 400))+"
    keep_asking "$(completion_request 4 60 | jq --arg grammar "$grammar" '.grammar = $grammar')"
    named outside-model 'ms a step'
    kill "$CLIENT"
    keep_asking "$(completion_request 4 60)"
    clears outside-model
    decodes
    raised_only outside-model contention
}

# bats test_tags=clock
@test "long-context: attention at depth, with and without flash attention" {
    local flash
    for flash in 0 1; do
        end_spawned
        generate "$(model thin)" -t 1 -d 2500 -fa "$flash"
        watch
        decodes
        named long-context 'at 25[0-9]{2} tokens attention takes [5-9][0-9]%'
        raised_only long-context contention
    done
}

# bats test_tags=clock
@test "long-context: not for short requests, before or after a long one" {
    start_server "$(model thin)" -np 1
    ENGINE=$SERVER
    watch
    await_reports 1
    keep_asking "$(plain_request 200 400)"
    stays_healthy
    kill "$CLIENT"
    keep_asking "$(plain_request 2500 1500)"
    soon 'any(.findings[]; .id == "long-context" and (.text | test("as long as at the start")))'
    # shellcheck disable=SC2046 # one id a word
    kill "$CLIENT" $(descendants "$CLIENT")
    keep_asking "$(plain_request 11 60)"
    soon 'any(.requests[]; .prompt_tokens == 11)'
    await_reports $(($(report_count) + 5))
    latest '.tokens.decode > 0 and all(.findings[]; .id != "long-context")'
}

# bats test_tags=clock
@test "prefill-stall: a long prompt beside a client that generates" {
    start_server "$(model tiny)" -np 2 -c 16384 -b 8192
    ENGINE=$SERVER
    watch
    # One long answer: a prompt that came between two would hold nobody up.
    keep_asking "$(completion_request 4 8000)"
    decodes
    spawn complete 5700 1 >/dev/null
    named prefill-stall 'request 1 had no token for .* prompt of request 2: use -b ([0-9]+)'
    local batch=${BASH_REMATCH[1]}
    holds "$REPORTS" 'all(.[].findings[] | select(.id == "prefill-stall"); .gain_pct == null)'
    end_spawned
    start_server "$(model tiny)" -np 2 -c 16384 -b "$batch"
    ENGINE=$SERVER
    watch
    keep_asking "$(completion_request 4 8000)"
    decodes
    complete 5700 1 >/dev/null
    await_reports $(($(report_count) + 1))
    # The answer has gone on with each piece of the prompt.
    holds "$REPORTS" '(map(.tokens.mixed_steps) | add | . > 10 and . >= (5700 / $batch | floor)) and
        all(.[].findings[]; .id != "prefill-stall")' --argjson batch "$batch"
}

# bats test_tags=clock
@test "prefill-stall: a question that waits for a long prompt, although the batch is small" {
    start_server "$(model 135m)" -np 4 -c 32768 -b 128 -t 2
    ENGINE=$SERVER
    watch
    await_reports 1
    spawn complete 8000 1 >/dev/null
    soon '.tokens.prefill > 0'
    spawn complete 4 1 >/dev/null
    soon 'any(.findings[]; .id == "prefill-stall" and (.text | test("request 2 has spent .* prompt of request 1: send less")))'
    latest '.findings | map(.id) - ["contention"] | first == "prefill-stall"'
    raised_only prefill-stall long-prompt contention
}

# bats test_tags=clock
@test "contention: the waits of a server's HTTP threads promise nothing" {
    start_server "$(model tiny)" -np 64 -c 16384
    ENGINE=$SERVER
    watch
    local request
    request=$(plain_request 4 50 | jq '.stream = true')
    for _ in {1..64}; do keep_asking "$request"; done
    decodes
    await_reports $(($(report_count) + 5))
    # A finding's figure is of the last second in which its rule held.
    holds "$REPORTS" '(map(.threads[] | select(.tid == $pid) | 100 * .runnable_pct / (.runnable_pct + .running_pct + 0.01)) | max) as $lost |
        all(.[].findings[] | select(.id == "contention"); .cost_pct <= $lost + 1)' --argjson pid "$SERVER"
}

# bats test_tags=clock
@test "cpu-fallback: few layers on Vulkan" {
    UNDER+=(env GGML_VK_VISIBLE_DEVICES=0)
    # So few, since software Vulkan is far slower than the CPU.
    generate "$(model thin)" -t 1 -ngl 1
    watch
    decodes
    named cpu-fallback 'not on Vulkan.*raise -ngl only as far as'
    end_spawned
    export GGML_VK_VISIBLE_DEVICES=0
    start_server "$(model thin)" -ngl 1
    ENGINE=$SERVER
    watch
    keep_asking "$(completion_request 4 300)"
    decodes
    named cpu-fallback 'use (--fit on -c 4096) in place of any -ngl'
    local advice=${BASH_REMATCH[1]}
    end_spawned
    # shellcheck disable=SC2086 # the advice is several words
    start_server "$(model tiny)" $advice
    ENGINE=$SERVER
    keep_asking "$(completion_request 4 300)"
    watch
    works_long_enough
    holds "$REPORTS" 'any(.[].ops[]; .op == "[Vulkan]") and all(.[].findings[]; .id != "cpu-fallback")'
}

# bats test_tags=clock
@test "little-cores: a thread on a core with a third of the capacity" {
    put "devices/system/cpu/cpu$CORE_A/cpu_capacity" 340
    put "devices/system/cpu/cpu$CORE_B/cpu_capacity" 1024
    generate "$(model tiny)" -t 2
    watch
    named little-cores '33% of the speed: use taskset ([0-9a-f]+) and -t 1'
    UNDER=(taskset "${BASH_REMATCH[1]}")
    raised_only little-cores contention
    end_spawned
    generate "$(model tiny)" -t 1
    watch
    stays_healthy
}

# heat MILLICELSIUS KHZ
heat() {
    local core file
    put class/thermal/thermal_zone0/temp "$1"
    for core in "$CORE_A" "$CORE_B"; do
        for file in scaling_cur_freq scaling_max_freq; do
            put "devices/system/cpu/cpu$core/cpufreq/$file" "$2"
        done
        put "devices/system/cpu/cpu$core/cpufreq/cpuinfo_max_freq" 2400000
    done
}

@test "thermal: the clock is capped as the device heats" {
    put class/thermal/thermal_zone0/type cpu-thermal
    heat 50000 2400000
    generate "$(model tiny)" -t 1
    watch
    decodes
    latest '.device | INDEX(.name) | .["CPU clock"].value == 2.4e9 and .["temperature cpu-thermal"].value == 50'
    heat 86000 1200000
    named thermal 'at 86 C the clock is down to 1.20 GHz from 2.40'
    heat 60000 2400000
    clears thermal
    raised_only thermal contention
}

# bats test_tags=clock
@test "stalled: a step that sleeps, until it goes on" {
    spawn "$STANDIN" --steps 0 --stall-at 500 --stall-ms 6000 --start-after "$BATS_TEST_TMPDIR/go"
    ENGINE=$SPAWNED
    watch
    await_reports 1
    touch "$BATS_TEST_TMPDIR/go"
    soon '.tokens.open_step_ms > 100'
    named stalled 'blocked in clock_nanosleep'
    clears stalled
    raised_only stalled contention
}

@test "findings are in text, CSV, --total and replays" {
    cd "$BATS_TEST_TMPDIR"
    UNDER=(taskset -c "$CORE_A")
    generate "$(model tiny)" -t 2
    "$GGMLTOP" -J -s 500 -n 8 -p "$ENGINE" --record run.rec >live.json
    end_spawned
    holds live.json 'any(.[].findings[]; .id == "oversubscribed")'
    "$GGMLTOP" -J --replay run.rec | cmp - live.json
    "$GGMLTOP" -l --replay run.rec | grep 'Too many threads: 2 on 1 core'
    "$GGMLTOP" -c --total --replay run.rec | grep ',finding,oversubscribed,'
    "$GGMLTOP" -J --total --replay run.rec >total.json
    holds total.json '.[0].findings[0].up_ms ==
        ([$live[] | select(any(.findings[]; .id == "oversubscribed"))] | last.findings[0].up_ms)
        and .[0].findings[0].up_ms < 1000 * .[0].interval_s - 2000' --slurpfile live live.json
}
