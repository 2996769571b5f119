#!/usr/bin/env bats
# The static binaries on other kernels and on arm64, each in a QEMU guest.
# shellcheck disable=SC2016 # jq expands what is in single quotes

load helpers
load devices
load guest

# boot NAME ARCH KERNEL [WORD...]: runs tests/guest/measure, with the words in its /etc/case.
boot() {
    local tree=$BATS_FILE_TMPDIR/$1
    cp -a "$BATS_FILE_TMPDIR/$2" "$tree"
    echo "${*:4}" >"$tree/etc/case"
    guest_run "$2" "$3" "$tree" || tail -n 30 "$tree.console" >"$tree.failure"
}

prepare() {
    local tree=$BATS_FILE_TMPDIR/$1
    guest_root "$1" "$tree"
    cp "$GGMLTOP_STATIC_DIR/ggmltop-$1" "$tree/bin/ggmltop"
    cp "$BUILD/static-$1/generated/hook.so" "$tree/lib"
    cp "$ROOT/tests/guest/measure" "$tree/job"
    echo "${KNOWN_RUN[*]}" >"$tree/etc/known-run"
}

setup_file() {
    need_packages qemu-system-x86 qemu-system-arm cpio
    need_static
    prepare x86_64
    prepare aarch64
    aarch64-linux-gnu-gcc -D_GNU_SOURCE -O2 -fPIC -shared "$ROOT/tests/guest/bionic.c" \
        -o "$BATS_FILE_TMPDIR/aarch64/lib/bionic.so"
    local old_x86 new_x86 old_arm new_arm big_pages lane
    old_x86=$(oldest_kernel x86_64 cloud-amd64)
    new_x86=$(guest_kernel trixie x86_64 cloud-amd64)
    old_arm=$(oldest_kernel aarch64 cloud-arm64)
    new_arm=$(guest_kernel trixie aarch64 cloud-arm64)
    big_pages=$(guest_kernel trixie aarch64 arm64-16k)
    {
        boot old-x86 x86_64 "$old_x86"
        boot new-x86 x86_64 "$new_x86"
        boot no-rights aarch64 "$new_arm" no-rights
    } 3>&- &
    lane=$!
    boot old-arm aarch64 "$old_arm" no-btf
    boot new-arm aarch64 "$new_arm"
    boot big-pages aarch64 "$big_pages"
    wait "$lane"
}

# Enters the folder of a guest's results, and prints what a failure will want explained.
results_of() {
    cat "$BATS_FILE_TMPDIR/$1.failure" 2>/dev/null || true
    cd "$BATS_FILE_TMPDIR/$1.out" && tail -n 20 check errors
}

blocked_calls_are_named() {
    holds attached.json 'any(.[].syscalls[]; .name == "clock_nanosleep") and
        any(.[].syscalls[]; .name == $pause)' --arg pause "$1"
}

# everything_works PAUSE: that is the system call behind the C library's pause().
everything_works() {
    has_known_counts launched.json bpf
    has_known_counts preload.json preload
    has_known_counts resident.json preload
    holds budget.json 'last.source == "bpf" and last.tokens.decode == 100 and
        any(last.ops[]; .op == "MUL_MAT" and .calls >= 360 and .calls <= 440)'
    holds attached.json 'last.source == "bpf" and any(.tokens.decode > 0)'
    blocked_calls_are_named "$1"
    grep -E '^ok +uprobes' check
}

@test "x86-64 with the oldest kernel" {
    results_of old-x86
    everything_works pause
    grep -E '^no +uprobe_multi.*6\.10' check
}

@test "x86-64 with Linux 6.12" {
    results_of new-x86
    grep -E '^6\.12\.' kernel
    everything_works pause
    grep -E '^ok +uprobe_multi' check
}

@test "arm64 with the oldest kernel and BTF hidden" {
    results_of old-arm
    [[ -e btf && ! -s btf ]]
    everything_works ppoll
}

@test "arm64 with Linux 6.12" {
    results_of new-arm
    grep -E '^6\.12\.' kernel
    everything_works ppoll
    grep -E '^ok +uprobe_multi' check
}

@test "arm64 with 16 KiB pages" {
    results_of big-pages
    grep -E ' 16 kB' page-size
    everything_works ppoll
}

@test "arm64 with tagged pointers and the library inside an APK" {
    local guest
    for guest in old-arm new-arm big-pages; do
        results_of "$guest"
        has_known_counts android.json bpf
    done
}

@test "arm64 as a user with no rights" {
    results_of no-rights
    has_known_counts launched.json preload
    has_known_counts resident.json preload
    holds attached.json 'last | .source == "procfs" and .tokens.decode == null and (.threads | length) == 2'
    blocked_calls_are_named ppoll
    grep -E '^no +BPF.*sudo' check
    grep -E '^ok +preload' check
}
