#!/usr/bin/env bats
# Stages the causes that lie in settings and requests, and takes the advice as it is worded.
# scripts/bench holds the bounds on their gains against the real gains.
# shellcheck disable=SC2016,SC2030,SC2031,SC2034,SC2153 # jq reads some variables, and helpers others

load helpers
load watching
load findings

serve() {
    end_spawned
    start_server "$@"
    ENGINE=$SERVER
    watch
    await_reports 1
}

# never ID [at-once]: in the reports so far, and in as many more as it would take to be raised.
never() {
    if [[ ${2:-} ]]; then await_reports $(($(report_count) + 2)); else works_long_enough; fi
    holds "$REPORTS" 'any(.tokens.steps > 0) and all(.[].findings[]; .id != $id)' --arg id "$1"
}

# turn FIRST_TOKEN TOKENS [SEED]: a prompt of one text, but for its first token.
turn() {
    completion_request "$2" 4 "${3:-1}" >prompt
    jq --argjson first "$1" '.cache_prompt = true | .prompt[0] = $first' prompt |
        curl -sf --noproxy '*' --data-binary @- "http://127.0.0.1:$PORT/completion" | jq .timings.prompt_n
}

@test "prompt-reprocessed: a first token that changes, but not other prompts or a chat" {
    serve "$(model tiny)" -np 1 --cache-ram 0
    turn 301 600 7
    turn 301 600 8
    turn 301 900
    [[ $(turn 301 1200) == 300 ]]
    never prompt-reprocessed at-once
    [[ $(turn 302 1200) == 1200 ]]
    named prompt-reprocessed '1199 tokens were read again, as it first differed at token 1:'
    [[ $(turn 302 1220) == 20 ]]
    clears prompt-reprocessed
    holds "$REPORTS" 'map(.tokens.reprocessed) | add == 1199'
    # Another request takes the slot.
    turn 301 600 9
    turn 302 1220
    named prompt-reprocessed 'same up to token 1200: raise --cache-ram'
}

# shared_start SEED: a prompt of 2,400 tokens, of which the first 1,500 are always the same.
shared_start() {
    { completion_request 1500 1 1 && completion_request 900 1 "$1"; } |
        jq -s '.[0] + {prompt: (map(.prompt[] % 100 + 3)), cache_prompt: true} | del(.grammar)' |
        curl -s --noproxy '*' --data-binary @- "http://127.0.0.1:$PORT/completion" | jq .timings.prompt_n
}

@test "prompt-reprocessed: a sliding window cannot go back" {
    serve "$(zoo_model gemma3)" -np 1 --ctx-checkpoints 0
    shared_start 2
    [[ $(shared_start 3) == 2400 ]]
    named prompt-reprocessed 'a sliding window cannot go back to token 1500.*use (--swa-full)'
    serve "$(zoo_model gemma3)" -np 1 --ctx-checkpoints 0 "${BASH_REMATCH[1]}"
    shared_start 2
    (($(shared_start 3) <= 900))
}

@test "prompt-reprocessed: a recurrent state cannot go back" {
    serve "$(zoo_model qwen35-wide)" -np 1
    shared_start 2
    [[ $(shared_start 3) == 2400 ]]
    named prompt-reprocessed 'a recurrent state cannot go back to token 1500.*closer checkpoints'
}

six_clients() {
    for _ in {1..6}; do keep_asking "$(completion_request 4 150 | jq '.stream = true')"; done
}

slot_contexts() {
    curl -sf --noproxy '*' "http://127.0.0.1:$PORT/slots" | jq -c 'map(.n_ctx) | unique'
}

@test "queueing: six clients and one slot, and the advice keeps each request's context" {
    serve "$(model thin)" -np 1 -c 4096
    six_clients
    named queueing '[2-5] clients wait.* for 1 slot: use (-np ([3-6]) -c [0-9]+)\.'
    local advice=${BASH_REMATCH[1]} slots=${BASH_REMATCH[2]}
    # shellcheck disable=SC2086 # the advice is several words
    serve "$(model thin)" $advice
    [[ $(slot_contexts) == '[4096]' ]]
    complete 1500 1 | jq -e '.timings.prompt_n == 1500'
    for ((; slots; slots--)); do keep_asking "$(completion_request 4 150 | jq '.stream = true')"; done
    never queueing
}

