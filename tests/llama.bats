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

@test "llama-bench's tokens are counted exactly, at its own rate" {
    for source in bpf preload; do
        total --source "$source" -- "$(llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -p 48 -n 400 -r 1 -o json
        reported '.tokens.prefill == 96 and .tokens.decode == 401 and .lost == 0'
        reported '.tokens.decode_per_s / $own[0][1].avg_ts - 1 | fabs < 0.03' --slurpfile own command.out
        reported '.target | .engine == "llama.cpp" and .model == "random-tiny.gguf" and .version == "0.12.0"'
    done
}

@test "op counts match an independent count with 1, 2 and 4 threads" {
    for threads in 1 2 4; do
        OMP_WAIT_POLICY=passive counted "$(llama_bin)" "$threads" --overhead 100
    done
    counted "$(llama_bin)" 2 --source preload
}

@test "builds 5649 and 7327 are counted as exactly, under their own op numbers" {
    for build in 5649 7327; do
        counted "$(llama_bin "$build")" 1 --overhead 100
        counted "$(llama_bin "$build")" 1 --source preload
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

@test "time in syscalls is no more than the scheduler says that the threads were blocked" {
    OMP_WAIT_POLICY=passive spawn "$(llama_bin)/llama-bench" -m "$(model tiny)" -t 2 -p 0 -n 64 -r 100000 >/dev/null
    eventually grep -q '^Threads:.2' "/proc/$SPAWNED/status"
    total -p "$SPAWNED" -n 2
    reported '([.syscalls[].blocked_ms] | add // 0) <= ([.threads[].blocked_pct] | add) * 10 * .interval_s + 100'
}

@test "a step that BLAS splits is one step, and its ops add up to it" {
    total --overhead 100 -- "$(llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -p 256 -n 0 -r 3
    reported '.tokens.steps == 4 and any(.ops[]; .op == "[BLAS]" and .calls > 4)'
    reported '([.ops[].total_us] | add) / (.tokens.prefill / .tokens.prefill_per_s * 1e6) | . > 0.85 and . <= 1'
}

@test "with every layer on software Vulkan, the rate is the engine's own" {
    need_packages mesa-vulkan-drivers libvulkan1
    for source in bpf preload; do
        GGML_VK_VISIBLE_DEVICES=0 total --source "$source" -- "$(llama_bin)/llama-bench" \
            -m "$(model tiny)" -t 1 -ngl 99 -p 0 -n 40 -r 1 -o json
        reported '.tokens.decode == 41 and op("[Vulkan]").share_pct > 90'
        # By the median: the warm-up step, which llama-bench leaves out, compiles the shaders.
        reported '1000 / .tokens.step_p50_ms / $own[0][0].avg_ts | . > 0.8 and . < 1.5' --slurpfile own command.out
    done
}

@test "every instruction that we find in real libraries is one that objdump finds" {
    for library in "$(llama_bin)"/../lib/lib{ggml-cpu,ggml-base}.so \
        "$(conda_env ollama 'ollama=0.24.0=cpu*')"/lib/ollama/libggml-cpu-icelake.so; do
        "$TEST_BIN/list-code" "$library" 2>refused | sort -u >ours
        objdump -d --no-show-raw-insn "$library" | sed -n 's/^ *\([0-9a-f]*\):\t.*/\1/p' | sort -u >theirs
        [[ $(wc -l <ours) -gt 50000 && -z $(comm -23 ours theirs) && ! -s refused ]]
    done
}

@test "the demo fills all four panels, and stops what it started" {
    screen_start 80 24 sh -c "PATH='$(llama_bin)':\$PATH MODEL='$(model tiny)' '$ROOT/scripts/demo'; echo status \$?; sleep 60"
    PATIENCE=90 screen_shows 'MUL_MAT'
    screen_shows 'decode +[0-9.]+k? tok/s'
    screen_shows 'llama-server +[0-9]+'
    screen_shows 'futex'
    server=$(screen_text | sed -n '1s/.*llama-server \([0-9]*\).*/\1/p')
    [[ -d /proc/$server/task ]]
    screen_keys q
    screen_shows 'status 0'
    has_ended "$server"
}

@test "with no terminal the demo prints a few reports, and with no engine it replays one" {
    run -0 --separate-stderr "$ROOT/scripts/demo" -J -s 300
    [[ ${#lines[@]} == 3 && $stderr == *"random weights"* ]]
    mkdir bin
    for program in /usr/bin/* /usr/sbin/*; do [[ $program == *mamba || $program == *conda || $program == */llama-* ]] || echo "$program"; done |
        xargs -d '\n' ln -sf -t bin
    PATH=$PWD/bin run -0 --separate-stderr "$ROOT/scripts/demo"
    [[ $output == *MUL_MAT* && $stderr == *"replaying a recording"* ]]
}
