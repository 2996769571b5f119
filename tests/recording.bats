#!/usr/bin/env bats
# --record, --replay, --diff and --prometheus.

load helpers
load metrics

KEPT=$ROOT/tests/recordings/version-1.ggmltop
DEMO=$ROOT/tests/recordings/busy.ggmltop

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# fails_with TEXT ARGUMENT...: exit status 1, and one line that holds the text.
# shellcheck disable=SC2154 # run sets stderr
fails_with() {
    run -1 --separate-stderr timeout 20 "$GGMLTOP" "${@:2}"
    [[ $stderr == *"$1"* && $stderr != *$'\n'* ]]
}

has_lines() {
    (($(wc -l <"$1") >= $2))
}

@test "a recording made as root replays as nobody with identical JSON, from either source" {
    make_public
    for source in bpf preload; do
        "$GGMLTOP" --source "$source" -J -s 100 -o live.json --record "$PUBLIC/$source" -- \
            "$(llama_bin)/llama-bench" -m "$(model moe)" -t 1 -p 32 -n 128 -r 2 >/dev/null
        holds live.json "length > 1 and (map(.tokens.decode) | add) == 257
            and .[-1].source == \"$source\" and any(.[].ops[]; .op == \"MUL_MAT_ID\")"
        as_nobody "$PUBLIC/ggmltop" --replay "$PUBLIC/$source" -J >replayed.json 2>messages
        cmp live.json replayed.json
        [[ ! -s messages ]]
    done
}

@test "text, CSV and totals replay byte for byte, also through a pipe and when -n ends the run" {
    spawn "$STANDIN" --steps 0 --prompt 16 --prompt-every 20 --pause-ms 2
    for format in -l -c '-J --total -f mul --sort calls'; do
        # shellcheck disable=SC2086 # several options
        "$GGMLTOP" -p "$SPAWNED" -s 150 -n 4 --overhead 100 $format --record run >live
        grep -q MUL_MAT live
        # shellcheck disable=SC2002,SC2086 # a pipe, not a file
        cat run | "$GGMLTOP" --replay - $format | cmp live -
    done
}

@test "a replay can be recorded again, to the same bytes" {
    "$GGMLTOP" --replay "$DEMO" --record first -J >direct.json
    "$GGMLTOP" --replay first --record second -J | cmp direct.json -
    cmp first second
}

@test "a recording is never written over by its own replay" {
    cp "$KEPT" run
    for option in --record -o --prometheus; do
        run "$GGMLTOP" --replay run -J "$option" ./run
        ((status != 0))
        cmp "$KEPT" run
    done
    run "$GGMLTOP" --diff run "$KEPT" -o run
    ((status != 0))
    cmp "$KEPT" run
}

@test "after a kill, the recording holds every report that was printed, and warns" {
    spawn "$STANDIN" --steps 0 --pause-ms 2
    spawn "$GGMLTOP" -p "$SPAWNED" -s 100 -J -o live.json --record run
    eventually has_lines live.json 3
    kill -KILL "$SPAWNED"
    wait "$SPAWNED" || true
    "$GGMLTOP" --replay run -J >replayed.json 2>messages
    cmp -n "$(wc -c <live.json)" live.json replayed.json
    grep -q 'run was cut short' messages
}

@test "a full disk stops the recording but not the reports, and what fitted replays" {
    mkdir disk
    # shellcheck disable=SC2016 # the inner shell expands them
    run -1 unshare -m bash -c 'mount -t tmpfs -o size=8k none disk
        "$0" --replay "$1" -J -o all.json --record disk/run; status=$?
        cp disk/run .; exit "$status"' "$GGMLTOP" "$DEMO"
    [[ $output == *'No space left on device'* ]]
    "$GGMLTOP" --replay "$DEMO" -J | cmp all.json -
    "$GGMLTOP" --replay run -J >replayed.json 2>messages
    has_lines replayed.json 1
    cmp -n "$(wc -c <replayed.json)" all.json replayed.json
    grep -q 'cut short' messages
}

