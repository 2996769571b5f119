#!/usr/bin/env bats
# --adb with real adb, against real adbd in an arm64 guest that has no network.

load helpers
load devices
load guest

# Our own server, which looks for no emulator and at no USB or mDNS device.
export ADB_EMU=0 ADB_USB=0 ADB_MDNS=0
unset ANDROID_SERIAL ADB_SERVER_SOCKET ANDROID_ADB_SERVER_ADDRESS

build_phone() {
    local tree=$1 tools program
    tools=$(debian_tree android "$DEBIAN_BASE-backports" aarch64 adbd+ toybox+ mksh) &&
        guest_root aarch64 "$tree" && cp "$ROOT/tests/guest/android" "$tree/job" || return
    aarch64-linux-gnu-gcc -D_GNU_SOURCE -O2 -o "$tree/bin/retail" "$ROOT/tests/guest/retail.c" || return
    for program in usr/lib/android-sdk/platform-tools/adbd bin/toybox bin/mksh; do
        cp "$tools/$program" "$tree/bin" &&
            guest_libraries aarch64 "$tree" "$tools/$program" "$tools" || return
    done
}

# Pushing the binary and loading its BPF programs can take the emulated phone half a minute.
export PATIENCE=120

setup_file() {
    need_packages adb qemu-system-arm cpio
    need_static aarch64
    local tree=$BATS_FILE_TMPDIR/phone kernel port ports=()
    kernel=$(guest_kernel trixie aarch64 cloud-arm64)
    build_phone "$tree"
    guest_command aarch64 "$kernel" "$tree"

    port=$(free_port)
    export HOME=$BATS_FILE_TMPDIR TMPDIR=$BATS_FILE_TMPDIR GGMLTOP_CACHE
    export SERIAL=127.0.0.1:$port OTHER_SERIAL=127.0.0.2:$port
    for serial in "$SERIAL" "$OTHER_SERIAL"; do
        ports+=(-chardev "socket,id=p${#ports[@]},host=${serial%:*},port=$port,server=on,wait=off,nodelay=on"
            -device "virtserialport,chardev=p${#ports[@]}")
    done
    "${GUEST[@]}" -device virtio-serial-pci "${ports[@]}" </dev/null 3>&- &
    export QEMU=$!
    eventually grep -q 'adbd is ready' "$tree.console"

    ANDROID_ADB_SERVER_PORT=$(free_port)
    export ANDROID_ADB_SERVER_PORT
    adb start-server 3>&-
}

teardown_file() {
    [[ -z ${ANDROID_ADB_SERVER_PORT:-} ]] || adb kill-server
    [[ -z ${QEMU:-} ]] || kill "$QEMU"
}

# A port takes one connection at a time, and a new one may meet the last bytes of the one before.
try_to_plug_in() {
    adb -s "$1" shell true && return
    timeout 20 adb connect "$1" && adb -s "$1" shell true && return
    adb disconnect "$1"
    sleep 1
    false
}

plug_in() {
    eventually try_to_plug_in "$1"
}

# phone COMMAND: as root, with BusyBox.
phone() {
    adb -s "$SERIAL" shell "PATH=/bin; $1" </dev/null
}

# be USER [rooted]
be() {
    plug_in "$SERIAL"
    phone "echo $1 >/etc/user; chmod $([[ ${2:-} ]] && echo 4755 || echo 700) /system/xbin/su"
}