@test "the findings end with a command that runs as it is copied from the screen, and has no key" {
    local key=sk-7c1f09be55d2 line
    ln -s "$(model thin)" "it's thin.gguf"
    start_server "it's thin.gguf" -np 1 -c 512 --api-key "$key"
    screen_start 120 40 "$GGMLTOP" -p "$SERVER" -s 200 --record run
    screen_shows 'no steps yet'
    for _ in 1 2 3; do
        spawn sh -c 'while curl -sf --noproxy "*" -o /dev/null -H "$2" -d "$0" "$1"; do :; done' \
            "$(completion_request 4 150 | jq '.stream = true')" "http://127.0.0.1:$PORT/completion" \
            "Authorization: Bearer $key"
    done
    screen_keys f
    screen_shows "--load [234] "
    screen_shows '-np 3 '
    screen_text | tee screen.txt
    screen_keys q
    eventually screen_has_ended
    "$GGMLTOP" --replay run -J --total >out.json
    "$GGMLTOP" --replay run -l --total --report page.html >out.txt
    "$GGMLTOP" --replay run -c --total >out.csv
    for line in screen.txt out.{json,txt,csv}; do grep -q -- '--api-key <your-api-key>' "$line"; done
    grep -q -- '--api-key &[#a-z0-9]*;your-api-key&' page.html
    run -1 grep -l "$key" screen.txt out.{json,txt,csv} page.html
    holds out.json '.[0].advice | map(.kind) == ["command", "try"]'

    line=$(sed -n '/in one command/,/To try it/p' screen.txt | sed '1d; /^│/d; s/<your-api-key>/other/')
    end_spawned
    spawn env -C / bash -c "$line" &>server.log
    eventually curl -sf --noproxy '*' "http://127.0.0.1:$PORT/health"
    curl -sf --noproxy '*' -H 'Authorization: Bearer other' "http://127.0.0.1:$PORT/slots" |
        jq -e 'map(.n_ctx) == [512, 512, 512]'
}

@test "queueing: slots that share one cache go on sharing it" {
    serve "$(model thin)"
    six_clients
    soon '.tokens.decode > 0 and any(.findings[]; .id == "queueing")'
    named queueing 'one of 4 slots: use (-np [56] -c [0-9]+ -kvu)\.'
    # shellcheck disable=SC2086 # the advice is several words
    serve "$(model thin)" ${BASH_REMATCH[1]}
    slot_contexts | jq -e 'min >= 4096'
}

@test "bad-draft: a model whose drafts are never kept" {
    serve "$(model thin)" -np 1 -md "$(model tiny)" --spec-type draft-simple --spec-draft-p-min 0 -td 1
    keep_asking "$(completion_request 4 300)"
    named bad-draft '[0-9]% of drafted tokens are kept.*leave out -md'
    serve "$(model tiny)" --spec-type ngram-mod --spec-ngram-mod-n-match 4 --spec-ngram-mod-n-min 1 --spec-ngram-mod-n-max 8
    keep_asking "$(plain_request 4 300)"
    never bad-draft
    holds "$REPORTS" 'map(.tokens.accepted) | add > 100'
}

@test "context-shift: an answer that outgrows its context" {
    serve "$(model tiny)" -np 1 -c 256 --context-shift
    complete 4 1000 >/dev/null
    named context-shift 'context of 256 tokens.*use -c ([0-9]+)'
    serve "$(model tiny)" -np 1 -c "${BASH_REMATCH[1]}" --context-shift
    complete 4 500 >/dev/null
    never context-shift at-once
}

# start_ollama NAME...: with the models of these shapes.
start_ollama() {
    skip_without_conda
    local ollama name
    ollama=$(conda_env ollama 'ollama=0.24.0=cpu*')/bin/ollama
    export OLLAMA_HOST OLLAMA_MODELS=$PWD/models OLLAMA_NO_CLOUD=1 HOME=$PWD
    OLLAMA_HOST=127.0.0.1:$(free_port)
    spawn "${UNDER[@]}" "$ollama" serve >serve.log 2>&1
    ENGINE=$SPAWNED
    eventually curl -sf --noproxy '*' "http://$OLLAMA_HOST/api/version"
    for name; do
        echo "FROM $(model "$name")" >Modelfile
        "$ollama" create "$name" >/dev/null 2>&1
    done
}

# bats test_tags=clock
@test "contention: ollama's other model is named, and ollama is not to be stopped" {
    UNDER=(taskset -c "$CORE_A")
    start_ollama thin tiny
    local name
    for name in thin tiny; do
        spawn sh -c 'while curl -s --noproxy "*" -o /dev/null -d "$0" "$1"; do :; done' \
            "$(jq -n --arg name "$name" '{model: $name, prompt: "a", raw: true, options: {num_predict: 500, num_thread: 1}}')" \
            "http://$OLLAMA_HOST/api/generate"
    done
    watch
    soon '.target.model as $own | any(.findings[]; .id == "contention" and (.text | contains($own) | not) and
        (.text | test("the model (thin|tiny):latest takes.*ask one model at a time")))'
}

