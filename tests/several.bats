#!/usr/bin/env bats
# Several engines at once: below a parent or a command, and with --all.
# shellcheck disable=SC2016 # jq and the inner shells expand what is in single quotes

load helpers
load measuring

# Alone in a pid namespace, where no other engine of this machine can be found.
ALONE=(unshare --pid --fork --kill-child --mount-proc)

# Each engine's prompt and decode tokens over all reports, by the given key of `target`. A step
# that ends during a report may have its tokens in the next one.
TOKENS_BY='def tokens_by(key): map(select(.tokens | .steps + .prefill + .decode > 0)) | group_by(.target[key]) | map({
    key: (first.target[key] | tostring),
    value: [(map(.tokens | .prefill + .cached) | add), (map(.tokens.decode) | add)] }) | from_entries;'

# name_models SHAPE NAME...: copies that differ by their last byte, as ollama goes by content.
name_models() {
    local name
    mkdir models
    for name in "${@:2}"; do
        { cat "$(model "$1")" && printf %032s "$name"; } >"models/$name.gguf"
    done
}

two_standins() {
    printf '%q ' "$STANDIN" --thread-name one --steps "$1" --pause-ms 5 "${@:3}"
    printf '& '
    printf '%q ' "$STANDIN" --thread-name two --steps "$2" --pause-ms 5 --layers 2 "${@:3}"
    printf '& wait'
}

@test "a script that runs two benchmarks at once has every token of both, with BPF and with the hook" {
    local bench=("$(llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -p 0 -n 100 -r 1)
    for source in bpf preload; do
        total --source "$source" -- sh -c '"$@" & "$@" & wait' - "${bench[@]}"
        holds report 'map(select(.tokens.steps > 0) | [.source, .tokens.decode, .lost, .why.source]) ==
            [[$source, 101, 0, null], [$source, 101, 0, null]] and (map(.target.pid) | unique | length) == 2' \
            --arg source "$source"
    done
}

# ask_in_turn ASK UNLOAD NAME NAME NAME: the first model is unloaded midway, and then asked again.
# ASK prints the engine's own counts, which go to the file `counts`.
ask_in_turn() {
    local name tokens=10
    for name in "$3" "$4" "$5" "$4" unload "$5" "$3" "$4"; do
        if [[ $name == unload ]]; then
            "$2" "$3"
            seen 'any(.target | .state == "exited" and .model == $name)' --arg name "$3"
        else
            ((tokens += 7))
            "$1" "$name" "$tokens" | jq -c --arg name "$name" '{$name, counts: .}' >>counts
        fi
    done
    seen "$TOKENS_BY"'tokens_by("model") == ($counts | group_by(.name) |
        map({key: first.name, value: (map(.counts) | transpose | map(add))}) | from_entries)' \
        --slurpfile counts counts
    holds reports 'map(select(.tokens.steps > 0)) | (map(.target.pid) | unique | length) == 4 and all(.lost == 0)'
}

post() {
    curl -sf --noproxy '*' --data-binary @- "http://127.0.0.1:$PORT/$1"
}

ask_router() {
    completion_request "$2" $(($2 + 20)) | jq --arg name "$1" '.model = $name' | post completion |
        jq '.timings | [.prompt_n, .predicted_n - 1]'
}

unload_from_router() {
    echo "{\"model\": \"$1\"}" | post models/unload >/dev/null
}

@test "behind the router, each of three models has the server's own counts, under its name" {
    name_models 135m alpha beta gamma
    PORT=$(free_port)
    # A real model takes a while to load. These would begin their steps before anyone could look.
    echo 'int usleep(unsigned); void llama_numa_init(void) { usleep(500000); }' | gcc -xc -shared -fPIC -o slow.so -
    LLAMA_CACHE=$PWD/cache spawn env LD_PRELOAD="$PWD/slow.so" "$(llama_bin)/llama-server" --models-dir models \
        --offline --host 127.0.0.1 --port "$PORT" -t 1 -c 512 --no-warmup >router.log 2>&1
    local router=$SPAWNED
    eventually curl -sf --noproxy '*' "http://127.0.0.1:$PORT/health"
    follow -p "$router"
    seen "last.target | .pid == $router and .engine == \"llama.cpp\""
    ask_in_turn ask_router unload_from_router alpha beta gamma
    seen "last.target.pid != $router"
    holds reports 'map(select(.target.model == "beta").target) | last | .model_file == "beta.gguf"'
    "$GGMLTOP" -L | grep -E ' gamma$'
}

