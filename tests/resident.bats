#!/usr/bin/env bats
# The hook: resident in an engine, on its budget, and in engines and systems that are strange to it.
# shellcheck disable=SC2016,SC2153,SC2034 # jq and sh expand their own variables; helpers share others

load helpers
load measuring

setup() {
    make_public
    cd "$PUBLIC" || return
    cp "$BUILD/generated/hook.so" .
    GGMLTOP=$PUBLIC/ggmltop
    AS=("${NOBODY[@]}")
}

# resident COMMAND...: starts it as nobody, with the hook. Sets ENGINE.
resident() {
    spawn "${NOBODY[@]}" env "LD_PRELOAD=$PUBLIC/hook.so" "$@" >engine.log 2>&1
    ENGINE=$SPAWNED
}

# Prints the path of the engine's shared memory, once the hook has set it up.
memory() {
    [[ $(head -c 8 "/proc/$ENGINE/fd/48" | tr -d '\0') == ggmltop2 ]] && echo "/proc/$ENGINE/fd/48"
}

# Whether that memory stays the same while the engine works.
is_asleep() {
    local before
    before=$(cksum <"$(memory)")
    sleep 0.2
    [[ $(cksum <"$(memory)") == "$before" ]]
}

adds() {
    echo "([.[].ops[] | select(.op == \"ADD\").calls] | add) == $1"
}

@test "an ordinary user attaches to llama-server, gets every panel, and counts as the reference does" {
    cp "$(model tiny)" model.gguf
    cp "$TEST_BIN/reference-ops.so" .
    bin=$(public_llama_bin)
    serve() {
        PORT=$(free_port)
        resident LD_PRELOAD="$PUBLIC/reference-ops.so:$PUBLIC/hook.so" REFERENCE_OPS="$1" \
            "$bin/llama-server" -m model.gguf --host 127.0.0.1 --port "$PORT" -t 1
        eventually curl -sf --noproxy '*' "http://127.0.0.1:$PORT/health"
    }
    # The reference also counts what the server does as it starts.
    serve at-start
    end_server "$ENGINE"
    serve in-all
    spawn "${NOBODY[@]}" "$GGMLTOP" -J --total -o report -p "$ENGINE" --overhead 100
    whole=$SPAWNED
    follow -p "$ENGINE" --overhead 100
    seen 'last.source == "preload"'
    eventually grep -q ggmltop-tally "/proc/$whole/maps"
    complete 24 20 >answer
    seen 'sum("prefill") == 24 and sum("decode") >= 19'
    kill "$ENGINE"
    wait "$whole" "$ENGINE"
    awk 'NR == FNR { calls[$1] = $2; next } $2 > calls[$1] { print $1, $2 - calls[$1], $3 }' at-start in-all >ops
    jq --rawfile reference ops -f "$ROOT/tests/compare-ops.jq" report >errors
    holds errors '.[0] | .ops > 7 and .calls_pct == 0 and .unexpected_ops == []'
    reported '.source == "preload" and .lost == 0 and .why.ops == null and .why.tokens == null
        and all(.layers, .tensors, .requests; length > 0)'
    seen 'any(.threads | length > 1) and any(.syscalls | length > 0)'
}

@test "under ollama serve, a user with no rights gets the runner's tokens and ops" {
    skip_without_conda
    ollama=$(conda_env ollama 'ollama=0.24.0=cpu*')/bin/ollama
    echo "FROM $(model tiny)" >Modelfile
    export OLLAMA_HOST OLLAMA_MODELS=$PWD/models OLLAMA_NO_CLOUD=1 HOME=$PWD
    OLLAMA_HOST=127.0.0.1:$(free_port)
    # Others cannot reach the cache, so this is root with no capabilities.
    AS=(setpriv --bounding-set -all --inh-caps -all)
    spawn "${AS[@]}" env LD_PRELOAD="$PUBLIC/hook.so" "$ollama" serve >serve.log 2>&1
    server=$SPAWNED
    eventually curl -sf --noproxy '*' "http://$OLLAMA_HOST/api/version"
    "$ollama" create tiny >/dev/null 2>&1
    generate() {
        curl -sf --noproxy '*' "http://$OLLAMA_HOST/api/generate" -d '{"model": "tiny", "raw": true,
            "prompt": "once upon a time", "stream": false, "options": {"num_predict": 40, "num_thread": 1}}'
    }
    follow -p "$server"
    seen 'last.target.name == "ollama"'
    decode=$({ generate && generate; } | jq -s 'map(.eval_count) | add')
    seen "(sum(\"decode\") - $decode | fabs) <= 4 and last.source == \"preload\" and any(.[].ops[]; .op == \"MUL_MAT\")"
}

