#!/usr/bin/env bats
# --try, --tune and --load with several numbers. How often they are right is for scripts/bench.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # jq and sh read some variables; run sets stderr

load helpers

setup() {
    UNDER=()
    cd "$BATS_TEST_TMPDIR" || return
    SERVE=("$(llama_bin)/llama-server" -m "$(model tiny)" -t 1)
}

# wrap NAME PROGRAM: ./NAME notes each start in `starts`, and runs the program as its child.
wrap() {
    printf '#!/bin/sh\necho "$MARK $*" >>starts\n"%s" "$@" &\necho $$ $! >>pids\nwait $!\n' "$2" >"$1"
    chmod +x "$1"
    touch pids
}

# Prints the states of the wrappers and their programs that are still there.
states() {
    [[ ! -s pids ]] || ps -o s= -p "$(xargs <pids)" | tr t T | grep -v Z || true
}

none_is_left() {
    [[ -s pids && -z $(states) ]]
}

two_take_turns() {
    [[ $(states | wc -l) == 4 && $(states) == *T* ]]
}

@test "options that cannot work are refused, with the cause" {
    local words message
    while IFS='|' read -r words message; do
        eval "run -2 \"\$GGMLTOP\" $words"
        [[ $output == *"$message"* ]] || { echo "$words: $output" && false; }
    done <<'END'
--load 3|only to a server that ggmltop starts
--load 3 -p 1|only to a server that ggmltop starts
--load 1,2 --all|--all does not go with
--load 3 --ssh host -- true|needs ggmltop on the machine
--load 0 -- true|from 1 to 256
--load 257 -- true|from 1 to 256
--load 1.5 -- true|from 1 to 256
--load '3 users' -- true|from 1 to 256
--load 1 --load 2 -- true|give --load once
--tune|add -- COMMAND
--tune --try x -- true|only one of --try and --tune
--tune --load 1,2 -- true|one number of users
--tune --max-slowdown 5 -- true|needs --diff OLD NEW, or --try
--try -t 2 -- true|need quotes
--try -- true|needs WORDS before --
--try "-a 'x" -- true|leave a quote open
--try '-t 1' --record file -- true|--record does not go with --try
END
}

@test "a slower change fails the gate and is explained, a faster one gives the command, and a bad one is a row" {
    run -3 --separate-stderr "$GGMLTOP" -J -o result --report page.html --max-slowdown 10 -n 4 --try '--unit-us 400' \
        --try '--unit-us 20' --try=--bogus -- "$STANDIN" --unit-us 100 --steps 30
    holds result '.[0].trials | map(.verdict) == [null, "slower", "faster", "failed"]
        and map(.words) == ["", "--unit-us 400", "--unit-us 20", "--bogus"]
        and (.[1].reason | test("^decode .*MUL_MAT")) and (.[3].reason | test("status 2"))
        and .[3].decode_per_s == null and .[3].change_pct == null'
    holds result '.[0].command[1:] == ["--unit-us", "20", "--steps", "30"]'
    [[ $stderr == *'round 2 (about '*' s left)'* && $stderr == *'--unit-us 400 fails'* ]]
    grep -q -- '--unit-us 400' page.html
}

@test "a gate that could not judge does not pass, and neither does a command that fails as given" {
    run -1 "$GGMLTOP" --max-slowdown 10 --try=--bogus -n 1 -- "$STANDIN" --steps 3
    [[ $output == *'not every change could be judged'* ]]
    run -1 "$GGMLTOP" --max-slowdown 10 --try '--layers 8' -- sh -c "$STANDIN"
    [[ $output == *'would not get these words'* ]]
    run -1 "$GGMLTOP" --tune -- ./missing
    [[ $output == *'cannot run ./missing'* ]]
    run -1 "$GGMLTOP" --try '' -- true
    [[ $output == *"no step of ggml's was seen"* ]]
    run -1 "$GGMLTOP" --load 1,2 -- "$STANDIN" --steps 3
    [[ $output == *'leave out --load'* ]]
    run -1 "$GGMLTOP" --tune -n 1 -- "$STANDIN" --steps 3
    [[ $output == *"knows only llama.cpp's flags"* ]]
    wrap engine "$STANDIN"
    run -1 "$GGMLTOP" --try '' --report missing/page.html -- ./engine
    [[ $output == *missing/page.html* && ! -e starts ]]
}

@test "trials start in both orders, with their own variables, and together only if memory holds both" {
    wrap engine "$STANDIN"
    "$GGMLTOP" -n 2 --try 'MARK=new --layers 2' -- env MARK=old ./engine --layers 4 --steps 0 >text
    head -n 6 starts | cut -d ' ' -f 1,3 | xargs >order
    [[ $(<order) == 'old 4 new 2 new 2 old 4 old 4 new 2' ]]
    run ! grep 'one after the other' text
    none_is_left

    make_cgroup memory
    set_limit memory.swappiness memory.swap.max 0
    set_limit memory.limit_in_bytes memory.max 700000000
    # Each has 380 MB of cache, and the last would have 1.5 GB.
    "${UNDER[@]}" "$GGMLTOP" -J -n 2 --try '' --try '-c 262144' -- "${SERVE[@]}" -m "$(model thin)" \
        -c 49152 -np 1 >result
    holds result '.[0] | (.trials[1].verdict != "failed") and .trials[2].verdict == "failed"
        and (.trials[2].reason | test("out of memory")) and (.sentences | any(test("memory is not sure to hold two")))'
}

