# shellcheck shell=bash
# What the suites for other machines share. Load helpers first.

# shellcheck source=scripts/debian.sh
source "$ROOT/scripts/debian.sh"

export GGMLTOP_STATIC_DIR=$BUILD/static

# need_static [ARCH...]: make does nothing when an earlier suite has built them.
need_static() {
    "$ROOT/scripts/build-static" "$GGMLTOP_STATIC_DIR" "$@" >&2 3>&-
}

# standin_with NAME CC: prints a folder that holds the stand-in engine as CC builds it.
standin_with() {
    local folder=$BUILD/standin-$1 sources=$ROOT/tests/standin
    local compile=("$2" -std=c11 -D_GNU_SOURCE -O2 -pthread '-Wl,-z,max-page-size=16384')
    if [[ ! -x $folder/standin || $(find "$sources" -newer "$folder/standin") ]]; then
        mkdir -p "$folder"
        "${compile[@]}" -fPIC -shared -o "$folder/libstandin.so" "$sources/library.c" &&
            "${compile[@]}" -o "$folder/standin" "$sources/main.c" -ldl || return
    fi
    echo "$folder"
}

# A run of the stand-in engine, and what its reports must add up to.
# shellcheck disable=SC2034 # for the suites
KNOWN_RUN=(--prompt 9 --steps 12 --layers 3 --threads 2 --unit-us 200)

# has_known_counts FILE SOURCE
has_known_counts() {
    # shellcheck disable=SC2016 # jq expands them
    holds "$1" '
        def calls($op; $phase): [.[].ops[] | select(.op == $op and .phase == $phase).calls] | add;
        last.source == $source and (map(.lost) | add) == 0 and
        (map(.tokens.decode) | add) == 12 and (map(.tokens.prefill) | add) == 9 and
        calls("GET_ROWS"; "decode") == 12 and calls("MUL_MAT"; "prefill") == 3 and
        all("RMS_NORM+MUL", "MUL_MAT", "UNARY:SILU", "ADD"; . as $op | $all | calls($op; "decode") == 36)
        ' --arg source "$2" --slurpfile all "$1"
}
