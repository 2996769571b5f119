#!/usr/bin/env bats
# Where a client's time went, against its own clock. tests/served/waits.py has the cases, and
# scripts/benchmark/mix.py the mix. Run tests/check-waits by hand to look into a failure.

load helpers

check_waits() {
    "$ROOT/tests/check-waits" "$@" 3>&-
}

# Every kind of traffic once, and room for one miss. scripts/bench has longer mixes.
mix() {
    check_waits mix --shape tiny --requests 20 "$@"
}

# bats test_tags=clock
@test "in a mix of traffic, each request's times, client, outcome and largest part are its client's" {
    mix
}

# bats test_tags=clock
@test "the mix under the hook, for a user with no rights" {
    mix --source preload --unprivileged --seed 2
}

# bats test_tags=clock
@test "the mix on a Unix socket" {
    mix --front unix --seed 3
}

# bats test_tags=clock
@test "the mix behind a router" {
    mix --front router --seed 4
}

# bats test_tags=clock
@test "the mix behind ollama" {
    mix --front ollama-0.33 --seed 5
}

# bats test_tags=clock
@test "the mix behind ollama 0.24" {
    skip_without_conda
    mix --front ollama-0.24 --seed 6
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

@test "requests are lost with a server that is killed" {
    check_waits killed --source preload
}
