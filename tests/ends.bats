#!/usr/bin/env bats
# Why an engine has ended, and the warning before it runs out of memory.
# Every kill for memory happens in a cgroup of the test's own.
# shellcheck disable=SC2016,SC2030,SC2031 # jq and sh read some variables

load helpers
load watching

setup() {
    UNDER=()
    cd "$BATS_TEST_TMPDIR" || return
}

# ends_as END STATUS SIGNAL: in the last report, and in no other.
ends_as() {
    eventually has_ended "$MONITOR"
    holds "$REPORTS" '(.[:-1] | all(.target | [.end, .exit_status, .signal] == [null, null, null])) and
        (last.target | [.state, .end, .exit_status, .signal] == ["exited", $why, $status, $signal])' \
        --argjson why "$1" --argjson status "$2" --argjson signal "$3"
}

# unreaped COMMAND...: under a parent that never collects its status. Sets ENGINE.
unreaped() {
    rm -f pid
    spawn sh -c '"$@" >/dev/null & echo $! >pid; exec sleep 600' sh "$@"
    eventually test -s pid
    ENGINE=$(<pid)
}

# Watches a stand-in engine in a cgroup, once that has room for 64 MB more.
confine() {
    make_cgroup memory
    set_limit memory.swappiness memory.swap.max 0
    unreaped "${UNDER[@]}" "$STANDIN" --steps 0
    watch "$@"
    await_reports 1
    set_limit memory.limit_in_bytes memory.max $(($(cgroup_usage) + 64000000))
}

# hog SCORE: fills the cgroup until it is killed itself. The kernel does not count a file against it,
# so the score alone decides who goes first.
hog() {
    mkdir -p tmpfs
    run -137 "${UNDER[@]}" choom -n "$1" -- unshare --mount \
        sh -c 'mount -t tmpfs -o size=200m tmpfs tmpfs && exec cat /dev/zero >tmpfs/file'
}

@test "a command's status or signal is in every output, and stays our own status" {
    run -0 "$GGMLTOP" -J -o reports -- "$STANDIN" --steps 3
    holds reports 'last.target | [.end, .exit_status, .signal] == ["exit", 0, null]'
    run -3 "$GGMLTOP" -l --total -- sh -c 'sleep 0.3; exit 3'
    [[ $output == *'exited: status 3'* ]]

    spawn "$GGMLTOP" -J -s 100 -o crash --record crash.ggmltop -- "$STANDIN" --steps 0
    eventually holds crash 'any(.tokens.steps > 0)'
    kill -USR2 "$(jq -s 'first.target.pid' crash)"
    local status=0
    eventually has_ended "$SPAWNED"
    wait "$SPAWNED" || status=$?
    ((status == 128 + $(kill -l USR2)))
    holds crash 'last.target | [.end, .exit_status, .signal] == ["signal", null, $n]' --argjson n "$(kill -l USR2)"
    "$GGMLTOP" --replay crash.ggmltop -c --total --panel target | grep ",signal,,$(kill -l USR2)"
    "$GGMLTOP" --replay crash.ggmltop --report page.html
    grep -q 'exited: SIGUSR2' page.html
}

@test "another's child: from its zombie, from the kernel once it is reaped, and never a status that we may not see" {
    unreaped "$STANDIN" --steps 0
    watch -s 100
    await_reports 1
    kill -KILL "$ENGINE"
    ends_as '"signal"' null 9

    spawn "$STANDIN" --steps 0 >/dev/null
    ENGINE=$SPAWNED
    watch -s 100 --source procfs
    await_reports 1
    kill -STOP "$MONITOR"
    kill -USR1 "$ENGINE"
    wait "$ENGINE" || true
    kill -CONT "$MONITOR"
    if kernel_keeps_status; then ends_as '"signal"' null 10; else ends_as null null null; fi

    make_public
    unreaped "$STANDIN" --steps 0
    REPORTS=$PUBLIC/reports
    spawn "${NOBODY[@]}" "$PUBLIC/ggmltop" -J -s 100 -o "$REPORTS" -p "$ENGINE"
    MONITOR=$SPAWNED
    eventually test -s "$REPORTS"
    kill -KILL "$ENGINE"
    ends_as null null null
}

