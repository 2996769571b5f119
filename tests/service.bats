#!/usr/bin/env bats
# The unit under a real systemd, and what each of its rights is for.
# shellcheck disable=SC2016,SC2034 # sh has variables of its own, and the helpers read others

load helpers
load metrics

UNIT=$ROOT/service/ggmltop.service.in

setup_file() {
    need_packages systemd libnss-systemd iproute2
    llama_bin >/dev/null
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    make_public
    mkdir -p "$PUBLIC/units/ggmltop.service.d"
    cp "$BUILD/generated/hook.so" "$PUBLIC"
}

teardown() {
    end_spawned
    rm -rf "$PUBLIC"
    [[ -z ${CGROUP:-} ]] || eventually find "$CGROUP" -depth -type d -delete
}

# boot: systemd, with PUBLIC as its /run. Sets INSIDE, which runs a command there.
boot() {
    local unit
    CGROUP=$(findmnt -fno TARGET -t cgroup2)/${PUBLIC##*/}
    mkdir "$CGROUP"
    chmod 755 "$PUBLIC"
    unset GGMLTOP_SERVICE_HISTORY
    for unit in ggmltop.service ggmltop-user.service; do
        sed 's|@[a-z]*dir@|/run|' "$ROOT/service/$unit.in" >"$PUBLIC/units/$unit"
    done
    cp "$ROOT/service/ggmltop.conf" "$PUBLIC"
    printf '[Service]\nStandardOutput=append:/run/log\n' >"$PUBLIC/units/ggmltop.service.d/log.conf"
    spawn "$ROOT/tests/guest/systemd" "$PUBLIC" "$CGROUP" "$GGMLTOP_CACHE"
    eventually test -S "$PUBLIC/systemd/private"
    INSIDE=(nsenter -t "$(pgrep -P "$SPAWNED")" -a)
    URL=http://127.0.0.1:9789/metrics
}

fetch() {
    "${INSIDE[@]}" curl -sS --noproxy '*' --max-time 20 "$@"
}

# start_inside NETWORK_COMMAND...: llama-server as root, with a client that keeps asking.
start_inside() {
    cp "$(model tiny)" "$PUBLIC/private.gguf"
    chmod 600 "$PUBLIC/private.gguf"
    completion_request 20 20 >"$PUBLIC/request"
    spawn "${INSIDE[@]}" "$@" sh -c 'ip link set lo up
        "$0" -m /run/private.gguf --host 127.0.0.1 --port 8080 -t 1 -c 512 &
        while sleep 0.2; do curl -s --noproxy "*" -d @/run/request 127.0.0.1:8080/completion; done' \
        "$(llama_bin)/llama-server" >server.log 2>&1
}

# The one that the manual gives.
add_drop_in() {
    sed -n "/^# .*ggmltop.service.d\/admin.conf/,/^\`\`\`/p" "$ROOT/docs/service.md" | sed '$d' |
        tee "$PUBLIC/units/ggmltop.service.d/admin.conf" | grep -q Capabilities
}

# Sets MEMBER and STRANGER, which run a command inside as a user who is in the group, and one who is not.
find_users() {
    MEMBER=("${INSIDE[@]}" setpriv --reuid=65534 --regid=65534 --groups=ggmltop)
    STRANGER=("${INSIDE[@]}" "${NOBODY[@]}")
}

# history_has_runs COUNT: a member finds finished requests from that many runs of the service.
history_has_runs() {
    "${MEMBER[@]}" /run/ggmltop --replay /var/lib/ggmltop -J --panel requests >history.json &&
        holds history.json "[.[].requests[] | select(.state == \"done\" and .id == 2)] | length == $1"
}

# An older kernel has only the kind of probe that needs the drop-in.
has_multi_links() {
    printf '6.6\n%s\n' "$(uname -r)" | sort -CV
}

@test "systemd-analyze finds no fault, and a low exposure" {
    sed "s|@bindir@|$PUBLIC|" "$UNIT" >ggmltop.service
    cp "$ROOT/service/ggmltop-user.service.in" ggmltop-user.service
    run -0 systemd-analyze verify --man=no ./ggmltop.service ./ggmltop-user.service
    [[ $output != *ggmltop*.service* ]]
    systemd-analyze security --offline=yes --threshold=30 ./ggmltop.service
}

@test "under systemd it counts another user's engine, not as root, and stops cleanly" {
    has_multi_links || add_drop_in
    boot
    start_inside
    "${INSIDE[@]}" systemctl start ggmltop
    page_shows '^ggmltop_engine_info\{model="private.*source="bpf"'
    page_shows '^ggmltop_op_duration_seconds_count\{model="private.*"MUL_MAT".* [1-9]'
    page_shows '^ggmltop_time_to_first_token_seconds_count\{model="private.* [1-9]'
    page_shows '^ggmltop_blocked_seconds_total\{model="private'
    [[ $("${INSIDE[@]}" ps -o uid= -C ggmltop) -gt 0 ]]
    "${INSIDE[@]}" systemctl stop ggmltop
    [[ $("${INSIDE[@]}" systemctl show -P Result ggmltop) == success ]]
}

@test "its history is for its group alone, lasts over a restart, and gives a member the screen" {
    has_multi_links || add_drop_in
    boot
    find_users
    start_inside
    echo 'ARGS="--listen 9789 -s 200"' | "${INSIDE[@]}" tee /etc/default/ggmltop
    "${INSIDE[@]}" systemctl start ggmltop
    eventually history_has_runs 1
    "${INSIDE[@]}" systemctl restart ggmltop
    eventually history_has_runs 2
    [[ $("${INSIDE[@]}" find /var/lib/ggmltop -printf '%y %m %u %g\n' | sort -u | paste -sd,) == \
        'd 750 ggmltop ggmltop,f 640 ggmltop ggmltop' ]]
    run -1 "${STRANGER[@]}" /run/ggmltop --replay /var/lib/ggmltop -J
    [[ $output == *'only root and the group ggmltop'* ]]
    "${STRANGER[@]}" /run/ggmltop --check | grep -E '^no +service.*usermod -aG ggmltop'
    "${MEMBER[@]}" /run/ggmltop --check | grep -E '^ok +service'

    # The engine is root's, so only the service can have counted its ops.
    screen_start 120 40 "${MEMBER[@]}" /run/ggmltop -C
    screen_shows 'MUL_MAT'
    screen respawn-pane -k "${STRANGER[@]}" /run/ggmltop
    screen_shows 'sudo usermod -aG ggmltop .USER, and log in again'
    run ! grep -i 'history\|/var/lib' "$PUBLIC/log"
}

@test "an upgrade replaces the dynamic user of the running service, and HISTORY switches it off" {
    boot
    cp "$PUBLIC/units/ggmltop.service" new.service
    printf '[Service]\nType=exec\nDynamicUser=yes\nExecStart=sleep 600\n' >"$PUBLIC/units/ggmltop.service"
    "${INSIDE[@]}" systemctl start ggmltop
    "${INSIDE[@]}" getent group ggmltop
    cp new.service "$PUBLIC/units/ggmltop.service"
    echo 'HISTORY=' | "${INSIDE[@]}" tee /etc/default/ggmltop
    "${INSIDE[@]}" systemctl daemon-reload
    "${INSIDE[@]}" systemctl restart ggmltop
    page_shows '^ggmltop_snapshot_timestamp'
    "${INSIDE[@]}" grep '^ggmltop:' /etc/group
    [[ -z $("${INSIDE[@]}" ls -A /var/lib/ggmltop) ]]
}

@test "the manual's drop-in brings the older kind of probe, and a container's queue" {
    add_drop_in
    printf '[Service]\nEnvironment=GGMLTOP_LINK=perf\n' >"$PUBLIC/units/ggmltop.service.d/old.conf"
    boot
    start_inside unshare --net
    "${INSIDE[@]}" systemctl start ggmltop
    page_shows '^ggmltop_engine_info\{model="private.*source="bpf"'
    page_shows '^ggmltop_time_to_first_token_seconds_count\{model="private.* [1-9]'
}

@test "without uprobes it uses the resident hook, and logs why another engine has no tokens" {
    printf '[Service]\nInaccessiblePaths=/sys/bus/event_source/devices\nEnvironment=GGMLTOP_LINK=perf\n' \
        >"$PUBLIC/units/ggmltop.service.d/no-uprobes.conf"
    boot
    "${INSIDE[@]}" systemctl start ggmltop
    spawn "${INSIDE[@]}" "${NOBODY[@]}" env LD_PRELOAD=/run/hook.so /run/standin --steps 0 --pause-ms 20
    page_shows '^ggmltop_engine_info\{.*process="standin".*source="preload"'
    spawn "${INSIDE[@]}" /run/standin --steps 0 --pause-ms 20
    eventually grep 'no tokens from standin.*uprobes' "$PUBLIC/log"
}

# source_with CAPABILITY...: the source that a user with just those gets for ENGINE.
source_with() {
    local list
    list=$(printf '+%s\n' "$@" | paste -sd,)
    setpriv --reuid=65533 --regid=65533 --clear-groups --inh-caps="$list" --ambient-caps="$list" \
        "$PUBLIC/ggmltop" -J -s 100 -n 1 -p "$ENGINE" | jq -r .source
}

@test "each capability of the unit is needed, and a container's three are enough" {
    local all one rest
    mkdir -m 700 "$PUBLIC/private"
    cp "$PUBLIC/libstandin.so" "$PUBLIC/private"
    spawn "$STANDIN" --library "$PUBLIC/private/libstandin.so" --steps 0 --pause-ms 20
    ENGINE=$SPAWNED
    eventually grep -q libstandin "/proc/$ENGINE/maps"
    rm "$PUBLIC/private/libstandin.so" # as an upgrade does
    read -ra all < <(sed -n 's/^AmbientCapabilities=//p' "$UNIT" | sed 's/CAP_//g' | tr '[:upper:]' '[:lower:]')
    for one in "${all[@]}"; do
        read -ra rest <<<"${all[*]/#$one/}"
        [[ $(source_with "${rest[@]}") == procfs ]]
    done
    has_multi_links || all+=(sys_admin)
    [[ $(source_with "${all[@]}") == bpf ]]
    [[ $(source_with sys_admin sys_ptrace dac_read_search) == bpf ]]
}
