#!/usr/bin/env bats
# A launched command behaves as it would alone: its output, its input, its Ctrl-C, its status.
# shellcheck disable=SC2016 # the inner shells expand what is in single quotes

load helpers
load measuring

setup_file() {
    need_packages tmux jq
    # Notes each SIGINT, and saves until the file `saved` appears. With an argument it ignores SIGTERM.
    gcc -xc -o "$BATS_FILE_TMPDIR/saver" - <<'END'
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
static void note(int signal) { write(open("signals", O_WRONLY | O_CREAT | O_APPEND, 0666), "INT\n", 4); }
int main(int argc, char **argv) {
    sigaction(SIGINT, &(struct sigaction){ .sa_handler = note }, NULL);
    if (argc > 1)
        signal(SIGTERM, SIG_IGN);
    dprintf(creat("pid", 0666), "%d\n", getpid());
    while (access("saved", F_OK))
        usleep(10000);
    puts("all is saved");
    return 7;
}
END
    export SAVER=$BATS_FILE_TMPDIR/saver
}

teardown() {
    touch "$BATS_TEST_TMPDIR/saved"
    end_spawned
}

# in_terminal SCRIPT [ARGUMENT...]: bash runs it with ggmltop as $0, outlasts Ctrl-C and keeps the status.
in_terminal() {
    rm -f status signals saved pid
    screen kill-session -t run 2>/dev/null || true
    screen has-session -t idle 2>/dev/null || screen new-session -d -s idle sleep 600
    screen new-session -d -s run -x 100 -y 30 -c "$PWD" \
        bash -c "trap : INT; $1"$'\n''echo $? >status; exec sleep 600' "$GGMLTOP" "${@:2}"
}

exits_with() {
    eventually test -s status
    [[ $(<status) == "$1" ]] || { cat status && screen_text && false; }
}

# The process that started the one in the file `pid`.
monitor() {
    ps -o ppid= -p "$(<pid)" | xargs
}

saves_after_one_signal() {
    screen_shows 'waiting for the command to end'
    touch saved
    exits_with 7
    [[ $(<signals) == INT ]]
    screen_shows 'all is saved'
}

@test "whatever of ours goes to standard output has it alone" {
    "$GGMLTOP" -J -o - -- "$(llama_bin)/llama-bench" -m "$(model tiny)" -t 1 -p 0 -n 8 -r 1 >out 2>err
    holds out 'map(.tokens.decode // 0) | add == 9'
    grep -q '| *tg8 |' err
    "$GGMLTOP" -J -o /dev/stdout -- "$STANDIN" 2>err | cat >out
    holds out 'any(.tokens.decode > 0)'
    grep -q 'standin: done' err
    for name in - /dev/stdout; do
        "$GGMLTOP" -J -o /dev/null --record $name -- "$STANDIN" 2>err | cat >recording
        "$GGMLTOP" -J --replay recording >out
        holds out 'any(.tokens.decode > 0)'
        grep -q 'standin: done' err
    done
    [[ $("$GGMLTOP" -J -o out -- echo mine) == mine ]]
}

@test "Ctrl-C reaches the command once, and it finishes in its own time with its own status" {
    for way in '"$0" -J -o out -- "$1"' '"$0" -J -- "$1" | cat >out; (exit "${PIPESTATUS[0]}")' \
        '"$0" -- "$1"' '"$0" -J -o out -- setsid "$1"'; do
        in_terminal "$way" "$SAVER"
        eventually test -s pid
        screen_keys C-c
        saves_after_one_signal
    done
}

@test "so does a SIGINT for ggmltop alone, or for its whole group" {
    for sign in '' -; do
        in_terminal 'set -m; "$0" -J -o out -- "$1"' "$SAVER"
        eventually test -s pid
        kill -INT -- "$sign$(monitor)"
        saves_after_one_signal
    done
}

@test "a second Ctrl-C ends the command, even one that ignores SIGTERM" {
    for case in '143 "$0" -- "$1"' '137 "$0" -J -o out -- "$1" stubborn'; do
        in_terminal "${case#* }" "$SAVER"
        eventually test -s pid
        screen_keys C-c
        screen_shows 'another Ctrl-C ends it'
        screen_keys C-c
        exits_with "${case%% *}"
        has_ended "$(<pid)"
    done
}

@test "a SIGINT ends a command that was started deaf to it, and the last report is written" {
    follow -- "$STANDIN" --steps 0 --pause-ms 5
    seen 'sum("decode") > 0'
    kill -INT "$MONITOR"
    eventually has_ended "$MONITOR"
    wait "$MONITOR"
    has_ended "$(jq -s last.target.pid reports)"
}

