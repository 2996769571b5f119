#!/usr/bin/env bats
# Counts and times against the stand-in engine, whose ops take a known time.
# shellcheck disable=SC2016,SC2154 # jq and sh expand their own variables; bats and helpers set others

load helpers
load measuring

# A prompt of 30 tokens, and 200 steps of 3 sequences through 4 layers.
WORK=(--prompt 30 --steps 200 --sequences 3 --refused 2)

counts_are_exact() {
    reported '.tokens | .decode == 600 and .prefill == 30 and .steps == 201 and .sequences_per_step > 2.9'
    reported '[op("GET_ROWS", "RMS_NORM+MUL", "MUL_MAT", "UNARY:SILU", "ADD").calls] == [200, 800, 800, 800, 800]'
    reported '.lost == 0 and .overhead.traced_pct == 100 and all(.ops[]; .estimated | not)'
    reported '.target | .compute_threads == 2 and .version == "0.0.standin"'
}

@test "every op is counted once, through uprobe_multi" {
    GGMLTOP_LINK=multi total --source bpf --overhead 100 -- "$STANDIN" "${WORK[@]}" --threads 2
    counts_are_exact
}

@test "every op is counted once, through perf events" {
    GGMLTOP_LINK=perf total --source bpf --overhead 100 -- "$STANDIN" "${WORK[@]}" --threads 2
    counts_are_exact
}

@test "without root, a command gets the same figures from the hook" {
    make_public
    as_nobody "$PUBLIC/ggmltop" -J --total -- "$PUBLIC/standin" "${WORK[@]}" --threads 2 >report
    reported '.source == "preload" and (.why.source | test("sudo"))'
    counts_are_exact
}

# bats test_tags=clock
@test "ops are timed at their known durations" {
    for source in bpf preload; do
        total --source "$source" --overhead 100 -- "$STANDIN" --steps 60 --unit-us 100
        reported '[op("RMS_NORM+MUL").p50_us / 100, op("MUL_MAT").p50_us / 800, op("ADD").p50_us / 200]
            | all(. > 0.9 and . < 1.1)'
        reported 'op("MUL_MAT") | .mean_us >= 795 and (.mean_us * .calls / .total_us - 1 | fabs) < 0.001'
    done
}

# bats test_tags=clock
@test "the hook times ops alike by the processor's counter and by the clock, also in a long graph" {
    # Most of these steps are not detailed, and each has more ops than the hook jots down at once.
    work=("$GGMLTOP" -J --total -o report --source preload -- "$STANDIN" --steps 60 --layers 300 --unit-us 2)
    for hidden in /mnt /sys/devices/system/clocksource; do
        unshare --mount sh -c 'mount -t tmpfs none "$0" && exec "$@"' $hidden "${work[@]}"
        reported '.steps[0].detailed < 20 and .lost == 0 and .target.compute_threads == 1'
        reported '[op("GET_ROWS", "RMS_NORM+MUL", "MUL_MAT", "ADD").calls] == [60, 18000, 18000, 18000]'
        reported '[op("MUL_MAT").p50_us / 16, op("UNARY:SILU").p50_us / 8] | all(. > 0.9 and . < 1.15)'
        reported '([.ops[].total_us] | add) / 1000 / .steps[0].total_ms | . > 0.8 and . <= 1'
    done
}

# bats test_tags=clock
@test "within the budget, tokens are exact and ops are marked estimates, with either link" {
    for link in multi perf; do
        GGMLTOP_LINK=$link total -- "$STANDIN" --steps 1500 --layers 30 --unit-us 3
        reported '.tokens.decode == 1500 and .lost == 0'
        reported '.overhead.traced_pct > 0 and .overhead.traced_pct < 10'
        reported 'op("MUL_MAT") | .estimated and (.calls / 45000 - 1 | fabs) < 0.02'
    done
}

# bats test_tags=clock
@test "steps too short to count within the budget are told of once, and others not at all" {
    "$GGMLTOP" -J -s 400 -n 5 -o reports -- "$STANDIN" --steps 0 --layers 1 --unit-us 3 2>messages
    [[ $(grep -c 'short steps costs [0-9.]*%, over the budget' messages) == 1 ]]
    "$GGMLTOP" -J -s 400 -n 5 -o reports -- "$STANDIN" --steps 0 --unit-us 300 2>messages
    [[ ! -s messages ]]
}

