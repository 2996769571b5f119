#!/usr/bin/env bats
# What a step reads and computes, the machine's bandwidth and peak, and the limit that they make.
# scripts/bench holds the measurements against plain loops.
# shellcheck disable=SC2016 # jq's variables

load helpers
load measuring

# With a home of its own, on a machine whose cache is 1 MiB.
setup() {
    cd "$BATS_TEST_TMPDIR" || return
    export GGMLTOP_CACHE HOME=$PWD GGMLTOP_SYSFS=$PWD/sys
    mkdir -p sys/devices/system/cpu/cpu0/cache/index3
    echo 1024K >sys/devices/system/cpu/cpu0/cache/index3/size
}

remembered() {
    cut -d ' ' -f 1 .cache/ggmltop/bandwidth-*
}

bench() {
    BENCH=("$(llama_bin)/llama-bench" -m "$(model "$1")" -t 1 -p 0 -n 32 -r 1 "${@:2}")
}

@test "a step reads what its products read, and the limit is the bandwidth over that" {
    local source shape
    # From the shapes in make-model.c, at 18 bytes for 32 weights. Two of eight experts are used.
    local -A weights=([135m]=$((30 * 576 * (2 * 576 + 2 * 192 + 3 * 1536) + 49152 * 576))
        [moe]=$((6 * 256 * (2 * 256 + 2 * 128 + 2 * 3 * 512) + 1024 * 256)))
    for shape in 135m moe; do
        for source in bpf preload; do
            bench "$shape" -o json --no-warmup
            total --source "$source" --overhead 100 --bandwidth 500 -- "${BENCH[@]}"
            # The ops count their weights by themselves. The cache adds little at this depth.
            reported '.tokens.step_bytes / ([.tensors[] | select(.weight_gb_per_s)
                | .weight_gb_per_s * .total_us * 1000] | add / 32) | . > 0.999 and . < 1.08'
            reported '.tokens.limit_per_s / $most | . > 0.96 and . < 1' --argjson most $((500 * 10 ** 9 * 32 / 18 / weights[$shape]))
            reported '.tokens | .of_limit_pct * .limit_per_s * (100 - .outside_pct) / 1e4 / $own[0][0].avg_ts - 1
                | fabs < 0.02' --slurpfile own command.out
        done
    done
    reported '.tokens.step_bytes < .target.model_bytes / 2'
    run ! remembered
}

@test "the cache of keys and values counts by its depth and type, also on a GPU" {
    need_vulkan
    bytes() {
        bench tiny --no-warmup "$@"
        total --bandwidth 500 -- "${BENCH[@]}"
        jq .tokens.step_bytes report
    }
    local shallow
    shallow=$(bytes)
    # Four layers have keys and values of 128 numbers for each token.
    near() { jq -ne "($1) / ($2) - 1 | fabs < 0.02"; }
    near "$(bytes -d 1000) - $shallow" '1000 * 4 * 2 * 128 * 2'
    near "$(bytes -d 1000 -fa 0) - $shallow" '1000 * 4 * 2 * 128 * 2'
    near "$(bytes -d 1000 -fa 1 -ctk q8_0 -ctv q8_0)" "$shallow + 1000 * 4 * 2 * 128 * 34 / 32"
    near "$(GGML_VK_VISIBLE_DEVICES=0 bytes -ngl 99)" "$shallow"
    reported '.split != [] and .tokens.limit_per_s > 0'
}

# bats test_tags=clock
@test "a token's time is all accounted for, barriers too" {
    bench 135m
    total --functions --bandwidth 200 -- "${BENCH[@]:0:3}" -t 2 -p 0 -n 100 -r 1 -o json --no-warmup
    reported '(.token_time | map(.name) | contains(["reading", "kernels", "attention", "barriers", "no_core", "outside"]))
        and all(.token_time[]; .mean_us >= 0)'
    reported '(.token_time | map(.mean_us) | add) * $own[0][0].avg_ts / 1e6 - 1 | fabs < 0.02' --slurpfile own command.out
    reported '.token_time[0] | .name == "reading" and .mean_us > 378 and .mean_us < 390' # 76 MB at 200 GB/s
}

@test "a model that fits the cache has only the arithmetic's limit" {
    echo 65536K >sys/devices/system/cpu/cpu0/cache/index3/size
    bench 135m
    total --bandwidth 20 -- "${BENCH[@]}"
    reported '.tokens | .step_bytes > 0 and .limit_per_s == null and .of_limit_pct == null and .bound == null'
    machine_has 20 9000 9000
    total -- "${BENCH[@]}"
    reported '.tokens | .bound == "arithmetic" and (.limit_per_s * .step_operations / 9e12 - 1 | fabs < 0.001)'
}

