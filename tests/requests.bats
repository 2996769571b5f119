#!/usr/bin/env bats
# Tokens and requests, against the engines' own counts and their clients' clocks.
# shellcheck disable=SC2016,SC2153,SC2154 # jq expands its own variables; bats and helpers set others

load helpers
load measuring

# serve MODEL [ARGUMENT...]: a server, and a monitor that has seen it idle.
serve() {
    rm -f reports answer.*
    start_server "$@"
    follow -p "$SERVER"
    seen 'last.source == "bpf"'
}

# The same with the hook, whose monitor has to start the server. Its warm-up is over by then.
serve_preloaded() {
    rm -f reports answer.*
    PORT=$(free_port)
    follow --source preload -- "$(llama_bin "${SERVER_BUILD:-}")/llama-server" -m "$@" \
        --host 127.0.0.1 --port "$PORT" -t 1 -c 4096 --no-warmup >server.log
    eventually curl -sf --noproxy '*' "http://127.0.0.1:$PORT/health"
    local count
    count=$(wc -l <reports)
    seen "length > $count + 1 and all(last.requests[]; .state == \"done\")"
    SKIPPED=$(wc -l <reports)
}

# body PROMPT_TOKENS NEW_TOKENS [JQ_FILTER]
body() {
    completion_request "$1" "$2" | jq -c ".stream = true | ${3:-.}"
}

# send NAME: posts the file body.NAME. answer.NAME gets the server's timings and the client's times.
send() {
    curl -sfN --noproxy '*' --data-binary "@body.$1" -o "stream.$1" -w '%{time_starttransfer} %{time_total}' \
        "http://127.0.0.1:$PORT/completion" >"wait.$1"
    grep -a '"timings"' "stream.$1" | tail -n 1 | cut -c 7- | jq --slurpfile wait "wait.$1" \
        '.timings + {wait_ms: (1000 * $wait[0]), total_ms: (1000 * $wait[1])} | .cache_n //= 0' >"answer.$1"
}

# ask PROMPT_TOKENS NEW_TOKENS [JQ_FILTER]: the prompt's length names the request.
ask() {
    body "$@" >"body.$1"
    send "$1"
}

# ask_at_once CLIENTS PROMPT_TOKENS NEW_TOKENS [JQ_FILTER]: each has a little more than the last.
ask_at_once() {
    local i clients=()
    for ((i = 0; i < $1; i++)); do body $(($2 + i)) $(($3 + i % 7)) "${@:4}" >"body.$i"; done
    for ((i = 0; i < $1; i++)); do
        send "$i" 3>&- &
        clients+=($!)
    done
    wait "${clients[@]}"
}

# compared FILTER: is true of a list of {ours, own}, one for each answer, once all are done.
compared() {
    local done=".[${SKIPPED:-0}:] | [.[].requests[] | select(.state == \"done\")]"
    cat answer.* >own
    seen "($done | length) >= (\$own | length)" --slurpfile own own
    jq -s --slurpfile own own "$done"' | sort_by(.prompt_tokens + .cached_tokens, .cached_tokens)
        | [., ($own | sort_by(.prompt_n + .cache_n, .cache_n))] | transpose | map({ours: .[0], own: .[1]})' reports >pairs
    holds pairs "def near(a; b; share; slack): (a - b | fabs) <= ([b * share, slack] | max);
        def waited: .load_ms + .front_ms + .queue_ms; .[0] | $1" ||
        { jq -c '.[]' pairs | head -n 20 && false; }
}

# agrees: each request's tokens, and their sums.
agrees() {
    compared "all(.ours.prompt_tokens == .own.prompt_n and .ours.cached_tokens == .own.cache_n
        and .ours.decode_tokens == .own.predicted_n - 1)"
    seen ".[${SKIPPED:-0}:] | sum(\"prefill\") == (\$pairs[0] | map(.own.prompt_n) | add)
        and sum(\"decode\") == (\$pairs[0] | map(.ours.decode_tokens) | add)
        and all(.lost == 0 and (.tokens.estimated | not))" --slurpfile pairs pairs
}

