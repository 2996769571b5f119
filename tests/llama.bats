#!/usr/bin/env bats
# Real llama.cpp, against its own figures and an independent count.
# shellcheck disable=SC2016,SC2153,SC2154 # jq and sh expand their own variables; bats and helpers set others

load helpers
load measuring

# counted BIN THREADS [OPTION...]: llama-bench, with tests/reference.c inside it.
counted() {
    LD_PRELOAD=$TEST_BIN/reference-ops.so REFERENCE_OPS=ops total "${@:3}" -- \
        "$1/llama-bench" -m "$(model tiny)" -t "$2" -p 8 -n 4 -r 1
    jq --rawfile reference ops -f "$ROOT/tests/compare-ops.jq" report >errors
    holds errors '.[0] | .ops > 7 and .calls_pct == 0 and .unexpected_ops == []'
    # The warm-up is the prompt once more, and one token.
    reported ".tokens.prefill == 16 and .tokens.decode == 5 and .target.compute_threads == $2"
}

# bats test_tags=clock
@test "llama-bench's tokens are counted exactly, at its own rate" {
    base=$(realpath "$(llama_bin)"/../lib/*/libggml-base.so.0)
    for source in bpf preload; do
        total --source "$source" -- "$(llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -p 48 -n 400 -r 1 -o json
        reported '.tokens.prefill == 96 and .tokens.decode == 401 and .lost == 0'
        reported '.tokens.decode_per_s / $own[0][1].avg_ts - 1 | fabs < 0.03' --slurpfile own command.out
        reported '.target | .engine == "llama.cpp" and .model == "random-tiny.gguf" and .version == $version' \
            --arg version "${base##*.so.}"
    done
}

@test "without root, the hook counts llama.cpp as exactly" {
    make_public
    cp "$(model tiny)" "$PUBLIC/tiny.gguf"
    as_nobody "$PUBLIC/ggmltop" -J --total -o "$PUBLIC/report" -- \
        "$(public_llama_bin)/llama-bench" -m "$PUBLIC/tiny.gguf" -t 1 -p 0 -n 32 -r 1 >/dev/null
    cp "$PUBLIC/report" .
    reported '.source == "preload" and .target.name == "llama-bench" and .tokens.decode == 33'
}

@test "op counts match an independent count with 1, 2 and 4 threads" {
    for threads in 1 2 4; do
        OMP_WAIT_POLICY=passive counted "$(llama_bin)" "$threads" --overhead 100
    done
    counted "$(llama_bin)" 2 --source preload
}

# bats test_tags=clock
@test "real ops' times are those of a clock inside the engine" {
    for source in bpf preload; do
        LD_PRELOAD=$TEST_BIN/reference-ops.so REFERENCE_OPS=ops total --source "$source" --overhead 100 -- \
            "$(llama_bin)/llama-bench" -m "$(model 1b)" -t 1 -p 0 -n 16 -r 1
        jq --rawfile reference ops -f "$ROOT/tests/compare-ops.jq" report >errors
        holds errors '.[0] | .calls_pct == 0 and .share_points < 1 and .mean_pct < 10'
    done
}

@test "builds 5649, 7327 and 9222 are counted as exactly, under their own op numbers" {
    skip_without_conda
    for build in 5649 7327 9222; do
        counted "$(llama_bin "$build")" 1 --overhead 100
        counted "$(llama_bin "$build")" 1 --source preload
        # The oldest does not show its cache, so what a step reads is unknown.
        reported '(.tokens.step_bytes == null) == ($build == 5649)' --argjson build "$build"
    done
}

@test "four clients at once add up to what the server says" {
    start_server "$(model tiny)" -np 4
    follow -p "$SERVER"
    seen 'last.source == "bpf"'
    clients=()
    for client in 1 2 3 4; do
        complete $((20 * client)) $((30 + 10 * client)) >"answer.$client" &
        clients+=($!)
    done
    wait "${clients[@]}"
    prefill=$(jq -s 'map(.timings.prompt_n) | add' answer.*)
    decode=$(jq -s 'map(.timings.predicted_n - 1) | add' answer.*)
    ((prefill == 200 && decode == 216))
    kill "$MONITOR"
    wait "$MONITOR"
    seen "(sum(\"prefill\") - $prefill | fabs) <= 4 and (sum(\"decode\") - $decode | fabs) <= 4"
    seen 'any(.tokens.sequences_per_step > 1.5)'
}

# bats test_tags=clock
@test "time in syscalls is no more than the scheduler says that the threads were blocked" {
    OMP_WAIT_POLICY=passive spawn "$(llama_bin)/llama-bench" -m "$(model tiny)" -t 2 -p 0 -n 64 -r 100000 >/dev/null
    eventually grep -q '^Threads:.2' "/proc/$SPAWNED/status"
    total -p "$SPAWNED" -n 2
    reported '([.syscalls[].blocked_ms] | add // 0) <= ([.threads[].blocked_pct] | add) * 10 * .interval_s + 100'
}

# bats test_tags=clock
@test "a step that BLAS splits is one step, and its ops add up to it" {
    skip_without_conda
    total --overhead 100 -- "$(llama_bin 9222)/llama-bench" -m "$(model tiny)" -t 1 -p 256 -n 0 -r 3
    reported '.tokens.steps == 4 and any(.ops[]; .op == "[BLAS]" and .calls > 4)'
    reported '([.ops[].total_us] | add) / (.tokens.prefill / .tokens.prefill_per_s * 1e6) | . > 0.85 and . <= 1'
}

@test "with every layer on software Vulkan, the rate is the engine's own" {
    need_vulkan
    for source in bpf preload; do
        GGML_VK_VISIBLE_DEVICES=0 total --source "$source" -- "$(llama_bin)/llama-bench" \
            -m "$(model tiny)" -t 1 -ngl 99 -p 0 -n 40 -r 1 -o json --no-warmup
        reported '.tokens.decode == 40 and .split[0].share_pct > 60 and (.split[0].device | startswith("Vulkan"))'
        has_own_rate
    done
}

# clang_ggml_base FOLDER: the library as it is in Android's builds.
clang_ggml_base() {
    local version
    version=$(realpath "$(llama_bin)"/../lib/*/libggml-base.so.0)
    CC=clang CXX=clang++ build_debian_ggml "$1" ggml-base "${version##*/}" -DCMAKE_BUILD_TYPE=Release
}

