#!/usr/bin/env bats
# --from, --to, --slowest and --diff over a history.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # jq has variables, setup exports, run sets stderr

load helpers

DEMO=$ROOT/tests/recordings/busy.ggmltop
export TZ=IST-5:30

# The history has two restarts and a gap. whole.json has each of its reports.
setup_file() {
    need_packages jq tmux
    cd "$BATS_FILE_TMPDIR" || return
    "$TEST_BIN/make-history" "$DEMO" history mixed 4000 >made.json
    "$GGMLTOP" --replay history -J --panel requests >whole.json
    "$TEST_BIN/make-history" "$DEMO" days idle 100000 >days.json
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    export GGMLTOP_SERVICE_HISTORY=$BATS_FILE_TMPDIR/history
    WHOLE=$BATS_FILE_TMPDIR/whole.json
    FIRST=$(jq .first_s "$BATS_FILE_TMPDIR/made.json")
}

# at SECONDS [FORMAT]: the local time so long after the history's start.
at() {
    date -d "@$((FIRST + $1))" "+${2:-%F %T}"
}

# fails_with STATUS TEXT ARGUMENT...
fails_with() {
    run "-$1" --separate-stderr "$GGMLTOP" "${@:3}"
    echo "$stderr"
    [[ $stderr == *"$2"* && -z $output ]]
}

@test "neighbouring spans have each report once, and a time from the JSON pastes back" {
    cut=$(jq -rs '.[100].time' "$WHOLE")
    {
        "$GGMLTOP" --to "$cut" -J --panel requests
        "$GGMLTOP" --from "$cut" --to "$(at 3000 %T)" -J --panel requests
        "$GGMLTOP" --from "$(at 3000 '%I:%M:%S %p')" -J --panel requests
    } >parts.json 2>messages
    cmp parts.json "$WHOLE"
    run -1 grep waiting messages
}

@test "a folder, a recording and a pipe give the same span, and --record cuts it out" {
    mapfile -t times < <("$GGMLTOP" --replay "$DEMO" -J | jq -r .time)
    span=(--from "$(date -d "${times[9]} + 1 second" '+%d %b %Y %T')" --to "${times[30]%.*}Z")
    "$GGMLTOP" --replay "$DEMO" "${span[@]}" -J >file.json
    holds file.json 'length >= 18 and length <= 21 and .[0].time > $from' --arg from "${times[9]}"
    "$GGMLTOP" --replay - "${span[@]}" -J < <(cat "$DEMO") | cmp - file.json
    "$GGMLTOP" --replay "$DEMO" --history folder
    "$GGMLTOP" --replay folder "${span[@]}" -J | jq -c 'del(.findings, .cleared_findings)' |
        cmp - <(jq -c 'del(.findings, .cleared_findings)' file.json)

    run -0 "$GGMLTOP" --replay folder "${span[@]}" --record excerpt --prometheus metrics
    [[ -z $output ]]
    "$GGMLTOP" --replay excerpt --total -J >total.json
    holds file.json '(map(.tokens.decode) | add) == $total[0].tokens.decode' --slurpfile total total.json
    "$GGMLTOP" --replay "$DEMO" "${span[@]:2}" --total -J >so-far.json
    grep -qE "^ggmltop_tokens_total.*decode.* $(jq .tokens.decode so-far.json)$" metrics
}

@test "a span that the history lacks touches no file, and one that it has in part gets a note" {
    echo old >old.json
    fails_with 1 "it has $(at 0) to " --to '2 days ago' -J -o old.json --report new.html
    fails_with 1 'with a gap from' --from "$(at 2090)" --to "$(at 2130)" -J -o old.json --record new
    [[ $(cat old.json) == old && $(ls) != *new* ]]

    run -0 --separate-stderr "$GGMLTOP" --from '2 days ago' --to "$(at 500)" --total
    [[ $stderr == *"only part of that span: it has $(at 0) to "* && $stderr != *gap* ]]
    run -0 --separate-stderr "$GGMLTOP" --from "$(at 1900)" --to "$(at 2400)" --total
    [[ $stderr == *'only part of that span'*'with a gap from'* ]]
    run -0 --separate-stderr "$GGMLTOP" --from "$(at 100)" --to "$(at 1900)" --total
    [[ -z $stderr && $output == *' IST  over '* ]]
}