# bats test_tags=clock
@test "the other's turns are in no figure, under BPF or the hook" {
    local source
    for source in bpf preload; do
        "$GGMLTOP" -J -n 4 --source "$source" --try '--unit-us 125' -- "$STANDIN" --unit-us 100 --steps 0 >result
        # A step is 60 units.
        holds result '.[0] | (.sentences | any(test("one after the other")) | not) and (.trials |
            (.[0].decode_per_s | . > 158 and . < 170) and (.[1].change_pct | . > -23 and . < -17) and .[1].verdict == "slower")'
    done
}

@test "no trial is left running or stopped, however ggmltop ends" {
    local signal victims hang_up
    wrap engine "$STANDIN"
    for signal in TERM HUP KILL keepers all; do
        hang_up=--ignore-signal=HUP # as under nohup
        [[ $signal != HUP ]] || hang_up=--default-signal=HUP
        spawn env "$hang_up" "$GGMLTOP" -n 20 --try '' -- ./engine --steps 0 >text 2>errors
        eventually two_take_turns
        victims=$(pgrep -P "$SPAWNED" | xargs)
        # shellcheck disable=SC2086,SC2046 # one id a word
        case $signal in
        keepers) kill -KILL $victims ;;
        all) kill -KILL "$SPAWNED" $victims $(pgrep -x tty-keeper -P "${victims// /,}") ;;
        *) kill "-$signal" "$SPAWNED" ;;
        esac
        wait "$SPAWNED" || true
        eventually none_is_left
    done
}

@test "Ctrl-Z holds every trial, and Ctrl-C gives the best so far" {
    wrap engine "$STANDIN"
    screen_start 100 30 PS1='$ ' bash --norc
    screen_keys "$GGMLTOP -n 60 --try '--unit-us 20' -- ./engine --steps 0 --unit-us 200; echo status \$?" Enter
    eventually two_take_turns
    screen_shows 'about [0-9]+ s left: trying --unit-us 20, round 2'
    screen_keys C-z
    screen_shows Stopped
    [[ $(states | sort -u) == T ]]
    screen_keys 'fg; echo ended $?' Enter
    eventually sh -c "ps -o stat= -p $(xargs <pids | tr ' ' ,) | grep -q '^[RS]'"
    screen_keys C-c
    screen_shows 'ended 0'
    screen_has 'results so far'
    screen_has '^./engine --steps 0 --unit-us 20$'
    none_is_left
}

@test "several numbers of users give a row each and a chart, and the server's own port is left alone" {
    start_server "$(model tiny)" --metrics
    "$GGMLTOP" --load 1,4 -n 1 -J -o result --report page.html -- "${SERVE[@]}" -np 1 -c 1024 --port "$PORT"
    holds result '.[0] | .loads == 1 and (.trials | map(.users) == [1, 4] and all(.requests > 0 and .decode_per_s > 0
        and .prefill_per_s > 0 and .user_per_s > 0 and .verdict == null) and .[1].ttft_p95_ms > .[0].ttft_p50_ms)'
    curl -sf --noproxy '*' "http://127.0.0.1:$PORT/metrics" | grep -x 'llamacpp:prompt_tokens_total 0'
    grep -qi 'first token' page.html
}

@test "--tune tries the defaults, keeps context and precision, confirms its winner and shows no secret" {
    wrap serve "${SERVE[0]}"
    LLAMA_ARG_UBATCH=1 "$GGMLTOP" --tune --load 3 -n 1 -J -o result --report page.html -- ./serve -m "$(model tiny)" -t 1 -np 1 -c 1024 \
        -b 2 --no-cache-prompt -ctk f32 --api-key hunter2 2>errors
    holds result '.[0] | .loads <= 8 and .trials[0].words == "" and .trials[1].note == "defaults"
        and (.trials[-1] | .note == "confirmation" and .verdict == "faster") and (.command | index("<your-api-key>"))'
    [[ $(wc -l <starts) == $(jq .loads result) ]]
    sed -n 2p starts | grep -vE -- ' -(t|np|b|ub) |--no-cache-prompt'
    awk '{ slots = 4; for (i = 1; i < NF; i++) { if ($i == "-np") slots = $(i + 1); if ($i == "-c") context = $(i + 1) }
           if (context / slots < 1024 || !/-ctk f32/ || /-ctv/) exit 1 }' starts
    grep -q 'without LLAMA_ARG_UBATCH, so unset' errors
    run ! grep hunter2 result page.html errors
    none_is_left
    # The command works as it is printed.
    mapfile -t words < <(jq -r '.command[1:][] | sub("<your-api-key>"; "x")' result)
    start_server "$(model tiny)" "${words[@]}"
}

@test "a server that cannot be sent chats fails with its reason, also with no --load" {
    run -1 "$GGMLTOP" --try '' -- "${SERVE[0]}" -m "$(zoo_model embed-bert)" -t 1 --embeddings
    [[ $output == *'as given failed: the server'* ]]
}

@test "a server's own complaint is the reason of its row, without the key" {
    run -0 "$GGMLTOP" -n 1 --try '--api-key hunter2 --bogus' --try '-m missing.gguf' --try '-b 1' -- "${SERVE[@]}" -c 1024
    [[ $output == *'invalid argument: --bogus'* && $output == *'error loading model'* && $output != *hunter2* ]]
    [[ $output == *'SIGABRT: GGML_ASSERT('* ]]
}
