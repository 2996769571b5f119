#!/usr/bin/env bats
# What a long history takes on the disk, and to replay. scripts/bench has a whole week, and the times.
# shellcheck disable=SC2016 # jq expands what is in single quotes

load helpers

setup_file() {
    need_packages time
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# make_history MODE SECONDS: into the folder MODE, with its own account of it in MODE.json.
make_history() {
    "$TEST_BIN/make-history" "$ROOT/tests/recordings/busy.ggmltop" "$1" "$1" "$2" >"$1.json"
}

disk_bytes() {
    du -s -B1 "$1" | cut -f 1
}

peak_kb() {
    command time -f %M -o peak "$GGMLTOP" "$@" >/dev/null && cat peak
}

@test "an idle day takes under 2 MB" {
    make_history idle 86400
    (($(disk_bytes idle) < 2000000))
}

@test "two busy hours take their share of 150 MB a day, and no more memory to replay than one file" {
    make_history busy 7200
    (($(disk_bytes busy) * 12 < 150000000))
    local files=(busy/*)
    (($(peak_kb --replay busy --total) < $(peak_kb --replay "${files[1]}" --total) + 2000))
    (($(peak_kb --diff busy busy) < $(peak_kb --diff "${files[1]}" "${files[1]}") + 2000))
}

@test "a synthetic history has the requests that it claims, over its restarts and its gap" {
    make_history mixed 3600
    "$GGMLTOP" --replay mixed --slowest 10000 -J >requests.json
    "$GGMLTOP" --replay mixed --total -J >totals.json
    jq -es --slurpfile made mixed.json \
        'length == 4 and (map(.tokens.requests) | add) == $made[0].requests' totals.json
    jq -e --slurpfile made mixed.json \
        '.requests | length == $made[0].requests and .[0].queue_ms > 15000' requests.json
}
