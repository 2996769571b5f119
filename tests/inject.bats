#!/usr/bin/env bats
# --source inject: the hook is put into an engine that is already running.
# shellcheck disable=SC2016 # jq expands what is in single quotes
# shellcheck disable=SC2030,SC2031,SC2153 # each test sets its own ENGINE, and helpers set SERVER

load helpers
load measuring
load devices
load guest
load sshd

SUBJECT=$TEST_BIN/inject-subject
KILLER=$TEST_BIN/inject-killer.so

teardown() {
    [[ ! -d ${CGROUP:-} ]] || echo "${THAW[0]}" >"$CGROUP/${THAW[1]}"
    end_spawned
    [[ ! -d ${CGROUP:-} ]] || eventually rmdir "$CGROUP"
    stop_sshd
    [[ -z ${PUBLIC:-} ]] || rm -rf "$PUBLIC"
}

# start_subject [COMMAND...]: waits until it is ready, and sets ENGINE. See tests/inject/subject.c.
start_subject() {
    rm -f subject.out
    spawn "$@" >subject.out
    ENGINE=$SPAWNED
    until grep -qs ready subject.out; do kill -0 "$ENGINE"; done
}

subject_is_unharmed() {
    kill -USR1 "$ENGINE"
    wait "$ENGINE" || true
    diff subject.out - <<<$'ready\nunharmed'
}

# Follows ENGINE, and returns once the hook is in.
inject() {
    rm -f reports
    follow --source inject --overhead 100 -p "$ENGINE"
    seen 'last.source == "inject"'
}

leave() {
    kill -TERM "$MONITOR"
    wait "$MONITOR"
}

visit() {
    "$GGMLTOP" -J -n 1 -s 50 -o /dev/null --source inject -p "$ENGINE"
}

# killed_visit CALL [DELAY_US]: succeeds if the monitor got as far as that call, and was killed.
killed_visit() {
    local status=0
    LD_PRELOAD=$KILLER KILL_AT=$1 KILL_DELAY_US=${2:-0} visit 2>>kills || status=$?
    ((status == 0 || status == 137)) || { tail -n 3 kills && exit 1; }
    ((status == 137))
}

injected_mappings() {
    grep -cE '^\S+ r-xp 0+ 00:00 0 *$' "/proc/$ENGINE/maps" || true
}

