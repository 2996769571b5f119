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

# bats test_tags=clock
@test "of a thread for each of many connections only some are followed, and the report says so" {
    start_server "$(model tiny)" --threads-http 300
    follow -p "$SERVER"
    seen 'last.threads | length > 300'
    connect() {
        for _ in {1..300}; do exec {fd}<>"/dev/tcp/127.0.0.1/$PORT" && : "$fd"; done
        exec sleep 60
    }
    spawn connect
    local connected=$SPAWNED
    seen 'last | (.why.threads // "" | test("^2[0-9]{2} more.*left out")) and (.threads | length < 100)'
    screen_start 120 40 "$GGMLTOP" -p "$SERVER"
    screen_shows '2[0-9]{2} more that wake'
    complete 4 1000 >/dev/null
    seen 'any(.[].threads[]; .tid == $server and .cpu_pct > 10)' --argjson server "$SERVER"
    kill "$connected"
    seen 'last | .why.threads == null and (.threads | length > 300)'
    holds reports 'all(.interval_s as $s | .threads[] | .wait_ms <= 1500 * $s)'
}

# bats test_tags=clock
@test "sleepers are blocked all the time, each in its call" {
    watch_sleepers
    seen 'length >= 12'
    seen 'all([.threads[] | select(.name == "sleeper" and .blocked_pct == 100 and .cpu_pct == 0)] | length == 200)'
    seen 'all(.syscalls[0] | .name == "ppoll" and .threads == 200)'
    seen 'map(.syscalls[0].blocked_ms / .interval_s / 1000) | add / length | . > 190 and . < 210'
}

# bats test_tags=clock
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

# bats test_tags=clock
@test "a sleeper that works has all its CPU time" {
    watch_sleepers
    echo w300 >orders
    seen 'map(.interval_s * (.threads[] | select(.name == "waker").cpu_pct) * 10) | add > 270'
    eventually all_asleep
    seen "length >= $(($(wc -l <reports) + 2))"
    seen 'map(.interval_s * (.threads[] | select(.name == "waker").cpu_pct) * 10) | add < 330'
}

# bats test_tags=clock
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

@test "a 32-bit process's syscalls are not given the names of 64-bit ones" {
    [[ $(uname -m) == x86_64 ]] || skip "the program is for x86"
    # 29 is pause, and in 64-bit programs shmget.
    echo '.globl _start; _start: movl $29, %eax; int $0x80' | as --32 -o pause.o
    ld -m elf_i386 -o pause pause.o
    spawn ./pause
    follow -p "$SPAWNED" --source procfs
    seen 'last.syscalls | map(.name) == ["syscall_29"]'
}
