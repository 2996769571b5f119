#!/usr/bin/env bats
# A history's writer, and what may befall it and its files.
# shellcheck disable=SC2016 # jq and sh expand what is in single quotes

load helpers
load metrics

setup_file() {
    need_packages python3 libfaketime e2fsprogs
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

# add_run STEPS [OPTION...]: one more writer, and so one more file, in the folder `history`.
add_run() {
    "$GGMLTOP" --history history -s 20 "${@:2}" -- "$STANDIN" --steps "$1" --pause-ms 5 >/dev/null
}

# tokens_in PATH: those of each engine that has some, on one line. The warnings go to a file.
tokens_in() {
    "$GGMLTOP" --replay "$1" -J --panel tokens >replay.json 2>warnings &&
        jq -sr '[group_by(.pid)[] | map(.tokens.decode) | add | select(. > 0)] | sort | join(" ")' replay.json
}

# Starts a writer of SERVER, which prints to out.json. Sets WRITER.
keep_server() {
    spawn "$GGMLTOP" --history history -p "$SERVER" -s 50 -J -o out.json 2>messages
    WRITER=$SPAWNED
    eventually holds out.json 'any(.source == "bpf")'
}

# has_request PROMPT_TOKENS
has_request() {
    "$GGMLTOP" --replay history -J --panel requests >replay.json &&
        holds replay.json "[.[].requests[] | select(.state == \"done\" and .prompt_tokens == $1)] | length == 1"
}

@test "with a command it keeps every token, prints nothing, and has the command's status" {
    run -7 "$GGMLTOP" --history history -- sh -c '"$0" --steps 30 >/dev/null; exit 7' "$STANDIN"
    [[ -z $output && $(tokens_in history) == 30 ]]
    [[ $(stat -c %a history history/* | paste -sd ' ') == '750 640' ]]
}

@test "a second writer is refused before it starts its command, and the first goes on" {
    start_server "$(model tiny)"
    keep_server
    run -1 "$GGMLTOP" --history "$PWD/history/" -- touch started
    [[ $output == *'another ggmltop is writing there'* && ! -e started ]]
    complete 21 3 >/dev/null
    eventually has_request 21
}

@test "each file opens alone, also that of a killed writer once the next has come" {
    start_server "$(model tiny)"
    keep_server
    complete 21 4 >/dev/null
    eventually has_request 21
    kill -KILL "$WRITER"
    wait "$WRITER" || true
    [[ $(tokens_in history/000001-*) == 3 ]]
    grep 'cut short' warnings
    cp "$ROOT/tests/recordings/version-1.ggmltop" history/000009-20260101T000000Z.ggmltop
    add_run 10
    [[ $(tokens_in history/000001-*) == 3 && ! -s warnings ]]
    [[ $(tokens_in history/000010-*) == 10 && ! -s warnings ]]
    (($(stat -c '%b * %B - %s' history/000001-*) < 65536)) # its reserve is free again
}

# Starts a writer of $1, and after its 20th report has ext4 drop all that is not on the disk.
cut_power() {
    mount -o loop memory/image disk
    "$GGMLTOP" --history disk/history -p "$1" -s 50 -J --panel tokens -o "out-$2.json" 2>/dev/null &
    until (($(grep -c . "out-$2.json" 2>/dev/null) >= 20)) 2>/dev/null; do kill -0 $! && sleep 0.1 || return; done
    /usr/bin/python3 -c 'import fcntl, os, struct
EXT4_IOC_SHUTDOWN, NOLOGFLUSH = 0x8004587D, 2
fcntl.ioctl(os.open("disk", os.O_RDONLY), EXT4_IOC_SHUTDOWN, struct.pack("I", NOLOGFLUSH))'
    kill -KILL $!
    wait
    umount disk
}

@test "what was written outlasts a power cut, and so does the end that the next writer gives it" {
    spawn "$STANDIN" --steps 0 --pause-ms 5
    mkdir memory disk
    export -f cut_power
    GGMLTOP=$GGMLTOP unshare --mount bash -ec 'mount -t tmpfs none memory
        mkfs.ext4 -q memory/image 64M
        cut_power "$0" 1 && cut_power "$0" 2
        mount -o loop memory/image disk
        cp -r disk/history .' "$SPAWNED" 3>&-
    "$GGMLTOP" --replay history -J --panel tokens >kept.json 2>warnings
    run -1 grep 000001 warnings
    head -qn 10 out-1.json out-2.json | jq .time >early
    [[ $(jq .time kept.json | grep -cFf early) == 20 ]]
}

@test "a damaged file loses only itself, for a reader and for the next writer" {
    local file size damage
    add_run 31 && add_run 20 && add_run 32
    [[ $(tokens_in history) == '20 31 32' ]]
    mv history whole
    file=history/$(basename whole/000002-*)
    size=$(stat -c %s whole/000002-*)
    flip() { printf '%b' "\\0$(printf %o $((~$(od -An -tu1 -j "$1" -N 1 "$file") & 255)))" | dd of="$file" bs=1 seek="$1" conv=notrunc status=none; }
    for damage in 'flip 0' 'flip 100' "flip $((size * 3 / 4))" "flip $((size - 1))" "truncate -s $((size * 3 / 4)) $file" \
        "truncate -s -3000 $file; truncate -s $size $file" "truncate -s 0 $file"; do
        rm -rf history && cp -a whole history
        eval "$damage"
        add_run 33
        [[ " $(tokens_in history)" =~ ^(\ [12]?[0-9])?\ 31\ 32\ 33$ ]]
        grep -F "$file" warnings
    done
}

# Files that --keep must leave alone, though some have the names or the bytes of its own.
add_strangers() {
    local own=(history/*)
    echo notes >history/notes.txt
    echo notes >history/000002-20200101T000000Z.ggmltop
    cp "$ROOT/tests/recordings/version-1.ggmltop" history/000003-20200101T000000Z.ggmltop
    cp "${own[0]}" history/000004-20200101T000000Z.ggmltop
    cp "${own[0]}" "${own[0]}.bak"
    cp "${own[0]}" outside.ggmltop
    ln -s ../outside.ggmltop history/000001-20200101T000000Z.ggmltop
    mkdir history/000005-20200101T000000Z.ggmltop
    FIRST=${own[0]}
    find history outside.ggmltop ! -path "$FIRST" | sort >strangers
    xargs -a strangers sh -c 'find "$@" -maxdepth 0 -type f -exec cksum {} +' - >sums
}

strangers_are_whole() {
    xargs -a strangers ls -d
    cut -d ' ' -f 3 sums | xargs cksum | cmp - sums
}

@test "--keep AGE deletes the files that are older, and no one else's" {
    add_run 10
    add_strangers
    add_run 10 --keep 1h
    [[ -e $FIRST ]]
    spawn "$GGMLTOP" --history history --keep 1s -s 50 -- "$STANDIN" --steps 0 --pause-ms 10
    eventually test ! -e "$FIRST"
    eventually sh -c 'ls history/000011-* && ! ls history/000007-*'
    strangers_are_whole
}

@test "--keep SIZE holds its own files to that size, and keeps the latest" {
    add_run 10
    add_strangers
    rm "$FIRST"
    "$TEST_BIN/make-history" "$ROOT/tests/recordings/busy.ggmltop" long busy 1500
    "$GGMLTOP" --replay long --history history --keep 1MB
    (($(find history -name '*Z.ggmltop' | grep -vxFf strangers | xargs du -cB1 | tail -n 1 | cut -f 1) <= 1000000))
    cmp <("$GGMLTOP" --replay long -J --panel tokens | tail -n 300) <("$GGMLTOP" --replay history -J --panel tokens | tail -n 300)
    (($(du -sB1 history | cut -f 1) > 600000))
    strangers_are_whole
}

# on_own_disk MOUNT COMMAND: with a history of eight files in disk/history, which is then copied to `after`.
on_own_disk() {
    mkdir memory disk
    "$GGMLTOP" --replay "$ROOT/tests/recordings/busy.ggmltop" --history history --keep 62s
    [[ $(echo history/*) == *000008-* ]]
    GGMLTOP=$GGMLTOP STANDIN=$STANDIN unshare --mount bash -ec "$1
        cp -r history disk
        $2
        cp -r disk/history after" 3>&-
}

@test "a stop on a full disk keeps the newest figures, at the cost of the oldest file" {
    on_own_disk 'mount -t tmpfs -o size=8m none disk' 'cat /dev/zero >disk/filler || true
        "$GGMLTOP" --history disk/history -s 20 -- "$STANDIN" --steps 33 --pause-ms 5'
    [[ $(tokens_in after) == '33 '* && ! -s warnings ]]
    [[ $(echo after/*) == after/000002-* ]]
}

@test "root goes on beginning files where only root has room" {
    on_own_disk 'mount -t tmpfs none memory; mkfs.ext4 -q -m 50 memory/image 16M; mount -o loop memory/image disk' \
        'fallocate -l "$(($(df -B1 --output=avail disk | tail -n 1) + 100000))" disk/filler
        "$GGMLTOP" --history disk/history --keep 4s -s 20 -n 60 -- "$STANDIN" --steps 0 --pause-ms 5'
    compgen -G 'after/000010-*'
}

@test "the last seconds of an idle engine are there when asked for" {
    start_server "$(model tiny)"
    keep_server
    eventually holds out.json 'length > 30'
    "$GGMLTOP" --replay history --from "$(jq -rs '.[-2].time' out.json)" -J >replay.json
    holds replay.json 'length > 0'
}

@test "it goes on when its file or its folder is deleted" {
    start_server "$(model tiny)"
    keep_server
    rm history/*
    complete 21 3 >/dev/null
    eventually has_request 21
    eventually rm -r history
    complete 22 3 >/dev/null
    eventually has_request 22
    run -1 "$GGMLTOP" --history history -n 1
    kill "$WRITER"
    wait "$WRITER"
}

@test "with --listen it does both" {
    start_server "$(model tiny)"
    serve --history history
    page_shows '^ggmltop_engine_info.*source="bpf"'
    complete 21 3 >/dev/null
    page_shows '^ggmltop_requests_total.* 1$'
    eventually has_request 21
}

@test "a user gets the screen from the service's history, unless that cannot serve or is not wanted" {
    make_public
    export GGMLTOP_SERVICE_HISTORY=$PUBLIC/history
    local member=(setpriv --reuid=65534 --regid=65534 --groups=0 "$PUBLIC/ggmltop") words
    # The engine is root's, so only the writer can count its ops.
    spawn "$STANDIN" --steps 0 --pause-ms 20
    spawn "$GGMLTOP" --history "$PUBLIC/history" -s 100
    eventually "$GGMLTOP" --replay "$PUBLIC/history" -n 1
    screen_start 120 40 "${member[@]}" -C -U --all -f mul_mat --sort p99_us
    screen_shows MUL_MAT
    screen_shows ' live *$'
    screen respawn-pane -k sh -c '"$@" -n 3; echo "status $?"; sleep 600' - "${member[@]}"
    screen_shows 'status 0'

    is_measuring() {
        screen respawn-pane -k "$@"
        screen_shows 'q Quit'
        run ! screen_has ' live *$'
    }
    for words in '--source auto' '-s 100' "--record $PUBLIC/own" "-- $PUBLIC/standin --steps 0 --pause-ms 20"; do
        # shellcheck disable=SC2086 # several words
        is_measuring "${member[@]}" $words
    done
    is_measuring "$GGMLTOP" -C
    is_measuring "${NOBODY[@]}" "$PUBLIC/ggmltop"
    screen_shows 'usermod -aG ggmltop'
    kill "$SPAWNED"
    wait "$SPAWNED"
    is_measuring "${member[@]}"
    screen_shows 'waiting for an inference'
    run ! screen_has usermod
}

@test "no request lacks its row, however many end in an interval" {
    start_server "$(model tiny)" -np 4 --cache-ram 0
    spawn "$GGMLTOP" --history history -p "$SERVER" -s 1h
    eventually sh -c '[ -s history/000001-* ]'
    completion_request 2 1 | jq '.prompt |= [range(50) as $_ | .]' |
        curl -sf --noproxy '*' --data-binary @- "http://127.0.0.1:$PORT/completion?[1-90]" >/dev/null
    kill "$SPAWNED"
    wait "$SPAWNED"
    "$GGMLTOP" --replay history -J --panel tokens,requests |
        jq -c '[.tokens.requests, ([.requests[] | select(.state == "done")] | length)]' >counts.json
    holds counts.json 'all(.[0] == .[1]) and (map(.[0]) | add) > 4096'
}

@test "a --keep that is not plain is refused with the forms that work" {
    local value
    for value in 30 30m 2M 0 0d 1kB -1d 1e9B 1,5GB '7d 1GB' infd nan d '' 99999999999999999999y; do
        run -2 "$GGMLTOP" --history history --keep "$value"
        [[ $output == *--keep*GB* && ! -e history ]]
    done
    run -2 "$GGMLTOP" --history history --keep 1d --keep 2d
    run -2 "$GGMLTOP" --keep 1d
}
