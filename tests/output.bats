#!/usr/bin/env bats
# Text, CSV and JSON, and the manual that describes them.

load helpers

setup_file() {
    need_packages jq mandoc python3 locales
    # One run of real llama.cpp, which a replay can then show in any way.
    "$GGMLTOP" -J -s 200 --overhead 100 --record "$BATS_FILE_TMPDIR/run" \
        -o "$BATS_FILE_TMPDIR/live.json" -- \
        "$(llama_bin)/llama-bench" -m "$(model moe)" -t 1 -p 32 -n 48 -r 2 >/dev/null 2>&1
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

replay() {
    "$GGMLTOP" --replay "$BATS_FILE_TMPDIR/run" "$@"
}

# Reads CSV as a spreadsheet would, and prints each row as JSON, without its empty fields.
csv_rows() {
    python3 -c '
import csv, json, sys
header, *rows = csv.reader(open(sys.argv[1], newline="", encoding="utf-8"), strict=True)
assert len(set(header)) == len(header) and all(len(row) == len(header) for row in rows)
for row in rows:
    print(json.dumps({key: value for key, value in zip(header, row) if value}))' "$1"
}

@test "the intervals add up to the total, and each table to the whole" {
    replay -J --total >total.json
    holds total.json 'length == 1 and (.[0] | .version == 1 and .target.state == "exited"
        and .target.model == "random-moe.gguf" and .tokens.prefill == 96 and .tokens.decode == 97)'
    holds "$BATS_FILE_TMPDIR/live.json" 'map(.tokens.decode) | add == 97'
    holds total.json '.[0] | all(.ops, .layers, .roles, .tensors;
        map(select(.phase == "decode").share_pct) | add - 100 | fabs < 0.1)'
    holds total.json '.[0] | any(.ops[]; .op == "MUL_MAT" and .gflop_per_s > 0 and .p99_us > 0)
        and any(.layers[]; .layer == null) and (.routers | length == 6)
        and any(.experts[]; .chosen_pct > 0)'
}