# The server sends its headers when it takes the request up, which ends the wait.
times_agree() {
    compared 'all(near(.ours.decode_per_s; 1000 * (.own.predicted_n - 1) / .own.predicted_ms; 0.05; 0))'
    compared 'all(near(.ours.first_token_ms; .own.prompt_ms; 0.1; 10))'
    compared 'all(near(.ours | waited; .own.wait_ms; 0.05; 100) and near(.ours.total_ms; .own.total_ms; 0.05; 30))'
}

# bats test_tags=clock
@test "one client: its tokens, its cache and its times are the server's" {
    serve "$(model thin)" -fa on -ctk q8_0 -ctv q8_0 -np 2 -b 256
    body 600 100 '.cache_prompt = true | del(.grammar)' >body.first
    jq -c '.prompt += [400, 401, 402]' body.first >body.longer
    cp body.longer body.again
    for name in first longer again; do send $name; done
    agrees
    times_agree
    compared 'map(.ours | [.prompt_tokens, .cached_tokens]) == [[600, 0], [3, 600], [1, 602]]
        and all(.ours | .context_tokens == .prompt_tokens + .cached_tokens + 99 and .context_size == 2048)'
    seen 'sum("cached") == 1202'
    seen 'last.target | [.weight_type, .kv_type, .flash_attention, .batch_size, .context_size, .slots]
        == ["q4_0", "q8_0", "on", 256, 4096, 2] and .build > 11000'
}

# bats test_tags=clock
@test "six clients for one slot each have their own wait" {
    serve "$(model thin)" -np 1 -fa off
    ask_at_once 6 30 250 'del(.grammar)'
    agrees
    times_agree
    compared 'map(.ours.queue_ms) | max > 4 * (sort[1] - 100)'
    seen 'any(.tokens.waiting >= 3) and last.tokens.waiting == 0 and last.target.flash_attention == "off"'
}

@test "six clients share the one cache of the server's own four slots" {
    serve "$(model thin)"
    ask_at_once 6 30 150 'del(.grammar)'
    agrees
    compared 'all(.ours.estimated | not)'
}

# bats test_tags=clock
@test "64 clients at once, and 256" {
    # One batch has room for all the prompts, or a client with a slot would still wait for that.
    serve "$(model tiny)" -np 64 -c 16384 -b 4096 --threads-http 80
    ask_at_once 64 10 100 'del(.grammar)'
    agrees
    compared 'all(near(.ours.decode_per_s; 1000 * (.own.predicted_n - 1) / .own.predicted_ms; 0.05; 0) and .ours.first_token_ms > 0)'
    # Of those that begin in one step, any may be the client that came first.
    compared '[(map(.ours | waited) | sort), (map(.own.wait_ms) | sort)] | transpose | all(near(.[0]; .[1]; 0.15; 250))'
    end_spawned
    serve "$(model tiny)" -np 256 -c 65536
    body 40 4 'del(.grammar) | .prompt as $all | .prompt = [range(256) | $all[0:3 + . % 30]] | .stream = false' |
        curl -sf --noproxy '*' --data-binary @- "http://127.0.0.1:$PORT/completion" | jq '.[].timings' >answer.all
    agrees
    seen 'any(.tokens.sequences_per_step > 64)'
}

# bats test_tags=clock
@test "a draft model's tokens are not the client's, and its ops are its own" {
    for way in serve serve_preloaded; do
        $way "$(model thin)" -np 1 -md "$(model tiny)" --spec-type draft-simple --spec-draft-p-min 0 -td 1
        # How many tokens are drafted depends on the prompt.
        ask 40 300 'del(.grammar) | .prompt = [range(300; 340)]'
        agrees
        compared 'all(near(.ours.decode_per_s; 299000 / .own.predicted_ms; 0.05; 0)
            and .ours.drafted == .own.draft_n and .ours.drafted > 300)'
        # Four layers in the draft, and thirty in the served model.
        seen '[.[].layers[] | select(.layer)] | (map(select(.phase == "draft").layer) | max) == 3
            and (map(select(.phase == "decode").layer) | max) == 29'
        seen 'sum("decode") / (map(.tokens | select(.decode > 0) | .decode / .decode_per_s) | add)
            < 3 * $pairs[0][0].ours.decode_per_s' --slurpfile pairs pairs
        end_spawned
    done
}