@test "a damaged, foreign, empty or endless file gets one clear line" {
    fails_with 'is not a ggmltop recording' --replay "$STANDIN"
    fails_with 'is not a ggmltop recording' --replay /dev/zero
    fails_with 'is not a ggmltop recording' --diff "$KEPT" "$STANDIN"
    fails_with 'standard input is empty' --replay - </dev/null
    fails_with 'cannot open absent: No such file' --replay absent
    fails_with 'is a folder with no history in it' --replay .
    head -c 100 "$KEPT" >stub
    fails_with 'cut short before its first snapshot' --replay stub
    { head -c 3000 "$KEPT" && printf 'damage' && tail -c +3007 "$KEPT"; } >damaged
    fails_with 'damaged is damaged' --replay damaged
    fails_with 'damaged is damaged' --diff damaged "$KEPT"
}

@test "a recording of format version 1 opens whole, with the right values" {
    "$GGMLTOP" --replay "$KEPT" -J --total >total.json 2>messages
    [[ ! -s messages ]]
    # Every measured figure that the live run printed is still there. Later releases may print more.
    # shellcheck disable=SC2016 # jq's variables
    holds total.json '.[0] as $now | $live[0] | . as $old | del(.findings, .overhead, .why)
        | all(paths(numbers, strings, booleans); . as $at | ($now | getpath($at)) == ($old | getpath($at)))' \
        --slurpfile live "${KEPT%.*}.json"
    holds total.json '.[0] | .tokens.decode == 257 and .tokens.prefill == 96
        and (.layers | length) > 0 and (.experts | length) > 0 and (.threads | length) > 0'
}

