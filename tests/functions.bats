#!/usr/bin/env bats
# Hot functions and tracepoints.
# shellcheck disable=SC2016,SC2030,SC2031,SC2034 # jq reads some variables, and helpers others

load helpers
load watching

setup_file() {
    perf version >/dev/null 2>&1 || need_packages linux-perf
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# bats test_tags=clock
@test "the top functions agree with perf report within 5 points" {
    # perf has no names for the functions of Debian's build, which is stripped.
    skip_without_conda
    LLAMA_BUILD=9222 generate "$(model tiny)" -t 2
    spawn perf record -q -N -e cpu-clock -F 999 -p "$ENGINE" -o perf.data -- sleep 10
    "$GGMLTOP" -J --total --functions -n 10 -p "$ENGINE" >total.json
    wait "$SPAWNED"
    perf report -i perf.data --stdio --sort symbol -t '|' 2>/dev/null |
        jq -cR 'capture("^ *(?<share_pct>[0-9.]+)% *[|][[][.][]] (?<name>[^|]*[^ |])") |
            .share_pct |= tonumber' | sed -n 1,5p >perf.json
    cat perf.json
    jq -c '.functions[:8][]' total.json
    holds total.json '(.[0].functions | INDEX(.name)) as $ours | ($theirs | length == 5) and
        all($theirs[]; (.share_pct - ($ours[.name].share_pct // 0) | fabs) < 5)' \
        --slurpfile theirs perf.json
    holds total.json '.[0].functions | any(.name | test("^llama_[a-z_]+::")) and all(.name | test("^_Z") | not)'
}

# bats test_tags=clock
@test "a thread that waits for the other at barriers is shown spinning" {
    local core_a core_b
    read -r core_a core_b < <(two_cores)
    UNDER=(taskset -c "$core_a,$core_b" env OMP_WAIT_POLICY=active)
    generate "$(model thin)" -t 2
    "$GGMLTOP" -J --total --functions -n 2 -p "$ENGINE" >two.json
    holds two.json '[.[0].threads[].spin_pct | numbers] | max > 10 and max < 100'
    end_spawned
    generate "$(model thin)" -t 1
    "$GGMLTOP" -J --total --functions -n 2 -p "$ENGINE" >one.json
    holds one.json '[.[0].threads[].spin_pct | numbers] | length > 0 and max < 3'
}

@test "a user without root gets the functions of their own process" {
    make_public
    spawn "${NOBODY[@]}" "$PUBLIC/standin" --steps 0
    eventually grep -q libstandin "/proc/$SPAWNED/maps"
    # It mostly reads the clock, so only about one sample in a hundred is of its own code.
    spawn "${NOBODY[@]}" "$PUBLIC/ggmltop" -J --functions -p "$SPAWNED" >reports.json
    eventually holds reports.json 'any(.source == "procfs" and any(.functions[]; .library == "libstandin.so"))'
}

@test "another user's process gets a reason in place of functions" {
    make_public
    spawn "$STANDIN" --steps 0
    run -0 as_nobody "$PUBLIC/ggmltop" -l --functions -s 200 -n 1 -p "$SPAWNED"
    [[ $output == *'cannot sample: Permission denied; run ggmltop with sudo'* ]]
}

@test "stripped code is library+offset, at the start of the function" {
    cat >burn.c <<'END'
__attribute__((noinline)) int exported(void) { return 1; }
__attribute__((noinline)) static void hidden(void) { for (;;) __asm__ volatile(".rept 5000\nnop\n.endr"); }
int main(void) { exported(); hidden(); }
END
    gcc -O1 -no-pie -rdynamic -o burn burn.c
    local start
    start=$(nm burn | sed -nE 's/^0*([0-9a-f]+) t hidden$/\1/p')
    strip burn
    "$GGMLTOP" -J --total --functions -s 500 -n 2 -- ./burn >total.json || true
    # The kernel's share depends on what else runs.
    holds total.json '.[0].functions | map(select(.name != "[kernel]")) |
        first.name == $name and first.samples > 0.95 * (map(.samples) | add)' --arg name "burn+0x$start"
}

perf_events_of() {
    find "/proc/$1/fd" -lname '*perf_event*' | wc -l
}

@test "nothing is sampled unless it is asked for" {
    spawn "$STANDIN" --steps 0
    ENGINE=$SPAWNED
    watch --source procfs -s 100
    await_reports 3
    [[ $(perf_events_of "$MONITOR") == 0 ]]
    latest '.functions | length == 0'
}

# bats test_tags=clock
@test "a long interval loses no samples" {
    spawn "$STANDIN" --steps 0
    "$GGMLTOP" -J --source procfs --functions -s 5000 -n 1 -p "$SPAWNED" >report.json
    holds report.json '.[0] | (.functions | map(.samples) | add) >
        0.85 * 199 * .interval_s * (.threads | map(.cpu_pct) | add) / 100'
}

# As `sh -c` for a mount namespace of the test's own, where tracefs is certainly not mounted.
WITHOUT_TRACEFS='umount -q -a -t tracefs; cat /proc/self/mountinfo >before; "$@"; status=$?
    cat /proc/self/mountinfo >after; exit $status'

@test "--event counts the engine's threads, later ones too, and leaves the mounts alone" {
    spawn "$STANDIN" --steps 0 --pause-ms 1 # its sleeps must not be counted
    spawn "$STANDIN" --steps 25 --pause-ms 1 --models 3 --start-after go
    local engine=$SPAWNED event=syscalls:sys_enter_clock_nanosleep
    REPORTS=reports.json
    touch "$REPORTS"
    spawn unshare --mount sh -c "$WITHOUT_TRACEFS" sh "$GGMLTOP" -J -o "$REPORTS" -s 100 \
        -p "$engine" --event "$event" --event "$event" --event sched:sched_switch
    await_reports 1
    touch go
    wait "$SPAWNED"
    holds "$REPORTS" 'map(.events | length) | debug | all(. == 2)'
    holds "$REPORTS" '[.[].events[] | select(.name == $event).count] | debug | add == 75' --arg event "$event"
    run ! grep tracefs before
    cmp before after
}

@test "--event refuses what is unknown, malformed or not allowed, before the command starts" {
    run -1 "$GGMLTOP" -J --event sched:no_such_event -- touch started
    [[ $output == 'ggmltop: this kernel has no tracepoint sched:no_such_event;'* ]]
    run ! "$GGMLTOP" -J --event ../../x:y -- touch started
    [[ $output == *SYSTEM:NAME* ]]
    make_public
    run -1 as_nobody "$PUBLIC/ggmltop" -J --event sched:sched_switch -- touch "$PUBLIC/started"
    [[ $output == *'sched:sched_switch'*sudo ]]
    [[ ! -e started && ! -e $PUBLIC/started ]]
}