@test "CSV has the same rows and figures as JSON" {
    replay -J >run.json
    replay -c >run.csv
    [[ $(head -n 1 run.csv) == time,pid,panel,name,* ]]
    csv_rows run.csv >rows.json
    diff <(jq -c '.time as $time | .ops[] | [$time, .op, .phase, .calls, .total_us + 0]' run.json) \
        <(jq -c 'select(.panel == "op") |
            [.time, .name, .phase, (.calls, .total_us | tonumber + 0)]' rows.json)
    holds rows.json '["tokens", "op", "thread", "layer", "role", "tensor"] - map(.panel) == []'
}

@test "-f and --sort choose and order the ops in every format" {
    replay -J --total -f rope,Mul_Mat --sort mean_us >run.json
    holds run.json '.[0].ops | (map(.op) | unique == ["MUL_MAT", "MUL_MAT_ID", "ROPE"])
        and (map(.mean_us) | . == (sort | reverse))'
    replay -l --total -f rope,Mul_Mat --sort op >run.txt
    [[ $(sed -n '/^Ops (decode)/,/^$/p' run.txt | awk 'NR > 2 { print $1 }' | xargs) == \
        'MUL_MAT MUL_MAT_ID ROPE' ]]
}

@test "--panel chooses tables, and CSV has their columns alone" {
    replay -J --total >all.json
    replay -J --total --panel 'Ops, token-time' >some.json
    # shellcheck disable=SC2016 # jq's variable
    holds some.json '.[0] | .ops == $all[0].ops and .token_time == $all[0].token_time
        and .pid == $all[0].target.pid and (map_values(arrays, objects) | keys)
            == ["ops", "token_time", "why"]' --slurpfile all all.json
    replay -c >all.csv
    for names in runs ops,cores ',' 'tokens;ops'; do
        run -2 replay --panel "$names"
        [[ $output == *'--panel takes no'* ]]
    done
    run -2 "$GGMLTOP" --diff old new --panel threads
    [[ $output == *"no 'threads'"*settings* ]]
    replay -c --panel op >op.csv
    [[ $(head -n 1 op.csv) == time,pid,panel,name,$(jq -r '.ops[0] | keys_unsorted | join(",")' all.json) ]]
    diff <(csv_rows all.csv | jq -cS 'select(.panel == "op")') <(csv_rows op.csv | jq -cS .)
    replay -c --panel tokens,threads >two.csv
    diff <(csv_rows all.csv | jq -cS 'select(.panel == ("tokens", "thread"))') \
        <(csv_rows two.csv | jq -cS .)
}

# rows_under HEADING FILE
rows_under() {
    sed -n "/^$1\$/,/^\$/p" "$2" | sed '1,2d; /^$/d'
}

@test "text folds long tables, says how to see them, and then has every row" {
    replay -J --total >all.json
    replay -l --total >folded.txt
    ops=$(jq '.ops | map(select(.phase == "decode")) | length' all.json)
    [[ $(rows_under 'Ops (decode)' folded.txt | sed -n '11,$p') == "... $((ops - 10)) more with --panel ops" ]]
    run -1 grep -E '^(Layers|Tensors|Experts)' folded.txt
    replay --total --panel "ops,$(sed -n 's/^More with --panel //p' folded.txt)" >open.txt
    [[ $(rows_under 'Ops (decode)' open.txt | wc -l) == "$ops" ]]
    [[ $(rows_under 'Tensors (.*)' open.txt | grep -cvE '^(Tensors|ROLE) ') == $(jq '.tensors | length' all.json) ]]
    run -1 grep -E '^(Threads|decode +[0-9~])' open.txt
}

@test "a pipe gets plain ASCII text" {
    replay --total | cat >run.txt
    grep -E '^decode +[0-9.]+ tok/s +count 97 +step p50' run.txt
    grep -E '^MUL_MAT +[0-9.]+% ' run.txt
    run -1 env LC_ALL=C grep '[^ -~]' run.txt
}

@test "a decimal-comma locale and LANG=C change nothing" {
    localedef -i de_DE -f ISO-8859-1 "$PWD/de_DE"
    [[ $(LOCPATH=$PWD LC_ALL=de_DE env printf %.1f 1) == 1,0 ]]
    for format in -l -c -J; do
        replay "$format" >expected
        LOCPATH=$PWD LC_ALL=de_DE TZ=JST-9 replay "$format" | cmp - expected
        LC_ALL=C replay "$format" | cmp - expected
    done
}

@test "hostile thread and tensor names stay text" {
    local names=('a) R 1 (b' 'x,"y"' '=1+1' $'a\nb\e[2J' $'cut \xe6\xa8')
    local shown=('a) R 1 (b' 'x,"y"' '=1+1' 'a?b?[2J' 'cut ??')
    for i in "${!names[@]}"; do
        "$GGMLTOP" -J --total -s 50 --overhead 100 --record run -o run.json -- \
            "$STANDIN" --steps 60 --thread-name "${names[i]}" --tensor-name "${names[i]}"
        # shellcheck disable=SC2016 # jq's variable
        holds run.json '.[0] | any(.threads[]; .name == $name and .cpu_pct > 0 and .cpu_pct <= 100)
            and any(.tensors[]; .op == "ADD")' --arg name "${shown[i]}"
        "$GGMLTOP" --replay run --total -c >run.csv
        csv_rows run.csv >rows.json
        # shellcheck disable=SC2016
        holds rows.json 'any(.panel == "thread" and .name == $name) and
            all(.[][]; test("^[-=+@]") | not)' --arg name "${shown[i]/#=/\'=}"
        "$GGMLTOP" --replay run --total -l >run.txt
        grep -F "${shown[i]}" run.txt
        run -1 grep $'\e' run.txt
    done
}

@test "a process with no ggml has null figures, and every format says why" {
    spawn sleep 600
    "$GGMLTOP" -p "$SPAWNED" -J -s 100 -n 2 --record run >run.json
    holds run.json 'length == 2 and all(.tokens.decode == null and .ops == [] and .why.ops != null
        and .threads[0].cpu_pct >= 0)'
    why=$(jq -rs '.[0].why.ops' run.json)
    "$GGMLTOP" --replay run -l | grep -F "$why"
    "$GGMLTOP" --replay run -c >run.csv 2>messages
    [[ $(grep -cF "$why" messages) == 1 ]]
}

is_recorded() {
    "$GGMLTOP" --replay run -J >so-far.json
    holds so-far.json "any(.target.name == \"$1\")"
}