@test "monitors come one after another and together, and each counts only its own time" {
    resident ./standin --start-after go --steps 50 --linger 1
    eventually memory
    spawn "$GGMLTOP" -J -s 200 -o as-root -p "$ENGINE"
    follow -p "$ENGINE"
    seen 'last | .source == "preload" and .why.source == null'
    eventually holds as-root 'last.source == "preload"'
    touch go
    seen "sum(\"decode\") == 50 and $(adds 200)"
    eventually holds as-root "$(adds 200)"
    for others in stay leave; do
        [[ $others == stay ]] || end_spawned_but "$ENGINE"
        "$GGMLTOP" -J -s 100 -n 2 -p "$ENGINE" >late
        holds late 'all(.source == "preload" and .tokens.decode == 0 and .ops == [])'
    done
}

end_spawned_but() {
    local pid
    while read -r pid; do
        [[ $pid == "$1" ]] || { kill "$pid" && wait "$pid"; }
    done <"$BATS_TEST_TMPDIR/spawned"
}

@test "the hook sleeps before a monitor, and after one that leaves or is killed" {
    resident ./standin --steps 0
    eventually memory
    (($(stat -Lc '%b * %B' "$(memory)") <= 65536))
    is_asleep
    for signal in TERM KILL TERM; do
        rm -f reports
        follow -p "$ENGINE"
        seen 'sum("decode") > 0 and any(.[].ops[]; .calls > 0)'
        run ! is_asleep
        kill -"$signal" "$MONITOR"
        eventually is_asleep
    done
}

@test "no other user reaches the memory, and nobody can shrink it" {
    resident ./standin --steps 0
    eventually memory
    run ! setpriv --reuid=1 --regid=1 --clear-groups head -c 8 "$(memory)"
    [[ $output == *"Permission denied"* ]]
    run ! truncate -s 4096 "$(memory)"
    [[ $output == *"not permitted"* ]]
}

@test "a hook of another release is refused by name, and root falls back on BPF" {
    resident ./standin --steps 0
    eventually memory
    printf 'other...9.9.9\0' | dd of="$(memory)" bs=1 seek=8 conv=notrunc status=none
    as_nobody "$GGMLTOP" -J -n 1 -s 200 -p "$ENGINE" >report
    reported '.source == "procfs" and (.why.ops | test("another build of ggmltop \\(9.9.9\\): restart"))'
    "$GGMLTOP" -J -n 1 -s 200 -p "$ENGINE" >report
    reported '.source == "bpf" and .tokens.decode > 0'
}

@test "below a parent, an engine that starts later is found, and its hook is preferred" {
    resident sh -c './standin --load-after load --start-after go --steps 40 --linger 1; :'
    follow -p "$ENGINE"
    seen 'true'
    touch load
    seen 'last | .source == "preload" and .target.name == "standin"'
    touch go
    seen "sum(\"decode\") == 40 and $(adds 160)"
}

@test "a launched engine with a resident hook counts once, and a second monitor can join it" {
    LD_PRELOAD=$PUBLIC/hook.so follow -- ./standin --start-after go --steps 30 --linger 1
    seen 'last.source == "preload"'
    spawn "${NOBODY[@]}" "$GGMLTOP" -J -s 200 -o second -p "$(jq -s last.target.pid reports)"
    eventually holds second 'last.source == "preload"'
    touch go
    seen "sum(\"decode\") == 30 and $(adds 120)"
    eventually holds second "$(adds 120)"
}

# program FILE: builds the C on standard input as the body of main, with step(COUNT) and await(FILE).
program() {
    {
        cat <<'END'
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include "standin.h"
static struct standin engine = { .layers = 4, .threads = 1, .unit_us = 1 };
static void step(int count) { while (count--) standin_step(&engine, 1, 1); }
static void await(const char *file) { while (access(file, F_OK)) usleep(5000); }
int main(void) {
END
        cat
        echo '}'
    } | gcc -D_GNU_SOURCE -I"$ROOT/tests/standin" -o "$1" -xc - -xnone "$PUBLIC/libstandin.so"
}

@test "a fork does not count as its parent" {
    program forks <<<'await("go"); step(10); if (!fork()) return step(100), 0; wait(0); step(7); pause();'
    resident ./forks
    follow -p "$ENGINE"
    seen 'last.source == "preload"'
    touch go
    seen "sum(\"decode\") == 17 and $(adds 68)"
}

@test "an engine may close the hook's descriptor and use its number, and is found again" {
    program closes <<<'int file = open("kept", O_RDWR); for (int fd = 10; fd < 60; fd++) dup2(file, fd);
        step(400); creat("closed", 0600); await("go"); step(9);
        for (int fd = 10; fd < 60; fd++) if (write(fd, "x", 1) != 1) return 1; pause();'
    install -m 666 /dev/null kept
    resident ./closes
    eventually test -e closed
    follow -p "$ENGINE"
    seen 'last.source == "preload"'
    touch go
    seen 'sum("steps") == 9'
    eventually grep -qxE 'x{50}' kept
}

@test "an engine lives under a limit on file sizes, and a filter that kills for reading memory" {
    run -0 prlimit --fsize=4096 env LD_PRELOAD="$PUBLIC/hook.so" ./standin --steps 3
    program strict <<<'struct sock_filter filter[] = { BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW) };
        if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, filter })) return 1;
        step(20);'
    total --source preload -- ./strict
    reported '.tokens.decode == 20 and op("ADD").calls == 80'
}

