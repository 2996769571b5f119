#!/usr/bin/env bats
# What is read of an engine from outside: its model's files, its fork and its settings.
# shellcheck disable=SC2016 # jq's variables

load helpers
load measuring

setup_file() {
    gcc -std=c11 -D_GNU_SOURCE -I"$ROOT" -I"$ROOT/src" -o "$BATS_FILE_TMPDIR/list-settings" \
        "$ROOT/tests/list-settings.c" "$BUILD/libggmltop.a" -lelf -lm
}

# Sets BYTES to the size of all the parts of parts/m-0000N-of-0000N.gguf, and FIRST to one's path.
split_model() {
    mkdir parts
    "$(llama_bin debian)/llama-gguf-split" --split-max-tensors 8 "$@" "$(model tiny)" parts/m >split.log 2>&1
    BYTES=$(cat parts/* | wc -c)
    FIRST=$(echo parts/m-00001-of-*.gguf)
    (($(find parts -type f | wc -l) > 2))
}

# serve MODEL [ARGUMENT...]: leaves one report of Debian's llama-server in `report`.
serve() {
    end_spawned
    SERVER_BUILD=debian start_server "$@"
    "$GGMLTOP" -J -n 1 -s 100 --source procfs -p "$SERVER" >report
}

has_whole_model() {
    reported '.target | .model_bytes == $bytes and .model == $name' \
        --argjson bytes "$BYTES" --arg name "${FIRST##*/}"
}

@test "a split model has the size of all its files, mapped or not" {
    split_model
    serve "$FIRST"
    has_whole_model
    serve "$FIRST" --load-mode none
    run ! grep -q '\.gguf' "/proc/$SERVER/maps"
    has_whole_model

    rm parts/m-00002-*
    "$GGMLTOP" -J -n 1 -s 100 --source procfs -p "$SERVER" >report
    reported '.target | .model_bytes == null and .model != null'
}

@test "a split model is whole when its first file has no tensor, and its names are links" {
    split_model --no-tensor-first-split
    for part in parts/*; do
        blob=$(mktemp "$PWD/blob.XXXXXX")
        mv "$part" "$blob"
        ln -s "$blob" "$part"
    done
    serve "$FIRST"
    has_whole_model
}

@test "ik_llama.cpp is named, is not told to upgrade, and has its tokens" {
    # The stand-in, with what sets that fork's ggml apart.
    echo 'void ggml_fused_rms_norm(void) {}' >fork.c
    standin_library ik.so fork.c -DOTHER_LAYOUT -Dggml_cpu_extra_compute_forward=absent
    for source in bpf preload; do
        total --source "$source" -- "$STANDIN" --library "$PWD/ik.so" --prompt 9 --steps 20
        reported '.target.engine == "ik_llama.cpp" and .tokens.prefill == 9 and .tokens.decode == 20'
        reported '.ops == [] and (.why.ops | test("^ik_llama.cpp.s ops cannot be timed"))'
    done
}

@test "Docker Model Runner's server is found, by what it maps" {
    ln -s "$(llama_bin debian)/llama-server" com.docker.llama-server
    PORT=$(free_port)
    spawn ./com.docker.llama-server -m "$(model tiny)" --host 127.0.0.1 --port "$PORT" -t 1 >server.log 2>&1
    eventually curl -sf --noproxy '*' "http://127.0.0.1:$PORT/health"
    "$GGMLTOP" -L | grep -E "^ *$SPAWNED .* com.docker.llam.* llama.cpp .* random-tiny.gguf$"
}

@test "a llamafile is listed and told why it has no tokens, and other programs of its format are not" {
    # Like Cosmopolitan's loader, it maps a program that is no ELF file.
    echo 'int open(), pause(); void *mmap(); int main(int n, char **a) { mmap(0L, 4096L, 5, 2, open(a[1], 0), 0L); pause(); }' |
        gcc -std=c11 -xc -o ape -
    load_program() {
        { printf "MZqFpD='" && cat "$2"; } >"$1"
        spawn ./ape "$1"
        eventually grep -q "$1" "/proc/$SPAWNED/maps"
    }
    load_program model.llamafile "$(find "$(llama_bin debian)/../lib" -name 'libggml-cpu*.so' -print -quit)"
    "$GGMLTOP" -L | grep -E "^ *$SPAWNED "
    "$GGMLTOP" -J -n 1 -s 100 -p "$SPAWNED" >report
    reported '.tokens.decode == null and ([.why.tokens, .why.ops] | all(test("^a llamafile")))'
    load_program other.com /bin/sh
    run "$GGMLTOP" -L -p "$SPAWNED"
    [[ $output == *'no inference process found'* ]]
}

@test "llama-server's settings are those of its flags, its variables and its --version" {
    number=$("$(llama_bin debian)/llama-server" --version 2>&1 | grep -oP 'build \K[0-9]+')
    LLAMA_ARG_UBATCH=32 LLAMA_ARG_BATCH=128 serve "$(model tiny)" -b 64 -np 2 -fa off -ctk f32 --alias -c
    run "$BATS_FILE_TMPDIR/list-settings" "$SERVER"
    [[ $output == "build=$number b=64 ub=32 c=4096 np=2 t=1 fa=off k=f32 v=" ]]
}

@test "a build number comes from the library's name, and a shallow clone's is none" {
    for case in 9222:9222 1:-1; do
        library=$PWD/libllama.so.0.0.${case%:*}
        cp "$TEST_BIN/libstandin.so" "$library"
        spawn "$STANDIN" --library "$library" --steps 1 --linger 1 >"log$case"
        eventually grep -q 'standin: done' "log$case"
        run "$BATS_FILE_TMPDIR/list-settings" "$SPAWNED"
        [[ $output == "build=${case#*:} b=-1 ub=-1 c=-1 np=-1 t=-1 fa= k= v=" ]]
    done
}

@test "our decoders agree with Zydis and Capstone on every instruction of the engines' libraries" {
    skip_without_conda
    need_packages libzydis-dev libcapstone-dev
    gcc -std=c11 -D_GNU_SOURCE -O2 -I"$ROOT" -I"$ROOT/src" -o check "$ROOT/tests/check-decoder.c" \
        "$BUILD/libggmltop.a" -lelf -lZydis -lcapstone
    agree_on() {
        find "${@:2}" -type f \( -name 'libggml*.so*' -o -name 'libllama*.so*' -o -name 'libwhisper*.so*' \) \
            -exec ./check {} + >report
        reported ".instructions > $1 and .differences == 0 and .refusals == 0"
    }
    agree_on 5e6 "$(llama_bin debian)/.." "$(dirname "$(whisper_cli)")/.." "$(conda_env ollama 'ollama=0.24.0=cpu*')" \
        "$(llama_bin 9222)/.." "$(llama_bin 7327)/.." "$(llama_bin 5649)/.."
    agree_on 1e6 "$(debian_tree llama-libraries testing aarch64 libggml0 libllama0)"
}