# bats test_tags=clock
@test "reports too frequent for the budget are told of once" {
    spawn "$STANDIN" --steps 0 --unit-us 1500
    follow -p "$SPAWNED" -s 10 --overhead 0.5
    eventually grep -q 'a report every 10 ms takes [0-9.]*% of a core, over the budget; choose a longer -s' messages
    count=$(wc -l <reports)
    seen "length > $count + 250"
    [[ $(wc -l <messages) == 1 ]]
}

# bats test_tags=clock
@test "the op probes are out of the engine most of the time, and all of them afterwards" {
    spawn "$STANDIN" --steps 0 --layers 30 --unit-us 3
    engine=$SPAWNED
    follow -p "$engine" --overhead 100
    seen 'sum("decode") > 0'
    run ! code_is_untouched "$engine"
    kill "$MONITOR"
    wait "$MONITOR"
    code_is_untouched "$engine"

    follow -p "$engine"
    seen 'map(select(.tokens.decode > 0 and .overhead.traced_pct == 0 and (.ops | length) == 5)) | length > 1'
}

# bats test_tags=clock
@test "a probe's own cost is not in a small op's time" {
    total --overhead 100 -- "$STANDIN" --steps 300 --unit-us 1
    mv report probed
    total --source preload -- "$STANDIN" --steps 300 --unit-us 1
    # What the probes add to a step is several times what is left of them in its ops.
    reported '($probed[0].tokens.step_p50_ms - .tokens.step_p50_ms) * 1000 / 17
        > 1.5 * (($probed[0] | op("ADD").p50_us) - op("ADD").p50_us)' --slurpfile probed probed
}

# bats test_tags=clock
@test "the prompt that wakes an idle engine is traced" {
    spawn "$STANDIN" --start-after go --prompt 40 --steps 2000 --layers 30 --unit-us 3 --linger 1
    follow -p "$SPAWNED"
    seen 'last.source == "bpf"'
    touch go
    seen 'any(.[].ops[]; .phase == "prefill" and .op == "MUL_MAT" and .calls == 30)'
}

# bats test_tags=clock
@test "a device's time has its own row, and is part of the step" {
    for source in bpf preload; do
        total --source "$source" -- "$STANDIN" --steps 150 --unit-us 5 --gpu-us 8000
        reported '.tokens | .decode == 150 and .step_p50_ms > 7.5 and .decode_per_s < 125'
        reported 'op("[Vulkan]") | .calls == 150 and .share_pct > 80'
    done
}

# bats test_tags=clock
@test "where only the CPU's part of a step can be seen, decoding is timed from step to step" {
    echo 'int ggml_backend_vk_reg(void) { return 0; }' | gcc -xc -shared -fPIC -o gpu.so -
    total -- env LD_PRELOAD="$PWD/gpu.so" "$STANDIN" --without-llama 1 --prompt 12 --steps 20 --unit-us 1 --pause-ms 25
    reported '.tokens | .decode == 20 and .estimated and .decode_per_s > 10 and .decode_per_s < 40
        and .prefill_per_s == null and .step_p50_ms == null'
}

@test "with no llama_decode the graphs tell the tokens, and with no tokens there are graphs" {
    for source in bpf preload; do
        total --source "$source" -- "$STANDIN" --without-llama 1 --prompt 12 --steps 40 --sequences 2
        reported '.tokens | .decode == 80 and .prefill == 12 and .estimated'
        total --source "$source" -- "$STANDIN" --without-llama 1 --without-tokens 1 --steps 40
        reported '.tokens | .decode == null and .graphs == 40 and .graphs_per_s > 0'
        reported 'any(.ops[]; .op == "MUL_MAT" and .phase == "graph" and .calls == 160)'
    done
}

@test "a command is counted from its first token through wrappers, and gives its status" {
    for source in bpf preload; do
        run -7 total --source "$source" -- env taskset -c "$(taskset -cp $$ | awk '{ print $NF }')" \
            sh -c "\"\$0\" --prompt 5 --steps 3; exit 7" "$STANDIN"
        reported '.target.name == "standin" and .tokens.decode == 3 and .tokens.prefill == 5'
    done
    run -143 total -- sh -c 'kill $$'
    run -127 --separate-stderr "$GGMLTOP" -- ./no-such-program
    [[ $stderr == "ggmltop: cannot run ./no-such-program: No such file or directory" ]]
}