@test "accepted drafts are counted: of a model, of n-grams, and for two clients" {
    serve "$(model tiny)" -np 2 -md "$(model tiny)" --spec-type draft-simple --spec-draft-p-min 0 -td 1
    ask_at_once 2 40 200 'del(.grammar)'
    agrees
    compared 'all(.ours.accepted == .own.draft_n_accepted and .ours.accepted > 100)'
    end_spawned
    serve "$(model tiny)" --spec-type ngram-mod --spec-ngram-mod-n-match 4 --spec-ngram-mod-n-min 1 --spec-ngram-mod-n-max 8
    ask 40 300 'del(.grammar) | .logit_bias = [[400, 100]]'
    agrees
    compared 'all(.ours.accepted == .own.draft_n_accepted and .ours.accepted > 100)'
}

@test "with sampling on the back end, four clients have their decode tokens" {
    serve "$(model tiny)" -bs -np 4
    ask_at_once 4 20 200 'del(.grammar) | .backend_sampling = true | .temperature = 1'
    agrees
}

@test "a long prompt beside generation is exact, and shows its progress" {
    serve "$(model thin)" -np 2 -b 512 -c 16384
    ask 10 600 'del(.grammar)' 3>&- &
    client=$!
    seen 'sum("decode") > 0'
    ask 2000 2
    wait "$client"
    agrees
    seen 'sum("mixed_steps") >= 4 and any(.[].requests[]; .state == "prefill" and .prompt_tokens > 0 and .prompt_tokens < 2000)'
}

@test "texts to embed are prompts, whatever the pooling" {
    for pooling in none mean last; do
        serve "$(model tiny)" --embeddings --pooling $pooling
        body 30 0 | jq '.prompt as $text | {input: [range(8) | [300 + .] + $text[1:]]}' |
            curl -sf --noproxy '*' --data-binary @- "http://127.0.0.1:$PORT/embeddings" >/dev/null
        seen 'sum("requests") == 8'
        seen 'sum("prefill") == 240 and sum("decode") == 0'
        end_spawned
    done
}

@test "generation runs on through context shifts, and a request that is cancelled ends" {
    serve "$(model tiny)" -np 1 -c 256 --context-shift
    ask 20 1000 'del(.grammar)'
    agrees
    body 21 1000000 'del(.grammar)' | curl -sN -m 1 --noproxy '*' --data-binary @- \
        "http://127.0.0.1:$PORT/completion" >cancelled || true
    seen 'any(.[].requests[]; .state == "done" and .outcome == "cancelled" and .prompt_tokens == 21 and .decode_tokens >= $got - 1)
        and sum("requests") == 2' --argjson got "$(grep -ac '^data:' cancelled)"
}

# bats test_tags=clock
@test "requests for one token each have a first token of their own" {
    serve "$(model thin)" -np 1
    for length in {100..119}; do ask "$length" 1; done
    ask 130 20
    agrees
    compared 'map(.ours.first_token_ms / .own.prompt_ms) | sort | .[10] > 0.8 and last <= 1'
}

@test "older builds are followed as well, by the probes and by the hook" {
    skip_without_conda
    for SERVER_BUILD in 9222 7327 5649; do
        for way in serve serve_preloaded; do
            unset SKIPPED
            $way "$(model tiny)" -np 4
            ask_at_once 4 20 30 '.n_predict = 30'
            agrees
            end_spawned
        done
    done
}

