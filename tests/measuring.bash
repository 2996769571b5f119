# shellcheck shell=bash
# For the suites that check counts and times.
# shellcheck disable=SC2034 # the suites use these variables

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# total [OPTION...] -- COMMAND...: the whole run's report goes to the file `report`.
total() {
    "$GGMLTOP" -J --total -o report "$@" >command.out 2>command.err
}

# reported FILTER [JQ_OPTION...]: is true of the one report. op(NAME) is a decode op's row.
reported() {
    holds report "def op(\$name): first(.ops[] | select(.op == \$name and .phase == \"decode\"));
        length == 1 and (.[0] | $1)" "${@:2}"
}

# Of llama-bench with -o json and --no-warmup. Its clock also counts the time between steps.
has_own_rate() {
    # shellcheck disable=SC2016 # jq's variable
    reported '.tokens | .decode_per_s * (1 - .outside_pct / 100) / $own[0][0].avg_ts - 1 | fabs < 0.02' \
        --slurpfile own command.out
}

# follow [OPTION...]: reports go to the file `reports` five times a second. Sets MONITOR.
follow() {
    spawn "${AS[@]}" "$GGMLTOP" -J -s 200 -o reports "$@" 2>messages
    MONITOR=$SPAWNED
}

# seen FILTER: waits until it is true of the reports so far. sum(KEY) adds up a token count.
seen() {
    eventually holds reports "def sum(key): map(.tokens[key] // 0) | add; length > 0 and ($1)" "${@:2}"
}

# standin_library FILE [FLAG...]: another build of the stand-in engine's library.
standin_library() {
    gcc -std=c11 -D_GNU_SOURCE -O2 -fPIC -shared -pthread "${@:2}" -o "$1" "$ROOT/tests/standin/library.c"
}

# standin_program FILE [FLAG...]: the stand-in engine with its library linked in.
standin_program() {
    gcc -std=c11 -D_GNU_SOURCE -O2 -pthread -DLINKED_IN "${@:2}" -o "$1" "$ROOT"/tests/standin/{main,library}.c
}

# The BPF programs, maps and links that a process holds, as "KIND ID" lines.
bpf_objects() {
    cat "/proc/$1"/fdinfo/* 2>/dev/null | sed -n 's/^\(prog\|map\|link\)_id:\s*/\1 /p' | sort -u
}

# Whether ggml's code in a process is still that of its files, with no breakpoint in it.
# It is false where there is no such code, or it cannot be read.
code_is_untouched() {
    local mappings range offset path start size
    mappings=$(grep -E ' r-xp .*/lib(ggml|llama|standin)[^/]*$' "/proc/$1/maps") || return
    while read -r range _ offset _ _ path; do
        start=$((16#${range%-*})) size=$((16#${range#*-} - start))
        dd if="/proc/$1/mem" bs=4096 skip=$((start / 4096)) count=$((size / 4096)) status=none |
            cmp -n "$size" - "$path" 0 $((16#$offset)) || return
    done <<<"$mappings"
}