ask_ollama() {
    jq -n --arg model "$1" --argjson tokens "$2" '{$model, raw: true, stream: false,
        prompt: "\($tokens) times there was a slow token",
        options: {num_predict: $tokens, num_thread: 1, num_ctx: 256, seed: 1, temperature: 1.5}}' |
        post api/generate | tee -a answers | jq '[.prompt_eval_count, .eval_count - 1]'
}

unload_from_ollama() {
    "$OLLAMA" stop "$1" >/dev/null 2>&1
}

# bats test_tags=clock
@test "behind ollama, each of three models has its own counts, its name in ollama list and its load time" {
    skip_without_conda
    OLLAMA=$(conda_env ollama 'ollama=0.24.0=cpu*')/bin/ollama PORT=$(free_port)
    export OLLAMA_HOST=127.0.0.1:$PORT OLLAMA_MODELS=$PWD/store OLLAMA_NO_CLOUD=1
    local name names=(alpha:latest beta:8b team/gamma:q4)
    name_models tiny 0 1 2
    # A real model takes a while to read. These would begin their steps before anyone could look.
    gcc -xc -D_GNU_SOURCE -shared -fPIC -o slow.so - <<'END'
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>
static unsigned delay;
__attribute__((constructor)) static void start(int count, char **words) { delay = count > 1 && !strcmp(words[1], "runner") ? 500000 : 0; }
void *fopen(const char *path, const char *mode) {
    if (strstr(path, "/sha256-")) usleep(delay), delay = 0;
    return ((void *(*)(const char *, const char *))dlsym(RTLD_NEXT, "fopen"))(path, mode);
}
END
    HOME=$PWD spawn env LD_PRELOAD="$PWD/slow.so" "$OLLAMA" serve >serve.log 2>&1
    local server=$SPAWNED
    eventually curl -sf --noproxy '*' "http://$OLLAMA_HOST/api/version"
    for name in 0 1 2; do
        echo "FROM models/$name.gguf" >Modelfile
        "$OLLAMA" create "${names[name]}" >/dev/null 2>&1
    done
    "$OLLAMA" list | awk 'NR > 1 { print $1 }' | sort | diff - <(printf '%s\n' "${names[@]}")
    follow -p "$server"
    seen 'last.target.name == "ollama"'
    ask_in_turn ask_ollama unload_from_ollama "${names[@]}"
    holds reports 'map(select(.target.model == "beta:8b")) | last | (.target.model_file | test("^sha256-")) and
        .why.source == null and (.target.load_ms / $answers[1].load_duration * 1e6 | 0.5 < . and . < 1.5)' \
        --slurpfile answers answers
    "$OLLAMA" cp beta:8b other >/dev/null
    "$GGMLTOP" -L | grep ' beta:8b,other:latest$'
}

@test "a launched model's load time ends at its first step" {
    total -- "$(llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -p 0 -n 100 -r 3
    reported '.target.model == "random-tiny.gguf" and .target.load_ms > 0 and
        .target.load_ms + (.steps | map(.total_ms) | add) <= 1000 * .interval_s + 50'
}

# bats test_tags=clock
@test "an engine that is found after its first steps says so, and one that was there before does not" {
    spawn sh -c '"$0" --steps 5 --linger 1 --thread-name before & until [ -e go ]; do sleep 0.05; done
        "$0" --steps 5 --linger 1 --thread-name late >log; true' "$STANDIN"
    local parent=$SPAWNED
    eventually pgrep -x -P "$parent" before
    eventually grep -q libstandin "/proc/$(pgrep -x -P "$parent" before)/maps"
    follow -p "$parent"
    seen 'last.target.name == "before"'
    PORT=$(free_port)
    spawn "$GGMLTOP" -p "$parent" -s 200 --listen "$PORT" 2>service.log
    eventually sh -c 'curl -sf --noproxy "*" "$0" | grep process=.before' "http://127.0.0.1:$PORT/metrics"
    kill -STOP "$MONITOR" "$SPAWNED"
    touch go
    eventually grep -q 'done' log
    sleep 0.3
    kill -CONT "$MONITOR" "$SPAWNED"
    eventually grep 'not all tokens from late .*first steps may be missing' service.log
    seen 'any(.target.name == "late" and (.why.source // "" | test("first steps may be missing")))'
    holds reports 'all(.[] | select(.target.name == "before"); .why.source == null)'
}