# bats test_tags=clock
@test "on build 9222 a draft model is known, and each of llama-bench's prompts has its own first token" {
    skip_without_conda
    SERVER_BUILD=9222 serve "$(model tiny)" -np 1 -md "$(model tiny)" --spec-type draft-simple --spec-draft-p-min 0 --spec-draft-n-max 4 -td 1
    # With no grammar, this build fails a request whose answer is not UTF-8. This prompt's is.
    ask 40 60 'del(.grammar) | .prompt = [range(300; 340)]'
    agrees
    total -- "$(llama_bin 9222)/llama-bench" -m "$(model tiny)" -t 1 -p 128 -n 4 -r 8 -o json
    reported '[.requests[] | select(.prompt_tokens == 128).first_token_ms] | length == 9
        and (.[1:] | add / 8 / ($own[0][0].avg_ns / 1e6) | . > 0.9 and . <= 1)' --slurpfile own command.out
}

@test "on software Vulkan the positions are read from the host's own copy" {
    need_vulkan
    for way in serve serve_preloaded; do
        GGML_VK_VISIBLE_DEVICES=0 $way "$(model tiny)" -ngl 99 -np 2
        ask_at_once 2 10 8
        agrees
        seen 'any(.[].split[]; .device | startswith("Vulkan")) and last.target.weight_type == "q4_0"'
        end_spawned
    done
}

@test "a recurrent model is counted exactly on an older build too" {
    skip_without_conda
    SERVER_BUILD=9222 serve "$(model mamba)" -np 2
    ask_at_once 2 20 30
    agrees
}

@test "llama-cpp-python's tokens are its own" {
    skip_without_conda
    python=$(conda_env llama-cpp-python 'llama-cpp-python=0.3.16' 'llama.cpp=*=cpu*')/bin/python
    for source in bpf preload; do
        total --source $source -- "$python" -c 'if True:
            import itertools, sys, llama_cpp
            model = llama_cpp.Llama(sys.argv[1], n_threads=1, n_threads_batch=1, n_batch=64, verbose=False)
            for prompt in range(300, 450), range(300, 470):
                list(itertools.islice(model.generate(list(prompt)), 20))' "$(model tiny)"
        reported '[.requests[] | [.prompt_tokens, .cached_tokens, .decode_tokens]] | sort == [[20, 150, 19], [150, 0, 19]]'
    done
}

# bats test_tags=clock
@test "ollama's counts agree on both of its runners, and its queue is seen" {
    skip_without_conda
    ollama=$(conda_env ollama 'ollama=0.24.0=cpu*')/bin/ollama
    echo "FROM $(model thin)" >Modelfile
    generate() {
        jq -n --argjson words "$1" '{model: "thin", prompt: ([range($words) + $words * 100 | tostring] | join(" ")), raw: true, stream: false,
            options: {num_predict: 150, num_thread: 1, seed: 1, temperature: 1.5}}' |
            curl -sf --noproxy '*' --data-binary @- "http://$OLLAMA_HOST/api/generate"
    }
    for new_engine in 0 1; do
        export OLLAMA_HOST OLLAMA_MODELS=$PWD/models OLLAMA_NO_CLOUD=1 HOME=$PWD
        OLLAMA_HOST=127.0.0.1:$(free_port)
        OLLAMA_NEW_ENGINE=$new_engine spawn "$ollama" serve >serve.log 2>&1
        server=$SPAWNED
        eventually curl -sf --noproxy '*' "http://$OLLAMA_HOST/api/version"
        "$ollama" create thin >/dev/null 2>&1
        generate 1 >/dev/null
        follow -p "$server"
        seen 'last | .source == "bpf" and .target.model != null'
        clients=()
        for words in 5 10 15 20; do
            generate $words | jq '{prompt_n: .prompt_eval_count, cache_n: 0, predicted_n: .eval_count}' >answer.$words 3>&- &
            clients+=($!)
        done
        wait "${clients[@]}"
        compared 'all(near(.ours.prompt_tokens + .ours.cached_tokens; .own.prompt_n; 0; 1)
            and near(.ours.decode_tokens; .own.predicted_n; 0; 1))'
        compared '(map(.ours.queue_ms) | max) > (map(.ours | 1000 * .decode_tokens / (.decode_per_s // 1e9)) | add - max) / 2'
        end_spawned
        rm reports
    done
}
