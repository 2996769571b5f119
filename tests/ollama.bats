#!/usr/bin/env bats
# ollama since 0.30, whose runner is llama-server and whose clients wait in its front. OLLAMA may name
# a real build; otherwise the front is a stand-in. The last test is of 0.24.
# shellcheck disable=SC2016 # jq's variables

load helpers
load measuring

setup_file() {
    need_packages python3
}

# serve SHAPE NAME...: ollama with such models, and a monitor on it. Sets FRONT.
serve() {
    local name ollama=${OLLAMA:-$ROOT/tests/standin/ollama}
    export OLLAMA_HOST OLLAMA_MODELS=$PWD/store OLLAMA_NO_CLOUD=1 LLAMA_SERVER
    OLLAMA_HOST=127.0.0.1:$(free_port) LLAMA_SERVER=$(llama_bin debian)/llama-server
    # The monitor is there first, and so meets the brief servers with which ollama finds devices.
    HOME=$PWD spawn sh -c 'until [ -s reports ]; do sleep 0.05; done; exec "$0" serve' "$ollama" >serve.log 2>&1
    FRONT=$SPAWNED
    follow -p "$FRONT" -s "${INTERVAL:-200}"
    eventually curl -sf --noproxy '*' "http://$OLLAMA_HOST/api/version"
    for name in "${@:2}"; do
        # ollama tells models apart by their content.
        sed "s/<unk>/$(printf %5.5s "$name")/" "$(model "$1")" >model.gguf
        echo 'FROM ./model.gguf' >Modelfile
        HOME=$PWD "$ollama" create "$name" >/dev/null 2>&1
    done
}

# ask MODEL WORDS TOKENS [JSON]: adds the answer to `answers`, with its time by the client's own clock.
# WORDS, up to 20, gives each prompt a length and a start of its own.
ask() {
    jq -n --arg model "$1" --argjson words "$2" --argjson tokens "$3" --argjson more "${4:-null}" \
        '{$model, raw: true, stream: false, prompt: ([33 + $words] | implode * $words), options: {num_predict: $tokens,
          num_thread: 1, num_ctx: 1024, seed: 1, temperature: 1.5}} * ($more // {})' |
        curl -sf --noproxy '*' -w '%{time_total}' --data-binary @- "http://$OLLAMA_HOST/api/generate" |
        jq -sc --arg model "$1" '.[-2] + {$model, total_ms: (1000 * last)} | del(.response, .context)' >>answers
}

# crowd MODEL WORDS FIRST_TOKENS TOKENS: five clients, which come during the first's answer. The second
# and fourth have theirs streamed. Adds them to CLIENTS.
crowd() {
    local i streams=(true false)
    for i in 1 2 3 4 5; do
        ask "$1" $(($2 + i)) $((i == 1 ? $3 : $4)) "{\"stream\": ${streams[i % 2]}}" 3>&- &
        CLIENTS+=($!)
        sleep 0.25
    done
}

