#!/usr/bin/env bats
# The GPUs' table, on real llama.cpp that holds a made-up NVIDIA device, and a stand-in for NVML.
# The other vendors are in unit/test_sensors.c.
# shellcheck disable=SC2016,SC2034 # jq and sh read some variables, and helpers others

load helpers
load watching
load devices

# list_gpu ADDRESS MINOR NAME
list_gpu() {
    mkdir -p "driver/nvidia/gpus/$1" "sys/bus/pci/devices/$1/power"
    printf 'Model: \t\t %s\nIRQ:   \t\t 9\nDevice Minor: \t %s\n' "$3" "$2" \
        >"driver/nvidia/gpus/$1/information"
    echo active >"sys/bus/pci/devices/$1/power/runtime_status"
}

setup() {
    skip_without_conda
    cd "$BATS_TEST_TMPDIR" || return
    local prefix
    prefix=$(conda_env nvml cuda-nvml-dev)
    mkdir lib
    gcc -std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror -Wno-deprecated-declarations -shared -fPIC \
        -I"$ROOT/src" -isystem "$(dirname "$prefix"/targets/*/include/nvml.h)" \
        -o lib/libnvidia-ml.so.1 "$ROOT/tests/standin/nvml.c"
    list_gpu 0000:01:00.0 0 'NVIDIA Other'
    list_gpu 0000:41:00.0 3 'NVIDIA GeForce RTX 4090'
    export NVML_LOG=$PWD/nvml.log GGMLTOP_SYSFS=$PWD/sys
    LIBRARIES=$PWD/lib PROGRAM=$GGMLTOP
    GGMLTOP=on_made_up_machine
}

on_made_up_machine() {
    LD_LIBRARY_PATH=$LIBRARIES exec unshare -m \
        sh -c 'mount --bind driver /proc/driver && exec "$@"' sh "$PROGRAM" "$@"
}

# As in a container, the node's name is not its number: that of /dev/null, whose minor is 3.
generate_on_gpu() {
    UNDER=(unshare -m sh -c 'touch null && mount --bind /dev/null null && mount -t tmpfs none /dev &&
        touch /dev/nvidia0 && mount --bind null /dev/nvidia0 && exec "$@" 9</dev/nvidia0' sh)
    generate "$(model tiny)" -t 1
}

# bats test_tags=clock
@test "an NVIDIA GPU's figures are in every format" {
    generate_on_gpu
    watch -s 200 --prometheus metrics --record run.ggmltop
    soon '.gpus[0].joules_per_token'
    soon '.gpus | map(del(.joules_per_token)) == [{ name: "NVIDIA GeForce RTX 4090",
        device: "nvidia3", driver: "nvidia", busy_pct: 87, own_busy_pct: null,
        used_bytes: 5368709120, total_bytes: 25769803776, own_bytes: null, clock_mhz: 2520,
        celsius: 71, watts: 300, throttled: "power", note: null }]'
    soon '.gpus[0].joules_per_token * .tokens.decode / (300 * .interval_s) - 1 | fabs < 0.02'
    kill "$MONITOR"
    eventually has_ended "$MONITOR"
    [[ $(grep -v read nvml.log | head -n 2 | xargs) == 'init 0000:41:00.0' ]]
    grep -x "ggmltop_gpu_temperature_celsius{pid=\"$ENGINE\",device=\"nvidia3\"} 71.000" metrics
    awk '/^ggmltop_gpu_energy_joules_total/ { joules = $NF }
        /^ggmltop_gpu_energy_measured_seconds_total/ { seconds = $NF }
        END { exit int(joules / seconds + 0.5) != 300 }' metrics
    "$PROGRAM" --replay run.ggmltop -l --total |
        grep -E 'RTX 4090 +nvidia3 +87.0% +5.00GiB +24.0GiB +2520 +71.0 +300 +~[0-9.]+ +power'
    "$PROGRAM" --replay run.ggmltop -c --total --panel gpus |
        grep -E ',gpu,NVIDIA GeForce RTX 4090,nvidia3,nvidia,87.0,,5368709120,'
}

