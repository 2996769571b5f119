#!/usr/bin/env bats
# Going through time on the screen, in a real terminal.

load helpers

export TZ=XYZ-5:45

# Half an hour of a busy server, less its second file.
setup_file() {
    need_packages tmux jq ncurses-base
    cd "$BATS_FILE_TMPDIR" || return
    "$TEST_BIN/make-history" "$ROOT/tests/recordings/busy.ggmltop" history busy 1900 >made.json
    rm history/000002-*
    "$GGMLTOP" --replay history -J -o all.json
    jq '.time | sub("\\.[0-9]+"; "") | fromdate' all.json >seconds
    jq -s '[.[] | (.time | sub("\\.[0-9]+"; "") | fromdate) as $at | .requests[]? |
        select(.state == "done") | . + { $at }] | sort_by(-.total_ms)' all.json >slowest.json
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    FIRST=$(jq .first_s "$BATS_FILE_TMPDIR/made.json")
}

clock() {
    date -d "@$1" +%T
}

# moment SECONDS: the first second that has a snapshot, from so long after the start.
moment() {
    awk -v least=$((FIRST + $1)) '$1 >= least { print; exit }' "$BATS_FILE_TMPDIR/seconds"
}

# slowest QUERY: of all requests, as the batch output has them.
slowest() {
    jq -r "$1" "$BATS_FILE_TMPDIR/slowest.json"
}

# is_at SECONDS: by the header's clock.
is_at() {
    screen_shows "^ +(ggmltop|PAST).* $(clock "$1")\$"
}

go_to() {
    screen_keys G "$1" Enter
}

# watch_history [OPTION...]
watch_history() {
    screen_start 80 24 TERM=xterm-256color "$GGMLTOP" -U --replay "$BATS_FILE_TMPDIR/history" "$@"
    screen_shows '^ [0-9]+ min '
}

@test "G goes to a time, or says why it cannot, and a click on the strip goes there" {
    watch_history
    screen_shows '^ busy +[^ ]{20,24} {20,24}[^ ]{24,28}$'
    go_to "$(date -d "@$(moment 1500)" '+%F %T')"
    is_at "$(moment 1500)"
    screen_has 'history paused'
    go_to "$(clock "$(moment 100)")"
    is_at "$(moment 100)"
    go_to "$(clock $((FIRST + 900)))"
    screen_shows 'Nothing was recorded from'
    go_to '2h ago'
    screen_shows "was not recorded: there is .*$(clock "$FIRST")"
    go_to teatime
    screen_shows "'teatime' is not a time: type 14:05"
    is_at "$(moment 100)"

    screen_keys -l $'\e[<0;70;3M\e[<0;70;3m'
    screen_shows '^.{69}\^'
    screen_keys v
    screen_shows '^ 10 min '
    screen_keys 0
    is_at "$(jq .last_s "$BATS_FILE_TMPDIR/made.json")"
}

@test "the slowest are one table, and Enter leads to a request's story and A to its arrival" {
    watch_history
    screen_keys S
    screen_shows '^ Ended from '
    screen_keys W
    screen_shows 'Wrote '
    column=$(head -n 1 ggmltop-*.csv | tr , '\n' | grep -nx total_ms | cut -d: -f1)
    diff <(tail -n +2 ggmltop-*.csv | cut -d, -f"$column" | jq .) <(slowest '.[:100][].total_ms')

    id=$(slowest '.[1].id')
    arrived=$(date -d "$(slowest '.[1].arrived')" +%s)
    screen_keys j Enter
    is_at "$(slowest '.[1].at')"
    screen_has "^ Arrived at $(clock "$arrived")"
    screen_keys Escape
    screen_shows '^.MUL_MAT '
    screen_keys A
    screen_shows "Request $id arrived at"
    screen_shows "^.$id .* waiting "
    screen_has "($(clock "$arrived")|$(clock $((arrived + 1))))\$"
}

@test "x goes from one finding to the next, and --from and --to bound the screen" {
    from=$((FIRST + 1300)) to=$((FIRST + 1500))
    watch_history --from "$(date -d "@$from" '+%F %T')" --to "$(date -d "@$to" '+%F %T')"
    mapfile -t raised < <(jq -rs --argjson from $from '[.[] | { at: (.time | sub("\\.[0-9]+"; "") | fromdate),
        is_up: (.findings | length > 0) }] | . as $all | range(1; length) |
        select($all[.].is_up and ($all[. - 1].is_up | not)) | $all[.].at | select(. > $from + 5)' \
        "$BATS_FILE_TMPDIR/all.json")
    go_to "$(clock $((from + 5)))"
    screen_keys x x
    is_at "${raised[1]}"
    screen_has '^ queueing came up at'
    screen_has '^ ! Queueing'
    screen_keys X
    is_at "${raised[0]}"
    go_to "$(clock $((from - 5)))"
    screen_shows "was not recorded: there is .*$(clock "$from") to .*$(clock "$to")"
}

