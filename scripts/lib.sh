# shellcheck shell=bash
# What the scripts and the tests share: packages, conda environments, builds and models.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
GGMLTOP_CACHE=${GGMLTOP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ggmltop}
BUILD=${GGMLTOP_BUILD:-$ROOT/build}
LLAMA_BUILD=${LLAMA_BUILD:-debian}
# shellcheck disable=SC2034 # for the demo and the tests
CHAT_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct

# shellcheck source=scripts/debian.sh
source "$ROOT/scripts/debian.sh"

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
    say "$@"
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# in_turn NAME COMMAND...: waits until no other script runs a command under that name.
in_turn() {
    mkdir -p "$GGMLTOP_CACHE/locks" && (flock 8 && "${@:2}" 8>&-) 8>"$GGMLTOP_CACHE/locks/$1"
}

is_installed() {
    dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | grep -x installed >/dev/null
}

install_packages() {
    say "installing $*"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    as_root "${apt[@]}" update >&2 || say "apt-get update failed; going on with the old lists"
    as_root "${apt[@]}" install -y --no-install-recommends "$@" </dev/null >/dev/null
}

# Installs those of the apt packages that are missing.
need_packages() {
    local package missing=()
    for package; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]} == 0)) || in_turn apt install_packages "${missing[@]}"
}

need_build_packages() {
    # Ubuntu 24.04 has bpftool only among the tools of a kernel.
    local bpftool=bpftool
    if grep -qs '^VERSION_CODENAME=noble' /etc/os-release; then bpftool=linux-tools-generic; fi
    need_packages gcc libc6-dev make autoconf automake pkg-config clang "$bpftool" libbpf-dev \
        libelf-dev libncurses-dev libjson-c-dev zlib1g-dev libiberty-dev libevent-dev libvulkan-dev "$@"
}

conda_tool() {
    command -v micromamba || command -v mamba || command -v conda
}

install_conda_env() {
    local prefix=$GGMLTOP_CACHE/$1 tool
    if ! compgen -G "$prefix/conda-meta/${2%%[=<>]*}-*.json" >/dev/null; then
        if ! tool=$(conda_tool); then
            say "$2 comes from conda-forge: install micromamba, mamba or conda"
            return 1
        fi
        say "installing $2 from conda-forge into $prefix"
        rm -rf "$prefix"
        "$tool" create -q -y -p "$prefix" --override-channels -c conda-forge "${@:2}" >/dev/null ||
            return
    fi
    printf '%s\n' "$prefix"
}

# conda_env NAME SPEC...: prints the prefix of conda-forge's SPEC, which it installs the first time.
conda_env() {
    in_turn "conda-$1" install_conda_env "$@"
}

# llama_bin [BUILD]: prints the folder of that llama.cpp's programs. BUILD is `debian`, for Debian
# testing's, or the number of one of conda-forge's.
llama_bin() {
    local build=${1:-$LLAMA_BUILD} prefix
    if [[ $build == debian ]]; then
        prefix=$(debian_cached "llama-$(uname -m)" debian_llama)/usr
    else
        prefix=$(conda_env "llama-$build" "llama.cpp=$build=cpu*")
    fi && printf '%s\n' "$prefix/bin"
}

whisper_cli() {
    local folder
    folder=$(debian_cached "whisper-$(uname -m)" debian_whisper) &&
        printf '%s\n' "$folder/usr/bin/whisper-cli"
}

# build_debian_ggml FOLDER LIBRARY FILE [CMAKE_OPTION...]: leaves FILE there, from Debian's source.
build_debian_ggml() {
    local state
    need_packages cmake g++ xz-utils && state=$(debian_state testing "$(uname -m)") && cd "$1" &&
        debian_apt "$state" "$(uname -m)" apt-get source --download-only --tar-only ggml &&
        mkdir source && tar xf ggml_*.orig.tar.* -C source --strip-components 1 &&
        cmake -S source -B build -DGGML_BUILD_{TESTS,EXAMPLES}=OFF -DGGML_OPENMP=OFF \
            -DCMAKE_SKIP_RPATH=ON "${@:4}" >cmake.log &&
        make_in build "$2" && cp -L "$(find build -name "lib$2.so")" "$3" && rm -rf build source ./*.tar.*
}

unoptimised_llama() {
    local bin
    bin=$(llama_bin debian) && mkdir "$1/bin" && ln -s "$bin/../lib" "$1" && cp "$bin/llama-bench" "$1/bin" &&
        build_debian_ggml "$1" ggml-cpu bin/libggml-cpu.so -DCMAKE_BUILD_TYPE=None -DGGML_BACKEND_DL=ON -DGGML_NATIVE=OFF
}

# Prints a folder with Debian's llama-bench, and beside it a CPU back end that is not optimised.
debug_llama_bin() {
    local base folder
    base=$(realpath "$(llama_bin debian)"/../lib/*/libggml-base.so.0) &&
        folder=$(debian_cached "debug-${base##*/}" unoptimised_llama) && printf '%s\n' "$folder/bin"
}

