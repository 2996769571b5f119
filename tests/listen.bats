#!/usr/bin/env bats
# --listen: the server, its page, and Prometheus with the dashboard and the rules.
# shellcheck disable=SC2016,SC2154 # jq, Grafana and sh have variables of their own; run sets stderr

load helpers
load metrics

setup_file() {
    need_packages iproute2
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

serve_standin() {
    spawn "$STANDIN" --steps 0 --pause-ms 20
    serve -p "$SPAWNED" "$@"
    page_shows '^ggmltop_tokens_total.* [1-9]'
}

# status_of BYTES: sends them as they are, and prints the status of each answer.
status_of() {
    local socket
    exec {socket}<>"/dev/tcp/127.0.0.1/$LISTEN"
    (printf '%b' "$1" >&"$socket") 2>/dev/null || true
    timeout 20 cat <&"$socket" 2>/dev/null | sed -n 's|^HTTP/[0-9.]* \([0-9]*\) .*|\1|p'
    exec {socket}>&-
}

descriptors() {
    find "/proc/$MONITOR/fd" -lname 'socket:*' | wc -l
}

has_sockets() {
    (($(descriptors) == $1))
}

# value SERIES: in the last page that was fetched.
value() {
    awk -v series="ggmltop_$1" '$1 == series { print $2 }' page
}

@test "it serves /metrics on loopback, answers nothing else, and prints nothing" {
    serve_standin
    promtool check metrics <page
    [[ $(ss -Hltn "sport = $LISTEN" | awk '{ print $4 }') == "127.0.0.1:$LISTEN" ]]
    fetch -fI "$URL?x=1" | grep -i '^content-type: text/plain; version=0.0.4'
    local path method
    for path in / /metrics/ /metricsx /../etc/passwd /metrics%00; do
        [[ $(status_of "GET $path HTTP/1.1\r\n\r\n") == 404 ]]
    done
    for method in POST PUT DELETE OPTIONS TRACE; do
        [[ $(status_of "$method /metrics HTTP/1.1\r\nContent-Length: 0\r\n\r\n") == 501 ]]
    done
    [[ $(status_of 'GET /metrics HTTP/1.0\r\nConnection: keep-alive\r\n\r\nGET /metrics HTTP/1.0\r\n\r\n') == 200 ]]
    kill "$MONITOR"
    wait "$MONITOR"
    [[ ! -s out && $(<messages) == "ggmltop: serving $URL" ]]
}

@test "huge and malformed requests are refused" {
    serve_standin
    local long
    long=$(printf '%09000d' 0)
    [[ $(status_of "GET /$long HTTP/1.1\r\n\r\n") == 4?? ]]
    [[ $(status_of "GET /metrics HTTP/1.1\r\nX: $long") == 4?? ]]
    [[ $(status_of 'GET /metrics HTTP/1.1\r\nContent-Length: 9000000000\r\n\r\n') == 413 ]]
    [[ $(status_of 'GET /metrics HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nffffff\r\n') == 413 ]]
    [[ $(status_of 'GET /metrics HTTP/1.1\r\nno colon\r\n\r\n') == 400 ]]
    [[ $(status_of '\x16\x03\x01\x00\xff\r\n\r\n') == 400 ]]
    page_has '^ggmltop_up.* 1$'
    [[ $(wc -l <messages) == 1 ]]
}

@test "slow clients hold up nothing, take few descriptors, and are dropped" {
    serve_standin -J -o reports
    local before socket reports
    before=$(descriptors)
    for _ in $(seq 200); do
        exec {socket}<>"/dev/tcp/127.0.0.1/$LISTEN"
        printf 'GET /metrics HTTP/1.1\r\n' >&"$socket"
    done
    page_has '^ggmltop_up.* 1$'
    (($(descriptors) <= before + 34))
    # A byte now and then buys no time: the write fails long before the limit on size.
    reports=$(wc -l <reports)
    run timeout 20 bash -c 'while printf x >&"$0"; do sleep 0.1; done' "$socket"
    ((status != 124 && $(wc -l <reports) > reports))
    eventually has_sockets "$before"
}

@test "it takes an address, and a port in use is refused before the command starts" {
    serve_standin
    run -1 --separate-stderr "$GGMLTOP" --listen "$LISTEN" -- touch started
    [[ $stderr == *"127.0.0.1:$LISTEN: Address already in use"* && ! -e started ]]
    run -0 --separate-stderr "$GGMLTOP" --listen "127.0.0.2:$LISTEN" -- \
        curl -sfo /dev/null --noproxy '*' -w '%{local_port} %{http_code}' "http://127.0.0.2:$LISTEN/metrics"
    [[ $output == *' 200' ]]
    run -2 "$GGMLTOP" --listen ":$LISTEN"
    [[ $output == *0.0.0.0:* ]]
    run -2 "$GGMLTOP" --listen "$LISTEN" --replay "$ROOT/tests/recordings/busy.ggmltop"
}

# start_seen NAME: a server of that model, once the page counts its tokens.
start_seen() {
    start_server "$(model_named "$1")" --no-warmup
    page_shows "^ggmltop_engine_pid\{model=\"$1.gguf\"\} $SERVER$"
    page_shows "^ggmltop_tokens_total\{model=\"$1.gguf\","
}

# decoded NAME: its counter of generated tokens.
decoded() {
    value "tokens_total{model=\"$1.gguf\",phase=\"decode\"}"
}

@test "each model's counters equal its server's own, and run on when it is loaded again" {
    local stays=stays-$$ returns=returns-$$ round staying_port staying=0 returning=0
    serve --prometheus file.prom
    start_seen "$stays"
    staying_port=$PORT
    for round in 1 2; do
        start_seen "$returns"
        ((returning += $(complete 50 "${round}0" | jq .timings.predicted_n) - 1))
        ((staying += $(PORT=$staying_port complete 30 "${round}7" | jq .timings.predicted_n) - 1))
        kill "$SERVER"
        page_shows "^ggmltop_up\{model=\"$returns.gguf\"\} 0$"
    done
    page_shows "^ggmltop_requests_total\{model=\"$stays.gguf\"\} [2-9]$"
    (($(decoded "$stays") == staying && $(decoded "$returns") == returning))
    [[ $(value "engines_total{model=\"$returns.gguf\"}") == 2 ]]
    run ! grep -E '[{,][pt]id=' page
    run ! grep -vE '^#|\{model="' page
    run ! grep "no tokens from .*pid $SERVER)" messages
    promtool check metrics <page
    eventually grep -x "ggmltop_tokens_total{model=\"$returns.gguf\",phase=\"decode\"} $returning" file.prom
}

# query EXPRESSION: is true if Prometheus has a number for it.
query() {
    fetch -fG --data-urlencode "query=$1" "http://127.0.0.1:$PROMETHEUS/api/v1/query" |
        jq -e '.data.result | any(.value[1] | test("^[0-9]"))' >/dev/null ||
        { echo "no data: $1" && false; }
}

keep_asking() {
    while complete 40 200 >/dev/null; do :; done
}

@test "Prometheus scrapes it under load, and every query of the dashboard has data" {
    local name=scraped-$$ expression
    start_server "$(model_named "$name")" -np 1
    machine_has 500 9000 9000
    HOME=$PWD serve -p "$SERVER"
    PROMETHEUS=$(free_port)
    cat >prometheus.yml <<END
global: { scrape_interval: 500ms, evaluation_interval: 500ms }
rule_files: ['$ROOT/service/alerts.yml']
scrape_configs: [{ job_name: ggmltop, static_configs: [{ targets: ['127.0.0.1:$LISTEN'] }] }]
END
    spawn "$(prometheus_bin)/prometheus" --config.file prometheus.yml --storage.tsdb.path data \
        --web.listen-address "127.0.0.1:$PROMETHEUS" >prometheus.log 2>&1
    eventually query 'up == 1'
    for _ in 1 2 3 4; do spawn keep_asking; done
    eventually query 'increase(ggmltop_requests_total[1m]) > 8'

    jq -r '.panels[].targets[].expr, (.templating.list[].query | capture("^label_values\\((?<of>.*),").of)' \
        "$ROOT/service/dashboard.json" |
        sed "s/\$__rate_interval/1m/g; s/\$instance/.*/g; s/\$model/$name.*/g" >queries
    (($(wc -l <queries) > 20))
    while read -r expression; do PATIENCE=10 eventually query "$expression"; done <queries
    eventually query 'ALERTS{alertname="InferenceQueueing"}'
    query 'min_over_time(up[5m]) == 1'
    query 'sum(resets(ggmltop_op_duration_seconds_sum[5m])) == 0'
    query 'sum by (model) (ggmltop_time_to_first_token_seconds_sum - ggmltop_queue_duration_seconds_sum) > 0'
    fetch -f "http://127.0.0.1:$PROMETHEUS/api/v1/rules" | jq -e '[.data.groups[].rules[].health] | unique == ["ok"]'
    run ! grep -iE 'duplicate|out.of.order' prometheus.log

    page_has '^ggmltop_waiting_clients'
    promtool check metrics <page
    # The manual names each metric, and the dashboard and the rules use no other.
    { sed -n 's/^# TYPE ggmltop_\([^ ]*\) .*/\1/p' page &&
        grep -ohP 'ggmltop_\K[a-z_]+' "$ROOT"/service/{alerts.yml,dashboard.json}; } |
        sed -E 's/_(bucket|sum|count)$//' | sort -u >names
    while read -r name; do grep -qF "\`$name\`" "$ROOT/docs/prometheus.md" || echo "$name"; done <names >missing
    diff /dev/null missing
}

@test "promtool passes the rules and their unit tests" {
    promtool check rules "$ROOT/service/alerts.yml"
    promtool test rules "$ROOT/tests/alerts.yml"
}