# Its client asked for 11 to 16 tokens, of which the first comes with the prompt. Its first writer was killed.
@test "a history of format version 1 opens whole, and so do its indexes" {
    cp -r "$ROOT/tests/recordings/history-1" history
    "$GGMLTOP" --replay history -J --total >total.json 2>messages
    [[ ! -s messages ]]
    holds total.json 'map([.requests[].decode_tokens] | sort) == [[10, 11, 12, 13], [14, 15]]'
    for file in history/*; do
        printf damage | dd of="$file" bs=1 seek=100 conv=notrunc status=none
    done
    "$GGMLTOP" --replay history -J --slowest 10 >slowest.json
    holds slowest.json '.[0].requests | map(.decode_tokens) == [13, 12, 11, 14, 15, 10] and .[0].total_ms == 6.668'
    fails_with 'has a history already' --replay "$DEMO" --history history --keep 1s
    [[ $(ls history) == "$(ls "$ROOT/tests/recordings/history-1")" ]]
}

@test "the shipped recording has prompts, generation and all four panels" {
    "$GGMLTOP" --replay "$DEMO" -J --total >total.json 2>messages
    [[ ! -s messages ]]
    holds total.json '.[0] | .tokens.decode > 100 and .tokens.prefill > 100
        and any(.ops[]; .op == "MUL_MAT") and (.threads | length) > 1 and (.syscalls | length) > 0'
}

@test "the keys pause, step, seek and speed up a replay, also from a pipe" {
    # shellcheck disable=SC2016 # the inner shell expands them
    screen_start 100 30 bash -c 'cat "$1" | "$0" --replay -; echo $? >status' "$GGMLTOP" "$DEMO"
    screen_shows MUL_MAT
    screen_keys Space '{'
    screen_shows 'replay 0:01 paused'
    screen_keys . .
    screen_shows 'replay 0:03 paused'
    screen_text | grep MUL_MAT >forward
    screen_keys ']'
    screen_shows 'replay 0:13 paused'
    screen_keys ,
    screen_shows 'replay 0:12 paused'
    screen_keys '[' .
    screen_shows 'replay 0:03 paused'
    screen_text | grep MUL_MAT | cmp forward -
    screen_keys + + + + + Space
    screen_shows 'replay (0:59|1:00) x32 end'
    screen_keys , w
    screen_shows 'x32 paused'
    eventually grep -q MUL_MAT -r --include='ggmltop-*.csv' .
    screen_keys q
    eventually grep -x 0 status
}

@test "--diff of a small model and a large one puts MUL_MAT first, in every format" {
    # On a shared machine, a second thread alone may change nothing.
    local shapes=([1]=tiny [2]=135m)
    for threads in 1 2; do
        "$GGMLTOP" -J -s 250 --overhead 100 --record "t$threads" -- "$(llama_bin)/llama-bench" \
            -m "$(model "${shapes[threads]}")" -t "$threads" -p 0 -n 16 -r 1 >/dev/null 2>&1
    done
    "$GGMLTOP" --diff t1 t2 -J -o diff.json
    holds diff.json '.[0] | .ops[0].op == "MUL_MAT" and [.runs[].threads] == [1, 2]
        and (.tokens[0] | .phase == "decode" and .old_tokens == 17 and .new_tokens == 17)
        and ((.ops | map(.change_us) | add) - .tokens[0].change_us | fabs) < 1'
    "$GGMLTOP" --replay t2 -J --total >total.json
    # shellcheck disable=SC2016 # jq's variable
    holds diff.json '.[0].tokens[0].new_per_s == $total[0].tokens.decode_per_s' \
        --slurpfile total total.json
    "$GGMLTOP" --diff t1 t2 | grep -A 1 '^OP ' | grep '^MUL_MAT  *decode'
    "$GGMLTOP" --diff t1 t2 -c | grep -m 1 '^op,' | grep '^op,MUL_MAT,'
    "$GGMLTOP" --diff t1 t2 -c -f rope | grep '^op,' | cut -d, -f2 | cmp - <(echo ROPE)
}

@test "--diff of a run with itself is all noise, and one with no steps is refused" {
    "$GGMLTOP" --diff "$DEMO" "$KEPT" -J >other.json
    holds other.json '.[0].ops | any(.op == "MUL_MAT_ID" and .old_us == 0 and .verdict == "slower")'
    # shellcheck disable=SC2094 # both read it
    "$GGMLTOP" --diff "$DEMO" - -J <"$DEMO" >same.json
    holds same.json '.[0] | (.ops | length) > 10 and all(.tokens[], .ops[]; .verdict == "noise")'
    "$GGMLTOP" --source procfs -J -s 100 -n 1 -p $$ --record idle >/dev/null
    fails_with 'idle has no steps to compare' --diff idle "$KEPT"
}

# record_standin FILE OPTION...: one prompt and 40 tokens. Its ops last as long as it is told.
record_standin() {
    "$GGMLTOP" -s 100 -o /dev/null --record "$1" -- "$STANDIN" --steps 40 --prompt 16 --prompt-every 10 "${@:2}"
}

# bats test_tags=clock
@test "--max-slowdown fails a slower run after writing the comparison, and passes a faster one" {
    record_standin quick --unit-us 20
    record_standin slow --unit-us 400
    run -3 --separate-stderr "$GGMLTOP" --diff quick slow --max-slowdown 10 -J -o diff.json --report page.html
    [[ $stderr == *'decode is '*'% slower, and --max-slowdown allows 10%'*'prefill is '* ]]
    holds diff.json '.[0].tokens | map([.phase, .verdict, .matched_by]) ==
        [["decode", "slower", "size, depth"], ["prefill", "slower", "size, depth"]]'
    grep -q slower page.html
    for arguments in 'quick slow' 'quick slow --max-slowdown 99.9' 'slow quick --max-slowdown 0'; do
        # shellcheck disable=SC2086 # several arguments
        run -0 --separate-stderr "$GGMLTOP" --diff $arguments
        [[ -z $stderr ]]
    done
    run -0 --separate-stderr "$GGMLTOP" --diff slow slow --max-slowdown 1
    [[ $stderr == *'decode passes, but the noise is too large to tell'* ]]
}

# bats test_tags=clock
@test "--max-slowdown fails a run in which most steps are as fast as ever" {
    for slowing in '1 1 0 0' '1 20 0 100' '5 10 300 0' '1 160 0 700'; do
        "$GGMLTOP" -o /dev/null --record "$slowing" -- env LD_PRELOAD="$TEST_BIN/slower.so" SLOWER="$slowing" \
            "$(llama_bin)/llama-bench" -m "$(model thin)" -t 1 -p 0 -n 64 -r 8 -o json >"$slowing.json" 2>/dev/null
    done
    for slowing in '1 20 0 100' '5 10 300 0'; do
        run -3 "$GGMLTOP" --diff '1 1 0 0' "$slowing" --max-slowdown 10 -J -o diff.json
        # Slow steps take at least four times the old mean. The old p99 is no measure: it may be a traced step.
        # shellcheck disable=SC2016 # jq's variables
        holds diff.json 'def ns(run): run[0][0].avg_ns; .[0].tokens[0]
            | .new_p99_ms > ([3 * 1000 / .old_like_per_s, .old_p99_ms] | max)
            and (.step_change_pct - 100 * (ns($old) / ns($new) - 1) | fabs) < 3' \
            --slurpfile old '1 1 0 0.json' --slurpfile new "$slowing.json"
    done
    # Three stalls are too few for a verdict, but the loss is far past the limit.
    run -3 "$GGMLTOP" --diff '1 1 0 0' '1 160 0 700' --max-slowdown 10 -J -o diff.json
    holds diff.json '.[0].tokens[0].verdict == "noise"'
}

@test "--max-slowdown names a phase that it cannot judge, and is an error if it can judge none" {
    record_standin both
    record_standin tokens --prompt 0
    record_standin graphs --without-llama 1 --without-tokens 1
    run -0 --separate-stderr "$GGMLTOP" --diff both tokens --max-slowdown 100
    [[ $stderr == *'prefill is not judged'* ]]
    run -1 --separate-stderr "$GGMLTOP" --diff tokens graphs --max-slowdown 100
    [[ $stderr == *'nothing to judge'* ]]
    run -0 "$GGMLTOP" --diff graphs graphs --max-slowdown 0
}

@test "--diff begins with the settings that differ, and judges batches that have nothing in common" {
    for batch in 2 64; do
        "$GGMLTOP" -o /dev/null --record "b$batch" -- "$(llama_bin)/llama-bench" -m "$(model tiny)" \
            -t 1 -b "$batch" -p 64 -n 8 -r 2 >/dev/null 2>&1
    done
    run -0 --separate-stderr "$GGMLTOP" --diff b2 b64
    [[ ${lines[0]} == SETTING* && ${lines[1]} =~ ^batch\ +2\ +64$ && -z $stderr ]]
    "$GGMLTOP" --diff b2 b64 -J >diff.json
    holds diff.json '.[0] | .warnings == [] and all(.tokens[]; .verdict != null)
        and [.tokens[].matched_by] == ["size, depth", "nothing"]'
    "$GGMLTOP" --diff b2 b64 -c --panel settings | head -n 2 |
        diff - <(printf '%s\n' panel,name,setting,old,new setting,batch,batch,2,64)
}

@test "a recording with no step groups gets verdicts, and another model a warning" {
    "$GGMLTOP" --diff "$KEPT" "$DEMO" -J >diff.json 2>messages
    holds diff.json '.[0] | [.tokens[].verdict] == ["slower", "slower"] and .warnings[0].id == "models-differ"'
    grep 'warning: the models differ: model was random-moe.gguf, and is SmolLM2-135M-Instruct-Q8_0.gguf' messages
}

@test "promtool accepts the metrics, which have the run's totals" {
    "$GGMLTOP" -J --total -o total.json --prometheus m.prom -- \
        "$(llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -p 16 -n 32 -r 1 >/dev/null
    promtool check metrics <m.prom
    grep -E '^ggmltop_tokens_total\{pid="[0-9]+",phase="decode"\} 33$' m.prom
    grep -E '^ggmltop_step_duration_seconds_count\{.*"decode"\} 33$' m.prom
    grep -E '^ggmltop_op_duration_seconds_bucket\{.*op="MUL_MAT",le="\+Inf"\} [1-9]' m.prom
    grep -E '^ggmltop_up\{.*\} 0$' m.prom
    [[ $(echo m.prom*) == m.prom ]]
}

@test "the metrics are replaced whole, quote any name, and leave out what is unknown" {
    spawn "$STANDIN" --steps 0 --pause-ms 5 --thread-name $'a"\\\n}'
    spawn "$GGMLTOP" --source procfs -p "$SPAWNED" -s 100 -J -o live.json --prometheus m.prom
    eventually grep -q 'thread="a' m.prom
    ln m.prom first
    cp first copy
    eventually bash -c '! cmp -s copy m.prom'
    cmp first copy
    promtool check metrics <m.prom
    grep -F 'thread="a\"\\?}"' m.prom
    run -1 grep tokens_total m.prom
}

@test "a file that cannot be written is refused before the command starts" {
    mkfifo fifo
    fails_with 'no/such' -J --record no/such -- touch started
    fails_with 'no/such' -J --prometheus no/such -- touch started
    fails_with 'not a regular file' -J --prometheus fifo -- touch started
    fails_with 'no/such' --diff "$KEPT" "$KEPT" -o no/such
    [[ ! -e started && -p fifo ]]
}
