#!/usr/bin/env bats
# Where a client's time went, against its own clock. tests/served/waits.py has the cases, and
# scripts/benchmark/mix.py the mix. Run tests/check-waits by hand to look into a failure.

load helpers

check_waits() {
    "$ROOT/tests/check-waits" "$@" 3>&-
}

# mixes OPTIONS OPTIONS: two at once, each with every kind of traffic and room for one miss.
# scripts/bench has longer ones.
mixes() {
    local first second status=0
    read -ra first <<<"$1"
    read -ra second <<<"$2"
    check_waits mix --shape tiny --requests 20 "${first[@]}" 3>&- &
    check_waits mix --shape tiny --requests 20 "${second[@]}" || status=$?
    wait $!
    return "$status"
}

# bats test_tags=clock
@test "in a mix of traffic each request is as its client saw it, under BPF and, with no rights, the hook" {
    mixes '--seed 1' '--seed 2 --source preload --unprivileged'
}

# bats test_tags=clock
@test "the same on a Unix socket, and behind a router" {
    mixes '--seed 3 --front unix' '--seed 4 --front router'
}

# bats test_tags=clock
@test "the same behind both kinds of ollama" {
    skip_without_conda
    mixes '--seed 5 --front ollama-0.33' '--seed 6 --front ollama-0.24'
}

# bats test_tags=clock
@test "long-prompt: it shows how long is left, and a question behind it has a row at once" {
    check_waits long-prompt
}

@test "prefill-stall: a request with no tokens has a growing gap, and the clients' table says who caused it" {
    check_waits no-tokens --source preload
}

@test "client-bound: texts that are embedded one by one wait in no queue" {
    check_waits one-by-one
}

@test "client-bound: a client reads slowly" {
    check_waits slow-reader
}

@test "slow-front: ollama 0.24's work on a large vocabulary is no queue" {
    skip_without_conda
    check_waits slow-front
}

@test "reloading: the time in which a server wakes is its request's" {
    check_waits wakes
}

@test "slow-encoding: an image's time in the encoder is a part of its own" {
    check_waits image
}

@test "cancelled: a client gives up and asks again" {
    check_waits gives-up
}

@test "truncated: ollama drops the middle of a prompt" {
    check_waits truncated
}

@test "a request that the server has yet to read waits from its arrival" {
    check_waits unread
    check_waits unread --source preload
}

@test "requests are lost with a server that is killed" {
    check_waits killed --source preload
}
