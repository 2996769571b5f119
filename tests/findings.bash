# shellcheck shell=bash
# For the suites that stage causes of slowness. They load watching too.
# shellcheck disable=SC2016,SC2034 # jq reads some variables, and the suites others

setup() {
    read -r CORE_A CORE_B < <(two_cores)
    UNDER=(taskset -c "$CORE_A,$CORE_B")
    cd "$BATS_TEST_TMPDIR" || return
}

decodes() {
    soon '.tokens.decode > 0'
}

# named ID PATTERN: within five reports from now, in words that match.
named() {
    local from count text='' filter='first(.[$from:][].findings[] | select(.id == $id)).text'
    from=$(report_count)
    for ((count = from + 1; count <= from + 5 && ${#text} == 0; count++)); do
        await_reports "$count"
        text=$(head -n "$count" "$REPORTS" |
            jq -rs --argjson from "$from" --arg id "$1" "$filter")
    done
    tail -n 1 "$REPORTS" | jq -c '{ tokens, findings, threads }'
    [[ $text =~ $2 ]]
}

clears() {
    soon 'all(.findings[]; .id != $id)' --arg id "$1"
}

# raised_only [ID...]: nothing else came up.
raised_only() {
    local others
    others=$(head -n "$(report_count)" "$REPORTS" |
        jq -r '.findings[] | select(.id | IN($ARGS.positional[]) | not).text' --args "$@")
    echo "$others"
    [[ -z $others ]]
}

# A finding takes three whole seconds of work, and the report that shows the first step is not one.
works_long_enough() {
    soon '.tokens.steps > 0'
    await_reports $(($(report_count) + 4))
}

stays_healthy() {
    works_long_enough
    raised_only contention
}

# plain_request PROMPT_TOKENS NEW_TOKENS: with no grammar, which would take time between the steps.
plain_request() {
    completion_request "$1" "$2" | jq 'del(.grammar) | .logit_bias = [[400, 100]]'
}

# keep_asking JSON: sends the server this request again and again. Sets CLIENT.
keep_asking() {
    spawn sh -c 'while curl -sf --noproxy "*" -o /dev/null -d "$0" "$1"; do :; done' "$1" \
        "http://127.0.0.1:$PORT/completion"
    CLIENT=$SPAWNED
}

# put FILE VALUE: in the tree that stands in for /sys.
put() {
    export GGMLTOP_SYSFS=$BATS_TEST_TMPDIR/sys
    mkdir -p "$GGMLTOP_SYSFS/${1%/*}"
    echo "$2" >"$GGMLTOP_SYSFS/$1"
}
