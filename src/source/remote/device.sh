# shellcheck shell=dash
# What the device's `sh` is given on its standard input, after a line that sets $app to the package
# of --run-as. It finds or receives the static ggmltop, and starts it with the best rights to be had.
# Android's mksh and toybox must do for all of it. Nothing more is sent until it asks, so the shell
# cannot read ahead into the program's bytes.

say() {
    printf '\n@ggmltop %s\n' "$*"
}

# Enters a folder that is ours alone and from which programs can run. All later paths are relative,
# so that nobody gains by swapping a folder above it.
enter_private() {
    (umask 077 && mkdir -p "$1") && [ ! -L "$1" ] && cd "$1" && [ -O . ] || return
    case $(ls -ld .) in
    drwx--[-S]---*) ;;
    *) return 1 ;;
    esac
    [ -e .runs ] || { true >.runs && chmod 700 .runs; }
    [ -x .runs ]
}

enter_store() {
    for folder in "${app:+$PWD/code_cache/ggmltop}" "${HOME:+${HOME%/}/.cache/ggmltop}" \
        "/data/local/tmp/ggmltop-$user" "${TMPDIR:-/tmp}/ggmltop-$user"; do
        case $folder in
        '' | /.cache/*) continue ;;
        /data/local/tmp/*) [ -d /data/local/tmp ] || continue ;;
        esac
        enter_private "$folder" 2>/dev/null && return
    done
    return 1
}

# The name stands for the content, so it is given only to a whole file.
receive() {
    say send
    for old in ggmltop-*; do
        [ "$old" = "$name" ] || rm -f "$old"
    done
    head -c "$size" >"part.$$" && [ "$(wc -c <"part.$$")" -eq "$size" ] &&
        chmod 700 "part.$$" && mv "part.$$" "$name" && return
    rm -f "part.$$"
    return 1
}

# run_by WAY OPTION. $limit is empty, or a command that ends a wait for someone's consent. It gets
# su's whole path, because toybox's timeout would prefer a su of its own.
# shellcheck disable=SC2086
run_by() {
    case $1 in
    sudo) sudo -n "./$name" "$2" ;;
    su-android) $limit "$(command -v su)" 0 "./$name" "$2" ;;
    su-magisk) $limit "$(command -v su)" -c "./$name $2" ;;
    plain) "./$name" "$2" ;;
    esac
}

# Only Android's su is tried: any other would ask for a password, and count a failed login.
ways() {
    if [ "$user" != 0 ] && [ -z "$app" ]; then
        echo sudo
        [ -e /system/bin/sh ] && command -v su >/dev/null && echo su-android su-magisk
    fi
    echo plain
}

serve() {
    user=$(id -u)
    if ! enter_store; then
        say "error no folder there is private and lets programs run: tried ~/.cache/ggmltop" \
            "and ${TMPDIR:-/tmp}/ggmltop-$user, which must be yours with mode 700"
        return
    fi
    if [ ! -x "$name" ] || [ "$(wc -c <"$name")" -ne "$size" ]; then
        receive || { say "error cannot write $PWD/$name: free some space there" && return; }
    fi
    for way in $(ways); do
        limit='timeout 5'
        case $(run_by "$way" --version </dev/null 2>/dev/null) in
        *ggmltop\ [0-9]*)
            limit=
            run_by "$way" --serve
            return
            ;;
        esac
    done
    say "error $PWD/$name does not run there: build it again with scripts/build-static"
}

# This shell stays as it is: the copy takes a command's folder, environment and user from it.
app=${app-}
say "machine $(uname -m) $$" && read -r name size && (serve); exit
