#!/usr/bin/env bats
# A history's writer, and what may befall it and its files.
# shellcheck disable=SC2016 # jq and sh expand what is in single quotes

load helpers

setup_file() {
    need_packages python3 libfaketime
    llama_bin >/dev/null
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# survives SEED WRITERS: on a small disk that only this command sees.
survives() {
    mkdir disk
    unshare --mount sh -c 'mount -t tmpfs -o size=8m none disk && exec "$@"' - /usr/bin/python3 -B \
        "$ROOT/tests/disrupt-history.py" "$GGMLTOP" "$SERVER" "$PORT" disk/history "${SEED:-$1}" "${WRITERS:-$2}" 3>&-
}

@test "through kills, a full disk and a moved clock, each request is kept exactly once" {
    start_server "$(model tiny)" -np 3 --cache-ram 0
    survives 1 8
}

@test "that also holds under a resident hook, which outlasts its writers" {
    LD_PRELOAD=$BUILD/generated/hook.so start_server "$(model tiny)" -np 3 --cache-ram 0
    survives 2 4
}
