# shellcheck shell=bash
# For the suites that watch a running engine while they change things around it.

# Prints the first two cores that the test may use.
two_cores() {
    taskset -cp $$ | awk '{ print $NF }' | tr , '\n' | while IFS=- read -r first last; do
        seq "$first" "${last:-$first}"
    done | sed -n 1,2p | paste -sd ' '
}

# generate MODEL [ARGUMENT...]: llama.cpp that decodes for ever, under the command in UNDER if
# there is one. Sets ENGINE.
generate() {
    spawn "${UNDER[@]}" "$(llama_bin)/llama-bench" -m "$1" -p 0 -n 64 -r 1000000 "${@:2}" \
        >"$BATS_TEST_TMPDIR/engine.log" 2>&1
    ENGINE=$SPAWNED
    eventually grep -q '\.gguf' "/proc/$ENGINE/maps"
}

# watch [OPTION...]: reports on ENGINE go to the file REPORTS, one a second. Sets MONITOR.
watch() {
    REPORTS=$(mktemp "$BATS_TEST_TMPDIR/reports.XXXXXX")
    spawn "$GGMLTOP" -J -o "$REPORTS" -p "$ENGINE" "$@"
    # shellcheck disable=SC2034 # for the suites
    MONITOR=$SPAWNED
}

report_count() {
    wc -l <"$REPORTS"
}

# await_reports COUNT: in all. It polls gently, as the test must not be what takes the cores.
await_reports() {
    local seen=-1 count deadline
    while count=$(report_count) && ((count < $1)); do
        ((count == seen)) || deadline=$((SECONDS + 30)) seen=$count
        ((SECONDS < deadline)) || { echo "no report came after number $count" >&2 && return 1; }
        sleep 0.2
    done
}

# latest FILTER [JQ_OPTION...]: is true of the last whole report.
latest() {
    local report
    report=$(sed -n "$(report_count)p" "$REPORTS")
    [[ $report ]] && jq -e "${@:2}" "$1" <<<"$report" >/dev/null
}

# soon FILTER [JQ_OPTION...]: is true of the last report, or of one of the next 30.
soon() {
    local first count
    first=$(report_count)
    for ((count = first ? first : 1; count <= first + 30; count++)); do
        await_reports "$count" || return
        latest "$@" && return
    done
    echo "never true: $1" >&2
    tail -n 1 "$REPORTS" | jq -c '{ tokens, findings, threads, device }' >&2
    return 1
}