@test "NVML is left alone while the engine has no GPU, or its GPU is suspended" {
    generate "$(model tiny)" -t 1
    watch -s 100 -n 3
    await_reports 3
    holds "$REPORTS" 'all(.gpus == [])'
    end_spawned

    echo suspended >sys/bus/pci/devices/0000:41:00.0/power/runtime_status
    generate_on_gpu
    watch -s 100
    soon '.gpus[0].note // "" | test("suspended")'
    [[ ! -e nvml.log ]]
    echo active >sys/bus/pci/devices/0000:41:00.0/power/runtime_status
    soon '.gpus[0].watts == 300'
}

@test "what NVML cannot give is unknown, and the row says why" {
    generate_on_gpu
    NVML_FAULT=unsupported watch -s 200
    soon '.gpus[0] | .celsius == 71 and .watts == null and .joules_per_token == null'
    kill "$MONITOR"
    NVML_FAULT=init watch -s 200
    soon '.gpus[0] | (.note // "" | test("error 18")) and .busy_pct == null and (.name | test("4090"))'
    kill "$MONITOR"
    echo broken >lib/libnvidia-ml.so.1.new
    mv lib/libnvidia-ml.so.1{.new,}
    watch -s 200
    soon '.gpus[0].note // "" | test("cannot load .*libnvidia-ml.so.1")'
}

@test "a GPU with no memory of its own, as in a DGX Spark, shows the machine's" {
    generate_on_gpu
    NVML_FAULT=shared NVML_OWN="$ENGINE 100" watch -s 200
    soon '.gpus[0] | .total_bytes == 1024 * $kib and .used_bytes > 0 and .used_bytes < .total_bytes
        and .own_bytes == 104857600' --argjson kib "$(awk '/^MemTotal/ { print $2 }' /proc/meminfo)"
}

@test "the limit takes each card's part at its own bandwidth, in turn or at once" {
    need_vulkan
    list_gpu 0000:81:00.0 5 'NVIDIA Narrow'
    UNDER=(env GGML_VK_VISIBLE_DEVICES=0 unshare -m sh -c 'mount -t tmpfs none /dev &&
        touch /dev/nvidia3 /dev/nvidia5 && exec "$@" 8</dev/nvidia3 9</dev/nvidia5' sh)
    # bandwidth_is MIB MIB GB_PER_S: with so much of the engine's on the cards of 1,008 and 504 GB/s.
    bandwidth_is() {
        NVML_OWN="$ENGINE $1 $2" watch -s 200
        soon '.tokens.decode > 0 and .ops != [] and (.gpus | length == 2 and all(.celsius))
            and (.tokens.bandwidth_gb_per_s | if . then round else . end) == $expected' --argjson expected "$3"
        kill "$MONITOR"
        wait "$MONITOR"
    }
    generate "$(model tiny)" -t 1 -ngl 99
    bandwidth_is 4000 4000 672
    bandwidth_is 0 4000 504
    bandwidth_is 0 0 null
    end_spawned
    generate "$(model tiny)" -t 1 -ngl 99 -fa 1 -sm tensor -dev Vulkan0/Vulkan0
    bandwidth_is 4000 2000 1512
}

# bats test_tags=clock
@test "a driver that hangs stops neither the reports nor the exit" {
    generate_on_gpu
    NVML_FAULT=hang watch -s 300
    soon '(.gpus[0].note // "" | test("does not answer")) and .tokens.decode > 0'
    kill "$MONITOR"
    eventually has_ended "$MONITOR"
}

# bats test_tags=clock
@test "a costly driver is asked less often" {
    generate_on_gpu
    NVML_FAULT=spin watch -s 200
    soon '.gpus[0].watts == 300'
    await_reports $(($(report_count) + 10))
    [[ $(grep -c read nvml.log) == 1 ]]
}

@test "a static build says why it has no figures of NVIDIA's" {
    need_static "$(uname -m)"
    PROGRAM=$GGMLTOP_STATIC_DIR/ggmltop-$(uname -m)
    generate_on_gpu
    watch -s 200
    soon '.gpus[0] | (.note // "" | test("static build")) and (.name | test("4090"))'
}
