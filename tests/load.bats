#!/usr/bin/env bats
# --load with one number of users, or with a recording.
# shellcheck disable=SC2016,SC2154 # jq and the inner shells expand what is in single quotes

load helpers

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    PORT=$(free_port)
    SERVER=("$(llama_bin)/llama-server" -m "$(model tiny)" -t 1 -c 4096 --port "$PORT" --log-disable)
}

# answered COUNT: so many requests have ended, by the file `reports`.
answered() {
    holds reports 'map(.tokens.requests // 0) | add >= $count' --argjson count "$1"
}

# loaded USERS COUNT COMMAND...: until so many requests have ended. It must then end in good order.
loaded() {
    rm -f reports
    spawn "$GGMLTOP" --load "$1" -s 200 -J -o reports -- "${@:3}" 2>errors >&2
    PATIENCE=90 eventually answered "$2"
    local started
    started=$(descendants "$SPAWNED")
    kill "$SPAWNED"
    wait "$SPAWNED"
    for pid in $started; do eventually has_ended "$pid"; done
    run ! grep -e '--load:' -e '--load has' errors
}

# record MODEL: an independent client's chats go to `original`, and their totals to `original.json`.
record() {
    SERVER+=(-m "$1")
    spawn "$GGMLTOP" --record original --total -J -o original.json -- "${SERVER[@]}"
    eventually curl -sf --noproxy '*' "http://127.0.0.1:$PORT/health"
    python3 "$ROOT/tests/chat-users.py" "$PORT" 3 2
    sleep 0.5
    kill "$SPAWNED"
    wait "$SPAWNED"
}

replays_within_5_percent() {
    run -0 --separate-stderr "$GGMLTOP" --load original --total -J -o replay.json -- "${SERVER[@]}"
    [[ $stderr == *"requests were answered"* ]]
    holds <(cat original.json replay.json) 'map(.tokens) as [$old, $new]
        | $old.requests >= 12 and $old.cached > $old.prefill / 2
        and all("prefill", "decode", "cached", "requests"; ($new[.] / $old[.] - 1 | fabs) <= 0.05)'
}

@test "chat users have addresses of their own, and their turns reuse their history" {
    loaded 3 12 "${SERVER[@]}"
    holds reports '[.[].requests[]? | select(.outcome == "finished")] | unique_by(.id)
        | (map(.client) | unique) == ["127.0.0.2", "127.0.0.3", "127.0.0.4"]
        and all(.decode_tokens + 1 | . >= 32 and . <= 96)
        and any(.cached_tokens > 140 and .prompt_tokens <= 65)'
}

@test "chats fit a tiny context that the slots share" {
    loaded 4 16 "${SERVER[@]}" -c 256
}

@test "it works on an old llama-server, on IPv6, and behind a wrapper" {
    skip_without_conda
    loaded 2 3 sh -c '"$@"; exit' - "$(llama_bin 5649)/llama-server" "${SERVER[@]:1}" --host ::1
    holds reports 'any(.[].requests[]?; .client == "::1")'
}

@test "it takes the server's key and prefix, and shows neither key nor text" {
    printf 'sesame-42\n' >keys
    loaded 1 2 "${SERVER[@]}" --api-key-file keys --api-prefix /behind
    loaded 1 2 env LLAMA_API_KEY=sesame-42,other "${SERVER[@]}"
    run ! grep sesame reports errors
}

@test "a key file is read with the rights of the server's user" {
    make_public
    echo for-root-alone >"$PUBLIC/keys"
    chmod 600 "$PUBLIC/keys"
    run -1 "$GGMLTOP" --load 1 -J -o reports -- "${NOBODY[@]}" /usr/bin/python3 -c \
        'import socket, time; port = socket.create_server(("127.0.0.1", 0)); time.sleep(60)' \
        --api-key-file "$PUBLIC/keys"
    [[ $output == *"--api-key-file is no regular file with a key that its user may read"* ]]
}

@test "a recording's counts and cache hits come again, and no output may replace it" {
    record "$(model tiny)"
    replays_within_5_percent
    run -2 "$GGMLTOP" --load original --record ./original -- "${SERVER[@]}"
    [[ $output == *"--load reads it"* ]]
}