@test "an engine is traced no longer once it has begun, while the script goes on starting programs" {
    follow -- sh -c '"$0" --steps 0 --pause-ms 5 & while sleep 0.2; do :; done' "$STANDIN"
    seen 'sum("decode") > 0'
    eventually grep -x 'TracerPid:.0' "/proc/$(jq -s last.target.pid reports)/status"
}

@test "--all has each engine as they come and go, and -n counts intervals" {
    cat >scene <<END
"$STANDIN" --steps 0 --pause-ms 20 --thread-name early &
"$STANDIN" --start-after never --thread-name idle & idle=\$!
until grep -q libstandin /proc/\$idle/maps; do sleep 0.05; done
"$GGMLTOP" --all -J -s 200 -o reports 2>messages &
until [ -s reports ]; do sleep 0.05; done
"$GGMLTOP" --all -J -s 100 -n 3 >three
for name in late later; do "$STANDIN" --start-after go --steps 30 --thread-name \$name & done
wait
END
    spawn "${ALONE[@]}" sh scene
    seen '[.[] | select(.source == "bpf").target.name] | unique == ["early", "idle", "late", "later"]'
    touch go
    seen "$TOKENS_BY"'map(select(.target.state == "exited").target.name) | sort == ["late", "later"]'
    seen "$TOKENS_BY"'tokens_by("name") | .late == [0, 30] and .later == [0, 30] and .idle == null and .early[1] > 0'
    holds three 'map(.target.name) | sort == ["early", "early", "early", "idle", "idle", "idle"]'
    run ! grep waiting messages
}

@test "engines that have come and gone leave no descriptor or BPF object behind" {
    spawn sh -c 'until [ -e go ]; do sleep 0.05; done
        for _ in 1 2 3 4; do "$0" --start-after run --steps 3 & done; wait; exec sleep 600' "$STANDIN"
    follow -p "$SPAWNED"
    held() { bpf_objects "$MONITOR" | wc -l; }
    seen 'length > 0'
    touch go
    seen 'map(select(.source == "bpf").target.pid) | unique | length == 4'
    local many
    many=$(held)
    touch run
    seen 'sum("decode") == 12'
    # One instrument stays loaded, for the next engine.
    holds_one() { (($(held) * 4 < many && $(find "/proc/$MONITOR/fd" -mindepth 1 | wc -l) < 30)); }
    eventually holds_one
}

@test "our CPU time is split equally among the engines" {
    follow -- sh -c '"$0" --steps 0 --pause-ms 20 --idle-threads 300 --churn 1 --thread-name many &
        "$0" --steps 0 --pause-ms 20 --thread-name few & wait' "$STANDIN"
    seen '[("few", "many") as $name | map(select(.target.name == $name)) | length] | min >= 13'
    kill -STOP "$MONITOR"
    # The same ten intervals of each. The monitor may have stopped between the two reports of one.
    holds reports 'def charged(name): map(select(.target.name == name) | .overhead.monitor_cpu_pct / 100 * .interval_s) | add;
        any(.[-20:], .[-21:-1];
            (charged("few") / charged("many") - 1 | fabs) < 0.02 and charged("few") + charged("many") < $all / 1e9)' \
        --argjson all "$(cat "/proc/$MONITOR"/task/*/schedstat | awk '{ ns += $1 } END { printf "%.0f", ns }')"
}

@test "text, CSV, a replay and a timeline keep engines apart" {
    "$GGMLTOP" -J -s 100 -o reports --record run.rec --trace trace.json -- sh -c "$(two_standins 40 60)" >/dev/null
    holds reports "$TOKENS_BY"'tokens_by("name") == {"one": [0, 40], "two": [0, 60]}'
    "$GGMLTOP" --replay run.rec -J | cmp - reports
    [[ $("$GGMLTOP" --replay run.rec --total | grep -cE '^decode .* count (40|60) ') == 2 ]]
    "$GGMLTOP" --replay run.rec -c --total | awk -F, 'NR == 1 { while ($++at != "calls"); }
        $3 == "op" && $4 == "ADD" { print $2, $at }' | sort >csv
    jq -r 'select(.target.state == "exited").target | "\(.pid) \({"one": 160, "two": 120}[.name])"' reports |
        sort | diff - csv
    jq -r '[.traceEvents[] | select(.name == "ADD").pid] | group_by(.)[] | "\(first) \(length)"' trace.json |
        sort | diff - csv
}

