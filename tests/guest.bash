# shellcheck shell=bash
# QEMU guests on Debian's kernels. They have no network and see none of this machine's files.
# Load helpers and devices first.


# unpack_kernel SUITE ARCH FLAVOUR FOLDER
unpack_kernel() {
    local state package
    state=$(debian_state "$1" "$2") || return
    package=$(debian_apt "$state" "$2" apt-cache depends "linux-image-$3" |
        awk '$1 == "Depends:" && $2 ~ /^linux-image-[0-9]/ { print $2 }')
    mkdir "$4/all" && debian_unpack "$1" "$2" "$package" "$4/all" &&
        mv "$4"/all/boot/vmlinuz-* "$4/vmlinuz" && rm -rf "$4/all"
}

# guest_kernel SUITE ARCH FLAVOUR: prints the folder of that release's current kernel.
guest_kernel() {
    debian_cached "kernel-$1-$3" unpack_kernel "$@"
}

# oldest_kernel ARCH FLAVOUR: the same, for the oldest release that the mirror still has.
oldest_kernel() {
    guest_kernel bullseye "$@" || guest_kernel bookworm "$@"
}

# guest_libraries ARCH TREE FILE [FOLDER...]: copies the libraries that FILE needs into TREE/lib,
# from the compiler's own or from the folders.
guest_libraries() {
    local arch=$1 tree=$2 file=$3 name found
    shift 3
    for name in $(readelf -d "$file" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'); do
        [[ -e $tree/lib/$name ]] && continue
        found=$("$arch-linux-gnu-gcc" "-print-file-name=$name")
        [[ $found == /* ]] || found=$(find "$@" -name "$name" -print -quit)
        cp -L "$found" "$tree/lib/$name" && guest_libraries "$arch" "$tree" "$found" "$@" || return
    done
}

# guest_root ARCH TREE: BusyBox, and the stand-in engine with the libc that it needs.
guest_root() {
    local arch=$1 tree=$2 busybox standin file
    need_compiler "$arch" && standin=$(standin_with "$arch" "$arch-linux-gnu-gcc") || return
    busybox=$(debian_tree busybox "$DEBIAN_BASE" "$arch" busybox-static) || return
    mkdir -p "$tree"/{bin,dev,etc,lib,proc,sys,tmp} && ln -s lib "$tree/lib64" &&
        chmod 755 "$tree" && chmod 1777 "$tree/tmp" &&
        cp "$busybox/bin/busybox" "$standin"/* "$tree/bin" &&
        cp "$ROOT/tests/guest/init" "$tree" || return
    for file in standin libstandin.so; do
        guest_libraries "$arch" "$tree" "$tree/bin/$file" || return
    done
}

# guest_command ARCH KERNEL TREE: sets $GUEST to a command that boots TREE and runs its /job.
guest_command() {
    (cd "$3" && find . | cpio --quiet -o -H newc -R 0:0) >"$3.cpio" || return
    # With a thread for each CPU, an x86 kernel that patches its own code may trap on a stale int3.
    # Without RDRAND, the first read of /dev/urandom, which json-c makes, can take seconds.
    local machine=(-machine q35 -cpu 'qemu64,+rdrand' -accel 'tcg,thread=single') console=ttyS0
    [[ $1 == x86_64 ]] || machine=(-machine virt -cpu cortex-a76 -accel tcg) console=ttyAMA0
    # shellcheck disable=SC2034 # for the caller
    GUEST=("qemu-system-$1" "${machine[@]}" -m 512 -smp 2 -nodefaults -nic none
        -display none -no-reboot -serial "file:$3.console" -kernel "$2/vmlinuz" -initrd "$3.cpio"
        -append "console=$console loglevel=1 panic=-1 mitigations=off cryptomgr.notests")
}

# guest_run ARCH KERNEL TREE: runs the job, and unpacks what it left in /out as TREE.out.
guest_run() {
    guest_command "$@" && timeout 480 "${GUEST[@]}" </dev/null && mkdir "$3.out" &&
        tr -d '\r' <"$3.console" | sed -n 's/^out: //p' | base64 -d | tar xz -C "$3.out"
}