@test "in a build by clang, which inlines the start of a split, a GPU's time is still its own" {
    base=$(echo "$(debian_cached "clang-$(basename "$(realpath "$(llama_bin)"/../lib/*/libggml-base.so.0)")" clang_ggml_base)"/libggml-base.so.*)
    objdump -d --disassemble=ggml_backend_sched_graph_compute_async "$base" >scheduler
    grep -q 'call' scheduler
    run ! grep 'ggml_backend_graph_compute_async' scheduler
    for source in bpf preload; do
        GGML_VK_VISIBLE_DEVICES=0 total --source "$source" -- sh -c 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"' "$base" \
            "$(llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -ngl 99 -p 0 -n 40 -r 1 -o json --no-warmup
        reported '.tokens | .decode == 40 and .outside_pct < 20'
        reported '.split[0].share_pct > 60 and op($op).calls == $each * (40 - .steps[0].unsampled)
            and (op($op).device | startswith("Vulkan"))' \
            --arg op "$([[ $source == bpf ]] && echo '[Vulkan]' || echo FLASH_ATTN_EXT)" \
            --argjson each "$([[ $source == bpf ]] && echo 1 || echo 4)"
        has_own_rate
    done
    total --source bpf -- sh -c 'LD_PRELOAD=$0 exec "$@"' "$base" \
        "$(llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -dev none -p 0 -n 40 -r 1
    reported 'op("MUL_MAT") and all(.ops[]; .device == "CPU")'
}

@test "the demo takes the llama.cpp on PATH, fills all four panels, and stops what it started" {
    mkdir bin
    ln -s "$(llama_bin)/llama-server" bin
    screen_start 80 24 sh -c "PATH='$PWD/bin':\$PATH MODEL='$(model tiny)' '$ROOT/scripts/demo'; echo status \$?; sleep 60"
    PATIENCE=90 screen_shows 'MUL_MAT'
    screen_shows 'decode +[0-9.]+k? tok/s'
    screen_shows 'llama-server +[0-9]+'
    screen_shows 'futex'
    server=$(screen_text | sed -n '1s/.*llama-server \([0-9]*\).*/\1/p')
    grep -qzFx "$PWD/bin/llama-server" "/proc/$server/cmdline"
    screen_keys q
    screen_shows 'status 0'
    has_ended "$server"
}

# bats test_tags=clock
@test "with apt alone and no terminal, the demo prints one short summary, with no fault but its queue" {
    mkdir bin
    for program in /usr/bin/* /usr/sbin/*; do [[ $program == *mamba || $program == *conda || $program == */llama-* ]] || echo "$program"; done |
        xargs -d '\n' ln -sf -t bin
    PATH=$PWD/bin run -0 --separate-stderr "$ROOT/scripts/demo"
    [[ $stderr == *"starting $(llama_bin debian)/llama-server"* ]]
    if trained_model "$CHAT_MODEL"; then
        [[ $stderr != *"random weights"* && $output == *"${CHAT_MODEL#*/}"* ]]
    fi
    [[ ${#lines[@]} -lt 60 && $(grep -c '^MUL_MAT ' <<<"$output") == [12] ]]
    # It has more users than slots. Otherwise, only the machine's other work may slow it.
    run ! grep -P '^(?!contention|queueing)[a-z-]+ +[0-9.]+m?s +[A-Z]' <<<"$output"
}

# It watches for five seconds.
# bats test_tags=clock
@test "the demo chats with random weights when it cannot download its model" {
    mkdir bin
    ln -s "$(llama_bin)/llama-server" bin
    PATH=$PWD/bin:$PATH GGMLTOP_CACHE=$PWD/cache HF_ENDPOINT=file://$PWD/nothing \
        run -0 --separate-stderr "$ROOT/scripts/demo" -J
    [[ $stderr == *"random weights"* ]]
    holds - '.[0] | .target.model == "random-135m.gguf" and .tokens.decode > 0' <<<"$output"
}

@test "the demo takes no engine from a mirror that is not signed, and replays a recording instead" {
    for suite in testing stable "$DEBIAN_BASE"; do
        folder=mirror/dists/$suite index=main/binary-$(dpkg --print-architecture)/Packages
        mkdir -p "$folder/${index%/*}"
        touch "$folder/$index"
        printf 'Suite: %s\nDate: %s\nSHA256:\n %s 0 %s\n' "$suite" "$(date -Ru)" \
            "$(sha256sum </dev/null | cut -d' ' -f1)" "$index" >"$folder/Release"
    done
    GGMLTOP_CACHE=$PWD/cache GGMLTOP_DEBIAN_MIRROR=file://$PWD/mirror run -0 --separate-stderr "$ROOT/scripts/demo"
    [[ $stderr == *"testing Release' is not signed"* && $stderr == *"replaying a recording"* ]]
    [[ ${#lines[@]} -lt 60 && $output == *MUL_MAT* ]]
}
