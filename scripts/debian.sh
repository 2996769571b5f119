# shellcheck shell=bash
# Unpacks Debian packages of any release and architecture into $GGMLTOP_CACHE. It keeps an apt
# state of its own, so the machine's sources and dpkg architectures stay as they are.
# Source lib.sh first.

# The release that the static builds and the test guests take their libraries from.
# shellcheck disable=SC2034 # for those who source this
DEBIAN_BASE=bookworm

# debian_arch ARCH: Debian's name for x86_64 or aarch64.
debian_arch() {
    if [[ $1 == x86_64 ]]; then echo amd64; else echo arm64; fi
}

# need_compiler ARCH: makes ARCH-linux-gnu-gcc available.
need_compiler() {
    if [[ $1 == "$(uname -m)" ]]; then
        need_packages gcc libc6-dev
    else
        need_packages "gcc-${1/_/-}-linux-gnu" "libc6-dev-$(debian_arch "$1")-cross"
    fi
}

# The machine's own Debian mirror or, on another distribution, the one that debootstrap knows.
debian_mirror() {
    local mirror=${GGMLTOP_DEBIAN_MIRROR:-}
    # shellcheck disable=SC2016 # apt expands it
    [[ $mirror ]] || mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    if [[ -z $mirror ]]; then
        need_packages debootstrap >&2 || return
        mirror=$(sed -n 's/^DEF_MIRROR="\(.*\)"$/\1/p' /usr/sbin/debootstrap)
    fi
    echo "$mirror"
}

# debian_apt STATE ARCH PROGRAM ARGUMENT...
debian_apt() {
    local state=$1 arch program=$3
    arch=$(debian_arch "$2")
    shift 3
    "$program" -qq -o "Dir::State=$state" -o "Dir::State::status=$state/status" \
        -o "Dir::Cache=$state/cache" -o "Dir::Etc::sourcelist=$state/sources.list" \
        -o "Dir::Etc::sourceparts=$state/none" -o "Dir::Etc::preferencesparts=$state/none" \
        -o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o "APT::Sandbox::User=$(id -un)" \
        -o Acquire::Languages=none -o Acquire::GzipIndexes=false -o Acquire::Retries=3 \
        -o "Dir::Cache::pkgcache=pkgcache.bin" -o APT::Install-Recommends=false "$@"
}

# debian_state SUITE ARCH: prints the folder of an apt state whose lists are under a day old.
debian_state() {
    local state=$GGMLTOP_CACHE/debian/apt-$1-$2 mirror suite
    if [[ -z $(find "$state/updated" -mtime 0 2>/dev/null) ]]; then
        need_packages debian-archive-keyring >&2 && mirror=$(debian_mirror) || return
        mkdir -p "$state"/{lists/partial,cache/archives/partial,none}
        : >"$state/status"
        for suite in $(printf '%s\n' "$1" "${1%-backports}" | sort -u); do
            echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
        done >"$state/sources.list"
        debian_apt "$state" "$2" apt-get update --error-on=any >&2 || return
        touch "$state/updated"
    fi
    echo "$state"
}

# debian_cached NAME COMMAND...: prints the cache's folder NAME. The first time, COMMAND fills it,
# given as its last argument.
debian_cached() {
    local folder=$GGMLTOP_CACHE/debian/$1
    shift
    mkdir -p "$GGMLTOP_CACHE/debian"
    (
        flock 9
        [[ -d $folder ]] && exit
        rm -rf "$folder.new" && mkdir "$folder.new" && "$@" "$folder.new" >&2 &&
            mv "$folder.new" "$folder"
    ) 9>"$GGMLTOP_CACHE/debian/lock" && echo "$folder"
}

# debian_unpack SUITE ARCH 'PACKAGE...' FOLDER. A name that ends in + brings its dependencies.
debian_unpack() {
    local state package packages=() wanted
    state=$(debian_state "$1" "$2") || return
    read -ra wanted <<<"$3"
    for package in "${wanted[@]}"; do
        if [[ $package == *+ ]]; then
            mapfile -t -O "${#packages[@]}" packages < <(
                debian_apt "$state" "$2" apt-get install --simulate -t "$1" "${package%+}" |
                    awk '$1 == "Inst" { print $2 "=" substr($3, 2) }'
            )
        else
            packages+=("$package")
        fi
    done
    (cd "$4" && debian_apt "$state" "$2" apt-get download -t "$1" "${packages[@]}") || return
    for package in "$4"/*.deb; do
        dpkg -x "$package" "$4" && rm "$package" || return
    done
}

# debian_tree NAME SUITE ARCH PACKAGE...: prints a cached folder with the packages' files.
debian_tree() {
    debian_cached "$1-$3" debian_unpack "$2" "$3" "${*:4}"
}
