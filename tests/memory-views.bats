#!/usr/bin/env bats
# What people and scripts see of the memory, from a real llama-server.
# shellcheck disable=SC2016 # jq has variables of its own

load helpers

setup_file() {
    need_packages tmux jq curl
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

@test "the screen has the bar against a cgroup's limit, the table on a key, and both after the exit" {
    make_cgroup memory
    set_limit memory.limit_in_bytes memory.max 900M
    start_server "$(model tiny)" -np 1
    echo "$SERVER" >"$CGROUP/cgroup.procs"
    screen_start 80 24 LC_ALL=C.UTF-8 "$GGMLTOP" -p "$SERVER" -s 200
    screen_shows 'MiB of 900MiB cgroup'
    complete 1000 24 >/dev/null
    screen_shows 'MEMORY .* KV ~?25% full .*/token  context ~[0-9.kM]+ fits'
    screen_keys m
    screen_shows '▓ kv_cache [0-9.]+[KM]iB'
    screen_shows '^.kv_cache +full .* 4096 '
    end_server "$SERVER"
    screen_shows exited
    screen_has '^.kv_cache +full .* 4096 '
    screen_keys Escape w
    screen_shows 'Wrote'
    grep -E '^[^,]*,[0-9]+,memory,kv_cache,CPU,full,' ggmltop-*-memory.csv
    grep -E ",memory_limit,CPU,CPU,cgroup,$((900 << 20))," ggmltop-*-memory_limits.csv
}

@test "every output of a whole run has the account from before the server freed its model" {
    start_server "$(model tiny)" -np 1
    spawn "$GGMLTOP" -p "$SERVER" -s 20 -J -o out.json --record run
    local watcher=$SPAWNED bytes
    eventually holds out.json 'any(.tokens.requests == 0)'
    complete 100 8 >/dev/null
    eventually holds out.json 'last.memory | any(.name == "kv_cache" and .used_cells > 100)'
    bytes=$(jq -n 'first(inputs.memory[] | select(.name == "kv_cache" and .used_cells > 100)).bytes' out.json)
    end_server "$SERVER"
    wait "$watcher"

    "$GGMLTOP" --replay run --total -J --prometheus m.prom --report r.html >total.json
    holds total.json '.[0] | any(.memory[]; .name == "kv_cache" and .bytes == $bytes) and
        (.memory | map(select(.kind != "libraries").bytes) | add) == .memory_limits[0].used_bytes and
        .target.kv_bytes_per_token * 4096 == $bytes' --argjson bytes "$bytes"
    "$GGMLTOP" --replay run --total -c --panel memory | grep ",memory,kv_cache,CPU,full,0,$bytes,"
    "$GGMLTOP" --replay run --total | grep -E '^kv_cache +full .* 4096 '
    grep -E "^ggmltop_memory_part_bytes\{.*device=\"CPU\",part=\"kv_cache\"\} $bytes\$" m.prom
    grep -F '<p class=in-kv_cache>' r.html
}

@test "--diff names a KV cache of another size" {
    for type in f16 q8_0; do
        "$GGMLTOP" -J -o /dev/null -s 100 --record "$type" -- "$(llama_bin)/llama-bench" -m "$(model tiny)" \
            -t 1 -p 0 -n 256 -r 10 -fa 1 -ctk "$type" -ctv "$type" &>/dev/null
    done
    "$GGMLTOP" --diff f16 q8_0 -J >out.json
    holds out.json '.[0].settings | map(.setting) | index("kv_cache_memory") and (index("weights_memory") | not)'
}
