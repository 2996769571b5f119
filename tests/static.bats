#!/usr/bin/env bats
# The static binaries, alone on a system that has nothing else.
# shellcheck disable=SC2016 # the inner shells expand what is in single quotes

load helpers
load devices

setup_file() {
    need_packages iproute2
    need_static
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    STATIC=$GGMLTOP_STATIC_DIR/ggmltop-$(uname -m)
}

# alone COLUMNS ROWS SETUP [VARIABLE=VALUE...]: the screen, from a root with one file, /proc and /sys.
alone() {
    mkdir -p root/{proc,sys}
    cp "$STATIC" root/ggmltop
    spawn "$STANDIN" --steps 0 --pause-ms 20 --thread-name 'é線'
    screen_start "$1" "$2" unshare --mount sh -ec "$3"'
        mount -t proc proc root/proc && mount --rbind /sys root/sys
        env -i "$@" && touch ended-well' - "${@:4}" "$(command -v chroot)" root /ggmltop -p "$SPAWNED" -s 300
}

four_panels_show() {
    screen_shows '^.MUL_MAT .*%'
    screen_shows 'decode .*[0-9] tok/s'
    screen_shows 'clock_nanosleep'
    screen_has 'THREAD'
}

@test "each is one static file of at most 3 MB, which loads on 16 KiB pages" {
    local arch file alignment
    for arch in x86_64:X86-64 aarch64:AArch64; do
        file=$GGMLTOP_STATIC_DIR/ggmltop-${arch%:*}
        (($(stat -c %s "$file") <= 3000000))
        readelf -hlW "$file" >headers
        grep "Machine:.*${arch#*:}" headers
        run ! grep -E 'INTERP|DYNAMIC' headers
        alignment=$(awk '$1 == "LOAD" { print $NF }' headers | sort -u)
        ((alignment >= 16384))
    done
}

@test "it reads a local time with no zone files" {
    mkdir root
    cp "$STATIC" root/ggmltop
    cp "$ROOT/docs/demo.ggmltop" root
    run -1 env -i TZ=EST5 "$(command -v chroot)" root /ggmltop --replay demo.ggmltop --to 'Feb 3 2020 14:05 UTC'
    [[ $output == *'nothing before 2020-02-03 09:05:00'* ]]
}

@test "with no terminfo, locale or libc it draws in Unicode and colour, and takes keys" {
    alone 80 24 '' TERM=xterm-256color
    four_panels_show
    screen_has '█'
    screen_has 'é線'
    screen capture-pane -ep | grep $'\e\\[3[0-9]'
    screen_keys F1
    screen_shows '[Ii]nvert'
    screen_keys Escape / s i l u Enter
    eventually eval '! screen_has "^.MUL_MAT"'
    screen_has '^.UNARY:SILU'
    screen_keys q
    eventually test -e ended-well
}

@test "it draws the full screen on a terminal of 0x0 that has no name" {
    alone 80 24 'stty rows 0 cols 0'
    four_panels_show
    screen_has 'Quit'
}

@test "LANG=C keeps it to ASCII" {
    alone 80 24 '' TERM=tmux-256color LANG=C
    four_panels_show
    screen_text >text
    run ! grep -P '[^\x00-\x7f]' text
}

@test "its hook loads into glibc and musl programs" {
    need_packages musl-tools
    local engine
    for engine in "$STANDIN" "$(standin_with musl musl-gcc)/standin"; do
        "$STATIC" --source preload -J -o out.json -- "$engine" "${KNOWN_RUN[@]}"
        has_known_counts out.json preload
    done
    readelf -l "$engine" | grep ld-musl
}

@test "it serves /metrics with no name service, on IPv4 and IPv6" {
    local address
    mkdir -p root/{proc,sys}
    cp "$STATIC" root/ggmltop
    for address in 127.0.0.1 '[::1]'; do
        spawn unshare --mount --net sh -ec 'ip link set lo up && mount -t proc proc root/proc &&
            mount --rbind /sys root/sys && exec chroot root /ggmltop --listen "$0:9789" -p "$1"' "$address" $$
        eventually bash -c '[[ $(readlink "/proc/$0/exe") == */ggmltop ]]' "$SPAWNED"
        eventually nsenter -t "$SPAWNED" -n curl -sfg --noproxy '*' "http://$address:9789/metrics"
    done
}

@test "it loads a server with no name service, on IPv4 and IPv6" {
    local address
    for address in 127.0.0.1 ::1; do
        spawn "$STATIC" --load 1 -s 200 -J -o "$address.json" -- "$(llama_bin)/llama-server" \
            -m "$(model tiny)" -t 1 -c 1024 --host "$address" --port "$(free_port)" --log-disable
        eventually holds "$address.json" 'any(.tokens.requests > 0)'
        end_spawned
    done
}

@test "it names users from /etc/passwd" {
    make_public
    spawn "${NOBODY[@]}" "$PUBLIC/standin" --steps 0 --pause-ms 20
    eventually grep -q libstandin "/proc/$SPAWNED/maps"
    "$STATIC" -L | grep -E "^ *$SPAWNED .*nobody"
}
