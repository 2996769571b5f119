#!/usr/bin/env bats
# No slip on the command line loses a file.
# shellcheck disable=SC2016 # inner shells and jq have variables of their own

load helpers

DEMO=$ROOT/tests/recordings/busy.ggmltop
SHORT=$ROOT/tests/recordings/version-1.ggmltop
OUTPUTS=(-o --record --trace --prometheus --report)

setup_file() {
    need_packages python3
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    seq 5000 >earlier
}

# refused TEXT ARGUMENT...: status 2, and one line that holds the text.
refused() {
    run -2 timeout 20 "$GGMLTOP" "${@:2}"
    [[ $output == "ggmltop: "*"$1"* && ${#lines[@]} == 1 ]]
}

# on_disk FREE_KB COMMAND...: with a small disk at ./disk that holds `old`, and is copied to ./after.
on_disk() {
    mkdir -p disk
    rm -rf after
    unshare -m bash -c 'mount -t tmpfs -o size=1m none disk && cp earlier disk/old || exit 99
        cat /dev/zero >disk/filler 2>/dev/null
        truncate -s "-$0K" disk/filler
        "$@"; status=$?
        rm disk/filler; cp -r disk after; exit "$status"' "$@"
}

@test "a run that never starts keeps every old file, and leaves no new one" {
    mkdir out
    cp earlier out/old
    for option in "${OUTPUTS[@]}"; do
        for file in out/old out/new; do
            run -1 "$GGMLTOP" -J "$option" "$file" -p 2147483647
            run -127 "$GGMLTOP" -J -s 10 "$option" "$file" -- llama-sever
            run -126 "$GGMLTOP" -J "$option" "$file" -- ./earlier
        done
        cmp earlier out/old
        [[ $(ls -A out) == old ]]
    done
    run -1 "$GGMLTOP" -o out/old --record out/new --trace no/such -- true
    run -1 "$GGMLTOP" --record out/old --replay earlier
    run -1 "$GGMLTOP" -o out/old --diff "$DEMO" absent
    run -127 "$GGMLTOP" -J --trace out/new --trace-format ovni -- llama-sever
    cmp earlier out/old
    [[ $(ls -A out) == old ]]
}

@test "waiting in vain for an engine keeps the old files, and says so" {
    cp earlier reports
    cp earlier recording
    cp earlier page
    spawn unshare --pid --kill-child --mount-proc "$GGMLTOP" -J -o reports --record recording \
        --report page 2>messages
    eventually grep -q 'waiting for an inference process' messages
    kill "$(pgrep -P "$SPAWNED")"
    wait "$SPAWNED"
    cmp earlier reports
    cmp earlier recording
    cmp earlier page
    [[ $(grep -c 'is as it was' messages) == 3 ]]
}

@test "a full disk or a limit on size keeps every old file" {
    for option in "${OUTPUTS[@]}"; do
        run -1 on_disk 0 "$GGMLTOP" -J "$option" disk/old -- "$STANDIN" --steps 5
        [[ $output == *'cannot write '*'disk/old: No space left on device'* && $(ls -A after) == old ]]
        cmp earlier after/old
    done
    run -1 on_disk 0 "$GGMLTOP" -J --trace disk/old --trigger 0.001 -- "$STANDIN" --steps 5
    cmp earlier after/old
    run -1 on_disk 0 "$GGMLTOP" --diff "$DEMO" "$SHORT" -o disk/old
    cmp earlier after/old
    cp earlier old
    run -1 prlimit --fsize=1000 "$GGMLTOP" --replay "$SHORT" -J -o old
    cmp earlier old
}

@test "when -o fills the disk, the command and the recording run on, and the lines are whole" {
    spawn on_disk 60 "$GGMLTOP" -J -s 20 -o disk/reports --record recording -- \
        "$STANDIN" --start-after go --steps 20 -- touch finished 2>messages
    eventually grep -q 'No space' messages
    touch go
    wait "$SPAWNED" || ended=$?
    [[ $ended == 1 && -e finished ]]
    [[ $(grep 'No space' messages) == 'ggmltop: cannot write disk/reports: No space left on device' ]]
    "$GGMLTOP" --replay recording -J >all.json
    holds all.json 'map(.tokens.decode) | add == 20'
    [[ -s after/reports ]]
    head -n "$(wc -l <after/reports)" all.json | cmp - after/reports
}

@test "standard output on a full disk is left with whole lines too" {
    run -1 on_disk 60 sh -c '"$0" --replay "$1" -J >>disk/old' "$GGMLTOP" "$DEMO"
    (($(wc -l <after/old) > 5000))
    "$GGMLTOP" --replay "$DEMO" -J | cat earlier - >all
    head -n "$(wc -l <after/old)" all | cmp - after/old
}

@test "an old file is replaced in place: its links, owner and mode stay, also in a closed folder" {
    make_public
    mkdir "$PUBLIC/closed"
    for option in -o --record --trace; do
        install -o 65534 -m 640 earlier "$PUBLIC/closed/file"
        ln -f "$PUBLIC/closed/file" "$PUBLIC/hard"
        ln -sf closed/file "$PUBLIC/soft"
        as_nobody "$PUBLIC/ggmltop" -J "$option" "$PUBLIC/soft" -- "$PUBLIC/standin" --steps 5 >/dev/null
        [[ -L $PUBLIC/soft && $(stat -c '%u %a %h' "$PUBLIC/hard") == '65534 640 2' ]]
        case $option in
        -o) holds "$PUBLIC/hard" 'map(.tokens.decode) | add == 5' ;;
        --record) "$GGMLTOP" --replay "$PUBLIC/hard" -J --total | holds - '.[0].tokens.decode == 5' ;;
        --trace) holds "$PUBLIC/hard" '.[0].traceEvents | map(select(.cat == "step")) | length == 5' ;;
        esac
    done
}

