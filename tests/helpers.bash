# shellcheck shell=bash
# Loaded by every suite. A suite with a teardown of its own calls end_spawned from it.
# shellcheck disable=SC2034 # the suites use these variables

bats_require_minimum_version 1.5.0
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib.sh"

GGMLTOP=$BUILD/ggmltop
TEST_BIN=$BUILD/tests/bin
STANDIN=$TEST_BIN/standin
export LC_ALL=C.UTF-8
export GGMLTOP_SERVICE_HISTORY=/nonexistent # this machine may run the service
unset SUDO_UID SUDO_GID SUDO_USER NO_COLOR TMUX

# spawn COMMAND...: starts it in the background and sets SPAWNED. Teardown ends it.
spawn() {
    "$@" 3>&- </dev/null &
    SPAWNED=$!
    echo "$SPAWNED" >>"$BATS_TEST_TMPDIR/spawned"
}

descendants() {
    local child
    for child in $(pgrep -P "$1"); do
        echo "$child"
        descendants "$child"
    done
}

end_spawned() {
    local pid
    [[ ! -S $BATS_TEST_TMPDIR/tmux ]] || screen kill-server 2>/dev/null || true
    [[ -f $BATS_TEST_TMPDIR/spawned ]] || return 0
    while read -r pid; do
        # Only what is still our child: the id of one that has ended may be in use again.
        [[ $(ps -o ppid= -p "$pid") -eq $BASHPID ]] || continue
        # shellcheck disable=SC2046 # one id a word
        kill -KILL "$pid" $(descendants "$pid") 2>/dev/null || true
        wait "$pid" 2>/dev/null || true
    done <"$BATS_TEST_TMPDIR/spawned"
    rm "$BATS_TEST_TMPDIR/spawned"
}

teardown() {
    end_spawned
    [[ -z ${PUBLIC:-} ]] || rm -rf "$PUBLIC"
    [[ -z ${CGROUP:-} ]] || eventually rmdir "$CGROUP"
}

# eventually COMMAND...: until it succeeds, for at most PATIENCE seconds.
eventually() {
    local deadline=$((SECONDS + ${PATIENCE:-30}))
    until "$@" >/dev/null 2>&1; do
        if ((SECONDS >= deadline)); then
            echo "gave up waiting for: $*" >&2
            "$@"
            return
        fi
        sleep 0.05
    done
}

has_ended() {
    [[ $(ps -o stat= -p "$1") != [^Z]* ]]
}

# holds FILE FILTER [JQ_OPTION...]: the jq filter is true of the array of the file's reports.
holds() {
    jq -se "${@:3}" "$2" "$1" >/dev/null && return
    echo "not true: $2" >&2
    tail -n 2 "$1" | cut -c 1-6000 >&2
    return 1
}

# start_server MODEL [ARGUMENT...]: llama-server with one thread. Sets SERVER (its pid) and PORT.
start_server() {
    PORT=$(free_port)
    spawn "$(llama_bin "${SERVER_BUILD:-}")/llama-server" -m "$1" --host 127.0.0.1 --port "$PORT" \
        -t 1 -c 4096 "${@:2}" >"$BATS_TEST_TMPDIR/server.log" 2>&1
    SERVER=$SPAWNED
    eventually curl -sf --noproxy '*' "http://127.0.0.1:$PORT/health"
}

# need_vulkan [PACKAGE...]: software Vulkan, with its shaders in the driver's cache. Compiling them
# delays an engine's first step, by over half a minute on a busy machine.
need_vulkan() {
    need_packages mesa-vulkan-drivers libvulkan1 "$@"
    GGML_VK_VISIBLE_DEVICES=0 "$(llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -ngl 99 -p 16 -n 2 -r 1 &>/dev/null
}

# end_server PID: in good order. llama-server is healthy a moment before it handles SIGTERM.
end_server() {
    eventually grep -E '^SigCgt:.*[4-7c-f]...$' "/proc/$1/status"
    kill "$1"
    wait "$1"
}

# complete PROMPT_TOKENS NEW_TOKENS: prints the server's answer.
complete() {
    completion_request "$1" "$2" |
        curl -sf --noproxy '*' --data-binary @- "http://127.0.0.1:$PORT/completion"
}

# Sets PUBLIC to a folder that anyone may use, with ggmltop and the stand-in engine in it.
make_public() {
    PUBLIC=$(mktemp -d /tmp/ggmltop-test.XXXXXX)
    chmod 1777 "$PUBLIC"
    cp "$GGMLTOP" "$STANDIN" "$TEST_BIN/libstandin.so" "$PUBLIC"
}