@test "a command that is still running at the last report is ended, with what it started" {
    "$GGMLTOP" -J -s 100 -n 3 -o reports -- sh -c "'$STANDIN' --steps 0; touch went-on"
    seen 'length == 3 and last.target.name == "standin"'
    eventually has_ended "$(jq -s last.target.pid reports)"
    [[ ! -e went-on ]]
}

@test "the hook leaves other programs alone, and the engine outlives its monitor" {
    run -0 "$GGMLTOP" --source preload -o /dev/null -- sh -c 'ls / >/dev/null; echo "$(echo fine)"'
    [[ $output == fine ]]
    follow --source preload -- sh -c "'$STANDIN' --steps 400 --pause-ms 2 && '$STANDIN' && touch finished" >log
    seen 'sum("decode") > 0'
    kill -KILL "$MONITOR"
    eventually test -e finished
    [[ $(<log) == $'standin: done\nstandin: done' && ! -s messages ]]
}

@test "preload says why a statically linked engine is out of its reach" {
    standin_program linked -static
    total --source preload -- ./linked --steps 30
    reported '.tokens.decode == null and .ops == [] and (.why.ops | test("linked statically"))'
}

@test "under sudo, the command and the files are the caller's" {
    make_public
    SUDO_UID=65534 SUDO_GID=65534 "$GGMLTOP" -J --total -o "$PUBLIC/report" -- \
        sh -c "id -u; exec $PUBLIC/standin --steps 5" >log
    [[ $(head -n 1 log) == 65534 && $(stat -c %u "$PUBLIC/report") == 65534 ]]
    holds "$PUBLIC/report" '.[0] | .source == "bpf" and .tokens.decode == 5'
}

# bats test_tags=clock
@test "threads show their CPU use, and the calls that they are blocked in" {
    spawn "$STANDIN" --steps 0 --idle-threads 3
    engine=$SPAWNED
    eventually grep -q libstandin "/proc/$engine/maps"
    total -p "$engine" -n 2
    reported '[.threads[].cpu_pct] | sort | length == 4 and .[2] < 1 and .[3] > 20'
    reported 'all(.threads[]; .running_pct + .runnable_pct + .blocked_pct | . > 98 and . < 102)'
    reported '.interval_s as $s | .syscalls[0] | (.name | test("pause|ppoll")) and .threads == 3
        and (.blocked_ms / 3000 / $s - 1 | fabs) < 0.1'
}

@test "without root, one's own engine has its threads, and the rest says what to do" {
    make_public
    spawn "${NOBODY[@]}" "$PUBLIC/standin" --steps 0
    own=$SPAWNED
    spawn "$STANDIN" --steps 0
    eventually grep -q libstandin "/proc/$own/maps"
    as_nobody "$PUBLIC/ggmltop" -J -n 1 -s 300 -p "$own" >report
    reported '.source == "procfs" and .tokens.decode == null and .threads[0].cpu_pct > 0'
    reported '.why.ops | test("sudo") and test("-- COMMAND")'
    as_nobody "$PUBLIC/ggmltop" -J -n 1 -s 300 -p "$SPAWNED" >report
    reported '.threads[0].cpu_pct > 0 and ([.why.ops, .why.syscalls] | all(test("sudo")))'
    run -1 as_nobody "$PUBLIC/ggmltop" --source bpf -p "$own"
    [[ $output == "ggmltop: BPF needs root: run ggmltop with sudo" ]]
}

@test "wrong usage is one line and status 2, and a missing process status 1" {
    while read -r -a words; do
        run -2 "$GGMLTOP" "${words[@]}"
        [[ ${#lines[@]} == 1 && $output == "ggmltop: "* ]]
    done <<'END'
-p 0
-p 12x
-p 99999999999999999999
-s 0
-s 1e3
-n -1
-n
--overhead 0
--overhead 0,5
--overhead nan
--sort nothing
--source magic
--source preload
--frobnicate
-Z
-J -c
1234
-p 1 -- true
--
--record same -o same
END
    run -1 "$GGMLTOP" -p 2147483647
    [[ $output == "ggmltop: there is no process 2147483647; ggmltop -L lists the engines" ]]
    run -0 "$GGMLTOP" -V
    [[ $output =~ ^ggmltop\ [0-9]+\.[0-9]+\.[0-9]+$ ]]
}
