#!/usr/bin/env bats
# The tarball is whole. The .deb, built from it, and a clone each install a program that works once
# its source is gone.

load helpers
load devices

# These builds are about what gets installed, so they need not wait for the optimiser.
QUICK=(CFLAGS=-O0)

setup_file() {
    need_packages lintian bash-completion git systemd
    need_static
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# is_whole PREFIX
is_whole() {
    ls "$1"/share/man/man1/ggmltop.1* "$1/share/bash-completion/completions/ggmltop" \
        "$1"/share/ggmltop/{alerts.yml,dashboard.json}
    mkdir -p system/etc
    systemd-sysusers --root="$PWD/system" "$(realpath "$1")/lib/sysusers.d/ggmltop.conf"
    grep '^ggmltop:' system/etc/group
    spawn env LD_PRELOAD="$(realpath "$1")/lib/ggmltop/hook.so" "$STANDIN" --steps 0 --pause-ms 10
    eventually grep -q ggmltop-tally "/proc/$SPAWNED/maps"
    "$1/bin/ggmltop" -J -n 1 -s 300 -p "$SPAWNED" >out.json
    holds out.json 'last | .source == "preload" and .tokens.decode > 0'
    "$1/bin/ggmltop" -J --total -o out.json -- "$(llama_bin)/llama-bench" -m "$(model tiny)" \
        -t 1 -p 0 -n 32 -r 1 >/dev/null
    holds out.json 'last | .source == "bpf" and .tokens.decode == 33 and any(.ops[]; .op == "MUL_MAT")'
}

# offers WORD...: what bash completes after `ggmltop WORD...`.
offers() {
    # shellcheck disable=SC2016 # the inner shell expands them
    bash -c 'source /usr/share/bash-completion/bash_completion && source "$0"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_LINE=$* && COMP_POINT=${#COMP_LINE}
        _ggmltop "$1" 2>/dev/null
        printf "%s\n" "${COMPREPLY[@]}" | sort -u' "$ROOT/completion/ggmltop.bash" "$GGMLTOP" "$@"
}

@test "the .deb has no lintian error, monitors llama.cpp, and finds its static binaries" {
    DEB_BUILD_OPTIONS="noopt noautodbgsym" DEB_CFLAGS_STRIP=-g "$ROOT/scripts/build-deb" .
    lintian --allow-root --fail-on none --show-overrides ggmltop_*.deb >lint
    run ! grep '^E:' lint
    run ! grep -P '^O:(?!.*usr/lib/ggmltop/(ggmltop-|hook))' lint
    dpkg -x ggmltop_*.deb root
    is_whole root/usr
    dpkg -e ggmltop_*.deb control
    grep -x 'ExecStart=/usr/bin/ggmltop .*' "$(find root -path '*/systemd/system/ggmltop.service')"
    grep ' /usr/lib/sysusers.d/ggmltop.conf$' "$(find root -path '*/systemd/system/ggmltop-user.service')"
    # It is enabled only if an earlier version was, and stopped when the package goes.
    grep 'if deb-systemd-helper debian-installed' control/postinst
    grep 'deb-systemd-invoke stop' control/prerm
    # Only a purge takes the history, and it takes nothing else.
    mkdir -p system/var/lib/ggmltop
    root/usr/bin/ggmltop --history system/var/lib/ggmltop -s 10 -n 1 -p "$SPAWNED"
    touch system/var/lib/ggmltop/kept.ggmltop
    sed '/^# Automatically added/,/^# End automatically/d' control/postrm >postrm
    DPKG_ROOT=$PWD/system sh postrm remove
    ls system/var/lib/ggmltop/*Z.ggmltop
    DPKG_ROOT=$PWD/system sh postrm purge
    [[ $(ls system/var/lib/ggmltop) == kept.ggmltop ]]
    diff -r -x hook.so root/usr/lib/ggmltop "$GGMLTOP_STATIC_DIR"

    mkdir bin
    printf '#!/bin/sh\nexec sh\n' >bin/ssh
    chmod +x bin/ssh
    env -u GGMLTOP_STATIC_DIR HOME="$PWD" PATH="$PWD/bin:$PATH" root/usr/bin/ggmltop --ssh here -L
    cmp .cache/ggmltop/ggmltop-* "root/usr/lib/ggmltop/ggmltop-$(uname -m)"
}

@test "make distcheck: the tarball builds out of tree, passes its units, installs and uninstalls" {
    make_in "$BUILD" distcheck DISTCHECK_CONFIGURE_FLAGS="-q ${QUICK[*]}" >log 2>&1 || { tail -n 60 log && false; }
    grep -E '^# PASS: +[1-9]' log
    grep 'archives ready for distribution' log
}

@test "a clone builds in its tree, and git sees nothing new" {
    git -c safe.directory='*' clone -q "file://$ROOT" clone
    (cd clone && autoreconf -i && ./configure -q --prefix="$BATS_TEST_TMPDIR/prefix" "${QUICK[@]}")
    make_in clone install >/dev/null
    [[ -z $(git -C clone status --porcelain) ]]
    rm -rf clone
    is_whole prefix
    grep -F "ExecStart=$PWD/prefix/bin/ggmltop " prefix/lib/systemd/system/ggmltop.service
    grep -F " $PWD/prefix/lib/sysusers.d/ggmltop.conf" prefix/lib/systemd/system/ggmltop-user.service
}

@test "bash completes every option, and only values that the program takes" {
    diff <(offers --) <("$GGMLTOP" --help | grep -E '^ +-' | cut -c 1-30 | grep -oE -- '--[a-z-]+' | sort -u)
    local option
    for option in --source --trace-format; do
        run -2 "$GGMLTOP" "$option" other --version
        [[ $(offers "$option" '') == "$(grep -oE '[a-z]+(\|[a-z]+)+' <<<"$output" | tr '|' '\n' | sort)" ]]
    done
    touch run.rec
    [[ $(offers --replay r) == run.rec && $(offers --diff old r) == run.rec ]]
    [[ -z $(offers --interval '') && -z $(offers -n '') ]]
    offers -p '' | grep -x "$$"
}