# Prints what the GOT slots of ggml's functions hold.
slots() {
    local range path offset
    grep -E ' 0+ .*/lib(ggml|llama|standin)[^/]*$' "/proc/$ENGINE/maps" |
        while read -r range _ _ _ _ path; do
            for offset in $(readelf -rW "$path" |
                awk '$5 ~ /^(llama_(decode|encode|process|free|set_sampler|memory_(seq_rm|clear))|.*process_ubatch.*|ggml_.*(graph_compute|compute_forward|sched_sync).*)$/ &&
                    $5 !~ /^ggml_compute_forward_/ || $5 ~ /mul_fused$/ { print $1 }'); do
                dd if="/proc/$ENGINE/mem" bs=8 skip=$(((16#${range%-*} + 16#$offset) / 8)) count=1 status=none
            done
        done | od -An -v -tx8
}

# refused PATTERN: it says why, and maps nothing.
refused() {
    cp "/proc/$ENGINE/maps" maps
    run -1 "${AS[@]}" "$GGMLTOP" -J -n 1 --source inject -p "$ENGINE"
    echo "$output"
    [[ $output =~ $1 ]]
    cmp maps "/proc/$ENGINE/maps"
}

seeded_answer() {
    curl -sf --noproxy '*' "http://127.0.0.1:$PORT/completion" --data '{"prompt": [400, 500, 600],
        "n_predict": 24, "ignore_eos": true, "cache_prompt": false, "temperature": 1, "seed": 7,
        "return_tokens": true, "grammar": "root ::= [a-z]+"}' | grep -o '"tokens":[^]]*]'
}

@test "an ordinary user gets every panel of a running llama-server, and exact op counts" {
    make_public
    cp "$(model tiny)" "$TEST_BIN/reference-ops.so" "$PUBLIC"
    bin=$(public_llama_bin)
    serve() {
        PORT=$(free_port)
        spawn "${NOBODY[@]}" env LD_PRELOAD="$PUBLIC/reference-ops.so" REFERENCE_OPS="$PUBLIC/$1" \
            "$bin/llama-server" -m "$PUBLIC/random-tiny.gguf" --host 127.0.0.1 --port "$PORT" -t 2 \
            -c 512 >server.log 2>&1
        ENGINE=$SPAWNED
        eventually curl -sf --noproxy '*' "http://127.0.0.1:$PORT/health"
    }
    # The reference counts the warm-up too, so that is counted alone first.
    serve warm-up
    end_server "$ENGINE"
    serve whole
    slots >before
    cd "$PUBLIC"
    AS=("${NOBODY[@]}") GGMLTOP=$PUBLIC/ggmltop
    inject
    slots >during
    complete 12 9 >/dev/null
    seen 'sum("decode") == 8 and sum("prefill") == 12'
    leave
    run ! cmp -s "$BATS_TEST_TMPDIR/before" during
    slots | diff "$BATS_TEST_TMPDIR/before" -
    kill "$ENGINE"
    wait "$ENGINE"

    holds reports 'all(.lost == 0) and any(.threads | length > 2) and any(.syscalls | length > 0) and
        any(.requests | length > 0)'
    awk 'FILENAME == "warm-up" { $2 = -$2 } { calls[$1] += $2 }
        END { for (op in calls) if (calls[op]) print op, calls[op] }' warm-up whole | sort >expected
    (($(wc -l <expected) > 7))
    jq -rs '[.[].ops[]] | group_by(.op)[] | "\(.[0].op | sub(".*:"; "")) \(map(.calls) | add)"' reports |
        sort | diff expected -
}

@test "a kill after any one step of the first injection harms no register, sleep or signal" {
    # A thread is borrowed twice. The first word marks the hook as loaded, and the next are slots.
    points=({request,stop,registers,code}:{1,2} request:{3,4,5,6} code:3)
    for mode in compute sleep signals; do
        [[ $mode != signals ]] || points+=(word:{1,2,3,5,9,12})
        for point in "${points[@]}"; do
            start_subject "$SUBJECT" "$mode"
            KILL_AFTER=${point%:*} killed_visit "${point#*:}"
            # The next monitor takes over what is there.
            [[ $mode != sleep ]] || visit
            subject_is_unharmed
        done
    done
}

@test "300 injections and kills at random moments leave a busy server's seeded output unchanged" {
    RANDOM=1 held=(stop registers)
    export VK_DRIVER_FILES=/dev/null # a software driver would double the time
    for ((server = 0; server < 15; server++)); do
        start_server "$(model tiny)" -c 256
        ENGINE=$SERVER
        [[ -s expected ]] || seeded_answer >expected
        rm -f enough
        { until [[ -e enough ]]; do seeded_answer >>answers || exit; done; } 3>&- &
        load=$!
        # The first kill comes while a thread is held, with its own registers or with new ones.
        KILL_AFTER=${held[server % 2]} killed_visit 1 $((RANDOM % 400))
        # Each monitor goes on where the last was killed, so the early rounds are cut shorter.
        for ((round = 1; round < 20; round++)); do
            killed_visit $((1 + RANDOM % (round < 10 ? 8 : 20))) $((RANDOM % 2 * (RANDOM % 400))) || true
        done
        touch enough
        wait "$load"
        seeded_answer >>answers
        kill -KILL "$ENGINE"
    done
    (($(wc -l <answers) >= 30 && $(tr , '\n' <expected | sort -u | wc -l) > 5))
    sort -u answers | diff expected -
}

# disturbed_visit SIGNAL KIND:CALL: the engine gets the signal just after that call.
disturbed_visit() {
    LD_PRELOAD=$KILLER KILL_ENGINE=$ENGINE KILL_SIGNAL=$1 KILL_AFTER=${2%:*} KILL_AT=${2#*:} \
        KILL_DELAY_US=${DELAY_US:-20000} "$GGMLTOP" -J -n 1 -s 50 -o report --source inject -p "$ENGINE"
}

@test "an engine that stops or exits while the hook goes in is said to have done so" {
    for point in request:{1,2} {stop,registers,code}:{1,2}; do
        start_subject "$SUBJECT" compute
        run -1 disturbed_visit "$(kill -l STOP)" "$point"
        echo "$point: $output"
        [[ $output == *'the engine is stopped'* ]]
        kill -CONT "$ENGINE"
        visit
        subject_is_unharmed

        start_subject "$SUBJECT" compute
        run -1 disturbed_visit "$(kill -l KILL)" "$point"
        echo "$point: $output"
        [[ $output == *'the engine has exited'* ]]
    done
}

# refused_while_frozen FOLDER SWITCH OFF ON STATE: in a new cgroup below that folder.
refused_while_frozen() {
    start_subject "$SUBJECT" compute
    CGROUP=${1%/}/ggmltop-test-$$ THAW=("$3" "$2")
    mkdir "$CGROUP"
    echo "$ENGINE" >"$CGROUP/cgroup.procs"
    echo "$4" >"$CGROUP/$2"
    eventually grep -E 'FROZEN|frozen 1' "$CGROUP/$5"
    refused 'is frozen'
    echo "$3" >"$CGROUP/$2"
    visit
    subject_is_unharmed
    eventually rmdir "$CGROUP"
}

@test "a frozen engine is refused as such, and takes the hook once it is thawed" {
    if mount=$(findmnt -fn -t cgroup -O freezer -o TARGET); then
        refused_while_frozen "$mount$(sed -n 's/^[0-9]*:freezer://p' /proc/self/cgroup)" \
            freezer.state THAWED FROZEN freezer.state
    fi
    if mount=$(findmnt -fn -t cgroup2 -o TARGET); then
        refused_while_frozen "$mount$(sed -n 's/^0:://p' /proc/self/cgroup)" cgroup.freeze 0 1 cgroup.events
    fi
    [[ -n $CGROUP ]]
}

@test "a thread that ends while it is held leaves the call to another" {
    start_subject "$SUBJECT" sleep brief
    DELAY_US=300000 disturbed_visit 0 request:1
    holds report 'last.source == "inject"'
    subject_is_unharmed
}

# Takes the lock among ENGINE's monitors, as one does that is stopped while it injects.
hold_lock() {
    exec {LOCK}<"/proc/$ENGINE/mem"
    flock "$LOCK"
}

# bats test_tags=clock
@test "a held lock delays no report, key or exit, and the hook goes in once it is free" {
    make_public
    spawn "${NOBODY[@]}" "$PUBLIC/standin" --steps 0 --pause-ms 5
    ENGINE=$SPAWNED
    eventually grep libstandin "/proc/$ENGINE/maps"
    hold_lock
    timeout 4 "$GGMLTOP" -J -n 3 -s 50 -o held --source inject -p "$ENGINE"
    holds held 'length == 3 and all(.source == "procfs" and .tokens.decode == null)'
    follow --source inject -p "$ENGINE"
    screen_start 120 30 "${NOBODY[@]}" "$PUBLIC/ggmltop" -s 200 -p "$ENGINE"
    screen_shows 'Press H'
    screen_keys H
    PATIENCE=4 screen_shows 'another monitor'
    (($(injected_mappings) == 0))
    flock -u "$LOCK"
    screen_shows MUL_MAT
    seen 'last | .source == "inject" and .tokens.decode > 0'
    hold_lock
    screen_keys q
    kill -TERM "$MONITOR"
    PATIENCE=4 eventually has_ended "$MONITOR"
}

@test "whatever an ordinary user's engine writes into its tally, root's recording replays whole" {
    make_public
    cp "$TEST_BIN/inject-scribble" "$PUBLIC"
    spawn "${NOBODY[@]}" "$PUBLIC/standin" --steps 0 --pause-ms 5
    ENGINE=$SPAWNED
    eventually grep libstandin "/proc/$ENGINE/maps"
    follow --source inject --overhead 100 -p "$ENGINE" --record run
    seen 'sum("decode") > 0'
    # The hook is not what is tested, and must not trip over its own tally.
    kill -STOP "$ENGINE"
    memory=$(find "/proc/$ENGINE/fd" -lname '*ggmltop-tally*')
    as_nobody "$PUBLIC/inject-scribble" "$memory" 0
    seen 'any(.[].routers[]; .layer == 0 and .routed == 1 and .experts == null)'
    for seed in 1 2 3; do
        as_nobody "$PUBLIC/inject-scribble" "$memory" "$seed"
        eventually awk -v least=$(($(wc -l <reports) + 2)) 'END { exit NR < least }' reports
    done
    leave
    "$GGMLTOP" --replay run -J | cmp reports -
    (($(wc -L <reports) < 20000000))
}

@test "a sleep goes on with the time that was left" {
    start_subject "$SUBJECT" sleep
    visit
    restart_syscall=$(gcc -E -include sys/syscall.h - <<<SYS_restart_syscall | tail -n 1)
    eventually grep "^$restart_syscall " "/proc/$ENGINE/syscall"
    subject_is_unharmed
}

@test "exceptions pass through the injected hook, with each way of finding unwind tables" {
    cat >wait.c <<'END'
#include <stdio.h>
#include <unistd.h>
__attribute__((constructor)) static void start(void)
{
    dprintf(1, "ready\n");
    while (access("go", F_OK))
        usleep(1000);
}
END
    need_packages libunwind8
    gcc -c wait.c
    g++ -O2 -c "$ROOT/tests/standin/thrower.cpp"
    standin_library libplain.so -fasynchronous-unwind-tables
    # libgcc asks _dl_find_object where there is one, and libunwind asks dl_iterate_phdr.
    for flags in -Wl,-z,lazy '-static-libgcc -static-libstdc++' '-Wl,--no-as-needed -l:libunwind.so.8'; do
        # shellcheck disable=SC2086 # several words
        g++ -o thrower thrower.o wait.o "$PWD/libplain.so" $flags
        rm -f go
        start_subject ./thrower
        inject
        touch go
        wait "$ENGINE"
        grep 'caught 10' subject.out
        seen 'sum("decode") == 20 and (map(.lost) | add) == 10'
        wait "$MONITOR"
    done
}

@test "monitors that come at once share one hook, and the last to leave puts the calls back" {
    spawn "$STANDIN" --steps 0 --pause-ms 5
    ENGINE=$SPAWNED
    eventually grep libstandin "/proc/$ENGINE/maps"
    slots >before
    for name in a b c; do
        spawn "$GGMLTOP" -J -s 100 -o "$name" --source inject -p "$ENGINE"
        monitors+=("$SPAWNED")
    done
    for name in a b c; do eventually holds "$name" 'any(.source == "inject" and .tokens.decode > 0)'; done
    (($(injected_mappings) == 1))
    slots >during
    run ! cmp -s before during
    kill -KILL "${monitors[0]}"
    MONITOR=${monitors[1]} leave
    slots | diff during -
    MONITOR=${monitors[2]} leave
    slots | diff before -

    # It is not joined unasked, since it sees no call now, and is used again on request.
    setpriv --bounding-set=-bpf,-sys_admin,-perfmon "$GGMLTOP" -J -n 1 -s 50 -o plain -p "$ENGINE"
    holds plain 'last | .source == "procfs" and .tokens.decode == null'
    inject
    seen 'sum("decode") > 0'
    (($(injected_mappings) == 1))

    # Two that leave at once do not leave it to each other.
    spawn "$GGMLTOP" -J -s 100 -o d --source inject -p "$ENGINE"
    eventually holds d 'any(.source == "inject")'
    kill -TERM "$MONITOR" "$SPAWNED"
    wait "$MONITOR" "$SPAWNED"
    slots | diff before -
}

@test "a library that is loaded later is measured too" {
    standin_library libnext.so
    cat >reload.c <<END
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
#include "$ROOT/tests/standin/standin.h"
int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i += 2) {
        struct standin engine = { .layers = i, .threads = 1, .unit_us = 1 };
        void *library = dlopen(argv[i], RTLD_LAZY);
        for (dprintf(1, "ready\n"); access(argv[i + 1], F_OK); usleep(2000))
            ((__typeof__(standin_step) *)dlsym(library, "standin_step"))(&engine, 1, 1);
        dlclose(library);
    }
}
END
    gcc -o reload reload.c -ldl
    start_subject ./reload "$TEST_BIN/libstandin.so" next ./libnext.so end
    inject
    seen 'any(.tokens.decode > 0)'
    touch next
    # The second has three layers, and so three ADDs to each GET_ROWS.
    seen 'last | [.ops[] | { (.op): .calls }] | add | .GET_ROWS > 9 and .ADD > 2 * .GET_ROWS'
    leave
    touch end
    wait "$ENGINE"
}