# Prints the folder of a copy of Debian's llama.cpp in PUBLIC, since others cannot reach the cache.
public_llama_bin() {
    local bin
    bin=$(llama_bin debian) && cp -a "${bin%/usr/bin}" "$PUBLIC/llama" &&
        debian_set_loader "$PUBLIC/llama" "$PUBLIC/llama" && echo "$PUBLIC/llama/usr/bin"
}

# check_models NAME...: run that program by hand, with --keep FOLDER, to look into a failure.
check_models() {
    "$ROOT/tests/check-models" "$@" 3>&-
}

# The older llama.cpp builds and ollama come from conda-forge.
skip_without_conda() {
    conda_tool >/dev/null || skip "it needs micromamba, mamba or conda, for a package of conda-forge's"
}

# An array, so that `spawn "${NOBODY[@]}" COMMAND` gives the command's own pid.
NOBODY=(setpriv --reuid=65534 --regid=65534 --clear-groups)

as_nobody() {
    "${NOBODY[@]}" "$@"
}

# tmux, on this test's own server.
screen() {
    tmux -u -f /dev/null -S "$BATS_TEST_TMPDIR/tmux" "$@" 3>&-
}

# screen_start COLUMNS ROWS COMMAND...: runs it in the test's folder.
screen_start() {
    screen new-session -d -x "$1" -y "$2" -c "$BATS_TEST_TMPDIR" env "${@:3}" ';' \
        set -g escape-time 0 ';' set -g remain-on-exit on
}

screen_text() {
    screen capture-pane -p
}

screen_has() {
    local text
    text=$(screen_text)
    grep -qE -- "$1" <<<"$text" || { echo "$text" && false; }
}

# screen_shows PATTERN: waits for it.
screen_shows() {
    eventually screen_has "$1"
}

# Not by its "Pane is dead", which tmux 3.3 leaves out when it misses the SIGCHLD.
screen_has_ended() {
    [[ $(screen display -p '#{pane_dead}') == 1 ]]
}

screen_keys() {
    screen send-keys "$@"
}

# make_cgroup [CONTROLLER]: beneath the test's own. Sets CGROUP, and starts engines inside it.
make_cgroup() {
    local mount own
    if (($#)) && mount=$(findmnt -fn -t cgroup -O "$1" -o TARGET); then
        own=$(sed -nE "s/^[0-9]+:([^:]*,)?$1(,[^:]*)?://p" /proc/self/cgroup)
    else
        mount=$(findmnt -fn -t cgroup2 -o TARGET)
        own=$(sed -n 's/^0:://p' /proc/self/cgroup)
        (($# == 0)) || grep -qw "$1" "$mount$own/cgroup.subtree_control"
    fi
    CGROUP=$mount${own%/}/ggmltop-test-$SRANDOM
    mkdir "$CGROUP"
    # shellcheck disable=SC2016 # sh expands them
    UNDER+=(sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$CGROUP")
}

# set_limit V1_FILE V2_FILE VALUE: the value "max" lifts it.
set_limit() {
    if [[ -e $CGROUP/$1 ]]; then echo "${3/max/-1}" >"$CGROUP/$1"; else echo "$3" >"$CGROUP/$2"; fi
}

cgroup_usage() {
    cat "$CGROUP/memory.usage_in_bytes" 2>/dev/null || cat "$CGROUP/memory.current"
}

# Of a process that its parent has reaped.
kernel_keeps_status() {
    printf '%s\n' 6.15 "$(uname -r)" | sort -CV
}

# machine_has GB_PER_S INT8_GOP_PER_S FLOAT_GOP_PER_S: in place of a measurement, for a HOME that is
# this folder. The file's name is a checksum of the CPUs, their name and the memory.
machine_has() {
    mkdir -p .cache/ggmltop
    /usr/bin/python3 - "$@" <<'END'
import os, re, struct, sys, zlib
cpus = sum(1 << cpu for cpu in os.sched_getaffinity(0)).to_bytes(128, "little")
name = re.search(r"model name\s*: (.*)|$", open("/proc/cpuinfo").read())[1] or ""
gib = int(open("/proc/meminfo").read().split()[1]) >> 20
key = zlib.crc32(cpus + name.encode()[:63] + struct.pack("Q", gib))
line = "{}000000000 bytes a second, {}000000000 8-bit operations (A), {}000000000 float ones (B), on 2 cores"
print(line.format(*sys.argv[1:]), file=open(f".cache/ggmltop/bandwidth-{key:08x}", "w"))
END
}