@test "tail -f follows the reports into an old file" {
    seq 50000 >reports
    spawn tail -f reports >followed
    eventually grep -qx 50000 followed
    spawn "$GGMLTOP" --source procfs -J -s 300 -o reports -p $$
    eventually grep -q '^{"version":1' followed
}

@test "/dev/null, a FIFO and /dev/stdout are written as they are" {
    "$GGMLTOP" -J -o /dev/null --record /dev/null --trace /dev/null -- "$STANDIN" --steps 5
    [[ -c /dev/null ]]
    "$GGMLTOP" --replay "$SHORT" -J >expected
    mkfifo fifo
    spawn "$GGMLTOP" --replay "$SHORT" -o /dev/null --record fifo
    "$GGMLTOP" --replay - -J <fifo | cmp - expected
    "$GGMLTOP" --replay "$SHORT" -J -o /dev/stdout | cmp - expected
    cp earlier log
    "$GGMLTOP" --replay "$SHORT" -J -o /dev/stdout >>log
    cat earlier expected | cmp - log
}

@test "a model or a library is refused under any name, whether or not it is loaded" {
    cp "$(model tiny)" weights
    ln weights hard
    ln -s weights soft
    cp "$TEST_BIN/libstandin.so" library
    start_server "$PWD/weights"
    for option in "${OUTPUTS[@]}"; do
        for file in weights "../${PWD##*/}/weights" hard soft; do
            refused "$option will not write over $file: it is a model" -J -n 1 "$option" "$file" -p "$SERVER"
        done
        refused 'it is a program or a library' -J "$option" library -- true
    done
    complete 4 4 | holds - '.[0].tokens_predicted == 4'
    cmp weights "$(model tiny)"
    cmp library "$TEST_BIN/libstandin.so"
}

# Sets MAPPER to a process that maps the file.
map_file() {
    spawn python3 -c 'import mmap, sys, time
file = open(sys.argv[1], "r+b")
kept = mmap.mmap(file.fileno(), 0)
time.sleep(600)' "$1"
    MAPPER=$SPAWNED
    eventually grep -q "/$1\$" "/proc/$MAPPER/maps"
}

@test "any file that a process maps is refused, even if it is mapped only after the start" {
    cp earlier mapped
    spawn "$GGMLTOP" -J --trace mapped -- "$STANDIN" --start-after go --steps 5 >/dev/null 2>messages
    monitor=$SPAWNED
    eventually grep -q 'budget aside' messages
    map_file mapped
    touch go
    wait "$monitor" || ended=$?
    [[ $ended == 1 ]]
    grep -F "(pid $MAPPER) has it mapped" messages
    ln mapped hard
    for option in "${OUTPUTS[@]}"; do
        refused "(pid $MAPPER) has it mapped" -J -n 1 "$option" hard -p $$
    done
    cmp earlier mapped
}

@test "a file that the command names is refused, however it is named" {
    mkdir bin
    install earlier bin/serve
    cp earlier 'my prompt'
    ln 'my prompt' hard
    ln -s hard soft
    for option in "${OUTPUTS[@]}"; do
        for word in 'my prompt' ./hard soft '--file=my prompt' a,hard 'cat <hard;' "cat 'my prompt'"; do
            refused 'the command names it' -J "$option" hard -- touch started "$word"
        done
        refused 'the command names it' -J "$option" new.log -- touch started --log-file ./new.log
        PATH=$PWD/bin:$PATH refused 'the command names it' -J "$option" bin/serve -- serve
        refused "it is the command's input" -J "$option" hard -- touch started <soft
    done
    cmp earlier hard
    cmp earlier bin/serve
    [[ ! -e started && ! -e new.log ]]
    # A plain word is no file's name until there is such a file.
    "$GGMLTOP" -J -o run -- true run
}