@test "a time that cannot be used gets its cause" {
    fails_with 2 'yesterday 14:05' --from teatime
    fails_with 2 '2027-02-01 or 2027-01-02' --to 01/02/2027
    fails_with 2 'needs quotes' --from yesterday 14:05
    fails_with 2 'ends before it begins' --from now --to '1h ago'
    fails_with 2 'only --diff takes two' --from 14:00 --from 15:00
    fails_with 2 'does not go with --from' --from 14:00 -p 1
    fails_with 2 'from 1 to 10000' --slowest 10001
    GGMLTOP_SERVICE_HISTORY=none fails_with 1 'systemctl enable' --from 14:00
}

@test "someone outside the service's group is told how to join it" {
    ((EUID == 0)) || skip "it needs root"
    make_public
    mkdir -m 750 "$PUBLIC/history"
    GGMLTOP_SERVICE_HISTORY=$PUBLIC/history run -1 as_nobody "$PUBLIC/ggmltop" --slowest 5
    [[ $output == *'usermod -aG ggmltop'* ]]
}

@test "--slowest has the slowest of a whole replay, over all restarts" {
    jq -sc '[.[] | . as $report | .requests[] | select(.state == "done" and .total_ms)
        | { pid: $report.pid, ended: $report.time } + .] | sort_by(-.total_ms)' "$WHOLE" >all.json
    for most in 5 150 10000; do
        "$GGMLTOP" --slowest "$most" -J >slowest.json
        holds slowest.json '[.[0].requests[] | select(.total_ms)] as $got
            | ($got | map(.total_ms)) == ($all[0][:$got | length] | map(.total_ms))
            and (.[0].requests | length) >= ([$most, ($all[0] | length)] | min)
            and ($got[0] | del(.host, .model, .seen_ms) | IN($all[0][]))' \
            --slurpfile all all.json --argjson most "$most"
    done
    "$GGMLTOP" --slowest 10000 -J --from "$(at 1)" --to "$(at 1500)" >span.json
    holds span.json '(.[0].requests | map(select(.total_ms)) | length) == ($all[0]
        | map(select(.ended < $to and .ended > $from)) | length)' --slurpfile all all.json \
        --arg from "$(TZ=UTC at 1 %FT%T)" --arg to "$(TZ=UTC at 1500 %FT%T)"

    run -0 "$GGMLTOP" --slowest 3
    [[ ${#lines[@]} == 4 && ${lines[0]} == ARRIVED*MODEL*TOTAL* ]]
    [[ ${lines[1]} == "$(date -d "$(jq -r '.requests[0].arrived' slowest.json)" '+%F %T')  Smol"* ]]
    "$GGMLTOP" --replay - --slowest 3 < <(sleep 0.2 && cat "$DEMO") |
        cmp - <("$GGMLTOP" --replay "$DEMO" --slowest 3)
    fails_with 1 'not a ggmltop recording' --replay all.json --slowest 3
    "$GGMLTOP" --slowest 3 -c -o slowest.csv
    [[ $(wc -l <slowest.csv) == 4 && $(head -1 slowest.csv) == *,total_ms,*,queue_ms,*,behind,* ]]
}

@test "--diff takes days and spans, and names each side" {
    export GGMLTOP_SERVICE_HISTORY=$BATS_FILE_TMPDIR/days
    FIRST=$(jq .first_s "$BATS_FILE_TMPDIR/days.json")
    old=("$(at 10)" "$(at 70)") new=("$(at 130)" "$(at 250)")
    "$GGMLTOP" --diff "${old[0]}..${old[1]}" "${new[0]}..${new[1]}" -J >spans.json
    holds spans.json '.[0].runs | (.[0].duration_s - 60 | fabs < 2) and (.[1].duration_s - 120 | fabs < 2)
        and (.[0].file | startswith($old)) and (.[1].file | startswith($new))' \
        --arg old "${old[0]}.." --arg new "${new[0]}.."
    "$GGMLTOP" --diff "$GGMLTOP_SERVICE_HISTORY"{,} --from "${old[0]}" --to "${old[1]}" \
        --from "${new[0]}" --to "${new[1]}" -J >twice.json
    holds twice.json '.[0] | .tokens == $spans[0].tokens and .runs[0].file != .runs[1].file' \
        --slurpfile spans spans.json
    "$GGMLTOP" --diff "$(at 10 %A)" "$(at 130 %F)" --from "$(at 10 %T)" --to "$(at 70 %T)" \
        --from "$(at 130 %T)" --to "$(at 250 %T)" -J | cmp - spans.json
    GGMLTOP_SERVICE_HISTORY=none "$GGMLTOP" --diff "$DEMO" "$(at 10 %F)" --replay "$BATS_FILE_TMPDIR/days" \
        --report diff.html
    grep -q "→ $(at 10 %F) 00:00:00\.\." diff.html

    fails_with 1 'cannot open tuesday.ggmltop: No such file' --diff tuesday.ggmltop today
    fails_with 1 'cannot open ../old: No such file' --diff ../old today
    fails_with 1 'a day that does not exist' --diff 2026-02-30 today
    fails_with 1 'has nothing from 2020-01-01' --diff 2020-01-01 today
    fails_with 2 'type only a time' --diff yesterday today --from 'yesterday 14:00'
    fails_with 2 'only if OLD or NEW is a day' --diff "$DEMO" "$DEMO" --replay "$DEMO"
}

@test "a report of several days has dates" {
    FIRST=$(jq .first_s "$BATS_FILE_TMPDIR/days.json")
    "$GGMLTOP" --replay "$BATS_FILE_TMPDIR/days" --from "$(at 1)" --total -l --report page.html >text
    grep -q ' IST  over 27\.8h ' text
    grep -qE '^ +[0-9]+ .* [-0-9]{10} [0-9:]{8} .* done ' text
    grep -qE 'from [-0-9 :]{19} IST to [-0-9 :]{19} IST' page.html
    grep -qE '<text class=x [^>]*>[0-9]{4}-[0-9]{2}-[0-9]{2}<' page.html
}

@test "a busy interval is in one span only, and two files with one number are told of" {
    second=$("$GGMLTOP" --replay "$DEMO" -J | jq -rs '.[10].time')
    inside=(--from "$(date -d "$second + 0.2 seconds" -Ins)" --to "$(date -d "$second + 0.4 seconds" -Ins)")
    fails_with 1 'ends in that span' --replay "$DEMO" "${inside[@]}" -J
    "$GGMLTOP" --replay "$DEMO" --history folder
    cp "$BATS_FILE_TMPDIR"/history/000001-* folder
    run -0 --separate-stderr "$GGMLTOP" --replay folder --slowest 1
    [[ $stderr == *'have one number'* ]]
}

@test "no output writes over a file of a history" {
    "$GGMLTOP" --replay "$DEMO" --history folder
    file=$(echo folder/*)
    cp "$file" copy
    ln -s "$file" soft
    ln "$file" hard
    for output in "$file" soft hard folder/000002-20270101T000000Z.ggmltop; do
        fails_with 2 'a file of a history' --replay folder --record "$output"
    done
    fails_with 2 'a file of a history' --replay "$DEMO" --history folder --report "$file"
    fails_with 2 'a file of a history' --diff folder "$DEMO" -o hard
    cmp copy "$file"
    "$GGMLTOP" --replay folder --report folder/page.html
}

@test "the screen starts at --from" {
    screen_start 120 40 "TZ=$TZ" "GGMLTOP_SERVICE_HISTORY=$GGMLTOP_SERVICE_HISTORY" "$GGMLTOP" \
        --from "$(at 30)" --to "$(at 32)"
    screen_shows "$(at 31 %T)|$(at 32 %T)"
}
