#!/usr/bin/env bats
# --trace, --trigger and the timeline key, from both sources that have them.
# shellcheck disable=SC2016 # jq has variables of its own

load helpers

TRACE_ENGINE=0.0.71
SLICES='.[0].traceEvents | map(select(.ph == "X"))'
SLOW_STEP='a step took ([3-9][0-9]{2}|[0-9]{4,})\..* in [A-Z].*: saved'

setup_file() {
    export PARSER=$GGMLTOP_CACHE/trace-engine-$TRACE_ENGINE
    command -v npm >/dev/null || need_packages nodejs npm
    [[ -f $PARSER/node_modules/@paulirish/trace_engine/analyze-trace.mjs ]] ||
        npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$PARSER" \
            "@paulirish/trace_engine@$TRACE_ENGINE"
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# trace_llama ARGUMENT...: a prompt of 16 tokens, then 32 decode steps, each with its warm-up.
trace_llama() {
    "$GGMLTOP" -J --total -o total.json "$@" 2>messages -- \
        "$(llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -p 16 -n 32 -r 1 >/dev/null
    grep -q 'sets the overhead budget aside' messages
    holds total.json '.[0].tokens | .decode == 33 and .prefill == 32'
}

has_the_counted_ops() {
    trace_llama --source "$1" --trace trace.json
    node "$ROOT/tests/parse-trace.mjs" "$PARSER" trace.json >tree.json
    holds tree.json '.[0] == { decode: 33, "decode/graph": 33, prefill: 2, "prefill/graph": 2 }
        + ($total[0].ops | map({ "\(.phase)/graph/\(.op)": .calls }) | add)' \
        --slurpfile total total.json
    holds trace.json '.[0].otherData.dropped == 0'
    holds trace.json "$SLICES"' | map(select(.args.tensor == "ffn_up-3")) | length == 35 and
        (last | .name == "MUL_MAT" and .args == { tensor: "ffn_up-3", shape: "768x1",
                                                  src0: "256x768", src1: "256x1" })'
    holds trace.json '.[0].traceEvents | map(select(.ph == "C" and .args.decode > 0)) | length == 33'
}

@test "bpf: a trace of 32 tokens nests in Chrome's parser, with exactly the counted ops" {
    has_the_counted_ops bpf
}

@test "preload: a trace of 32 tokens nests in Chrome's parser, with exactly the counted ops" {
    has_the_counted_ops preload
}

@test "the CSV has ProfInfer's 29 columns, and a start and an end for each counted op" {
    for source in bpf preload; do
        trace_llama --source "$source" --trace trace.csv --trace-format csv
        head -n 1 trace.csv | grep -x 'Function,PID,TID,CPU,Timestamp,Type,OP,Name,GUID,Tensor,Src0,Src1,Src2,ne0,ne1,ne2,ne3,src0_ne0,src0_ne1,src0_ne2,src0_ne3,src1_ne0,src1_ne1,src1_ne2,src1_ne3,src2_ne0,src2_ne1,src2_ne2,src2_ne3'
        awk -F, 'NR == 1 { next }
            NF != 29 || $5 < time || ($6 == 30 && $9 !~ /^[1-9][0-9]*(\|[0-9]+)+$/) { exit 1 }
            $6 % 10 == 0 { open[++depth] = $6 }
            $6 % 10 == 5 && open[depth--] != $6 - 5 { exit 1 }
            { time = $5; rows[$6]++ }
            END { print depth, rows[10], rows[30], rows[20] }' trace.csv >counts
        jq -r '"0 35 35 \(.ops | map(.calls) | add)"' total.json | cmp counts -
    done
}

@test "an ovni trace has a finished stream with a push and a pop for each slice" {
    "$GGMLTOP" -J --trace ovni --trace-format ovni -- "$STANDIN" --steps 10 --models 2 >/dev/null
    local streams=(ovni/loom.*/proc.*/thread.*)
    ((${#streams[@]} == 2))
    cat ovni/loom.*/proc.*/thread.*/stream.json >streams.json
    holds streams.json 'all(.version == 3 and .ovni.finished == 1 and .ggmltop.dropped == 0)
        and any(.[].ovni.mark["2"].labels[]?; . == "MUL_MAT")'
    # The header, a start and an end, and 24 bytes a mark: a step, a graph, 17 ops and their tensors.
    for stream in "${streams[@]}"; do
        (($(wc -c <"$stream/stream.obs") == 8 + 28 + 12 + 10 * (2 + 2 * 17) * 2 * 24))
    done
}

pause_engine() {
    kill -STOP "$1"
    sleep 0.3
    kill -CONT "$1"
    sleep 0.1
    grep -qE "$SLOW_STEP" messages
}

# A stop may fall between two steps, or between two ops, so it is repeated until one is inside.
catches_a_stop() {
    spawn "$GGMLTOP" --source "$1" -J -s 100 -o live.json --trace slow.json --trigger 250 -- \
        "$(llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -p 0 -n 256 -r 100000 2>messages
    eventually holds live.json 'map(.tokens.decode) | add > 20'
    eventually pause_engine "$(head -n 1 live.json | jq .target.pid)"
    kill "$SPAWNED"
    eventually has_ended "$SPAWNED"
    local told
    told=$(grep -E "$SLOW_STEP" messages | tail -n 1)
    holds "${told##* saved }" "$SLICES"' | (map(select(.cat == "step")) | length == 5 and last.dur >= 300000)
        and (map(select(.cat == "op" and .dur >= 250000)) | last.name as $op
             | $told | contains(" in \($op)"))' --arg told "$told"
}

@test "bpf: stopping llama.cpp for 300 ms in mid-step gives a file that holds that step" {
    catches_a_stop bpf
}

@test "preload: stopping llama.cpp for 300 ms in mid-step gives a file that holds that step" {
    catches_a_stop preload
}

@test "the trigger names the op and the tensor that stalled, and keeps odd names harmless" {
    "$GGMLTOP" -J --trace slow.json --trigger 900 2>messages -- "$STANDIN" --steps 12 \
        --stall-at 9 --stall-ms 1000 --tensor-name $'=a"\e[2J\xff' >/dev/null
    grep -E 'more than usual in MUL_MAT \(.+\): saved slow.json' messages
    holds slow.json "$SLICES"' | any(.args.tensor == "=a\"?[2J?-0")'
}

sleeps_of() {
    awk '$1 == "voluntary_ctxt_switches:" { print $2 }' "/proc/$1/status"
}

has_slept() {
    (($(sleeps_of "$1") >= $2))
}

@test "drops are counted, told and written in the trace" {
    local engine slices_a_step=403
    for source in bpf preload; do
        rm -f live.json
        spawn "$GGMLTOP" --source "$source" -J -s 100 -o live.json --trace trace.json -- \
            "$STANDIN" --steps 0 --layers 100 --unit-us 0 --pause-ms 4 2>messages
        eventually holds live.json 'any(.tokens.decode > 0)'
        engine=$(head -n 1 live.json | jq .target.pid)
        kill -STOP "$SPAWNED"
        eventually has_slept "$engine" $(($(sleeps_of "$engine") + 300))
        kill "$engine"
        kill -CONT "$SPAWNED"
        eventually has_ended "$SPAWNED"
        grep 'slices are being dropped' messages
        holds trace.json '.[0].otherData.dropped as $dropped | $dropped > 0
            and $dropped == ($live | map(.dropped) | add)
            and ((('"$SLICES"' | length) + $dropped) / $each - ($live | map(.tokens.decode) | add)
                 | . >= 0 and . <= 1)' \
            --slurpfile live live.json --argjson each "$slices_a_step"
    done
}

@test "T on the screen saves the next five steps" {
    spawn "$STANDIN" --steps 0 --pause-ms 5
    screen_start 100 30 "$GGMLTOP" -p "$SPAWNED" -s 200
    screen_shows 'tok/s'
    screen_keys T
    screen_shows 'saved ggmltop-[0-9-]+-timeline.json'
    node "$ROOT/tests/parse-trace.mjs" "$PARSER" ggmltop-*-timeline.json >tree.json
    holds tree.json '.[0] | .decode == 5 and .["decode/graph/MUL_MAT"] == 20'
}

@test "under sudo every file belongs to the calling user" {
    make_public
    cd "$PUBLIC"
    mkdir -m 777 out
    for format in perfetto ovni; do
        SUDO_UID=65534 SUDO_GID=65534 "$GGMLTOP" -J --trace "out/$format" --trace-format "$format" \
            --record out/run --prometheus out/m.prom -- ./standin --steps 3 >/dev/null
    done
    [[ $(find out -type f | wc -l) == 5 && -z $(find out -mindepth 1 ! -uid 65534) ]]
}

@test "an unwritable path is refused before the command starts" {
    run -1 "$GGMLTOP" -J --trace no/such -- touch started
    [[ $output == 'ggmltop: cannot write the timeline no/such: No such file or directory' ]]
    [[ ! -e started ]]
}