@test "where it cannot work, it says why and changes nothing" {
    for case in 'seccomp:seccomp filter' 'traced:is tracing the engine'; do
        start_subject "$SUBJECT" sleep "${case%:*}"
        refused "${case#*:}"
        code_is_untouched "$ENGINE"
    done
    start_subject "$SUBJECT" sleep mdwe
    refused 'no executable memory'
    subject_is_unharmed
    start_subject "$SUBJECT" epoll
    refused 'no thread of the engine'
    subject_is_unharmed

    start_subject "$SUBJECT" sleep
    kill -STOP "$ENGINE"
    eventually grep '^State:.T' "/proc/$ENGINE/status"
    refused 'is stopped'
    kill -CONT "$ENGINE"
    visit
    # The build's checksum follows the hook's magic number.
    code=$(grep -E '^\S+ r-xp 0+ 00:00 0 *$' "/proc/$ENGINE/maps")
    printf other | dd of="/proc/$ENGINE/mem" bs=1 seek=$((16#${code%%-*} + 8)) conv=notrunc status=none
    refused 'another release'
    subject_is_unharmed

    standin_program linked
    spawn ./linked --steps 0 --pause-ms 5
    ENGINE=$SPAWNED
    eventually grep linked "/proc/$ENGINE/maps"
    refused 'linked statically'

    # All that a 32-bit process with ggml needs to have is a file of that name.
    echo '.globl _start; _start: mov $29, %eax; int $0x80; jmp _start' |
        gcc -m32 -nostdlib -static -x assembler -o libggml32 -
    spawn ./libggml32
    ENGINE=$SPAWNED
    eventually grep libggml32 "/proc/$ENGINE/maps"
    refused 'not for x86-64 or arm64'
    run -2 "$GGMLTOP" --source inject -- true
}

@test "an engine that is another user's, or wants no debugger, is refused" {
    make_public
    cp "$SUBJECT" "$PUBLIC"
    AS=("${NOBODY[@]}") GGMLTOP=$PUBLIC/ggmltop
    start_subject "$SUBJECT" sleep
    refused "another user's"
    start_subject "${NOBODY[@]}" "$PUBLIC/inject-subject" sleep private
    refused 'with sudo'
}

@test "a container's seccomp filter is tried first, and is no obstacle if it is harmless" {
    cat >container <<END
"$SUBJECT" sleep >subject.out &
until grep -qs ready subject.out; do :; done
"$GGMLTOP" -J -n 1 -s 50 --source inject -p \$!
kill -USR1 \$! && wait \$!
END
    SPARE_MEMFD=1 run -0 unshare -pf --mount-proc "$SUBJECT" exec seccomp sh container
    [[ $output == *'"source":"inject"'* ]]
    rm subject.out
    run -0 unshare -pf --mount-proc "$SUBJECT" exec seccomp sh container
    [[ $output == *'seccomp filter'* ]]
}

@test "without BPF the screen offers injection, and a key does it" {
    make_public
    spawn "${NOBODY[@]}" "$PUBLIC/standin" --steps 0 --pause-ms 5
    ENGINE=$SPAWNED
    eventually grep libstandin "/proc/$ENGINE/maps"
    screen_start 100 30 "${NOBODY[@]}" "$PUBLIC/ggmltop" -s 200 -p "$ENGINE"
    screen_shows 'Press H'
    (($(injected_mappings) == 0))
    screen_keys H
    screen_shows MUL_MAT
    run ! screen_has 'Press H'
    as_nobody "$PUBLIC/ggmltop" --check | grep -E '^ok +inject'
}

@test "the key and the option work over ssh" {
    need_static "$(uname -m)"
    start_sshd
    cp "$STANDIN" "$TEST_BIN/libstandin.so" "$DEVICE"
    read -r uid gid < <(stat -c '%u %g' "$DEVICE/guest")
    spawn setpriv --reuid="$uid" --regid="$gid" --clear-groups "$DEVICE/standin" --steps 0 --pause-ms 5
    eventually grep libstandin "/proc/$SPAWNED/maps"
    screen_start 100 30 "$GGMLTOP" --ssh guest@device -s 200 -p "$SPAWNED"
    screen_shows 'Press H'
    screen_keys H
    screen_shows MUL_MAT
    "$GGMLTOP" --ssh guest@device -J -n 2 -s 200 -o reports --source inject -p "$SPAWNED"
    holds reports 'all(.source == "inject") and any(.tokens.decode > 0)'
}

@test "arm64: an ordinary user injects, once Yama allows it" {
    need_packages qemu-system-arm cpio
    need_static aarch64
    guest_root aarch64 tree
    cp "$GGMLTOP_STATIC_DIR/ggmltop-aarch64" tree/bin/ggmltop
    cp "$ROOT/tests/inject/guest" tree/job
    echo "${KNOWN_RUN[*]}" >tree/etc/known-run
    aarch64-linux-gnu-gcc -D_GNU_SOURCE -O2 -o tree/bin/subject "$ROOT/tests/inject/subject.c" \
        -Ltree/bin -lstandin -Wl,-rpath,/bin -mbranch-protection=standard
    guest_libraries aarch64 tree tree/bin/subject tree/bin
    guest_run aarch64 "$(guest_kernel trixie aarch64 cloud-arm64)" tree || tail -n 30 tree.console
    cd tree.out
    tail -n 20 errors yama check ./*.out
    grep 'Yama forbids' yama
    grep -E '^no +inject +Yama forbids' check
    grep -E '^ok +inject' check
    has_known_counts standin.json inject
    holds root.json 'last.source == "inject"'
    holds unasked.json 'last.source == "procfs"'
    for mode in compute sleep; do
        diff "$mode.out" - <<<$'ready\nunharmed'
        holds "$mode.json" 'last.source == "inject" and (map(.tokens.decode) | add) == 10'
    done
}
