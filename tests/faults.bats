#!/usr/bin/env bats
# What has broken other monitors. The terminal's faults are in screen.bats and output.bats.
# shellcheck disable=SC2016,SC2153 # jq and sh expand their own variables; bats and helpers set others

load helpers
load measuring

none_exists() {
    local kind id
    while read -r kind id; do
        if "$BPFTOOL" "$kind" show id "$id" >/dev/null 2>&1; then return 1; fi
    done <"$1"
}

setup_file() {
    BPFTOOL=$(sed -n 's/^BPFTOOL = //p' "$BUILD/Makefile")
    export BPFTOOL
}

@test "a C++ exception passes through the probes and the hook" {
    g++ -O2 -o thrower "$ROOT/tests/standin/thrower.cpp" "$TEST_BIN/libstandin.so"
    for source in bpf preload; do
        total --source "$source" --overhead 100 -- ./thrower
        [[ $(<command.out) == "caught 10" ]]
        reported '.tokens.decode == 20 and .lost == 10'
    done
}

# Attaches, and leaves at a random moment in one of three ways. The monitor's BPF objects go to `held`.
visit() {
    local monitor
    if (($2 % 3 == 0)); then
        monitor=$(screen new-session -dP -F '#{pane_pid}' -s "visit$2" "$GGMLTOP" -p "$1" --overhead "$3")
    else
        "$GGMLTOP" -J -s 50 -o /dev/null -p "$1" --overhead "$3" 3>&- &
        monitor=$!
    fi
    sleep "0.$((RANDOM % 6))$((RANDOM % 10))"
    bpf_objects "$monitor" >>held || true
    case $(($2 % 3)) in
    0) screen send-keys -t "visit$2" q ;;
    1) kill -TERM "$monitor" ;;
    2) kill -KILL "$monitor" ;;
    esac
    until has_ended "$monitor"; do sleep 0.05; done
}

visits() {
    local round
    RANDOM=$1
    for round in $(seq "$1" $(($1 + 49))); do
        visit "$SERVER" "$round" $((round % 2 ? 100 : 1))
    done
}

answer() {
    curl -sf --noproxy '*' --data-binary @request "http://127.0.0.1:$PORT/completion" | jq .content
}

@test "the check for leftover probes sees one, and does not pass a process with no ggml" {
    spawn "$STANDIN" --steps 0
    probed=$SPAWNED
    eventually code_is_untouched "$probed"
    follow -p "$probed"
    seen 'last.source == "bpf"'
    run -1 code_is_untouched "$probed"
    [[ $output == *differ* ]]
    run -1 code_is_untouched $$
}

@test "200 visits by q, SIGTERM and SIGKILL change no token, and leave nothing behind" {
    start_server "$(model tiny)"
    completion_request 16 60 >request
    answer >unwatched
    [[ $(wc -c <unwatched) -gt 60 ]]
    screen new-session -d sleep 600
    visitors=()
    for visitor in 0 1 2 3; do
        spawn visits $((50 * visitor)) 2>/dev/null
        visitors+=("$SPAWNED")
    done
    until has_ended "${visitors[0]}"; do
        answer >watched
        cmp unwatched watched
    done
    wait "${visitors[@]}"
    [[ $(grep -c '^link' held) -gt 50 ]]
    sort -u held | grep -E '^(link|prog)' | tail -n 400 >last
    sort -u held | grep '^map' | tail -n 100 >>last
    eventually none_exists last
    code_is_untouched "$SERVER"
}

@test "the engine runs on while the monitor is stopped, also if it is only just starting" {
    spawn "$STANDIN" --start-after go --steps 100 --linger 1 >log
    follow -p "$SPAWNED" --overhead 100
    seen 'last.source == "bpf"'
    kill -STOP "$MONITOR"
    touch go
    eventually grep -q 'done' log
    kill -CONT "$MONITOR"
    seen 'sum("decode") == 100'

    rm reports
    follow -- "$STANDIN" --load-after load --steps 100 >second.log
    seen 'last.target.name == "standin"'
    kill -STOP "$MONITOR"
    touch load
    eventually grep -q 'done' second.log
}

