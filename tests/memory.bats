#!/usr/bin/env bats
# The memory account against llama.cpp's log, and the context that fits against a cgroup's limit.
# tests/served/memory.py has most of the checks.
# shellcheck disable=SC2016 # jq reads some variables

load helpers
load watching

setup() {
    UNDER=() ASKED=0
}

# serve MODEL [ARGUMENT...]: as start_server, under the command in UNDER. It fails if the server dies.
serve() {
    PORT=$(free_port)
    spawn "${UNDER[@]}" "$(llama_bin "${SERVER_BUILD:-}")/llama-server" -m "$1" --host 127.0.0.1 \
        --port "$PORT" -t 1 -lv 4 "${@:2}" >"$BATS_TEST_TMPDIR/server.log" 2>&1
    ENGINE=$SPAWNED
    eventually is_up_or_gone
    ! has_ended "$ENGINE"
}

is_up_or_gone() {
    has_ended "$ENGINE" || curl -sf --noproxy '*' "http://127.0.0.1:$PORT/health" >/dev/null
}

# ask PROMPT_TOKENS: as complete, with tokens that the deep models have too.
ask() {
    ASKED=$((ASKED + 1))
    jq -n --argjson size "$1" '{ prompt: [range($size) | 10 + (. + $seed) % 89], n_predict: 4,
        ignore_eos: true, logit_bias: [[100, 100]] }' --argjson seed "$ASKED" |
        curl -sf --noproxy '*' --data-binary @- "http://127.0.0.1:$PORT/completion" |
        jq -e --argjson size "$1" '.tokens_evaluated == $size' | grep -x true
}

# logged PATTERN: the bytes of the MiB that follow it on the last such line of the server's log.
logged() {
    sed -nE "s/.*$1 *([0-9.]+) MiB.*/\1/p" "$BATS_TEST_TMPDIR/server.log" | awk 'END { printf "%d", $1 * 2^20 }'
}

# has_part NAME BYTES: soon, within 2%.
has_part() {
    soon '$own > 0 and ([.memory[] | select(.name == $name).bytes] | add // 0 | . / $own - 1 | fabs < 0.02)' \
        --arg name "$1" --argjson own "$2"
}

@test "each part of the deep models is as logged, also for a monitor that comes late to an idle server" {
    check_models --source preload 'account/deep-*' 'loaded/deep-image-*' 'loaded/deep-*-bert'
}

@test "dropped prompts, a sleeping server, and what a token adds with a window, a hybrid and MLA" {
    check_models --source bpf 'memory/[!t]*'
}

@test "each part of a trained model is as logged" {
    check_models --source bpf memory/trained-gpt2
}

@test "each part is on its device, with some layers on software Vulkan" {
    need_vulkan
    # Flash attention's shaders take minutes to compile in software.
    GGML_VK_VISIBLE_DEVICES=0 check_models --source bpf loaded/deep-{image-gemma3,qwen35-wide} -- \
        -ngl 20 -fa off --no-warmup
}

@test "the prompt cache of a build whose saved states have no magic number" {
    skip_without_conda
    SERVER_BUILD=7327 serve "$(model thin)" -np 2 -c 1024
    for _ in {1..5}; do ask 200; done
    watch -s 100
    has_part prompt_cache "$(logged 'cache state: [0-9]+ prompts,')"
}

@test "with another allocator the graphs show the buffers, and the prompt cache is said to be in other" {
    need_packages libjemalloc2
    UNDER=(env "LD_PRELOAD=$(echo /usr/lib/*/libjemalloc.so.2)")
    serve "$(zoo_model qwen35-wide)"
    watch -s 100
    has_part weights "$(stat -c %s "$(zoo_model qwen35-wide)")"
    latest '.why.memory and .target.kv_bytes_per_token == null and .target.context_that_fits == null'
    ask 20
    has_part kv_cache "$(logged 'KV buffer size =')"
    has_part state "$(logged 'RS buffer size =')"
    has_part compute "$(logged 'compute buffer size =')"
    latest '(.why.memory | test("prompt cache")) and all(.memory[]; .name != "prompt_cache")'
}

# fills CONTEXT MODEL [ARGUMENT...]: a new server with that context reads a prompt that fills it.
fills() {
    serve "${@:2}" -c "$1" && ask $(($1 - 8))
}

# fits_in MEGABYTES MODEL [ARGUMENT...]
fits_in() {
    local context
    make_cgroup memory
    set_limit memory.swappiness memory.swap.max 0
    set_limit memory.limit_in_bytes memory.max $(($1 * 1000000))
    serve "${@:2}" -c 512
    watch -s 100
    await_reports 1
    ask 20
    soon '.target.context_that_fits > 512 and .memory_limits[0].limited_by == "cgroup"'
    context=$(sed -n "$(report_count)p" "$REPORTS" | jq .target.context_that_fits)
    echo "a context of $context fits"
    end_spawned
    fills "$context" "${@:2}"
    end_spawned
    if fills $((context * 3 / 2)) "${@:2}"; then false; fi
    local status=0
    wait "$ENGINE" || status=$?
    ((status == 137))
}

@test "under a cgroup's limit, the context that is said to fit can be filled, and half as much again cannot" {
    fits_in 290 "$(model 135m)" -ctk f32 -ctv f32
}