@test "llama-cli's chat is one key away, and its tokens are counted" {
    in_terminal '"$0" -s 200 -- "$1/llama-cli" -m "$2" -t 1 -n 12 --ignore-eos --chat-template chatml \
        --grammar "root ::= [a-z]+"' "$(llama_bin)" "$(model tiny)"
    screen_shows 'i Input'
    screen_keys i
    screen_shows '^>'
    screen_keys 'hello there' Enter
    screen_shows '> hello there'
    screen_shows 'Generation: '
    screen_keys C-]
    screen_shows 'decode +[0-9.]+k? tok/s'
    screen_keys i
    screen_shows 'Ctrl-] goes back'
    screen_keys /exit Enter
    screen_shows ' exited'
    screen_keys q
    exits_with 0
}

@test "the command's terminal is a real one, with its size, its keys and its Ctrl-C" {
    in_terminal '"$0" -- sh -c "$2" "$1"' "$SAVER" \
        'printf "name? "; read -r name </dev/tty; echo "$name has $(stty size)"; exec "$0"'
    screen_shows 'i Input'
    screen resize-window -x 90 -y 20
    screen_keys i
    screen_shows '^name\?'
    screen_keys quix BSpace t Enter
    screen_shows '^quit has 20 90'
    eventually test -s pid
    screen_keys C-c
    eventually test -s signals
    screen_keys C-]
    screen_shows 'q Quit'
    touch saved
    screen_shows ' exited'
    screen_keys q
    exits_with 7
    [[ $(<signals) == INT && $(screen_text | grep -c 'quit has') == 1 ]]
    screen_has 'all is saved'
}

@test "input from a pipe is the command's, and the keys are still ours" {
    in_terminal 'echo piped | "$0" -- sed s/^/got-/'
    screen_shows LOG
    screen_shows got-piped
    screen_keys q
    exits_with 0
}

@test "the command writes on while we are stopped or killed, and leaves nothing of ours behind" {
    for signal in STOP KILL; do
        rm -f go wrote
        in_terminal '"$0" -- sh -c "$1"' 'echo $$ >pid; until [ -e go ]; do sleep 0.05; done
            seq 200000 && touch wrote; until [ -e saved ]; do sleep 0.05; done'
        screen_shows 'q Quit'
        eventually test -s pid
        ours=$(monitor)
        keeper=$(pgrep -P "$ours" -x tty-keeper)
        kill "-$signal" "$ours"
        touch go
        eventually test -e wrote
        run -1 grep bpf-map "/proc/$keeper/maps"
        touch saved
        [[ $signal == KILL ]] || kill -KILL "$ours"
        eventually has_ended "$keeper"
    done
}

@test "nothing hangs up on what the command leaves running, or on one that closes its terminal" {
    for script in '"$0" & until [ -s pid ]; do sleep 0.05; done' 'exec "$0" </dev/null >/dev/null 2>&1'; do
        in_terminal 'echo $$ >shell; "$0" -- sh -c "$2" "$1"' "$SAVER" "$script"
        screen_shows 'q Quit'
        eventually test -s pid
        [[ $script == exec* ]] || screen_shows ' exited'
        pkill -KILL -P "$(<shell)"
        exits_with 137
        kill -INT "$(<pid)"
        eventually test -s signals
        touch saved
        eventually has_ended "$(<pid)"
    done
}

@test "q leaves the last output on the terminal: a benchmark's results, and words said on the way out" {
    in_terminal '"$0" -s 200 -- "$1/llama-bench" -m "$2" -t 1 -p 0 -n 8 -r 1' "$(llama_bin)" "$(model tiny)"
    screen_shows ' exited'
    screen_keys q
    exits_with 0
    screen capture-pane -p -J | grep -E '\| +tg8 \| +[0-9.]+ ± '

    in_terminal '"$0" -- sh -c "$1"' 'trap "printf \"%0300d\\033]0;x\\007 bye\" 1; exit" TERM
        touch pid; while :; do sleep 0.05; done'
    screen_shows 'q Quit'
    eventually test -e pid
    screen_keys q
    exits_with 0
    screen capture-pane -p -J | grep -E '^0{299}10;x\? bye'
}

@test "an engine that starts late is counted from its first token" {
    total -- sh -c 'sleep 4; "$0/llama-bench" -m "$1" -t 1 -p 0 -n 100 -r 1' "$(llama_bin)" "$(model tiny)"
    holds report 'map(.tokens.decode // 0) | add == 101'
}

@test "a command that is busy before its first step is not stopped at every system call" {
    # Each stop is a context switch, and 500,000 bytes would take two million.
    total -- bash -c 'exec 9< <(head -c 500000 /dev/zero | tr "\0" x; echo); read -r -u 9
        grep ^voluntary /proc/$$/status; "$0" --steps 3' "$STANDIN"
    (($(awk '/^voluntary/ { print $2 }' command.out) < 50000))
    holds report 'map(.tokens.decode // 0) | add == 3'

    total -- sh -c 'until grep -q "^TracerPid:.0" /proc/$$/status || [ $((n += 1)) = 2000 ]; do :; done; echo $n'
    (($(<command.out) < 2000))
}
