#!/usr/bin/env bats
# A GPU's ops, on software Vulkan and over RPC, against ggml's own logger and Vulkan's validation.
# shellcheck disable=SC2016 # jq expands its own variables

load helpers
load measuring

setup_file() {
    need_vulkan vulkan-validationlayers
    # The driver keeps the shaders that it compiles, and that time is no op's in ggml's logger.
    bench 1
    GGML_VK_DISABLE_FUSION=1 "${BENCH[@]}" >/dev/null 2>&1
}

export GGML_VK_VISIBLE_DEVICES=0
# The labels are then the user's, which leaves the hook without timestamps.
NO_TIMESTAMPS=(env GGML_VK_DEBUG_MARKERS=1)

# bench TOKENS [ARGUMENT...]: sets BENCH to that command, with LAYERS on the GPU and a PROMPT.
bench() {
    BENCH=("$(llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -ngl "${LAYERS:-99}" -p "${PROMPT:-0}" -n "$1" -r 1 -o json "${@:2}")
}

# agrees_with_logger LOG DEVICE POINTS: the same run's calls and shares, as ggml's own logger has them.
# A fusion goes by its first op.
agrees_with_logger() {
    local sums='(map(.us) | add) as $all | group_by(.op)
        | map({op: .[0].op, calls: (map(.calls) | add), share: (100 * (map(.us) | add) / $all)})'
    sed -nE 's/^([A-Z_]+ )?([A-Z_]+).*: ([0-9]+) x .* = ([0-9.e+]+) us.*/{"op": "\2", "calls": \3, "us": \4}/p' "$1" |
        jq -sc 'map(.op |= sub("_VEC$"; "")) | '"$sums" | tee logged
    reported '[.ops[] | select((.device | startswith($device)) and .op != "[idle]")
        | {op: (.op | sub("[+:].*"; "")), calls, us: .total_us}] | '"$sums"' | debug
        | length > 5 and map([.op, .calls]) == ($logged[0] | map([.op, .calls]))
            and ([., $logged[0]] | transpose | all(.[0].share - .[1].share | fabs < $points))' \
        --slurpfile logged logged --arg device "$2" --argjson points "$3"
}

# Ops add up to their steps, but for building the graph and what timing them took.
ops_fill_steps() {
    reported '([.ops[].total_us] | add) / 1000 / ([.steps[].total_ms] | add) | . > 0.6 and . <= 1.001'
}

serve_rpc() {
    PORT=$(free_port)
    spawn "$@" "$(llama_bin)/ggml-rpc-server" -H 127.0.0.1 -p "$PORT" -t 1 -d "${DEVICE:-Vulkan0}" >rpc.log 2>&1
    eventually grep -qi "0100007F:$(printf %04X "$PORT") 00000000:0000 0A" /proc/net/tcp
}

# write [COMMAND...]: prints seeded text, with the ARGUMENTS. Only its start: the program may exit
# before all is written.
write() {
    "$@" "$(llama_bin)/llama-completion" -m "$(model tiny)" -t 1 -ngl 99 -p once -n 28 -c 256 --no-warmup -no-cnv \
        --seed 7 --temp 1 --ignore-eos "${ARGUMENTS[@]}" 2>/dev/null </dev/null >written
    head -c 32 written
}

write_alone() {
    write >alone
    [[ $(tr -d ' \n' <alone | fold -w1 | sort -u | wc -l) -gt 5 ]]
}

# bats test_tags=clock
@test "timestamps give ggml's own counts and shares, to root with no option" {
    bench 30
    GGML_VK_PERF_LOGGER=1 total --overhead 100 -- "${BENCH[@]}"
    agrees_with_logger command.err Vulkan0 5
    cp report every
    total -- "${BENCH[@]}"
    # A report that comes before any sample is whole leaves some steps out, and counts them.
    reported '[., $every[0]] | map((.steps[0] | .steps - .unsampled) as $steps
        | [.ops[] | select(.op | startswith("[") | not) | [.op, .device, .calls / $steps]] | sort)
        | .[0] == .[1]' --slurpfile every every
    ops_fill_steps
    reported '.tokens.decode == 31 and .lost == 0 and .why.gpu_ops == null and all(.ops[]; .waited | not)
        and (.steps[0].traced | . >= 3 and . < 10)'
    reported 'any(.ops[]; .op == "RMS_NORM+MUL" and .device == "Vulkan0" and .p50_us > 0)
        and any(.roles[]; .role == "ffn_up" and .device == "Vulkan0" and .weight_gb_per_s > 0)
        and [.layers[] | select(.layer and .device == "Vulkan0").layer] == [0, 1, 2, 3]'
}