@test "reloading: ollama with two sizes of context in turn, or no keep_alive, in ollama's words" {
    local size
    start_ollama thin
    ask() {
        jq -n --argjson size "$1" --argjson stay "${2:-300}" '{model: "thin", prompt: "a", raw: true, keep_alive: $stay,
            options: {num_predict: 8, num_thread: 1, num_ctx: $size}}' |
            curl -sf --noproxy '*' -o /dev/null --data-binary @- "http://$OLLAMA_HOST/api/generate"
    }
    watch
    await_reports 1
    for size in 512 1024 512; do ask "$size"; done
    named reloading 'loaded again.*was 1024 and is 512, so use one num_ctx'
    for size in 512 512 512 512; do ask "$size"; done
    clears reloading
    ask 512 0
    ask 512 0
    ask 512
    named reloading 'raise keep_alive or OLLAMA_KEEP_ALIVE'
}

# bats test_tags=clock
@test "few-threads: one thread on two cores" {
    generate "$(model 135m)" -t 1
    watch --bandwidth 1000
    local far_from_limit=$REPORTS
    watch --bandwidth 1
    decodes
    local at_limit=$REPORTS
    REPORTS=$far_from_limit named few-threads '1 more core is idle: use -t 2'
    # No figure of the user's makes the memory a limit for a model that the cache holds.
    latest '.tokens.bandwidth_gb_per_s == null' || REPORTS=$at_limit never few-threads
}

@test "small-batch: two tokens at a time" {
    generate "$(model tiny)" -t 1 -n 0 -p 512 -b 2 -ub 2
    watch
    named small-batch '2 tokens at a time: use (-b 512 -ub 512)'
    end_spawned
    # shellcheck disable=SC2086 # the advice is several words
    generate "$(model tiny)" -t 1 -n 0 -p 512 ${BASH_REMATCH[1]}
    watch
    never small-batch
}

@test "slow-attention: a quantised cache" {
    generate "$(model tiny)" -t 1 -n 0 -p 1024 -fa 1 -ctk q8_0 -ctv q4_0
    watch
    named slow-attention 'cache of q8_0 and q4_0 .*use (-ctk f16 -ctv f16)'
    end_spawned
    # shellcheck disable=SC2086 # the advice is several words
    generate "$(model tiny)" -t 1 -n 0 -p 1024 -fa 1 ${BASH_REMATCH[1]}
    watch
    never slow-attention
}

# as_type TYPE FROM: prints the path of that model, converted.
as_type() {
    "$(llama_bin)/llama-quantize" --allow-requantize --pure "$2" "$1.gguf" "$1" 1 &>quantize.log && echo "$PWD/$1.gguf"
}

# reads_prompts MODEL [ARGUMENT...]: for ever, and watches that.
reads_prompts() {
    end_spawned
    generate "$1" -t 1 -n 0 -p 64 "${@:2}"
    watch --overhead 20
    soon 'any(.types[]; .phase == "prefill")'
}

@test "slow-kernels: weights that are not repacked, and weights that are not quantised" {
    grep -qw avx2 /proc/cpuinfo || skip "this CPU has no AVX2"
    local floats
    floats=$(as_type bf16 "$(model wide)")
    reads_prompts "$(model wide)" --repack 0
    named slow-kernels 'q4_0 weights are not repacked, and do [0-9]+ GFLOP/s.*: leave out --repack 0\.'
    reads_prompts "$floats"
    named slow-kernels 'bf16 weights have no fast kernel.*: use a (Q4_0) file, which is less precise'
    # This takes both pieces of advice.
    reads_prompts "$(as_type "${BASH_REMATCH[1]}" "$floats")"
    never slow-kernels
    # Its kernels are as slow as the first's, but no setting is to blame.
    reads_prompts "$(as_type q8_0 "$floats")"
    never slow-kernels
}

@test "debug-build: a CPU back end that is not optimised" {
    spawn "$(debug_llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -p 0 -n 64 -r 1000000 >engine.log 2>&1
    ENGINE=$SPAWNED
    watch
    decodes
    named debug-build 'CMAKE_BUILD_TYPE=Release'
    raised_only debug-build contention
}

@test "gpu-unused: -dev none beside a graphics card, but not beside one that is built in" {
    need_vulkan
    UNDER+=(env GGML_VK_VISIBLE_DEVICES=0)
    put class/drm/card0/device/uevent DRIVER=amdgpu
    put class/drm/card0/device/mem_info_vram_total $((512 << 20))
    generate "$(model tiny)" -t 1 -dev none
    watch
    local built_in=$REPORTS
    await_reports 1
    put class/drm/card0/device/mem_info_vram_total $((16 << 30))
    watch
    named gpu-unused 'AMD GPU: raise -ngl only as far as.*with no -dev none'
    REPORTS=$built_in raised_only contention
    end_spawned
    generate "$(model tiny)" -t 1 -ngl 99
    watch
    stays_healthy
}