@test "the words of a command for another machine name no file of this one" {
    mkdir bin
    printf '#!/bin/sh\necho unreachable >&2; exit 255\n' | tee bin/ssh >bin/adb
    chmod +x bin/*
    cp earlier old
    for way in --ssh=device --adb; do
        PATH=$PWD/bin:$PATH run -1 "$GGMLTOP" "$way" -J -o old -- cat old
        [[ $output == *unreachable* ]]
    done
    cmp earlier old
}

@test "two outputs in one file, or an output in its own input, are refused with nothing touched" {
    mkdir out
    ln -s out/n dangling
    refused '-o and --record would both write to out/./n' -o out/n --record out/./n
    refused 'would both write' --trace dangling --prometheus "$PWD/out/n"
    refused 'would both write' --record earlier --trace ./earlier
    refused 'standard output' --record - -o -
    refused 'standard output' --record - -o /dev/stdout
    refused 'standard output' -J --record /dev/stdout
    refused 'name of a file' --trace -
    [[ -z $(ls -A out) && ! -e - ]]
    cp "$SHORT" a
    # shellcheck disable=SC2094 # that is the slip
    {
        refused '--replay reads it' --replay - -o a <a
        refused '--replay reads it' --replay /dev/stdin --record a <a
        refused '--diff reads it' --diff "$DEMO" - -o a <a
        refused '--replay reads it' --replay a --report ./a
        refused '--diff reads it' --diff a "$DEMO" --report a
    }
    run -2 sh -c '"$0" --replay a -J >>a' "$GGMLTOP"
    run -2 sh -c '"$0" --replay "$1" -J --record a >>a' "$GGMLTOP" "$DEMO"
    cmp "$SHORT" a
}

# bats test_tags=clock
@test "times and percentages may have their units" {
    for time in 0.3s 300ms '300 MS' 0.005min 300; do
        "$GGMLTOP" --source procfs -p $$ -J -n 1 -s "$time" --overhead 5% >report
        holds report '.[0].interval_s | . > 0.29 and . < 0.34'
    done
    for time in 2s 2000 2000ms 2000000us; do
        run -0 "$GGMLTOP" -o /dev/null --trace slow.json --trigger "$time" -- "$STANDIN" --steps 2
        [[ $output == *'no step took longer than 2000 ms'* ]]
    done
}

@test "a near miss is told what to type" {
    cp "$SHORT" before
    while IFS='|' read -r words hint; do
        # shellcheck disable=SC2086 # several words
        refused "$hint" $words
    done <<'END'
-s 1|for seconds, type 1s
-s 0.5|for seconds, type 0.5s
-s 0,5s|such as 250ms or 1.5s
-s 5ms|from 10ms to 1h
-s 2h|from 10ms to 1h
-s 0x20|such as 250ms
--trace t --trigger 2x|such as 250ms
--overhead 0,5%|such as 2.5
-p llama-server|ggmltop -L lists
1234|type -p 1234
demo.ggmltop -J|type --replay demo.ggmltop
before|type --replay before
before after.ggmltop|type --diff before after.ggmltop
model.gguf|ggmltop -- llama-bench -m model.gguf
llama-server -m model.gguf|type -- llama-server
-m model.gguf|ggmltop -- llama-server -m MODEL
-d 2|-s 2s
-json|type --json
-J -output file|type --output
-o -J|--output needs FILE before -J
--record -- true|--record needs FILE before --
END
}

@test "-f knows the usual names of ops, and says what there is when nothing matches" {
    for pair in matmul:MUL_MAT MulMat:MUL_MAT getrows:GET_ROWS attention:FLASH_ATTN_EXT; do
        "$GGMLTOP" --replay "$DEMO" -J --total -f "${pair%:*}" >total.json 2>messages
        holds total.json '.[0].ops | map(.op) | unique == [$op]' --arg op "${pair#*:}"
        [[ ! -s messages ]]
    done
    "$GGMLTOP" --replay "$DEMO" -J -f conv >/dev/null 2>messages
    [[ $(<messages) == 'ggmltop: -f conv: nothing matches the filter; try MUL_MAT, '* && $(wc -l <messages) == 1 ]]
    "$GGMLTOP" --replay "$DEMO" --total -f conv | grep '^Ops (decode): nothing matches the filter; try MUL_MAT'
    "$GGMLTOP" --replay "$DEMO" -J --total -f ffn_up 2>messages | holds - '.[0].roles != []'
    [[ ! -s messages ]]
    "$GGMLTOP" --diff "$DEMO" "$SHORT" -f conv 2>&1 >/dev/null | grep 'no op matches -f conv'
}