# bats test_tags=clock
@test "--gpu-ops gives them too where there are no timestamps, and marks its figures" {
    bench 30
    # The engine spins while it waits. If this GPU's threads take every core, that delays small ops by time slices.
    LP_NUM_THREADS=1 GGML_VK_PERF_LOGGER=1 total --overhead 100 --gpu-ops -- "${NO_TIMESTAMPS[@]}" "${BENCH[@]}"
    agrees_with_logger command.err Vulkan0 10
    total --gpu-ops --record waits.ggmltop -- "${NO_TIMESTAMPS[@]}" "${BENCH[@]}"
    ops_fill_steps
    reported 'all(.ops[]; .waited == (.device != "CPU") and .estimated) and .steps[0].traced < 10'
    "$GGMLTOP" --total --replay waits.ggmltop | grep -E '^MUL_MAT +Vulkan0 +~[0-9.]+%'
}

@test "when a GPU is one row, the report says the one thing to do" {
    bench 8
    total --source bpf -- "${BENCH[@]}"
    reported 'op("[Vulkan]").device == "Vulkan" and (.why.gpu_ops | endswith("as ggmltop -- COMMAND."))'
    total --source preload -- "${NO_TIMESTAMPS[@]}" "${BENCH[@]}"
    reported 'op("[Vulkan]").calls == 9 and (.why.gpu_ops | endswith("add --gpu-ops."))'
    run -2 "$GGMLTOP" --gpu-ops --source bpf -- true
    [[ $output == *"--gpu-ops needs the hook"* ]]
}

@test "build 9222 has no labels: it gets the advice, then its ops, and no finding about the CPU" {
    skip_without_conda
    local old
    old=("$(llama_bin 9222)/llama-bench" -m "$(model tiny)" -t 1 -ngl 99 -p 0 -n 10 -r 1)
    total -s 100 -- "${old[@]}"
    reported 'op("[Vulkan]").calls == 11 and (.why.gpu_ops | endswith("add --gpu-ops.")) and
        all(.findings[]; .id != "no-simd")'
    # The first graph shows that there are none.
    total --gpu-ops --overhead 100 -- "${old[@]}"
    reported 'op("MUL_MAT") | .device == "Vulkan0" and .waited and .calls == 10 * 37'
}

@test "where OpenVINO is loaded, BLAS's GUID is a device's" {
    skip_without_conda
    echo 'void ggml_backend_openvino_reg(void) {}' | gcc -xc -shared -fPIC -o libggml-openvino.so -
    GGML_VK_VISIBLE_DEVICES='' total --overhead 100 -- sh -c 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"' "$PWD/libggml-openvino.so" \
        "$(llama_bin 9222)/llama-bench" -m "$(model tiny)" -t 1 -p 64 -n 0 -r 2
    reported '[.ops[] | select(.op | startswith("[")) | [.op, .device]] == [["[OPENVINO]", "OPENVINO"]]
        and (.why.gpu_ops | test("not known to be safe"))'
}

