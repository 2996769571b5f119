#!/usr/bin/env bats
# --ssh with real ssh, against a real sshd on loopback.
# shellcheck disable=SC2016 # jq and the device's shell expand what is in single quotes

load helpers
load devices
load sshd

setup_file() {
    need_static "$(uname -m)"
    start_sshd
    cp "$STANDIN" "$TEST_BIN/libstandin.so" "$DEVICE"
}

teardown_file() {
    stop_sshd
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    FOR_EVER=("$DEVICE/standin" --steps 0 --pause-ms 20)
}

# Whatever runs from the device's folder or in it: ggmltop's copy, the shell and the engine.
nothing_runs() {
    [[ -z $(find /proc/[0-9]*/{exe,cwd} -maxdepth 0 -lname "$DEVICE/*" 2>/dev/null) ]]
}

# wrap_ssh SCRIPT: puts an ssh on PATH whose text is SCRIPT, in which $real is the one before.
wrap_ssh() {
    mkdir bin
    printf '#!/bin/bash\nreal=%q\n%s\n' "$DEVICE/bin/ssh" "$1" >bin/ssh
    chmod +x bin/ssh
    PATH=$PWD/bin:$PATH
}

# Starts to watch an engine that never ends, and sets SSH to the pid of the ssh in between.
watch_for_ever() {
    spawn "$GGMLTOP" --ssh admin@device -J -o out.json -s 200 "$@" 2>errors
    eventually holds out.json 'any(.tokens.decode > 0)'
    SSH=$(pgrep -x -P "$SPAWNED" ssh)
}

@test "real llama.cpp has the same counts over ssh as here" {
    local run=(--overhead 100 -J --total -- "$(llama_bin)/llama-bench" -m "$(model tiny)"
        -t 1 -p 16 -n 8 -r 1)
    "$GGMLTOP" -o here.json "${run[@]}" >/dev/null
    "$GGMLTOP" -o there.json --ssh root@device --record there.rec "${run[@]}" >said
    grep -q tg8 said
    holds there.json '
        def counts: [.source, .tokens.decode, .tokens.prefill, (.ops | map([.op, .phase, .calls]) | sort)];
        last.tokens.decode >= 8 and (last | counts) == ($here | last | counts)' \
        --slurpfile here here.json
    "$GGMLTOP" --replay there.rec -J --total | cmp - there.json
}

@test "a server's requests and settings come over ssh" {
    start_server "$(model tiny)" -np 2
    spawn "$GGMLTOP" --ssh root@device -p "$SERVER" -s 200 -J -o out.json --history history
    eventually holds out.json 'any(.tokens.requests == 0)'
    complete 24 12 >/dev/null
    eventually holds out.json 'last.target.slots == 2 and
        [.[].requests[] | select(.state == "done") | .prompt_tokens, .decode_tokens] == [24, 11]'
    kill "$SPAWNED"
    eventually nothing_runs
    wait "$SPAWNED"
    "$GGMLTOP" --replay history -J >kept.json
    holds kept.json '[.[].requests[] | select(.state == "done") | .prompt_tokens, .decode_tokens] == [24, 11]'
}

# bats test_tags=clock
@test "in a mix of traffic each request is as its client saw it" {
    "$ROOT/tests/check-waits" mix --shape tiny --requests 20 --seed 7 --ssh admin@device 3>&-
}

@test "the screen shows real llama.cpp, w saves here, and a lost connection keeps the figures" {
    screen_start 100 24 "$GGMLTOP" --ssh root@device -s 300 -- "$(llama_bin)/llama-bench" \
        -m "$(model tiny)" -t 1 -p 0 -n 64 -r 100000
    screen_shows '^.MUL_MAT .*%'
    screen_has root@device
    kill -KILL "$(pgrep -x -P "$(screen display -p '#{pane_pid}')" ssh)"
    screen_shows 'connection lost'
    screen_has '^.MUL_MAT .*%'
    screen_keys w
    screen_shows 'ggmltop-.*\.csv'
    screen_keys '['
    screen_shows 'PAST: .* llama-bench'
    grep -q ',op,MUL_MAT,' ggmltop-*.csv
    eventually nothing_runs
}

@test "sudo gives BPF, and the command has the login's user, folder and environment" {
    local report='id -u; pwd; echo "$HOME $TMPDIR $PATH"'
    "$GGMLTOP" --ssh admin@device -J -o out.json --overhead 100 -- \
        sh -c "$report"'; exec "$@"' - "$DEVICE/standin" "${KNOWN_RUN[@]}" >said
    has_known_counts out.json bpf
    [[ $(<said) == "$(ssh -q admin@device "$report")"$'\nstandin: done' ]]
}