@test "a launched engine waits for a monitor that is only slow, which sees its first step" {
    follow -- "$STANDIN" --load-after load --steps 100 >log
    seen 'last.target.name == "standin"'
    make_cgroup
    echo "$MONITOR" >"$CGROUP/cgroup.procs"
    echo 1 >"$CGROUP/cgroup.freeze"
    touch load
    sleep 3
    echo 0 >"$CGROUP/cgroup.freeze"
    seen 'sum("decode") == 100'
}

@test "Ctrl-Z takes the op probes out first, also while the reader of the output lags" {
    # Whether the start of the function differs between the engine's memory and the file.
    has_op_probe() {
        local base offset
        base=$(awk -F- '/libstandin/ { print $1; exit }' "/proc/$engine/maps")
        offset=$(nm -D "$TEST_BIN/libstandin.so" | awk '/cpu_extra_compute/ { print $1 }')
        ! cmp -s <(tail -c +$((16#$offset + 1)) "$TEST_BIN/libstandin.so" | head -c 32) \
            <(dd if="/proc/$engine/mem" bs=1 skip=$((16#$base + 16#$offset)) count=32 status=none)
    }
    spawn "$STANDIN" --start-after go --steps 0 --idle-threads 100
    engine=$SPAWNED
    eventually grep -q libstandin "/proc/$engine/maps"
    mkfifo unread
    exec 8<>unread
    for output in reports unread; do
        set -m # a group of its own: an orphaned one is not stopped
        spawn "$GGMLTOP" -J -s 50 -o $output -p "$engine"
        set +m
        eventually has_op_probe
        sleep 0.5
        kill -TSTP "$SPAWNED"
        eventually grep -q '^State:.T' "/proc/$SPAWNED/status"
        run ! has_op_probe
        kill -CONT "$SPAWNED"
        eventually has_op_probe
        kill "$SPAWNED"
        wait "$SPAWNED"
    done
}

@test "an exit, an exec and a stop are said, and no figure crosses to another program" {
    spawn "$STANDIN" --start-after go --steps 40 --pause-ms 5 -- "$STANDIN" --thread-name second --start-after again --steps 7 --linger 1
    engine=$SPAWNED
    follow -p "$engine"
    seen 'last.source == "bpf"'
    touch go
    seen 'last | .target.name == "second" and .source == "bpf"'
    grep -q exec messages
    kill -STOP "$engine"
    seen 'last.target.state == "stopped"'
    kill -CONT "$engine"
    touch again
    seen 'sum("decode") == 47 and (map(select(.target.name == "second")) | sum("decode")) == 7'
    kill "$engine"
    wait "$MONITOR"
    seen 'last.target.state == "exited"'
}

@test "a zombie has ended, and a reused pid is not followed" {
    cat >scene <<END
"$STANDIN" --steps 0 & engine=\$!
"$GGMLTOP" -J -s 100 -o reports -p \$engine & monitor=\$!
until [ -s reports ]; do sleep 0.05; done
kill -STOP \$monitor; kill \$engine; wait \$engine
echo \$((engine - 1)) >/proc/sys/kernel/ns_last_pid
"$STANDIN" --steps 0 --thread-name heir --sequences 5 &
[ \$! = \$engine ] || exit 9
sleep 0.3; kill -CONT \$monitor; wait \$monitor
END
    unshare --pid --fork --kill-child --mount-proc sh scene
    seen 'last.target.state == "exited" and all(.target.name == "standin" and .tokens.decode == .tokens.steps)'

    # The shell would reap a child that ends before its exec.
    spawn sh -c "'$STANDIN' --steps 1 --start-after go >/dev/null & echo \$! >zombie; exec sleep 60"
    eventually grep -qx sleep "/proc/$SPAWNED/comm"
    touch go
    eventually sh -c 'grep -q "^State:.Z" "/proc/$(cat zombie)/status"'
    run -1 "$GGMLTOP" -p "$(<zombie)"
    [[ $output == *"has exited"* ]]
}

@test "2,000 threads, and more that come and go, all have sane figures" {
    spawn "$STANDIN" --steps 0 --idle-threads 2000 --churn 1
    eventually grep -q libstandin "/proc/$SPAWNED/maps"
    follow -p "$SPAWNED" -n 6
    wait "$MONITOR"
    seen 'length == 6 and all(.threads | length >= 2002)'
    seen '[.[].threads[] | .cpu_pct, .runnable_pct, .blocked_pct | values] | min >= 0 and max <= 100'
    seen 'any(.syscalls[0].threads == 2000)'
}

@test "two engines on one library, two monitors on one engine, and two models in one process" {
    spawn "$STANDIN" --steps 0 --sequences 7
    spawn "$STANDIN" --start-after go --steps 50 --models 2 --linger 1
    engine=$SPAWNED
    spawn "$GGMLTOP" -J -s 200 -o other -p "$engine" --overhead 100
    GGMLTOP_LINK=perf follow -p "$engine" --overhead 100
    seen 'last.source == "bpf"'
    eventually holds other 'last.source == "bpf"'
    touch go
    exact='(map(.tokens.decode // 0) | add) == 100 and ([.[].ops[] | select(.op == "ADD").calls] | add) == 400'
    seen "$exact"
    eventually holds other "$exact"

    total --source preload -- "$STANDIN" --steps 50 --models 2
    reported '.tokens.decode == 100 and op("ADD").calls == 400'
}

@test "the hook counts one thread's steps while another is held up in its first call" {
    gcc -xc -shared -fPIC -o slow.so - <<'END'
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>
char *getenv(const char *name) {
    static int calls;
    if (!strcmp(name, "GGMLTOP_TALLY") && !__sync_fetch_and_add(&calls, 1))
        write(1, "held\n", 5), usleep(300000);
    return ((char *(*)(const char *))dlsym(RTLD_NEXT, "getenv"))(name);
}
END
    LD_PRELOAD=$PWD/slow.so total --source preload -- "$STANDIN" --steps 50 --models 2
    grep -qx held command.out
    reported '.tokens.decode == 100 and op("ADD").calls == 400'
}

@test "an engine that has our hook in it is not counted twice by BPF" {
    spawn "$GGMLTOP" --source preload -o /dev/null -- "$STANDIN" --start-after go --steps 30 --linger 1
    follow -p "$SPAWNED" --overhead 100 --source bpf
    seen 'last | .source == "bpf" and .target.name == "standin" and .why.ops == null'
    touch go
    seen 'sum("decode") == 30 and ([.[].ops[] | select(.op == "ADD").calls] | add) == 120'
}

@test "time spent suspended is in no rate" {
    # A suspend moves the boot and wall clocks on, and not the monotonic one. Here it lasts a day.
    gcc -xc -shared -fPIC -o suspend.so - <<'END'
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *time) {
    int status = syscall(SYS_clock_gettime, clock, time);
    if ((clock == CLOCK_BOOTTIME || clock == CLOCK_REALTIME) && access("resumed", F_OK) == 0)
        time->tv_sec += 86400;
    return status;
}
END
    spawn "$STANDIN" --steps 0
    LD_PRELOAD=$PWD/suspend.so follow -p "$SPAWNED"
    seen 'last.tokens.decode > 0'
    touch resumed
    seen 'map(.time[:19] + "Z" | fromdate) | length > 1 and .[-2] - first >= 86400'
    holds reports 'all(.interval_s < 60) and all(.[1:][]; .threads[0].cpu_pct > 1) and
        all(.[].tokens.decode_per_s | values; . > 1 and . < 330)'
}

@test "root without the capabilities is told what is missing, and keeps the threads" {
    spawn "$STANDIN" --steps 0
    eventually grep -q libstandin "/proc/$SPAWNED/maps"
    setpriv --bounding-set -bpf,-sys_admin,-perfmon "$GGMLTOP" -J -n 1 -s 200 -p "$SPAWNED" >report
    reported '.source == "procfs" and (.why.ops | test("denied even to root")) and .threads[0].cpu_pct > 0'
    GGMLTOP_LINK=perf unshare --mount sh -c "mount -t tmpfs none /sys/bus/event_source/devices &&
        '$GGMLTOP' -J -n 1 -s 200 -p $SPAWNED" >report
    reported '.why.ops | test("CONFIG_UPROBE_EVENTS")'
}