@test "y goes through the slowest 5% in the order of their ends" {
    watch_history
    from=$(moment 1300)
    mapfile -t slow < <(slowest ".[:length / 20 | ceil] | map(select(.at >= $from)) | sort_by(.at, .id)[].id")
    go_to "$(clock "$from")"
    for id in "${slow[@]::5}"; do
        screen_keys y
        screen_shows "^ Request $id took"
    done
    screen_keys Y Y
    screen_shows "^ Request ${slow[2]} took"
    screen_has "^ ${slow[2]} .* done "
    screen_keys -N $((${#slow[@]} - 2)) y
    screen_shows 'No slow request .* after this'
    screen_has "^ ${slow[-1]} .* done "
}

reports() {
    "$GGMLTOP" --replay "$1" -J 2>/dev/null | wc -l
}

has_more_reports() {
    (($(reports "$1") > $2))
}

@test "a live screen steps back to an engine that has gone, while it measures and records" {
    # shellcheck disable=SC2016 # the inner shell's
    screen_start 100 30 "$GGMLTOP" -s 100 --record run.rec -- sh -c '
        "$0" --steps 0 --pause-ms 2 --thread-name first & echo $! >first.pid; wait
        exec "$0" --steps 0 --pause-ms 2 --thread-name second' "$STANDIN"
    screen_shows '^.MUL_MAT .*%'
    screen_shows '^ ggmltop +first '
    eventually has_more_reports run.rec $(($(reports run.rec) + 3))
    screen_keys .
    screen_shows 'This is now'
    screen_keys ,
    screen_shows '^ +PAST: .* first '
    past=$(screen_text | grep MUL_MAT)
    kill "$(<first.pid)"
    eventually has_more_reports run.rec $(($(reports run.rec) + 10))
    [[ $(screen_text | grep MUL_MAT) == "$past" ]]
    screen_keys T
    screen_shows 'This is the past'
    screen_keys o
    screen_shows "To save this run's report"
    screen_keys 0
    screen_shows '^ ggmltop +second '
    run ! screen_has '^ busy '

    # What is played comes to now by itself.
    screen_keys '{'
    screen_shows PAST
    screen_keys Space + + + +
    screen_shows '^ ggmltop +second '
}

@test "a slow request of another engine brings that engine to the screen, also after its exit" {
    # shellcheck disable=SC2016 # the inner shell's
    screen_start 100 30 "$GGMLTOP" -s 100 -- sh -c '
        "$0" --start-after go --prompt 8 --prompt-every 5 --steps 0 --thread-name quick &
        "$0" --start-after go --prompt 8 --steps 100 --pause-ms 20 --thread-name slow; wait' "$STANDIN"
    screen_shows '^.quick +[0-9]+ +idle '
    screen_shows '^.slow +[0-9]+ +idle '
    touch go
    screen_shows '^.slow +[0-9]+ +exited '
    screen_shows '^ ggmltop +quick '
    screen_keys S
    screen_shows '^›.* slow ' # an exit is written with the other engines' next reports
    screen_keys Enter
    screen_shows '^ +PAST: .* slow '
    screen_has 'tokens (99|100) '
}

@test "before the chosen engine began, the screen shows one that was there" {
    # shellcheck disable=SC2016 # the inner shell's
    "$GGMLTOP" -s 100 --record run.rec -o /dev/null -- sh -c '"$0" --prompt 8 --prompt-every 2 --steps 0 --thread-name early &
        sleep 1; "$0" --prompt 8 --steps 80 --pause-ms 20 --thread-name late; kill $!' "$STANDIN" >/dev/null
    screen_start 100 30 "$GGMLTOP" --replay run.rec
    screen_shows '^ busy '
    screen_keys S
    screen_shows '^›.* late '
    screen_keys Enter
    screen_shows '^ ggmltop +late '
    screen_keys '{'
    screen_shows 'replay 0:00'
    run ! screen_has 1970
}

@test "root steps back in the service's history, and a member's screen is live from it" {
    make_public
    export GGMLTOP_SERVICE_HISTORY=$PUBLIC/history
    cp -r "$BATS_FILE_TMPDIR/history" "$PUBLIC"
    spawn "$STANDIN" --steps 0 --pause-ms 2 --thread-name engine
    spawn "$GGMLTOP" -p "$SPAWNED" -s 100 --history "$PUBLIC/history"
    eventually compgen -G "$PUBLIC/history/000005-*"
    chgrp -R nogroup "$PUBLIC/history"
    chmod 750 "$PUBLIC/history"

    for user in root member; do
        if [[ $user == root ]]; then
            screen_start 80 24 "$GGMLTOP" -s 100
        else
            screen respawn-pane -k "${NOBODY[@]}" "$PUBLIC/ggmltop"
            screen_shows ' live$'
            screen_shows '^ busy '
            for key in T L H F; do
                screen_keys $key
                screen_shows "This screen reads the service's history"
                screen_keys Escape
                screen_shows '^.MUL_MAT '
            done
        fi
        screen_shows '^ ggmltop +engine '
        go_to "$(clock "$(moment 100)")"
        is_at "$(moment 100)"
        screen_has '^ +PAST: [0-9]+ min ago +llama-server'
        screen_keys 0
        screen_shows '^ ggmltop +engine '
    done
    kill "$SPAWNED"
    screen_shows 'The service has stopped'
}