@test "so do a hybrid model's" {
    record "$(zoo_model qwen35)"
    replays_within_5_percent
}

@test "the screen says when a recording's requests are answered, and stays" {
    spawn "$GGMLTOP" --record one -J -s 200 -o reports -- "${SERVER[@]}"
    eventually complete 20 4
    eventually answered 1
    kill "$SPAWNED"
    wait "$SPAWNED"
    screen_start 100 30 sh -c '"$@"; echo status $?; sleep 60' - "$GGMLTOP" --load one -s 200 -- "${SERVER[@]}"
    screen_shows 'load is done'
    curl -sf --noproxy '*' "http://127.0.0.1:$PORT/health"
    screen_keys q
    screen_shows 'status 0'
}

@test "a recording with no requests is refused before the command starts" {
    "$GGMLTOP" --record idle -s 100 -n 2 -o /dev/null -- sleep 60
    run -1 "$GGMLTOP" --load idle -- touch started
    [[ $output == *"idle has no requests"* && ! -e started ]]
}

@test "it sends nothing to a server that is not the command's" {
    spawn python3 -c 'import socket, sys
port = socket.create_server(("127.0.0.1", int(sys.argv[1])), reuse_port=True)
open("listens", "w"), port.accept(), open("reached", "w")' "$PORT"
    eventually test -e listens
    run -1 "$GGMLTOP" --load 1 -o /dev/null -- sh -c 'sleep 0.3' - --port "$PORT"
    [[ $output == *"has sent nothing: the command ended with no port open"* ]]
    run -1 "$GGMLTOP" --load 1 -o /dev/null -- python3 -c 'import socket, sys, time
port = socket.create_server(("127.0.0.1", int(sys.argv[1])), reuse_port=True); time.sleep(60)' "$PORT"
    [[ $output == *"another program listens on port $PORT too"* && ! -e reached ]]
}

@test "a server that cannot be loaded says why" {
    run -1 "$GGMLTOP" --load 1 -s 100 -n 2 -o /dev/null -- sleep 60
    [[ $output == *"has sent nothing: -n ran out with no port open"* ]]
    run -1 "$GGMLTOP" --load 1 -o /dev/null -- "${SERVER[@]}" --host 127.0.0.9
    [[ $output == *"listens only on 127.0.0.9"* ]]
    run -1 "$GGMLTOP" --load 1 -o /dev/null -- "${SERVER[@]}" --host "$PWD/s.sock"
    [[ $output == *"only on a unix socket"* ]]
    LC_ALL=C sed 's/\(tokenizer\.ggml\.model.\{12\}\)test/\1none/' "$(zoo_folder)/raw/llama-dense.gguf" >mute.gguf
    run -1 "$GGMLTOP" --load 1 -n 30 -o /dev/null -- "${SERVER[@]}" -m mute.gguf
    [[ $output == *"no tokenizer"* ]]
}

@test "an embedding server's own reason is shown" {
    embedder=$(trained_model sentence-transformers/all-MiniLM-L6-v2) || skip "it needs Hugging Face"
    run -1 "$GGMLTOP" --load 1 -n 30 -o /dev/null -- "${SERVER[@]}" -m "$embedder" --embeddings
    [[ $output == *"has stopped: the server refused a request"*logits* ]]
}

@test "ollama gets text, for its first model" {
    skip_without_conda
    ollama=$(conda_env ollama 'ollama=0.24.0=cpu*')/bin/ollama
    export OLLAMA_HOST=127.0.0.1:$PORT OLLAMA_MODELS=$PWD/models OLLAMA_NO_CLOUD=1 HOME=$PWD
    printf 'FROM %s\nPARAMETER num_thread 1\n' "$(model tiny)" >Modelfile
    spawn "$ollama" serve &>serve.log
    eventually "$ollama" create first
    kill "$SPAWNED"
    wait "$SPAWNED"
    loaded 2 2 "$ollama" serve
    grep "first model, first:latest" errors
}