# Writes each answer with our row for its request to `pairs`, once all have ended. A client has
# waited for all of its time that did not go into its request's steps, and our first three parts say so.
pair_up() {
    local paired='[.[] | .target.model as $model | .requests[]? | select(.state == "done") + {$model}] as $ours |
        $answers | map(. as $own | {$own, ours: ($ours | map(select(.model == "\($own.model):latest" and
            .prompt_tokens + .cached_tokens == $own.prompt_eval_count)) | last)})'
    ((!${#CLIENTS[@]})) || wait "${CLIENTS[@]}"
    seen "$paired | all(.ours)" --slurpfile answers answers
    jq -sc --slurpfile answers answers "$paired"' | .[] | .own.wait_ms = .own.total_ms -
        (.ours | .first_token_ms + 1000 * .decode_tokens / .decode_per_s) |
        .ours.wait_ms = (.ours | if .total_ms then .load_ms + .front_ms + .queue_ms else null end)' reports >pairs
}

# waits_are_true COUNT: each wait and total that is given is its client's, and at least COUNT are given.
waits_are_true() {
    holds pairs 'map(select(.ours.total_ms)) | length >= $count and all((.ours.wait_ms - .own.wait_ms | fabs < 125) and
        (.ours.total_ms - .own.total_ms | fabs) <= ([.own.total_ms / 20, 30] | max))' --argjson count "$1" ||
        { jq -c '[.own.model, .own.wait_ms, .ours.wait_ms, .own.total_ms, .ours.total_ms]' pairs && false; }
    (($1 == 1)) || holds pairs 'any(.ours.total_ms and .own.wait_ms > 1000)'
}

# The most clients that were said to wait for each model, since the last call.
most_waiting() {
    tail -n +$((${READ:-0} + 1)) reports | jq -sc 'map(select(.target.model)) | group_by(.target.model) |
        map({key: first.target.model, value: (map(.tokens.waiting) | max)}) | from_entries' >waiting
    READ=$(wc -l <reports)
}

# Five clients of one model, and while they wait, one of the other. Then the other way round.
each_model_has_its_own_queue() {
    serve 135m alpha beta
    ask alpha 1 2
    ask beta 1 2
    local one other words=1
    for one in alpha beta; do
        other=$([[ $one == alpha ]] && echo beta || echo alpha) CLIENTS=()
        : >answers
        sleep 1.5
        most_waiting
        crowd "$one" "$words" 700 50
        sleep 1.2
        ask "$other" $((words + 6)) 60
        pair_up
        waits_are_true 6
        most_waiting
        holds waiting 'first | .["\($one):latest"] == 4 and .["\($other):latest"] == 0' --arg one "$one" --arg other "$other"
        ((words += 6))
    done
}

# bats test_tags=clock
@test "a runner is ollama's, with the model's name, its settings, its counts and its load time" {
    serve 135m alpha
    ask alpha 20 30
    pair_up
    holds pairs 'first | .ours.decode_tokens == .own.eval_count - 1'
    # The warm-up is no request, and so does not take the wait for the load from this one.
    holds reports '[.[].requests[]? | select(.state == "done")] | length == 1'
    waits_are_true 1
    holds pairs 'first | .ours.largest_part == "load" or .own.load_duration / 1e6 < .own.total_ms * 0.6'
    holds pairs 'first | .ours.load_ms + .ours.front_ms - .own.load_duration / 1e6 | fabs < 125'
    holds reports 'map(select(.target.model == "alpha:latest")) | all(.target.engine == "ollama" and .why.source == null) and (last.target |
        .name == "llama-server" and (.model_file | test("^sha256-")) and .slots == 1 and .context_size == 1024 and .build > 0 and
        ($answers[0].load_duration / 1e6 - .load_ms | 0 < . and . < 1000))' --slurpfile answers answers
    "$GGMLTOP" -L -p "$FRONT" | grep -E ' ollama .* alpha:latest$'
}

# bats test_tags=clock
@test "each of two models has its own waiting clients, and their true waits" {
    each_model_has_its_own_queue
}

# bats test_tags=clock
@test "when two models are busy at once, a wait is its client's or unknown, streamed or not" {
    # A request's row is final at the first report after its end, which may be too soon to tell.
    INTERVAL=2s serve 135m alpha beta
    ask alpha 1 2
    ask beta 1 2
    : >answers
    crowd alpha 1 950 20
    crowd beta 1 200 120
    pair_up
    waits_are_true 7
    most_waiting
    holds waiting 'first | all(. <= 4)'
}

@test "reloading is found, in ollama's words" {
    serve thin alpha
    for size in 512 1024 512; do ask alpha 1 8 "{\"options\": {\"num_ctx\": $size}}"; done
    seen 'any(.[].findings[]?; .id == "reloading" and (.text | test("was 1024 and is 512, so use one num_ctx")))'
    for _ in 1 2 3; do ask alpha 1 8 '{"keep_alive": 0}'; done
    ask alpha 1 8
    seen 'any(.[].findings[]?; .id == "reloading" and (.text | test("OLLAMA_KEEP_ALIVE")))'
    # It unloads with SIGKILL, which is no lack of memory.
    holds reports 'all(.target.end != "out-of-memory")'
    ! kernel_keeps_status || holds reports 'any(.target | .model and .end == "signal" and .signal == 9)'
}

# bats test_tags=clock
@test "each of two models of ollama 0.24 has its own waiting clients, and their true waits" {
    skip_without_conda
    OLLAMA=$(conda_env ollama 'ollama=0.24.0=cpu*')/bin/ollama
    each_model_has_its_own_queue
}
