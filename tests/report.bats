#!/usr/bin/env bats
# The HTML report, as Chromium reads it.
# shellcheck disable=SC2016 # jq has variables of its own

load helpers

DEMO=$ROOT/tests/recordings/busy.ggmltop
SHORT=$ROOT/tests/recordings/version-1.ggmltop
MODEL_NAME='<img src=x onerror=alert(1)>"&amp;%s<!--.gguf'
THREAD_NAME='</td><script>a'

# Whether a figure on the page, such as "~1.25 ms", is JSON's to its three digits. Times are in µs.
SHOWS='def shows($exact): capture("^~?(?<number>[-+0-9.]+) ?(?<unit>.*)$")
    | { "": 1, "%": 1, k: 1e3, M: 1e6, ns: 1e-3, "µs": 1, ms: 1e3, s: 1e6 }[.unit] as $scale
    | (.number | (split(".")[1] // "" | length)) as $decimals
    | (.number | ltrimstr("+") | tonumber) - $exact / $scale | fabs <= 0.501 * pow(10; -$decimals);'

setup_file() {
    need_packages jq python3 chromium time
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

dump_dom() {
    local flags=(--headless --disable-gpu --disable-quic --no-first-run --disable-sync
        --disable-background-networking --disable-component-update
        "--user-data-dir=$BATS_FILE_TMPDIR/chromium")
    ((EUID != 0)) || flags+=(--no-sandbox)
    chromium "${flags[@]}" --dump-dom "file://$PWD/$1" 2>>chromium.log 3>&-
}

# open_page FILE: leaves what the browser made of it in page.json, and checks that it is inert.
open_page() {
    dump_dom "$1" | python3 "$ROOT/tests/read-page.py" >page.json
    holds page.json '.[0] | .tags - ("html head meta title style body main article nav footer h1 h2
            h3 p div span a b i dl dt dd details summary table thead tbody tr th td figure
            figcaption svg path line text" | [scan("\\w+")]) == []
        and .attributes - ("lang charset http-equiv name content class id style title href role
            aria-label data-key data-table viewbox preserveaspectratio height d x y dy x2 y1 y2"
            | [scan("\\S+")]) == []
        and all(.links[]; startswith("#"))'
    run -1 grep -E 'url\(|@import|https?:' "$1"
}

@test "a server's report has the figures of --total, and its model's name stays text" {
    cp "$(model tiny)" "$MODEL_NAME"
    start_server "$PWD/$MODEL_NAME" -np 2
    spawn "$GGMLTOP" -p "$SERVER" -J -o live.json -s 100 --overhead 100 --record run --report live.html
    monitor=$SPAWNED
    eventually test -s live.json
    complete 40 30 >/dev/null &
    complete 20 60 >/dev/null
    wait $!
    eventually holds live.json 'map(.tokens.requests) | add == 2'
    kill -INT "$monitor"
    wait "$monitor"

    run -0 "$GGMLTOP" --replay run --report replayed.html
    [[ -z $output ]]
    cmp live.html replayed.html
    "$GGMLTOP" --replay run --total -J >total.json
    open_page live.html
    holds page.json "$SHOWS"'$total[0] as $json | .[0].articles | length == 1 and (.[0]
        | .title == $name and (.text | contains("It served 2 requests"))
        and (.figures.decode_per_s | shows($json.tokens.decode_per_s))
        and (.figures.prefill_per_s | shows($json.tokens.prefill_per_s))
        and (.figures.gap_p50_ms | shows($json.tokens.gap_p50_ms * 1000))
        and (.figures.ttft_p50_ms | shows($json.tokens.ttft_p50_ms * 1000))
        and (.figures.user_p50_per_s | shows($json.tokens.user_p50_per_s))
        and (.tables | (.slowest | length == 2) and (del(.slowest) | map_values(length)) == ($json | with_entries(select(.value | arrays
            | length > 0) | .value |= length) | del(.findings))
        and (.requests | map(.TOKENS) | sort == ["29", "59"])
        and ([.ops, ($json.ops | sort_by(.phase))] | transpose | all(.[1] as $op | .[0]
            | .OP == $op.op and (.SHARE | shows($op.share_pct)) and (.MEAN | shows($op.mean_us))
            and (.CALLS | startswith("~")) == $op.estimated))))' \
        --slurpfile total total.json --arg name "$MODEL_NAME"
}

@test "each of a command's engines is kept apart, and the names of threads and tensors stay text" {
    "$GGMLTOP" -o /dev/null --overhead 100 --report run.html -- sh -c '
        "$0" --steps 20; "$0" --steps 100 --pause-ms 10 --thread-name "$1" --tensor-name "$1"; true' \
        "$STANDIN" "$THREAD_NAME"
    open_page run.html
    holds page.json '.[0] | (.links | length == 2) and (.articles
        | map(.tables.threads | any(.THREAD == $name)) | sort == [false, true])
        and any(.articles[].tables.steps[]; .STEPS == "20")' --arg name "$THREAD_NAME"
}

@test "before and after has the figures of --diff, and a recording's name stays text" {
    cp "$SHORT" "$MODEL_NAME"
    run -0 --separate-stderr "$GGMLTOP" --diff "$DEMO" "$MODEL_NAME" --report diff.html
    [[ -z $output ]]
    "$GGMLTOP" --diff "$DEMO" "$MODEL_NAME" -J >diff.json
    open_page diff.html
    holds page.json "$SHOWS"'$diff[0] as $json | .[0].articles[0] | (.text | contains($name))
        and (.text | ascii_downcase | contains($json.warnings[0].text | ascii_downcase))
        and (.tables.ops | length == ($json.ops | length))
        and ([.tables.tokens, $json.tokens] | transpose | length > 0 and all(.[1] as $phase | .[0]
            | .VERDICT == ($phase.verdict // "–") and (."OLD/s" | shows($phase.old_like_per_s))))' \
        --slurpfile diff diff.json --arg name "$MODEL_NAME"
}

@test "the page would run no script, and is no wider than a phone" {
    "$GGMLTOP" --replay "$DEMO" --report page.html
    echo '<style>html { width: 340px }</style><script>
        document.querySelectorAll("details").forEach(details => details.open = true)
        document.title = "width " + document.body.scrollWidth</script>' >>page.html
    [[ $(dump_dom page.html) == *'ggmltop report</title>'* ]]
    grep -v Content-Security-Policy page.html >unguarded.html
    [[ $(dump_dom unguarded.html) == *'<title>width 340</title>'* ]]
}

# peak_kb INTERVALS SECONDS ENGINES: writes long.html.
peak_kb() {
    "$TEST_BIN/long-run" "$@" | command time -f %M "$GGMLTOP" --replay - --report long.html 2>&1
}

@test "ten hours, or forty engines, stay under 1 MB and take no more memory than one hour" {
    short=$(peak_kb 300 12 1)
    long=$(peak_kb 3000 12 1)
    ((long < short + 2000 && $(stat -c %s long.html) < 1000000))
    grep -E 'watched for 10.h' long.html
    grep -F '>3000<' long.html
    peak_kb 5 1 40
    (($(stat -c %s long.html) < 1000000))
    for engine in {0..39}; do grep -qF ">model-$engine.gguf" long.html; done
}

@test "a slow request is in the report, the summary and --diff long after its row has gone" {
    "$TEST_BIN/long-run" 300 1 1 >run
    "$GGMLTOP" --replay run --total --report page.html -o total.txt
    open_page page.html
    holds page.json '.[0].articles[0] | (.text | contains("36.3 s at worst")) and (.tables.slowest[0]
        | .REQUEST == "7" and .TOTAL == "36.3 s" and has("PROMPT") and .CLIENT == "client 1")'
    grep -E '^What clients got.* 300 requests$' total.txt
    grep -E '^total +p50 1\.0.s .* worst 36\.3s$' total.txt
    grep -E '^parts +queue 10\.5%  prefill 44\.7%  decode 44\.7%$' total.txt
    grep -A 2 '^Requests (slowest first)' total.txt | grep -E '^ *7 +192\.0\.2\.7 .* 36\.3s'
    "$GGMLTOP" --diff run run --max-slowdown 10 --report diff.html -J >diff.json
    holds diff.json '.[0].service[2] | .percentile == "worst" and .new_total_ms == 36300'
    grep -F 'What clients got' diff.html
    run -1 grep -F 192.0.2 page.html diff.html
}

has_page() {
    [[ $(tail -n 1 "$1") == '</html>' ]]
    grep -q 'It generated' "$1"
}

@test "SIGTERM writes the report of --listen, and under sudo it is the caller's" {
    spawn "$STANDIN" --steps 0 --pause-ms 5
    PORT=$(free_port)
    make_public
    spawn env SUDO_UID=65534 SUDO_GID=65534 "$GGMLTOP" -p "$SPAWNED" -s 50 --listen "$PORT" \
        --record "$PUBLIC/run" --report "$PUBLIC/page.html"
    eventually has_tokens "$PUBLIC/run"
    kill -TERM "$SPAWNED"
    wait "$SPAWNED"
    has_page "$PUBLIC/page.html"
    [[ $(stat -c %u:%g "$PUBLIC/page.html") == 65534:65534 ]]
}

has_tokens() {
    "$GGMLTOP" --replay "$1" -J | holds - 'any(.tokens.decode > 0)'
}

@test "leaving the screen writes the report" {
    spawn "$STANDIN" --steps 0 --pause-ms 5
    screen_start 80 24 "$GGMLTOP" -p "$SPAWNED" -s 50 --record run --report page.html
    eventually has_tokens run
    screen_shows standin
    screen_keys q
    eventually has_page page.html
}