@test "a slow step is saved with its own engine's steps alone" {
    "$GGMLTOP" -J -o reports --trace slow.json --trigger 400 -- sh -c \
        '"$0" --steps 150 --pause-ms 5 & "$0" --steps 12 --stall-at 10 --stall-ms 500 --layers 1 & wait' "$STANDIN"
    jq -e '[.traceEvents[] | select(.cat == "step")] |
        length > 1 and (map(.pid) | unique | length) == 1 and any(.dur > 400000)' slow.json
}

@test "--diff compares each model with itself, and names one that has no partner" {
    name_models tiny a b c
    record() {
        "$GGMLTOP" -o /dev/null -s 50 --record "$1" -- sh -c '
            for run; do "$0" -m "models/${run%:*}.gguf" -t 1 -p 0 -n "${run#*:}" -r 1 & done; wait' \
            "$(llama_bin)/llama-bench" "${@:2}" >/dev/null 2>&1
    }
    record old.rec a:20 b:30
    record new.rec c:10 b:50 a:40
    "$GGMLTOP" --diff old.rec new.rec -J >diff.json 2>errors
    holds diff.json 'map([.runs[].model, (.tokens[0] | .old_tokens, .new_tokens)]) | sort ==
        [["a.gguf", "a.gguf", 21, 41], ["b.gguf", "b.gguf", 31, 51]]'
    grep -q 'c.gguf is only in new.rec' errors
    "$GGMLTOP" --diff old.rec new.rec -c >diff.csv
    [[ $(grep -c ^panel, diff.csv) == 1 && $(grep -cE '^op,MUL_MAT,.*,[ab]\.gguf,' diff.csv) == 2 ]]
}

# bats test_tags=clock
@test "the screen has a row for each, and follows the busiest until the user chooses" {
    screen_start 100 30 "$GGMLTOP" -s 200 --record run.rec -- sh -c '
        "$0" --start-after first --steps 0 --thread-name first & echo $! >first.pid
        "$0" --start-after second --steps 0 --unit-us 10 --thread-name second & wait' "$STANDIN"
    screen_shows '^.first +[0-9]+ +idle '
    screen_shows '^.second +[0-9]+ +idle '
    touch second
    screen_shows '^ ggmltop +second '
    screen_shows '^.second +[0-9]+ +decode +[0-9]'
    screen_shows '^.MUL_MAT .*%'
    screen_keys n
    screen_shows '^ ggmltop +first '
    sleep 0.6
    screen_has '^ ggmltop +first '
    run ! screen_has '^.MUL_MAT'
    # A timeline that waits for one engine costs the other nothing.
    screen_keys T b
    screen_shows '^ ggmltop +second '
    sleep 1
    screen_has 'traced [0-9]{1,2}\.[0-9]%'
    kill "$(<first.pid)"
    screen_shows '^.first +[0-9]+ +exited '
    pane=$(screen display -p '#{pane_pid}')
    screen_keys q
    eventually has_ended "$pane"

    screen kill-server
    screen_start 100 30 "$GGMLTOP" --replay run.rec
    screen_keys '}'
    screen_shows '^.first +[0-9]+ +exited '
    screen_shows '^ ggmltop +second '
}

@test "-L -p lists that process and the engines below it, and no other" {
    spawn "$STANDIN" --steps 1 --linger 1 >outside.log
    local outside=$SPAWNED
    spawn sh -c "$(two_standins 1 1 --linger 1)" >below.log
    eventually sh -c '[ "$(cat outside.log below.log | grep -c done)" = 3 ]'
    listed() { "$GGMLTOP" -L -p "$1" | awk 'NR > 1 { print $1 }' | sort; }
    diff <(listed "$SPAWNED") <(pgrep -P "$SPAWNED" | sort)
    [[ $(listed "$outside") == "$outside" ]]
    run -1 "$GGMLTOP" -L -p 4194304
    [[ $output == *'there is no process'* ]]
}

@test "--all goes with no pid, command or recording" {
    for arguments in '-p 1' '-- true' '--replay x'; do
        # shellcheck disable=SC2086 # several words
        run -2 "$GGMLTOP" --all $arguments
        [[ $output == *--all* ]]
    done
}
