# shellcheck shell=bash
# For the suites that read Prometheus's page.

# Unpacked, because installing Debian's package would start a server.
prometheus_bin() {
    echo "$(debian_tree prometheus "$DEBIAN_BASE" "$(uname -m)" prometheus)/usr/bin"
}

promtool() {
    "$(prometheus_bin)/promtool" "$@"
}

# fetch CURL_ARGUMENT...
fetch() {
    curl -sS --noproxy '*' --max-time 20 "$@"
}

# serve [OPTION...]: starts ggmltop --listen, under the command in AS if there is one.
# Sets MONITOR, LISTEN (its port) and URL.
serve() {
    LISTEN=$(free_port)
    URL=http://127.0.0.1:$LISTEN/metrics
    spawn "${AS[@]}" "$GGMLTOP" --listen "$LISTEN" -s 200 "$@" >out 2>messages
    # shellcheck disable=SC2034 # for the suites
    MONITOR=$SPAWNED
    page_shows '^ggmltop_snapshot_timestamp'
}

# page_has PATTERN: also leaves the page in the file `page`.
page_has() {
    fetch -f "$URL" >page || return
    grep -qE -- "$1" page || { grep -vE '^#|_bucket' page | head -n 150 && false; }
}

page_shows() {
    eventually page_has "$1"
}

# model_named NAME: prints the path of a model that no other engine on this machine has.
model_named() {
    cp "$(model tiny)" "$BATS_TEST_TMPDIR/$1.gguf" && echo "$BATS_TEST_TMPDIR/$1.gguf"
}