@test "a prompt's limit is its products at the two peaks, or with small batches its bytes" {
    echo 64K >sys/devices/system/cpu/cpu0/cache/index3/size
    machine_has 500 20000 5000
    # Of the tiny shape. Only the last token goes through the last feed-forward and the output.
    local layer=$((256 * (2 * 256 + 2 * 128))) forward=$((3 * 256 * 768)) source=bpf attention
    local int8=$((2 * (600 * (4 * layer + 3 * forward) + forward + 1024 * 256)))
    local floats=$((2 * 600 * 601 * 4 * 4 * 2 * 64 / 2))
    for attention in 0 1; do
        total --source "$source" -- "$(llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -p 600 -n 0 -r 1 -fa "$attention"
        reported '.tokens | .prefill_bound == "arithmetic" and .limit_per_s == null
            and (.prefill_limit_per_s * ($int8 / 20e12 + $floats / 5e12) / 600 - 1 | fabs < 0.002)
            and (.prefill_of_limit_pct * .prefill_limit_per_s / .prefill_per_s - 100 | fabs < 0.1)' \
            --argjson int8 "$int8" --argjson floats "$floats"
        source=preload
    done
    total -- "$(llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -p 32 -n 0 -r 1 -ub 2
    reported '.tokens | .prefill_bound == "memory" and (.prefill_limit_per_s * $bytes / 500e9 / 2 | . > 0.95 and . < 1)' \
        --argjson bytes $(((4 * layer + 3 * forward) * 18 / 32))
}

@test "one client is bound by the memory and eight by arithmetic, and every output says so" {
    machine_has 500 4000 800
    start_server "$(model tiny)" -np 8 -c 8192
    follow -p "$SERVER" --record run.rec
    seen 'length > 1'
    complete 4 200 >/dev/null
    seen 'sum("decode") > 190 and (map(.tokens.bound // empty) | unique == ["memory"])'
    local clients=()
    for _ in {1..8}; do
        complete 4 300 >/dev/null &
        clients+=($!)
    done
    wait "${clients[@]}"
    seen 'sum("decode") > 2500'
    seen 'map(.tokens | select(.sequences_per_step > 6 and .decode > 0) | .bound) | unique == ["arithmetic"]'
    kill "$MONITOR"
    wait "$MONITOR" || true
    "$GGMLTOP" --replay run.rec -l --total >text
    grep -E '^limit +~[0-9]+% of arithmetic limit' text
    grep -E '^prefill.* ~[0-9]+% of (memory|arithmetic) limit' text
    "$GGMLTOP" --replay run.rec --report page.html
    grep -E 'the arithmetic allows [0-9]+ tokens / \([0-9]+ x ' page.html
}

@test "a GPU has no limit by the cores' peak" {
    need_vulkan
    machine_has 500 1000 1000
    GGML_VK_VISIBLE_DEVICES=0 total --bandwidth 500 -- "$(llama_bin)/llama-bench" -m "$(model tiny)" -p 32 -n 8 -r 1 -ngl 99
    reported '.tokens | .bound == "memory" and .of_limit_pct < 100 and .prefill > 0 and .prefill_limit_per_s == null'
}

# bats test_tags=clock
@test "no engine reaches the measured peak, whatever the type of its weights" {
    unset GGMLTOP_SYSFS
    has_peak() { "$GGMLTOP" --check | grep -E '^ok +arithmetic +[0-9]+ Gop/s in 8 bits \(.+\), [0-9]+ in floats'; }
    eventually has_peak
    local file
    for file in "$(model 135m)" "$(trained_model openai-community/gpt2)" "$(zoo_model qwen35moe-wide)"; do
        total -- "$(llama_bin)/llama-bench" -m "$file" -t 2 -p 256 -n 0 -r 1
        reported '(.tokens.prefill_of_limit_pct | . > 0 and . < 100) or $has_amx' \
            --argjson has_amx "$(grep -qw amx_int8 /proc/cpuinfo && echo true || echo false)"
    done
}

# bats test_tags=clock
@test "the bandwidth is measured before a launch, once, and again by --check" {
    bench 135m
    measured() { total -- "${BENCH[@]}" && remembered; }
    eventually measured
    sed -i 's/^[0-9]*/123000000000/' .cache/ggmltop/bandwidth-*
    total --record run.rec -- "${BENCH[@]}"
    reported '.tokens.bandwidth_gb_per_s == 123'
    "$GGMLTOP" -J --total --replay run.rec --bandwidth 2GB/s -o report
    reported '.tokens.bandwidth_gb_per_s == 2'
    checked() { "$GGMLTOP" --check | grep -E '^ok +bandwidth +[0-9.]+ GB/s'; }
    eventually checked
    (($(remembered) != 123000000000 && $(remembered) > 100000000))
}

# bats test_tags=clock
@test "it is not measured beside an engine that works, and is once that rests" {
    bench 135m
    spawn "${BENCH[@]:0:7}" -r 100000 >/dev/null 2>&1
    local busy=$SPAWNED
    start_server "$(model 135m)"
    follow -p "$SERVER"
    seen 'length > 5'
    "$GGMLTOP" --check | grep -E '^no +bandwidth.*busy'
    run ! remembered
    kill "$busy"
    eventually remembered
    has_limit() { complete 4 8 && holds reports 'any(.tokens.limit_per_s > 0)'; }
    eventually has_limit
    [[ -z $(pgrep -P "$MONITOR") ]]
}

@test "it is not measured where memory is short" {
    sed 's/^MemAvailable:.*/MemAvailable: 100000 kB/' /proc/meminfo >meminfo
    unshare -m sh -c 'mount --bind meminfo /proc/meminfo && "$0" --check' "$GGMLTOP" | grep -E '^no +bandwidth.*too little memory'
}

@test "a bandwidth that is no number is refused" {
    for word in fast -1 0 '' 1e9 50Gbit; do
        run -2 "$GGMLTOP" --bandwidth "$word" -n 1
        [[ $output == *'--bandwidth takes GB/s'* ]]
    done
}
