#!/usr/bin/env bats
# Layers, tensors, experts, a server's figures and the device panel, on real llama.cpp.
# shellcheck disable=SC2016,SC2034 # jq reads some variables, and helpers others

load helpers
load watching

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# bench OVERHEAD SHAPE ARGUMENT...: one report of a whole run, in total.json.
bench() {
    "$GGMLTOP" -J --total -o total.json --overhead "$1" -- \
        "$(llama_bin)/llama-bench" -m "$(model "$2")" -t 1 -r 1 --no-warmup "${@:3}" >bench.log 2>&1
}

adds_up() {
    holds total.json 'def time($phase): map(select(.phase == $phase).total_us) | add;
        .[0] as $run | all($phases | split(" ")[]; . as $phase | ($run.ops | time($phase)) as $ops |
        all($run.layers, $run.roles; time($phase) / $ops - 1 | fabs < 0.01))' --arg phases "$*"
}

@test "the layers' and the roles' times add up to the ops' within 1%" {
    bench 100 tiny -p 32 -n 64
    holds total.json '[.[0].layers[] | select(.phase == "decode").layer] | sort == [null, 0, 1, 2, 3]'
    adds_up decode prefill
    bench 1 tiny -p 0 -n 64 -r 20
    adds_up decode
}

@test "GFLOP/s and GB/s follow from the shapes" {
    bench 100 tiny -p 16 -n 16
    # Four layers of 256x768 weights, at 18 bytes for 32 of them. llama.cpp's last layer has a
    # feed-forward part only for the tokens whose output is wanted.
    holds total.json 'def near($value): . / $value - 1 | fabs < 0.01;
        [.[0].tensors[] | select(.role == "ffn_up" and .op == "MUL_MAT")] | INDEX(.phase) |
        all(.[]; .weight_type == "q4_0" and .weight_shape == "256x768") and
        (.decode | .gflop_per_s * .total_us * 1000 | near(2 * 256 * 768 * 4 * 16)) and
        (.decode | .weight_gb_per_s * .total_us * 1000 | near(256 * 768 * 18 / 32 * 4 * 16)) and
        (.prefill | .gflop_per_s * .total_us * 1000 | near(2 * 256 * 768 * (3 * 16 + 1)))'
}

@test "the weights that are repacked are those that llama.cpp says it repacks" {
    local source repack
    for source in bpf preload; do
        for repack in 1 0; do
            "$GGMLTOP" -J --total -o total.json --overhead 100 --source "$source" -- "$(llama_bin)/llama-bench" \
                -m "$(model moe)" -t 1 -r 1 -p 16 -n 4 --repack "$repack" -v >bench.log 2>&1
            holds total.json '.[0] | [.tensors[] | select(.weight_gb_per_s)] as $products |
                any($products[]; .op == "MUL_MAT_ID") and
                all($products[] | select(.op == "MUL_MAT"); .repacked == ($said != "" and .weight_type == "q4_0")) and
                all(.tensors[] | select(.weight_gb_per_s | not); .repacked == null) and
                ((.types | map(.total_us) | add) / ($products | map(.total_us) | add) - 1 | fabs < 0.001)' \
                --arg said "$(grep -E '(CPU_REPACK|AMX) model buffer' bench.log)"
        done
    done
}

@test "each token of a mixture of experts goes to two of eight in every layer" {
    bench 100 moe -p 0 -n 64
    holds total.json '.[0] | (.routers | INDEX(.layer)) as $routers | ($routers | length == 6) and
        all(.routers[]; .experts == 8 and .routed > 0 and .used > 2) and
        (.experts | group_by(.layer) |
            all((map(.chosen) | add) == 2 * $routers[.[0].layer | tostring].routed))'
}

# bats test_tags=clock
@test "a server's time to first token and sequences per step" {
    start_server "$(model tiny)" -np 4
    ENGINE=$SERVER
    watch -s 200
    await_reports 1
    complete 400 2 >answer.json
    eventually holds "$REPORTS" 'any(.tokens.first_token_ms)'
    holds "$REPORTS" 'map(.tokens.first_token_ms | numbers) | length == 1 and
        (.[0] / $answer[0].timings.prompt_ms - 1 | fabs < 0.15)' --slurpfile answer answer.json
    holds "$REPORTS" 'all(.[].tokens.sequences_per_step | numbers; . == 1)'

    local clients=()
    for _ in 1 2 3; do
        spawn complete 4 900 >/dev/null
        clients+=("$SPAWNED")
    done
    wait "${clients[@]}"
    holds "$REPORTS" 'map(.tokens) | (map(.sequences_per_step | numbers) | max == 3) and
        any(.sequences_per_step == 3 and .outside_pct > 0 and .outside_pct < 100)'
}

@test "the device panel has the kernel's figure for resident memory" {
    start_server "$(model tiny)"
    ENGINE=$SERVER
    watch -s 200
    soon '.device | INDEX(.name) | .["major faults"].unit == "events/s" and
        (.["resident memory"].value / 1024 / $kb - 1 | fabs < 0.05)' \
        --argjson kb "$(ps -o rss= -p "$SERVER")"
}