@test "without sudo, a command is measured with the preload hook" {
    "$GGMLTOP" --ssh guest@device -J -o out.json -- "$DEVICE/standin" "${KNOWN_RUN[@]}"
    has_known_counts out.json preload
}

@test "arguments, both output streams and the exit status arrive unchanged" {
    local words=('' 'a b' "it's" '"' '$(touch x)' '`id`' '*' '~' $'two\nlines' $'\xff\e[2J' \\ -- --ssh
        "$(printf %020000d 7)") status=0
    "$GGMLTOP" --ssh admin@device -J -o out.json -- \
        sh -c 'printf "%s\0" "$@"; seq 100000; echo oh >&2; exit 42' - "${words[@]}" >said 2>errors || status=$?
    ((status == 42))
    holds out.json 'last.target | .end == "exit" and .exit_status == 42'
    { printf '%s\0' "${words[@]}" && seq 100000; } | cmp - said
    grep -qx oh errors
}

@test "errors that lag behind the exit status arrive too" {
    wrap_ssh 'exec "$real" "$@" 2> >(while read -r line; do sleep 0.6; echo "$line"; done >&2)'
    run -42 --separate-stderr "$GGMLTOP" --ssh admin@device -J -o out.json -- sh -c 'echo oh >&2; exit 42'
    # shellcheck disable=SC2154 # run sets it
    grep -x oh <<<"$stderr"
}

@test "-L, -p, --functions, --event and --check apply to the device" {
    spawn "${FOR_EVER[@]}"
    eventually grep -q libstandin "/proc/$SPAWNED/maps"
    "$GGMLTOP" --ssh admin@device -L | grep -E "^ *$SPAWNED "
    "$GGMLTOP" --ssh admin@device -p "$SPAWNED" -J -n 2 -s 500 --functions \
        --event sched:sched_switch >out.json
    holds out.json 'length == 2 and all(.target.pid == $pid) and any(.tokens.decode > 0) and
        any(.functions | length > 0) and any(.events[] | .name == "sched:sched_switch" and .count > 0)' \
        --argjson pid "$SPAWNED"
    kill -0 "$SPAWNED"
    "$GGMLTOP" --ssh admin@device --check | grep -E '^ok +BPF'
    "$GGMLTOP" --ssh guest@device --check | grep -E '^no +BPF.*sudo'
}

