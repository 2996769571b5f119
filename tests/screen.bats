#!/usr/bin/env bats
# The screen, in a real terminal.

load helpers

setup_file() {
    need_packages tmux jq curl ncurses-base ncurses-bin
    "$GGMLTOP" -J -s 100 -n 30 --overhead 100 --record "$BATS_FILE_TMPDIR/run" -o /dev/null -- \
        "$STANDIN" --steps 0 --pause-ms 2 --prompt 8 --idle-threads 1 || [[ $? -gt 128 ]]
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

screen_lacks() {
    ! screen_has "$1"
}

screen_hides() {
    eventually screen_lacks "$1"
}

pane() {
    screen display -p "#{$1}"
}

pane_is() {
    [[ $(pane "$1") == "$2" ]]
}

# As screen_start, and keeps the exit status, which tmux itself sometimes misses.
screen_run() {
    rm -f status
    # shellcheck disable=SC2016 # the inner shell's
    screen_start "$1" "$2" sh -c '"$@"; echo $? >status' - env "${@:3}"
}

exits_with() {
    eventually test -s status
    [[ $(cat status) == "$1" ]]
}

close_terminal() {
    local tmux_pid
    tmux_pid=$(pane pid)
    screen kill-server
    eventually has_ended "$tmux_pid"
}

# The names in the op panel, from the top.
shown_ops() {
    screen_text | sed -n '/^ OP (/,/^ TID/p' | grep -F '%' | sed 's/^.//; s/ .*//' | xargs
}

ops_are() {
    [[ $(shown_ops) == "$1" ]] || { screen_text && false; }
}

# watch_server COLUMNS ROWS MODEL [OPTION...]: llama-server, after one request that was seen.
watch_server() {
    start_server "$(model "$3")"
    screen_run "$1" "$2" "$GGMLTOP" -p "$SERVER" -s 200 --overhead 100 "${@:4}"
    screen_shows 'no steps yet'
    complete 32 48 >/dev/null
    screen_shows 'idle for'
}

# watch_replay COLUMNS ROWS [WRAPPER...]: needs no engine.
watch_replay() {
    screen_start "$1" "$2" "${@:3}" "$GGMLTOP" --replay "$BATS_FILE_TMPDIR/run"
}

@test "all four panels are filled at 80x24, and an idle engine keeps its figures" {
    watch_server 80 24 tiny
    screen_shows "llama-server $SERVER +random-tiny.gguf +1 thread"
    screen_shows 'ggml [0-9].* bpf +overhead'
    screen_shows 'decode +[0-9.]+ tok/s .* step p50 [0-9.]+(µ|m)s'
    screen_shows '┤.*(⣿|⡇|⢸|⣤|⡄|⢠|⣶|⡆|⢰)'
    screen_shows 'prefill +[0-9.]+ tok/s .* first token'
    screen_keys p
    screen_shows 'OP \(decode\) .* s ago'
    screen_shows 'MUL_MAT +[0-9.]+% █.* .*[▁▂▃▄▅▆▇█]'
    screen_shows "$SERVER +llama-server +(compute +)?[0-9.]+%"
    screen_shows 'futex +~[0-9.]+%'
    screen_keys q
    exits_with 0
}

@test "sorting and filtering work, and the snapshot holds what the screen showed" {
    watch_server 80 24 tiny
    screen_keys p t Space / r o p e , m u l _ m , a d
    screen_shows 'Filter: rope,mul_m,ad'
    screen_keys Enter '<'
    eventually ops_are 'ADD MUL_MAT ROPE'
    screen_keys I
    eventually ops_are 'ROPE MUL_MAT ADD'
    screen_keys w
    screen_shows 'Wrote ggmltop-[0-9]{8}-[0-9]{6}-\*.csv, (9|10) files'
    stem=$(screen_text | grep -oE 'ggmltop-[0-9-]+')
    file=${stem}ops.csv
    for table in ops tokens threads syscalls memory memory_limits target overhead report; do
        [[ $(head -n 1 "$stem$table.csv") == time,pid,panel,name,* ]]
        [[ $(sed 1d "$stem$table.csv" | cut -d, -f3 | sort -u | wc -l) == 1 ]]
    done
    (($(head -n 1 "$file" | tr , '\n' | wc -l) < 20))
    [[ $(awk -F, '$3 == "op" { print $4 }' "$file" | xargs) == 'ROPE MUL_MAT ADD' ]]
    share=$(awk -F, 'NR == 1 { while ($++at != "share_pct"); } $4 == "MUL_MAT" { print $at }' "$file")
    shown=$(screen_text | awk '/MUL_MAT/ { print $2 + 0 }')
    jq -en "$share - $shown | fabs < 0.051"
    grep -q ",$SERVER,thread,llama-server," "${stem}threads.csv"
    grep -q ",$SERVER,syscall,futex," "${stem}syscalls.csv"

    screen_keys w w w Escape
    screen_shows RMS_NORM
    [[ $(find . -name 'ggmltop-*-ops*.csv' | wc -l) == 4 ]]
}

@test "every view is one key away" {
    watch_server 100 30 moe
    screen_keys p t / M A T _ I D Enter Enter
    screen_shows '┬─+┬'
    screen_shows 'ffn_up_exps .*q4_0 +256x512x8'
    screen_keys Escape
    screen_shows 'Filter: MAT_ID'
    screen_keys Escape
    screen_hides 'Filter:'
    screen_keys g
    screen_shows '\(no layer\) +[0-9.]+%'
    screen_keys g
    screen_shows 'ROLE \(decode\).*GB/s'
    screen_keys Tab Home Enter
    screen_shows 'TID .* SYSCALL .* TOTAL'
    screen_shows 'BLOCKED .* VOL .*FORCED'
    screen_keys e
    screen_shows '^.5 +[0-9]+ +8 '
    screen_keys Enter
    screen_shows 'EXPERT.* CHOSEN'
    screen_keys d
    screen_shows '[0-9]MiB'
    screen_keys f
    screen_shows FINDINGS
    screen_keys h NPage NPage NPage
    screen_shows 'P99 +99% of the calls'
    screen_keys F t
    screen_shows 'FUNCTION .* LIBRARY'
    spawn complete 8 2000 >/dev/null
    screen_shows 'ggml_vec_dot.* libggml-cpu'
}

@test "a command has a log, the screen outlasts it, and its status is ours" {
    # shellcheck disable=SC2016 # the inner shell's
    screen_run 80 24 "$GGMLTOP" -s 100 -- \
        sh -c 'printf "one \033[2J\033]0;x\007two\n"; echo three >&2; "$0" --steps 50; exit 7' "$STANDIN"
    screen_shows ' exited'
    screen_shows MUL_MAT
    screen_keys l
    screen_shows 'one 0;x\?two'
    screen_shows three
    screen_keys q
    exits_with 7
}

@test "a stopped engine is said to be, and hostile names are harmless" {
    spawn "$STANDIN" --steps 0 --pause-ms 20 --thread-name $'a\nb\e[2J\xe6\xa8' \
        --tensor-name $'\e[H\e]0;owned\a'
    screen_start 80 24 "$GGMLTOP" -p "$SPAWNED" -s 100 --overhead 100
    screen_shows "$SPAWNED +a\?b\?\[2J\?\? "
    screen_keys g g
    screen_shows '\?\[H\?\]0;owned\?'
    kill -STOP "$SPAWNED"
    screen_shows ' stopped'
}

@test "g comes to the weight types, with their share of the limit" {
    spawn "$(llama_bin)/llama-bench" -m "$(model 135m)" -t 1 -p 0 -n 16 -r 100000 >/dev/null 2>&1
    # A cache that the model does not fit in.
    local sysfs=$BATS_TEST_TMPDIR/sys cache=devices/system/cpu/cpu0/cache/index3
    mkdir -p "$sysfs/$cache"
    echo 1024K >"$sysfs/$cache/size"
    screen_start 80 24 GGMLTOP_SYSFS="$sysfs" "$GGMLTOP" -p "$SPAWNED" -s 200 --bandwidth 500 --overhead 100
    screen_shows MUL_MAT
    screen_keys g g g
    screen_shows 'q4_0 +(yes|no) .*~[0-9.]+% +(memory|arithmetic)'
}

@test "with several engines the picker opens, and Enter watches the one chosen" {
    # In a pid namespace of their own, so that no other engine on this machine is found.
    # shellcheck disable=SC2016 # the inner shell's
    screen_start 80 24 unshare --pid --kill-child --mount-proc bash -c '
        for name in first second; do
            "$1" --steps 0 --pause-ms 20 --thread-name $name &
            until grep -q libstandin /proc/$!/maps; do sleep 0.05; done
        done
        "$0" -s 200' "$GGMLTOP" "$STANDIN"
    screen_shows 'Enter Watch'
    screen_keys '<' '<' '<' Home Enter
    screen_shows 'ggmltop +first '
    screen_shows MUL_MAT
    screen_keys L
    screen_shows ' second '
    screen_keys End Enter
    screen_shows 'ggmltop +second '
}

@test "with no engine the screen waits" {
    screen_start 80 24 unshare --pid --kill-child --mount-proc "$GGMLTOP" -s 100
    screen_shows 'waiting for an inference process'
    screen_keys L
    screen_shows 'No inference process found'
}

@test "a replay from standard input pauses, steps and seeks" {
    # shellcheck disable=SC2016 # the inner shell's
    screen_run 80 24 sh -c 'cat "$1" | "$0" --replay -' "$GGMLTOP" "$BATS_FILE_TMPDIR/run"
    screen_shows MUL_MAT
    screen_keys t ']'
    screen_shows 'replay 0:[0-9]+ end'
    screen_keys Space '['
    screen_shows 'totals of 0.[0-9] s'
    screen_shows 'replay 0:00 paused'
    screen_keys -N 20 .
    screen_shows 'replay 0:(0[2-9]|[1-5].) paused'
    screen_keys +
    screen_shows ' x2 '
    screen_keys q
    exits_with 0
}

@test "keys answer long before the next report" {
    spawn sleep 600
    screen_run 80 24 "$GGMLTOP" -p "$SPAWNED" -s 600000
    screen_shows "sleep $SPAWNED"
    screen_shows 'ggml'
    screen_keys '?'
    screen_shows HELP
    screen resize-window -x 60 -y 10
    screen_shows 'lines 1-6 of'
    screen_keys F10
    exits_with 0
}

@test "a resize between a picture and the wait after it is not missed" {
    need_packages strace
    spawn sleep 600
    screen_run 80 24 strace -o /dev/null -e trace=write -e inject=write:delay_exit=300000 "$GGMLTOP" -p "$SPAWNED" -s 600000
    screen_shows 'q Quit'
    screen_keys '?'
    screen_shows HELP
    screen resize-window -x 60 -y 10
    screen_shows 'lines 1-6 of'
}

@test "any size, and resizing all the time" {
    watch_replay 1 1
    eventually pane_is alternate_on 1
    for size in {1..40}; do
        screen resize-window -x $((size * 37 % 130 + 1)) -y $((size * 11 % 45 + 1))
    done
    screen resize-window -x 500 -y 200
    screen_shows 'CALLS .*TOTAL .*P99'
    screen resize-window -x 45 -y 24
    screen_hides 'TOTAL .*P99'
    for panel in 'tok/s' 'MUL_MAT +[0-9.]+% █' 'THREAD' 'SYSCALL' 'q Quit'; do
        screen_shows "$panel"
    done
}

@test "a large screen brings more forward, and each key saves what it should" {
    watch_replay 200 55
    screen_keys ']'
    screen_shows 'replay 0:[0-9]+ end'
    for panel in 'OP SHARES' LAYERS 'ffn_residual +[0-9.]+%' 'MiB of [0-9.]+.iB (machine|cgroup)' 'compute +[0-9.]+%'; do
        screen_shows "$panel"
    done
    screen_keys Tab W
    screen_shows 'Wrote ggmltop-.*-threads.csv'
    [[ $(head -n 1 ggmltop-*.csv) == time,pid,panel,name,tid,cpu_pct,* ]]
    [[ $(cut -d, -f3 ggmltop-*.csv | xargs) == 'panel thread thread' ]]
    run ! grep -q share_pct ggmltop-*.csv
    screen_keys o
    screen_shows 'ggmltop-.*html'
    grep -q MUL_MAT ggmltop-*.html
}

# click TEXT [WHEEL]: as a terminal tells of it, in ASCII so that a byte is a column.
click() {
    local x y
    read -r x y < <(screen_text | awk -v text="$1" 'at = index($0, text) { print at, NR; exit }')
    screen_keys -l $'\e'"[<${2:-0};$x;${y}M"
    (($# > 1)) || screen_keys -l $'\e'"[<0;$x;${y}m"
}

@test "the mouse sorts, selects and scrolls" {
    screen_start 80 24 TERM=xterm-256color "$GGMLTOP" -U --replay "$BATS_FILE_TMPDIR/run"
    screen_keys ']'
    screen_shows 'replay 0:[0-9]+ end'
    click 'OP ('
    screen_shows '^>ADD'
    click ADD 65 # the wheel
    screen_shows '^>RMS_NORM'
    click MUL_MAT
    screen_shows '^>MUL_MAT'
    click MUL_MAT
    screen_shows '^.ffn_up '
}

@test "a terminal that reports 0x0 is taken for 80x24" {
    watch_replay 100 30 sh -c 'stty rows 0 cols 0; exec "$@"' -
    screen_shows 'q Quit'
    [[ $(screen_text | grep -n 'q Quit') == 24:* ]]
}

is_plain() {
    screen capture-pane -p -e >capture
    ! LC_ALL=C grep -E "$1" capture
}

@test "LANG=C and -U draw in ASCII, and NO_COLOR and -C without colour" {
    local color=$'\e\\[([0-9]+;)*[34]([0-7]|8;5;[0-9]+)m' unicode=$'[\x80-\xff]'
    watch_replay 80 24
    screen_shows MUL_MAT
    run -1 is_plain "$color"
    run -1 is_plain "$unicode"
    for way in 'LC_ALL=C NO_COLOR=1 "$@"' '"$@" -U -C'; do
        screen respawn-pane -k sh -c "$way" - "$GGMLTOP" --replay "$BATS_FILE_TMPDIR/run"
        screen_shows 'MUL_MAT +[0-9.]+% #'
        is_plain "$color|$unicode"
    done
}

@test "an unknown or unnamed terminal gets the screen, and one with no cursor gets text" {
    for setting in TERM=no-such-terminal -uTERM; do
        watch_replay 80 24 env "$setting"
        screen_shows 'q Quit'
        close_terminal
    done
    printf 'paper|a printing terminal,\n\tcols#80, cr=\\r, ind=\\n,\n' | tic -o . -
    for name in dumb paper; do
        screen_run 80 200 TERMINFO="$PWD" TERM=$name "$GGMLTOP" --replay "$BATS_FILE_TMPDIR/run" --total
        exits_with 0
        screen_shows '^Ops \(decode\)'
        close_terminal
    done
}

is_restored() {
    [[ $(pane 'alternate_on}#{cursor_flag}#{keypad_flag}#{mouse_any_flag') == 0100 ]] &&
        [[ $(stty -g -F "$(pane pane_tty)") == "$(cat modes)" ]]
}

@test "the terminal is restored on every way out, and by Ctrl-Z" {
    screen_start 80 24 PS1='ready ' dash -i
    screen_shows ready
    stty -g -F "$(pane pane_tty)" >modes
    for way in q C-c TERM QUIT SEGV ABRT C-z; do
        screen_keys "ulimit -c 0; '$GGMLTOP' --replay '$BATS_FILE_TMPDIR/run'" Enter
        screen_shows 'q Quit'
        run -1 is_restored
        monitor=$(pgrep -P "$(pane pane_pid)")
        if [[ $way == [A-Z][A-Z]* ]]; then kill "-$way" "$monitor"; else screen_keys "$way"; fi
        eventually is_restored
        [[ $way == C-z ]] || eventually has_ended "$monitor"
    done
    screen_keys fg Enter
    screen_shows 'q Quit'
    screen_keys h
    screen_shows HELP
    screen_keys q
    eventually is_restored
}

@test "a hang-up ends it long before the next report, even if no signal comes" {
    spawn sleep 600
    # In a session of its own it has no controlling terminal, and so gets no SIGHUP.
    for wrapper in env 'setsid -w'; do
        # shellcheck disable=SC2016,SC2086 # the inner shell's; the wrapper's two words
        screen_start 80 24 $wrapper sh -c 'echo $$ >pid; exec "$@"' - "$GGMLTOP" -p "$SPAWNED" -s 600000
        screen_shows 'q Quit'
        close_terminal
        PATIENCE=5 eventually has_ended "$(cat pid)"
    done
}

@test "a full disk or a read-only folder at a snapshot is a message, and leaves no file" {
    mkdir folder
    for case in 'size=4k:No space left' 'ro:Read-only'; do
        # shellcheck disable=SC2016 # the inner shell's
        watch_replay 100 24 unshare --mount sh -c 'mount -t tmpfs -o "$0" none folder && cd folder &&
            { head -c 4096 /dev/zero >filler; exec "$@"; }' "${case%:*}"
        screen_shows MUL_MAT
        screen_keys w
        screen_shows "Cannot write ggmltop-.*: ${case#*:}"
        screen_shows MUL_MAT
        [[ -z $(find "/proc/$(pane pane_pid)/cwd/" -name '*.csv') ]]
        close_terminal
    done
}