# bats test_tags=clock
@test "a device's period and valid bits are respected, and so is its lack of timestamps" {
    gcc -std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror -shared -fPIC \
        -Wl,-soname,libvulkan.so.1 -o libvulkan.so.1 "$ROOT/tests/standin/vulkan.c"
    VULKAN_LOADER=$(realpath "$(llama_bin)"/../lib/*/libvulkan.so.1)
    export VULKAN_LOADER VULKAN_SLOWER=52
    local other=(sh -c 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"' "$PWD/libvulkan.so.1")
    bench 12
    VULKAN_BITS=36 total --overhead 100 --source preload -- "${other[@]}" "${BENCH[@]}"
    reported 'all(.ops[]; .op != "[Vulkan]") and ([.ops[] | select(.op | startswith("[") | not).share_pct] | add) > 50'
    ops_fill_steps
    VULKAN_BITS=0 total --source preload -- "${other[@]}" "${BENCH[@]}"
    reported 'op("[Vulkan]").calls == 13 and (.why.gpu_ops | endswith("add --gpu-ops."))'
}

@test "the validation layer reports nothing of ours" {
    complaints() {
        cat command.out command.err | { grep -oE 'VUID-[A-Za-z0-9_-]+|UNASSIGNED-[A-Za-z0-9_-]+' || true; } | sort -u
    }
    export VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LOADER_DEBUG=layer
    LAYERS=3 PROMPT=16 bench 4
    "${BENCH[@]}" >command.out 2>command.err
    complaints >alone
    total --overhead 100 --source preload -- "${BENCH[@]}"
    grep -q 'Insert.* layer.*VK_LAYER_KHRONOS_validation' command.err
    reported '[.ops[] | select(.op == "MUL_MAT" and .device == "Vulkan0").phase] | sort == ["decode", "prefill"]'
    complaints | diff alone -
}

@test "seeded output is unchanged, and the engine's environment too" {
    write_alone
    write "$GGMLTOP" -J --total -o report --overhead 100 -- | cmp alone -
    reported 'op("MUL_MAT").device == "Vulkan0"'
    write "$GGMLTOP" -J --total -o report --overhead 100 --gpu-ops -- "${NO_TIMESTAMPS[@]}" | cmp alone -
    reported 'any(.ops[]; .waited)'

    gcc -xc -shared -fPIC -o tell.so - <<'END'
#include <stdio.h>
#include <stdlib.h>
__attribute__((destructor)) static void tell(void) { fprintf(stderr, "markers: %d\n", !!getenv("GGML_VK_DEBUG_MARKERS")); }
END
    bench 2
    total --source preload -- sh -c 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"' "$PWD/tell.so" "${BENCH[@]}"
    reported 'op("MUL_MAT").device == "Vulkan0"'
    grep -x 'markers: 0' command.err
}

@test "two RPC servers give the same tokens under --gpu-ops, whether layers or tensors are split" {
    DEVICE=CPU serve_rpc
    local servers=127.0.0.1:$PORT
    DEVICE=CPU serve_rpc
    servers+=,127.0.0.1:$PORT
    same_tokens() {
        ARGUMENTS=(--rpc "$servers" -dev 'RPC0,RPC1' -fa on -sm "$1")
        write_alone
        write "$GGMLTOP" -J --total -o report --overhead 100 "${@:2}" -- | cmp alone -
    }
    same_tokens layer --gpu-ops
    reported '[.ops[] | select(.waited and .op == "MUL_MAT").device] | unique | length == 2'
    local option
    for option in --gpu-ops --source=bpf; do
        same_tokens tensor "$option"
        reported 'all(.ops[]; .waited | not) and op("[Meta]").calls > 20 and (.why.gpu_ops | test("-sm tensor"))'
    done
}

@test "--gpu-ops waits only on back ends that are known to bear it" {
    # Renames the GPU's back end, whose second word is the function that names it.
    gcc -xc -D_GNU_SOURCE -shared -fPIC -o rename.so - <<'END'
#include <dlfcn.h>
#include <stdlib.h>
static const char *name(void *backend) { return getenv("BACKEND_NAME"); }
void **ggml_backend_dev_init(void *device, const char *params) {
    void **(*real)(void *, const char *) = dlsym(RTLD_NEXT, "ggml_backend_dev_init");
    void **backend = real(device, params);
    if (*((const char *(*)(void *))backend[1])(backend) == 'V') backend[1] = name;
    return backend;
}
END
    bench 4
    with() {
        total --gpu-ops -- "${NO_TIMESTAMPS[@]}" "$@" sh -c 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"' "$PWD/rename.so" "${BENCH[@]}"
    }
    with BACKEND_NAME=CUDA0 GGML_CUDA_GRAPH_OPT=0
    reported 'op("MUL_MAT").waited'
    with BACKEND_NAME=Vulkan0 GGML_CUDA_GRAPH_OPT=1
    reported 'op("MUL_MAT").waited'
    with BACKEND_NAME=ROCm1 GGML_CUDA_GRAPH_OPT=1
    reported 'all(.ops[]; .waited | not) and (.why.gpu_ops | test("GGML_CUDA_GRAPH_OPT"))'
    with BACKEND_NAME=Unheard0
    reported 'all(.ops[]; .waited | not) and (.why.gpu_ops | test("not known to be safe"))'
}

@test "the program's own callback keeps working" {
    local program=("$(llama_bin)/llama-eval-callback" -m "$(model tiny)" -t 1 -ngl 3 -p hi -c 256)
    # Not all: the program may exit before its log is written.
    tensors() {
        cat command.out command.err | grep -aE '^(.*cb_eval|.*sum =)' | sed -n 's/^[0-9.]* [A-Z] //; 1,200p'
    }
    "${program[@]}" >command.out 2>command.err
    tensors >alone
    [[ $(wc -l <alone) == 200 ]]
    total --gpu-ops -- "${NO_TIMESTAMPS[@]}" "${program[@]}"
    reported 'any(.ops[]; .waited and .op == "MUL_MAT")'
    tensors | diff alone -
}

# bats test_tags=clock
@test "over RPC the client has each op, and the server its graphs" {
    serve_rpc env GGML_VK_PERF_LOGGER=1 LD_PRELOAD="$BUILD/generated/hook.so"
    bench 20 --rpc "127.0.0.1:$PORT"
    GGML_VK_VISIBLE_DEVICES='' total --gpu-ops --overhead 100 -- "${BENCH[@]}"
    agrees_with_logger rpc.log RPC0 20

    local server=$SPAWNED source
    for source in auto bpf; do
        rm -f reports
        follow -p "$server" --source "$source"
        seen 'last.tokens.steps == 0'
        GGML_VK_VISIBLE_DEVICES='' "${BENCH[@]}" --no-warmup >own
        seen 'sum("graphs") == 20 and all(.lost == 0)'
        # The server's time is nearly all of the client's.
        seen '([.[].steps[].total_ms] | add) * 1e6 / $own[0][0].avg_ns | debug | . > 0.85 and . <= 1' \
            --slurpfile own own
        seen 'any(.[].ops[]; .op == $op and .phase == "graph")' --arg op "$([[ $source == bpf ]] && echo '[Vulkan]' || echo MUL_MAT)"
        kill "$MONITOR"
        wait "$MONITOR"
    done
}

@test "the split is in every output, and each GPU has its track in a timeline" {
    LAYERS=3 bench 6
    total --record split.ggmltop --trace split.json -- "${BENCH[@]}"
    reported '(.split | map({(.device): .layers}) | add) == {CPU: "0-1", Vulkan0: "2-3", "(between)": null}
        and ([.split[].share_pct] | add - 100 | fabs) < 0.1 and (.split[] | select(.device == "Vulkan0").idle_pct) > 0'
    "$GGMLTOP" --replay split.ggmltop --total -J | cmp report -
    "$GGMLTOP" --replay split.ggmltop --total -c | grep ',split,Vulkan0,'
    "$GGMLTOP" --diff split.ggmltop split.ggmltop | grep 'MUL_MAT on Vulkan0'
    holds split.json '.[0].traceEvents | (map(select(.name == "thread_name" and .args.name == "Vulkan0"))[0].tid) as $gpu
        | map(select(.cat == "step")) as $steps | map(select(.tid == $gpu and .cat == "op"))
        | (map(select(.name | startswith("MUL_MAT"))) | length) == ($report[0].ops | map(select(.device == "Vulkan0"
            and (.op | startswith("MUL_MAT"))).calls) | add)
        and all(. as $op | any($steps[]; .ts <= $op.ts and $op.ts + $op.dur <= .ts + .dur))' --slurpfile report report
}

@test "on the screen, a resident hook's GPU ops are marked with their device" {
    LAYERS=3 bench 32 -r 100000
    spawn env LD_PRELOAD="$BUILD/generated/hook.so" "${BENCH[@]}" >/dev/null 2>&1
    eventually grep -q ggmltop-tally "/proc/$SPAWNED/maps"
    screen_start 100 30 "$GGMLTOP" -p "$SPAWNED" -s 300 --prometheus metrics
    screen_shows 'MUL_MAT +Vulkan0'
    screen_shows 'Vulkan0 [0-9.]+% \(layers 2-3\).*CPU [0-9.]+% \(layers 0-1\)'
    grep -E '^ggmltop_op_duration_seconds_count\{.*op="MUL_MAT".*device="Vulkan0"' metrics
    screen_keys g g g g
    screen_shows 'Vulkan0 +2-3 '
    screen_keys g / m u l _ m a t Enter Home Enter
    screen_shows 'ffn_.* Vulkan0'
    run ! screen_has ' CPU +q4_0'
}