@test "the hook disables itself if a struct has moved, and says which" {
    while read -r member name; do
        standin_library moved.so "-DMOVE=$member"
        total --source preload -- ./standin --library "$PUBLIC/moved.so" --prompt 9 --steps 30
        [[ $(<command.out) == "standin: done" ]]
        reported '.tokens.decode == null and .ops == [] and (.why.ops | test("disabled itself.*" + $name))' --arg name "$name"
    done <<'END'
NODES ggml_cgraph
LEAVES ggml_cgraph
GUID ggml_backend
THREAD arguments
END
}

# bats test_tags=clock
@test "where ops are very short only some steps are timed, as the strictest monitor says" {
    total --source preload -- ./standin --steps 3000 --layers 100 --unit-us 0
    reported '.tokens.decode == 3000 and .overhead.traced_pct > 0 and .overhead.traced_pct < 30'
    reported 'op("MUL_MAT") | .estimated and (.calls / 300000 - 1 | fabs) < 0.02'

    resident ./standin --steps 0 --layers 100 --unit-us 0
    eventually memory
    follow -p "$ENGINE" --overhead 100
    seen 'last.overhead.traced_pct == 100'
    spawn "$GGMLTOP" -o /dev/null -p "$ENGINE"
    seen 'last | .tokens.decode > 0 and .overhead.traced_pct < 30'
    kill -KILL "$SPAWNED"
    seen 'last.overhead.traced_pct == 100'
}

@test "where no memfd may be opened, the hook is in real files, or else the command runs without" {
    gcc -D_GNU_SOURCE -o retail "$ROOT/tests/guest/retail.c"
    install -d -o 65534 home
    as_nobody env HOME="$PUBLIC/home" RETAIL_LOG=denials ./retail "$GGMLTOP" -J --total -o report -- ./standin --steps 25
    reported '.source == "preload" and .tokens.decode == 25 and op("ADD").calls == 100'
    grep -q denied denials
    [[ $(echo home/.cache/ggmltop/hook*) == home/.cache/ggmltop/hook-????????.so ]]

    run -0 as_nobody env HOME=/ ./retail "$GGMLTOP" -J --total -o report -- ./standin --steps 25
    [[ $output == "standin: done" ]]
    reported '.source == "procfs" and (.why.source | test("hook cannot be loaded \\(Permission denied"))'
}

@test "a child that outlives the command and the monitor gets no loader errors" {
    install -d -o 65534 home
    as_nobody env HOME="$PUBLIC/home" "$GGMLTOP" -o /dev/null -- sh -c \
        '(until [ -e go ]; do sleep 0.05; done; ./standin --steps 3; touch finished) >log 2>&1 &' 3>&-
    touch go
    eventually test -e finished
    [[ $(<log) == "standin: done" ]]
}

@test "--check names a hook that an engine can be started with" {
    install -d -o 65534 home
    as_nobody env HOME="$PUBLIC/home" "$GGMLTOP" --check >check
    cmp hook.so "$(sed -n 's/^ok  resident hook .*LD_PRELOAD=//p' check)"
}

@test "a monitor that wants a timeline gets every op, beside one on a budget" {
    resident ./standin --start-after go --steps 40 --layers 100 --unit-us 0 --linger 1
    eventually memory
    spawn "$GGMLTOP" -J -s 200 -o strict -p "$ENGINE" --overhead 0.1
    follow -p "$ENGINE" --trace trace.json
    seen 'last.source == "preload"'
    eventually holds strict 'last.source == "preload"'
    touch go
    seen "$(adds 4000)"
    kill "$MONITOR"
    wait "$MONITOR"
    holds trace.json '[.[0].traceEvents[] | select(.name == "ADD")] | length == 4000'
}

@test "root maps no memory that the engine could cut short" {
    resident ./standin --start-after go --steps 1 -- \
        env -u LD_PRELOAD sh -c 'exec ./standin --steps 0 --thread-name heir 9<>ggmltop-tally'
    eventually memory
    as_nobody cp "$(memory)" ggmltop-tally
    touch go
    eventually grep -q heir "/proc/$ENGINE/comm"
    eventually grep -q libstandin "/proc/$ENGINE/maps"
    # The copy passes for a hook's with its owner, who could end our process anyway.
    as_nobody "$GGMLTOP" -J -n 1 -s 100 -p "$ENGINE" >report
    reported '.source == "preload"'
    "$GGMLTOP" -J -n 1 -s 100 -p "$ENGINE" >report
    reported '.source == "bpf"'
}
