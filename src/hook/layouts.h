/* Checks that the engine's structs are the ones that we know. No read can fault in any case, but
 * figures from a struct that has moved would be untrue. */
#pragma once

#include "hook/reading.h"
#include "hook/shared.h"

/* A check's answer when what it was given is too empty to tell by. */
#define UNDECIDED LAYOUT_ERRORS

/* `state` is null for an op. */
enum layout_error check_site(const struct settings *settings, const struct thread_state *state,
                             uint32_t site, uint64_t first, uint64_t second);