@test "the device's own errors come back in one line" {
    run -1 "$GGMLTOP" --ssh guest@device -p 4194303
    [[ ${#lines[@]} == 1 && $output == 'ggmltop: guest@device: '*4194303* ]]
    run ! "$GGMLTOP" --ssh guest@device -- no-such-engine
    [[ ${#lines[@]} == 1 && $output == *no-such-engine* ]]
}

@test "the copy is sent once, again when it differs, and kept where only its user can write" {
    local store=$DEVICE/guest/.cache/ggmltop first
    "$GGMLTOP" --ssh guest@device -L
    first=$(stat -c '%n %i %y' "$store"/ggmltop-*)
    cmp "$store"/ggmltop-* "$GGMLTOP_STATIC_DIR/ggmltop-$(uname -m)"
    [[ $(stat -c %a "$store" "$store"/ggmltop-*) == $'700\n700' ]]
    "$GGMLTOP" --ssh guest@device -L
    [[ $(stat -c '%n %i %y' "$store"/ggmltop-*) == "$first" ]]

    cp "$GGMLTOP_STATIC_DIR/ggmltop-$(uname -m)" .
    echo another build >>"ggmltop-$(uname -m)"
    GGMLTOP_STATIC_DIR=. "$GGMLTOP" --ssh guest@device -L
    cmp "$store"/ggmltop-* "ggmltop-$(uname -m)"
}

@test "a folder that others can write, or that is another's, is never used" {
    local store=$DEVICE/guest/.cache/ggmltop fallback copy
    fallback=$DEVICE/tmp/ggmltop-$(stat -c %u "$DEVICE/guest")
    "$GGMLTOP" --ssh guest@device -L
    copy=$(echo "$store"/ggmltop-*)
    chmod 777 "$store"
    dd if=/dev/zero of="$copy" bs=64 count=1 conv=notrunc status=none
    "$GGMLTOP" --ssh guest@device -L
    cmp "$fallback"/ggmltop-* "$GGMLTOP_STATIC_DIR/ggmltop-$(uname -m)"

    chown root "$fallback"
    chmod 777 "$fallback"
    run -1 "$GGMLTOP" --ssh guest@device -L
    rm -rf "$store" "$fallback"
    [[ $output == *"no folder there is private"* ]]
}

@test "what a login prints does not get into the stream" {
    echo 'head -c 20000 /dev/urandom; printf "Welcome, with no newline"; echo moan >&2' \
        >"$DEVICE/guest/.bashrc"
    ssh -q guest@device true 2>/dev/null | grep -a Welcome >/dev/null
    run -0 --separate-stderr "$GGMLTOP" --ssh guest@device -J -- "$DEVICE/standin" "${KNOWN_RUN[@]}"
    rm "$DEVICE/guest/.bashrc"
    echo "$output" >out.json
    has_known_counts out.json preload
    # shellcheck disable=SC2154 # run sets it
    [[ $stderr != *Welcome* ]]
}

@test "hundreds of threads at a short interval stay under 10 kB/s, and no token is lost" {
    wrap_ssh '"$real" "$@" | tee received'
    "$GGMLTOP" --ssh admin@device -J -o out.json -s 20 -- "$DEVICE/standin" --steps 200 \
        --pause-ms 20 --layers 30 --unit-us 2 --idle-threads 200 --churn 1
    holds out.json '(map(.tokens.decode) | add) == 200 and length > 3 and
        $bytes / (map(.interval_s) | add) <= 10000' --argjson bytes "$(wc -c <received)"
}

@test "Ctrl-C gets the last report across, and ends the command" {
    screen_start 80 24 "$GGMLTOP" --ssh admin@device -J -o out.json --total -- "${FOR_EVER[@]}"
    eventually sh -c 'grep -q libstandin "/proc/$(pgrep -f "^$0")/maps"' "$DEVICE/standin"
    screen_keys C-c
    eventually holds out.json 'length == 1 and last.target.name == "standin"'
    eventually nothing_runs
}

@test "Ctrl-C reaches the device's command once, and its last words and status come back" {
    local script='trap "echo INT; left=5" INT; echo ready; left=-1
        while [ $((left -= 1)) != 0 ]; do sleep 0.1; done; echo saved; exit 7'
    for mode in --output=out --no-color; do
        rm -f status
        screen_start 80 24 bash -c 'trap : INT; "$@"; echo $? >status; exec sleep 60' - \
            "$GGMLTOP" --ssh admin@device -s 60000 "$mode" -- sh -c "$script"
        [[ $mode == --output=* ]] || { screen_shows 'q Quit' && screen_keys l; }
        screen_shows ready
        screen_keys C-c
        eventually test -s status
        [[ $(<status) == 7 && $(screen_text | grep -c 'INT$') == 1 ]]
        screen_has '^saved'
        eventually nothing_runs
    done
}

@test "the command's output stays out of -o -, and a reader that lags loses none of it" {
    "$GGMLTOP" --ssh admin@device -J -o - -- "$DEVICE/standin" "${KNOWN_RUN[@]}" >out.json 2>errors
    holds out.json 'map(.tokens.decode // 0) | add == 12'
    grep -q 'standin: done' errors
    "$GGMLTOP" --ssh admin@device -J -o out.json -- seq 200000 | { sleep 2 && cmp - <(seq 200000); }
}

@test "a broken connection is told, and ends the command with all that it started" {
    watch_for_ever -- sh -c 'trap "" TERM HUP; setsid "$@" & wait' - "${FOR_EVER[@]}"
    kill -KILL "$SSH"
    local status=0
    wait "$SPAWNED" || status=$?
    ((status == 1))
    grep -q 'lost the connection to admin@device' errors
    eventually nothing_runs
}

@test "a killed monitor leaves nothing running, here or there" {
    watch_for_ever -- "${FOR_EVER[@]}"
    local child children
    children=$(descendants "$SPAWNED")
    kill -KILL "$SPAWNED"
    for child in $children; do eventually has_ended "$child"; done
    eventually nothing_runs
}

@test "both ends give up a silent link, but not a monitor that is only stopped" {
    mkdir stopped silent
    cd stopped
    watch_for_ever -- "${FOR_EVER[@]}"
    local stopped=$SPAWNED engine
    kill -STOP "$stopped"

    cd ../silent
    watch_for_ever -- "${FOR_EVER[@]}"
    engine=$(jq -s last.target.pid out.json)
    kill -STOP "$SSH" "$SPAWNED"
    PATIENCE=60 eventually has_ended "$engine"
    kill -CONT "$SPAWNED"
    PATIENCE=60 eventually grep -q 'stopped answering' errors

    cd ../stopped
    kill -CONT "$stopped"
    kill -0 "$(jq -s last.target.pid out.json)"
    kill -TERM "$stopped"
    eventually nothing_runs
    run ! grep lost errors
}

@test "several devices run a command each, and every engine's tokens come back under its host" {
    local status=0
    "$GGMLTOP" --ssh admin@device --ssh guest@device --ssh closed -J -o out.json -s 100 --record run.rec -- \
        sh -c '"$0" --steps 30 --pause-ms 10 & "$0" --steps 50 --pause-ms 10; wait' "$DEVICE/standin" 2>errors ||
        status=$?
    ((status == 1))
    grep -q 'cannot reach closed.*Connection refused' errors
    holds out.json 'map(select(.target.host == "admin@device")) | group_by(.target.pid) |
        map(map(.tokens.decode) | add // empty) | sort == [30, 50]'
    holds out.json 'any(.target.host == "guest@device" and .source == "preload" and .tokens.decode > 0)'
    "$GGMLTOP" --replay run.rec -J | cmp - out.json
    [[ $("$GGMLTOP" --replay run.rec -c | grep -E '^[^,]*,[0-9]+,op,' | grep -cv ',[a-z]*@device,') == 0 ]]
}

@test "on one screen, a device that is slow to log in or drops holds up no other" {
    wrap_ssh 'echo $$ >"pid.${*: -2:1}"
        [[ $* != *slow* ]] || until [[ -e go ]]; do sleep 0.1; done
        [[ $* != *never* ]] || exec sleep 600
        exec "$real" "$@"'
    screen_start 120 30 PATH="$PATH" sh -c '"$@"; echo $? >status' - \
        "$GGMLTOP" --ssh root@never --ssh root@slow --ssh root@quick -s 200 -- "${FOR_EVER[@]}"
    screen_shows '^.standin +root@quick +[0-9]+ +decode +[0-9]'
    screen_shows '^ ggmltop +root@quick +standin'
    screen_has 'root@slow .* connecting'
    touch go
    screen_shows '^.standin +root@slow +[0-9]+ +decode +[0-9]'
    kill -KILL "$(<pid.root@quick)"
    screen_shows '^.standin +root@quick +[0-9]+ +lost '
    screen_shows '^ ggmltop +root@slow +standin'
    screen_has 'root@never .* connecting'
    screen_keys q
    eventually grep -x 1 status
    eventually has_ended "$(<pid.root@never)"
    eventually nothing_runs
}

@test "with several devices, -n counts intervals of all, and options for one device are refused" {
    spawn "${FOR_EVER[@]}" --thread-name shared
    "$GGMLTOP" --ssh root@one --ssh root@two --all -J -s 300 -n 6 >out.json
    holds out.json 'map(select(.target.pid == $pid)) | group_by(.target.host) | map(length) |
        length == 2 and max >= 5 and max <= 7' --argjson pid "$SPAWNED"
    for arguments in '--ssh a' '--adb=b -L' '--ssh b -p 1' '--ssh b --check'; do
        # shellcheck disable=SC2086 # several words
        run -2 "$GGMLTOP" --ssh a $arguments
    done
}

@test "a host that cannot be had gets one line that says what to do" {
    run -1 "$GGMLTOP" --ssh unknown -L
    [[ ${#lines[@]} == 1 && $output == *"Could not resolve"*"check the name"* ]]
    run -1 "$GGMLTOP" --ssh closed -L
    [[ ${#lines[@]} == 1 && $output == *"Connection refused"*"start sshd"* ]]
    run -1 "$GGMLTOP" --ssh stranger@device -L
    [[ ${#lines[@]} == 1 && $output == *"Permission denied"*ssh-copy-id* ]]
    run -1 env PATH=/nowhere "$GGMLTOP" --ssh device -L
    [[ $output == *"no ssh on PATH"*openssh-client ]]
}

@test "no binary for the device's architecture gets one line that says what to do" {
    GGMLTOP_STATIC_DIR=$PWD run -1 "$GGMLTOP" --ssh guest@device -L
    [[ ${#lines[@]} == 1 && $output == *"no static binary for $(uname -m)"*scripts/build-static* ]]
    wrap_ssh 'exec setarch linux32 sh'
    run -1 "$GGMLTOP" --ssh device -L
    [[ $output == *"is $(setarch linux32 uname -m),"*"64-bit system"* ]]
}

@test "under sudo, ssh runs as the calling user" {
    make_public
    cd "$PUBLIC"
    wrap_ssh 'id -u >&2'
    SUDO_UID=65534 SUDO_GID=65534 run -1 "$GGMLTOP" --ssh device -L
    [[ $output == *"(65534)"* ]]
}

@test "a name that could pass for an option or a command reaches neither ssh nor adb" {
    wrap_ssh 'touch ran'
    ln -s ssh bin/adb
    local arguments
    for arguments in --ssh=-oProxyCommand=true --ssh=me@-V --ssh= --adb=-d '--adb --run-as=a;b' \
        '--adb --run-as=--user' '--ssh=device --trace=file'; do
        # shellcheck disable=SC2086 # several words
        run -2 "$GGMLTOP" $arguments -n 1
        [[ ${#lines[@]} == 1 && ! -e ran ]]
    done
}