@test "with no engine it says once that it waits, and --total reports the one that comes" {
    # In a pid namespace of its own, so that no other engine on this machine is found.
    spawn unshare --pid --kill-child --mount-proc "$GGMLTOP" -J --total -s 50 -o run.json \
        --record run 2>messages
    eventually grep -q 'waiting for an inference process' messages
    monitor=$SPAWNED
    spawn nsenter -t "$(pgrep -P "$monitor")" --pid --mount "$STANDIN" --steps 0 --pause-ms 5
    eventually is_recorded standin
    [[ $(grep -c waiting messages) == 1 ]]
    kill "$(pgrep -P "$SPAWNED")"
    eventually has_ended "$monitor"
    holds run.json 'length == 1 and .[0].target.state == "exited"'
}

@test "--total reports each of a command's engines" {
    # shellcheck disable=SC2016 # the inner shell's
    "$GGMLTOP" -J --total -o run.json -- sh -c '"$0" --steps 20; "$0" --steps 100 --pause-ms 10; true' "$STANDIN"
    holds run.json 'map(select(.tokens.decode > 0)) | length == 2 and .[0].tokens.decode == 20
        and .[0].target.pid != .[1].target.pid and .[1].tokens.decode <= 100'
}

@test "-L lists an engine in all three formats" {
    start_server "$(model tiny)"
    "$GGMLTOP" -L | grep -E "^ *$SERVER +root +llama-server +llama.cpp .*random-tiny.gguf"
    "$GGMLTOP" -L -J >list.json
    holds list.json "any(.[0].targets[]; .pid == $SERVER and .model == \"random-tiny.gguf\")"
    "$GGMLTOP" -L -c >list.csv
    csv_rows list.csv >rows.json
    holds rows.json "any(.pid == \"$SERVER\" and .engine == \"llama.cpp\")"
}

@test "a reader that leaves ends the monitor long before its next report" {
    spawn sleep 600
    mkfifo pipe
    spawn "$GGMLTOP" -p "$SPAWNED" -J -s 600000 -o pipe
    : <pipe
    PATIENCE=5 eventually has_ended "$SPAWNED"
    wait "$SPAWNED"
}

has_threads() {
    (($(ps -o nlwp= -p "$1") >= $2))
}

@test "a signal ends the monitor although its reader has stopped reading" {
    mkfifo pipe
    exec {held}<>pipe
    spawn "$STANDIN" --steps 0 --pause-ms 20 --idle-threads 600
    eventually has_threads "$SPAWNED" 600
    spawn "$GGMLTOP" -J -s 100 -o pipe -p "$SPAWNED"
    # One report of so many threads is more than the pipe holds.
    read -r -n 1 -u "$held"
    kill -TERM "$SPAWNED"
    PATIENCE=10 eventually has_ended "$SPAWNED"
}

@test "a full disk or an unwritable file is one line and status 1" {
    run -1 replay -J -o /dev/full
    [[ $output == 'ggmltop: cannot write /dev/full: No space left on device' ]]
    run -1 "$GGMLTOP" -c -o missing/file -- touch started
    [[ $output == 'ggmltop: cannot write missing/file: No such file or directory' ]]
    [[ ! -e started ]]
}

@test "-o replaces an earlier file, but not if the run cannot start" {
    seq 100000 >earlier
    cp earlier file
    run -1 "$GGMLTOP" -J -o file -p 2147483647
    cmp file earlier
    replay -J --total -o file
    replay -J --total | cmp - file
}

manual() {
    mandoc -T ascii -O width=400 "$ROOT/man/ggmltop.1" | sed 's/.\x08//g'
}

@test "the manual is well formed, and has exactly the options of --help" {
    mandoc -T lint -W warning "$ROOT/man/ggmltop.1"
    diff <("$GGMLTOP" --help | grep -oE '^ +(-., )?--[a-z-]+' | xargs -L 1 | sort) \
        <(manual | sed -n '/^OPTIONS/,/^THE SCREEN/p' | grep -oE '^ {5}(-., )?--[a-z-]+' |
            xargs -L 1 | sort)
}

@test "the manual has every key, and every column under its own table" {
    manual >manual.txt
    "$TEST_BIN/list-names" >names
    [[ $(wc -l <names) -gt 200 ]]
    while read -r kind group name; do
        if [[ $kind == press ]]; then heading='Keys$'; else heading="$group \\("; fi
        awk -v start="^   $heading" '/^(   )?[^ ]/ { inside = $0 ~ start } inside' manual.txt |
            grep -cwF -- "$name" >/dev/null || echo "$group: $name"
    done <names >missing
    diff /dev/null missing
}
