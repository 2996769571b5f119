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

has_reports() {
    (($(report_count) >= $1))
}

# latest FILTER [JQ_OPTION...]: is true of the last whole report.
latest() {
    local count
    count=$(report_count)
    ((count > 0)) && holds <(sed -n "${count}p" "$REPORTS") ".[0] | $1" "${@:2}" && return
    sed -n "${count}p" "$REPORTS" | jq -c '{ tokens, findings, threads }' >&2
    return 1
}
