#!/usr/bin/env bats
# What people and scripts see of requests, from a real llama-server.
# shellcheck disable=SC2016 # jq has variables of its own

load helpers

OLD=$ROOT/tests/recordings/version-1.ggmltop

setup_file() {
    need_packages tmux jq curl
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# watch_server OPTION...: JSON reports to out.json, until stop_watching.
watch_server() {
    spawn "$GGMLTOP" -p "$SERVER" -s 200 -J -o out.json "$@" 2>messages
    WATCHER=$SPAWNED
    eventually holds out.json 'any(.tokens.requests == 0)'
}

# stop_watching REQUESTS: once so many have ended.
stop_watching() {
    eventually holds out.json "map(.tokens.requests) | add == $1"
    kill "$WATCHER"
    wait "$WATCHER"
}

# clients COUNT PROMPT_TOKENS NEW_TOKENS: all at once, until each has its answer.
clients() {
    local pids=()
    for _ in $(seq "$1"); do
        spawn complete "$2" "$3" >/dev/null
        pids+=("$SPAWNED")
    done
    wait "${pids[@]}"
}

@test "each request is in JSON, CSV, text, metrics and the timeline, and done once" {
    start_server "$(model tiny)" -np 2
    watch_server --record run --prometheus m.prom --trace trace.json
    clients 3 24 12
    stop_watching 3
    holds out.json '[.[].requests[] | select(.state == "done")] | (map(.id) | sort) == [1, 2, 3] and
        all(.prompt_tokens == 24 and .decode_tokens == 11 and .context_size == 2048)'
    holds out.json 'last.target | .slots == 2 and .context_size == 4096 and .kv_type == "f16"'
    "$GGMLTOP" --replay run -J | cmp - out.json
    [[ $("$GGMLTOP" --replay run -c | grep -cE '^[^,]*,[0-9]+,request,[123],.*,done,') == 3 ]]
    [[ $("$GGMLTOP" --replay run --total | grep -cE '^ +[123]  curl .* done .* 24 .* 11 ') == 3 ]]

    grep -E '^ggmltop_requests_total\{pid="[0-9]+"\} 3$' m.prom
    grep -E '^ggmltop_waiting_clients\{.*\} 0$' m.prom
    grep -E '^ggmltop_first_token_duration_seconds_count\{.*\} 3$' m.prom
    grep -E '^ggmltop_token_gap_seconds_bucket\{.*"\+Inf"\} 33$' m.prom

    holds trace.json '.[0].traceEvents | map(select(.cat == "step")) as $steps |
        map(select(.cat == "request")) | group_by(.id2) | length == 3 and all(
            map(.ts) == (map(.ts) | sort) and .[0].args.decode_tokens == 11 and
            (map(select(.name == "prompt" or .name == "generation") | .ph) == ["b", "e", "b", "e"]) and
            (map(select(.name == "prompt"))[1].ts as $done |
                any($steps[]; .name == "prefill" and (.ts + .dur - $done | fabs) < 1)))'
}

@test "no output has the prompt, its token ids, the answer or the API key" {
    local key=sk-7c1f09be55d2 words='quixotic zebra marmalade' ids=(731 947 613 859 521 983)
    start_server "$(model tiny)" --api-key "$key"
    watch_server --record run --prometheus m.prom --trace trace.json --history history
    for prompt in "\"$words\"" "[$(IFS=, && echo "${ids[*]}")]"; do
        curl -sf --noproxy '*' -H "Authorization: Bearer $key" "http://127.0.0.1:$PORT/completion" \
            -d "{\"prompt\": $prompt, \"n_predict\": 24, \"grammar\": \"root ::= \\\"wombat\\\"+\"}" >answer
        grep -q wombat answer
    done
    stop_watching 2
    "$GGMLTOP" --replay run -c >out.csv
    "$GGMLTOP" --replay run -l >out.txt
    # A recording is compressed, and keeps a series of numbers as zigzag varints.
    need_packages python3
    python3 - "${ids[@]}" <<'END'
import os, struct, sys, zlib
plain = b""
for path in "run", *os.scandir("history"):
    data, at = open(path, "rb").read(), 12
    while at < len(data):
        size = struct.unpack_from("<I", data, at + 1)[0]
        plain += zlib.decompress(data[at + 17:at + 17 + size])
        at += 17 + size
open("run.plain", "wb").write(plain)
ids = [int(word) for word in sys.argv[1:4]]
for numbers in ids, [2 * n for n in ids]:
    assert b"".join(bytes([n & 127 | 128, n >> 7]) for n in numbers) not in plain
END
    grep -qa llama-server run.plain
    run -1 grep -laE "$key|quixotic|zebra|marmalade|wombat|\\b${ids[0]}\\W+${ids[1]}\\W+${ids[2]}\\b" \
        out.json out.csv out.txt m.prom trace.json run.plain messages
}

@test "the screen lists a drafting server's requests, and opens one" {
    start_server "$(model thin)" -np 2 -md "$(model tiny)" --spec-type draft-simple --spec-draft-p-min 0
    screen_start 120 40 "$GGMLTOP" -p "$SERVER" -s 200 --overhead 100
    screen_shows 'no steps yet'
    clients 3 40 30
    screen_shows '^..3 +curl .* done .* 40 +29 '
    screen_has 'q4_0  fa on  kv f16  2 slots'
    screen_has 'drafts kept [0-9.]+%'
    screen_keys p p p
    screen_shows 'OP \(draft\)'
    screen_has '^..MUL_MAT '
    screen resize-window -x 45 -y 24
    screen_keys R
    screen_shows 'TOKEN GAP .* p50 [0-9]'
    screen_has '^.3 +[0-9.]+m?s .* done'
    screen_keys Enter
    screen_shows 'drafted [1-9]'
}

@test "80x24 shows who waits behind whom with no key pressed, and then who gave up" {
    start_server "$(model 135m)" -np 1
    screen_start 80 24 "$GGMLTOP" -p "$SERVER" -s 200
    screen_shows 'no steps yet'
    local post=(curl -sf --noproxy '*' -o /dev/null "http://127.0.0.1:$PORT/completion" -d)
    spawn "${post[@]}" "$(completion_request 8 4000)" --interface 127.0.0.2
    local first=$SPAWNED
    screen_shows '^ 1 +127.0.0.2 .* decode +decode '
    spawn "${post[@]}" "$(completion_request 8 2)" --interface 127.0.0.3
    screen_shows '^ 2 +127.0.0.3 .*░ behind 1 +waiting '
    [[ $(screen_text | grep -oE '^ [12] +127|^ (TOKENS|OP|TID) | SYSCALL ' | xargs) == '2 127 1 127 TOKENS OP TID SYSCALL' ]]
    kill "$first"
    screen_shows '^ 2 +127.0.0.3 .* done '
    screen_keys R
    screen_shows '^.127.0.0.2 +curl +1 .* [0-9.]+m?s *$'
    screen_keys j Enter
    screen_shows 'Cancelled by its client'
    screen_has 'from 127.0.0.2 \(curl\)'
}

@test "a recording from before requests shows them as unknown, and still compares" {
    "$GGMLTOP" --replay "$OLD" -J --prometheus m.prom >out.json
    holds out.json 'any(.tokens.decode > 0) and all(.requests == [] and
        ([(.tokens | .cached, .cached_pct, .drafted, .accepted, .requests, .waiting, .queue_ms, .gap_p50_ms),
          (.target | .build, .slots, .context_size, .kv_type)] | all(. == null)))'
    grep -q tokens_total m.prom
    run -1 grep -E 'requests_total|cached|waiting|token_gap|first_token_duration' m.prom
    "$GGMLTOP" --diff "$OLD" "$OLD" -f matmul | grep '^MUL_MAT '
    screen_start 80 24 "$GGMLTOP" --replay "$OLD"
    screen_shows 'MUL_MAT'
    screen_keys R
    screen_shows 'Requests were not measured'
}

@test "64 clients add little to a recording" {
    start_server "$(model tiny)" -np 64 -c 16384
    watch_server --record run
    clients 64 16 40
    stop_watching 64
    # Whole, the 64 rows alone would take 21 kB in each snapshot.
    (($(wc -c <run) < 5000 * $(wc -l <out.json)))
}

@test "with --total, a wrapper gets a report only if it leads to no engine" {
    "$GGMLTOP" -J --total -s 100 -o out.json -- sh -c 'sleep 4; "$@"; sleep 0.3' - "$STANDIN" --steps 100 --pause-ms 10
    holds out.json 'map(.target.name) == ["standin"]'
    "$GGMLTOP" -J --total -s 100 -o out.json -- sleep 4
    holds out.json 'map(.target.name) == ["sleep"]'
}