# configure_in DIR [ARGUMENT...]: makes DIR a build folder, unless it is one with these arguments.
configure_in() {
    local dir=$1
    shift
    [[ -x $ROOT/configure ]] || (cd "$ROOT" && autoreconf -i 2>&1 | sed '/installing/d' >&2)
    [[ -f $dir/Makefile && $(cat "$dir/arguments" 2>/dev/null) == "$*" ]] && return
    rm -rf "$dir"/{src,generated,tests,Makefile}
    mkdir -p "$dir"
    (cd "$dir" && "$ROOT/configure" -q "$@") && printf '%s\n' "$*" >"$dir/arguments"
}

# make_in DIR [TARGET...]
make_in() {
    make -s --no-print-directory -j "$(nproc)" -C "$@"
}

# Builds the program and the given targets in $BUILD, however that is configured.
build() {
    [[ -f $BUILD/Makefile ]] || configure_in "$BUILD" || return
    make_in "$BUILD" all && make_in "$BUILD" "$@"
}

# write_model SHAPE FILE
write_model() {
    [[ $2 -nt $ROOT/tests/make-model.c ]] ||
        { mkdir -p "${2%/*}" && "$BUILD/tests/bin/make-model" "$1" "$2.new" && mv "$2.new" "$2"; }
}

# model SHAPE: prints the path of a model with random weights.
model() {
    local file=$BUILD/models/random-$1.gguf
    in_turn model write_model "$1" "$file" && printf '%s\n' "$file"
}

# zoo MODULE ARGUMENT...: runs that program of scripts/zoo, with Debian's Python and its packages.
zoo() {
    PYTHONPATH=$ROOT/scripts /usr/bin/python3 -B -m "zoo.$1" "${@:2}"
}

# zoo_version MODULE: changes with that program's source.
zoo_version() {
    cat "$ROOT"/scripts/zoo/{,"$1"/}*.py | cksum | cut -d ' ' -f 1
}

# save_architectures LIBRARIES FOLDER: llama.cpp's own test saves a tiny model of each there.
save_architectures() {
    local program=$2/tests/test-llama-archs
    need_packages patchelf && mkdir "$2/tests" &&
        debian_unpack testing "$(uname -m)" llama.cpp-tests "$2/tests" &&
        mv "$2"/tests/usr/libexec/*/llama.cpp-tests/test-llama-archs "$program" &&
        patchelf --set-interpreter "$1"/ld-linux-* --force-rpath --set-rpath "$1:$1/llama" "$program" &&
        ln -s "$1"/ggml/backends*/libggml-cpu*.so "$2/tests" &&
        "$program" -s 1 -o "$2" &>"$2/tests/log" && rm -r "$2/tests"
}

# write_zoo RAW FOLDER
write_zoo() {
    say "writing the deep models into ${2%.new}"
    need_packages python3 && ln -s "$1" "$2/raw" && mkdir "$2/deep" && zoo deep "$1" "$2/deep"
}

# Prints a folder of random models: raw/ has a tiny one of each architecture, and deep/ has deep ones.
zoo_folder() {
    local library raw
    library=$(realpath "$(llama_bin debian)"/../lib/*/libllama.so.0) &&
        raw=$(debian_cached "archs-${library##*.so.}" save_architectures "${library%/*}") &&
        debian_cached "zoo-${library##*.so.}-$(zoo_version deep)" write_zoo "$raw"
}

# zoo_model NAME: prints the path of a deep model. Its image encoder, if any, is NAME.mmproj beside it.
zoo_model() {
    local folder
    folder=$(zoo_folder) && realpath -e "$folder/deep/$1.gguf"
}

# convert_model OWNER/NAME FILE FOLDER
convert_model() {
    local files=config.json,tokenizer.json,tokenizer_config.json,model.safetensors
    [[ $2 == *.gguf ]] || files+=,preprocessor_config.json
    say "downloading $1 from Hugging Face"
    need_packages curl ca-certificates &&
        curl -fsSL --fail-early --connect-timeout 10 --speed-time 300 --retry 2 --create-dirs \
            -o "$3/source/#1" "${HF_ENDPOINT:-https://huggingface.co}/$1/resolve/main/{$files}" &&
        need_packages python3-numpy && zoo trained "$3/source" "$3/$2" && rm -r "$3/source"
}

# trained_model OWNER/NAME: prints the path of that model of Hugging Face's, converted.
trained_model() {
    local file=${1#*/}-Q8_0.gguf folder
    [[ $1 != */whisper-* ]] || file=${1#*/}.bin
    folder=$(debian_cached "${1#*/}-$(zoo_version trained)" convert_model "$1" "$file") &&
        printf '%s\n' "$folder/$file"
}

free_port() {
    local port
    while port=$((20000 + RANDOM % 10000)) &&
        grep -qsi ":$(printf %04X "$port") " /proc/net/tcp /proc/net/tcp6; do :; done
    printf '%s\n' "$port"
}

# completion_request PROMPT_TOKENS NEW_TOKENS [SEED]: a body for llama-server. The prompt is token ids,
# so that its length is known, and the grammar keeps a random model's text valid.
completion_request() {
    local ids
    ids=$(seq "$1" | awk -v seed="${3:-$RANDOM}" 'BEGIN { srand(seed) } { print 300 + int(700 * rand()) }' | paste -sd,)
    printf '{"prompt": [%s], "n_predict": %d, "ignore_eos": true, "cache_prompt": false,
             "temperature": 0, "grammar": "root ::= [a-z]+"}' "$ids" "$2"
}
