# shellcheck shell=bash
# bash completion for ggmltop. The options come from the program's own --help.

_ggmltop_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$*" -- "$cur")
}

_ggmltop() {
    # shellcheck disable=SC2034 # _init_completion sets them all
    local cur prev words cword split i
    _init_completion -s -n : || return

    for ((i = 1; i < COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == -- ]]; then
            _command_offset $((i + 1))
            return
        fi
    done

    local help
    help=$("$1" --help 2>/dev/null)
    case $prev in
    -p | --pid) _pids ;;
    -o | --output | --record | --replay | --diff | --load | --trace | --prometheus | --report) _filedir ;;
    --source) _ggmltop_offer auto bpf preload procfs inject ;;
    --trace-format) _ggmltop_offer perfetto csv ovni ;;
    --ssh) _known_hosts_real -a -- "$cur" ;;
    *)
        if [[ $prev == --adb && $split == true ]]; then
            _ggmltop_offer "$(adb devices 2>/dev/null | awk '$2 == "device" { print $1 }')"
        elif ((cword > 2)) && [[ ${words[cword - 2]} == --diff ]]; then
            _filedir
        elif ! grep -qE -- "^ +($prev, --[a-z-]+|(-., )?$prev) [^ ]" <<<"$help" 2>/dev/null; then
            _ggmltop_offer "$(sed -nE 's/^ +(-., )?(--[a-z-]+).*/\2/p' <<<"$help")"
        fi
        ;;
    esac
}

complete -F _ggmltop ggmltop