nothing_runs() {
    [[ -z $(phone 'ps -o args | grep -E "[g]gmltop-|[s]tandin"') ]]
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

@test "no device and an unknown serial each say what to do" {
    adb disconnect
    run -1 "$GGMLTOP" --adb -L
    [[ ${#lines[@]} == 1 && $output == *"no devices"*"USB debugging"* ]]
    run -1 "$GGMLTOP" --adb=nothing -L
    [[ ${#lines[@]} == 1 && $output == *nothing*"adb devices"* ]]
}

@test "a rooted phone is measured with BPF, and the command runs as the user shell" {
    be shell rooted
    "$GGMLTOP" --adb -J -o out.json --overhead 100 -- \
        /bin/sh -c '/bin/id; pwd; exec /bin/standin "$@"' - "${KNOWN_RUN[@]}" >said
    has_known_counts out.json bpf
    [[ $(<said) == 'uid=2000(shell) gid=2000(shell) groups='*$'3003(inet)\n/\nstandin: done' ]]
    [[ $(phone 'stat -c "%U %a" /data/local/tmp/ggmltop-2000') == 'shell 700' ]]
    eventually nothing_runs
}

@test "a phone that is not rooted is measured with the preload hook" {
    be shell
    "$GGMLTOP" "--adb=$SERIAL" -J -o out.json -- /bin/standin "${KNOWN_RUN[@]}"
    has_known_counts out.json preload
}

@test "on a retail phone, where no memfd may be opened, the hook is in real files" {
    be shell
    phone 'touch /etc/retail'
    run "$GGMLTOP" --adb -J -o out.json -- /bin/standin "${KNOWN_RUN[@]}"
    phone 'rm /etc/retail; grep denied /tmp/denials && ls /data/local/tmp/ggmltop-2000' >left
    [[ $status == 0 && $output == "standin: done" ]]
    has_known_counts out.json preload
    grep -E '^hook-.*\.so' left
    run ! grep tally left
}

@test "a hook that the phone's linker refuses costs the ops, and not the command" {
    be shell
    # shellcheck disable=SC2016 # the phone expands it
    phone 'rm /system/bin/toybox; printf "#!/bin/sh\n[ -z \"\$LD_PRELOAD\" ]\n" >/system/bin/toybox; chmod 755 /system/bin/toybox'
    run "$GGMLTOP" --adb -J -o out.json -- /bin/standin "${KNOWN_RUN[@]}"
    phone 'ln -sf /bin/toybox /system/bin/toybox'
    [[ $status == 0 && $output == "standin: done" ]]
    holds out.json 'last | .source == "procfs" and (.why.source | test("hook cannot be loaded"))'
}

@test "--run-as sees an app's blocked threads, which the user shell may not" {
    be shell
    local pid
    pid=$(phone 'setsid su app -c "exec standin --steps 1 --linger 1" >/dev/null 2>&1 &
        until pidof standin; do sleep 0.1; done; sleep 0.2')
    "$GGMLTOP" --adb -p "$pid" -J -n 2 -s 300 >shell.json
    "$GGMLTOP" --adb --run-as com.example.app -p "$pid" -J -n 2 -s 300 >app.json
    phone "kill $pid"
    holds shell.json 'last | .threads[0].name == "standin" and (.syscalls | length) == 0'
    holds app.json 'last | .syscalls[0].name == "ppoll"'
    [[ $(phone 'stat -c "%U %a" /data/data/com.example.app/code_cache/ggmltop') == 'app 700' ]]

    run -1 "$GGMLTOP" --adb --run-as com.example.other -L
    [[ $output == *"unknown package"*debuggable* ]]
}

@test "the screen shows the phone, and w saves the CSV here" {
    be root
    screen_start 80 24 "$GGMLTOP" --adb -- /bin/standin --steps 0 --pause-ms 20
    screen_shows '^.MUL_MAT .*%'
    screen_keys w
    screen_shows 'ggmltop-.*\.csv'
    grep -q ',op,MUL_MAT,' ggmltop-*.csv
    screen_keys q
    eventually nothing_runs
}

@test "pushed alone, the static binary draws the screen in adb shell" {
    be root
    adb push "$GGMLTOP_STATIC_DIR/ggmltop-aarch64" /data/local/tmp/top
    # Probes cost so much in an emulator that the budget allows one sample, which a stall can spoil.
    screen_start 80 24 adb shell -t /data/local/tmp/top --overhead 100 -- /bin/standin --steps 0 --pause-ms 20
    screen_shows '^.MUL_MAT .*█'
    screen_shows 'SYSCALL'
    screen_keys q
    eventually nothing_runs
}

@test "several devices need a serial, which ANDROID_SERIAL can give" {
    be root
    plug_in "$OTHER_SERIAL"
    run -1 "$GGMLTOP" --adb -L
    [[ ${#lines[@]} == 1 && $output == *"more than one"*--adb=SERIAL* ]]
    ANDROID_SERIAL=$OTHER_SERIAL run -0 "$GGMLTOP" --adb --check
    [[ $output == *aarch64* ]]
    adb disconnect "$OTHER_SERIAL"
}

@test "unplugging keeps the reports so far, and leaves nothing running" {
    be shell rooted
    spawn "$GGMLTOP" --adb -J -o out.json -s 200 -- /bin/standin --steps 0 --pause-ms 20 2>errors
    eventually holds out.json 'any(.tokens.decode > 0)'
    adb disconnect "$SERIAL"
    local status=0
    wait "$SPAWNED" || status=$?
    ((status == 1))
    grep -q 'lost the connection' errors
    plug_in "$SERIAL"
    eventually nothing_runs
}
