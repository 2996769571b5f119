#!/usr/bin/env bats
# Threads that sleep are not read one by one. Their figures must be true all the same.
# shellcheck disable=SC2016 # jq's variables

load helpers
load measuring

setup_file() {
    gcc -std=c11 -D_GNU_SOURCE -O2 -pthread -o "$BATS_FILE_TMPDIR/sleepers" "$ROOT/tests/sleepers.c"
}

all_asleep() {
    [[ $(ps -L -o stat=,comm= -p "$ENGINE" | grep -cE '^S.* (sleeper|waker)$') == 201 ]]
}

# watch_sleepers [OPTION...]: returns once ggmltop has seen them sleep. Sets ENGINE and WAKER.
watch_sleepers() {
    mkfifo orders
    spawn "$BATS_FILE_TMPDIR/sleepers" orders
    ENGINE=$SPAWNED
    eventually all_asleep
    WAKER=$(ps -L -o tid=,comm= -p "$ENGINE" | awk '$2 == "waker" { print $1 }')
    follow -p "$ENGINE" --source procfs "$@"
    seen 'length >= 2'
}

waker_switches() {
    awk '/^voluntary_ctxt/ { print $2 }' "/proc/$ENGINE/task/$WAKER/status"
}

@test "sleepers are blocked all the time, each in its call" {
    watch_sleepers
    seen 'length >= 12'
    seen 'all([.threads[] | select(.name == "sleeper" and .blocked_pct == 100 and .cpu_pct == 0)] | length == 200)'
    seen 'all(.syscalls[0] | .name == "ppoll" and .threads == 200)'
    seen 'map(.syscalls[0].blocked_ms / .interval_s / 1000) | add / length | . > 190 and . < 210'
}

@test "a sleeper that wakes for microseconds shows by the next report" {
    watch_sleepers
    before=$(waker_switches)
    echo >orders
    woke() { (($(waker_switches) > before)); }
    eventually woke
    # The report that is being made may have read the threads already.
    last=$(($(wc -l <reports) + 2))
    seen "length >= $last"
    holds reports '[.[:$last][].threads[] | select(.name == "waker")] |
        any(.cpu_pct > 0) and (map(.voluntary) | add) == $switches' \
        --argjson last "$last" --argjson switches $(($(waker_switches) - before))
}

@test "a sleeper that works has all its CPU time" {
    watch_sleepers
    echo w300 >orders
    seen 'map(.interval_s * (.threads[] | select(.name == "waker").cpu_pct) * 10) | add > 270'
    eventually all_asleep
    seen "length >= $(($(wc -l <reports) + 2))"
    seen 'map(.interval_s * (.threads[] | select(.name == "waker").cpu_pct) * 10) | add < 330'
}

@test "a sleeper that moves to another call and back within one report has its time in both" {
    watch_sleepers -s 3000 --overhead 100
    echo s1500 >orders
    seen 'length >= 3'
    holds reports '.[2].thread_syscalls | map(select(.tid == $waker) | {(.name): .blocked_ms}) | add |
        (.clock_nanosleep - 1500 | fabs) < 400 and (.read - 1500 | fabs) < 400' --argjson waker "$WAKER"
}

@test "a sleeper that is replaced or renamed shows so" {
    watch_sleepers
    printf 'r\nn\n' >orders
    seen 'last.threads | map(.name) | length == 202 and index("newcomer") and index("renamed")'
    seen 'last.syscalls[0] | .name == "ppoll" and .threads == 200'
}