# The suite's pid namespace leaves only the counts, and outside it the kernel's log is read.
victims_are_told_apart() {
    confine -s 100
    hog 1000
    await_reports $(($(report_count) + 2))
    kill -KILL "$ENGINE"
    ends_as '"signal"' null 9

    unreaped "${UNDER[@]}" choom -n 1000 -- "$STANDIN" --steps 0
    watch -s 100 --record oom.ggmltop
    await_reports 1
    hog 0
    ends_as '"out-of-memory"' null 9
    screen_start 100 30 "$GGMLTOP" --replay oom.ggmltop
    screen_shows 'exited: out of memory'
    screen_shows 'kernel killed it for lack of memory'
}

@test "out of memory only if it was the victim" {
    victims_are_told_apart
}

# bats test_tags=clock
@test "out of memory only if it was the victim, outside a pid namespace" {
    victims_are_told_apart
}

@test "out of memory, though its cgroup is gone before we look" {
    make_cgroup memory
    set_limit memory.swappiness memory.swap.max 0
    unreaped "${UNDER[@]}" choom -n 1000 -- "$STANDIN" --steps 0
    watch -s 100 --source procfs
    await_reports 1
    kill -STOP "$MONITOR"
    set_limit memory.limit_in_bytes memory.max $(($(cgroup_usage) + 64000000))
    hog 0
    eventually rmdir "$CGROUP"
    CGROUP=
    kill -CONT "$MONITOR"
    ends_as '"out-of-memory"' null 9
}

# limited_server [ARGUMENT...]: in the test's cgroup, with a large cache for little work. Sets ENGINE.
limited_server() {
    PORT=$(free_port)
    unreaped "${UNDER[@]}" "$(llama_bin)/llama-server" -m "$(model thin)" --host 127.0.0.1 --port "$PORT" \
        -t 1 -c 4096 -ctk f32 -ctv f32 "$@" 2>server.log
    eventually curl -sf --noproxy '*' "http://127.0.0.1:$PORT/health"
}

# prompts COUNT SECONDS: distinct ones, each taking at least that long, until one fails. Sets SERVED.
prompts() {
    local pace
    for ((SERVED = 0; SERVED < $1; SERVED++)); do
        sleep "$2" &
        pace=$!
        complete 600 1 >/dev/null || break
        wait "$pace"
    done
}

# foretold FILE PATTERN: in such words, and first in every report of the last ten seconds or more.
foretold() {
    jq -c '[.time, (.findings[] | select(.id == "memory-growth").text)]' "$1"
    holds "$1" '.[map(any(.findings[]; .id == "memory-growth")) | index(true) // length:] |
        (.[1:] | map(.interval_s) | add) >= 10 and all(.findings[0].id == "memory-growth") and
        (first.findings[0].text | test($words))' --arg words "$2"
}

@test "memory-growth: the kill is foretold with or without root, and the advice averts it" {
    make_cgroup memory
    set_limit memory.swappiness memory.swap.max 0
    set_limit memory.limit_in_bytes memory.max 420000000
    limited_server
    make_public
    spawn "${NOBODY[@]}" "$PUBLIC/ggmltop" -J -o "$PUBLIC/reports" -p "$ENGINE"
    local as_nobody=$SPAWNED advice fatal
    watch --record run.ggmltop
    await_reports 1
    prompts 60 0.8
    fatal=$SERVED
    ends_as '"out-of-memory"' null 9
    eventually has_ended "$as_nobody"
    foretold "$REPORTS" 'prompt cache.*limit of 420 MB in ~.*--cache-ram [0-9]+'
    foretold "$PUBLIC/reports" 'its memory grows.*limit of 420 MB in ~'
    "$GGMLTOP" --replay run.ggmltop -l --total | grep 'lack of memory, under the cgroup.*prompt_cache'

    advice=$(jq -r '.findings[].text' "$REPORTS" | grep -oPm 1 -- '--cache-ram \K[0-9]+')
    ((advice > 0))
    limited_server --cache-ram "$advice"
    watch
    prompts $((fatal + 3)) 0
    ((SERVED == fatal + 3))
    await_reports $(($(report_count) + 1))
    holds "$REPORTS" 'all(.[].findings[]; .id != "memory-growth")'
}
